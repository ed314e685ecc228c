"""Polygons and strips to triangles, and the edges that triangles leave open."""

import numpy as np
from mapbox_earcut import triangulate_float64

from mrcnn.compiled import helper, kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_triangles

Arrays = tuple[np.ndarray, np.ndarray]  # (n, 3) vertices and (m, 3) triangles; no triangles for a point cloud
NO_FACES = np.empty((0, 3), np.int32)
FLATNESS = 0.01  # a polygon is flat if its thickness is within this share of its width


def check_indices(indices: np.ndarray, n_vertices: int) -> None:
    # Seen as unsigned, a negative index is a huge one, so that one pass finds both.
    if indices.size and not indices.view(indices.dtype.str.replace("i", "u")).max() < n_vertices:
        raise InputError(f"a face has an index out of range (0 to {n_vertices - 1})")


def triangulate(vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Polygon i has the next `sizes[i]` indices of `corners`. Windings are kept.

    It becomes a fan where that is right, and is clipped into ears where it is not.
    """
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    blades = np.maximum(sizes - 2, 1)  # a point or a segment becomes a triangle of no area
    check_triangles(blades.sum())
    check_indices(corners, len(vertices))
    fans, folded = np.empty((blades.sum(), 3), np.int32), np.zeros(len(sizes), bool)
    _fan_out(vertices, sizes, corners, fans, folded)
    if not folded.any():
        return fans
    corner_ends, fan_ends = np.cumsum(sizes), np.cumsum(blades)
    triangles = [fans[~np.repeat(folded, blades)]]
    for i in np.flatnonzero(folded):
        ring = corners[corner_ends[i] - sizes[i] : corner_ends[i]]
        triangles.append(_clip_ears(vertices, ring, fans[fan_ends[i] - blades[i] : fan_ends[i]]))
    return np.concatenate(triangles)


def without_loose_edges(sizes: np.ndarray, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Modellers export an edge that is in no face as a face of two corners. It bounds nothing."""
    faces = sizes >= 3
    return (sizes, corners) if faces.all() else (sizes[faces], corners[np.repeat(faces, sizes)])


def unroll_strips(corners: np.ndarray) -> np.ndarray:
    """The triangles of strips, which are parted by -1 or joined by repeating an index."""
    check_triangles((corners != -1).sum() - 2)
    triangles = np.column_stack([corners[:-2], corners[1:-1], corners[2:]])
    position = np.arange(len(triangles))
    last_break = np.maximum.accumulate(np.where(triangles[:, 0] == -1, position, -1))
    reversed_ = (position - last_break) % 2 == 0  # every second triangle of a strip is wound backwards
    triangles[reversed_] = triangles[reversed_, ::-1]
    return triangles[((triangles != -1) & (triangles != np.roll(triangles, 1, axis=1))).all(1)]


def open_edges(triangles: np.ndarray) -> np.ndarray:
    """The (k, 2, 3) edges of (m, 3, 3) triangles that meet no opposite edge."""
    points, index = np.unique(triangles.reshape(-1, 3), axis=0, return_inverse=True)
    starts = index.reshape(-1, 3).astype(np.int64)
    ends = np.roll(starts, -1, axis=1)
    alone = ~np.isin(starts * len(points) + ends, ends * len(points) + starts)
    return np.stack([points[starts[alone]], points[ends[alone]]], axis=1)


@np.errstate(all="ignore")  # absurd coordinates overflow
def _clip_ears(vertices: np.ndarray, ring: np.ndarray, fan: np.ndarray) -> np.ndarray:
    points, normal = vertices[ring], _normal(vertices[fan])
    projected = np.delete(points, np.abs(normal).argmax(), axis=1)
    ears = ring[triangulate_float64(projected, np.array([len(ring)], np.uint32)).reshape(-1, 3)]
    is_flat = np.ptp(points @ normal) <= FLATNESS * np.linalg.norm(normal) * np.ptp(points, axis=0).max()
    if len(ears) < len(fan) and not is_flat:
        return fan  # corners were lost in the projection, which would leave a hole; a fan never does
    return ears if _normal(vertices[ears]) @ normal >= 0 else ears[:, ::-1]


def _normal(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]).sum(0)


@kernel
def _fan_out(
    vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray, fans: np.ndarray, folded: np.ndarray
) -> None:
    """Fill `fans`, and mark the polygons that have a blade facing against the whole."""
    start = first = 0
    for polygon in range(len(sizes)):
        size = sizes[polygon]
        end, x, y, z = first + max(size - 2, 1), 0.0, 0.0, 0.0
        for blade in range(first, end):
            fans[blade, 0] = corners[start]
            fans[blade, 1] = corners[start + min(blade - first + 1, size - 1)]
            fans[blade, 2] = corners[start + min(blade - first + 2, size - 1)]
            dx, dy, dz = _blade_normal(vertices, fans[blade, 0], fans[blade, 1], fans[blade, 2])
            x, y, z = x + dx, y + dy, z + dz
        for blade in range(first, end):
            dx, dy, dz = _blade_normal(vertices, fans[blade, 0], fans[blade, 1], fans[blade, 2])
            folded[polygon] |= dx * x + dy * y + dz * z < 0
        start, first = start + size, end


@helper
def _blade_normal(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    return uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
