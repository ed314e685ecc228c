"""Spans to the two levels: coarse bit grids, and a block of fine bits for each boundary cell."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mrcnn.bits import WORD, count_bits, set_span, words_for
from mrcnn.compiled import kernel
from mrcnn.voxels.spans import Rows


def block_words(fine: int) -> int:
    """A block of one cell says nothing that the boundary does not, and is not stored."""
    return words_for(fine**3) if fine > 1 else 0


def two_levels(surface: Rows, filled: np.ndarray, coarse: int, fine: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Occupied bits, boundary bits and blocks, as int64 words. `filled` are the spans to store."""
    coarse_of = (np.arange(coarse * fine) // fine).astype(np.int32)
    boundary = np.zeros(words_for(coarse**3), np.int64)
    _mark_cells(*surface, coarse_of, coarse, fine, 1, boundary)
    occupied = boundary.copy()
    if filled is not surface.spans:  # off the boundary a cell is uniform, so one row tells all
        _mark_cells(surface.first, filled, coarse_of, coarse, fine, fine, occupied)
    blocks = np.zeros((count_bits(boundary), block_words(fine)), np.int64)
    if fine > 1:
        columns = np.empty(coarse, np.int64)
        _fill_blocks(surface.first, filled, boundary, coarse, fine, columns, blocks.ravel())
    return occupied, boundary, blocks


@kernel
def _mark_cells(
    first: np.ndarray, spans: np.ndarray, coarse_of: np.ndarray, coarse: int, fine: int, step: int, bits: np.ndarray
) -> None:
    size = coarse * fine
    for z in range(0, size, step):
        for y in range(0, size, step):
            base = (coarse_of[z] * coarse + coarse_of[y]) * coarse
            for span in range(first[z * size + y], first[z * size + y + 1]):
                set_span(bits, base + coarse_of[spans[span, 0]], base + coarse_of[spans[span, 1] - 1])


@kernel
def _fill_blocks(
    first: np.ndarray,
    spans: np.ndarray,
    boundary: np.ndarray,
    coarse: int,
    fine: int,
    columns: np.ndarray,
    bits: np.ndarray,
) -> None:
    size, block_bits, done = coarse * fine, WORD * words_for(fine**3), 0
    for coarse_row in range(coarse * coarse):
        count, base = 0, coarse_row * coarse
        for word in range(base // WORD, words_for(base + coarse)):
            remaining = boundary[word]
            while remaining:
                x = word * WORD + trailing_zeros(remaining) - base
                remaining &= remaining - 1
                if 0 <= x < coarse:
                    columns[count] = x * fine
                    count += 1
        if count == 0:
            continue
        corner = (coarse_row // coarse * size + coarse_row % coarse) * fine
        for z in range(fine):
            for y in range(fine):
                row, block = corner + z * size + y, 0
                for span in range(first[row], first[row + 1]):
                    start, stop = spans[span, 0], spans[span, 1]
                    while columns[block] + fine <= start:
                        block += 1
                    for i in range(block, count):
                        left = columns[i]
                        if left >= stop:
                            break
                        at = (done + i) * block_bits + (z * fine + y) * fine - left
                        set_span(bits, at + max(start, left), at + min(stop, left + fine) - 1)
        done += count
