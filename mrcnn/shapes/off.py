"""OFF files, one vertex or face a line."""

import re

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_triangles, check_vertices
from mrcnn.shapes.polygons import Arrays, triangulate
from mrcnn.shapes.text import fault, field, next_row, plain_text, point

_GAP = rb"(?:\s|#[^\r\n]*+)*+"
_COUNT = rb"(\d{1,18})(?![^\s#])"
_KEYWORD = rb"(?:(?:ST)?C?N?C?OFF)?"
_HEADER = re.compile(_GAP + _KEYWORD + _GAP + _COUNT + _GAP + _COUNT + rb"[ \t]*(\d{0,18})[^\r\n]*", re.I)


def parse_off(data: bytes) -> Arrays:
    data = plain_text(data)
    header = _HEADER.match(data)
    if not header:
        raise InputError("not an OFF file of text in three dimensions: it must begin with OFF and its counts")
    n_vertices, n_faces, n_edges = (int(count or 0) for count in header.groups())
    if 6 * n_vertices + 4 * n_faces > len(data) - header.end():
        raise InputError(f"truncated: too short for {n_vertices:,} vertices and {n_faces:,} faces")
    check_triangles(n_faces or n_vertices)
    check_vertices(n_vertices)
    vertices, sizes, corners = read_rows(data, header.end(), n_vertices, n_faces, may_list_edges=n_edges > 0)
    return vertices, triangulate(vertices, sizes, corners)


def read_rows(
    data: bytes, at: int, n_vertices: int, n_faces: int, may_list_edges: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices, the size of each face and all their corners, from the lines after the one that `at` is on."""
    text, vertices = np.frombuffer(data, np.uint8), np.empty((n_vertices, 3))
    at, done = _read_vertices(text, at, vertices)
    if done < n_vertices:
        raise fault(data, at, f"vertex {done + 1} of {n_vertices} is not three finite numbers")
    sizes = np.empty(n_faces, np.int32)
    corners = np.empty((len(data) - at) // 2 + 1, np.int32)  # an index takes two bytes or more
    at, done = _read_faces(text, at, n_vertices, sizes, corners)
    if done < n_faces:
        cause = f"face {done + 1} of {n_faces} is incomplete or has an index out of range"
        raise fault(data, at, f"{cause} (0 to {n_vertices - 1})")
    row = rb"(?:[-+.\d][^\s#]*[ \t]+){%d}[-+.\d]" % (2 if may_list_edges else 1)  # an edge is two numbers
    if extra := re.compile(rb"[^\r\n]*+" + _GAP + row).match(data, at):
        raise fault(data, extra.end() - 1, "there are more rows than the header says")
    return vertices, sizes, corners[: sizes.sum()]


@kernel
def _read_vertices(text: np.ndarray, at: int, vertices: np.ndarray) -> tuple[int, int]:
    for row in range(len(vertices)):
        complete, at = point(text, next_row(text, at), vertices, row)
        if not complete:
            return at, row
    return at, len(vertices)


@kernel
def _read_faces(text: np.ndarray, at: int, n_vertices: int, sizes: np.ndarray, corners: np.ndarray) -> tuple[int, int]:
    filled = 0
    for row in range(len(sizes)):
        start = next_row(text, at)
        size, at = field(text, start)
        if not (1 <= size < 2**31 and size == int(size)):
            return start, row
        sizes[row] = size
        for _ in range(int(size)):
            index, end = field(text, at)
            if not (0 <= index < n_vertices and index == int(index)):
                return at, row
            corners[filled] = index
            filled, at = filled + 1, end
    return at, len(sizes)
