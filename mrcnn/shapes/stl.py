"""STL files, binary and ASCII. pyvista-stl is no faster, and misreads cut files and decimal commas in silence."""

import re

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import MAX_TRIANGLES
from mrcnn.shapes.polygons import Arrays, open_edges, triangulate
from mrcnn.shapes.text import LOWER_CASE, ends_line, fault, peek, plain_text, point, skip_blank_lines, spells

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", 9), ("colour", "<u2")])
_V, _S = b"vs"
_EACH_BYTE = 0x0101_0101_0101_0101
_VERTEX, _SOLID, _FACET_NORMAL = tuple(b"vertex"), tuple(b"solid"), tuple(b"facet normal")


def parse_stl(data: bytes) -> Arrays:
    count = int.from_bytes(data[80:_HEADER_BYTES], "little")
    # Binary files may begin with "solid" too, and text may hold zero bytes, as UTF-16 does.
    is_text = b"vertex" in data[80:4096].replace(b"\0", b"").lower() or b"\0" not in data[:_HEADER_BYTES]
    if is_text and len(data) != _HEADER_BYTES + count * _FACET.itemsize:
        return _parse_text(plain_text(data))
    return _parse_binary(data, count)


def _parse_binary(data: bytes, count: int) -> Arrays:
    stored, odd_bytes = divmod(len(data) - _HEADER_BYTES, _FACET.itemsize)
    if stored < count <= MAX_TRIANGLES:
        raise InputError(f"truncated: it holds {max(stored, 0):,} of its {count:,} triangles")
    is_padded = stored >= count and not data[_HEADER_BYTES + count * _FACET.itemsize :].strip(b"\0\x1a \r\n")
    if stored != count and not is_padded:
        if odd_bytes:
            raise InputError(f"damaged, or not an STL file: its size does not fit {count:,} triangles")
        count = stored  # writers that stream never come back to set the count
    vertices = np.frombuffer(data, _FACET, count, _HEADER_BYTES)["corners"].astype(np.float64).reshape(-1, 3)
    return vertices, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)


def _parse_text(data: bytes) -> Arrays:
    room = len(data) // len(b"vertex 0 0 0") + 1  # pages that stay untouched cost no memory
    vertices, sizes = np.empty((room, 3)), np.empty(room, np.int32)
    text, words = np.frombuffer(data, np.uint8), np.frombuffer(data, np.int64, len(data) // 8)
    complete, at, n_vertices, n_facets = _read_facets(text, words, vertices, sizes)
    if not complete:
        raise fault(data, at, f"facet {n_facets + 1} needs three vertices of three finite numbers")
    vertices = vertices[:n_vertices]
    faces = triangulate(vertices, sizes[:n_facets], np.arange(n_vertices, dtype=np.int32))
    tail = data[at:].lower()
    markers = re.findall(rb"(end[\W_]*)?solid[^\r\n]*", tail)
    if not markers and not n_facets:
        raise InputError("not an STL file: it has neither solid nor facet")
    if markers:
        is_whole = bool(markers[-1])
    else:  # some writers leave endsolid out, which only a closed surface tells from a cut
        is_whole = tail.rstrip(b"\0\x1a \t\r\n").endswith(b"endfacet") and not len(open_edges(vertices[faces]))
    if not is_whole:
        raise InputError("truncated: endsolid is missing")
    return vertices, faces


@helper
def _next_v_or_s(text: np.ndarray, words: np.ndarray, at: int) -> int:
    """`words` is the same text, so that a normal can be passed eight bytes at a time."""
    while at < len(text) and peek(text, at) | LOWER_CASE != _V and peek(text, at) | LOWER_CASE != _S:
        at += 1
        while at & 7 == 0 and at >> 3 < len(words):
            lower = words[np.uintp(at >> 3)] | LOWER_CASE * _EACH_BYTE
            v, s = lower ^ _V * _EACH_BYTE, lower ^ _S * _EACH_BYTE
            if ((v - _EACH_BYTE) & ~v | (s - _EACH_BYTE) & ~s) >> 7 & _EACH_BYTE:  # only a zero byte borrows
                break
            at += 8
    return at


@kernel
def _read_facets(
    text: np.ndarray, words: np.ndarray, vertices: np.ndarray, sizes: np.ndarray
) -> tuple[bool, int, int, int]:
    """A facet is a run of vertices. What stands between runs varies by writer, and is not needed.

    Return whether all are complete, where the last ends or the fault is, and the two counts.
    """
    at = end = n_vertices = n_facets = 0
    while at < len(text):
        at = _next_v_or_s(text, words, at)
        if spells(text, at, _VERTEX):
            first = n_vertices
            while spells(text, at, _VERTEX):
                complete, end = point(text, at + len(_VERTEX), vertices, n_vertices)
                if not complete:
                    return False, end, n_vertices, n_facets
                at, n_vertices = skip_blank_lines(text, end), n_vertices + 1
            if n_vertices - first < 3:
                return False, at, n_vertices, n_facets
            sizes[n_facets] = n_vertices - first
            n_facets += 1
        elif spells(text, at, _SOLID):  # its name may hold "vertex"
            while not ends_line(text, at) and not spells(text, at, _FACET_NORMAL):
                at += 1
        else:
            at += 1
    return True, end, n_vertices, n_facets
