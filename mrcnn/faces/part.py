"""One part as the face network takes it: its voxels, and the graph of its surfaces."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from mrcnn.errors import InputError
from mrcnn.faces.graph import Graph, graph_of
from mrcnn.faces.mesh import Mesh
from mrcnn.faces.patches import smooth_patches, whole_surfaces
from mrcnn.shapes.read import Shape, is_cad, read_cad_faces, read_shape
from mrcnn.voxels.build import mended, to_voxels
from mrcnn.voxels.grid import Voxels
from mrcnn.voxels.groups import connected
from mrcnn.voxels.lattice import place
from mrcnn.voxels.settings import GridSettings

MOST_TRIANGLES, MOST_SURFACES = 5_000_000, 50_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FacedVoxels(Voxels):
    graph: Graph
    surface_of_face: np.ndarray  # (F,) int32
    labels: np.ndarray  # (F,) int32

    @classmethod
    def of(cls, voxels: Voxels, **more: Any) -> "FacedVoxels":
        return cls(**{field.name: getattr(voxels, field.name) for field in fields(Voxels)}, **more)


class Part(NamedTuple):
    voxels: FacedVoxels
    mesh: Mesh
    face_of: np.ndarray  # (T,): the face of each triangle of `mesh`
    n_triangles: int  # in the file

    @property
    def side(self) -> float:
        """Of the grid, in the file's units."""
        return self.voxels.coarse * self.voxels.fine * self.voxels.pitch

    @property
    def corners(self) -> np.ndarray:
        """(T, 3, 3), in the file's units and position."""
        return self.voxels.origin + (self.mesh.corners + 0.5) * self.side


def read_part(source: Any, settings: GridSettings) -> Part:
    """The faces of a STEP or IGES file are its own, and those of a mesh are its smooth patches."""
    shape, cad_faces = read_cad_faces(source) if is_cad(source) else (read_shape(source), None)
    return _part_of(shape, cad_faces, settings)


def bodies_of(part: Part, settings: GridSettings) -> Iterator[tuple[np.ndarray, FacedVoxels]]:
    """Of a part with several bodies, each closed one on its own grid. Its faces are these surfaces of the part."""
    graph, surface_of = part.voxels.graph, part.voxels.surface_of_face[part.face_of]
    body_of = connected(graph.pairs, len(graph.surfaces))[surface_of]
    is_closed = 3 * np.bincount(body_of) == 2 * np.bincount(body_of[part.mesh.sides[:, 0]], minlength=body_of.max() + 1)
    for body in np.flatnonzero(is_closed) if body_of.any() else ():
        corners = part.mesh.corners[body_of == body].reshape(-1, 3)
        surfaces, faces = np.unique(surface_of[body_of == body], return_inverse=True)
        shape = Shape(corners, np.arange(len(corners), dtype=np.int32).reshape(-1, 3))
        yield surfaces, _part_of(shape, faces, settings).voxels


def _part_of(shape: Shape, cad_faces: np.ndarray | None, settings: GridSettings) -> Part:
    if len(shape.faces) > MOST_TRIANGLES:
        raise InputError(f"{len(shape.faces):,} triangles is over the limit of {MOST_TRIANGLES:,} for naming faces")
    placed = place(shape, settings.coarse * settings.fine)
    mesh = Mesh.of(shape.vertices, placed)
    if cad_faces is None:
        face_of = surface_of = smooth_patches(mesh)
    else:
        face_of = cad_faces[mesh.source]
        surface_of = whole_surfaces(mesh, np.unique(face_of, return_inverse=True)[1])
    if surface_of.max() >= MOST_SURFACES:
        raise InputError(f"has over {MOST_SURFACES:,} faces, as a noisy scan would; export it from a CAD program")
    # A face with no area at the lattice's precision has no surface, and is marked with -1.
    surface_of_face = np.full((face_of if cad_faces is None else cad_faces).max() + 1, -1, np.int32)
    surface_of_face[face_of] = surface_of
    voxels = FacedVoxels.of(
        to_voxels(mended(placed, settings), settings, settings.fine),
        graph=graph_of(mesh, surface_of),
        surface_of_face=surface_of_face,
        labels=np.zeros_like(surface_of_face),
    )
    return Part(voxels, mesh, face_of, len(shape.faces))
