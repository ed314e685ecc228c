"""Wavefront OBJ files: their vertices and faces. assimp is several times slower, in single precision."""

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import MAX_TRIANGLES, check_triangles
from mrcnn.shapes.polygons import Arrays, open_edges, triangulate, without_loose_edges
from mrcnn.shapes.text import (
    BACKSLASH,
    HASH,
    SPACE,
    fault,
    next_row,
    number,
    peek,
    plain_text,
    point,
    skip_blank_lines,
    skip_blanks,
    spells,
)

_V, _F, _SLASH = b"vf/"
_SURF = tuple(b"surf")
_DONE, _BAD_VERTEX, _BAD_FACE, _NURBS = range(4)
_CAUSES = {
    _BAD_VERTEX: "a vertex is not three finite numbers",
    _BAD_FACE: "a face is incomplete or has an index out of range",
    _NURBS: "NURBS surfaces are not read; export a polygon mesh",
}


def parse_obj(data: bytes) -> Arrays:
    data = plain_text(data)
    if len(data) > MAX_TRIANGLES:  # only then is it worth a pass to count first
        check_triangles(data.count(b"\nf ") or data.count(b"\nv "))
    # Room for the shortest rows that there can be. Pages that stay untouched cost no memory.
    vertices = np.empty((len(data) // len(b"v 0 0 0") + 1, 3))
    sizes, corners = np.empty((2, len(data) // 2 + 1), np.int32)
    outcome, at, n_vertices, n_faces = _read_rows(np.frombuffer(data, np.uint8), vertices, sizes, corners)
    if outcome != _DONE:
        raise fault(data, at, _CAUSES[outcome])
    vertices, sizes = vertices[:n_vertices], sizes[:n_faces]
    corners = corners[: sizes.sum()]
    if len(corners) and corners.max() >= n_vertices:
        raise InputError(f"a face has the index {corners.max() + 1}, out of range (1 to {n_vertices})")
    faces = triangulate(vertices, *without_loose_edges(sizes, corners))
    # A short last face with no line end is a cut, unless the surface is closed without it.
    if n_faces and sizes[-1] < 3 and data[-1] > SPACE and len(open_edges(vertices[faces])):
        raise InputError("truncated within its last face")
    return vertices, faces


@kernel
def _read_rows(
    text: np.ndarray, vertices: np.ndarray, sizes: np.ndarray, corners: np.ndarray
) -> tuple[int, int, int, int]:
    """Return the outcome, where reading stopped, and the numbers of vertices and faces."""
    at = skip_blank_lines(text, 0)
    n_vertices = n_faces = n_corners = 0
    while at < len(text):
        keyword = peek(text, at) if peek(text, at + 1) <= SPACE else 0
        if keyword == _V:
            complete, at = point(text, at + 1, vertices, n_vertices)
            if not complete:
                return _BAD_VERTEX, at, n_vertices, n_faces
            n_vertices += 1
        elif keyword == _F:
            at, first = skip_blanks(text, at + 1), n_corners
            while peek(text, at) > SPACE and peek(text, at) != HASH:
                index, end = number(text, at)
                index += n_vertices if index < 0 else -1  # from 1, or backwards from the latest vertex
                is_alone = peek(text, end) <= SPACE or peek(text, end) in (_SLASH, BACKSLASH, HASH)
                if not (is_alone and 0 <= index < 2**31 and index == int(index)):
                    return _BAD_FACE, at, n_vertices, n_faces
                corners[n_corners] = index
                while peek(text, end) > SPACE and peek(text, end) != BACKSLASH and peek(text, end) != HASH:
                    end += 1  # its texture and normal
                at, n_corners = skip_blanks(text, end), n_corners + 1
            sizes[n_faces] = n_corners - first
            n_faces += 1
        elif spells(text, at, _SURF) and peek(text, at + len(_SURF)) <= SPACE:
            return _NURBS, at, n_vertices, n_faces
        at = next_row(text, at)
    return _DONE, at, n_vertices, n_faces
