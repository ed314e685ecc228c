"""Between meshes and point clouds."""

import numpy as np

from mrcnn.shapes.read import Shape

NEIGHBOURS, MOST_POINTS = 6, 50_000


def sample_points(shape: Shape, count: int) -> Shape:
    """A cloud spread evenly by area over the surface, the same every time."""
    import trimesh

    points = trimesh.sample.sample_surface(trimesh.Trimesh(*shape, process=False), count, seed=0)[0]
    return Shape(np.array(points), shape.faces[:0])


def as_surface(cloud: Shape) -> Shape:
    """Triangles from each point to pairs of its nearest neighbours, which close the gaps between the points."""
    from scipy.spatial import KDTree

    points = np.unique(cloud.vertices, axis=0)  # and so in an order of their own
    points = points[np.random.default_rng(0).permutation(len(points))[:MOST_POINTS]]
    if len(points) <= NEIGHBOURS or not np.isfinite(points).all():
        return cloud
    distances, near = KDTree(points).query(points, NEIGHBOURS + 1)
    near = np.where(distances > 2 * np.median(distances[:, -1]), near[:, :1], near)  # a stray point joins nothing
    corners = [(0, a, b) for b in range(1, NEIGHBOURS + 1) for a in range(1, b)]
    return Shape(points, np.ascontiguousarray(near[:, corners].reshape(-1, 3), np.int32))
