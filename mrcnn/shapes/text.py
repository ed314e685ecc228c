"""The compiled scanner that all text meshes share. It checks no bounds but those in `peek`."""

import json
import re

import numpy as np

from mrcnn.compiled import helper
from mrcnn.errors import InputError

TAB, LF, CR, SPACE, HASH, BACKSLASH = b"\t\n\r #\\"
LOWER_CASE = 32  # or-ed into a letter
NOT_A_NUMBER = np.inf  # what the scanner gives for other words; a spelled-out NaN is NaN
_PLUS, _MINUS, _DOT, _ZERO, _NINE, _E = b"+-.09e"
_NAN = tuple(b"nan")
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


def plain_text(data: bytes) -> bytes:
    """The text with digits and keywords as ASCII bytes, and no byte-order mark."""
    encoding = json.detect_encoding(data)
    return data if encoding == "utf-8" else data.decode(encoding, "replace").encode()


def fault(data: bytes, at: int, cause: str) -> InputError:
    """The error for a value that was expected at `at`. The file is truncated only if nothing is there."""
    if re.compile(rb"[\0- ]*\Z").match(data, at):
        return InputError(f"truncated: {cause}")
    start = max(data.rfind(b"\n", 0, at), data.rfind(b"\r", 0, at)) + 1
    line = 1 + max(data.count(b"\n", 0, start), data.count(b"\r", 0, start))
    row = data[start : start + 80].splitlines()[0].strip()
    advice = "; save it with decimal points, not commas" if re.search(rb"\d,\d", row) else ""
    return InputError(f"line {line}: {cause}: {row.decode(errors='replace')!r}{advice}")


@helper
def peek(text: np.ndarray, at: int) -> int:
    return text[np.uintp(at)] if at < len(text) else LF


@helper
def spells(text: np.ndarray, at: int, word: tuple[int, ...]) -> bool:
    """Whether this lower-case word begins here, in either case."""
    i = 0
    while i < len(word) and peek(text, at + i) | LOWER_CASE == word[i]:
        i += 1
    return i == len(word)


@helper
def ends_line(text: np.ndarray, at: int) -> bool:
    return peek(text, at) == LF or peek(text, at) == CR


@helper
def skip_blanks(text: np.ndarray, at: int) -> int:
    """Also a line break after a backslash, as OBJ allows."""
    while peek(text, at) == SPACE or peek(text, at) == TAB:
        at += 1
    if peek(text, at) == BACKSLASH and peek(text, at + 1) <= SPACE:
        return skip_blank_lines(text, at + 1)
    return at


@helper
def skip_blank_lines(text: np.ndarray, at: int) -> int:
    while at < len(text) and peek(text, at) <= SPACE:
        at += 1
    return at


@helper
def skip_word(text: np.ndarray, at: int) -> int:
    while peek(text, at) > SPACE:
        at += 1
    return at


@helper
def next_row(text: np.ndarray, at: int) -> int:
    """Skip the rest of this line (colours, normals), then blank lines and comments."""
    while True:
        while not ends_line(text, at):
            at += 1
        at = skip_blank_lines(text, at)
        if peek(text, at) != HASH:
            return at


@helper
def number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The number that begins here, and where it ends."""
    sign = -1.0 if peek(text, at) == _MINUS else 1.0
    at += peek(text, at) == _MINUS or peek(text, at) == _PLUS
    start, mantissa = at, 0
    at, mantissa, exponent = _digits(text, at, mantissa)
    digits = at - start
    if peek(text, at) <= SPACE and 0 < digits < 16:  # an index, as most numbers of a mesh are
        return sign * mantissa, at
    if peek(text, at) == _DOT:
        start = at + 1
        at, mantissa, dropped = _digits(text, start, mantissa)
        exponent -= at - start - dropped
        digits += at - start
        if at == start and peek(text, at) == HASH:  # 1.#IND and 1.#QNAN, from Microsoft's C library
            return np.nan, skip_word(text, at)
    if digits == 0:
        return (np.nan, skip_word(text, at)) if spells(text, at, _NAN) else (NOT_A_NUMBER, at)
    if peek(text, at) | LOWER_CASE == _E:
        direction = -1 if peek(text, at + 1) == _MINUS else 1
        start = at + 1 + (peek(text, at + 1) == _MINUS or peek(text, at + 1) == _PLUS)
        at, power, _ = _digits(text, start, 0)
        exponent += direction * power
        if at == start or exponent > 290:
            return NOT_A_NUMBER, at
    if exponent >= 0:
        return sign * mantissa * _POWERS_OF_TEN[min(exponent, 308)], at
    return sign * mantissa / _POWERS_OF_TEN[min(-exponent, 308)], at


@helper
def field(text: np.ndarray, at: int) -> tuple[float, int]:
    """The next word of this line as a number, and where it ends. If it is none, where it begins."""
    start = skip_blanks(text, at)
    value, at = number(text, start)
    if value == NOT_A_NUMBER or (peek(text, at) > SPACE and peek(text, at) != HASH):
        return NOT_A_NUMBER, start
    return value, at


@helper
def point(text: np.ndarray, at: int, vertices: np.ndarray, row: int) -> tuple[bool, int]:
    """Fill a row with the next three fields. Return whether all are numbers, and where reading stopped."""
    for axis in range(3):
        vertices[row, axis], at = field(text, at)
        if vertices[row, axis] == NOT_A_NUMBER:
            return False, at
    return True, at


@helper
def _digits(text: np.ndarray, at: int, value: int) -> tuple[int, int, int]:
    """Append a run of digits to `value`. Also return how many did not fit in 64 bits."""
    dropped = 0
    while _ZERO <= peek(text, at) <= _NINE:
        if value < 10**17:
            value = value * 10 + peek(text, at) - _ZERO
        else:
            dropped += 1
        at += 1
    return at, value, dropped
