"""Checking a notebook's parameters, since papermill only warns about a wrong one."""

import difflib
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from mrcnn.errors import InputError

_HINTS = {bool: " (write True or False)", str: " (papermill's -r passes text as it is)"}
_PLAIN = (str, int, float, list, dict, type(None))  # what papermill can pass


def resolve(path: str = "") -> Path:
    """Relative paths start in the repository, also when the kernel starts in its notebooks/."""
    here = Path.cwd()
    return (here.parent if here.name == "notebooks" else here) / Path(path).expanduser()


def check_parameters(namespace: dict[str, Any]) -> None:
    """Refuse a value of the wrong type, or one that the parameters cell does not declare with a type.

    A namespace keeps its order, so the parameters are the values from the first declared one to the
    first import.
    """
    types = namespace.get("__annotations__")
    if not types:
        raise InputError("run the notebook's parameters cell first")
    names = [name for name in dropwhile(lambda name: name not in types, namespace) if not name.startswith("_")]
    for name in takewhile(lambda name: isinstance(namespace[name], _PLAIN), names):
        if name not in types:
            del namespace[name]  # or it would be refused again after the cell is mended
            guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, types, 1))
            raise InputError(f"unknown parameter {name!r}.{guess} This notebook takes {', '.join(types)}.")
        kind, value = types[name], namespace[name]
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise InputError(f"parameter {name!r} must be of type {kind.__name__}{_HINTS.get(kind, '')}, not {value!r}")
