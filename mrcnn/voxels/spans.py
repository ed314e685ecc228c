"""Surface cells as spans along x, whose number follows the boundary and not the volume."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mrcnn.bits import WORD, count_word, scramble
from mrcnn.compiled import helper, in_parts, kernel
from mrcnn.voxels.lattice import LATTICE_BITS, Placed, point_key
from mrcnn.voxels.overlap import corner_keys, rasterize_slab

SLAB_WORDS = 2**21  # 16 MB of scratch at any resolution
RECENT_BITS = 11  # a table of 2**11 recent faces stays in the processor's cache


class Rows(NamedTuple):
    """The rows along x in a box of whole coarse cells. Equal rows that follow each other along y are one run.

    Run r owns `spans[first[r] : first[r + 1]]`, each a range [start, stop) of the grid's cells.
    """

    runs: np.ndarray  # (layers, rows) int32: the run of each row
    first: np.ndarray  # (runs + 1,) int32
    spans: np.ndarray  # (n, 2) int32
    corner: tuple[int, int, int]  # the box's first cell


def surface_rows(shape: Placed, fine: int) -> Rows:
    """The cells that the shape's triangles touch. Only the box around them is visited."""
    (x, y, z), (last_x, last_y, last_z) = shape.box.tolist()
    corner = x, y, z = x - x % WORD, y - y % fine, z - z % fine
    layers, rows = ((last - first) // fine * fine + fine for first, last in ((z, last_z), (y, last_y)))
    return to_rows(_slabs(shape, corner, (layers, rows, (last_x - x) // WORD + 1)), corner, (layers, rows))


def to_rows(slabs: Iterable[np.ndarray], corner: tuple[int, int, int], shape: tuple[int, int]) -> Rows:
    """From the box's bits, a few layers at a time, each (layers, rows, words)."""
    runs, first, ends = np.empty(shape, np.int32), np.zeros(shape[0] * shape[1] + 1, np.int32), []
    layer = count = 0
    for bits in slabs:
        own = runs[layer : layer + len(bits)]
        ends.append(np.empty(_number_runs(bits, count, own), np.int32))
        _list_ends(bits, own, corner[0], first, ends[-1])
        layer, count = layer + len(bits), int(own[-1, -1]) + 1
    return Rows(runs, first[: count + 1], np.concatenate(ends).reshape(-1, 2), corner)


def _slabs(shape: Placed, corner: tuple[int, int, int], dimensions: tuple[int, int, int]) -> Iterator[np.ndarray]:
    """Each slab is soon overwritten by the next."""
    (x, y, z), (layers, rows, words) = corner, dimensions
    depth = min(layers, max(1, SLAB_WORDS // (rows * words)))
    scratch, faces = np.empty((depth, rows, words), np.int64), _distinct_faces(shape)
    for done in range(0, layers, depth):
        bits = scratch[: layers - done]

        def draw(part: slice, bits: np.ndarray = bits, z: int = z + done) -> None:
            bits[part] = 0
            rasterize_slab(shape.points, faces, shape.shift, x, y, z + part.start, bits[part].ravel(), rows, words)

        in_parts(draw, len(bits), len(shape.faces) + bits.size // 8)
        yield bits


def _distinct_faces(shape: Placed) -> np.ndarray:
    def of_part(part: slice) -> np.ndarray:
        faces, recent = shape.faces[part], np.full((2**RECENT_BITS, 3), -1)
        kept = np.empty_like(faces)
        return kept[: _drop_repeats(shape.keys, faces, shape.shift, recent, kept)]

    parts = in_parts(of_part, len(shape.faces))
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


@kernel
def _drop_repeats(keys: np.ndarray, faces: np.ndarray, shift: int, recent: np.ndarray, kept: np.ndarray) -> int:
    """Leave out faces that set the same cells as a recent one.

    Many files store every face once per side. And in a fine mesh most faces lie within one line of
    cells, where only the cells of their corners matter.
    """
    cell_bits, count = (1 << LATTICE_BITS) - (1 << shift), 0
    x_cell, y_cell, z_cell = point_key(cell_bits, 0, 0), point_key(0, cell_bits, 0), point_key(0, 0, cell_bits)
    for face in range(len(faces)):
        a, b, c = corner_keys(keys, faces, face)
        moves = a ^ b | a ^ c
        is_in_a_line = (moves & x_cell != 0) + (moves & y_cell != 0) + (moves & z_cell != 0) < 2
        mask = x_cell | y_cell | z_cell if is_in_a_line else -1
        a, b, c = a & mask, b & mask, c & mask
        low, high, total = min(a, b, c), max(a, b, c), 0 if is_in_a_line else a + b + c  # the same in any order
        slot = np.uintp(scramble(low + high + total) >> (WORD - RECENT_BITS) & (2**RECENT_BITS - 1))
        # Copied in any case and counted if it is new, since a branch here would often be mispredicted.
        row = np.uintp(count)
        kept[row, 0], kept[row, 1], kept[row, 2] = faces[face, 0], faces[face, 1], faces[face, 2]
        count += (recent[slot, 0] != low) | (recent[slot, 1] != high) | (recent[slot, 2] != total)
        recent[slot, 0], recent[slot, 1], recent[slot, 2] = low, high, total
    return count


@helper
def _changes(bits: np.ndarray, z: int, y: int, column: int) -> int:
    """The cells of a word that differ from the cell before them. Past the row's end, all are empty."""
    word = bits[z, y, column] if column < bits.shape[2] else 0
    return word ^ (word << 1 | (column > 0 and bits[z, y, column - 1] < 0))


@kernel
def _number_runs(bits: np.ndarray, count: int, runs: np.ndarray) -> int:
    """Number the runs from `count` on, and return how many ends their spans have."""
    ends = 0
    for z in range(bits.shape[0]):
        for y in range(bits.shape[1]):
            differs = np.int64(y == 0)
            for column in range(bits.shape[2]):
                differs |= bits[z, y, column] ^ bits[z, y - 1, column]
            if differs:
                count += 1
                for column in range(bits.shape[2] + 1):
                    ends += count_word(_changes(bits, z, y, column))
            runs[z, y] = count - 1
    return ends


@kernel
def _list_ends(bits: np.ndarray, runs: np.ndarray, x: int, first: np.ndarray, ends: np.ndarray) -> None:
    count, before, run = 0, first[runs[0, 0]], -1
    for z in range(bits.shape[0]):
        for y in range(bits.shape[1]):
            if runs[z, y] != run:
                run = runs[z, y]
                for column in range(bits.shape[2] + 1):
                    changes = _changes(bits, z, y, column)
                    while changes:
                        ends[np.uintp(count)] = x + column * WORD + trailing_zeros(changes)
                        count += 1
                        changes &= changes - 1
                first[run + 1] = before + count // 2
