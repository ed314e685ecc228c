"""Any supported source as plain arrays."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrcnn.errors import InputError
from mrcnn.shapes.files import FORMATS, GRID_FORMAT, ShapeFile, find_shapes, is_collection
from mrcnn.shapes.limits import MAX_TRIANGLES as MAX_TRIANGLES
from mrcnn.shapes.limits import check_triangles
from mrcnn.shapes.polygons import Arrays, check_indices
from mrcnn.shapes.scenes import flatten

DEFAULT_RESOLUTION = 256
ONLY_A_GRID = "a grid has no exact faces or dimensions; give the mesh that it was made from"
UP_AXES = ("auto", "x", "y", "z")
# Right-handed turns that bring the named axis to +z, as (source axis of each column, signs).
_TURNS = {"x": ([2, 1, 0], [-1, 1, 1]), "y": ([0, 2, 1], [1, -1, 1])}


class Shape(NamedTuple):
    vertices: np.ndarray  # (n, 3) float64
    faces: np.ndarray  # (m, 3) int32; none for a point cloud


def as_source(source: Any) -> Any:
    """Paths become ShapeFiles; shapes in memory stay as they are."""
    return ShapeFile(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source


def is_one_shape(paths: Any) -> bool:
    return not _is_listing(paths) and not (isinstance(paths, str | os.PathLike) and is_collection(paths))


def as_sources(paths: Any) -> list[Any]:
    """The shapes in one or more files, folders, zips or objects."""
    sources: list[Any] = []
    for path in paths if _is_listing(paths) else [paths]:
        many = isinstance(path, str | os.PathLike) and is_collection(path)
        sources += find_shapes(path).values() if many else [as_source(path)]
    return sources


def describe(source: Any) -> str:
    return str(source) if isinstance(source, ShapeFile) else f"<{type(source).__name__}>"


def names_of(sources: list[Any]) -> list[str]:
    """Among several, a shape in memory is told by its place in the list."""
    is_named = [isinstance(source, ShapeFile) or len(sources) == 1 for source in sources]
    return [describe(source) + ("" if is_named[i] else f" {i}") for i, source in enumerate(sources)]


def usual_up(source: Any) -> str:
    return "y" if isinstance(source, ShapeFile) and source.format == "glb" else "z"


def read_shape(source: Any, up: str = "z", resolution: int = DEFAULT_RESOLUTION) -> Shape:
    """Read a file, a trimesh object or (n, 3) points, turned so that the axis `up` becomes z.

    STEP and IGES are meshed finely enough for `resolution` cells along the shape's longest side.
    """
    source = as_source(source)
    vertices, faces, *_ = _read_file(source, resolution) if isinstance(source, ShapeFile) else _arrays(source)
    return _checked(vertices, faces, usual_up(source) if up == "auto" else up)


def is_cad(source: Any) -> bool:
    """Whether it is a STEP or IGES file."""
    return isinstance(source, ShapeFile) and FORMATS.get(source.format, "?")[0] == "cad"


def read_cad_faces(file: ShapeFile) -> tuple[Shape, np.ndarray]:
    """A STEP or IGES file's mesh, and the number of each triangle's face."""
    vertices, triangles, face_of = _read_file(file, DEFAULT_RESOLUTION)
    if face_of is None:
        raise InputError("OpenCASCADE cannot mesh a face, so the others would be misnumbered; export it as a mesh")
    return _checked(vertices, triangles, "z"), face_of


def _is_listing(paths: Any) -> bool:
    is_points = isinstance(paths, np.ndarray) and paths.ndim == 2
    return hasattr(paths, "__iter__") and not isinstance(paths, str) and not is_points


def _checked(vertices: np.ndarray, faces: np.ndarray, up: str) -> Shape:
    if vertices.size == 0:
        raise InputError("holds no geometry")
    if vertices.ndim != 2 or vertices.shape[1] != 3:
        raise InputError(f"points must have the shape (n, 3), not {vertices.shape}")
    check_triangles(len(faces) or len(vertices))
    if len(faces) and (faces.ndim != 2 or faces.shape[1] != 3):
        raise InputError(f"faces must have the shape (n, 3), not {faces.shape}")
    check_indices(faces, len(vertices))
    if up != "z":
        columns, signs = _TURNS[up]
        vertices = vertices[:, columns] * signs
    return Shape(np.require(vertices, np.float64, ["C", "W"]), np.require(faces.reshape(-1, 3), np.int32, ["C", "W"]))


def _read_file(file: ShapeFile, resolution: int) -> tuple[Any, ...]:
    """Vertices, faces, and whatever else the format's reader gives."""
    if not file.member and file.path.is_dir():
        raise InputError("is a folder, not a shape file")
    if file.format == GRID_FORMAT:
        raise InputError(ONLY_A_GRID)
    if file.format not in FORMATS:
        raise InputError(f"unknown format; save it as one of {', '.join(FORMATS)}")
    module, function = FORMATS[file.format]
    parse = getattr(import_module(f"mrcnn.shapes.{module}"), function)  # nobody waits for another format's library
    try:
        data = file.read()
        vertices, faces, *more = parse(data, resolution, str(file)) if is_cad(file) else parse(data)
    except MemoryError:
        raise InputError("there is too little free memory to read it") from None
    except (InputError, OSError):
        raise
    except Exception as error:  # a library, or a look-up in a header, raises whatever it trips on
        raise InputError(f"not a valid {file.format.upper()} file ({type(error).__name__}: {error})") from error
    if not len(faces):  # depth cameras store NaN where they measured nothing
        vertices = vertices[~np.isnan(vertices).any(axis=1)]
    return vertices, faces, *more


def _arrays(source: Any) -> Arrays:
    if hasattr(source, "fine_bits"):
        raise InputError(ONLY_A_GRID)
    if hasattr(source, "graph"):
        return flatten(source)
    try:
        vertices = np.asarray(getattr(source, "vertices", source), np.float64)
    except (TypeError, ValueError):
        raise InputError("expected a path, a trimesh object or an (n, 3) array") from None
    return vertices, np.asarray(getattr(source, "faces", ()))
