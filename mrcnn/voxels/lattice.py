"""Placing a shape on an integer lattice, where every later test is exact.

Coordinates have at most 20 bits, so a plane equation fits in 64. Nothing is rounded after this
step, which is why the CPU and CUDA give the same bits and why units and position do not matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrcnn.compiled import helper, in_parts, kernel
from mrcnn.errors import InputError
from mrcnn.shapes.read import Shape

LATTICE_BITS = 20
LEAST_EXTENT = 1e-300  # below it, the scale to the lattice would overflow


class Measured(NamedTuple):
    vertices: np.ndarray  # (n, 3) float64
    faces: np.ndarray  # (m, 3) int32; a lone point is a triangle with three equal corners
    used: np.ndarray  # (n,) bool: the vertices of some face
    low: np.ndarray  # (3,) corners of their box
    high: np.ndarray
    is_cloud: bool


class Placed(NamedTuple):
    points: np.ndarray  # (n, 3) int32 lattice coordinates
    keys: np.ndarray  # (n,) int64: the `point_key` of each
    faces: np.ndarray  # (m, 3) int32
    box: np.ndarray  # (2, 3): the first and the last cell that the shape reaches along each axis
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
    measured = measure(shape)
    centre, side = cube_around(measured.low, measured.high)
    if play:
        side *= 1 + play.slack
        centre += play.offset * np.minimum((side - (measured.high - measured.low)) / 2, play.reach * side)
    return snap(measured, centre, side, size)


def measure(shape: Shape) -> Measured:
    vertices, faces = shape.vertices, faces_of(shape)
    used = np.zeros(len(vertices), bool)
    in_parts(lambda part: _mark(faces[part].ravel(), used), len(faces))
    boxes = np.array(in_parts(lambda part: _box(vertices[part], used[part]), len(vertices)))
    return Measured(vertices, faces, used, boxes[:, 0].min(0), boxes[:, 1].max(0), not len(shape.faces))


def faces_of(shape: Shape) -> np.ndarray:
    return shape.faces if len(shape.faces) else np.arange(len(shape.vertices), dtype=np.int32).repeat(3).reshape(-1, 3)


def cube_around(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and the side of the smallest cube that holds a box."""
    extents = [far - near for near, far in zip(low.tolist(), high.tolist(), strict=True)]
    if not all(map(math.isfinite, extents)):
        raise InputError("a coordinate is NaN or infinite")
    if (side := max(extents)) <= LEAST_EXTENT:
        raise InputError("the shape has no extent: all its points coincide")
    return low + (high - low) / 2, side


def shift_for(size: int) -> int:
    """The most steps a cell that still fit."""
    return LATTICE_BITS - (size - 1).bit_length()


def snap(shape: Measured, centre: np.ndarray, side: float, size: int) -> Placed:
    """The shape on the lattice of a cube with `size` cells a side."""
    vertices, used, shift = shape.vertices, shape.used, shift_for(size)
    points, keys = np.empty(vertices.shape, np.int32), np.empty(len(vertices), np.int64)
    in_parts(
        lambda part: _snap(vertices[part], used[part], centre, side, size, shift, points[part], keys[part]), len(used)
    )
    corners = np.empty((2, 3), np.int32)
    _snap(
        np.array([shape.low, shape.high]), np.ones(2, bool), centre, side, size, shift, corners, np.empty(2, np.int64)
    )
    return Placed(
        points, keys, shape.faces, corners >> shift, size, shift, centre - side / 2, side / size, shape.is_cloud
    )


@helper
def nearest_step(offset: float, side: float, size: int, shift: int) -> int:
    """The lattice coordinate at an offset from the grid's centre, kept off the planes between cells."""
    half = (size << shift) // 2
    step = half + min(max(round(offset * (2 * half / side)), -half), half)
    is_on_a_plane = step & ((1 << shift) - 1) == 0
    return step + is_on_a_plane * (-1 if step > half else 1)  # towards the centre


@helper
def point_key(x: int, y: int, z: int) -> int:
    """A lattice point's three coordinates side by side in one integer."""
    return (x << LATTICE_BITS | y) << LATTICE_BITS | z


def keys_of(points: np.ndarray) -> np.ndarray:
    return point_key.py_func(*points.astype(np.int64).T)


@kernel
def _mark(corners: np.ndarray, used: np.ndarray) -> None:
    for corner in corners:
        used[np.uint32(corner)] = True


@kernel
def _box(vertices: np.ndarray, used: np.ndarray) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
    """Its low and its high corner. A coordinate that is not finite makes it NaN."""
    low, high, zero = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf), 0.0
    for i in range(len(vertices)):
        if used[i]:
            x, y, z = np.float64(vertices[i, 0]), np.float64(vertices[i, 1]), np.float64(vertices[i, 2])
            low, high = (
                (min(low[0], x), min(low[1], y), min(low[2], z)),
                (max(high[0], x), max(high[1], y), max(high[2], z)),
            )
            zero += 0 * x + 0 * y + 0 * z
    return (low[0] + zero, low[1], low[2]), high


@kernel
def _snap(
    vertices: np.ndarray,
    used: np.ndarray,
    centre: np.ndarray,
    side: float,
    size: int,
    shift: int,
    points: np.ndarray,
    keys: np.ndarray,
) -> None:
    for i in range(len(vertices)):
        x = y = z = 0
        if used[i]:
            x = nearest_step(vertices[i, 0] - centre[0], side, size, shift)
            y = nearest_step(vertices[i, 1] - centre[1], side, size, shift)
            z = nearest_step(vertices[i, 2] - centre[2], side, size, shift)
        points[i, 0], points[i, 1], points[i, 2], keys[i] = x, y, z, point_key(x, y, z)
