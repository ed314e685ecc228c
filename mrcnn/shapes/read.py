"""Any supported source as plain arrays."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.files import FORMATS, ShapeFile
from mrcnn.shapes.off import parse_off

MAX_TRIANGLES = 50_000_000
UP_AXES = ("auto", "x", "y", "z")
# Right-handed turns that bring the named axis to +z, as (source axis of each column, signs).
_TURNS = {"x": ([2, 1, 0], [-1, 1, 1]), "y": ([0, 2, 1], [1, -1, 1])}


class Shape(NamedTuple):
    vertices: np.ndarray  # (n, 3) float64
    faces: np.ndarray  # (m, 3) int32; none for a point cloud


def as_source(source: Any) -> Any:
    """Paths become ShapeFiles; shapes in memory stay as they are."""
    return ShapeFile(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source


def describe(source: Any) -> str:
    return str(source) if isinstance(source, ShapeFile) else f"<{type(source).__name__}>"


def read_shape(source: Any, up: str = "z") -> Shape:
    """Read a file, a trimesh object or (n, 3) points, turned so that the axis `up` becomes z."""
    source = as_source(source)
    if up == "auto":
        up = "y" if isinstance(source, ShapeFile) and source.format == "glb" else "z"
    vertices, faces = _read_file(source) if isinstance(source, ShapeFile) else _arrays(source)
    if vertices.size == 0:
        raise InputError("holds no geometry")
    if vertices.ndim != 2 or vertices.shape[1] != 3:
        raise InputError(f"points must have the shape (n, 3), not {vertices.shape}")
    if (count := len(faces) or len(vertices)) > MAX_TRIANGLES:
        raise InputError(f"{count:,} triangles or points is over the limit of {MAX_TRIANGLES:,}")
    if len(faces) and (faces.ndim != 2 or faces.shape[1] != 3):
        raise InputError(f"faces must have the shape (n, 3), not {faces.shape}")
    if len(faces) and (faces.min() < 0 or faces.max() >= len(vertices)):
        raise InputError(f"a face has an index out of range (0 to {len(vertices) - 1})")
    if up != "z":
        columns, signs = _TURNS[up]
        vertices = vertices[:, columns] * signs
    return Shape(np.require(vertices, np.float64, ["C", "W"]), np.require(faces.reshape(-1, 3), np.int32, ["C", "W"]))


def sample_points(shape: Shape, count: int) -> Shape:
    """A cloud spread evenly by area over the surface, the same every time."""
    import trimesh

    points = trimesh.sample.sample_surface(trimesh.Trimesh(*shape, process=False), count, seed=0)[0]
    return Shape(np.array(points), shape.faces[:0])


def _read_file(file: ShapeFile) -> tuple[np.ndarray, np.ndarray]:
    if not file.member and file.path.is_dir():
        raise InputError("is a folder, not a shape file")
    if file.format not in FORMATS:
        raise InputError(f"unknown format; save it as one of {', '.join(FORMATS)}")
    data = file.read()
    if file.format == "off":
        return parse_off(data)
    from mrcnn.shapes.formats import parse_with_trimesh  # OFF users do not wait for trimesh

    return parse_with_trimesh(data, file.format)


def _arrays(source: Any) -> tuple[np.ndarray, np.ndarray]:
    if hasattr(source, "graph"):
        from mrcnn.shapes.formats import flatten

        return flatten(source)
    try:
        vertices = np.asarray(getattr(source, "vertices", source), np.float64)
    except (TypeError, ValueError):
        raise InputError("expected a path, a trimesh object or an (n, 3) array") from None
    return vertices, np.asarray(getattr(source, "faces", ()))
