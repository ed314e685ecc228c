"""The files that commands and notebooks write, which replace only what they made from the same input.

Most formats have no room to say where they came from, so the user's cache keeps a checksum of each output.
"""

import hashlib
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from mrcnn.errors import InputError
from mrcnn.storage import atomic


def write_output(path: Path, content: bytes, source: object, overwrite: bool = False) -> None:
    """A file that is there must be what was last made from `source`, or just what would be written."""
    path = path.expanduser()

    def require_room() -> None:
        if not (overwrite or _claim(path) or _is_ours(path, content, source)):
            raise InputError(f"{path} exists, and was not made from {source}; choose another name, or pass --overwrite")

    with atomic(path, require_room) as partial:
        partial.write_bytes(content)
    if source is not None:
        with suppress(OSError):  # without its receipt, a file is only kept safer
            receipt = _receipt(path, source)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.write_bytes(_checksum(content))


def write_dear_output(path: Path, content: bytes, source: object, overwrite: bool = False) -> Path:
    """For what took long to make: if its name is taken by now, it goes beside it. Returns where it went."""
    for number in count(1):
        target = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        with suppress(InputError):
            write_output(target, content, source, overwrite)
            break
    return target


def _claim(path: Path) -> bool:
    """Create the file if it is not there. Of two runs at once, only one can."""
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        return True
    return False


def _is_ours(path: Path, content: bytes, source: object) -> bool:
    with suppress(OSError):
        found = path.read_bytes()
        return found == content or _receipt(path, source).read_bytes() == _checksum(found)
    return False


def _receipt(path: Path, source: object) -> Path:
    pair = ascii((os.path.realpath(path), os.path.realpath(str(source))))
    return user_cache_path("mrcnn") / "outputs" / hashlib.sha256(pair.encode()).hexdigest()[:32]


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
