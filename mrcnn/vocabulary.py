"""Which small pieces of surface each class has, so that a part with many others stands out.

A network keeps only what tells its classes apart, and to one that knows bolts from nuts a rivet is a bolt.
But no bolt has the 4³ bricks of a dome.
"""

from itertools import accumulate

import numpy as np

from mrcnn.bits import scramble
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.voxels.bricks import moved, to_bricks
from mrcnn.voxels.grid import Voxels

HASH_BITS = 17
# Steps (axis, cells) that a training part takes one after another, so that bricks cut it in other places too.
STEPS = ((0, 1), (1, 2), (2, 1), (0, 2), (1, 1), (2, 2), (0, 3), (1, 3), (2, 3), (0, 1), (1, 2), (2, 1))
ROOM = 0.2  # a part may have this share more new bricks than a training part usually has


def words_of(bricks: np.ndarray) -> np.ndarray:
    """A hash of each distinct brick on the surface."""
    return np.unique(scramble(scramble(bricks[(bricks != 0) & (bricks != -1)])) >> 64 - HASH_BITS & 2**HASH_BITS - 1)


def vocabularies(data: VoxelDataset) -> tuple[np.ndarray, np.ndarray]:
    """Each class's words as bits, and the share of new words beyond which a part is not of that class."""
    known, limits = np.zeros((len(data.classes), 2**HASH_BITS), bool), np.ones(len(data.classes), np.float32)
    for label in np.unique(data.labels):
        parts, own = np.zeros(2**HASH_BITS, int), []
        for voxels in map(data.voxels, np.flatnonzero(data.labels == label).tolist()):
            bricks = np.pad(to_bricks(voxels), (0, 1))  # a part that wraps around must not touch itself
            cuts = list(map(words_of, accumulate(STEPS, lambda each, step: moved(each, *step), initial=bricks)))
            own.append(cuts[0])
            parts[np.concatenate(cuts)] += 1
        new_to_the_others = [(parts[words] == 1).sum() / max(len(words), 1) for words in own]
        known[label], limits[label] = parts > 0, np.quantile(new_to_the_others, 0.85) + ROOM
    return np.packbits(known, axis=1, bitorder="little"), limits


def share_of_new_words(voxels: Voxels, known: np.ndarray) -> float:
    words = words_of(to_bricks(voxels))
    return 1 - float((known[words >> 3] >> (words & 7) & 1).mean()) if len(words) else 0
