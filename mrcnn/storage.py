"""Atomic writes, and the versioned containers that voxels and models are stored in."""

import errno
import json
import os
import tempfile
import threading
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from mrcnn.errors import InputError, WriteError

StrPath = str | os.PathLike[str]
FORMAT_VERSIONS = {"model": 4, "voxel grid": 2, "voxel store": 2, "voxel data set": 3}  # and 1 for everything else
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# numpy reads an array's header with `ast`, which some releases of Python 3.11 and 3.12 fail to share among threads.
_ONE_READER = threading.Lock()


@contextmanager
def writing(path: StrPath, way_out: str = "save it elsewhere") -> Iterator[None]:
    """Give a failure to write the path that was meant, and what to do about it."""
    try:
        yield
    except OSError as error:
        remedy = "free some space" if error.errno in _NO_ROOM else "make its folder writable"
        message = f"cannot write {path}: {os.strerror(error.errno) if error.errno else error}; {remedy}, or {way_out}"
        raise WriteError(message, error.errno) from None


def require_writable(path: StrPath, way_out: str = "save it elsewhere") -> None:
    """Fail before the work whose result goes to `path`, not after it."""
    folder = Path(path).expanduser().parent
    with writing(path, way_out):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"0")


@contextmanager
def atomic(path: StrPath, last_check: Callable[[], None] | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes, and `last_check` raises nothing."""
    target = Path(path).expanduser()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            if last_check:
                last_check()
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes(path: StrPath, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: StrPath, text: str) -> None:
    write_bytes(path, text.encode())


def make_header(content: str, fields: dict[str, Any]) -> str:
    return json.dumps({"content": content, "version": FORMAT_VERSIONS.get(content, 1), **fields})


def parse_header(content: str, text: str) -> dict[str, Any]:
    """Return the fields of a header, after checking what the file holds and its version."""
    fields: dict[str, Any] = json.loads(text)
    if (found := fields.pop("content")) != content:
        raise InputError(f"holds a {found}, not a {content}")
    if (version := fields.pop("version")) > FORMAT_VERSIONS.get(content, 1):
        raise InputError(f"has format version {version}, newer than this mrcnn reads; upgrade mrcnn")
    return fields


@contextmanager
def reading(path: object, content: str) -> Iterator[None]:
    """Turn whatever a missing or damaged file raises into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except PermissionError:
        raise InputError(f"{path}: there is no permission to read it") from None
    except WriteError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError,
            zipfile.BadZipFile, zlib.error) as error:  # fmt: skip
        raise InputError(f"{path}: damaged, or not a {content} ({error})") from error


def write_arrays(
    file: IO[bytes], content: str, fields: dict[str, Any], arrays: dict[str, Any], compress: bool = True
) -> None:
    save: Any = np.savez_compressed if compress else np.savez
    save(file, header=np.frombuffer(make_header(content, fields).encode(), np.uint8), **arrays)


def load_arrays(source: StrPath | IO[bytes], content: str) -> dict[str, Any]:
    """Header fields and arrays in one dictionary. Call it inside `reading`."""
    source = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    with _ONE_READER, np.lib.npyio.NpzFile(source, allow_pickle=False) as archive:  # type: ignore[arg-type]
        fields = parse_header(content, archive["header"].tobytes().decode())
        return fields | {name: archive[name] for name in archive.files if name != "header"}
