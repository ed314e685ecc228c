"""Training the two networks together. `Trainer.epochs` is the paper's Algorithm 2."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.augment import Draws, augment, detect_rotation
from mrcnn.batches import Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import CudaGraph, mixed_precision, seeded
from mrcnn.errors import DivergedError, InputError
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.schedule import Schedule, make_optimizer
from mrcnn.selection import make_score, select


class Trainer:
    """Trains on every shape of `data`. An epoch depends only on the seed, its number and the state."""

    def __init__(
        self,
        data: VoxelDataset,
        recipe: Recipe,
        seed: int,
        device: torch.device,
        coarse_network: nn.Module | None = None,
    ) -> None:
        self.recipe = _fit_to(data, recipe)
        self.schedule = Schedule.of(self.recipe, len(data), seed)
        self.device = device
        self.resident = Resident(data, recipe.refined_share, device)
        self.network = _make_network(data, recipe, self.schedule, coarse_network).to(device)
        self.learning_rate = torch.zeros((), device=device)  # a tensor, so that a CUDA graph sees it change
        self.optimizer = make_optimizer(self.network, recipe, self.learning_rate)
        self.log_prior = _log_prior(data, recipe).to(device)
        self.score = make_score(recipe.selection, self.network)
        self.step: Callable[[Tensor], Tensor] = self._step
        self.history: list[dict[str, float]] = []
        self.has_custom_network = coarse_network is not None
        if device.type == "cuda" and not self.has_custom_network:  # a graph cannot record every module
            self._use_cuda_graphs()

    def epochs(self) -> Iterator[int]:
        """Algorithm 2, pausing after each epoch. It carries on from where `history` ends."""
        for epoch in range(len(self.history), self.schedule.epochs):  # line 2
            with self._recorded(epoch) as losses:
                if epoch >= self.recipe.pretraining_epochs:  # line 1: until then, no cell is refined
                    select(self.resident, self.score, salt=self.schedule.seed_of(epoch))  # line 3
                self.network.train()
                for shapes, rate in self.schedule.steps(epoch, self.device):
                    self.learning_rate.fill_(rate)
                    losses += self.step(shapes)  # lines 4 to 6
            yield epoch + 1

    def _step(self, shapes: Tensor) -> Tensor:
        """Algorithm 1 on one batch, and the update of both networks. Returns each shape's loss."""
        batch, labels = self.resident.batch(shapes), self.resident.labels[shapes]
        with mixed_precision(self.device):  # line 4
            embedded = self.network.embed(batch)
            view = augment(embedded, batch.grid, Draws.random(len(shapes), self.device), self.recipe)
            logits = self.network.coarse(view) + self.log_prior
        smoothing = self.recipe.label_smoothing
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)  # line 5
        losses.mean().backward()  # line 6
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses.detach()

    @contextmanager
    def _recorded(self, epoch: int) -> Iterator[Tensor]:
        """Seed an epoch, and add it to `history`. Losses add up on the device, so the host waits only once."""
        started = time.perf_counter()
        losses = torch.zeros(self.schedule.batch_size, device=self.device)
        with seeded(self.schedule.seed_of(epoch), self.device):
            yield losses
        loss = losses.mean().item() / self.schedule.steps_an_epoch
        if not math.isfinite(loss):
            raise DivergedError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
        self.history.append({"epoch": epoch + 1, "loss": loss, "seconds": time.perf_counter() - started})

    def _use_cuda_graphs(self) -> None:
        self.resident.pad_to_fit(np.array([self.schedule.batches(epoch) for epoch in range(self.schedule.epochs)]))
        self.step = CudaGraph(self._step, self.device)
        self.score = self.score and CudaGraph(self.score, self.device)


def _fit_to(data: VoxelDataset, recipe: Recipe) -> Recipe:
    """The recipe with every setting that follows the data filled in."""
    if len(set(data.labels)) < 2:
        raise InputError("training needs shapes of two or more classes in the training split")
    if recipe.rotate == "auto":
        recipe = recipe.with_settings(rotate=detect_rotation(data))
    return recipe.sized_for(len(data))


def _make_network(data: VoxelDataset, recipe: Recipe, schedule: Schedule, coarse_network: nn.Module | None) -> MRCNN:
    with seeded(schedule.seed):
        network = MRCNN(data.coarse, data.fine, len(data.classes), recipe.architecture, coarse_network)
    # With torch's momentum of 0.1, a run of under 100 steps would end on its initial batch statistics.
    steps = schedule.epochs * schedule.steps_an_epoch
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm3d) and steps < 100:
            layer.momentum = min(10 / steps, 1)
    return network


def _log_prior(data: VoxelDataset, recipe: Recipe) -> Tensor:
    """Added to the logits in training, so that the network need not learn how common each class is."""
    frequency = np.bincount(data.labels, minlength=len(data.classes)).clip(1) / len(data)
    return torch.tensor(np.log(frequency) * recipe.balance, dtype=torch.float32)
