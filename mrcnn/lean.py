"""Which way the parts of each class lean, so that one that lies upside down stands out.

Upside down, a socket screw shows a network the flat end of a bolt. But its weight is at the other end.
"""

import numpy as np

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.voxels.grid import Voxels

ROOM, LEAST_ROOM = 0.25, 0.05  # beyond a class's range: a share of that range, and of the grid's side


def lean_of(voxels: Voxels) -> np.ndarray:
    """(3,): the centre of the occupied cells, from the grid's centre and as a share of its side."""
    side = voxels.coarse
    cells = voxels.coarse_grid.reshape(side, side, side)  # [z, y, x]
    from_above = cells.sum(0, dtype=np.uint16)
    layers = np.array([from_above.sum(0), from_above.sum(1), list(map(np.count_nonzero, cells))])
    return layers @ ((np.arange(side) + 0.5) / side - 0.5) / max(layers[0].sum(), 1)


def usual_leans(data: VoxelDataset, symmetries: np.ndarray) -> np.ndarray:
    """(classes, 2, 3): the least and the most, in any pose that the network has trained on."""
    leans = np.einsum("sij,nj->nsi", symmetries, [lean_of(data.voxels(i)) for i in range(len(data))])
    limits = any_lean(len(data.classes))
    for label in np.unique(data.labels):
        own = leans[data.labels == label].reshape(-1, 3)
        room = ROOM * np.ptp(own, axis=0) + LEAST_ROOM
        limits[label] = own.min(0) - room, own.max(0) + room
    return limits


def any_lean(classes: int) -> np.ndarray:
    return np.tile(np.array([[-1], [1]], np.float32), (classes, 1, 3))


def is_unusual(voxels: Voxels, limits: np.ndarray) -> bool:
    lean = lean_of(voxels)
    return bool(((lean < limits[0]) | (lean > limits[1])).any())
