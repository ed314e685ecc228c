"""Lids for the holes in a surface that was meant to be closed, as a scan's or a flawed export's.

A rim is a loop of edges that have one face each and are no seam. Its lid is a fan from its centre. Seen
along that, a hole is small beside its shell. The mouth of a bowl or a tube, or the edge of a sheet,
is about as wide as the shell, which is then meant to be open and gets no lids at all.
"""

import numpy as np

from mrcnn.bits import scramble
from mrcnn.compiled import helper, in_parts, kernel
from mrcnn.voxels.groups import connected, weld
from mrcnn.voxels.lattice import Placed, keys_of
from mrcnn.voxels.overlap import corner_keys
from mrcnn.voxels.rims import are_wound, loops, rim_edges
from mrcnn.voxels.seams import stitched

# How many times wider than a lid, in area, its shell must spread. A cup's is 2, and a sphere's less a 45° cap 2.9.
HOLE_RATIO = 2.7
LEAST_HOLE_CELLS = 0.25  # of area; what is narrower is a crack, which the surface cells close


def with_lids(shape: Placed) -> Placed:
    """The shape with a lid on every hole, and a strip on every wide seam. New points come after the others."""
    if shape.is_cloud or is_closed(
        *np.sum(in_parts(lambda part: _hashes(shape.keys, shape.faces[part]), len(shape.faces)), 0)
    ):
        return shape
    faces = weld(shape.keys)[shape.faces]
    side = int((shape.box[1] - shape.box[0]).max())
    points, edges, links, strips = stitched(shape.points, rim_edges(faces, len(shape.keys)), 2**shape.shift, side)
    rims, is_loop = loops(edges, len(points))
    if not is_loop.any() and not len(strips):
        return shape

    centres = _centres(points, edges, rims)
    centres += centres % 2**shape.shift == 0  # off the planes between cells
    # A crack's two sides run against each other, and so enclose no area.
    spokes = points[edges] - centres[rims, None].astype(float)
    areas = np.linalg.norm(_sums(rims, np.cross(spokes[:, 0], spokes[:, 1])), axis=1) / 2
    is_gap = is_loop & ~((areas < LEAST_HOLE_CELLS * 4**shape.shift) & are_wound(edges, rims))
    if not is_gap.any() and not len(strips):
        return shape

    points, lids = np.concatenate([points, centres]), np.column_stack([edges[:, ::-1], len(points) + rims])
    shells = connected(np.concatenate([faces, lids, links, strips]), len(points))
    shell_of_rim = shells[len(points) - len(centres) :]
    of_shells = _moments(points, faces, shells[faces[:, 0]])
    is_hole = _are_small(_moments(points, lids, rims), of_shells[shell_of_rim], np.bincount(rims))
    added = np.concatenate([lids[is_gap[rims]], strips])
    if not len(added := added[~np.isin(shells[added[:, 0]], shell_of_rim[is_gap & ~is_hole])]):
        return shape
    keys = np.concatenate([shape.keys, keys_of(points[len(shape.keys) :])])
    return shape._replace(points=points, keys=keys, faces=np.concatenate([shape.faces, added], dtype=np.int32))


def _centres(points: np.ndarray, edges: np.ndarray, rims: np.ndarray) -> np.ndarray:
    ends = points[edges].astype(float)
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) + 1e-9
    centres = np.rint(_sums(rims, ends.mean(1) * lengths[:, None]) / np.bincount(rims, lengths)[:, None])
    is_triangle = np.bincount(rims)[rims] == 3
    centres[rims[is_triangle]] = ends[is_triangle, 0]  # so that the lid is just the missing face
    return centres.astype(np.int32)


def is_closed(edge_hashes: int, face_hashes: int) -> bool:
    """From the sums of `hashes`. The edges of faces that are stored once per side cancel even at a rim."""
    return edge_hashes == 0 and face_hashes != 0


@helper
def hashes(a: int, b: int, c: int) -> tuple[int, int]:
    """Random-looking numbers for a face's edges and for the face, which change sign with their direction."""
    a, b, c = scramble(a), scramble(b), scramble(c)
    a, b, c = a ^ a >> 32, b ^ b >> 32, c ^ c >> 32  # round coordinates would leave the low bits alike
    edges = (a >> 17) * (b - c) + (b >> 17) * (c - a) + (c >> 17) * (a - b)
    return edges, edges * ((a + b + c) | 1)


@kernel
def _hashes(keys: np.ndarray, faces: np.ndarray) -> tuple[int, int]:
    of_edges = of_faces = 0
    for face in range(len(faces)):
        of_its_edges, of_face = hashes(*corner_keys(keys, faces, face))
        of_edges, of_faces = of_edges + of_its_edges, of_faces + of_face
    return of_edges, of_faces


def _are_small(lids: np.ndarray, shells: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """From the `_moments` of each lid and of its shell. One missing triangle is a hole at any size."""
    variances, axes = np.linalg.eigh(_covariance(lids))
    across = axes[:, :, 1:]  # the lid's plane
    is_narrow = np.linalg.det(across.mT @ _covariance(shells) @ across) > HOLE_RATIO**2 * variances[:, 1:].prod(1)
    is_whole_shell = shells[:, 3, 3] <= 2.1 * lids[:, 3, 3]  # also if that is stored once per side
    return is_narrow | ((corners == 3) & ~is_whole_shell)


def _covariance(moments: np.ndarray) -> np.ndarray:
    means = moments / np.maximum(moments[:, 3:, 3:], 1e-9)
    return means[:, :3, :3] - means[:, :3, 3:] * means[:, 3:, :3]


def _moments(points: np.ndarray, faces: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(groups, 4, 4): the integral of p pᵀ over each group's faces, with p = (x, y, z, 1)."""
    moments = np.zeros((groups.max(initial=-1) + 1, 4, 4))
    _add_moments(points, faces.astype(np.int32, copy=False), groups, moments)
    return moments


@kernel
def _add_moments(points: np.ndarray, faces: np.ndarray, groups: np.ndarray, moments: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = _corner(points, faces[face, 0]), _corner(points, faces[face, 1]), _corner(points, faces[face, 2])
        squared = 0.0
        for i, j in ((0, 1), (1, 2), (2, 0)):
            squared += ((b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])) ** 2
        weight, group = np.sqrt(squared) / 24, np.uintp(groups[face])
        for i in range(4):
            for j in range(4):
                corners = a[i] * a[j] + b[i] * b[j] + c[i] * c[j]
                moments[group, i, j] += weight * (corners + (a[i] + b[i] + c[i]) * (a[j] + b[j] + c[j]))


@helper
def _corner(points: np.ndarray, index: int) -> tuple[float, float, float, float]:
    row = np.uintp(index)
    return float(points[row, 0]), float(points[row, 1]), float(points[row, 2]), 1.0


def _sums(groups: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in vectors.T])
