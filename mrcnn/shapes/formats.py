"""Formats other than OFF, through trimesh, with checks where it would return part of a shape."""

import codecs
import io
import json
import re
import zipfile
from importlib.util import find_spec
from typing import Any

import numpy as np
import trimesh

from mrcnn.errors import InputError
from mrcnn.shapes.polygons import triangulate

Arrays = tuple[np.ndarray, np.ndarray]
_NO_FACES = np.empty((0, 3), np.int32)


def parse_with_trimesh(data: bytes, file_format: str) -> Arrays:
    parse = {"stl": _stl, "obj": _obj, "ply": _ply, "glb": _glb, "3mf": _3mf, "xyz": _xyz, "step": _step, "stp": _step}
    try:
        return parse[file_format](data)
    except InputError:
        raise
    except Exception as error:  # trimesh raises whatever its parser trips on
        raise InputError(f"truncated, or not a valid {file_format.upper()} file ({error})") from error


def flatten(scene: trimesh.Scene) -> Arrays:
    """Every instance in the scene, in place. Points count only where there is no surface."""
    instances = [scene.graph[node] for node in scene.graph.nodes_geometry]
    placed: list[tuple[Any, Any]] = [(matrix, scene.geometry[name]) for matrix, name in instances]
    meshes = [pair for pair in placed if len(getattr(pair[1], "faces", ()))]
    clouds = [pair for pair in placed if isinstance(pair[1], trimesh.PointCloud)]
    vertices, faces, offset = [np.empty((0, 3))], [_NO_FACES], 0
    for matrix, body in meshes or clouds:
        own = np.asarray(getattr(body, "faces", _NO_FACES))
        if own.size and not 0 <= own.min() <= own.max() < len(body.vertices):
            raise InputError(f"a face has an index out of range (0 to {len(body.vertices) - 1})")
        mirrored = np.linalg.det(matrix) < 0
        faces.append((own[:, ::-1] if mirrored else own) + offset)
        vertices.append(np.asarray(body.vertices) @ matrix[:3, :3].T + matrix[:3, 3])
        offset += len(body.vertices)
    return np.concatenate(vertices), np.concatenate(faces)


def _load(data: bytes, file_format: str, **options: Any) -> trimesh.Scene:
    # Unprocessed, since trimesh's clean-up would drop the faces that hold a NaN.
    file = io.BytesIO(data)
    return trimesh.load_scene(file, file_format, process=False, skip_materials=True, **options)


def _text(data: bytes) -> str:
    return "\n".join(trimesh.util.decode_text(data).lstrip("\ufeff").splitlines())


def _stl(data: bytes) -> Arrays:
    expected = int.from_bytes(data[80:84], "little")
    padding = data[84 + 50 * expected :]
    if len(data) >= 84 + 50 * expected and len(padding) < 50:
        data = data[: 84 + 50 * expected]
    else:
        text = _text(data).lower()
        if "\0" in text.rstrip("\0"):
            raise InputError(f"truncated or damaged: its size does not fit {expected:,} triangles")
        if "endsolid" not in text or "solid" in text.rpartition("endsolid")[2].partition("\n")[2]:
            raise InputError("truncated, or not an STL file: endsolid is missing")
        # Names may hold the keywords that trimesh searches for.
        text = re.sub(r"(solid)[^\n]*", r"\1", text)
        data, expected = text.encode(), text.count("endloop")
    loaded = trimesh.exchange.stl.load_stl(io.BytesIO(data))
    bodies = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    vertices = np.concatenate([np.empty((0, 3)), *(body["vertices"] for body in bodies)])
    if len(vertices) != 3 * expected:
        raise InputError(f"{expected:,} facets need {3 * expected:,} vertices, not {len(vertices):,}")
    return vertices, np.arange(len(vertices)).reshape(-1, 3)


def _obj(data: bytes) -> Arrays:
    """trimesh fans concave faces, skips short ones and miscounts relative indices: redo faces."""
    points, polygons = [], []
    for line in re.sub(r"#.*|\\\n", " ", _text(data)).split("\n"):
        keyword, *fields = line.split() or [""]
        if keyword in ("v", "f") and len(fields) < 3:
            raise InputError(f"truncated or damaged at {line.strip()[:40]!r}")
        if keyword == "surf":
            raise InputError("holds NURBS surfaces; export it as a polygon mesh")
        if keyword == "v":
            points.append(f"v {' '.join(fields[:3])}\n")
        elif keyword == "f":
            indices = [int(field.partition("/")[0]) for field in fields]
            polygons.append([i + len(points) if i < 0 else i - 1 for i in indices])
    vertices, _ = flatten(_load("".join(points).encode(), "obj"))
    return vertices, _triangles(vertices, polygons)


