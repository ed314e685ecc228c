"""From surface to solid: label the regions of empty cells, and decide each sealed one once."""

from functools import partial

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.voxels.groups import join, number_groups
from mrcnn.voxels.lattice import Placed
from mrcnn.voxels.shells import find_nested_voids
from mrcnn.voxels.spans import Rows
from mrcnn.voxels.voids import find_voids

# "mended" closes holes and forgives flaws. "sealed" is the rule of the paper's study: see shells.py.
FILLS = ("mended", "sealed")


def solid_spans(shape: Placed, rows: Rows, fill: str) -> tuple[np.ndarray, int]:
    """The surface's spans, each stretched over the gap that follows it if that is inside; and the cells so added."""
    regions, repeats = np.arange(len(rows.spans) + 1, dtype=np.int32), np.zeros(len(rows.first) - 1, np.int32)
    count = _label_gaps(rows.runs, rows.first, rows.spans, regions, repeats)
    if count == 0:
        return rows.spans, 0
    cells_of = partial(_cells_of, rows, regions, repeats, count)
    empty = (
        find_voids(shape, count, cells_of)
        if fill == "mended"
        else find_nested_voids(shape, cells_of(np.arange(count), 1)[0])
    )
    filled = rows.spans.copy()
    return filled, _stretch(rows.first, filled, regions, repeats, np.concatenate([[False], ~empty]))


def _cells_of(
    rows: Rows, regions: np.ndarray, repeats: np.ndarray, count: int, wanted: np.ndarray, each: int
) -> tuple[np.ndarray, np.ndarray]:
    """(n, 3) cells, about `each` of every wanted region from its first on; and the region of each cell."""
    strides = np.zeros(count + 1, np.int64)
    strides[wanted + 1] = np.bincount(regions)[wanted + 1] // each + 1 if each > 1 else len(regions)
    found = np.empty((len(wanted) * each, 4), np.int64)
    found = found[: _pick(rows.runs, rows.first, rows.spans, regions, repeats, strides, np.zeros_like(strides), found)]
    return found[:, :3] + (0, *rows.corner[1:]), found[:, 3]


@helper
def _join_runs(first: np.ndarray, spans: np.ndarray, regions: np.ndarray, run: int, beside: int) -> None:
    """Join the gaps of two runs that touch. Gap i lies before span i, and a run's first and last are outside."""
    gap, other = first[np.uintp(run)], first[np.uintp(beside)]
    end, other_end = first[np.uintp(run + 1)], first[np.uintp(beside + 1)]
    begin, other_begin = gap, other
    while gap < end or other < other_end:
        start, stop = _extent(spans, gap, begin, end)
        other_start, other_stop = _extent(spans, other, other_begin, other_end)
        if max(start, other_start) < min(stop, other_stop):
            a, b = regions[np.uintp(gap)] if gap < end else 0, regions[np.uintp(other)] if other < other_end else 0
            if a != b:
                join(regions, a, b)
        gap, other = gap + (stop <= other_stop), other + (other_stop <= stop)


@helper
def _extent(spans: np.ndarray, gap: int, begin: int, end: int) -> tuple[int, int]:
    return spans[np.uintp(gap - 1), 1] if gap > begin else 0, spans[np.uintp(gap), 0] if gap < end else 2**30


@kernel
def _label_gaps(
    runs: np.ndarray, first: np.ndarray, spans: np.ndarray, regions: np.ndarray, repeats: np.ndarray
) -> int:
    """Turn `regions[i]` from i into the region of the gap before span i: 0 outside, then the sealed ones.

    Return how many are sealed, and count each run's rows in `repeats`.
    """
    layers, rows = runs.shape
    for run in range(len(first)):
        regions[first[run]] = 0
    for z in range(layers):
        layer, under, y = runs[z], runs[z - 1], 0
        while y < rows:  # a stretch at a time, in which neither this layer's run nor the one under it changes
            run, below, start = layer[y], under[y], y
            while y < rows and layer[np.uintp(y)] == run and under[np.uintp(y)] == below:
                y += 1
            repeats[run] += y - start
            if start == 0 or y == rows or z in (0, layers - 1):  # on a face of the box
                for gap in range(first[run], first[run + 1]):
                    join(regions, gap, 0)
            if start > 0 and layer[start - 1] != run:
                _join_runs(first, spans, regions, run, run - 1)
            if z > 0:
                _join_runs(first, spans, regions, run, below)
    return number_groups(regions) - 1


@kernel
def _pick(
    runs: np.ndarray,
    first: np.ndarray,
    spans: np.ndarray,
    regions: np.ndarray,
    repeats: np.ndarray,
    strides: np.ndarray,
    seen: np.ndarray,
    found: np.ndarray,
) -> int:
    """From every stride-th gap of a region take a cell: the first of the first gap, and the middle of the others."""
    row = count = 0
    for run in range(len(repeats)):
        for gap in range(first[run] + 1, first[run + 1]):
            region = regions[gap]
            if strides[region] and seen[region] % strides[region] == 0:
                start, is_later = spans[gap - 1, 1], seen[region] > 0
                z, y = divmod(row + is_later * repeats[run] // 2, runs.shape[1])
                x = start + is_later * (spans[gap, 0] - start) // 2
                found[count, 0], found[count, 1], found[count, 2], found[count, 3] = x, y, z, region - 1
                count += 1
            seen[region] += 1
        row += repeats[run]
    return count


@kernel
def _stretch(first: np.ndarray, spans: np.ndarray, regions: np.ndarray, repeats: np.ndarray, inside: np.ndarray) -> int:
    added = 0
    for run in range(len(repeats)):
        for gap in range(first[run] + 1, first[run + 1]):
            if inside[regions[gap]]:
                added += (spans[gap, 0] - spans[gap - 1, 1]) * np.int64(repeats[run])
                spans[gap - 1, 1] = spans[gap, 0]
    return added
