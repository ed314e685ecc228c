"""PLY files, ASCII and binary, with any other elements and properties beside the ones read."""

import re
from typing import NamedTuple

import numpy as np

from mrcnn.compiled import helper, kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_triangles, check_vertices
from mrcnn.shapes.off import read_faces, read_vertices
from mrcnn.shapes.polygons import NO_FACES, Arrays, triangulate, unroll_strips, without_loose_edges
from mrcnn.shapes.text import NOT_A_NUMBER, fault, field, next_row, plain_text, skip_blanks, skip_word

_ASCII, _LITTLE_ENDIAN, _BIG_ENDIAN = range(3)
_ENCODINGS = {"ascii": _ASCII, "binary_little_endian": _LITTLE_ENDIAN, "binary_big_endian": _BIG_ENDIAN}
_C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_SIGNED, _FLOAT = b"if"
# What a property is read into: a column of the vertices, the corners, or nothing.
_CORNERS, _UNUSED = 3, 4
_COLUMNS = {"x": 0, "y": 1, "z": 2}
_SURFACES = ("face", "tristrips")
_CORNER_LISTS = ("vertex_indices", "vertex_index")


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[tuple[int, ...]]  # its use; kind and bytes of a value; the same of a list's length, or zeros


class Rows(NamedTuple):
    """Arrays for an element's values. Those that it has no use for are empty."""

    points: np.ndarray
    sizes: np.ndarray
    corners: np.ndarray


def parse_ply(data: bytes) -> Arrays:
    data = plain_text(data)
    encoding, elements, at = _read_header(data)
    vertices, polygons, strips = np.empty((0, 3)), (np.empty(0, np.int32),) * 2, NO_FACES
    counts = {element.name: element.rows for element in elements}
    for element in elements:
        if element.rows * len(element.properties) > len(data) - at:
            raise InputError(f"truncated: too short for the {element.rows:,} rows of its {element.name} element")
    check_triangles(counts.get("face") or counts.get("tristrips") or counts.get("vertex", 0))
    check_vertices(counts.get("vertex", 0))
    for element in (element for element in elements if element.rows and element.properties):
        at, (points, sizes, corners) = _read_element(data, at, encoding, element)
        if element.name == "vertex":
            vertices = points
        elif element.name == "face":
            polygons = without_loose_edges(sizes, corners[: sizes.sum()])
        elif element.name == "tristrips":
            strips = unroll_strips(np.insert(corners[: sizes.sum()], np.cumsum(sizes), -1))
    if re.search(rb"[\r\n]\s*[-+.\d]" if encoding == _ASCII else rb"[^\s\0]", data[at:]):
        raise InputError("it holds more rows than its header says")
    faces = triangulate(vertices, *polygons)
    return vertices, np.concatenate([faces, strips]) if len(strips) else faces


