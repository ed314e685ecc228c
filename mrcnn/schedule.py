"""Which shapes each training step takes, how far it moves, and the optimizer that moves it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from mrcnn.errors import require_integer
from mrcnn.recipe import Recipe

WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Schedule:
    shapes: int
    epochs: int
    batch_size: int
    peak_rate: float
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, shapes: int, seed: int) -> "Schedule":
        """From a recipe that is `sized_for` so many shapes."""
        require_integer("seed", seed, 0)
        assert recipe.epochs and recipe.batch_size and recipe.learning_rate is not None
        return cls(shapes, recipe.epochs, recipe.batch_size, recipe.learning_rate, int(seed))

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(self.shapes / self.batch_size)

    def seed_of(self, epoch: int) -> int:
        return int(np.random.default_rng([self.seed, epoch, 1]).integers(2**31))

    def batches(self, epoch: int, pool: np.ndarray) -> np.ndarray:
        """(steps, batch size) indices from `pool`. The last batches are topped up from the first."""
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(pool)
        return np.resize(shuffled, (self.steps_an_epoch, self.batch_size))

    def rate(self, epoch: int, step: int) -> float:
        """It rises in a straight line for the first tenth of the run, and then falls to zero."""
        progress = (epoch + (step + 0.5) / self.steps_an_epoch) / self.epochs
        return self.peak_rate * min(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE))

    def steps(self, epoch: int, pool: np.ndarray, device: torch.device) -> Iterator[tuple[Tensor, float]]:
        """Each step's shapes and learning rate."""
        for step, shapes in enumerate(torch.as_tensor(self.batches(epoch, pool), device=device)):
            yield shapes, self.rate(epoch, step)


def make_optimizer(network: nn.Module, recipe: Recipe, rate: Tensor) -> torch.optim.Optimizer:
    # The decay is AdamW's. The others add it to the gradient, so it is scaled to act alike.
    decay = recipe.weight_decay / (1 if recipe.optimizer == "adam" else 100)
    groups = [
        {"params": [p for p in network.parameters() if p.dim() > 1], "weight_decay": decay},
        {"params": [p for p in network.parameters() if p.dim() <= 1], "weight_decay": 0.0},
    ]
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(groups, rate, fused=True, capturable=rate.is_cuda)
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, rate, momentum=0.9, nesterov=True, fused=rate.is_cuda)
        for parameter in network.parameters():  # the fused step fails on one that joins late, as the fine network does
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
    return torch.optim.Adadelta(groups, rate, capturable=rate.is_cuda)
