"""Finding shape files in a folder or a zip."""

import os
import re
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

from mrcnn.errors import InputError
from mrcnn.storage import StrPath, reading

MAX_FILE_BYTES = 2**31
FORMATS = ("off", "stl", "obj", "ply", "glb", "3mf", "step", "stp", "xyz")
# These hold shapes too, so passing over them like a README would drop shapes silently.
_UNREADABLE_FORMATS = (
    *("iges", "igs", "sldprt", "sldasm", "ipt", "iam", "catpart", "prt", "x_t", "x_b", "sat", "jt"),
    *("f3d", "fcstd", "3dm", "brep", "fbx", "dae", "3ds", "gltf", "wrl", "amf", "skp", "pcd"),
    *("stpz", "dxf", "dwg", "par", "asm", "catproduct", "vtk", "vtp", "pts", "las", "laz", "e57", "usdz", "blend"),
)


@dataclass(frozen=True)
class ShapeFile:
    """A file on disk, or a member of the zip at `path`."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return str(self.path / self.member)

    @property
    def format(self) -> str:
        return (self.member or self.path.name).rpartition(".")[2].lower()

    def stamp(self) -> list[int]:
        """The size, then values that change whenever the content does."""
        if self.member:
            entry = _archive(self.path).getinfo(self.member)
            return [entry.file_size, entry.CRC]
        status = self.path.stat()
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def read(self) -> bytes:
        if (size := self.stamp()[0]) > MAX_FILE_BYTES:
            raise InputError(f"{size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
        if size == 0:
            raise InputError("the file is empty")
        return _archive(self.path).read(self.member) if self.member else self.path.read_bytes()


def _archive(path: Path) -> zipfile.ZipFile:
    return _open_archive(path.absolute(), path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _open_archive(path: Path, _changed_at: int) -> zipfile.ZipFile:
    try:  # macOS writes UTF-8 names without saying so
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _members(path: Path) -> dict[str, str]:
    """Each member by its relative name. Some Windows tools write backslashes."""
    return {name.replace("\\", "/").lstrip("/"): name for name in _archive(path).namelist()}


def is_collection(path: StrPath) -> bool:
    return Path(path).expanduser().is_dir() or Path(path).suffix.lower() == ".zip"


def list_entries(root: StrPath) -> list[str]:
    """Sorted relative names under a folder or in a zip. Folders end in a slash."""
    root = Path(root).expanduser()
    if root.is_dir():
        names = []
        for parent, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
            above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}  # a link there is a loop
            folders[:] = [name for name in folders if _is_visible(name) and Path(parent, name).resolve() not in above]
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
            names += [f"{prefix}{name}/" for name in folders] + [prefix + name for name in files]
    elif root.exists():
        with reading(root, "folder or zip"):
            names = list(_members(root))
    else:
        raise InputError(f"{root}: no such folder or zip")
    return sorted(name for name in names if all(map(_is_visible, PurePosixPath(name).parts)))


def find_shapes(root: StrPath) -> dict[str, ShapeFile]:
    """The shape files under a folder or in a zip, by relative name."""
    root = Path(root).expanduser()
    ending = re.compile(rf"\.({'|'.join(FORMATS + _UNREADABLE_FORMATS)})(\.(\d+|gz|bz2|xz|zip))?$", re.I)
    names = list(filter(ending.search, list_entries(root)))
    if not names:
        raise InputError(f"{root}: holds no shape files ({', '.join(FORMATS)})")
    if root.is_dir():
        return {name: ShapeFile(root / name) for name in names}
    members = _members(root)
    return {name: ShapeFile(root, members[name]) for name in names}


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
