"""What OpenCASCADE does not report about a STEP file, taken from its text."""

import re

import numpy as np

_FACES = (b"ADVANCED_FACE", b"FACE_SURFACE")
_LOOPS = (b"FACE_BOUND", b"FACE_OUTER_BOUND", b"EDGE_LOOP", b"POLY_LOOP", b"VERTEX_LOOP")
_TOPOLOGY = (*_FACES, *_LOOPS, b"ORIENTED_EDGE", b"EDGE_CURVE", b"VERTEX_POINT")
_REAL = re.compile(rb"-?\d+\.\d*(?:[Ee][-+]?\d+)?")
_METRES_PER_UNIT = (1e-3, 0.0254, 1, 1e-2, 0.3048, 1e-6)


def count_faces(data: bytes) -> int:
    return sum(len(re.findall(name + rb"\s*\(", data)) for name in _FACES)


def face_names(data: bytes) -> list[bytes]:
    """What each face is called, as in ADVANCED_FACE('name', …), in the order of the shells."""
    names = dict(re.findall(rb"(#\d+)\s*=\s*ADVANCED_FACE\s*\(\s*'([^']*)'", data))
    shells = re.findall(rb"(?:CLOSED|OPEN)_SHELL\s*\(\s*'[^']*'([^;]*)", data)
    return [names.get(face, b"") for shell in shells for face in _references(shell)]


def round_numbers(data: bytes) -> bytes:
    return _REAL.sub(lambda real: b"%.10f" % float(real[0]), data)


def undefined_entity(data: bytes) -> str:
    entities = _entities(data)
    missing = {name for _, arguments in entities.values() for name in _references(arguments)} - set(entities)
    return f"entity {min(missing).decode()}" if missing else "an entity"


def name_face(data: bytes, rim: np.ndarray) -> str:
    """The face whose corners lie nearest to the (n, 3) points around a hole, which are in metres."""
    from scipy.spatial import KDTree

    entities, tree = _entities(data), KDTree(rim)

    def corners(name: bytes) -> list[list[float]]:
        kind, arguments = entities.get(name, (b"", b""))
        if kind == b"CARTESIAN_POINT":
            return [[float(real) for real in _REAL.findall(arguments)]]
        return [point for child in _references(arguments) for point in corners(child)] if kind in _TOPOLOGY else []

    def distance(face: bytes) -> float:
        points = np.reshape(corners(face), (-1, 3))
        return min(tree.query(points * unit)[0].mean() for unit in _METRES_PER_UNIT) if len(points) else np.inf

    return f"face {min((name for name in entities if entities[name][0] in _FACES), key=distance).decode()}"


def _entities(data: bytes) -> dict[bytes, tuple[bytes, bytes]]:
    """Each entity's type and arguments, without strings and comments, by its name: #12."""
    code = re.sub(rb"(?s)'[^']*'|/\*.*?\*/", b"", data)
    return {name: (kind, arguments) for name, kind, arguments in re.findall(rb"(#\d+)\s*=\s*(\w*)([^;]*)", code)}


def _references(arguments: bytes) -> list[bytes]:
    return re.findall(rb"#\d+", arguments)