def _read_element(data: bytes, at: int, encoding: int, element: Element) -> tuple[int, Rows]:
    name, count, properties = element
    uses = [use for use, *_ in properties]
    has_points, has_corners = name == "vertex", name in _SURFACES
    if (has_points and not {0, 1, 2} <= set(uses)) or (has_corners and uses.count(_CORNERS) != 1):
        raise InputError(f"its {name} element has no {'x, y and z' if has_points else 'vertex_indices'}")
    index_bytes = [2 if encoding == _ASCII else size for use, _, size, *_ in properties if use == _CORNERS]
    corners = np.empty((len(data) - at) // index_bytes[0] + 1 if has_corners else 0, np.int32)
    rows = Rows(np.empty((count * has_points, 3)), np.empty(count * has_corners, np.int32), corners)

    # The usual layouts have faster ways. The walk through every value is for the rest, and finds any fault.
    text, done = np.frombuffer(data, np.uint8), 0
    if encoding != _ASCII:
        end, done = _copy_even_rows(data, at, ">" if encoding == _BIG_ENDIAN else "<", element, rows)
    elif uses[:3] == [0, 1, 2]:
        end, done = read_vertices(text, at, rows.points)
    elif name == "face" and uses[0] == _CORNERS:
        end, done = read_faces(text, at, 2**31, rows.sizes, rows.corners)
    if done < count:
        end, done = _walk_rows(text, at, encoding, np.array(properties, np.int64), count, *rows)
    if done < count:
        cause = f"{name} {done + 1} of {count} is incomplete or damaged"
        if encoding == _ASCII:
            raise fault(data, end, cause)
        raise InputError(f"truncated: {cause}" if end > len(data) else cause)
    return end, rows


def _copy_even_rows(data: bytes, at: int, order: str, element: Element, rows: Rows) -> tuple[int, int]:
    """Read binary rows as one array, if each list is as long in all of them as in the first."""
    fields, end = [], at
    for i, (_, kind, size, length_kind, length_size) in enumerate(element.properties):
        length = 1
        if length_size:
            length = int.from_bytes(data[end : end + length_size], "big" if order == ">" else "little")
            fields.append((f"length {i}", f"{order}{chr(length_kind)}{length_size}", 1))
        fields.append((f"values {i}", f"{order}{chr(kind)}{size}", length))
        end += length_size + length * size
    if (end := at + (end - at) * element.rows) > len(data):
        return at, 0
    table = np.frombuffer(data, [(name, kind, (length,)) for name, kind, length in fields], element.rows, at)
    if any(np.ptp(table[name]) for name, *_ in fields if name.startswith("length")):
        return at, 0
    for i, (use, *_) in enumerate(element.properties):
        values = table[f"values {i}"]
        if use == _CORNERS:
            rows.sizes[:], rows.corners[: values.size].reshape(values.shape)[:] = values.shape[1], values
        elif use != _UNUSED:
            rows.points[:, use] = values[:, 0]
    return end, element.rows


def _read_header(data: bytes) -> tuple[int, list[Element], int]:
    """The encoding, the elements, and where their rows begin."""
    if not re.match(rb"\s*ply\s", data, re.I):
        raise InputError("not a PLY file: it must begin with ply")
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n?|\n|\Z)", data)
    if not end:
        raise InputError("truncated: end_header is missing")
    encoding, elements = _ASCII, []
    for line in data[: end.start()].splitlines():
        try:
            match line.decode("latin-1").lower().split():  # comments may be in any encoding
                case ["format", name, *_]:
                    encoding = _ENCODINGS[name]
                case ["element", name, rows] if rows.isdigit():
                    elements.append(Element(name, int(rows), []))
                case ["property", "list", length, value, name]:
                    is_corners = elements[-1].name in _SURFACES and name in _CORNER_LISTS
                    elements[-1].properties.append((_CORNERS if is_corners else _UNUSED, *_type(value), *_type(length)))
                case ["property", value, name, *_]:
                    use = _COLUMNS.get(name, _UNUSED) if elements[-1].name == "vertex" else _UNUSED
                    elements[-1].properties.append((use, *_type(value), 0, 0))
                case ["element" | "property", *_]:
                    raise ValueError
        except (LookupError, TypeError, ValueError):
            raise InputError(f"its header has a line that is not PLY: {line.decode('latin-1')[:80]!r}") from None
    return encoding, elements, end.start(1) if encoding == _ASCII else end.end()


def _type(name: str) -> tuple[int, int]:
    dtype = np.dtype(_C_TYPES.get(name, name))  # numpy knows the other names: double, uint8, float32
    if dtype.kind not in "iuf" or dtype.itemsize > 8 or dtype == np.float16:
        raise ValueError
    return ord(dtype.kind), dtype.itemsize


@kernel
def _walk_rows(
    text: np.ndarray,
    at: int,
    encoding: int,
    layout: np.ndarray,
    rows: int,
    points: np.ndarray,
    sizes: np.ndarray,
    corners: np.ndarray,
) -> tuple[int, int]:
    """Return where reading stopped, and the number of whole rows."""
    filled = 0
    for row in range(rows):
        if encoding == _ASCII:
            at = next_row(text, at)
        for i in range(len(layout)):
            use, kind, size, length = layout[i, 0], layout[i, 1], layout[i, 2], 1.0
            if layout[i, 4]:
                length, at = _value(text, at, encoding, layout[i, 3], layout[i, 4])
                if not 0 <= length < 2**31:
                    return at, row
            if use == _CORNERS:
                sizes[row] = length
            for _ in range(int(length)):
                if use == _UNUSED:
                    start = skip_blanks(text, at) if encoding == _ASCII else at
                    at = skip_word(text, start) if encoding == _ASCII else start + size
                    if at == start or at > len(text):
                        return at, row
                    continue
                value, at = _value(text, at, encoding, kind, size)
                if value == NOT_A_NUMBER or (use == _CORNERS and not (abs(value) < 2**31 and value == int(value))):
                    return at, row
                if use == _CORNERS:
                    corners[filled] = value
                    filled += 1
                else:
                    points[row, use] = value
    return at, rows


@helper
def _value(text: np.ndarray, at: int, encoding: int, kind: int, size: int) -> tuple[float, int]:
    if encoding == _ASCII:
        return field(text, at)  # with all its digits, even if the header says float
    if at + size > len(text):
        return NOT_A_NUMBER, at + size
    bits = 0
    for i in range(size):
        bits = bits << 8 | text[np.uintp(at + (i if encoding == _BIG_ENDIAN else size - 1 - i))]
    if kind == _FLOAT:
        return float(np.int32(bits).view(np.float32) if size == 4 else np.int64(bits).view(np.float64)), at + size
    spare = 64 - 8 * size
    return float(bits << spare >> spare if kind == _SIGNED else bits), at + size
