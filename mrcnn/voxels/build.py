"""Voxelizing one shape, or many on all cores."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mrcnn.errors import InputError, require_choice
from mrcnn.shapes.clouds import as_surface, sample_points
from mrcnn.shapes.files import GRID_FORMAT, ShapeFile
from mrcnn.shapes.many import MOST_IN_A_BATCH, on_all_cores, or_its_error
from mrcnn.shapes.read import DEFAULT_RESOLUTION, Shape, as_source, describe, is_cad, read_shape, usual_up
from mrcnn.voxels.blocks import two_levels
from mrcnn.voxels.fill import solid_spans
from mrcnn.voxels.frame import Frame
from mrcnn.voxels.grid import MAX_PITCHED_RESOLUTION, Voxels
from mrcnn.voxels.holes import with_lids
from mrcnn.voxels.lattice import Placed, measure, place
from mrcnn.voxels.pose import posed
from mrcnn.voxels.settings import GridSettings
from mrcnn.voxels.spans import surface_rows

CUDA_BATCH_BYTES = 2**26


def voxelize(
    source: Any,
    coarse: int | None = None,
    fine: int | None = None,
    solid: bool = True,
    *,
    pitch: float | None = None,
    bounds: Any = None,
    up: str = "z",
    fill: str = "mended",
    device: str = "cpu",
) -> Voxels:
    """Voxelize a file, a trimesh object or (n, 3) points on a grid of coarse * fine cells a side, by default 32 * 4.

    `pitch` sets the cell size instead, in the source's units. `bounds`, a low and a high corner, takes the
    place of the shape's own box, so that several parts share one grid. `solid` adds the cells inside the
    surface; a point cloud has none. `fill="sealed"` is the rule of the paper's study, which mends nothing.
    `up` names the source's axis that becomes z. `device` is "cpu" or "cuda", which give the same bits.
    """
    frame = Frame(coarse, fine, pitch, bounds)
    (result,) = _voxelize_batch([as_source(source)], GridSettings.within(frame, solid, up, fill), device, frame)
    if isinstance(result, InputError):
        raise result
    return result


def voxelize_many(
    sources: Sequence[Any],
    settings: GridSettings,
    device: str = "cpu",
    progress: bool = True,
    frame: Frame | None = None,
) -> Iterator[Voxels | InputError]:
    """Yield each source's grid in order, or its error, so that a bad file costs no other work."""
    work = partial(_voxelize_batch, settings=settings, device=device, frame=frame)
    if device == "cpu":
        return on_all_cores(work, sources, progress)
    fitting = CUDA_BATCH_BYTES * 8 // (settings.coarse * settings.fine) ** 3
    return on_all_cores(work, sources, progress, gpu_batch=max(1, min(MOST_IN_A_BATCH, fitting)))


def read_for(source: Any, settings: GridSettings, frame: Frame | None = None) -> Shape:
    """The mesh or the points that stand for a source on this grid."""
    if frame and frame.pitch:
        shape = read_shape(source, settings.up)
        if is_cad(source):  # now its length in cells is known
            measured = measure(shape)
            cells = min((measured.high - measured.low).max() / frame.pitch, MAX_PITCHED_RESOLUTION)
            shape = read_shape(source, settings.up, math.ceil(cells)) if cells > DEFAULT_RESOLUTION else shape
    else:
        shape = read_shape(source, settings.up, settings.coarse * settings.fine)
    if len(shape.faces):
        return sample_points(shape, settings.points) if settings.points else shape
    return as_surface(shape) if settings.joins_points else shape


def mended(shape: Placed, settings: GridSettings) -> Placed:
    return with_lids(shape) if settings.solid and settings.fill == "mended" else shape


def to_voxels(shape: Placed, settings: GridSettings, fine: int, up: str = "auto") -> Voxels:
    """Surface cells, then the solid, then the two levels."""
    kind, coarse = settings.kind_of(shape.is_cloud), shape.size // fine
    rows = surface_rows(shape, fine)
    spans, inner_cells = solid_spans(shape, rows, settings.fill) if kind == "solid" else (rows.spans, 0)
    levels = two_levels(rows, spans, coarse, fine)
    return Voxels(coarse, fine, kind, shape.origin, shape.pitch, *levels, settings.fill, up, inner_cells)


def _voxelize_batch(
    sources: Sequence[Any], settings: GridSettings, device: str, frame: Frame | None = None
) -> list[Voxels | InputError]:
    """Each source's grid or error. A GPU takes the batch's shapes at once, and leaves some to the CPU."""
    require_choice("device", device, ("cpu", "cuda"))
    read = partial(_read, settings=settings, frame=frame)
    if device == "cpu":
        return [_finish(source, or_its_error(read, source), settings, frame) for source in sources]
    from numba import cuda

    if not cuda.is_available():
        raise InputError('device="cuda" needs an NVIDIA GPU and the cuda extra (numba-cuda)')
    from mrcnn.voxels.cuda import voxelize_on_gpu

    results = [or_its_error(read, source) for source in sources]
    is_plain = not (frame and frame.is_in_units or settings.align or settings.stretch)
    shapes = {i: shape for i, shape in enumerate(results) if isinstance(shape, Shape) and is_plain}
    for i, grid in zip(shapes, voxelize_on_gpu(list(shapes.values()), settings), strict=True):
        results[i] = replace(grid, up=_turn(sources[i], settings)) if grid else shapes[i]
    return [_finish(source, result, settings, frame) for source, result in zip(sources, results, strict=True)]


def read_geometry(source: Any) -> Shape:
    """As `read_shape`, but a grid is taken too."""
    grid = as_grid(source)
    return grid.to_shape() if grid else read_shape(source)


def as_grid(source: Any) -> Voxels | None:
    if isinstance(source, ShapeFile) and source.format == GRID_FORMAT:
        return Voxels.decode(io.BytesIO(source.read()))
    return source if isinstance(source, Voxels) else None


def _read(source: Any, settings: GridSettings, frame: Frame | None) -> Shape | Voxels:
    if grid := as_grid(source):
        settings.check(grid, frame)
    return grid or read_for(source, settings, frame)


def _finish(
    source: Any, shape: Shape | Voxels | InputError, settings: GridSettings, frame: Frame | None
) -> Voxels | InputError:
    if not isinstance(shape, Shape):
        return shape
    try:
        shape, stretch = posed(shape, settings.align, settings.stretch)
        if frame and frame.is_in_units:
            placed, fine = frame.place(measure(shape))
        else:
            placed, fine = place(shape, settings.coarse * settings.fine), settings.fine
    except InputError as error:
        return InputError(f"{describe(source)}: {error}")
    voxels = to_voxels(mended(placed, settings), settings, int(fine), _turn(source, settings))
    return replace(voxels, align=settings.align, stretch=stretch) if settings.align or settings.stretch else voxels


def _turn(source: Any, settings: GridSettings) -> str:
    """A grid's `up`."""
    return "auto" if settings.up == "z" == usual_up(source) else settings.up
