"""Placing a shape on an integer lattice, where every later test is exact.

Coordinates have at most 20 bits, so a plane equation fits in 64. Nothing is rounded after this
step, which is why the CPU and CUDA give the same bits and why units and position do not matter.
"""

from typing import NamedTuple

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.errors import InputError
from mrcnn.shapes.read import Shape

LATTICE_BITS = 20


class Placed(NamedTuple):
    points: np.ndarray  # (n, 3) int32 lattice coordinates
    faces: np.ndarray  # (m, 3) int32; a lone point is a triangle with three equal corners
    size: int  # cells a side
    shift: int  # a cell is 2**shift lattice steps wide
    origin: np.ndarray
    pitch: float
    is_cloud: bool


def place(shape: Shape, size: int) -> Placed:
    """Centre a grid of `size` cells a side on the shape, whose longest side spans it."""
    vertices, faces = shape
    if is_cloud := len(faces) == 0:
        faces = np.arange(len(vertices), dtype=np.int32).repeat(3).reshape(-1, 3)
    shift = LATTICE_BITS - (size - 1).bit_length()
    points, origin = np.zeros(vertices.shape, np.int32), np.empty(3)
    side = _snap(vertices, faces.ravel(), np.zeros(len(vertices), bool), size, shift, points, origin)
    if not np.isfinite(side):
        raise InputError("a coordinate is NaN or infinite")
    if side == 0:
        raise InputError("the shape has no extent: all its points coincide")
    return Placed(points, faces, size, shift, origin, side / size, is_cloud)


@kernel
def _snap(
    vertices: np.ndarray,
    corners: np.ndarray,
    used: np.ndarray,
    size: int,
    shift: int,
    points: np.ndarray,
    origin: np.ndarray,
) -> float:
    """Fill `points` and `origin`, and return the length of the grid's side."""
    for corner in corners:
        used[np.uint32(corner)] = True
    side = 0.0
    for axis in range(3):
        low, high = np.inf, -np.inf
        for i in range(len(vertices)):
            if used[i]:
                value = vertices[i, axis]
                if not np.isfinite(value):
                    return np.nan
                low, high = min(low, value), max(high, value)
        origin[axis] = low + (high - low) / 2
        side = max(side, high - low)
    if not 1e-300 < side < np.inf:
        return side * (side > 1)

    half = (size << shift) // 2
    scale = 2 * half / side
    for i in range(len(vertices)):
        if used[i]:
            for axis in range(3):
                step = int(np.rint((vertices[i, axis] - origin[axis]) * scale))
                step = half + min(max(step, -half), half)
                if step & ((1 << shift) - 1) == 0:  # on a grid plane: move towards the centre
                    step += -1 if step > half else 1
                points[i, axis] = step
    for axis in range(3):
        origin[axis] -= side / 2
    return side
