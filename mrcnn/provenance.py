"""What a measurement was made with."""

import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import mrcnn


def describe_cpu() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"CPU: {model[1] if model else platform.machine()}"


@cache
def current_commit() -> str:
    """The checkout's commit, or the version of an installed package."""
    root = Path(mrcnn.__file__).parents[1]
    if not (root / ".git").exists():
        return mrcnn.__version__
    git = subprocess.run(["git", "-C", root, "rev-parse", "--short", "HEAD"], capture_output=True, text=True)
    return git.stdout.strip() or mrcnn.__version__
