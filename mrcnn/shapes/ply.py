"""PLY files, through plyfile."""

import io
import re
import tempfile
import warnings
from contextlib import suppress
from typing import IO

import numpy as np
from plyfile import PlyData, PlyElement, PlyElementParseError, PlyHeaderParseError

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_triangles, check_vertices
from mrcnn.shapes.off import read_rows
from mrcnn.shapes.polygons import NO_FACES, Arrays, triangulate, unroll_strips, without_loose_edges
from mrcnn.shapes.text import plain_text
from mrcnn.storage import writing

_CORNER_LISTS = ("vertex_indices", "vertex_index")
_LIKE_OFF = re.compile(
    r"element vertex \d+\nproperty \w+ x\nproperty \w+ y\nproperty \w+ z\n(property .*\n)*"
    r"(element face \d+\nproperty list \w+ \w+ vertex_ind(ices|ex)\n(property .*\n)*)?"
)
warnings.filterwarnings("ignore", "loadtxt: input contained no data", module="plyfile")  # an empty list is valid


def parse_ply(data: bytes) -> Arrays:
    data = plain_text(data)
    encoding, layout, start = _read_header(data)
    counts = {name: int(rows) for name, rows in re.findall(r"element (\S+) (\d+)", layout)}
    if sum(counts.values()) > len(data) - start:
        raise InputError(f"truncated: too short for its {sum(counts.values()):,} rows")
    check_triangles(counts.get("face") or counts.get("vertex", 0))
    check_vertices(max(counts.values(), default=0))
    if encoding == "ascii" and _LIKE_OFF.fullmatch(layout):  # plyfile is a hundred times slower on text
        vertices, sizes, corners = read_rows(data, start - 1, counts["vertex"], counts.get("face", 0))
        return vertices, triangulate(vertices, *without_loose_edges(sizes, corners))
    header = f"ply\nformat {encoding} 1.0\n{layout}end_header\n"
    ply = (_read_text if encoding == "ascii" else _read_binary)(header, memoryview(data)[start:])
    if "vertex" not in ply or not all(axis in ply["vertex"] for axis in "xyz"):
        raise InputError("it has no vertices with x, y and z")
    vertices = np.stack([ply["vertex"][axis] for axis in "xyz"], axis=1, dtype=np.float64)
    faces = triangulate(vertices, *without_loose_edges(*_polygons(ply["face"]))) if "face" in ply else NO_FACES
    if "tristrips" in ply:
        sizes, corners = _polygons(ply["tristrips"])
        faces = np.concatenate([faces, unroll_strips(np.insert(corners, np.cumsum(sizes), -1))])
    return vertices, faces


def _read_header(data: bytes) -> tuple[str, str, int]:
    """The encoding, the elements that hold anything, as plain lines, and where their rows begin."""
    if not re.match(rb"\s*ply\s", data, re.I):
        raise InputError("not a PLY file: it must begin with ply")
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n?|\n|\Z)", data)
    if not end:
        raise InputError("truncated: end_header is missing")
    lines = [b" ".join(line.split()).decode("latin-1") for line in data[: end.start()].lower().splitlines()]
    encoding = next((line.split()[1] for line in lines if line.startswith("format ")), "ascii")
    # plyfile refuses comments that are not in ASCII.
    layout = "".join(f"{line}\n" for line in lines if line.startswith(("element ", "property ")))
    return encoding, re.sub(r"element \S+ (0\n(property .*\n)*|\d+\n(?!property))", "", layout), end.end()


def _read_text(header: str, body: memoryview) -> PlyData:
    header = re.sub(r"property float(32)? ", "property double ", header)  # keeps all the digits of map coordinates
    rows = filter(bytes.strip, bytes(body).splitlines())
    return _read_all(io.StringIO(header + b"\n".join(rows).decode("latin-1")), {})


def _read_binary(header: str, body: memoryview) -> PlyData:
    """plyfile is fast only on a file that it can map, and if it is told the length of every list."""
    with writing(tempfile.gettempdir(), "set TMPDIR to another"), tempfile.TemporaryFile() as file:
        file.writelines([header.encode(), body])
        for corners in (3, 4):
            with suppress(InputError):
                return _read_all(file, dict.fromkeys(_CORNER_LISTS, corners) | {"texcoord": 2 * corners})
        return _read_all(file, {})


def _read_all(stream: IO, list_lengths: dict[str, int]) -> PlyData:
    stream.seek(0)
    try:
        ply = PlyData.read(stream, mmap="r", known_list_len={"face": list_lengths})
    except PlyHeaderParseError as error:
        raise InputError(f"its header is not PLY: {error.message}") from None
    except PlyElementParseError as error:
        is_cut = error.message.startswith("early end") and not stream.read(1)
        raise InputError(f"{'truncated' if is_cut else 'damaged'}: {error}") from None
    if stream.read().strip("\0\x1a \t\n" if ply.text else b"\0\x1a \t\r\n"):
        raise InputError("it holds more rows than its header says")
    return ply


def _polygons(element: PlyElement) -> tuple[np.ndarray, np.ndarray]:
    """The size of each, and all their corners."""
    lists = next((element[name] for name in _CORNER_LISTS if name in element), None)
    if lists is None:
        raise InputError(f"its {element.name} element has no vertex_indices")
    if lists.ndim == 2:
        return np.full(len(lists), lists.shape[1], np.int32), lists.astype(np.int32).ravel()
    return np.fromiter(map(len, lists), np.int32), np.concatenate(lists).astype(np.int32)
