"""Class probabilities for a data set."""

import numpy as np
import torch

from mrcnn.augment import DRAWS_A_VIEW, Draws, augment
from mrcnn.batches import Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import mixed_precision
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.selection import Score, select


def selected(data: VoxelDataset, recipe: Recipe, score: Score | None, device: torch.device) -> Resident:
    """The data on the device, with its cells chosen for inference."""
    resident = Resident(data, recipe.refined_share, device)
    select(resident, score)
    return resident


def probabilities(network: MRCNN, resident: Resident, recipe: Recipe, views: int = 1) -> np.ndarray:
    """(n, classes): the mean over the shape as it is and `views - 1` fixed augmented views."""
    network.eval()
    numbers = np.random.default_rng(0).random((views - 1, DRAWS_A_VIEW), np.float32)
    fixed, without_erasing = torch.as_tensor(numbers, device=resident.device), recipe.with_settings(erase=0)
    results = []
    for batch in resident.in_order():
        with torch.no_grad(), mixed_precision(resident.device):
            x = network.embed(batch)
            total = network.coarse(x).float().softmax(1)
            for view in fixed:
                seen = augment(x, batch.grid, Draws.split(view.expand(len(x), -1)), without_erasing)
                total += network.coarse(seen).float().softmax(1)
        results.append(total / views)
    return torch.cat(results).cpu().numpy()


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(100 * np.mean(predicted == labels))
