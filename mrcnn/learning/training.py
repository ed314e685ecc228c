"""The training loop: Algorithm 1 in `_step`, Algorithm 2 in `run_epoch`."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.dataset.store import VoxelDataset
from mrcnn.errors import DivergedError, InputError, require_integer
from mrcnn.learning.augment import NOISE_SHAPE, augment, detect_rotation
from mrcnn.learning.devices import Graphed, graphed, mixed_precision
from mrcnn.learning.inference import make_resident, mean_class_accuracy, probabilities
from mrcnn.learning.networks import MRCNN
from mrcnn.learning.recipe import Recipe
from mrcnn.learning.selection import Score, saliency_function, select, select_by
from mrcnn.learning.weights import read_tensors, write_tensors

WARM_UP_SHARE = 0.1


class Trainer:
    """Trains on every shape of `data`. An epoch depends only on the seed, its number and the state."""

    def __init__(
        self,
        data: VoxelDataset,
        recipe: Recipe,
        seed: int,
        device: torch.device,
        validation: VoxelDataset | None = None,
        coarse_network: nn.Module | None = None,
    ) -> None:
        require_integer("seed", seed, 0)
        if len(set(data.labels)) < 2:
            raise InputError("training needs shapes of two or more classes in the training split")
        if recipe.rotate == "auto":
            recipe = recipe.with_settings(rotate=detect_rotation(data))
        self.recipe = recipe = recipe.sized_for(len(data))
        assert recipe.epochs and recipe.batch_size and recipe.learning_rate is not None
        self.epochs, self.batch_size, self.peak_rate = recipe.epochs, recipe.batch_size, recipe.learning_rate
        self.seed, self.device, self.on_gpu = int(seed), device, device.type == "cuda"
        self.history: list[dict[str, float]] = []
        self.notes: dict[str, object] = {}  # the caller's own, kept in checkpoints

        self.resident = make_resident(data, recipe, device)
        self.validation = make_resident(validation, recipe, device) if validation else None
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed)
            self.network = MRCNN(data.coarse, data.fine, len(data.classes), recipe.architecture, coarse_network)
        self.network.to(device)
        steps = self.epochs * math.ceil(len(data) / self.batch_size)
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm3d) and steps < 100:
                layer.momentum = min(10 / steps, 1)  # or a short run would end on its initial statistics
        self.has_custom_network = coarse_network is not None
        frequency = np.bincount(data.labels, minlength=len(data.classes)).clip(1) / len(data)
        self.log_prior = torch.tensor(np.log(frequency) * recipe.balance, dtype=torch.float32, device=device)

        # A CUDA graph reads and writes fixed tensors, so what varies by step lives in these.
        self.shapes = torch.zeros(self.batch_size, dtype=torch.int64, device=device)
        self.rate = torch.zeros((), device=device)
        self.loss = torch.zeros((), device=device)
        self.optimizer = self._make_optimizer()
        self.capacity = 0
        self.step: Callable[[], None] = self._step
        self.saliency: Score | None = None
        if recipe.selection == "all":
            select(self.resident, self.network, "all")
        elif recipe.selection == "gradcam" and self.resident.refines:
            self.saliency = saliency_function(self.network, self.resident)
        if self.on_gpu:
            self.capacity = max(int(self.resident.quota[self._order(e)].sum(1).max()) for e in range(self.epochs))
            self.capacity += -self.capacity % 64
            if not self.has_custom_network:  # a user's module may do things that a graph cannot record
                self.step = Graphed(self._step, device)
                self.saliency = self.saliency and graphed(self.saliency, device)

    def _make_optimizer(self) -> torch.optim.Optimizer:
        # The decay is AdamW's. The others add it to the gradient, so it is scaled to act alike.
        decay = self.recipe.weight_decay / (1 if self.recipe.optimizer == "adam" else 100)
        parameters = list(self.network.parameters())
        groups = [
            {"params": [p for p in parameters if p.dim() > 1], "weight_decay": decay},
            {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
        ]
        if self.recipe.optimizer == "adam":
            return torch.optim.AdamW(groups, self.rate, fused=True, capturable=self.on_gpu)
        if self.recipe.optimizer == "sgd":
            return torch.optim.SGD(groups, self.rate, momentum=0.9, nesterov=True, fused=self.on_gpu)
        return torch.optim.Adadelta(groups, self.rate, capturable=self.on_gpu)

    def _order(self, epoch: int) -> np.ndarray:
        """(steps, batch) shape indices. The last batch is topped up from the first."""
        shuffled = np.random.default_rng([self.seed, epoch]).permutation(len(self.resident.data))
        return np.resize(shuffled, (math.ceil(len(shuffled) / self.batch_size), self.batch_size))

    def _step(self) -> None:
        batch = self.resident.batch(self.shapes, self.capacity)
        noise = torch.rand(self.batch_size, *NOISE_SHAPE, device=self.device)
        with mixed_precision(self.device):
            logits = self.network.coarse(augment(self.network.embed(batch), batch.grid, noise, self.recipe))
        labels = self.resident.labels[self.shapes]
        loss = F.cross_entropy(logits + self.log_prior, labels, label_smoothing=self.recipe.label_smoothing)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.loss += loss.detach()

    def run_epoch(self) -> None:
        epoch, resident, started = len(self.history), self.resident, time.perf_counter()
        order = self._order(epoch)
        epoch_seed = int(np.random.default_rng([self.seed, epoch, 1]).integers(2**31))
        pretraining = resident.refines and epoch < self.recipe.pretraining_epochs
        gpus = [self.device] if self.on_gpu else []
        with torch.random.fork_rng(gpus), torch.cuda.device(self.device) if gpus else nullcontext():
            torch.default_generator.manual_seed(epoch_seed)
            if self.on_gpu:
                torch.cuda.manual_seed(epoch_seed)
            batches = torch.as_tensor(order, device=self.device)
            if resident.refines and not pretraining and self.recipe.selection != "all":
                select_by(resident, self.saliency, epoch_seed)
            self.network.train()
            self.loss.zero_()
            for i, shapes in enumerate(batches):
                progress = (epoch + (i + 0.5) / len(order)) / self.epochs
                self.rate.fill_(self.peak_rate * min(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE)))
                self.shapes.copy_(shapes)
                if not self.on_gpu:
                    self.capacity = 0 if pretraining else int(resident.quota[order[i]].sum())
                self.step()
        record = {"epoch": epoch + 1, "loss": self.loss.item() / len(order)}
        record["seconds"] = time.perf_counter() - started
        if not math.isfinite(record["loss"]):
            raise DivergedError(f"training diverged in epoch {epoch + 1}; lower the learning rate")
        if self.validation:
            predicted = probabilities(self.network, self.validation, self.recipe).argmax(1)
            record["val_accuracy"] = mean_class_accuracy(predicted, self.validation.data.labels)
        self.history.append(record)

    def save_state(self, path: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items()}
        write_tensors(path, "checkpoint", {"history": self.history, "notes": self.notes}, tensors)

    def load_state(self, path: Path) -> None:
        about, tensors = read_tensors(path, "checkpoint")
        owners: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            owners[key.partition("/")[0]][key.partition("/")[2]] = value
        self.network.load_state_dict(owners.pop("network"))
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        for index, state in owners.items():
            parameter = parameters[int(index)]
            # Fused optimizers need the state in the parameter's own memory layout.
            self.optimizer.state[parameter] = {
                name: torch.empty_like(parameter).copy_(value) if value.dim() else value.to(self.device)
                for name, value in state.items()
            }
        self.history, self.notes = about["history"], about["notes"]
