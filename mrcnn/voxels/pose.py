"""Posing a part before it is voxelized: on its own axes, and stretched so that it fills the grid."""

import numpy as np

from mrcnn.shapes.read import Shape
from mrcnn.voxels.lattice import cube_around, measure

LONGEST, THINNEST = 2, 1 / 8  # of a stretched part's sides, over its middle one
SAMPLES, CANDIDATES = 2048, 96
WIDE, NARROW = np.radians(10), np.radians(2)  # the first blurs the facets of a cylinder into one


def posed(shape: Shape, align: bool, stretch: bool) -> tuple[Shape, tuple[float, ...] | None]:
    """The shape, and the factor by which each axis was stretched."""
    if align:
        shape = Shape(shape.vertices @ own_axes(shape).T, shape.faces)
    if not stretch:
        return shape, None
    sides = sides_of(shape)
    middle = max(np.median(sides), 1e-6 * sides.max())
    factors = np.where(
        sides > 1e-6 * sides.max(), sides.clip(THINNEST * middle, LONGEST * middle) / sides.clip(1e-300), 1
    )
    return Shape(shape.vertices * factors, shape.faces), tuple(factors.tolist())


def own_axes(shape: Shape) -> np.ndarray:
    """A rotation whose rows are the part's axes, the longest first.

    A machined part's faces lie across its axes or along them, whereas its principal axes lean towards any
    lopsided feature, and are arbitrary on a cube or a nut. So those only stand in where no face decides.
    """
    sides_of(shape)  # refuses what has no extent
    points, normals = surface_samples(shape, SAMPLES)
    principal = np.linalg.eigh(np.cov(points.T, bias=True))[1].T
    candidates = np.vstack([principal[::-1], normals[:: SAMPLES // CANDIDATES]])

    def best_of(directions: np.ndarray) -> np.ndarray:
        directions = directions[np.linalg.norm(directions, axis=1) > 0.5]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        squares = (directions @ normals.T).astype(np.float32) ** 2
        scores = (_near(1 - squares) + 0.9 * _near(squares)).sum(1)  # faces across a direction, and along it
        return directions[scores.argmax()]

    first = best_of(candidates)
    second = best_of(candidates - np.outer(candidates @ first, first))
    axes = np.array([first, second, np.cross(first, second)])
    axes = axes[np.argsort(-np.ptp(points @ axes.T, axis=0))]
    return axes * np.linalg.det(axes).round()


def surface_samples(shape: Shape, count: int) -> tuple[np.ndarray, np.ndarray]:
    """(count, 3) points spread evenly by area, the same every time, and their normals. A cloud's normals are 0."""
    steps = (np.arange(count) + 0.5) / count
    corners = shape.vertices[shape.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    if not areas.any():
        points = shape.vertices[(steps * len(shape.vertices)).astype(int)]
        return points, np.zeros_like(points)
    chosen = np.searchsorted(areas.cumsum(), steps * areas.sum())
    # Multiples of these two numbers cover the unit square evenly (Roberts, 2018).
    u, v = np.sqrt(np.arange(count) * 0.7548776662 % 1), np.arange(count) * 0.5698402910 % 1
    points = np.einsum("ncx,cn->nx", corners[chosen], [1 - u, u * (1 - v), u * v])
    return points, normals[chosen] / areas[chosen, None]


def _near(squared_sines: np.ndarray) -> np.ndarray:
    return np.exp(-squared_sines / WIDE**2) + 0.1 * (1 - squared_sines / NARROW**2).clip(0)


def sides_of(shape: Shape) -> np.ndarray:
    """Of its box. A shape with no extent, or with a coordinate that is not finite, is refused."""
    measured = measure(shape)
    cube_around(measured.low, measured.high)
    return measured.high - measured.low
