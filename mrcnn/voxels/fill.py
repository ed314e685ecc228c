"""From surface to solid: label the regions of empty cells, and decide each sealed one once."""

from typing import Any

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.voxels.lattice import Placed
from mrcnn.voxels.spans import Rows
from mrcnn.voxels.voids import find_empty


def solid_spans(shape: Placed, rows: Rows) -> np.ndarray:
    """The surface's spans, each stretched over the gap that follows it if that gap is inside."""
    regions = np.zeros(len(rows.spans) + 1, np.int32)
    seeds = np.empty((len(regions), 3), np.int32)
    count = _label_gaps(*rows, shape.size, regions, seeds)
    if count == 0:
        return rows.spans
    inside = np.concatenate([[False], ~find_empty(shape, seeds[:count])])
    filled = rows.spans.copy()
    _stretch(filled, regions, inside)
    return filled


@helper
def _join(parent: np.ndarray, a: int, b: int) -> None:
    while parent[a] != a:
        parent[a] = parent[parent[a]]
        a = parent[a]
    while parent[b] != b:
        parent[b] = parent[parent[b]]
        b = parent[b]
    parent[max(a, b)] = min(a, b)


@helper
def _join_rows(first: np.ndarray, spans: np.ndarray, size: int, regions: np.ndarray, row: Any, beside: Any) -> None:
    """Join the gaps of a row to those that they touch in the row beside it."""
    one = np.uintp(1)  # unsigned indices spare numba its check for negative ones
    begin, end = np.uintp(first[beside]), np.uintp(first[beside + one])
    gap, last, other = np.uintp(first[row]) + one, np.uintp(first[row + one]), begin
    while gap < last:
        start = spans[other - one, 1] if other > begin else 0
        stop = spans[other, 0] if other < end else size
        # Two inner gaps are joined once, from the later row.
        is_new = regions[gap] != regions[other] and (beside < row or regions[other] == 0)
        if is_new and max(start, spans[gap - one, 1]) < min(stop, spans[gap, 0]):
            _join(regions, regions[gap], regions[other])
        if stop < spans[gap, 0]:
            other += one
        else:
            gap += one


@kernel
def _label_gaps(first: np.ndarray, spans: np.ndarray, size: int, regions: np.ndarray, seeds: np.ndarray) -> int:
    """Give `regions[i]` the region of the gap before span i: 0 outside, else 1 + its seed's row."""
    for z in range(1, size - 1):
        for row in range(z * size + 1, (z + 1) * size - 1):
            for gap in range(first[row] + 1, first[row + 1]):
                regions[gap] = gap
    # A row's first and last gaps, and all gaps on the grid's faces, stay 0: they are outside.
    for z in range(1, size - 1):
        for row in range(z * size + 1, (z + 1) * size - 1):
            if first[row + 1] - first[row] < 2:
                continue
            for beside in (row - 1, row - size, row + 1, row + size):
                _join_rows(first, spans, size, regions, np.uintp(row), np.uintp(beside))
    count = 0
    for row in range(size * size):
        for gap in range(first[row] + 1, first[row + 1]):
            if regions[gap] == gap:
                seeds[count, 0], seeds[count, 1], seeds[count, 2] = spans[gap - 1, 1], row % size, row // size
                count += 1
                regions[gap] = count
            else:  # its parent comes earlier, and so is labelled already
                regions[gap] = regions[regions[gap]]
    return count


@kernel
def _stretch(spans: np.ndarray, regions: np.ndarray, inside: np.ndarray) -> None:
    for gap in range(1, len(spans)):
        if inside[regions[gap]]:
            spans[gap - 1, 1] = spans[gap, 0]
