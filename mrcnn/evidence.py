"""How much each boundary cell speaks for a class, on the very input that the network classified."""

import torch
from torch import Tensor

from mrcnn.batches import Batch
from mrcnn.networks import MRCNN

STEPS = 8


def evidence(network: MRCNN, batch: Batch, boundary: Tensor, blocks: Tensor, label: int) -> Tensor:
    """(boundary cells,), for a batch of one shape whose `boundary` cells have these `blocks`.

    These are integrated gradients (Sundararajan et al., 2017), weighted by rarity. The flat faces of a
    part all hold the same few blocks, and their many small shares would hide the one feature.
    """
    return integrated_gradients(network, batch, boundary, label) * rarity(blocks)


def integrated_gradients(network: MRCNN, batch: Batch, boundary: Tensor, label: int, steps: int = STEPS) -> Tensor:
    """Each cell's share of what the class's score gains, as the boundary cells fade in from empty."""
    eta = network.eta(batch).detach() if len(batch.cells) else None

    def embedded(opacity: Tensor) -> Tensor:
        gate = torch.ones(batch.grid.numel(), dtype=opacity.dtype).index_put((boundary,), opacity)
        faded = batch._replace(grid=batch.grid * gate.view_as(batch.grid))
        return network.embed(faded, None if eta is None else eta * gate[batch.cells, None])

    with torch.enable_grad():
        opacity = torch.ones(len(boundary), dtype=next(network.parameters()).dtype, requires_grad=True)
        whole, empty = embedded(opacity), embedded(torch.zeros_like(opacity))
        # The embedding is linear in the opacity, so the path between the two is straight.
        along = (torch.arange(steps).view(-1, 1, 1, 1, 1) + 0.5) / steps
        path = (empty + along * (whole - empty)).detach().requires_grad_()
        logits = network.eval().coarse(path)
        (gradients,) = torch.autograd.grad((logits[:, label] - logits.mean(1)).sum(), path)
        return torch.autograd.grad(whole, opacity, gradients.mean(0, keepdim=True))[0]


def rarity(blocks: Tensor) -> Tensor:
    """The information in each block (K, words): the log of how seldom the shape holds it. A dense grid has none."""
    if blocks.shape[1] == 0:
        return torch.ones(len(blocks))
    _, which, counts = blocks.unique(dim=0, return_inverse=True, return_counts=True)
    return ((len(blocks) + 1) / counts[which]).log()
