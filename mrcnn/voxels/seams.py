"""Seams: where two patches meet without sharing vertices, as at a T-junction or between unwelded halves.

Both sides of a seam look like a rim. So each edge is cut into short pieces, and a piece that has another edge
beside it is dropped. What is left are the rims of the real openings. Lengths are in cells.
"""

from typing import NamedTuple

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.voxels.partners import CLOSED_WIDTH, Pieces, partners
from mrcnn.voxels.rims import loops

LEAST_SIDE, PIECES_A_SIDE = 96, 24  # of the shape's box


class Stitched(NamedTuple):
    points: np.ndarray  # those given, and some new ones
    edges: np.ndarray  # (k, 2) of the openings
    links: np.ndarray  # (l, 3) points that are of one shell
    strips: np.ndarray  # (s, 3) triangles over the seams that the surface cells would not close


def stitched(points: np.ndarray, edges: np.ndarray, cell: int, side: int) -> Stitched:
    """From the `rim_edges` of a shape that is `side` cells long, each of `cell` lattice steps."""
    if not len(edges):
        return Stitched(points, edges[:, :2], edges, edges)
    side = max(side, LEAST_SIDE)
    starts, ends, thirds = points[edges.T] / cell
    pieces = Pieces.of(starts, ends, thirds, longest=side / PIECES_A_SIDE)
    partner = partners(pieces, loops(edges[:, :2], len(points))[0], side)
    if (is_open := partner < 0).all():
        return Stitched(points, edges[:, :2], edges[:0], edges[:0])

    # Open pieces in a row are one edge again. It ends on a new point where a seam begins.
    edge = pieces.edge
    is_first, is_last = np.diff(edge, prepend=-1) > 0, np.diff(edge, append=len(edges)) > 0
    begins, stops = is_open & (is_first | ~np.roll(is_open, 1)), is_open & (is_last | ~np.roll(is_open, -1))
    kept = np.column_stack([edges[edge[begins], 0], edges[edge[stops], 1]])
    is_new = ~np.column_stack([is_first[begins], is_last[stops]])
    kept[is_new] = len(points) + np.arange(is_new.sum())
    cuts = np.stack([pieces.ends_of(begins)[:, 0], pieces.ends_of(stops)[:, 1]], 1)[is_new]

    quads, is_wide = _quads(pieces, np.flatnonzero(~is_open), edge[partner[~is_open]])
    corners = len(points) + len(cuts) + np.arange(4 * len(quads)).reshape(-1, 4)
    points = np.concatenate([points, np.rint(np.vstack([cuts, *quads]) * cell).astype(np.int32)])

    is_mutual = ~is_open & ~is_open[partner]
    links = [
        (edges[edge[is_mutual], 0], edges[edge[partner[is_mutual]], 0]),
        (edges[edge[begins], 0], kept[:, 0]),
        (edges[edge[~is_open][is_wide], 0], corners[:, 0]),
    ]
    bridges = _bridges(points / cell, kept, side / PIECES_A_SIDE + CLOSED_WIDTH)
    strips = corners[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return Stitched(points, np.concatenate([kept, bridges]), np.hstack(links).T[:, [0, 1, 1]], strips)


def _quads(pieces: Pieces, which: np.ndarray, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(s, 4, 3), from those pieces to the edges across their seams; and which pieces are far enough to need one."""
    ends, starts, along = pieces.ends_of(which), pieces.starts[across, None], pieces.along[across, None]
    ahead = ((ends - starts) * along).sum(2, keepdims=True)
    feet = starts + along * ahead.clip(0, pieces.lengths[across, None, None])
    is_wide = (np.linalg.norm(ends - starts - along * ahead, axis=2) > CLOSED_WIDTH).any(1)
    return np.concatenate([ends[is_wide, ::-1], feet[is_wide]], axis=1), is_wide


def _bridges(places: np.ndarray, edges: np.ndarray, longest: float) -> np.ndarray:
    """Short edges that join loose ends in pairs, the closest first, where a rim passes from one patch to the next."""
    arriving, leaving = (np.bincount(ends, minlength=len(places)) for ends in edges.T[::-1])
    if len(loose := np.flatnonzero((arriving + leaving) % 2)) < 2:
        return edges[:0]
    from scipy.spatial import KDTree

    distances, nearest = KDTree(places[loose]).query(places[loose], range(2, 8), distance_upper_bound=longest)
    own, rank = np.nonzero(np.isfinite(distances))
    pairs = loose[np.column_stack([own, nearest[own, rank]])][distances[own, rank].argsort(kind="stable")]
    pairs = pairs[: _match(pairs, np.zeros(len(places), bool))]
    return np.where((arriving > leaving)[pairs[:, :1]], pairs, pairs[:, ::-1])


@kernel
def _match(pairs: np.ndarray, is_taken: np.ndarray) -> int:
    """Move the pairs whose ends are both still free to the front, and count them."""
    count = 0
    for row in range(len(pairs)):
        a, b = pairs[row, 0], pairs[row, 1]
        if a != b and not (is_taken[a] or is_taken[b]):
            pairs[count, 0], pairs[count, 1], is_taken[a], is_taken[b] = a, b, True, True
            count += 1
    return count
