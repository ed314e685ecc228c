"""Placing a shape on an integer lattice, where every later test is exact.

Coordinates have at most 20 bits, so a plane equation fits in 64. Nothing is rounded after this
step, which is why the CPU and CUDA give the same bits and why units and position do not matter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.errors import InputError
from mrcnn.shapes.read import Shape

LATTICE_BITS = 20
LEAST_EXTENT = 1e-300  # below it, the scale to the lattice would overflow


class Placed(NamedTuple):
    points: np.ndarray  # (n, 3) int32 lattice coordinates
    faces: np.ndarray  # (m, 3) int32; a lone point is a triangle with three equal corners
    size: int  # cells a side
    shift: int  # a cell is 2**shift lattice steps wide
    origin: np.ndarray
    pitch: float
    is_cloud: bool


class Play(NamedTuple):
    """How loosely a grid sits on a shape. Training draws it at random, so that the cells cut anew."""

    slack: float = 0  # the grid is longer than the shape by this share
    offset: Sequence[float] = (0, 0, 0)  # from -1 to 1: of `reach`, or of the room to the grid's edge if that is less
    reach: float = 0  # a share of the grid's side


def place(shape: Shape, size: int, play: Play | None = None) -> Placed:
    """Centre a grid of `size` cells a side on the shape, whose longest side spans it."""
    vertices, faces = shape
    if is_cloud := len(faces) == 0:
        faces = np.arange(len(vertices), dtype=np.int32).repeat(3).reshape(-1, 3)
    used, centre, extents = np.zeros(len(vertices), bool), np.empty(3), np.empty(3)
    side = _measure(vertices, faces.ravel(), used, centre, extents)
    if not np.isfinite(side):
        raise InputError("a coordinate is NaN or infinite")
    if side <= LEAST_EXTENT:
        raise InputError("the shape has no extent: all its points coincide")
    if play:
        side *= 1 + play.slack
        centre += play.offset * np.minimum((side - extents) / 2, play.reach * side)
    shift = LATTICE_BITS - (size - 1).bit_length()  # the most steps a cell that still fit
    points = np.zeros(vertices.shape, np.int32)
    _snap(vertices, used, centre, side, size, shift, points)
    return Placed(points, faces, size, shift, centre - side / 2, side / size, is_cloud)


@kernel
def _measure(
    vertices: np.ndarray, corners: np.ndarray, used: np.ndarray, centre: np.ndarray, extents: np.ndarray
) -> float:
    """Mark the vertices that faces use, measure their box, and return its longest side."""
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
        centre[axis], extents[axis] = low + (high - low) / 2, high - low
        side = max(side, high - low)
    return side


@kernel
def _snap(
    vertices: np.ndarray, used: np.ndarray, centre: np.ndarray, side: float, size: int, shift: int, points: np.ndarray
) -> None:
    """Fill `points` with the nearest lattice points, but keep them off the planes between cells."""
    steps_a_cell = 1 << shift
    half = size * steps_a_cell // 2
    scale = 2 * half / side
    for i in range(len(vertices)):
        if used[i]:
            for axis in range(3):
                step = int(np.rint((vertices[i, axis] - centre[axis]) * scale))
                step = half + min(max(step, -half), half)
                is_on_a_plane = step & (steps_a_cell - 1) == 0
                if is_on_a_plane:
                    step += -1 if step > half else 1  # towards the centre
                points[i, axis] = step
