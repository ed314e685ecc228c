"""What a trainer is fed: the grids of each epoch, and a random view of each batch."""

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from mrcnn.augment import Draws, augment
from mrcnn.batches import Batch, Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.inference import on_device
from mrcnn.invariance import OFF, Trial, harmless_settings, held_out_shapes
from mrcnn.networks import MRCNN
from mrcnn.recipe import SMALL_SET, Recipe
from mrcnn.revoxelize import Revoxelizer
from mrcnn.symmetries import symmetries_of, turned

SETTLING_BATCHES = 10


class StoredGrids:
    """The grids as they are stored, with augmentation after the embedding: `augment="embedding"`."""

    def __init__(self, data: VoxelDataset, recipe: Recipe, device: torch.device) -> None:
        self.recipe = recipe
        self.resident = on_device(data, recipe, device)
        self.pool = np.arange(len(data))  # the shapes to train on

    def refresh(self, epoch: int) -> bool:
        """Before an epoch. Returns whether `resident` is new."""
        return False

    def view(self, batch: Batch, network: MRCNN) -> Tensor:
        """The coarse network's input."""
        embedded = network.embed(batch)
        return augment(embedded, batch.grid, Draws.random(len(embedded), embedded.device), self.recipe)

    def review(self, progress: float, hits: Tensor, network: MRCNN) -> None:
        """After an epoch, with whether each shape was last classified rightly."""


class FreshGrids:
    """Grids that are voxelized again and again, and turned before the fine network: `augment="voxels"`."""

    def __init__(self, data: VoxelDataset, recipe: Recipe, device: torch.device, seed: int) -> None:
        self.trial = Trial.of(recipe)
        self.recipe = recipe.with_settings(**self.trial.limited(OFF))
        self.source, self.held = Revoxelizer(data), held_out_shapes(data, seed)
        self.device, self.seed = device, seed
        self.made_for: object = None

    @property
    def pool(self) -> np.ndarray:
        every = np.arange(len(self.source.data))
        return np.setdiff1d(every, self.held) if self.trial.is_holding_out else every

    @property
    def epochs_a_grid(self) -> int:
        """How long one voxelization serves, so that voxelizing stays the smaller part of a CPU's work.

        A GPU has to wait for it, but fewer grids would cost accuracy.
        """
        if self.source.data.kind == "points":  # quick to voxelize, and their scatter is easy to learn by heart
            return 1
        return 2 if len(self.source.data) <= SMALL_SET else 3

    def refresh(self, epoch: int) -> bool:
        period = epoch // self.epochs_a_grid
        if self.made_for == (period, self.recipe, self.trial.is_holding_out):
            return False
        self.made_for = (period, self.recipe, self.trial.is_holding_out)
        vars(self).pop("resident", None)  # before its successor takes as much memory again
        self.resident: Resident = on_device(
            self.source.fresh(self.recipe, [self.seed, period]), self.recipe, self.device
        )
        self.symmetries = torch.as_tensor(symmetries_of(self.recipe), device=self.device)
        # What the meshes cannot do falls to the embedded grid, as erasing always does.
        self.afterwards = self.recipe.with_settings(
            mirror=False,
            shift=0,
            rotate="any" if self.recipe.rotate == "any" and not self.source.can_tilt else "none",
            scale=0 if self.source.has_meshes else self.recipe.scale,
        )
        return True

    def view(self, batch: Batch, network: MRCNN) -> Tensor:
        if len(self.symmetries) > 1:  # one for the whole batch, so that equal blocks stay equal
            drawn = torch.randint(len(self.symmetries), (1,), device=self.device)
            batch = turned(batch, self.symmetries[drawn][0], self.source.data.fine)
        embedded = network.embed(batch)
        if self.afterwards.erase or self.afterwards.scale or self.afterwards.rotate == "any":
            occupied = torch.nn.functional.adaptive_max_pool3d(batch.grid.float(), embedded.shape[-1])
            return augment(embedded, occupied, Draws.random(len(embedded), self.device), self.afterwards)
        return embedded

    def review(self, progress: float, hits: Tensor, network: MRCNN) -> None:
        if not self.trial.is_open:
            return
        pool = self.pool
        labels, right = self.source.data.labels[pool], hits.cpu().numpy()[pool]
        worst_fit = min(right[labels == label].mean() for label in np.unique(labels))

        def try_them() -> dict[str, object]:
            # Batch statistics lag behind weights that still move fast, so they are measured afresh.
            order = np.resize(
                np.random.default_rng(0).permutation(pool), (SETTLING_BATCHES, self.recipe.batch_size or 0)
            )
            update_bn(([self.resident.batch(row)] for row in torch.as_tensor(order, device=self.device)), network)
            return harmless_settings(self.held, self.source, network, self.recipe, self.device)

        self.recipe = self.recipe.with_settings(**self.trial.review(progress, worst_fit, try_them))
