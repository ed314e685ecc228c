"""What a ray along an axis meets on its way out of a mesh."""

from typing import NamedTuple

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.voxels.lattice import LATTICE_BITS
from mrcnn.voxels.overlap import Corners, coordinates, doubled_area

BAND_BITS = 10  # probes are looked up by bands, each 2**10 lattice steps high
SAME_PLACE_STEPS = 8  # crossings this close were one before their corners were rounded


class Rays(NamedTuple):
    """Each is (probes, 2): for the ray up the axis, and the one down it. A face met from behind counts +1, else -1."""

    winding: np.ndarray  # the sum over all faces that the ray crosses
    first: np.ndarray  # the sum over the nearest: 0 for a face that is stored once per side


def cast(points: np.ndarray, faces: np.ndarray, probes: np.ndarray, axis: int = 0) -> Rays:
    """From each of (n, 3) lattice points."""
    heights = probes[:, (axis + 2) % 3]
    order = np.argsort(heights)
    first_in_band = np.bincount((heights >> BAND_BITS) + 1, minlength=2 ** (LATTICE_BITS - BAND_BITS) + 1).cumsum()
    rays, nearest = np.zeros((2, len(probes), 2), np.int64), np.full((len(probes), 2), np.inf)
    _cast(points, faces, np.ascontiguousarray(probes, np.int64), axis, order, first_in_band, *rays, nearest)
    return Rays(*rays)


@helper
def crossing(x: Corners, y: Corners, z: Corners, px: int, py: int, pz: int) -> tuple[int, float]:
    """Where a line along x meets a triangle: which way that faces (0 for a miss), and how far ahead of p."""
    around = 0
    # Half-open edges: a line through an edge or a vertex meets exactly one of its faces.
    for a, b in ((0, 1), (1, 2), (2, 0)):
        side = (y[b] - y[a]) * (pz - z[a]) - (z[b] - z[a]) * (py - y[a])
        around += int(z[a] <= pz < z[b] and side > 0) - int(z[b] <= pz < z[a] and side < 0)
    if not around:
        return 0, 0.0
    ahead = doubled_area(y, z) * (x[0] - px) + doubled_area(z, x) * (y[0] - py) + doubled_area(x, y) * (z[0] - pz)
    return around, ahead / doubled_area(y, z)


@kernel
def _cast(
    points: np.ndarray,
    faces: np.ndarray,
    probes: np.ndarray,
    along: int,
    order: np.ndarray,
    first_in_band: np.ndarray,
    winding: np.ndarray,
    first: np.ndarray,
    nearest: np.ndarray,
) -> None:
    across, up = (along + 1) % 3, (along + 2) % 3
    for face in range(len(faces)):
        z = coordinates(points, faces, face, up)
        for entry in range(first_in_band[min(z) >> BAND_BITS], first_in_band[(max(z) >> BAND_BITS) + 1]):
            i, y = order[entry], coordinates(points, faces, face, across)
            if not min(y) <= probes[i, across] <= max(y):
                continue
            x = coordinates(points, faces, face, along)
            facing, ahead = crossing(x, y, z, probes[i, along], probes[i, across], probes[i, up])
            if ahead != 0:
                ray, sign, distance = (0, facing, ahead) if ahead > 0 else (1, -facing, -ahead)
                winding[i, ray] += sign
                if distance < nearest[i, ray] - SAME_PLACE_STEPS:
                    nearest[i, ray], first[i, ray] = distance, 0
                first[i, ray] += sign * (distance <= nearest[i, ray] + SAME_PLACE_STEPS)
