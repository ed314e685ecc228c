"""Slow, plain implementations that share no code with the package."""

import itertools

import numpy as np
import trimesh
from scipy import ndimage


def separating_axis_cells(triangles, size, cell=1, grow=0):
    """Try all 13 axes for every triangle and cell. Exact when the corners are integers."""
    low = np.indices((size,) * 3).reshape(3, -1).T * cell
    units = np.eye(3, dtype=triangles.dtype)
    cells = np.zeros(len(low), bool)
    for triangle in triangles:
        edges = np.roll(triangle, 1, axis=0) - triangle
        crossed = [np.cross(edge, unit) for edge, unit in itertools.product(edges, units)]
        overlap = np.ones(len(low), bool)
        for axis in [*units, np.cross(edges[0], edges[1]), *crossed]:
            corners, margin = triangle @ axis, grow * np.abs(axis).sum()
            overlap &= low @ axis + cell * np.minimum(axis, 0).sum() - margin <= corners.max()
            overlap &= low @ axis + cell * np.maximum(axis, 0).sum() + margin >= corners.min()
        cells |= overlap
    return cells.reshape((size,) * 3)


def documented_lattice(triangles, size):
    """The rounding and the grid-plane rule as docs/voxels.md states them."""
    cell = 2**20 // 2 ** int(np.ceil(np.log2(size)))
    low, high = triangles.min((0, 1)), triangles.max((0, 1))
    half = size * cell // 2
    steps = half + np.rint((triangles - (low + high) / 2) / (high - low).max() * 2 * half).astype(int)
    return steps + (steps % cell == 0) * np.where(steps > half, -1, 1), cell


def sealed(surface):
    return ndimage.binary_fill_holes(surface)


def soup(triangles):
    triangles = np.asarray(triangles, float)
    faces = np.arange(3 * len(triangles)).reshape(-1, 3)
    return trimesh.Trimesh(triangles.reshape(-1, 3), faces, process=False)


def box(low, high, flipped=False):
    triangles = trimesh.creation.box(bounds=np.array([np.zeros(3) + low, np.zeros(3) + high])).triangles
    return np.array(triangles[:, ::-1] if flipped else triangles)


def winding_numbers(triangles, probes):
    """Generalized winding numbers (Jacobson et al., 2013), from each triangle's solid angle."""
    total = np.zeros(len(probes))
    for triangle in triangles:
        a, b, c = triangle[:, None] - probes
        la, lb, lc = (np.linalg.norm(side, axis=1) for side in (a, b, c))
        below = la * lb * lc + (a * b).sum(1) * lc + (b * c).sum(1) * la + (c * a).sum(1) * lb
        total += np.arctan2((a * np.cross(b, c)).sum(1), below)
    return total / (2 * np.pi)
