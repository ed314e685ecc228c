"""From triangles to faces, and from faces to surfaces.

A plain mesh has no faces, so it is cut into smooth patches. A CAD kernel has faces, but may store one
surface as several, as it does a hole's wall in two halves. The network sees whole surfaces, and so the
same thing in a part's STL as in its STEP.
"""

from typing import NamedTuple

import numpy as np

from mrcnn.faces.mesh import Mesh, best_of_each, dot, length, spreads, sums
from mrcnn.voxels.groups import connected

FLAT_ANGLE, SMOOTH_ANGLE = 0.002, np.radians(36.5)  # ten sides make a circle, and eight an octagon
AREA_RATIO = 3.0  # between neighbouring facets of one curved surface
LEAST_FACETS = 3  # of a curved surface; two are planes that meet at a shallow angle
RADIUS_TOLERANCE = 0.15  # between the parts of one curved surface


class Moments(NamedTuple):
    """Of each group of triangles."""

    area: np.ndarray  # (n,)
    centre: np.ndarray  # (n, 3)
    normal: np.ndarray  # (n, 3): the mean, of length 1 on a plane and 0 around a cylinder
    radius: np.ndarray  # (n,): above zero if it bulges, below if it is hollow, and 0 if it is flat
    turns: np.ndarray  # (n, 3): how far its normals spread. A cylinder's or a cone's do so in two directions only.

    @classmethod
    def of(cls, mesh: Mesh, groups: np.ndarray) -> "Moments":
        area, centres = np.bincount(groups, mesh.areas), mesh.corners.mean(1)
        centre = sums(groups, centres * mesh.areas[:, None]) / area[:, None]
        normal = sums(groups, mesh.vector_areas) / area[:, None]
        # On a sphere or a cylinder, a point moves by the radius times the change of its normal.
        turn = mesh.normals - normal[groups]
        turns = spreads(turn[:, None], groups, mesh.areas)
        spread = dot(turns, turns)
        moved = np.bincount(groups, mesh.areas * dot(turn, centres - centre[groups])) / area
        return cls(area, centre, normal, np.where(spread > 1e-4, moved / spread.clip(1e-4), 0), turns)


def smooth_patches(mesh: Mesh) -> np.ndarray:
    """Each triangle's patch: a plane, or a run of similar facets with no crease between them."""
    facets = _facets(mesh)
    area, _, normal, *_ = Moments.of(mesh, facets)
    a, b = facets[mesh.sides].T
    is_smooth = (dot(normal[a], normal[b]) > np.cos(SMOOTH_ANGLE)) & (a != b)
    # A fillet leaves its plane with no crease either, but its facets are far smaller.
    is_alike = np.maximum(area[a], area[b]) < AREA_RATIO * np.minimum(area[a], area[b])
    runs = connected(np.column_stack([a, b])[is_smooth & is_alike], len(area))
    is_curved = np.bincount(runs)[runs] >= LEAST_FACETS
    patches = np.where(is_curved, runs, len(area) + np.arange(len(area)))

    # What other features have left of a facet joins the curved patch beside it.
    scrap, host = np.concatenate([[a, b], [b, a]], axis=1)[:, np.tile(is_smooth, 2)]
    widths = np.tile(mesh.edge_lengths[is_smooth], 2)
    for _ in range(3):
        can_join = np.flatnonzero(~is_curved[scrap] & is_curved[host] & (area[scrap] < AREA_RATIO * area[host]))
        chosen = can_join[best_of_each(scrap[can_join], widths[can_join])]
        patches[scrap[chosen]], is_curved[scrap[chosen]] = patches[host[chosen]], True
    return whole_surfaces(mesh, np.unique(patches, return_inverse=True)[1][facets])


def whole_surfaces(mesh: Mesh, faces: np.ndarray) -> np.ndarray:
    """Each triangle's surface, numbered in the order of the file: its face, with those that continue it."""
    _, _, normal, radius, turns = Moments.of(mesh, faces)
    a, b = faces[mesh.sides].T
    is_one_plane = (radius[a] == 0) & (radius[b] == 0) & (length(normal[a] - normal[b]) < FLAT_ANGLE)
    is_smooth = dot(*mesh.normals[mesh.sides.T]) > np.cos(SMOOTH_ANGLE)
    is_as_round = np.abs(radius[a] - radius[b]) < RADIUS_TOLERANCE * np.abs(radius[a] + radius[b]) / 2
    is_doubly_curved = turns[:, 0] > 0.1 * turns[:, 2]  # as a fillet around a shaft is, at the shaft's own radius
    is_one_curve = is_smooth & is_as_round & (is_doubly_curved[a] == is_doubly_curved[b])
    surfaces = connected(np.column_stack([a, b])[is_one_plane | is_one_curve], len(radius))[faces]
    return np.unique(np.unique(surfaces, return_index=True)[1][surfaces], return_inverse=True)[1]


def _facets(mesh: Mesh) -> np.ndarray:
    """Each triangle's facet: it and its neighbours in the same plane."""
    heights, angles = mesh.heights[mesh.sides], length(np.subtract(*mesh.normals[mesh.sides.T]))
    is_sliver = heights < 8 * mesh.noise
    is_flat = angles < np.maximum(FLAT_ANGLE, ~is_sliver.any(1) * mesh.noise / heights.min(1))
    # A sliver lies in the planes on both of its sides, so it joins only one, lest it join the two.
    edge, side = np.nonzero(is_sliver & ~np.isin(mesh.sides, mesh.sides[is_flat]))
    chosen = edge[best_of_each(mesh.sides[edge, side], mesh.edge_lengths[edge] * (2.1 - angles[edge]))]
    return connected(np.concatenate([mesh.sides[is_flat], mesh.sides[chosen]]), len(mesh.areas))