def _ply(data: bytes) -> Arrays:
    head, _, body = data.removeprefix(codecs.BOM_UTF8).partition(b"end_header")
    head = re.sub(rb"(?m)^(comment|obj_info).*\n", b"", head)  # these may be in any encoding
    counts = {name: int(count) for name, count in re.findall(rb"element (\w+) (\d+)", head)}
    if b"format ascii" in head:
        rows = [row for row in body.splitlines() if row.strip()]
        if len(rows) != sum(counts.values()):
            raise InputError(f"truncated or damaged: {len(rows):,} rows, but its header says {sum(counts.values()):,}")
        if list(counts)[-1] == b"face" and counts[b"face"] and len(last := rows[-1].split()) <= int(last[0]):
            raise InputError("truncated within its last face")
        body = b"\n".join([b"", *rows, b""])
    file = io.BytesIO(head + b"end_header" + body)
    try:
        loaded = trimesh.exchange.ply.load_ply(file, fix_texture=False, skip_materials=True)
    except ValueError:  # trimesh reads a binary file only if all its faces have as many corners
        from meshio.ply import read

        file.seek(0)
        mesh = read(file)
        vertices, polygons = mesh.points, [face for block in mesh.cells for face in block.data]
    else:
        vertices, polygons = loaded["vertices"], []
        if counts.get(b"face"):
            face = loaded["metadata"]["_ply_raw"]["face"]
            polygons = face["data"][next(name for name in face["properties"] if name.startswith("vertex_ind"))]
            polygons = polygons["f1"] if polygons.dtype.names else polygons
    if (len(vertices), len(polygons)) != (counts[b"vertex"], counts.get(b"face", 0)):
        raise InputError("truncated: it holds fewer rows than its header says")
    if len(polygons) and min(map(len, polygons)) < 3:
        raise InputError("truncated or damaged: a face has fewer than three corners")
    vertices = np.asarray(vertices, np.float64)
    return vertices, _triangles(vertices, polygons)


def _glb(data: bytes) -> Arrays:
    tree = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    unread = [name for name in tree.get("extensionsRequired", ()) if re.search("draco|meshopt|instancing", name)]
    unread += [name for name in tree.get("extensionsUsed", ()) if "instancing" in name]
    unread += ["triangle fans" for mesh in tree.get("meshes", ()) for p in mesh["primitives"] if p.get("mode") == 6]
    if unread:
        raise InputError(f"uses {unread[0]}; export it as plain, uncompressed triangles")
    return flatten(_load(data, "glb"))


def _3mf(data: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        text = b"".join(archive.read(name) for name in archive.namelist() if name.lower().endswith(".model"))
    defined = re.findall(rb"""<(?:\w+:)?object\s[^>]*?\bid=["'](\w+)""", text)
    if missing := set(re.findall(rb"""objectid=["'](\w+)""", text)) - set(defined):
        raise InputError(f"damaged: object {min(missing).decode()} is used but not defined")
    return flatten(_load(data, "3mf"))


def _triangles(vertices: np.ndarray, polygons: Any) -> np.ndarray:
    if not len(polygons):
        return _NO_FACES
    corners = polygons.ravel() if getattr(polygons, "ndim", 1) == 2 else np.concatenate(polygons)
    return triangulate(vertices, np.fromiter(map(len, polygons), int), corners.astype(np.int64))


def _xyz(data: bytes) -> Arrays:
    text = re.sub("(#|//).*", "", _text(data)).strip()
    if re.search(r"\d,\d+[ \t;]+[-+\d]", text):
        raise InputError("uses decimal commas; save it with decimal points")
    if re.search(r"(?m)^([^,;\n]*[,;]){0,2}[ \t]*[,;]", text):
        raise InputError("a row has an empty coordinate")
    rows = re.sub("[,;]", " ", text).splitlines()
    has_header = re.match(r"\W*x\b|\d+\s*$", rows[0], re.I) is not None  # column names, or a count
    return np.loadtxt(rows[has_header:], usecols=(0, 1, 2), ndmin=2), _NO_FACES


def _step(data: bytes) -> Arrays:
    if not find_spec("cascadio"):
        raise InputError("STEP files need the step extra: pip install cascadio")
    if b"END-ISO-10303-21" not in data:
        raise InputError("truncated, or not a STEP file: END-ISO-10303-21 is missing")
    entities = re.sub(rb"(?s)'[^']*'|/\*.*?\*/", b"", data)  # without strings and comments
    if missing := set(re.findall(rb"#\d+", entities)) - set(re.findall(rb"(#\d+)\s*=", entities)):
        raise InputError(f"damaged: entity {min(missing).decode()} is used but not defined")
    vertices, faces = flatten(_load(data, "step", tol_linear=1e-3, tol_angular=0.1, tol_relative=True))
    return vertices * 1000, faces  # cascadio gives metres; STEP's customary unit is the millimetre
