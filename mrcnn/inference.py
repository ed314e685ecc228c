"""Class probabilities for a data set."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mrcnn.augment import DRAWS_A_VIEW, Draws, augment
from mrcnn.batches import Batch, Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import mixed_precision
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.selection import Score, select
from mrcnn.symmetries import IDENTITY, turned, voting_symmetries


def on_device(data: VoxelDataset, recipe: Recipe, device: torch.device) -> Resident:
    return Resident(data, recipe.refined_share, device, narrow=recipe.architecture.family == "multiscale")


def selected(data: VoxelDataset, recipe: Recipe, score: Score | None, device: torch.device) -> Resident:
    """The data on the device, with its cells chosen for inference."""
    resident = on_device(data, recipe, device)
    select(resident, score)
    return resident


def probabilities(
    network: MRCNN, resident: Resident, recipe: Recipe, views: int = 1, symmetry: np.ndarray = IDENTITY
) -> np.ndarray:
    """(n, classes): the mean over `views` fixed views of each shape, which is first turned by `symmetry`."""
    network.eval()
    results = []
    for batch in resident.in_order():
        with torch.no_grad(), mixed_precision(resident.device):
            seen = _views(network, _turned(batch, symmetry, network), recipe, views)
            results.append(torch.stack([network.coarse(view).float().softmax(1) for view in seen]).mean(0))
    return torch.cat(results).cpu().numpy()


def _views(network: MRCNN, batch: Batch, recipe: Recipe, count: int) -> Iterator[Tensor]:
    """The embedded grid as it is, and then views of the kind that the network trained on."""
    embedded = network.embed(batch)
    yield embedded
    if count > 1 and recipe.augment == "voxels":
        for symmetry in voting_symmetries(recipe, count):
            yield network.embed(_turned(batch, symmetry, network))
    elif count > 1:
        numbers = np.random.default_rng(0).random((count - 1, DRAWS_A_VIEW), np.float32)
        for row in torch.as_tensor(numbers, device=embedded.device):
            draws = Draws.split(row.expand(len(embedded), -1))
            yield augment(embedded, batch.grid, draws, recipe.with_settings(erase=0))


def _turned(batch: Batch, symmetry: np.ndarray, network: MRCNN) -> Batch:
    if symmetry is IDENTITY:
        return batch
    return turned(batch, torch.as_tensor(symmetry, device=batch.grid.device), network.block_side)


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return float(100 * np.mean(predicted == labels))
