"""STEP and IGES, meshed by OpenCASCADE through cascadio, in millimetres."""

import os
import re
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.glb import Glb
from mrcnn.shapes.polygons import open_edges
from mrcnn.shapes.scenes import Body, merge
from mrcnn.shapes.step_text import count_faces, name_face, round_numbers, undefined_entity
from mrcnn.shapes.text import plain_text

Kind = Literal["step", "iges"]
COARSEST_TOLERANCE = 1 / 400  # a rough bound, past which a coarser mesh saves little time
ANGLE_TOLERANCE = 0.5
_MILLIMETRES = {"step": 1000, "iges": 1}  # in a unit of what cascadio returns
_COLOURED_MESSAGE = re.compile(rb"(?s)\x1b\[[\d;]*m.*?\x1b\[0m\s*")
_STDOUT_LOCK = threading.Lock()


class Meshed(NamedTuple):
    vertices: np.ndarray
    triangles: np.ndarray
    face_of: np.ndarray | None  # each triangle's face, in the order of the shells; unknown if a face was lost


def parse_step(data: bytes, resolution: int, name: str) -> Meshed:
    data = plain_text(data)
    if b"ISO-10303-21" not in data[:4096]:
        raise InputError("not a STEP file: it must begin with ISO-10303-21")
    if data.rfind(b"END-ISO-10303-21") < 0:
        raise InputError("truncated: END-ISO-10303-21 is missing")
    return _mesh_all_faces(data, "step", count_faces(data), resolution, name)


def parse_iges(data: bytes, resolution: int, name: str) -> Meshed:
    data = plain_text(data)
    if not re.search(rb"(?m)^.{72,80}G[ 0]*1\b", data):
        raise InputError("not an IGES file of 80 columns")
    if not re.search(rb"T[ 0]*1[\s\0\x1a]*\Z", data[-4096:]):
        raise InputError("truncated: its terminate line is missing")
    # Bounded surfaces, trimmed surfaces and faces, each on two lines of the directory.
    faces = len(re.findall(rb"(?m)^ {5}(?:143|144|510).{64}D", data)) // 2
    return _mesh_all_faces(data, "iges", faces, resolution, name)


def _mesh_all_faces(data: bytes, kind: Kind, n_faces: int, resolution: int, name: str) -> Meshed:
    # OpenCASCADE keeps an edge within a relative tolerance times half the part's longest side: here a
    # quarter of a cell, without measuring the part first.
    tolerance = min(1 / (2 * resolution), COARSEST_TOLERANCE)
    bodies = _mesh(data, kind, tolerance)
    if len(bodies) < n_faces and kind == "step":  # OpenCASCADE trips on noise in the last digits
        bodies = max(bodies, _mesh(round_numbers(data), kind, tolerance), key=len)
    if len(bodies) < n_faces:  # and on some tolerances
        bodies = max(bodies, _mesh(data, kind, tolerance / 3), key=len)
    if not bodies:
        raise InputError("holds no surface that OpenCASCADE can mesh")
    vertices, faces = merge(bodies)
    pitch = np.ptp(vertices, axis=0).max() / resolution
    if np.spacing(np.float32(max(np.abs(body.vertices).max() for body in bodies))) > pitch / 4:
        raise InputError("lies too far from its origin for OpenCASCADE's single precision; export it near the origin")
    if len(bodies) < n_faces:
        rim = _rim_of_gaps(np.concatenate([body.vertices[body.faces] for body in bodies]), pitch / 2)
        if len(rim):
            face = name_face(data, rim.reshape(-1, 3)) if kind == "step" else "a face"
            place = ", ".join(f"{value:.4g}" for value in _MILLIMETRES[kind] * rim[0, 0])
            raise InputError(f"OpenCASCADE cannot mesh {face}, near ({place}); export the part as a mesh")
        warnings.warn(f"{name}: only {len(bodies)} of {n_faces} faces were meshed, but they leave no gap", stacklevel=2)
    sizes = [len(body.faces) for body in bodies for _ in body.placements]
    face_of = np.arange(len(sizes)).repeat(sizes) if len(bodies) >= n_faces else None
    return Meshed(vertices * _MILLIMETRES[kind], faces, face_of)


def _mesh(data: bytes, kind: Kind, tolerance: float) -> list[Body]:
    """A body for each face that was meshed, however often it is placed, in the order of the shells."""
    try:
        import cascadio
    except ImportError as error:
        raise InputError(f"{kind.upper()} files need the step extra: pip install cascadio ({error})") from error
    with _diverted_stdout() as messages:
        glb = cascadio.load(data, kind, tolerance, ANGLE_TOLERANCE, tol_relative=True, merge_primitives=False)
    if b"Unresolved Reference" in messages:  # it would go on without the faces that need the entity
        raise InputError(f"damaged: {undefined_entity(data)} is used but not defined")
    if not glb and b"ERR" in messages:
        raise InputError("damaged: " + re.sub(r"\x1b\[[\d;]*m|\*", "", messages.decode("latin-1")).strip()[:200])
    return [body for body in Glb(glb).bodies() if len(body.faces)] if glb else []


@contextmanager
def _diverted_stdout() -> Iterator[bytearray]:
    """Collect what OpenCASCADE prints. It writes to the descriptor, past `sys.stdout`."""
    messages = bytearray()
    with _STDOUT_LOCK, tempfile.TemporaryFile() as file:
        stdout = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            yield messages
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        file.seek(0)
        messages += file.read()
    sys.stderr.write(_COLOURED_MESSAGE.sub(b"", messages).decode(errors="replace"))  # what other threads printed


def _rim_of_gaps(triangles: np.ndarray, width: float) -> np.ndarray:
    """The open edges around holes wider than `width`. Across a thinner one, an opposite edge is near."""
    from scipy.spatial import KDTree

    edges = open_edges(triangles)
    along = edges[:, 1] - edges[:, 0]
    steps = np.ceil(2 * np.linalg.norm(along, axis=1) / width).astype(int)
    edge = np.repeat(np.arange(len(edges)), steps)
    share = (np.arange(len(edge)) - (np.cumsum(steps) - steps)[edge] + 0.5) / steps[edge]
    pairs = KDTree(edges[edge, 0] + share[:, None] * along[edge]).query_pairs(width, output_type="ndarray")
    opposite = (along[edge[pairs[:, 0]]] * along[edge[pairs[:, 1]]]).sum(1) < 0
    return edges[np.unique(np.delete(edge, pairs[opposite].ravel()))]
