"""Voxelizing one shape, or many on all cores."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.shapes.files import ShapeFile
from mrcnn.shapes.read import MAX_TRIANGLES, UP_AXES, Shape, as_source, describe, read_shape, sample_points
from mrcnn.storage import reading
from mrcnn.voxels.blocks import two_levels
from mrcnn.voxels.fill import solid_spans
from mrcnn.voxels.grid import Voxels, check_resolution
from mrcnn.voxels.lattice import Placed, Play, place
from mrcnn.voxels.spans import surface_slabs, to_rows

# The other formats' readers hold the GIL. Past this much work for them, processes repay their start.
THREADED_FORMATS = ("off", "stl", "obj", "ply", "glb")
PROCESS_POOL_FILES, PROCESS_POOL_BYTES = 2000, 20_000_000
CUDA_BATCH_BYTES = 2**26


@dataclass(frozen=True)
class GridSettings:
    coarse: int = 32
    fine: int = 4
    solid: bool = True
    up: str = "z"
    points: int = 0  # if set, a cloud of so many points sampled from the surface stands for a mesh

    def __post_init__(self) -> None:
        check_resolution(self.coarse, self.fine)
        require_choice("solid", self.solid, (True, False))
        require_choice("up", self.up, UP_AXES)
        require_integer("points", self.points, 0, MAX_TRIANGLES)
        for name in ("coarse", "fine", "points"):  # numpy's integers would not go into JSON
            object.__setattr__(self, name, int(getattr(self, name)))


def voxelize(
    source: Any, coarse: int = 32, fine: int = 4, solid: bool = True, *, up: str = "z", device: str = "cpu"
) -> Voxels:
    """Voxelize a file, a trimesh object or (n, 3) points on a grid of coarse * fine cells a side.

    `solid` adds the cells inside the surface; a point cloud has none. `up` names the source's axis
    that becomes z. `device` is "cpu" or "cuda", which give the same bits.
    """
    (result,) = _voxelize_batch([as_source(source)], GridSettings(coarse, fine, solid, up), device)
    if isinstance(result, InputError):
        raise result
    return result


def voxelize_many(
    sources: Sequence[Any], settings: GridSettings, device: str = "cpu", progress: bool = True
) -> Iterator[Voxels | InputError]:
    """Yield each source's grid in order, or its error, so that a bad file costs no other work."""
    from joblib import Parallel, cpu_count, delayed
    from tqdm import tqdm

    sources = [as_source(source) for source in sources]
    slow = [s for s in sources if isinstance(s, ShapeFile) and s.format not in THREADED_FORMATS and s.path.exists()]
    heavy = len(slow) > PROCESS_POOL_FILES or sum(s.stamp()[0] for s in slow) > PROCESS_POOL_BYTES
    fitting = CUDA_BATCH_BYTES * 8 // (settings.coarse * settings.fine) ** 3
    batch = max(1, min(16, fitting, len(sources) // (4 * cpu_count())))
    pool = Parallel(
        n_jobs=-1 if len(sources) > 1 else 1,
        prefer="processes" if heavy and device == "cpu" else "threads",
        return_as="generator",
    )
    starts = range(0, len(sources), batch)
    with tqdm(
        total=len(sources), desc="voxelizing", unit="shape", disable=not progress or len(sources) < 2, delay=1
    ) as bar:
        for results in pool(delayed(_voxelize_batch)(sources[i : i + batch], settings, device) for i in starts):
            bar.update(len(results))
            yield from results


def voxelize_with_play(shape: Shape, settings: GridSettings, play: Play) -> Voxels:
    """A shape that has been read, on a grid that sits loosely on it."""
    placed = place(shape, settings.coarse * settings.fine, play)
    return _assemble(placed, surface_slabs(placed), settings)


def report_bad(errors: Sequence[InputError], skip_bad: bool) -> None:
    """Name every bad file: in an error, or in a warning when asked to go on without them."""
    listing = "".join(f"\n  {error}" for error in errors)
    if errors and not skip_bad:
        advice = "mend them, or go on without them with skip_bad=True (--skip-bad)"
        raise InputError(f"{len(errors)} file(s) cannot be used; {advice}:{listing}")
    if errors:
        warnings.warn(f"left out {len(errors)} file(s):{listing}", stacklevel=3)


def _voxelize_batch(sources: Sequence[Any], settings: GridSettings, device: str) -> list[Voxels | InputError]:
    rasterize = _rasterizer(device)
    placed = [_place(source, settings) for source in sources]
    surfaces = iter(rasterize([shape for shape in placed if isinstance(shape, Placed)]))
    return [_assemble(s, next(surfaces), settings) if isinstance(s, Placed) else s for s in placed]


def _rasterizer(device: str) -> Callable[[list[Placed]], Iterable[Iterable[np.ndarray]]]:
    require_choice("device", device, ("cpu", "cuda"))
    if device == "cpu":
        return lambda shapes: map(surface_slabs, shapes)
    from numba import cuda

    if not cuda.is_available():
        raise InputError('device="cuda" needs an NVIDIA GPU and the cuda extra (numba-cuda)')
    from mrcnn.voxels.cuda import surface_grids

    return surface_grids


def _place(source: Any, settings: GridSettings) -> Placed | InputError:
    try:
        with reading(describe(source), "shape"):
            shape = read_shape(source, settings.up, settings.coarse * settings.fine)
            if settings.points and len(shape.faces):
                shape = sample_points(shape, settings.points)
            return place(shape, settings.coarse * settings.fine)
    except InputError as error:
        return error


def _assemble(shape: Placed, slabs: Iterable[np.ndarray], settings: GridSettings) -> Voxels:
    kind = "points" if shape.is_cloud else "solid" if settings.solid else "surface"
    rows = to_rows(slabs, shape.size)
    spans = solid_spans(shape, rows) if kind == "solid" else rows.spans
    levels = two_levels(rows, spans, settings.coarse, settings.fine)
    return Voxels(settings.coarse, settings.fine, kind, shape.origin, shape.pitch, *levels)
