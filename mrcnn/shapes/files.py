"""Finding shape files in a folder or a zip."""

import os
import re
import warnings
import zipfile
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_bytes
from mrcnn.storage import StrPath, reading

# Each ending's reader: a module of this package, and its function.
FORMATS = {
    "off": ("off", "parse_off"),
    "stl": ("stl", "parse_stl"),
    "obj": ("obj", "parse_obj"),
    "ply": ("ply", "parse_ply"),
    "glb": ("glb", "parse_glb"),
    "3mf": ("threemf", "parse_3mf"),
    **dict.fromkeys(("step", "stp"), ("cad", "parse_step")),
    **dict.fromkeys(("iges", "igs"), ("cad", "parse_iges")),
    **dict.fromkeys(("xyz", "txt", "csv", "asc"), ("tables", "parse_table")),
    "pts": ("tables", "parse_pts"),
    "pcd": ("pcd", "parse_pcd"),
}
GRID_FORMAT = "npz"  # a saved `Voxels`, which stands for its shape
# These hold shapes too, so they count as bad files.
_UNREADABLE_FORMATS = (
    *("sldprt", "sldasm", "ipt", "iam", "catpart", "prt", "x_t", "x_b", "sat", "jt"),
    *("f3d", "fcstd", "3dm", "brep", "fbx", "dae", "3ds", "gltf", "wrl", "amf", "skp"),
    *("stpz", "dxf", "dwg", "par", "asm", "catproduct", "vtk", "vtp", "las", "laz", "e57", "usdz", "blend"),
)
_TEXT_FORMATS = ("txt", "csv", "asc")  # points in some folders, notes and labels in most
_SHAPE_FORMATS = [name for name in (*FORMATS, *_UNREADABLE_FORMATS) if name not in _TEXT_FORMATS]
_SHAPE_NAME = re.compile(rf"\.({'|'.join(_SHAPE_FORMATS)})(\.(\d+|gz|bz2|xz|zip))?$", re.I)
# What is known to lie beside shapes and to be none: notes, labels, materials, pictures and scripts.
_COMPANION_NAME = re.compile(
    r"(^|/)((readme|licen[cs]e|copying|labels|classes|(train|valid|test)_list)(\.[^/]*)?|thumbs\.db|desktop\.ini)$"
    r"|\.(md|rst|pdf|html?|docx?|xlsx?|json|ya?ml|toml|log|seg|face_truth|mtl|py|ipynb|m|sh)$"
    r"|\.(png|jpe?g|gif|bmp|tiff?|webp|svg|heic)$",
    re.I,
)
_HIDDEN_NAME = re.compile(r"(^|/)(\.|~\$|__MACOSX(/|$))")
_THREE_NUMBERS = re.compile(rb"""\d\.?[",;| \t]++[-+.\d][-+.\deE]*+[",;| \t]++[-+]?\.?\d""")
NAMED_AT_MOST = 20


@dataclass(frozen=True)
class ShapeFile:
    """A file on disk, or a member of the zip at `location`."""

    location: StrPath  # text where there are many: making a `Path` takes longer than asking for a file's stamp
    member: str = ""
    fault: str = ""  # why it cannot be read, if its folder or zip already shows that

    def __str__(self) -> str:
        return str(self.path / self.member if self.member else self.path)

    @cached_property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def format(self) -> str:
        return (self.member or self.path.name).rpartition(".")[2].lower()

    def stamp(self) -> list[int]:
        """The size, then values that change whenever the content does."""
        if self.member:
            entry = _archive(self.path).getinfo(self.member)
            return [entry.file_size, entry.CRC]
        status = os.stat(self.location)  # noqa: PTH116
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def open(self) -> IO[bytes]:
        return _archive(self.path).open(self.member) if self.member else self.path.open("rb")

    def read(self) -> bytes:
        if self.fault:
            raise InputError(self.fault)
        if _is_broken_link(self.path):
            raise InputError(f"is a broken link to {self.path.readlink()}")
        check_bytes(size := self.stamp()[0])
        if size == 0:
            raise InputError("the file is empty")
        with self.open() as stream:
            return stream.read(size)  # no more, whatever a zip's data would unpack to


def _archive(path: Path) -> zipfile.ZipFile:
    return _open_archive(path.absolute(), path.stat().st_ctime_ns)


@lru_cache(maxsize=2)
def _open_archive(path: Path, _changed_at: int) -> zipfile.ZipFile:
    try:  # macOS writes UTF-8 names without saying so
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _members(path: Path) -> dict[str, ShapeFile]:
    """Each member by the relative name that unzip gives it: without ../, and with Windows' slashes turned."""
    members: dict[str, ShapeFile] = {}
    contents: dict[str, set[tuple[int, int]]] = {}
    for entry in _archive(path).infolist():
        name = re.sub(r"(?<![^/])(\.{0,2}/)+", "", entry.filename.replace("\\", "/"))
        contents.setdefault(name, set()).add((entry.file_size, entry.CRC))
        fault = f"the zip holds {len(contents[name])} different files called {name}" if len(contents[name]) > 1 else ""
        members[name] = ShapeFile(path, entry.filename, fault)
    return members


