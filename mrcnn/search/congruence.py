"""Whether two meshes are one part: every triangle of each lies on the other, once that is moved and turned.

A mesh departs from a curved surface by up to a third of a facet's width times the angle to its
neighbour. That much is forgiven there, and nothing on a plane. A triangle must also find one that faces
its way, so that the wall of the smallest hole counts.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import permutations, product

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.faces.mesh import Mesh, dot, length
from mrcnn.faces.patches import SMOOTH_ANGLE
from mrcnn.shapes.read import Shape
from mrcnn.signature import moments
from mrcnn.voxels.lattice import place
from mrcnn.voxels.pose import own_axes

# What is forgiven beyond that: a share of the part's mean thickness, within these shares of its length.
TOLERANCE, LEAST_TOLERANCE, MOST_TOLERANCE = 0.02, 1e-5, 8e-4
FIRST_TRIED = 24  # triangles, which refute most poses
_PROBES = np.array([(4, 4, 4), (10, 1, 1), (1, 10, 1), (1, 1, 10)]) / 12
_FACING = np.cos(SMOOTH_ANGLE)
_SIGNED = [np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
QUARTER_TURNS = np.array([turn for turn in _SIGNED if np.linalg.det(turn) > 0])


@dataclass(frozen=True)
class Surface:
    corners: np.ndarray  # (T, 3, 3) in the file's units, from the surface's centre
    slack: np.ndarray  # (T, 2): how far the true surface may lie off each triangle's plane, and past its sides
    axes: np.ndarray  # (3, 3)

    @classmethod
    def of(cls, shape: Shape) -> "Surface":
        centre, placed = moments(shape)[0], place(shape, 1)
        if placed.is_cloud:
            return cls(
                (shape.vertices - centre)[:, None], np.full((1, 2), LEAST_TOLERANCE * placed.pitch), own_axes(shape)
            )
        mesh = Mesh.of(shape.vertices, placed)
        angles = np.arccos(dot(*mesh.normals[mesh.sides.T]).clip(-1, 1))
        widths = (2 * mesh.areas[mesh.sides] / mesh.edge_lengths[:, None]).min(1)  # a plane's own says nothing
        off_plane = np.zeros(len(mesh.areas))
        np.maximum.at(off_plane, mesh.sides, (widths * angles * (angles < SMOOTH_ANGLE) / 3)[:, None])
        past_sides = off_plane.copy()  # a plane's outline is as rough as the curved face that ends there
        for _ in range(2):
            np.maximum.at(past_sides, mesh.sides, past_sides[mesh.sides[:, ::-1]])
        thickness = np.linalg.det(mesh.corners).sum() / 3 / mesh.areas.sum()  # twice the volume over the area
        tolerance = np.clip(TOLERANCE * thickness, LEAST_TOLERANCE, MOST_TOLERANCE)
        slack = (np.column_stack([off_plane, past_sides]) + tolerance) * placed.pitch
        keep = mesh.heights > LEAST_TOLERANCE / 4  # a sliver's normal is noise
        corners = placed.origin + (mesh.corners + 0.5) * placed.pitch - centre
        kept = np.flatnonzero(keep)[_along_a_slant(corners[keep])]
        return cls(corners[kept], slack[kept], own_axes(shape))

    @cached_property
    def frames(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The file's axes and the part's own, each with the (2, 3) box on them."""
        rows = [(axes, axes @ self.corners.reshape(-1, 3).T) for axes in (np.eye(3), self.axes)]
        return [(axes, np.array([along.min(1), along.max(1)])) for axes, along in rows]

    @cached_property
    def planes(self) -> np.ndarray:
        """(T, 4, 4): each triangle's own plane, and those through its sides."""
        normals = _normals(self.corners)
        inwards = np.cross(normals[:, None], np.roll(self.corners, -1, 1) - self.corners)
        directions = np.concatenate([normals[:, None], inwards / length(inwards)[..., None]], 1)
        return np.dstack([directions, -dot(directions, self.corners[:, [0, 0, 1, 2]])])

    @cached_property
    def boxes(self) -> np.ndarray:
        corners = self.corners.swapaxes(0, 1)
        return np.stack([reduce(np.minimum, corners), reduce(np.maximum, corners)], 1)


