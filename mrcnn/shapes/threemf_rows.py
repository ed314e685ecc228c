"""The long lists of a 3MF mesh, scanned without the XML parser, which calls back into Python for each row.

Only a row that is plain beyond doubt is taken. Scanning stops at any other, and the parser goes on from there.
"""

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.shapes.text import NOT_A_NUMBER, number, peek, skip_blank_lines

# For each list: how a row begins, and the attributes of its three values, as one integer each.
_ROWS = {
    name: (np.frombuffer(start, np.uint8), np.array([int.from_bytes(key, "big") for key in keys]))
    for name, start, keys in (
        ("vertices", b"<vertex", b"x y z".split()),
        ("triangles", b"<triangle", b"v1 v2 v3".split()),
    )
}
_SHORTEST_ROW = len('<vertex x="0" y="0" z="0"/>')
_EQUALS, _QUOTE, _SLASH, _OPEN, _CLOSE, _SPACE = b'="/<> '
_XMLNS = int.from_bytes(b"xmlns", "big")


def scan_rows(data: bytes, at: int, name: str) -> tuple[np.ndarray, int]:
    """The (n, 3) values of the rows of the list `name` that begin at `at`, and where they end."""
    values = np.empty(((len(data) - at) // _SHORTEST_ROW + 1, 3))
    count, at = _scan(np.frombuffer(data, np.uint8), at, *_ROWS[name], name == "triangles", values)
    return values[:count], at


@kernel
def _scan(
    text: np.ndarray, at: int, start: np.ndarray, keys: np.ndarray, are_indices: bool, values: np.ndarray
) -> tuple[int, int]:
    count = 0
    while True:
        end = _row(text, skip_blank_lines(text, at), start, keys, values[count])
        if end == 0:
            return count, at
        for value in values[count]:
            if are_indices and not (0 <= value < 2**31 and value == int(value)):
                return count, at
        count, at = count + 1, end


@helper
def _row(text: np.ndarray, at: int, start: np.ndarray, keys: np.ndarray, values: np.ndarray) -> int:
    """Fill in one row's values. Return where it ends, or 0 if it is not plain."""
    for byte in start:
        if peek(text, at) != byte:
            return 0
        at += 1
    found = 0
    while peek(text, at) <= _SPACE:
        key, at = 0, skip_blank_lines(text, at)
        if peek(text, at) == _SLASH:
            break
        while peek(text, at) != _EQUALS:
            key = key << 8 | peek(text, at)
            if peek(text, at) <= _SPACE or peek(text, at) == _CLOSE or key == _XMLNS:
                return 0
            at += 1
        if peek(text, at + 1) != _QUOTE:
            return 0
        at += 2
        column = 0 if key == keys[0] else 1 if key == keys[1] else 2 if key == keys[2] else -1
        if column >= 0:
            values[column], at = number(text, at)
            if not abs(values[column]) < NOT_A_NUMBER or peek(text, at) != _QUOTE or found >> column & 1:
                return 0
            found |= 1 << column
        while peek(text, at) != _QUOTE:  # a colour or a slicer's paint
            if at >= len(text) or peek(text, at) == _OPEN:
                return 0
            at += 1
        at += 1
    return at + 2 if found == 7 and peek(text, at) == _SLASH and peek(text, at + 1) == _CLOSE else 0
