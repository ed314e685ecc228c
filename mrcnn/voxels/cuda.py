"""The surface kernel of `overlap.py` on a GPU, for a batch of meshes at once.

Small triangles take a thread each. Large ones are queued, and a warp shares the rows of each.
"""

import types
import warnings
from typing import Any

import numpy as np
from numba import cuda

from mrcnn.bits import WORD, words_for
from mrcnn.voxels import overlap
from mrcnn.voxels.lattice import Placed

THREADS, WARP = 128, 32
SMALL_TRIANGLE_CELLS = 8  # the sum of the bounding box's sides
QUEUE_BLOCKS = 4096

# The number of blocks follows the work, so a small mesh cannot fill the GPU.
warnings.filterwarnings("ignore", message=".*Grid size .* GPU under-utilization")


def _set_bits(bits: Any, word: int, mask: int) -> None:
    if bits[word] & mask != mask:  # most cells are set many times, and a read is cheaper
        cuda.atomic.or_(bits, word, mask)


def _compile_for_device() -> dict[str, Any]:
    """Recompile each CPU function in a namespace where its callees are device functions."""
    namespace = vars(overlap) | {"words_for": cuda.jit(device=True)(words_for)}
    for name, value in vars(overlap).items():
        if hasattr(value, "py_func"):
            function = types.FunctionType(value.py_func.__code__, namespace, name)
            namespace[name] = cuda.jit(device=True)(_set_bits if name == "set_bits" else function)
    return namespace


_device = _compile_for_device()
rasterize, coordinates, cell_range = _device["rasterize"], _device["coordinates"], _device["cell_range"]
words_in_row = _device["words_for"]


@cuda.jit(device=True)
def _draw(points: Any, faces: Any, face: int, size: int, shift: int, bits: Any, lane: int, lanes: int) -> None:
    base = np.int64(faces[face, 3]) * (size * size * WORD * words_in_row(size))
    rasterize(points, faces, face, size, shift, 0, size - 1, bits, base, lane, lanes)


@cuda.jit
def _draw_small(points: Any, faces: Any, size: int, shift: int, bits: Any, queue: Any) -> None:
    face = cuda.grid(1)
    if face < len(faces):
        cells = 0
        for axis in range(3):
            low, high = cell_range(coordinates(points, faces, face, axis), shift)
            cells += high - low + 1
        if cells <= SMALL_TRIANGLE_CELLS:
            _draw(points, faces, face, size, shift, bits, 0, 1)
        else:
            queue[1 + cuda.atomic.add(queue, 0, 1)] = face


@cuda.jit
def _draw_queued(points: Any, faces: Any, size: int, shift: int, bits: Any, queue: Any) -> None:
    thread, threads = cuda.grid(1), cuda.gridsize(1)
    for entry in range(thread // WARP, queue[0], threads // WARP):
        _draw(points, faces, queue[1 + entry], size, shift, bits, thread % WARP, WARP)


@cuda.jit
def _clear(bits: Any, queue: Any) -> None:
    for word in range(cuda.grid(1), len(bits), cuda.gridsize(1)):
        bits[word] = 0
    if cuda.grid(1) == 0:
        queue[0] = 0


def join(shapes: list[Placed]) -> tuple[np.ndarray, np.ndarray]:
    """One mesh for the batch. A face's fourth column says which grid it belongs to."""
    faces = np.empty((sum(len(shape.faces) for shape in shapes), 4), np.int32)
    row = offset = 0
    for grid, shape in enumerate(shapes):
        own = faces[row : row + len(shape.faces)]
        own[:, :3], own[:, 3] = shape.faces + offset, grid
        row, offset = row + len(own), offset + len(shape.points)
    return np.concatenate([shape.points for shape in shapes]), faces


def launch(points: Any, faces: Any, grids: int, size: int, shift: int) -> Any:
    """Voxelize a joined batch that is on the device. The bit grids stay there."""
    bits = cuda.device_array(grids * size * size * words_for(size), np.int64)
    queue = cuda.device_array(len(faces) + 1, np.int32)
    _clear[min(QUEUE_BLOCKS, len(bits) // (8 * THREADS) + 1), THREADS](bits, queue)
    _draw_small[len(faces) // THREADS + 1, THREADS](points, faces, size, shift, bits, queue)
    blocks = min(QUEUE_BLOCKS, len(faces) * WARP // THREADS + 1)
    _draw_queued[blocks, THREADS](points, faces, size, shift, bits, queue)
    return bits


def surface_grids(shapes: list[Placed]) -> list[list[np.ndarray]]:
    """Each shape's bit grid, as one slab on the host."""
    if not shapes:
        return []
    size = shapes[0].size
    points, faces = (cuda.to_device(array) for array in join(shapes))
    bits = launch(points, faces, len(shapes), size, shapes[0].shift).copy_to_host()
    return [[grid] for grid in bits.reshape(len(shapes), size * size, -1)]
