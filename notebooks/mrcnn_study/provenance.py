"""Which code a measurement was made with."""

import subprocess
from functools import cache
from pathlib import Path

import mrcnn


@cache
def current_commit() -> str:
    """The checkout's commit, or the version of an installed package."""
    root = Path(mrcnn.__file__).parents[1]
    if not (root / ".git").exists():
        return mrcnn.__version__
    git = subprocess.run(["git", "-C", root, "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    return git.stdout.strip() or mrcnn.__version__
