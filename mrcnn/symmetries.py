"""The 48 ways to mirror and turn a cube, as exact rearrangements of a batch's cells and bits.

A symmetry is a (3, 3) integer matrix that acts on (x, y, z) from the grid's centre.
"""

import numpy as np
import torch
from torch import Tensor

from mrcnn.batches import Batch
from mrcnn.recipe import Recipe

IDENTITY = np.eye(3, dtype=int)
MIRRORS = {"x": np.diag([-1, 1, 1]), "y": np.diag([1, -1, 1]), "z": np.diag([1, 1, -1])}
ABOUT_Z = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
ABOUT_X = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
_TURNS = {"upright": [ABOUT_Z], "quarter": [ABOUT_Z, ABOUT_X], "any": [ABOUT_Z, ABOUT_X]}


def symmetries_of(recipe: Recipe) -> np.ndarray:
    """(n, 3, 3): all that the recipe's mirrors and turns combine to, the identity first."""
    axes = {True: "x", False: "", "auto": ""}.get(recipe.mirror, recipe.mirror)
    generators = [MIRRORS[axis] for axis in str(axes)] + _TURNS.get(recipe.rotate, [])
    group = [IDENTITY]
    for member in group:  # it grows until no product is new
        for generator in generators:
            if not any((generator @ member == known).all() for known in group):
                group.append(generator @ member)
    return np.array(group)


def voting_symmetries(recipe: Recipe, views: int) -> np.ndarray:
    """Those that make up so many views with the identity, the same every time."""
    return np.random.default_rng(0).permutation(symmetries_of(recipe)[1:])[: views - 1] if views > 1 else np.empty(0)


def turned(batch: Batch, symmetry: Tensor, fine: int) -> Batch:
    """The batch that voxelizing the mirrored or turned shapes would give. Narrowness stays as it is."""
    side = batch.grid.shape[-1]
    grid = (
        batch.grid.flatten(1).gather(1, _destinations(symmetry.T, side).expand(len(batch.grid), -1)).view_as(batch.grid)
    )
    cell = batch.cells % side**3
    cells = (batch.cells - cell + _destinations(symmetry, side)[cell]).clamp(max=grid.numel())  # padding stays
    return batch._replace(grid=grid, cells=cells, bit_order=_destinations(symmetry.T, fine))


def _destinations(symmetry: Tensor, side: int) -> Tensor:
    """(side³,): the flat index that each cell moves to. The transpose gives where each comes from."""
    strides = side ** torch.arange(3, device=symmetry.device)
    x_step, y_step, z_step = (strides[:, None] * symmetry).sum(0)
    first = (side**3 - 1 - (side - 1) * (x_step + y_step + z_step)) // 2  # the centre stays where it is
    steps = torch.arange(side, device=symmetry.device)
    return (first + z_step * steps[:, None, None] + y_step * steps[:, None] + x_step * steps).flatten()
