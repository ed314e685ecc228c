"""A part's triangles, welded and wound outwards, with the edges at which they meet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrcnn.errors import InputError
from mrcnn.voxels.groups import connected, weld
from mrcnn.voxels.lattice import Placed

LEAST_NOISE, MOST_NOISE = 5e-6, 1e-4


@dataclass(frozen=True)
class Mesh:
    """T triangles and E shared edges. Lengths are shares of the part's longest side, from the grid's centre."""

    corners: np.ndarray  # (T, 3, 3)
    source: np.ndarray  # (T,): each one's row in the file, of which repeats and points are left out
    sides: np.ndarray  # (E, 2): the two triangles of each edge
    ends: np.ndarray  # (E, 2, 3), in the direction in which the first of them runs along it
    noise: float  # how far the file's digits may have moved a corner

    @classmethod
    def of(cls, vertices: np.ndarray, placed: Placed) -> "Mesh":
        if placed.is_cloud:
            raise InputError("is a point cloud, which has no faces; pass triangles as a file or a trimesh.Trimesh")
        side = placed.size * placed.pitch
        points, triangles = (vertices - placed.origin) / side - 0.5, weld(placed.keys)[placed.faces]
        source = _distinct(triangles)
        if not len(source):
            raise InputError("its triangles have no area")
        triangles = _wound_outwards(points, triangles[source])
        halves = _meeting_halves(triangles)
        first = np.column_stack([triangles.ravel(), np.roll(triangles, -1, 1).ravel()])[halves[:, 0]]
        return cls(points[triangles], source, halves // 3, points[first], _noise(vertices, side))

    @cached_property
    def vector_areas(self) -> np.ndarray:
        a, b, c = self.corners.transpose(1, 0, 2)
        return np.cross(b - a, c - a) / 2

    @cached_property
    def areas(self) -> np.ndarray:
        return length(self.vector_areas).clip(1e-20)

    @cached_property
    def normals(self) -> np.ndarray:
        return self.vector_areas / self.areas[:, None]

    @cached_property
    def heights(self) -> np.ndarray:
        """Of each triangle, over its longest side. The lower it is, the less its normal can be trusted."""
        return 2 * self.areas / length(self.corners - np.roll(self.corners, 1, 1)).max(1)

    @cached_property
    def edge_lengths(self) -> np.ndarray:
        return length(self.ends[:, 1] - self.ends[:, 0])


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot(vectors, vectors))


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", a, b)


def sums(groups: np.ndarray, values: np.ndarray, count: int = 0) -> np.ndarray:
    """The sum of each group's rows of `values`."""
    total = np.zeros((count or groups.max() + 1, *values.shape[1:]))
    np.add.at(total, groups, values)
    return total


def spreads(vectors: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(n, k, 3) -> (groups, 3): the root mean square along each group's principal axes, the least first."""
    squares = vectors.mT @ vectors * (weights / np.bincount(groups, weights)[groups] / vectors.shape[1])[:, None, None]
    return np.sqrt(np.linalg.eigvalsh(sums(groups, squares)).clip(0))


def best_of_each(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The row with the highest score in each group that has any."""
    order = np.lexsort((-scores, groups))
    return order[np.diff(groups[order], prepend=-1) > 0]


def _noise(vertices: np.ndarray, side: float) -> float:
    """From the number of decimals, or from seven significant digits at the part's distance from its origin."""
    some = vertices[:: len(vertices) // 500 + 1]
    steps = [
        10.0**-decimals for decimals in range(9) if np.abs(some - some.round(decimals)).max() < 0.01 * 10.0**-decimals
    ]
    step = max([*steps, 5e-7 * np.nanmax(np.abs(some))])
    return float(np.clip(2 * step / side, LEAST_NOISE, MOST_NOISE))


def _distinct(triangles: np.ndarray) -> np.ndarray:
    """The rows with three different corners, each once, whichever way it is wound."""
    corners = np.sort(triangles, axis=1)
    order = np.lexsort(corners.T)
    is_new = np.diff(corners[order], axis=0, prepend=-1).any(1)
    return np.sort(order[is_new & np.diff(corners[order]).all(1)])


def _meeting_halves(triangles: np.ndarray) -> np.ndarray:
    """(E, 2): sides of triangles, numbered 3 a triangle, that are one edge and share it with no third."""
    start, end = triangles.ravel().astype(np.int64), np.roll(triangles, -1, 1).ravel()
    keys = np.minimum(start, end) << 32 | np.maximum(start, end)
    order = np.argsort(keys, kind="stable")
    is_new = np.diff(keys[order], prepend=-1, append=(-1, -2)) != 0
    first = np.flatnonzero(is_new[:-2] & ~is_new[1:-1] & is_new[2:])
    return np.column_stack([order[first], order[first + 1]])


def _wound_outwards(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Neighbours agree, and each shell encloses a positive volume."""
    halves, count = _meeting_halves(triangles), len(triangles)
    first, second = halves.T // 3
    clash = triangles.ravel()[halves[:, 0]] == triangles.ravel()[halves[:, 1]]
    # Each triangle stands twice: as it is, and flipped. A shell then falls into two sheets.
    links = [np.column_stack([first + flipped * count, second + (clash ^ flipped) * count]) for flipped in (0, 1)]
    as_it_is, flipped = connected(np.concatenate(links), 2 * count).reshape(2, count)
    volumes = np.linalg.det(points[triangles])
    of_sheet = np.bincount(np.concatenate([as_it_is, flipped]), np.concatenate([volumes, -volumes]))
    return np.where(of_sheet[as_it_is, None] < -1e-12, triangles[:, ::-1], triangles)
