"""Training the two networks together. `Trainer.epochs` is the paper's Algorithm 2."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.augment import detect_rotation
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import CudaGraph, mixed_precision, seeded
from mrcnn.errors import DivergedError, InputError
from mrcnn.feed import FreshGrids, StoredGrids
from mrcnn.gradcam import GradCAM
from mrcnn.networks import MRCNN
from mrcnn.recipe import ARCHITECTURES, SMALL_SET, Recipe
from mrcnn.schedule import Schedule, make_optimizer
from mrcnn.selection import Rule, make_score, select
from mrcnn.winograd import Winograd


class Trainer:
    """Trains on every shape of `data`. An epoch depends only on the seed, its number and the state."""

    def __init__(
        self,
        data: VoxelDataset,
        recipe: Recipe,
        seed: int,
        device: torch.device,
        coarse_network: nn.Module | None = None,
        rule: Rule | None = None,
    ) -> None:
        recipe = _fit_to(data, recipe, coarse_network)
        self.data, self.device = data, device
        self.schedule = Schedule.of(recipe, len(data), seed)
        self.feed = self._make_feed(recipe)
        with seeded(self.schedule.seed):
            self.network = self._make_network(recipe, coarse_network).to(device)
        _fit_momentum(self.network, self.schedule)
        self.learning_rate = torch.zeros((), device=device)  # a tensor, so that a CUDA graph sees it change
        self.optimizer = make_optimizer(self.network, recipe, self.learning_rate)
        self.log_prior = _log_prior(data, recipe).to(device)
        self.rule = rule or partial(make_score, recipe.selection)
        self.score = self.rule(self.network)
        self.step: Callable[[Tensor], Tensor] = self._step
        self.history: list[dict[str, float]] = []
        self.has_custom_network = coarse_network is not None
        self.can_record = device.type == "cuda" and coarse_network is rule is None  # a user's code may not allow it
        self.suits_cpu_shortcuts = coarse_network is None and _suits_cpu_shortcuts(data, recipe)
        self.hits = torch.zeros(len(data), dtype=torch.bool, device=device)  # of each shape's latest view

    @property
    def recipe(self) -> Recipe:
        """With what has been chosen so far in place of "auto"."""
        return self.feed.recipe

    def epochs(self) -> Iterator[int]:
        """Algorithm 2, pausing after each epoch. It carries on from where `history` ends."""
        for epoch in range(len(self.history), self.schedule.epochs):  # line 2
            with self._epoch(epoch) as losses:
                if epoch >= self.recipe.pretraining_epochs:  # line 1: until then, no cell is refined
                    with self._quickly():
                        select(self.feed.resident, self.score, salt=self.schedule.seed_of(epoch))  # line 3
                self.network.train()
                for shapes, rate in self.schedule.steps(epoch, self.feed.pool, self.device):
                    self.learning_rate.fill_(rate)
                    losses += self.step(shapes)  # lines 4 to 6
            yield epoch + 1

    def _step(self, shapes: Tensor) -> Tensor:
        """Algorithm 1 on one batch, and the update of both networks. Returns each shape's loss."""
        batch, labels = self.feed.resident.batch(shapes), self.feed.resident.labels[shapes]
        with mixed_precision(self.device):
            embedded = self.feed.view(batch, self.network)  # line 4
        with self._quickly():
            logits = self.network.coarse(embedded)
        self.hits[shapes] = logits.argmax(1) == labels
        return self._learn(logits, labels)

    def _learn(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.recipe.label_smoothing
        losses = F.cross_entropy(logits + self.log_prior, labels, reduction="none", label_smoothing=smoothing)  # line 5
        losses.mean().backward()  # line 6
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses.detach()

    @contextmanager
    def _quickly(self) -> Iterator[None]:
        """The coarse network in bfloat16 or, on a CPU without that, with fewer multiplications."""
        is_long_on_cpu = self.suits_cpu_shortcuts and self.device.type == "cpu"
        with mixed_precision(self.device, is_long_on_cpu), Winograd() if is_long_on_cpu else nullcontext():
            yield

    def _make_feed(self, recipe: Recipe) -> Any:
        if recipe.augment == "voxels":
            return FreshGrids(self.data, recipe, self.device, self.schedule.seed)
        return StoredGrids(self.data, recipe, self.device)

    def _make_network(self, recipe: Recipe, coarse_network: nn.Module | None) -> MRCNN:
        return MRCNN(self.data.coarse, self.data.fine, len(self.data.classes), recipe.architecture, coarse_network)

    @contextmanager
    def _epoch(self, epoch: int) -> Iterator[Tensor]:
        """What surrounds an epoch. Its losses add up on the device, so that the host waits only once."""
        started = time.perf_counter()
        losses = torch.zeros(self.schedule.batch_size, device=self.device)
        with seeded(self.schedule.seed_of(epoch), self.device):
            has_new_grids = self.feed.refresh(epoch)
            if self.can_record and (has_new_grids or not isinstance(self.step, CudaGraph)):
                self._use_cuda_graphs()
            yield losses
            loss = losses.mean().item() / self.schedule.steps_an_epoch
            if not math.isfinite(loss):
                raise DivergedError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
            if epoch >= self.recipe.pretraining_epochs:
                self.feed.review((epoch + 1) / self.schedule.epochs, self.hits, self.network)
        self.history.append({"epoch": epoch + 1, "loss": loss, "seconds": time.perf_counter() - started})

    def _use_cuda_graphs(self) -> None:
        coming = range(len(self.history), self.schedule.epochs)
        self.feed.resident.pad_to_fit(np.array([self.schedule.batches(epoch, self.feed.pool) for epoch in coming]))
        self.step = CudaGraph(self._step, self.device)
        if self.recipe.selection == "gradcam":  # the refined grids' batches differ in size, which no graph allows
            self.score = CudaGraph(GradCAM(self.network), self.device)


def _fit_to(data: VoxelDataset, recipe: Recipe, coarse_network: nn.Module | None) -> Recipe:
    """The recipe with the settings that follow the data filled in."""
    if len(set(data.labels)) < 2:
        raise InputError("training needs shapes of two or more classes in the training split")
    if coarse_network is not None and recipe.architecture.family == "multiscale":
        recipe = recipe.with_settings(architecture="base-max")  # its fine network gives the one channel promised
    if recipe.rotate == "auto" and data.align:  # a part's own axes come in any order and sense
        recipe = recipe.with_settings(rotate="quarter")
    if recipe.rotate == "auto" and recipe.augment == "embedding":
        recipe = recipe.with_settings(rotate=detect_rotation(data))
    return recipe.sized_for(len(data))


def _suits_cpu_shortcuts(data: VoxelDataset, recipe: Recipe) -> bool:
    """Long runs of the paper's networks. Others may convolve 2³ cells, for which oneDNN gives wrong gradients."""
    is_of_paper = recipe.architecture in ARCHITECTURES.values() and recipe.architecture.family != "multiscale"
    return is_of_paper and data.coarse >= 8 and len(data) > SMALL_SET


def _fit_momentum(network: nn.Module, schedule: Schedule) -> None:
    # With torch's momentum of 0.1, a run of under 100 steps would end on its initial batch statistics.
    steps = schedule.epochs * schedule.steps_an_epoch
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm3d) and steps < 100:
            layer.momentum = min(10 / steps, 1)


def _log_prior(data: VoxelDataset, recipe: Recipe) -> Tensor:
    """Added to the logits in training, so that the network need not learn how common each class is."""
    frequency = np.bincount(data.labels, minlength=len(data.classes)).clip(1) / len(data)
    return torch.tensor(np.log(frequency) * recipe.balance, dtype=torch.float32)
