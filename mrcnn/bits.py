"""Cells as bits: 64 to an int64 word, lowest bit first."""

from typing import Any

import numpy as np
from numba.extending import intrinsic, register_jitable

from mrcnn.compiled import helper

WORD = 64
# Large odd multipliers from Knuth's and Vigna's random number generators. Any such pair would do.
_MULTIPLIERS = (0x5851F42D4C957F2D, 0x2545F4914F6CDD1D)


@register_jitable
def words_for(bits: int) -> int:
    return (bits + WORD - 1) // WORD


def unpack(words: np.ndarray, count: int) -> np.ndarray:
    """(..., words) int64 -> (..., count) bool."""
    return np.unpackbits(words.view(np.uint8), axis=-1, count=count, bitorder="little").view(bool)


def pack(cells: np.ndarray) -> np.ndarray:
    """(n,) bool -> (words,) int64."""
    return np.packbits(np.pad(cells, (0, -len(cells) % WORD)), bitorder="little").view(np.int64)


def count_bits(words: np.ndarray) -> np.ndarray:
    """(..., words) int64 -> (...) int64."""
    return np.bitwise_count(words.view(np.uint64)).sum(-1, dtype=np.int64)


@intrinsic
def count_word(_context: Any, word: Any) -> Any:
    """In a kernel, the set bits of one word. numba has no name for this instruction."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@helper
def set_bits(bits: np.ndarray, word: int, mask: int) -> None:
    bits[np.uintp(word)] |= mask


@helper
def set_span(bits: np.ndarray, first: int, last: int) -> None:
    """Set the bits from `first` to `last` inclusive."""
    mask = -1 << (first & 63)
    for word in range(first >> 6, last >> 6):
        set_bits(bits, word, mask)
        mask = -1
    set_bits(bits, last >> 6, mask & ~(-2 << (last & 63)))


@register_jitable
def scramble(value: Any) -> Any:
    """Hash int64 values (a tensor, or a number in a kernel), so that the high bits look random.

    Multiplying carries each bit upwards, and the shift between brings the high ones down again.
    """
    value = value * _MULTIPLIERS[0]
    return (value ^ value >> 29) * _MULTIPLIERS[1]
