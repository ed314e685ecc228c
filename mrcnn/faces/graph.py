"""What the network is told of a part's surfaces, and of the borders between them.

The measures do not change when the part is moved, turned or mirrored, and hardly with its tessellation.
The points say where on the voxel grid each surface lies.
"""

from typing import NamedTuple

import numpy as np

from mrcnn.faces.mesh import Mesh, dot, length, spreads, sums
from mrcnn.faces.patches import Moments

POINTS = 8  # on each surface
SURFACE_MEASURES, BORDER_MEASURES = 17, 17
IS_CURVED = 0  # the column of the surface measures that says so


class Graph(NamedTuple):
    """S surfaces, and B borders, each listed once from either side."""

    surfaces: np.ndarray  # (S, SURFACE_MEASURES) float16
    samples: np.ndarray  # (S, POINTS, 2, 3) float16: a place from the grid's centre, in sides, and the normal there
    pairs: np.ndarray  # (B, 2) int32: a surface, and its neighbour
    borders: np.ndarray  # (B, BORDER_MEASURES) float16


def graph_of(mesh: Mesh, surface_of: np.ndarray) -> Graph:
    """`surface_of` numbers the surface of each triangle."""
    moments = Moments.of(mesh, surface_of)
    pairs, borders, perimeter = _borders(mesh, surface_of, moments)
    surfaces, points = _surfaces(mesh, surface_of, moments, perimeter), _points(mesh, surface_of, moments.area)
    return Graph(surfaces.astype("f2"), points.astype("f2"), pairs.astype(np.int32), borders.astype("f2"))


def _surfaces(mesh: Mesh, surface_of: np.ndarray, moments: Moments, perimeter: np.ndarray) -> np.ndarray:
    area, centre, normal, radius, turns = moments
    middles = (mesh.corners + np.roll(mesh.corners, 1, 1)) / 2  # these integrate a square exactly
    thickness, width, extent = spreads(middles - centre[surface_of, None], surface_of, mesh.areas).T
    # A cylinder's normals fill a plane, a cone's a circle off the centre, and a sphere's neither.
    normals = spreads(mesh.normals[:, None], surface_of, mesh.areas)
    above, below = _reach(mesh, normal) - np.outer([1, -1], dot(centre, normal))
    shape = [radius != 0, np.sign(radius), length(normal), *normals.T[:2], *turns.T[:2], thickness / extent.clip(1e-9)]
    outline = [width / extent.clip(1e-9), (4 * np.sqrt(area) / perimeter.clip(1e-9)).clip(0, 2)]
    sizes = [_log(width), _log(extent), _log(np.sqrt(area)), (radius != 0) * _log(np.abs(radius))]
    return np.column_stack([*shape, *outline, *sizes, 2 * above, np.tanh(100 * above), below])


def _borders(mesh: Mesh, surface_of: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of neighbours, the measures of their borders, and each surface's perimeter."""
    area, centre, normal, *_ = moments
    is_border = np.not_equal(*surface_of[mesh.sides.T])
    sides, ends = mesh.sides[is_border], mesh.ends[is_border]
    sides, ends = np.concatenate([sides, sides[:, ::-1]]), np.concatenate([ends, ends[:, ::-1]])
    own, other = surface_of[sides.T].astype(np.int64)
    along, lengths = ends[:, 1] - ends[:, 0], np.tile(mesh.edge_lengths[is_border], 2)
    # A sliver's own normal is noise, so a flat surface lends its triangles its own.
    normals = np.where(moments.radius[surface_of, None] == 0, normal[surface_of], mesh.normals)
    here, there = normals[sides.T]
    outwards = np.cross(along, here)  # in the surface and away from it, as long as the edge
    # By the divergence theorem these add up to a flat surface's area. Around a hole they are negative.
    enclosed = dot(outwards, ends.mean(1) - centre[own]) / (2 * area[own])

    keys, border = np.unique(own * len(area) + other, return_inverse=True)
    a, b = np.divmod(keys, len(area))
    total, convex, cosine, enclosed = (
        np.bincount(border, values, len(keys))
        for values in (lengths, dot(outwards, there), dot(here, there) * lengths, enclosed)
    )
    perimeter, reverse = np.bincount(a, total, len(area)), np.searchsorted(keys, b * len(area) + a)
    straightness = length(sums(border, along, len(keys))) / total if len(keys) else total
    offset = centre[b] - centre[a]
    angles = [convex / total, np.tanh(8 * convex / total), cosine / total, dot(normal[a], normal[b])]
    angles.append(np.tanh(20 * cosine / total))  # these tell a right angle from one that is only near it
    angles.append(np.tanh(300 * np.abs(cosine) / total))
    shared = [straightness, _log(total), 3 * length(offset)]
    one_sided = [3 * total / perimeter[a], enclosed.clip(-2, 2), np.tanh(20 * enclosed), 3 * dot(offset, normal[a])]
    measures = np.column_stack([*angles, *shared, *one_sided, *(values[reverse] for values in one_sided)])
    return np.column_stack([a, b]), measures, perimeter


def _points(mesh: Mesh, surface_of: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Spread evenly by area, the same every time."""
    order, steps = np.argsort(surface_of, kind="stable"), (np.arange(POINTS) + 0.5) / POINTS
    passed = (mesh.areas / area[surface_of])[order].cumsum()  # each surface adds one
    chosen = order[np.searchsorted(passed, np.arange(len(area))[:, None] + steps)]
    u, v = np.sqrt(steps[np.arange(POINTS) * 3 % POINTS]), steps[np.arange(POINTS) * 5 % POINTS]
    weights = np.column_stack([1 - u, u * (1 - v), u * v])
    return np.stack([np.einsum("spcx,pc->spx", mesh.corners[chosen], weights), mesh.normals[chosen]], 2)


def _reach(mesh: Mesh, directions: np.ndarray) -> np.ndarray:
    """(2, S): how far the part extends along each direction, and against it."""
    points = mesh.corners.reshape(-1, 3)
    if len(points) * len(directions) > 2**20:  # only the corners of its hull matter
        from scipy.spatial import ConvexHull

        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    parts = np.array_split(directions, len(points) * len(directions) // 2**22 + 1)
    return np.hstack([[along.max(1), -along.min(1)] for along in (part @ points.T for part in parts)])


def _log(lengths: np.ndarray) -> np.ndarray:
    """About -2 for a thousandth of the part, and 1 for all of it."""
    return np.log10(lengths + 1e-3) + 1
