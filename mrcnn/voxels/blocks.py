"""Spans to the two levels: coarse bit grids, and a block of fine bits for each boundary cell."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mrcnn.bits import WORD, count_bits, set_span, words_for
from mrcnn.compiled import helper, kernel
from mrcnn.voxels.spans import Rows


def block_words(fine: int) -> int:
    """A block of one cell says nothing that the boundary does not, and is not stored."""
    return words_for(fine**3) if fine > 1 else 0


def two_levels(surface: Rows, filled: np.ndarray, coarse: int, fine: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Occupied bits, boundary bits and blocks, as int64 words. `filled` are the spans to store."""
    runs, first, spans, (_, y, z) = surface
    coarse_of = np.arange(coarse * fine, dtype=np.int32) // fine
    boundary = np.zeros(words_for(coarse**3), np.int64)
    _mark_cells(runs, first, spans, y, z, coarse_of, coarse, 1, boundary)
    occupied = boundary.copy()
    if filled is not spans:  # off the boundary a cell is uniform, so one row tells all
        _mark_cells(runs, first, filled, y, z, coarse_of, coarse, fine, occupied)
    blocks = np.zeros((count_bits(boundary), block_words(fine)), np.int64)
    if fine > 1:
        bits, drawn = np.empty(fine * fine * words_for(coarse * fine), np.int64), np.full(fine * fine, -1)
        _fill_blocks(runs, first, filled, y // fine, z // fine, boundary, coarse, fine, bits, drawn, blocks.ravel())
    return occupied, boundary, blocks


@helper
def block_row(bits: np.ndarray, word: int, place: int, fine: int) -> int:
    """`fine` bits from a place in a word on."""
    row = bits[np.uintp(word)] >> place
    if place + fine > WORD:
        row = row & ~(-1 << (WORD - place)) | bits[np.uintp(word + 1)] << (WORD - place)
    return row & ~(-2 << (fine - 1))


@helper
def copy_block(
    bits: np.ndarray, word: int, place: int, y_stride: int, z_stride: int, fine: int, blocks: np.ndarray, at: int
) -> None:
    """Copy the block that begins at a place in a word of a bit grid to the words of `blocks` from `at` on."""
    gathered = filled = 0
    for z in range(fine):
        for y in range(fine):
            row = block_row(bits, word + z * z_stride + y * y_stride, place, fine)
            gathered |= row << filled
            filled += fine
            if filled >= WORD:
                blocks[at] = gathered
                at, filled = at + 1, filled - WORD
                gathered = row >> (fine - filled) if filled else 0
    if filled:
        blocks[at] = gathered


@kernel
def _mark_cells(
    runs: np.ndarray,
    first: np.ndarray,
    spans: np.ndarray,
    first_y: int,
    first_z: int,
    coarse_of: np.ndarray,
    coarse: int,
    step: int,
    bits: np.ndarray,
) -> None:
    for z in range(0, runs.shape[0], step):
        layer, run, marked_row = runs[z], -1, -1
        for y in range(0, len(layer), step):
            row = coarse_of[np.uintp(first_y + y)]
            if layer[np.uintp(y)] != run or row != marked_row:
                run, marked_row = layer[y], row
                start = (coarse_of[first_z + z] * coarse + row) * coarse
                for span in range(first[run], first[run + 1]):
                    low, high = np.uintp(spans[np.uintp(span), 0]), np.uintp(spans[np.uintp(span), 1] - 1)
                    set_span(bits, start + coarse_of[low], start + coarse_of[high])


@kernel
def _fill_blocks(
    runs: np.ndarray,
    first: np.ndarray,
    spans: np.ndarray,
    first_y: int,
    first_z: int,
    boundary: np.ndarray,
    coarse: int,
    fine: int,
    bits: np.ndarray,
    drawn: np.ndarray,
    blocks: np.ndarray,
) -> None:
    """For each row of coarse cells, draw its fine rows in `bits`, and cut its boundary cells' blocks from them."""
    words, done, done_before = words_for(coarse * fine), 0, 0
    for z in range(runs.shape[0] // fine):
        for y in range(runs.shape[1] // fine):
            is_as_before = True
            for layer in range(fine):
                for row in range(fine):
                    run, place = runs[np.uintp(z * fine + layer), np.uintp(y * fine + row)], layer * fine + row
                    if drawn[np.uintp(place)] != run:
                        drawn[place], is_as_before = run, False
                        _draw_run(spans, first[run], first[run + 1], bits, place * words, words)
            start, base = done, ((first_z + z) * coarse + first_y + y) * coarse
            if is_as_before:  # as along a flat face
                for word in range(done_before, start):
                    blocks[np.uintp(done)] = blocks[np.uintp(word)]
                    done += 1
            elif fine == 4:  # with a constant, the compiler unrolls the loops
                done = _cut_row(bits, boundary, base, coarse, 4, blocks, done)
            else:
                done = _cut_row(bits, boundary, base, coarse, fine, blocks, done)
            done_before = start


@helper
def _draw_run(spans: np.ndarray, begin: int, end: int, bits: np.ndarray, start: int, words: int) -> None:
    for word in range(start, start + words):
        bits[np.uintp(word)] = 0
    for span in range(begin, end):
        set_span(bits, start * WORD + spans[np.uintp(span), 0], start * WORD + spans[np.uintp(span), 1] - 1)


@helper
def _cut_row(
    bits: np.ndarray, boundary: np.ndarray, base: int, coarse: int, fine: int, blocks: np.ndarray, at: int
) -> int:
    """Copy the blocks of the boundary cells from `base` on, to `blocks` from `at` on. Return where they end."""
    words = words_for(coarse * fine)
    for word in range(base >> 6, words_for(base + coarse)):
        remaining = boundary[word]
        while remaining:
            x = word * WORD + trailing_zeros(remaining) - base
            remaining &= remaining - 1
            if 0 <= x < coarse:
                copy_block(bits, x * fine >> 6, x * fine & 63, words, words * fine, fine, blocks, at)
                at += words_for(fine**3)
    return at
