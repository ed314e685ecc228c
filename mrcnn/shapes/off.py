"""A compiled OFF reader. Compiled code checks no bounds, so every loop here stops at the end."""

import codecs
import re

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.errors import InputError
from mrcnn.shapes.polygons import triangulate

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_COUNT = rb"(\d{1,18})(?![^\s#])"
_HEADER = re.compile(_GAP + rb"(?:ST)?C?N?OFF" + _GAP + _COUNT + _GAP + _COUNT + rb"[ \t]*(\d{0,18})[^\r\n]*", re.I)
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _DOT, _ZERO, _NINE, _E = b"\t\n\r #+-.09e"
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


def parse_off(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 3) float64 vertices and (m, 3) int32 triangles."""
    data = data.removeprefix(codecs.BOM_UTF8)
    header = _HEADER.match(data)
    if not header:
        raise InputError("not an ASCII or UTF-8 OFF file: it must begin with OFF and its counts")
    n_vertices, n_faces, n_edges = (int(count or 0) for count in header.groups())
    if 6 * n_vertices + 8 * n_faces > len(data) - header.end():
        raise InputError(f"truncated: too short for {n_vertices} vertices and {n_faces} faces")

    text = np.frombuffer(data, np.uint8)
    vertices = np.empty((n_vertices, 3))
    at, done = _read_vertices(text, header.end(), vertices)
    if done < n_vertices:
        raise _fault(data, at, f"vertex {done + 1} of {n_vertices} is not three finite numbers")
    sizes = np.empty(n_faces, np.int32)
    corners = np.empty((len(data) - at) // 2 + 1, np.int32)  # an index takes two bytes or more
    at, done = _read_faces(text, at, n_vertices, sizes, corners)
    if done < n_faces:
        cause = f"face {done + 1} of {n_faces} is incomplete or has an index out of range"
        raise _fault(data, at, f"{cause} (0 to {n_vertices - 1})")
    # Some writers list the edges after the faces; any other row means that a count is too low.
    if re.match(rb"\d+[ \t]+\d" + (rb"+[ \t]+\d" if n_edges else b""), data[at : at + 80]):
        raise _fault(data, at, f"there are more rows than the {n_faces} faces of the header")
    return vertices, triangulate(vertices, sizes, corners[: sizes.sum()])


def _fault(data: bytes, at: int, cause: str) -> InputError:
    if at >= len(data):
        return InputError(f"truncated: {cause}")
    return InputError(f"line {len(data[: at + 1].splitlines())}: {cause}")


@helper
def _peek(text: np.ndarray, at: int) -> int:
    return text[np.uintp(at)] if at < len(text) else _LF


@helper
def _next_row(text: np.ndarray, at: int) -> int:
    """Skip the rest of this line (colours, normals), then blank lines and comments."""
    while True:
        while _peek(text, at) != _LF and _peek(text, at) != _CR:
            at += 1
        while at < len(text) and _peek(text, at) <= _SPACE:
            at += 1
        if _peek(text, at) != _HASH:
            return at


@helper
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """Read the next number on this line, or NaN, and return where it ends."""
    while _peek(text, at) == _SPACE or _peek(text, at) == _TAB:
        at += 1
    sign = -1.0 if _peek(text, at) == _MINUS else 1.0
    at += _peek(text, at) == _MINUS or _peek(text, at) == _PLUS
    mantissa = exponent = digits = fractional = 0
    while True:
        byte = _peek(text, at)
        if _ZERO <= byte <= _NINE:
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + byte - _ZERO
                exponent -= fractional
            else:
                exponent += 1 - fractional
        elif byte == _DOT and not fractional:
            fractional = 1
        else:
            break
        at += 1
    if byte | 32 == _E:
        at += 1
        direction = -1 if _peek(text, at) == _MINUS else 1
        at += _peek(text, at) == _MINUS or _peek(text, at) == _PLUS
        start, power = at, 0
        while _ZERO <= _peek(text, at) <= _NINE:
            power = min(power * 10 + _peek(text, at) - _ZERO, 9999)
            at += 1
        exponent += direction * power
        digits *= at > start
        byte = _peek(text, at)
    if digits == 0 or exponent > 290 or (byte > _SPACE and byte != _HASH):
        return np.nan, at
    if exponent >= 0:
        return sign * mantissa * _POWERS_OF_TEN[exponent], at
    return sign * mantissa / _POWERS_OF_TEN[min(-exponent, 308)], at


@kernel
def _read_vertices(text: np.ndarray, at: int, vertices: np.ndarray) -> tuple[int, int]:
    for row in range(len(vertices)):
        at = _next_row(text, at)
        for axis in range(3):
            vertices[row, axis], at = _number(text, at)
            if np.isnan(vertices[row, axis]):
                return at, row
    return at, len(vertices)


@kernel
def _read_faces(text: np.ndarray, at: int, n_vertices: int, sizes: np.ndarray, corners: np.ndarray) -> tuple[int, int]:
    filled = 0
    for row in range(len(sizes)):
        size, at = _number(text, _next_row(text, at))
        if not (1 <= size <= len(corners) - filled and size == int(size)):
            return at, row
        sizes[row] = size
        for _ in range(int(size)):
            index, at = _number(text, at)
            if not (0 <= index < n_vertices and index == int(index)):
                return at, row
            corners[filled] = index
            filled += 1
    return _next_row(text, at), len(sizes)
