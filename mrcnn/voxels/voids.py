"""Which sealed regions stay empty. Only a closed, consistently wound mesh can have any."""

import numpy as np

from mrcnn.bits import scramble
from mrcnn.compiled import helper, kernel
from mrcnn.voxels.lattice import LATTICE_BITS, Placed
from mrcnn.voxels.overlap import coordinates, corner_keys, doubled_area

NESTING_PROBES = 64  # vertices of a shell that must lie in another for it to count as nested
BAND_BITS = 10  # probes are looked up by bands of z, each 2**10 lattice steps high
SLIVER_STEPS = 4  # a face this narrow had no area before its corners were rounded


def find_empty(shape: Placed, seeds: np.ndarray) -> np.ndarray:
    """For one cell of each sealed region, (n, 3) sorted by z, whether the region is not material."""
    empty = np.zeros(len(seeds), bool)
    if _signed_volume(shape.points, shape.faces) == 0:  # every face is stored once per side
        return empty
    steps_a_cell = 1 << shape.shift
    centres = seeds.astype(np.int64) * steps_a_cell + steps_a_cell // 2
    candidates = np.flatnonzero(winding_numbers(shape.points, shape.faces, centres) == 0)
    if len(candidates) and _is_closed(shape.points, shape.faces):
        empty[candidates] = _judge_by_shells(shape, centres[candidates])
    return empty


def winding_numbers(points: np.ndarray, faces: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Signed crossings of a ray along +x from each probe. `probes` is (n, 3), sorted by z."""
    numbers = np.zeros(len(probes), np.int64)
    first_in_band = np.searchsorted(probes[:, 2], np.arange(0, 2**LATTICE_BITS + 1, 2**BAND_BITS))
    _add_crossings(points, faces, probes, first_in_band, numbers)
    return numbers


@kernel
def _add_crossings(
    points: np.ndarray, faces: np.ndarray, probes: np.ndarray, first_in_band: np.ndarray, numbers: np.ndarray
) -> None:
    for face in range(len(faces)):
        z = coordinates(points, faces, face, 2)
        for i in range(first_in_band[min(z) >> BAND_BITS], first_in_band[(max(z) >> BAND_BITS) + 1]):
            px, py, pz = probes[i, 0], probes[i, 1], probes[i, 2]
            y, around = coordinates(points, faces, face, 1), 0
            if not min(y) <= py <= max(y):
                continue
            # Half-open edges: a ray through an edge or a vertex meets exactly one of its faces.
            for a, b in ((0, 1), (1, 2), (2, 0)):
                side = (y[b] - y[a]) * (pz - z[a]) - (z[b] - z[a]) * (py - y[a])
                around += (z[a] <= pz < z[b] and side > 0) - (z[b] <= pz < z[a] and side < 0)
            x = coordinates(points, faces, face, 0)
            ahead = doubled_area(y, z) * (x[0] - px) + doubled_area(z, x) * (y[0] - py)
            if (ahead + doubled_area(x, y) * (z[0] - pz)) * around > 0:
                numbers[i] += around


@helper
def _edge_hash(start: int, end: int) -> int:
    """A random-looking number that changes sign with the edge's direction, so that matched edges cancel."""
    return scramble(scramble(start) + end) - scramble(scramble(end) + start)


@kernel
def _signed_volume(points: np.ndarray, faces: np.ndarray) -> int:
    volume = 0
    for face in range(len(faces)):
        x, y = coordinates(points, faces, face, 0), coordinates(points, faces, face, 1)
        z = coordinates(points, faces, face, 2)
        volume += doubled_area(x, y) * (z[0] + z[1] + z[2])
    return volume


@kernel
def _is_closed(points: np.ndarray, faces: np.ndarray) -> bool:
    """Whether every edge is matched by an opposite one, with or without faces of no area."""
    unmatched = unmatched_in_slivers = 0
    for face in range(len(faces)):
        x = coordinates(points, faces, face, 0)
        y = coordinates(points, faces, face, 1)
        z = coordinates(points, faces, face, 2)
        a, b, c = corner_keys(points, faces, face)
        edges = _edge_hash(a, b) + _edge_hash(b, c) + _edge_hash(c, a)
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
            empty[i] = _is_nested(points, inner, np.concatenate([f for f, number in held_by if number * sign < 0]))
    return empty


def _shells(shape: Placed) -> list[tuple[np.ndarray, np.ndarray]]:
    """The faces of each connected shell, and those of them that are stored once per side."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    keys = np.ravel_multi_index(tuple(shape.points.T), (2**LATTICE_BITS,) * 3)
    _, representative, welded = np.unique(keys, return_index=True, return_inverse=True)
    faces = representative[welded][shape.faces]
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
    tails, heads, n = faces.ravel(), np.roll(faces, 1, axis=1).ravel(), len(keys)
    _, edge, uses = np.unique(tails * n + heads, return_inverse=True, return_counts=True)
    two_sided = (uses[edge].reshape(-1, 3) > 1).sum(1) >= 2
    graph = coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(n, n))
    shell = connected_components(graph, directed=False)[1][faces[:, 0]]
    order = np.argsort(shell)
    groups = np.split(order, np.flatnonzero(np.diff(shell[order])) + 1)
    return [(faces[group].astype(np.int32), faces[group[two_sided[group]]]) for group in groups]


def _is_nested(points: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> bool:
    corners = points[np.unique(inner)].astype(np.int64)
    spread = np.linspace(0, len(corners) - 1, NESTING_PROBES).astype(int)
    probes = corners[np.concatenate([corners.argmin(0), corners.argmax(0), spread])]
    return bool(winding_numbers(points, outer, probes[probes[:, 2].argsort()]).all())
