"""How functions are compiled for the CPU, and how large work is shared among its cores.

Kernels are serial and release the GIL, so a thread pool spreads them over the cores; numba's own
threading is not fork-safe and resets torch's. They never allocate, which lets numba drop its
reference counting: callers pass in the arrays to fill.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from numba import config, njit

from mrcnn.errors import InputError

T = TypeVar("T")
WORK_A_THREAD = 100_000  # triangles or vertices; fewer do not repay its start
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

helper = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)  # called from kernels only, and cached within them


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that is called from Python."""
    try:
        return njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError as error:
        raise InputError(f"{error}; set NUMBA_CACHE_DIR to a folder that can be written") from None


def in_parts(function: Callable[[slice], T], length: int, work: int | None = None) -> list[T]:
    """Call `function` on slices that cover `length`: several at once if there is enough `work`, by default `length`."""
    parts = min(length, (length if work is None else work) // WORK_A_THREAD, config.NUMBA_NUM_THREADS)
    if parts < 2:
        return [function(slice(0, length))]
    with ThreadPoolExecutor(parts) as pool:
        return list(pool.map(function, [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]))