def is_collection(path: StrPath) -> bool:
    return Path(path).expanduser().is_dir() or Path(path).suffix.lower() == ".zip"


def list_entries(root: StrPath) -> list[str]:
    """Sorted relative names under a folder or in a zip. Folders end in a slash."""
    root = Path(root).expanduser()
    if root.is_dir():
        names = []
        for parent, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
            above = {path.resolve() for path in (Path(parent), *Path(parent).parents)}  # a link there is a loop
            folders[:] = [name for name in folders if Path(parent, name).resolve() not in above]
            folders[:] = [name for name in folders if not _HIDDEN_NAME.search(name)]
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(root).parts)
            names += [f"{prefix}{name}/" for name in folders] + [prefix + name for name in files]
    elif root.exists():
        with reading(root, "folder or zip"):
            names = list(filter(None, _members(root)))
    else:
        raise InputError(f"{root}: no such folder or zip")
    return sorted(name for name in names if not _HIDDEN_NAME.search(name))


def find_files(root: StrPath) -> dict[str, ShapeFile]:
    """Every file under a folder or in a zip, by relative name."""
    root = Path(root).expanduser()
    names = [name for name in list_entries(root) if not name.endswith("/")]
    members, folder = {} if root.is_dir() else _members(root), os.path.join(root, "")  # noqa: PTH118
    return {name: members.get(name) or ShapeFile(folder + name) for name in names}


def find_shapes(root: StrPath) -> dict[str, ShapeFile]:
    """The shape files under a folder or in a zip, by relative name. A warning names what else may be a shape."""
    root, files = Path(root).expanduser(), find_files(root)
    shapes = {name: file for name, file in files.items() if _SHAPE_NAME.search(name)}
    others = [name for name in files if name not in shapes and not _COMPANION_NAME.search(name)]
    grids = {name: files[name] for name in others if files[name].format == GRID_FORMAT and _is_grid(files[name])}
    others = [name for name in others if name not in grids]
    shapes = dict(sorted((shapes | {n: file for n, file in grids.items() if not _is_made_from(n, shapes)}).items()))
    others = [name for name in others if files[name].format not in _TEXT_FORMATS or _may_hold_points(files[name])]
    # Beside other shapes, a table of numbers is more likely to be their measurements than a cloud.
    shapes = shapes or {name: files[name] for name in others if files[name].format in _TEXT_FORMATS}
    passed = [f"\n  {name}: {_why_passed_over(files[name])}" for name in others if name not in shapes]
    listing = "".join(passed[:NAMED_AT_MOST])
    if len(passed) > NAMED_AT_MOST:
        listing += f"\n  and {len(passed) - NAMED_AT_MOST:,} more"
    if not shapes:
        raise InputError(f"{root}: holds no shape files ({', '.join(FORMATS)}){listing}")
    if passed:
        warnings.warn(f"{root}: passed over {len(passed):,} file(s):{listing}", stacklevel=2)
    return shapes


def _is_grid(file: ShapeFile) -> bool:
    try:
        with reading(file, "voxel grid"), file.open() as stream, zipfile.ZipFile(stream) as archive:
            return "origin.npy" in archive.namelist() and "fine_bits.npy" in archive.namelist()
    except InputError:
        return True  # so that it is a bad file


def _is_made_from(grid: str, shapes: dict[str, ShapeFile]) -> bool:
    """As part.stl.npz is, or grids/part.stl.npz, beside part.stl: the part must not count twice."""
    parts = grid.rpartition(".")[0].split("/")
    return any("/".join(parts[start:]) in shapes for start in range(len(parts)))


def _may_hold_points(file: ShapeFile) -> bool:
    try:
        with reading(file, "table"), file.open() as stream:
            lines = stream.read(4096).replace(b"\0", b"").splitlines()
            return sum(bool(_THREE_NUMBERS.search(line)) for line in lines) > 1  # one may be a date or a size
    except InputError:
        return True  # so that it is named


def _why_passed_over(file: ShapeFile) -> str:
    if _is_broken_link(file.path):
        return "a broken link"
    if file.format in _TEXT_FORMATS:
        return "a table beside other shapes; if it holds points, end its name in .xyz"
    if file.format == GRID_FORMAT:
        return "holds no single voxel grid"
    return "an archive; unpack it" if file.format in ("zip", "7z", "rar", "tar", "gz", "xz") else "an unknown ending"


def _is_broken_link(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")
