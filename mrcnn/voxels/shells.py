"""The voids of `fill="sealed"`, the rule of the paper's study: only a closed, consistently wound mesh has any."""

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.voxels.groups import connected, weld
from mrcnn.voxels.holes import hashes
from mrcnn.voxels.lattice import Placed
from mrcnn.voxels.overlap import coordinates, corner_keys, doubled_area
from mrcnn.voxels.rays import cast

NESTING_PROBES = 64  # vertices of a shell that must lie in another for it to count as nested
SLIVER_STEPS = 4  # a face this narrow had no area before its corners were rounded


def find_nested_voids(shape: Placed, seeds: np.ndarray) -> np.ndarray:
    """For one cell of each sealed region, (n, 3), whether the region is not material."""
    empty = np.zeros(len(seeds), bool)
    if signed_volume(shape.points, shape.faces) == 0:  # every face is stored once per side
        return empty
    steps_a_cell = 1 << shape.shift
    centres = seeds.astype(np.int64) * steps_a_cell + steps_a_cell // 2
    candidates = np.flatnonzero(winding_numbers(shape.points, shape.faces, centres) == 0)
    if len(candidates) and _is_closed(shape.points, shape.keys, shape.faces):
        empty[candidates] = _judge_by_shells(shape, centres[candidates])
    return empty


def winding_numbers(points: np.ndarray, faces: np.ndarray, probes: np.ndarray) -> np.ndarray:
    return cast(points, faces, probes).winding[:, 0]


@kernel
def signed_volume(points: np.ndarray, faces: np.ndarray) -> int:
    volume = 0
    for face in range(len(faces)):
        x, y = coordinates(points, faces, face, 0), coordinates(points, faces, face, 1)
        z = coordinates(points, faces, face, 2)
        volume += doubled_area(x, y) * (z[0] + z[1] + z[2])
    return volume


@kernel
def _is_closed(points: np.ndarray, keys: np.ndarray, faces: np.ndarray) -> bool:
    """Whether every edge is matched by an opposite one, with or without faces of no area."""
    unmatched = unmatched_in_slivers = 0
    for face in range(len(faces)):
        x = coordinates(points, faces, face, 0)
        y = coordinates(points, faces, face, 1)
        z = coordinates(points, faces, face, 2)
        edges, _ = hashes(*corner_keys(keys, faces, face))
        nx, ny, nz = doubled_area(y, z), doubled_area(z, x), doubled_area(x, y)
        length = max(max(x) - min(x), max(y) - min(y), max(z) - min(z))
        is_sliver = max(abs(nx), abs(ny), abs(nz)) <= SLIVER_STEPS * length  # twice its area is width times length
        unmatched += edges
        unmatched_in_slivers += edges * is_sliver
    return unmatched == 0 or unmatched == unmatched_in_slivers  # noqa: SIM109


def _judge_by_shells(shape: Placed, probes: np.ndarray) -> np.ndarray:
    """Winding number 0 means a void or the outside, unless a flipped or two-sided body made it."""
    points = shape.points
    holders: list[list[tuple[np.ndarray, int]]] = [[] for _ in probes]
    empty = np.ones(len(probes), bool)  # so far, for a probe that no shell holds
    for faces, two_sided in _shells(shape):
        if len(two_sided):
            corners = points[two_sided.ravel()]
            empty &= ~((corners.min(0) < probes) & (probes < corners.max(0))).all(1)
        if len(two_sided) < len(faces):
            numbers = winding_numbers(points, faces, probes)
            for held in np.flatnonzero(numbers):
                holders[held].append((faces, numbers[held]))
    for i, held_by in enumerate(holders):
        if held_by:
            inner, sign = min(held_by, key=lambda holder: np.ptp(points[holder[0].ravel()], axis=0).sum())
            around = [faces for faces, number in held_by if number * sign < 0]
            empty[i] = bool(around) and _is_nested(points, inner, np.concatenate(around))
    return empty


def _shells(shape: Placed) -> list[tuple[np.ndarray, np.ndarray]]:
    """The faces of each connected shell, and those of them that are stored once per side."""
    faces = weld(shape.keys)[shape.faces].astype(np.int64)
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    tails, heads, n = faces.ravel(), np.roll(faces, 1, axis=1).ravel(), len(shape.keys)
    _, edge, uses = np.unique(tails * n + heads, return_inverse=True, return_counts=True)
    two_sided = (uses[edge].reshape(-1, 3) > 1).sum(1) >= 2
    shell = connected(faces, n)[faces[:, 0]]
    order = np.argsort(shell)
    groups = np.split(order, np.flatnonzero(np.diff(shell[order])) + 1)
    return [(faces[group].astype(np.int32), faces[group[two_sided[group]]]) for group in groups]


def _is_nested(points: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> bool:
    corners = points[np.unique(inner)].astype(np.int64)
    spread = np.linspace(0, len(corners) - 1, NESTING_PROBES).astype(int)
    probes = corners[np.concatenate([corners.argmin(0), corners.argmax(0), spread])]
    return bool(winding_numbers(points, outer, probes).all())
