"""Polygons to triangles: a fan where that is right, ear clipping where it is not."""

import numpy as np
from mapbox_earcut import triangulate_float64

from mrcnn.errors import InputError


def triangulate(vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Polygon i has the next `sizes[i]` indices of `corners`. Windings are kept."""
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    if corners.min() < 0 or corners.max() >= len(vertices):
        raise InputError(f"a face has an index out of range (0 to {len(vertices) - 1})")
    starts = np.cumsum(sizes) - sizes
    fan_sizes = np.maximum(sizes - 2, 1)  # a point or a segment becomes a triangle of no area
    fan_starts = np.cumsum(fan_sizes) - fan_sizes
    polygon = np.repeat(np.arange(len(sizes)), fan_sizes)
    blade = np.arange(len(polygon)) - fan_starts[polygon]
    offsets = np.minimum(blade[:, None] * [0, 1, 1] + [0, 1, 2], sizes[polygon, None] - 1)
    fans = corners[starts[polygon, None] + offsets]

    a, b, c = vertices[fans.T]
    with np.errstate(all="ignore"):
        blade_normals = np.cross(b - a, c - a)
        normals = np.add.reduceat(blade_normals, fan_starts)
        folded = np.unique(polygon[(blade_normals * normals[polygon]).sum(1) < 0])
    triangles = [fans[~np.isin(polygon, folded)]]
    for i in folded:
        ring = corners[starts[i] : starts[i] + sizes[i]]
        flat = np.delete(vertices[ring], np.abs(normals[i]).argmax(), axis=1)
        ears = ring[triangulate_float64(flat, np.array([len(ring)], np.uint32)).reshape(-1, 3)]
        a, b, c = vertices[ears.T]
        triangles.append(ears if np.cross(b - a, c - a).sum(0) @ normals[i] >= 0 else ears[:, ::-1])
    return np.concatenate(triangles)
