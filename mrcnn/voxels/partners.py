"""Which pieces of the edges of rims lie side by side, as the two sides of a seam do. Lengths are in cells."""

from typing import NamedTuple

import numpy as np

from mrcnn.bits import WORD, scramble
from mrcnn.compiled import helper, kernel

CLOSED_WIDTH = 0.9  # no empty cell fits through
# Two meshings of one curve part further: by up to a tenth of an edge, and we allow this share of the shape's side.
CHORD, WIDEST = 0.1, 1 / 32
TIGHT = 0.1  # and of the longer edge. Within one rim, or beside a speck, a wider gap is only a ragged outline.
LEAST_RIM = 6  # a shorter one is a speck
PARALLEL, SAME_SIDE = 0.9, 0.98  # cosines
DOUBLED_SHARE, LEAST_SHARE = 0.25, 1 / 3  # of a rim


class Pieces(NamedTuple):
    # A row for each edge:
    starts: np.ndarray
    along: np.ndarray  # its direction
    inwards: np.ndarray  # the direction in which its face leaves it
    lengths: np.ndarray
    steps: np.ndarray  # the length of its pieces
    # A row for each piece:
    edge: np.ndarray
    middles: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, ends: np.ndarray, thirds: np.ndarray, longest: float) -> "Pieces":
        lengths = np.linalg.norm(ends - starts, axis=1)
        along = (ends - starts) / lengths[:, None]
        inwards = thirds - starts - along * np.einsum("ij,ij->i", thirds - starts, along)[:, None]
        inwards /= np.linalg.norm(inwards, axis=1, keepdims=True) + 1e-12
        counts = np.ceil(lengths / min(longest, 2 * lengths.mean())).astype(np.int64)
        edge, steps = np.arange(len(starts)).repeat(counts), lengths / counts
        ahead = (np.arange(len(edge)) - (counts.cumsum() - counts)[edge] + 0.5) * steps[edge]
        return cls(starts, along, inwards, lengths, steps, edge, starts[edge] + along[edge] * ahead[:, None])

    def ends_of(self, which: np.ndarray) -> np.ndarray:
        """(n, 2, 3)."""
        half = self.along[self.edge[which]] * self.steps[self.edge[which], None] / 2
        return np.stack([self.middles[which] - half, self.middles[which] + half], 1)


def partners(pieces: Pieces, rims: np.ndarray, side: int) -> np.ndarray:
    """For each piece, the piece across the seam, or -1. `rims` gives each edge's rim."""
    edge, rim, step = pieces.edge, rims[pieces.edge], pieces.steps.max()
    partner, width = np.full(len(edge), -1), np.full(len(edge), np.inf)
    counted = np.where(np.bincount(rims, pieces.lengths)[rims] < LEAST_RIM, -1, rims)
    # The tight seams first, in small buckets: of a fine mesh with every face apart, a large one would hold thousands.
    for reach in (TIGHT * min(step, 1), WIDEST * side):
        lists = np.full(2 ** (2 * len(edge)).bit_length(), -1), np.empty(len(edge), np.int64)
        _find_nearest(pieces, counted, reach, 2 * np.hypot(reach, step / 2), *lists, partner, width)

    def share_of_rim(flags: np.ndarray) -> np.ndarray:
        return (np.bincount(rim, flags * pieces.steps[edge]) / np.bincount(rims, pieces.lengths))[rim]

    # Where the faces lie on one another, the rim is only stored twice. If it is ragged, that shows just in places.
    is_doubled = (partner >= 0) & (np.einsum("ij,ij->i", *pieces.inwards[[edge, edge[partner]]]) > SAME_SIDE)
    is_seam = (partner >= 0) & ~is_doubled & (share_of_rim(is_doubled) <= DOUBLED_SHARE)
    # Among faces that are all apart, a sliver's edge is near the seam of its other edge, which is much tighter.
    is_seam &= (np.bincount(rims)[rim] > 3) | (width <= 2 * width[partner] + TIGHT)
    pair = rim * len(rims) + rim[partner]
    is_seam &= np.isin(pair, pair[is_seam & (width < CLOSED_WIDTH)])  # rims that touch nowhere are meant to be apart
    is_seam &= (rim == rim[partner]) | (share_of_rim(is_seam) >= LEAST_SHARE)  # or it just leans on another body
    return np.where(is_seam, partner, -1)


@kernel
def _find_nearest(
    pieces: Pieces,
    rims: np.ndarray,
    reach: float,
    bucket: float,
    latest: np.ndarray,
    earlier: np.ndarray,
    partner: np.ndarray,
    width: np.ndarray,
) -> None:
    """List the pieces by bucket. Then search the eight buckets nearest to each that has no partner yet."""
    starts, along, _, lengths, _, edge, middles = pieces
    for piece in range(len(edge)):
        slot = _slot(middles[piece, 0] / bucket, middles[piece, 1] / bucket, middles[piece, 2] / bucket, len(latest))
        earlier[piece], latest[slot] = latest[slot], piece
    for piece, own in enumerate(edge):
        x, y, z = middles[piece, 0], middles[piece, 1], middles[piece, 2]
        for corner in range(8 if partner[piece] < 0 else 0):
            dx, dy, dz = (corner & 1) - 0.5, (corner >> 1 & 1) - 0.5, (corner >> 2) - 0.5
            other = latest[_slot(x / bucket + dx, y / bucket + dy, z / bucket + dz, len(latest))]
            while other >= 0:
                its = edge[other]
                if its != own and abs(_along(along, its, along[own, 0], along[own, 1], along[own, 2])) > PARALLEL:
                    u, v, w = x - starts[its, 0], y - starts[its, 1], z - starts[its, 2]
                    ahead, longer = _along(along, its, u, v, w), max(lengths[own], lengths[its])
                    aside = np.sqrt(max(u * u + v * v + w * w - ahead * ahead, 0))
                    are_two = rims[own] != rims[its] and min(rims[own], rims[its]) >= 0
                    most = min(reach, max(CLOSED_WIDTH, CHORD * longer) if are_two else TIGHT * min(longer, 1))
                    round_corner = aside / 2 if are_two else 0
                    if -round_corner <= ahead <= lengths[its] + round_corner and aside < min(most, width[piece]):
                        partner[piece], width[piece] = other, aside
                other = earlier[other]


@helper
def _slot(x: float, y: float, z: float, slots: int) -> int:
    return scramble(int(x + 1) << 40 ^ int(y + 1) << 20 ^ int(z + 1)) >> WORD // 2 & (slots - 1)


@helper
def _along(directions: np.ndarray, row: int, x: float, y: float, z: float) -> float:
    return directions[row, 0] * x + directions[row, 1] * y + directions[row, 2] * z
