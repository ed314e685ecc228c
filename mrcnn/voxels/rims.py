"""The edges at which a surface ends, and the loops that they form."""

import numpy as np

from mrcnn.bits import scramble
from mrcnn.compiled import kernel
from mrcnn.voxels.groups import connected


def rim_edges(faces: np.ndarray, count: int) -> np.ndarray:
    """(k, 3): each edge of just one face, however often that is stored, and the face's third corner."""
    found, listed = np.empty((faces.size, 3), np.int32), np.empty((faces.size, 4), np.int32)
    latest, met = np.full(count, -1, np.int32), np.full((count, 3), -1, np.int32)
    return found[: _find_rim(faces, latest, listed, met, found)]


@kernel
def _find_rim(faces: np.ndarray, latest: np.ndarray, listed: np.ndarray, met: np.ndarray, found: np.ndarray) -> int:
    """List each edge under its lower vertex, and then compare the edges of one vertex at a time."""
    entry = count = 0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for _ in range(3 if a != b != c != a else 0):
            low = min(a, b)
            listed[entry, 0], listed[entry, 1], listed[entry, 2] = max(a, b), c, 1 if a < b else -1
            listed[entry, 3], latest[low] = latest[low], entry
            a, b, c, entry = b, c, a, entry + 1
    for low in range(len(latest)):
        entry = latest[low]
        # `met` has, for the other end: this vertex, the one third corner or -1, and the net direction.
        while entry >= 0:
            high, third = np.uintp(listed[entry, 0]), listed[entry, 1]
            is_first = met[high, 0] != low
            met[high, 1] = third if is_first or met[high, 1] == third else -1
            met[high, 0], met[high, 2] = low, listed[entry, 2] + (0 if is_first else met[high, 2])
            entry = listed[entry, 3]
        entry = latest[low]
        while entry >= 0:
            high = np.uintp(listed[entry, 0])
            if met[high, 1] >= 0:
                found[count, 0], found[count, 1] = (np.int64(high), low) if met[high, 2] < 0 else (low, np.int64(high))
                found[count, 2], met[high, 1] = met[high, 1], -1
                count += 1
            entry = listed[entry, 3]
    return count


def loops(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's rim, and whether each rim is closed. Two loops that only touch stay two."""
    own = np.arange(len(edges))
    links = np.column_stack([own.repeat(2), len(edges) + edges.ravel()])
    is_linked = np.bincount(edges.ravel())[edges.ravel()] == 2
    for _ in range(2):  # first along plain vertices, and then at the forks of what is not closed yet
        rims = connected(links[is_linked], len(edges) + count)[: len(edges)]
        loose_ends = np.zeros(rims.max(initial=-1) + 1, np.int64)
        np.bitwise_xor.at(loose_ends, rims.repeat(2), scramble(edges.ravel().astype(np.int64) + 1))
        is_linked |= loose_ends[rims].repeat(2) != 0
    return rims, loose_ends == 0


def are_wound(edges: np.ndarray, rims: np.ndarray) -> np.ndarray:
    """Whether all edges of each rim run the same way round."""
    sums, marks = np.zeros(rims.max(initial=-1) + 1, np.int64), scramble(edges.astype(np.int64) + 1)
    np.add.at(sums, rims, marks[:, 1] - marks[:, 0])
    return sums == 0
