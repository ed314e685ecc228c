"""Which sealed regions are voids. Many rays vote, so that no single flaw of a mesh decides.

Seen from a void, the faces along a ray cancel, and the nearest ones all face the same way: inwards or,
in a mesh that is wound backwards, outwards. The faces also cancel within a two-sided body, but there the
nearest face both ways. And they cancel where an inverted body overlaps another, but there the rays disagree.
"""

from collections.abc import Callable

import numpy as np

from mrcnn.voxels.lattice import Placed
from mrcnn.voxels.rays import Rays, cast

PROBES_A_REGION, PROBES_IN_ALL = 64, 2048
PLACE_IN_CELL = np.array([0.41, 0.53, 0.62])  # off the diagonals, along which box-like parts have their cracks


def find_voids(
    shape: Placed, count: int, cells_of: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """For each of `count` regions, whether it is not material. `cells_of` samples so many cells of some regions."""
    cells, _ = cells_of(np.arange(count), 1)
    suspects = np.flatnonzero(_votes(cast(shape.points, shape.faces, probes_in(cells, shape.shift))).any(1))
    if not len(suspects):
        return np.zeros(count, bool)
    cells, regions = cells_of(suspects, min(PROBES_A_REGION, PROBES_IN_ALL // len(suspects) + 1))
    probes = probes_in(cells, shape.shift)
    votes = np.hstack([_votes(cast(shape.points, shape.faces, probes, axis)) for axis in range(3)])
    inwards, outwards, against = (np.bincount(regions, (votes == vote).sum(1), count) for vote in (-1, 1, 0))
    return (np.minimum(inwards, outwards) == 0) & (inwards + outwards > against)


def probes_in(cells: np.ndarray, shift: int) -> np.ndarray:
    return ((cells + PLACE_IN_CELL) * 2**shift).astype(np.int64)


def _votes(rays: Rays) -> np.ndarray:
    """0 for material. For a void, -1 if its wall faces inwards and 1 if outwards."""
    return np.sign(rays.first) * (rays.winding == 0)