def are_congruent(a: Surface, b: Surface) -> bool:
    """As they lie or on their own axes, after any quarter turn. A mirror image is another part."""
    if a.corners.shape[1] != b.corners.shape[1] or not (len(a.corners) and len(b.corners)):
        return False
    slack = 2 * (a.slack.max() + b.slack.max())
    for (axes, box), (other_axes, other_box) in zip(a.frames, b.frames, strict=True):
        for turn in QUARTER_TURNS:
            turned_box = np.sort(other_box @ turn.T, axis=0)
            if np.abs(turned_box - box).max() < slack:
                rotation = other_axes.T @ turn.T @ axes  # of rows, from b to a
                # A coarse mesh shifts the surface's centre, and an odd number of facets the box's.
                for shift in ((box - turned_box).mean(0) @ axes, np.zeros(3)):
                    poses = (b, a, rotation, shift), (a, b, rotation.T, -shift @ rotation.T)
                    if all(_lies_on(*pose, most) for most in (FIRST_TRIED, None) for pose in poses):
                        return True
    return False


def _lies_on(surface: Surface, other: Surface, rotation: np.ndarray, shift: np.ndarray, most: int | None) -> bool:
    """Once moved. With `most`, only about so many of its triangles are tried."""
    some = slice(None, None, len(surface.corners) // most + 1 if most else 1)
    corners = surface.corners[some]
    corners = (corners.reshape(-1, 3) @ rotation + shift).reshape(corners.shape)
    if corners.shape[1] == 1:
        from scipy.spatial import KDTree

        return bool(KDTree(other.corners[:, 0]).query(corners[:, 0])[0].max() < surface.slack.max())
    order = _along_a_slant(corners)
    corners, slack = corners[order], surface.slack[some][order]
    return _all_are_near(_PROBES @ corners, _normals(corners), slack, other.planes, other.boxes, other.slack)


def _along_a_slant(corners: np.ndarray) -> np.ndarray:
    """In this order, each triangle's match lies near the one before's."""
    return np.argsort(corners.reshape(-1, 9) @ np.tile((1, 0.3, 0.1), 3))


def _normals(corners: np.ndarray) -> np.ndarray:
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return normals / length(normals)[:, None]


@kernel
def _all_are_near(
    probes: np.ndarray,
    normals: np.ndarray,
    slack: np.ndarray,
    planes: np.ndarray,
    boxes: np.ndarray,
    others: np.ndarray,
) -> bool:
    last = 0
    for own in range(len(probes)):
        for point in probes[own]:
            for step in range(len(planes) + 1):
                if step == len(planes):
                    return False
                other = (last + (step + 1) // 2 * (1 if step % 2 else -1)) % len(planes)
                off, past = max(slack[own, 0], others[other, 0]), max(slack[own, 1], others[other, 1])
                if _is_near(point, normals[own], planes[other], boxes[other], off, past):
                    last = other
                    break
    return True


@helper
def _is_near(
    point: np.ndarray, normal: np.ndarray, planes: np.ndarray, box: np.ndarray, off: float, past: float
) -> bool:
    for axis in range(3):
        if not box[0, axis] - past <= point[axis] <= box[1, axis] + past:
            return False
    for i in range(4):
        distance = planes[i, 0] * point[0] + planes[i, 1] * point[1] + planes[i, 2] * point[2] + planes[i, 3]
        if abs(distance) > off if i == 0 else distance < -past:
            return False
    return abs(planes[0, 0] * normal[0] + planes[0, 1] * normal[1] + planes[0, 2] * normal[2]) > _FACING
