"""Class probabilities for a data set."""

from collections.abc import Iterator

import numpy as np
import torch

from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.augment import NOISE_SHAPE, augment
from mrcnn.learning.batches import Resident
from mrcnn.learning.devices import chunks, mixed_precision
from mrcnn.learning.networks import MRCNN, Batch
from mrcnn.learning.recipe import Recipe
from mrcnn.learning.selection import select


def make_resident(data: VoxelDataset, recipe: Recipe, device: torch.device) -> Resident:
    return Resident(data, 1 if recipe.selection == "all" else recipe.fraction, device)


def batches_in_order(resident: Resident) -> Iterator[Batch]:
    for part in chunks(len(resident.data), resident.side, resident.device):
        shapes = torch.arange(part.start, part.stop, device=resident.device)
        yield resident.batch(shapes, int(resident.quota[part].sum()))


def probabilities(network: MRCNN, resident: Resident, recipe: Recipe, views: int = 1) -> np.ndarray:
    """(n, classes): the mean over the shape as it is and `views - 1` fixed augmented views."""
    network.eval()
    noise = np.random.default_rng(0).random((views - 1, *NOISE_SHAPE), np.float32)
    fixed, upright = torch.as_tensor(noise, device=resident.device), recipe.with_settings(erase=0)
    results = []
    select(resident, network, recipe.selection)
    for batch in batches_in_order(resident):
        with torch.no_grad(), mixed_precision(resident.device):
            x = network.embed(batch)
            total = network.coarse(x).float().softmax(1)
            for view in fixed:
                seen = augment(x, batch.grid, view.expand(len(x), -1, -1), upright)
                total += network.coarse(seen).float().softmax(1)
        results.append(total / views)
    return torch.cat(results).cpu().numpy()


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(100 * np.mean(predicted == labels))


def mean_class_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([accuracy(predicted[labels == c], c) for c in np.unique(labels)]))
