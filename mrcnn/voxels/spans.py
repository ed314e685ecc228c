"""Surface cells as spans along x, whose number follows the boundary and not the volume."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mrcnn.bits import WORD, scramble, words_for
from mrcnn.compiled import kernel
from mrcnn.voxels.lattice import Placed
from mrcnn.voxels.overlap import corner_keys, rasterize_slab

SLAB_WORDS = 2**21  # 16 MB of scratch at any resolution
RECENT_BITS = 10  # a table of 2**10 recent faces stays in the processor's cache


class Rows(NamedTuple):
    """Row `z * size + y` owns `spans[first[row] : first[row + 1]]`, each a range [start, stop)."""

    first: np.ndarray  # (size**2 + 1,) int32
    spans: np.ndarray  # (n, 2) int32


def surface_slabs(shape: Placed) -> Iterator[np.ndarray]:
    """The surface's bit grid on the CPU, a few layers at a time, each (rows, words) and soon overwritten."""
    size, words = shape.size, words_for(shape.size)
    layers = min(size, max(1, SLAB_WORDS // (size * words)))
    scratch = np.empty((layers * size, words), np.int64)
    faces, recent = np.empty_like(shape.faces), np.full((2**RECENT_BITS, 3), -1)
    faces = faces[: _drop_repeats(shape.points, shape.faces, recent, faces)]
    for z in range(0, size, layers):
        depth = min(layers, size - z)
        bits = scratch[: depth * size]
        bits.fill(0)
        rasterize_slab(shape.points, faces, size, shape.shift, z, depth, bits.ravel())
        yield bits


def to_rows(slabs: Iterable[np.ndarray], size: int) -> Rows:
    first, ends, row = np.zeros(size * size + 1, np.int32), [], 0
    for bits in slabs:
        own = np.empty(_count_ends(bits.ravel()), np.int32)
        ends.append(own[: _list_ends(bits, first[row:], own)])
        row += len(bits)
    return Rows(first, np.concatenate(ends).reshape(-1, 2))


@kernel
def _drop_repeats(points: np.ndarray, faces: np.ndarray, recent: np.ndarray, kept: np.ndarray) -> int:
    """Leave out faces with the corners of a recent one. Many files store every face once per side."""
    count = 0
    for face in range(len(faces)):
        a, b, c = corner_keys(points, faces, face)
        low, high, total = min(a, b, c), max(a, b, c), a + b + c  # these name the corners in any order
        slot = scramble(total) >> (WORD - RECENT_BITS) & (2**RECENT_BITS - 1)
        # Copied in any case and counted if it is new, since a branch here would often be mispredicted.
        kept[count, 0], kept[count, 1], kept[count, 2] = faces[face, 0], faces[face, 1], faces[face, 2]
        count += (recent[slot, 0] != low) | (recent[slot, 1] != high) | (recent[slot, 2] != total)
        recent[slot, 0], recent[slot, 1], recent[slot, 2] = low, high, total
    return count


@kernel
def _count_ends(words: np.ndarray) -> int:
    """An upper bound: a span that crosses into the next word counts twice."""
    count = 0
    for word in words:
        starts = word & ~(word << 1)
        while starts:
            starts &= starts - 1
            count += 2
    return count


@kernel
def _list_ends(bits: np.ndarray, first: np.ndarray, ends: np.ndarray) -> int:
    count = 0
    for row in range(len(bits)):
        carry = 0
        for column in range(bits.shape[1]):
            word = bits[row, column]
            changes = word ^ (word << 1 | carry)
            carry = word >> (WORD - 1) & 1
            while changes:
                ends[np.uintp(count)] = column * WORD + trailing_zeros(changes)
                count += 1
                changes &= changes - 1
        if carry:
            ends[count] = bits.shape[1] * WORD
            count += 1
        first[row + 1] = first[0] + (count >> 1)
    return count
