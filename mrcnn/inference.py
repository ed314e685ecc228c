"""Class probabilities for a data set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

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
    batches = (_turned(batch, symmetry, network) for batch in resident.in_order())
    return torch.cat([respond(network, batch, recipe, views)[0] for batch in batches]).numpy()


@torch.no_grad()
def respond(network: MRCNN, batch: Batch, recipe: Recipe, views: int) -> tuple[Tensor, Tensor]:
    """On the CPU: the mean probabilities over the views, and what the last layer reads in the first."""
    network.eval()
    with mixed_precision(batch.grid.device), reading_last_layer(network) as read:
        scores = [network.coarse(view).float().softmax(1) for view in _views(network, batch, recipe, views)]
    return torch.stack(scores).mean(0).cpu(), (read or scores)[0].float().reshape(len(batch.grid), -1).cpu()


@contextmanager
def reading_last_layer(network: MRCNN) -> Iterator[list[Tensor]]:
    """Collects the inputs of the coarse network's last linear layer, if it has one."""
    read: list[Tensor] = []
    with ExitStack() as stack:
        for layer in [layer for layer in network.coarse.modules() if isinstance(layer, nn.Linear)][-1:]:
            stack.enter_context(layer.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0])))
        yield read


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
