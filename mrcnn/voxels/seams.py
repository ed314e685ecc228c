"""Seams: where two patches meet without sharing vertices, as at a T-junction or between unwelded halves.

Both sides of a seam look like a rim, but the surface cells close it. So each edge is cut into short pieces,
and a piece that has another edge beside it is dropped. What is left are the rims of the real openings.
"""

import numpy as np

from mrcnn.bits import WORD, scramble
from mrcnn.compiled import helper, kernel
from mrcnn.voxels.rims import loops

# In cells.
WIDEST_SEAM = 0.9  # no empty cell fits through
PIECE, BUCKET = 4, 5  # the middles of two pieces that lie side by side are less than half a bucket apart
LEAST_RIM = 6
TIGHT = 0.1  # and of the longer edge. Within one rim, or beside a speck, a wider gap is only a ragged outline.
PARALLEL, SAME_SIDE = 0.9, 0.98  # cosines
DOUBLED_SHARE = 0.25


def stitched(points: np.ndarray, edges: np.ndarray, cell: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `rim_edges`: the points with some new ones, the (k, 2) edges of openings, and pairs of points to link."""
    starts, ends, thirds = (points[corners] / cell for corners in edges.T)
    counts = np.ceil(np.linalg.norm(ends - starts, axis=1) / PIECE).astype(np.int64)
    edge = np.arange(len(edges)).repeat(counts)  # of each piece
    number = np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
    steps = (ends - starts) / counts[:, None]
    middles = starts[edge] + steps[edge] * (number[:, None] + 0.5)
    partner = _partners(middles, edge, loops(edges[:, :2], len(points))[0], starts, ends, thirds)
    if (is_open := partner < 0).all():
        return points, edges[:, :2], edges[:0, :2]

    # Open pieces in a row are one edge again. It ends on a new point where a seam begins.
    is_first, is_last = number == 0, number == counts[edge] - 1
    begins, stops = is_open & (is_first | ~np.roll(is_open, 1)), is_open & (is_last | ~np.roll(is_open, -1))
    kept = np.column_stack([edges[edge[begins], 0], edges[edge[stops], 1]])
    places = np.stack([(middles - steps[edge] / 2)[begins], (middles + steps[edge] / 2)[stops]], 1) * cell
    is_new = ~np.column_stack([is_first[begins], is_last[stops]])
    kept[is_new] = len(points) + np.arange(is_new.sum())
    points = np.concatenate([points, np.rint(places[is_new]).astype(np.int32)])

    across = np.column_stack([edges[edge[~is_open], 0], edges[edge[partner[~is_open]], 0]])
    along = np.column_stack([edges[edge[begins], 0], kept[:, 0]])
    return points, np.concatenate([kept, _bridges(points / cell, kept)]), np.concatenate([across, along])


def _partners(
    middles: np.ndarray, edge: np.ndarray, rims: np.ndarray, starts: np.ndarray, ends: np.ndarray, thirds: np.ndarray
) -> np.ndarray:
    """For each piece, the piece across the seam, or -1."""
    lengths = np.linalg.norm(ends - starts, axis=1)
    along = (ends - starts) / lengths[:, None]
    inwards = thirds - starts - along * np.einsum("ij,ij->i", thirds - starts, along)[:, None]
    inwards /= np.linalg.norm(inwards, axis=1, keepdims=True) + 1e-12
    counted = np.where(np.bincount(rims, lengths)[rims] < LEAST_RIM, -1, rims)
    partner, width = np.full(len(edge), -1), np.full(len(edge), WIDEST_SEAM)
    latest, earlier = np.full(2 ** (2 * len(edge)).bit_length(), -1), np.empty(len(edge), np.int64)
    _find_nearest(middles, edge, counted, starts, along, lengths, latest, earlier, partner, width)

    # Where the faces lie on one another, the rim is only stored twice. If it is ragged, that shows just in places.
    is_doubled = (partner >= 0) & (np.einsum("ij,ij->i", inwards[edge], inwards[edge[partner]]) > SAME_SIDE)
    is_doubled |= (np.bincount(rims[edge], is_doubled) > DOUBLED_SHARE * np.bincount(rims[edge]))[rims[edge]]
    is_beside_a_sliver = width > 2 * width[partner] + TIGHT  # whose other edge belongs to a much tighter seam
    return np.where(is_doubled | is_beside_a_sliver, -1, partner)


@kernel
def _find_nearest(
    middles: np.ndarray,
    edge: np.ndarray,
    rims: np.ndarray,
    starts: np.ndarray,
    along: np.ndarray,
    lengths: np.ndarray,
    latest: np.ndarray,
    earlier: np.ndarray,
    partner: np.ndarray,
    width: np.ndarray,
) -> None:
    """List the pieces by bucket, and then search the eight buckets nearest to each."""
    for piece in range(len(edge)):
        slot = _slot(middles[piece, 0], middles[piece, 1], middles[piece, 2], len(latest))
        earlier[piece], latest[slot] = latest[slot], piece
    for piece, own in enumerate(edge):
        x, y, z = middles[piece, 0], middles[piece, 1], middles[piece, 2]
        for corner in range(8):
            dx, dy, dz = (corner & 1) - 0.5, (corner >> 1 & 1) - 0.5, (corner >> 2) - 0.5
            other = latest[_slot(x + dx * BUCKET, y + dy * BUCKET, z + dz * BUCKET, len(latest))]
            while other >= 0:
                its = edge[other]
                if its != own and abs(_dot(along, own, its)) > PARALLEL:
                    u, v, w = x - starts[its, 0], y - starts[its, 1], z - starts[its, 2]
                    ahead = u * along[its, 0] + v * along[its, 1] + w * along[its, 2]
                    aside = np.sqrt(max(u * u + v * v + w * w - ahead * ahead, 0))
                    are_two = rims[own] != rims[its] and min(rims[own], rims[its]) >= 0
                    is_tight = aside < TIGHT * min(max(lengths[own], lengths[its]), 1)
                    if 0 <= ahead <= lengths[its] and aside < width[piece] and (are_two or is_tight):
                        partner[piece], width[piece] = other, aside
                other = earlier[other]


@helper
def _slot(x: float, y: float, z: float, slots: int) -> int:
    bucket = int(x / BUCKET + 1) << 40 | int(y / BUCKET + 1) << 20 | int(z / BUCKET + 1)
    return scramble(bucket) >> WORD // 2 & (slots - 1)


@helper
def _dot(vectors: np.ndarray, a: int, b: int) -> float:
    return vectors[a, 0] * vectors[b, 0] + vectors[a, 1] * vectors[b, 1] + vectors[a, 2] * vectors[b, 2]


def _bridges(places: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Short edges that join loose ends in pairs, the closest first, where a rim passes from one patch to the next."""
    arriving, leaving = (np.bincount(ends, minlength=len(places)) for ends in edges.T[::-1])
    if len(loose := np.flatnonzero((arriving + leaving) % 2)) < 2:
        return edges[:0]
    from scipy.spatial import KDTree

    pairs = loose[KDTree(places[loose]).query_pairs(PIECE + WIDEST_SEAM, output_type="ndarray")]
    pairs = pairs[np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1).argsort(kind="stable")]
    pairs = pairs[: _match(pairs, np.zeros(len(places), bool))]
    return np.where((arriving > leaving)[pairs[:, :1]], pairs, pairs[:, ::-1])


@kernel
def _match(pairs: np.ndarray, is_taken: np.ndarray) -> int:
    """Move the pairs whose ends are both still free to the front, and count them."""
    count = 0
    for row in range(len(pairs)):
        a, b = pairs[row, 0], pairs[row, 1]
        if not (is_taken[a] or is_taken[b]):
            pairs[count, 0], pairs[count, 1], is_taken[a], is_taken[b] = a, b, True, True
            count += 1
    return count
