"""Fresh grids of the training shapes, so that the fine network never sees the same cut twice."""

from dataclasses import replace

import numpy as np
import torch

from mrcnn.augment import uniform_rotations
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dataset.store import Store
from mrcnn.device import in_threads
from mrcnn.errors import InputError
from mrcnn.recipe import Recipe
from mrcnn.shapes.read import Shape
from mrcnn.symmetries import symmetries_of
from mrcnn.voxels.bricks import shifted
from mrcnn.voxels.build import mended, read_for, to_voxels
from mrcnn.voxels.grid import Voxels
from mrcnn.voxels.lattice import Play, place
from mrcnn.voxels.pose import posed
from mrcnn.voxels.settings import GridSettings

MOST_SLACK = 0.03  # a block of 4 at 128³, so that a feature can fall anywhere in its block
MOST_MESH_BYTES = 2**32  # for all meshes together
MOST_TRIANGLES = 200_000  # of one; more would take longer to voxelize than to learn from


class Revoxelizer:
    """Holds the meshes behind a data set. A shape without one gets exact shifts of its bits."""

    def __init__(self, data: VoxelDataset) -> None:
        self.data = data
        self.settings = GridSettings.of(data)
        self.meshes = in_threads(self._read, range(len(data)))
        self.has_meshes = any(mesh is not None for mesh in self.meshes)
        # If only some shapes were tilted, lying straight could give a class away.
        self.can_tilt = all(mesh is not None for mesh in self.meshes)

    def fresh(self, recipe: Recipe, seed: int | list[int], shapes: np.ndarray | None = None) -> VoxelDataset:
        """Those shapes, or all, each moved, scaled and rotated at random as `recipe` allows."""
        data = self.data if shapes is None else self.data.subset(shapes)
        indices = range(len(data)) if shapes is None else shapes
        rng = np.random.default_rng(seed)
        draws = rng.random((len(data), 3, 3))
        rotations = uniform_rotations(torch.from_numpy(rng.random((len(data), 3), np.float32))).numpy()
        grids = in_threads(lambda i: self._view(indices[i], recipe, draws[i], rotations[i]), range(len(data)))
        return replace(data, **Store.stack(grids, data.names).as_dict())

    def turned(self, recipe: Recipe) -> list[Voxels]:
        """Each shape once, mirrored, turned or tilted at random as `recipe` allows. It needs all the meshes."""
        rng = np.random.default_rng(0)
        turns = rng.choice(symmetries_of(recipe), len(self.data))
        if recipe.rotate == "any":
            turns = uniform_rotations(torch.from_numpy(rng.random((len(turns), 3), np.float32))).numpy() @ turns
        shapes = [
            Shape(mesh.vertices @ turn.T, mesh.faces) for mesh, turn in zip(self.meshes, turns, strict=True) if mesh
        ]
        return [
            to_voxels(place(shape, self.data.coarse * self.data.fine), self.settings, self.data.fine)
            for shape in shapes
        ]

    def _view(self, shape: int, recipe: Recipe, draws: np.ndarray, rotation: np.ndarray) -> Voxels:
        offsets, scales, (slack, is_as_given, _) = draws
        if (mesh := self.meshes[shape]) is None:
            voxels = self.data.voxels(shape)
            most = round(recipe.shift * voxels.coarse * voxels.fine)
            # Bits do not tell where faces ran inside a solid, so the grid as it was given stays in play.
            return voxels if is_as_given < 0.25 else shifted(voxels, offsets, most)
        matrix = np.diag(1 + float(recipe.scale) * (2 * scales - 1))
        matrix = rotation @ matrix if recipe.rotate == "any" and self.can_tilt else matrix
        play = Play(MOST_SLACK * slack * (recipe.shift > 0), 2 * offsets - 1, recipe.shift)
        placed = place(Shape(mesh.vertices @ matrix.T, mesh.faces), self.data.coarse * self.data.fine, play)
        stretch = tuple(self.data.stretches[shape]) if self.data.stretch else None
        return replace(to_voxels(placed, self.settings, self.data.fine), align=self.data.align, stretch=stretch)

    def _read(self, shape: int) -> Shape | None:
        """The mesh with its holes closed, unless it is too large, or its file is a grid, is gone or has changed."""
        data = self.data
        try:
            mesh, _ = posed(read_for(data.source_of(shape), self.settings), data.align, data.stretch)
        except (InputError, OSError):
            return None
        placed = mended(place(mesh, data.coarse * data.fine), self.settings)  # once, and not for every view
        lid_points = placed.points[len(mesh.vertices) :] * placed.pitch / 2**placed.shift
        vertices = np.concatenate([mesh.vertices - placed.origin, lid_points], dtype=np.float32)
        mesh = Shape(vertices, mesh.faces if placed.is_cloud else placed.faces)
        fits = mesh.vertices.nbytes + mesh.faces.nbytes <= MOST_MESH_BYTES / len(data)
        return mesh if fits and max(map(len, mesh)) <= MOST_TRIANGLES else None
