"""The XML of 3MF model parts, read as a stream, since a tree takes many times the memory of the text."""

import re
from array import array
from collections import Counter
from typing import IO
from urllib.parse import unquote
from xml.parsers import expat

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_instances, check_triangles, check_vertices
from mrcnn.shapes.polygons import Arrays
from mrcnn.shapes.threemf_rows import scan_rows

_CHUNK, _LONGEST_ROW = 2**20, 2**12
_LIST = re.compile(rb"<(vertices|triangles)\s*>")
_MILLIMETRES = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "inch": 25.4, "foot": 304.8, "meter": 1e3}
# By a word of their namespace: extensions that are read, or that leave the geometry as it is.
_KNOWN_EXTENSIONS = ("/core/", "/production/", "/material/", "/trianglesets/")
_UNREAD_GEOMETRY = ("beamlattice", "booleanshape", "displacementmesh", "levelset")
_CURA_HELPERS = ("cura:infill_mesh", "cura:cutting_mesh", "cura:support_mesh", "cura:anti_overhang_mesh")


def part_name(name: str) -> str:
    return unquote(name).replace("\\", "/").lstrip("/").lower()


class Object:
    def __init__(self, kind: str = "model", unit: float = 1) -> None:
        self.is_material, self.unit = kind not in ("support", "solidsupport", "other"), unit
        self.coordinates, self.corners = array("d"), array("i")
        self.components: list[tuple[tuple[str, str], np.ndarray]] = []  # (part, id), and 4 x 4 in millimetres
        self.unread = ""  # geometry of a kind that is not read

    def mesh(self) -> Arrays:
        if self.unread:
            raise InputError(f"holds a {self.unread}, which is not read; export it as a plain mesh")
        return self.unit * np.asarray(self.coordinates).reshape(-1, 3), np.asarray(self.corners).reshape(-1, 3)


class ModelReader:
    """Gathers the objects of a package's parts by (part, id). A part's build has the id "build"."""

    def __init__(self) -> None:
        self.objects: dict[tuple[str, str], Object] = {}
        self._counts: Counter[str] = Counter()

    def read(self, part: str, stream: IO[bytes]) -> None:
        self._part, self._object, self._unit = part, Object(), 1.0
        self._root = self._setting = ""
        self._namespaces: dict[str, str] = {}
        self._parser = parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartNamespaceDeclHandler = self._namespaces.__setitem__
        parser.StartElementHandler, parser.CharacterDataHandler = self._start, self._text
        self._list, self._parsed, self._scanned_lines, waiting = "", 0, 0, b""
        while chunk := stream.read(_CHUNK):
            waiting = self._take(waiting + chunk)
            check_vertices(self._counts["vertex"])
            check_triangles(self._counts["triangle"])
            check_instances(sum(self._counts[name] for name in ("object", "component", "item")))
        self._parse(waiting, is_last=True)

    def _take(self, data: bytes) -> bytes:
        """Scan the lists of vertices and triangles, and parse the rest. Return what may be the start of a row."""
        at = 0
        while at < len(data):
            if self._list:
                at = self._scan(data, at)
                if len(data) - at < _LONGEST_ROW:
                    break
            tag = _LIST.search(data, at)
            self._list_at, end = -1, tag.end() if tag else len(data)
            self._parse(data[at:end])
            # The parser alone knows that this tag is in no comment, and in the core namespace.
            self._list = tag[1].decode() if tag and self._list_at == self._parsed - len(tag[0]) else ""
            at = end
        return data[at:]

    def _scan(self, data: bytes, at: int) -> int:
        values, end = scan_rows(data, at, self._list)
        if self._list == "vertices":
            self._object.coordinates.frombytes(values.tobytes())
        else:
            self._object.corners.frombytes(values.astype(np.intc).tobytes())
        self._counts["vertex" if self._list == "vertices" else "triangle"] += len(values)
        self._scanned_lines += data.count(b"\n", at, end)
        return end

    def _parse(self, data: bytes, is_last: bool = False) -> None:
        self._parsed += len(data)
        try:
            self._parser.Parse(data, is_last)
        except InputError:
            raise
        except (KeyError, ValueError, OverflowError) as error:
            raise InputError(f"damaged: a value in {self._place} is missing or not a number ({error})") from None
        except expat.ExpatError as error:
            raise InputError(f"damaged: {expat.ErrorString(error.code)} in {self._place}") from None

    @property
    def _place(self) -> str:
        return f"line {self._parser.CurrentLineNumber + self._scanned_lines} of {self._part}"

    def _start(self, tag: str, values: dict[str, str]) -> None:
        self._root = self._root or tag
        name, self._setting = tag.removeprefix(self._root[: -len("model")]), ""  # extensions keep their namespace
        self._counts[name] += 1
        match name:
            case "triangle":
                self._object.corners.fromlist([int(values["v1"]), int(values["v2"]), int(values["v3"])])
            case "vertex":
                self._object.coordinates.fromlist([float(values["x"]), float(values["y"]), float(values["z"])])
            case "vertices" | "triangles":
                self._list_at = self._parser.CurrentByteIndex
            case "model":
                self._unit = _MILLIMETRES[values.get("unit", "millimeter")]
                for prefix in values.get("requiredextensions", "").split():
                    namespace = self._namespaces.get(prefix, prefix)
                    if not any(word in namespace for word in _KNOWN_EXTENSIONS):
                        raise InputError(f"needs the extension {namespace}; export it as a plain mesh")
            case "object" | "build":
                self._object = Object(values.get("type", "model"), self._unit)
                self.objects[self._part, values.get("id", name)] = self._object
            case "component" | "item":
                matrix = np.eye(4)
                if transform := values.get("transform", "").split():
                    matrix[:3] = np.array(transform, float).reshape(4, 3).T * [1, 1, 1, self._unit]
                part = next((part_name(path) for key, path in values.items() if key.endswith(" path")), self._part)
                self._object.components.append(((part, values["objectid"]), matrix))
            case "metadata" if (self._part, "build") not in self.objects:
                self._setting = values.get("name", "")
            case _ if name.endswith(_UNREAD_GEOMETRY):
                self._object.unread = name.split()[-1]

    def _text(self, text: str) -> None:
        if self._setting in _CURA_HELPERS and text.strip().lower() == "true":
            self._object.is_material = False
