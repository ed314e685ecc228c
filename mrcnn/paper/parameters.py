"""Checking a notebook's parameters, since papermill only warns about a wrong one."""

import ast
import difflib
import re
from pathlib import Path
from typing import Any

from mrcnn.errors import InputError

_TYPES = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}


def resolve(path: str = "") -> Path:
    """Relative paths start in the repository, also when the kernel starts in its notebooks/."""
    here = Path.cwd()
    return (here.parent if here.name == "notebooks" else here) / Path(path).expanduser()


def read_parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """The values of the parameters that the notebook's parameters cell declares with a type."""
    # nbval keeps no history of inputs, so start from the annotations that the cell left behind.
    declared = {name: kind.__name__ for name, kind in namespace.get("__annotations__", {}).items()}
    assigned: set[str] = set()
    for cell in namespace["In"]:
        is_declaration = re.search(r"^data: str = ", cell, re.M)  # every notebook has this one
        if is_declaration:  # only its latest version counts, should it have been edited and run again
            declared, assigned = {}, set()
        if is_declaration or cell.startswith("# Parameters\n"):
            for node in ast.parse(cell).body:
                if isinstance(node, ast.AnnAssign):
                    declared[ast.unparse(node.target)] = ast.unparse(node.annotation)
                elif isinstance(node, ast.Assign):
                    assigned.update(map(ast.unparse, node.targets))
    if not declared:
        raise InputError("run the notebook's parameters cell first")
    for name in sorted(assigned - set(declared)):
        guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, declared, 1))
        raise InputError(f"unknown parameter {name!r}.{guess} This notebook takes {', '.join(declared)}.")
    for name, kind in declared.items():
        if type(namespace[name]) not in _TYPES[kind]:
            hint = {"bool": " (write True or False)", "str": " (papermill's -r passes text as it is)"}.get(kind, "")
            raise InputError(f"parameter {name!r} must be of type {kind}{hint}, not {namespace[name]!r}")
    return {name: namespace[name] for name in declared}
