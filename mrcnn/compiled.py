"""How functions are compiled for the CPU.

They are serial and release the GIL, so a thread pool spreads them over the cores; numba's own
threading is not fork-safe and resets torch's. They never allocate, which lets numba drop its
reference counting: callers pass in the arrays to fill.
"""

from typing import Any

from numba import njit

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

kernel = njit(cache=True, nogil=True, **_OPTIONS)  # called from Python
helper = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)  # called from kernels only, and cached within them
