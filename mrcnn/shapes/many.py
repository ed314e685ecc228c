"""Working through many sources on all cores, where a bad one costs no other work."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from mrcnn.errors import InputError
from mrcnn.shapes.files import GRID_FORMAT, ShapeFile
from mrcnn.shapes.read import as_source, describe
from mrcnn.storage import reading

# The other formats' readers hold the GIL. Past this much work for them, processes repay their start.
THREADED_FORMATS = ("off", "stl", "obj", "ply", "glb", "3mf", GRID_FORMAT)
PROCESS_POOL_FILES, PROCESS_POOL_BYTES = 2000, 20_000_000
MOST_IN_A_BATCH = 16
T = TypeVar("T")


def on_all_cores(
    work: Callable[[Sequence[Any]], list[T]],
    sources: Sequence[Any],
    progress: bool,
    gpu_batch: int = 0,
    title: str = "voxelizing",
) -> Iterator[T]:
    """Yield in order what `work` makes of each source. It is given a few at a time."""
    from joblib import Parallel, cpu_count, delayed
    from tqdm import tqdm

    sources = [as_source(source) for source in sources]
    slow = [s for s in sources if isinstance(s, ShapeFile) and s.format not in THREADED_FORMATS and s.path.exists()]
    heavy = len(slow) > PROCESS_POOL_FILES or sum(s.stamp()[0] for s in slow) > PROCESS_POOL_BYTES
    batch = gpu_batch or max(1, min(MOST_IN_A_BATCH, len(sources) // (4 * cpu_count())))
    pool = Parallel(
        n_jobs=-1 if len(sources) > 1 else 1,
        prefer="processes" if heavy and not gpu_batch else "threads",
        return_as="generator",
    )
    with tqdm(total=len(sources), desc=title, unit="shape", disable=not progress or len(sources) < 2, delay=1) as bar:
        for results in pool(delayed(work)(sources[i : i + batch]) for i in range(0, len(sources), batch)):
            bar.update(len(results))
            yield from results


def read_each(
    read: Callable[[Any], T], sources: Sequence[Any], progress: bool, title: str = "voxelizing"
) -> Iterator[T | InputError]:
    return on_all_cores(lambda some: [or_its_error(read, source) for source in some], sources, progress, title=title)


def or_its_error(read: Callable[[Any], T], source: Any) -> T | InputError:
    try:
        with reading(describe(source), "shape"):
            return read(source)
    except InputError as error:
        return error


def report_bad(errors: Sequence[InputError], skip_bad: bool) -> None:
    """Name every bad file: in an error, or in a warning when asked to go on without them."""
    listing = "".join(f"\n  {error}" for error in errors)
    if errors and not skip_bad:
        advice = "mend them, or go on without them with skip_bad=True (--skip-bad)"
        raise InputError(f"{len(errors)} file(s) cannot be used; {advice}:{listing}")
    if errors:
        warnings.warn(f"left out {len(errors)} file(s):{listing}", stacklevel=3)
