"""Numbers that describe a part, whatever its format, tessellation, position and pose."""

import numpy as np

from mrcnn.faces.mesh import dot, length
from mrcnn.shapes.read import Shape
from mrcnn.voxels.pose import sides_of, surface_samples

SAMPLES = 2048
SIZES = 4  # the first numbers: logarithms of lengths that are exact integrals over the surface
SIZE_WEIGHT = 0.1  # of those, in a distance: a part ten times as large is about as far as another family
_PAIRS = np.random.default_rng(0).integers(SAMPLES, size=(2, 4 * SAMPLES))


def signature(shape: Shape) -> np.ndarray:
    sides_of(shape)  # refuses what has no extent
    centre, area, spreads = moments(shape)
    radius = length(spreads)
    sizes = np.log(np.append(spreads, np.sqrt(area)) + 0.01 * radius)
    points, normals = surface_samples(shape, SAMPLES)
    points = (points - centre) / radius
    outwards = dot(points, normals) / length(points).clip(1e-9)
    between = points[_PAIRS[0]] - points[_PAIRS[1]]
    histograms = [
        _histogram(length(points) / 2, (1 + outwards * np.copysign(1, outwards.sum())) / 2, 6, 7),
        _histogram(length(between) / 3.5, np.abs(dot(*normals[_PAIRS])), 7, 5),
    ]
    return np.concatenate([SIZE_WEIGHT * sizes, 0.3 * (sizes - np.log(radius)), *histograms], dtype=np.float32)


def moments(shape: Shape) -> tuple[np.ndarray, float, np.ndarray]:
    """The surface's centre, its area, and its spread along each principal axis. A cloud has no area."""
    corners = shape.vertices[shape.faces]
    areas = length(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])) / 2
    middles = ((corners + np.roll(corners, 1, 1)) / 2).reshape(-1, 3)  # these integrate a square exactly
    points, weights = (middles, areas.repeat(3)) if areas.any() else (shape.vertices, None)
    spreads = np.sqrt(np.linalg.eigvalsh(np.cov(points.T, aweights=weights, bias=True)).clip(0))
    return np.average(points, 0, weights), float(areas.sum()), spreads


def _histogram(u: np.ndarray, v: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Of values from 0 to 1, each shared between its neighbouring bins. Square roots make distances Hellinger's."""
    near_u, near_v = (
        (1 - np.abs(x.clip(0, 1)[:, None] * (n - 1) - np.arange(n))).clip(0) for x, n in ((u, rows), (v, columns))
    )
    return np.sqrt((near_u.T @ near_v).ravel() / len(u))
