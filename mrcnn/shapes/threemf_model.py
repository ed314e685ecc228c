"""The XML of one 3MF model part, read as a stream.

An XML parser gets all but the vertices and triangles. They are nearly all of the text, so the
scanner reads each run of them, and the parser sees one marker in its place.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import IO
from xml.parsers import expat

import numpy as np

from mrcnn.compiled import kernel
from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_instances, check_triangles, check_vertices
from mrcnn.shapes.text import NOT_A_NUMBER, SPACE, number, peek, skip_blank_lines, spells

_CHUNK_BYTES = 2**20
_MILLIMETRES = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "inch": 25.4, "foot": 304.8, "meter": 1e3}
# By a word of their namespace: extensions that are read, or that leave the geometry as it is.
_KNOWN_EXTENSIONS = ("/core/", "/production/", "/material/", "/trianglesets/")
_UNREAD_GEOMETRY = ("beamlattice", "booleanshape", "displacementmesh", "levelset")
_ROW = re.compile(rb"</?(?:[\w.-]+:)?(?:vertex|triangle)[\s/>]")
_VERTEX, _TRIANGLE = tuple(b"vertex"), tuple(b"triangle")
_OPEN, _CLOSE, _SLASH, _COLON, _EQUALS, _V, _ONE, _X = b"<>/:=v1x"


@dataclass
class Object:
    """Lengths are in millimetres."""

    kind: str = "model"
    vertices: list[np.ndarray] = field(default_factory=list)
    triangles: list[np.ndarray] = field(default_factory=list)
    components: list[tuple[tuple[str, str], np.ndarray]] = field(default_factory=list)  # (part, id), 4 x 4
    metadata: dict[str, str] = field(default_factory=dict)
    unread: str = ""  # geometry of a kind that is not read


class ModelReader:
    """Gathers the objects of a package's parts by (part, id). A part's build has the id "build"."""

    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], Object] = {}
        self._counts = dict.fromkeys(("vertices", "triangles", "parts"), 0)

    def read(self, part: str, stream: IO[bytes]) -> None:
        self._part, self._object, self._unit = part, Object(), 1.0
        self._path: list[str] = []  # the open elements
        self._namespaces: dict[str, str] = {}
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartNamespaceDeclHandler = self._namespaces.__setitem__
        parser.StartElementHandler = self._start
        parser.EndElementHandler = lambda _: self._path.pop()
        parser.CharacterDataHandler = self._text
        self._runs: dict[int, np.ndarray] = {}
        pending, keys = b"", itertools.count()
        while chunk := pending + (fresh := stream.read(_CHUNK_BYTES)):
            end = chunk.rfind(b"<") if fresh and b"<" in fresh else len(chunk)  # the last tag may go on
            text, at, pending = np.frombuffer(chunk, np.uint8, end), 0, chunk[end:]
            rows = np.empty((end // len(b"<vertex") + 1, 3))
            while row := _ROW.search(chunk, at, end):
                stop, count = _read_run(text, row.start(), rows)
                self._runs[key := next(keys)] = rows[:count].copy()
                parser.Parse(chunk[at : row.start()] + b'<run key="%d"/>' % key)
                at = stop
            parser.Parse(chunk[at:end])
        parser.Parse(b"", True)

    def _start(self, tag: str, qualified: dict[str, str]) -> None:
        name = tag.rpartition(" ")[2]
        attributes = {key.rpartition(" ")[2]: value for key, value in qualified.items()}
        self._path.append(name)
        match self._path:
            case ["model"]:
                self._unit = _MILLIMETRES[attributes.get("unit", "millimeter")]
                for namespace in (self._namespaces.get(p, p) for p in attributes.get("requiredextensions", "").split()):
                    if not any(word in namespace for word in _KNOWN_EXTENSIONS):
                        raise InputError(f"needs the extension {namespace}; export it as a plain mesh")
            case ["model", "build"] | ["model", "resources", "object"]:
                key = (self._part, attributes.get("id", name))
                self._object = self.objects[key] = Object(attributes.get("type", "model"))
                check_instances(self._count("parts", 1))
            case ["model", "build", "item"] | [*_, "object", "components", "component"]:
                matrix = np.eye(4)
                if transform := attributes.get("transform", "").split():
                    matrix[:3] = np.array(transform, float).reshape(4, 3).T * [1, 1, 1, self._unit]
                self._object.components.append(((attributes.get("path", self._part), attributes["objectid"]), matrix))
                check_instances(self._count("parts", 1))
            case [*_, "object", "mesh", "vertices" | "triangles" as kind, "run"]:
                self._add_rows(kind, self._runs.pop(int(attributes["key"])))
            case [*_, "vertex"]:  # the scanner did not find it
                raise InputError("its model is not in UTF-8, which 3MF requires")
            case [*_, "run"]:
                self._runs.pop(int(attributes.get("key", -1)), None)
            case [*_, "object", "metadatagroup", "metadata"]:
                self._setting = attributes.get("name", "")
            case [_, _, "object", *_] if name in _UNREAD_GEOMETRY:
                self._object.unread = name

    def _text(self, text: str) -> None:
        if self._path[-3:] == ["object", "metadatagroup", "metadata"] and text.strip():
            self._object.metadata[self._setting] = text.strip()

    def _add_rows(self, kind: str, rows: np.ndarray) -> None:
        if not np.isfinite(rows).all() or (kind == "triangles" and np.abs(rows).max(initial=0) >= 2**31):
            raise InputError(f"damaged: one of its {kind} lacks a value, or has one that is not a number")
        if kind == "vertices":
            check_vertices(self._count(kind, len(rows)))
            self._object.vertices.append(rows * self._unit)
        else:
            check_triangles(self._count(kind, len(rows)))
            self._object.triangles.append(rows.astype(np.int32))

    def _count(self, kind: str, more: int) -> int:
        self._counts[kind] += more
        return self._counts[kind]


@kernel
def _read_run(text: np.ndarray, at: int, rows: np.ndarray) -> tuple[int, int]:
    """Read x, y, z or v1, v2, v3 of each vertex or triangle up to some other tag. Return its place and their count."""
    count = 0
    while peek(text, at) == _OPEN:
        is_closing = peek(text, at + 1) == _SLASH
        name = end = at + 1 + is_closing
        while peek(text, end) > SPACE and peek(text, end) != _SLASH and peek(text, end) != _CLOSE:
            end += 1
            name = end if peek(text, end - 1) == _COLON else name
        is_vertex = end - name == len(_VERTEX) and spells(text, name, _VERTEX)
        if not (is_vertex or (end - name == len(_TRIANGLE) and spells(text, name, _TRIANGLE))):
            break
        rows[count, 0] = rows[count, 1] = rows[count, 2] = NOT_A_NUMBER
        at = skip_blank_lines(text, end)
        while at < len(text) and peek(text, at) != _SLASH and peek(text, at) != _CLOSE:
            is_index = not is_vertex and peek(text, at) == _V
            column = peek(text, at + 1) - _ONE if is_index else peek(text, at) - _X if is_vertex else -1
            at = skip_blank_lines(text, at + 1 + is_index)
            is_wanted = 0 <= column < 3 and peek(text, at) == _EQUALS
            while at < len(text) and peek(text, at) != _EQUALS:
                at += 1
            at = skip_blank_lines(text, at + 1)
            quote, at = peek(text, at), at + 1
            if is_wanted:
                value, at = number(text, skip_blank_lines(text, at))
                at = skip_blank_lines(text, at)
                rows[count, column] = value if peek(text, at) == quote else NOT_A_NUMBER
            while at < len(text) and peek(text, at) != quote:
                at += 1
            at = skip_blank_lines(text, at + 1)
        at = skip_blank_lines(text, at + 1 + (peek(text, at) == _SLASH))
        count += not is_closing
    return min(at, len(text)), count
