"""3D Grad-CAM: where in the grid a network finds the class that it predicts."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.batches import Batch
from mrcnn.device import mixed_precision
from mrcnn.errors import InputError
from mrcnn.networks import MRCNN

MIN_MAP_SIDE = 4


class GradCAM:
    """The map γ of stored grids, with a network's current weights: (B, 1, c, c, c) -> (B, c, c, c)."""

    def __init__(self, network: MRCNN, label: int | None = None) -> None:
        self.network, self.label = network, label
        self.layer: nn.Module | None = None

    def __call__(self, grids: Tensor) -> Tensor:
        with mixed_precision(grids.device):
            return self._map_of(self.network.unrefined(grids), grids.shape[-1])

    def _map_of(self, embedded: Tensor, side: int) -> Tensor:
        coarse = self.network.eval().coarse
        if self.layer is None:  # finding it takes a forward pass
            self.layer = find_feature_layer(coarse, embedded)
        return gradcam(coarse, embedded, self.layer, side, self.label)


class RefinedGradCAM(GradCAM):
    """Line 3 of Algorithm 2: γ of the grid with η in every boundary cell, from a batch of them all."""

    def __call__(self, whole: Batch) -> Tensor:  # type: ignore[override]
        with mixed_precision(whole.grid.device):
            with torch.no_grad():
                embedded = self.network.eval().embed(whole)
            return self._map_of(embedded, whole.grid.shape[-1])


def gradcam(network: nn.Module, grid: Tensor, layer: nn.Module, side: int, label: int | Tensor | None = None) -> Tensor:
    """(B, C, c, c, c) -> (B, side, side, side) saliency, for a network in eval mode.

    It explains `label`, of all shapes or of each, or else the predicted class: with the true one, a selection
    would leak it. The final ReLU is left out, so that cells below zero can still be ranked.
    """
    captured = []

    def track_from_here(_layer: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # no graph is kept for the layers before this one
        captured.append(output.detach().requires_grad_())
        return captured[0].clone()

    with layer.register_forward_hook(track_from_here), torch.no_grad():
        logits = network(grid)
        score = (
            logits.max(1).values if label is None else logits[torch.arange(len(grid), device=grid.device), label]
        ).sum()
        (features,) = captured
        (gradient,) = torch.autograd.grad(score, features)
    weights = gradient.mean((2, 3, 4), keepdim=True, dtype=torch.float32)
    saliency = (weights * features.detach()).sum(1, keepdim=True)
    return F.interpolate(saliency, side, mode="trilinear")[:, 0]


def find_feature_layer(network: nn.Module, grid: Tensor) -> nn.Module:
    """The last convolution, or its ReLU, whose output is still at least 4³."""
    sides: list[tuple[nn.Module, int]] = []

    def record(layer: nn.Module, _inputs: Any, output: Tensor) -> None:
        if output.dim() == 5:
            sides.append((layer, output.shape[-1]))

    layers = [m for m in network.modules() if isinstance(m, nn.Conv3d | nn.ReLU | nn.LeakyReLU)]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        with torch.no_grad():
            network(grid[:1])
    finally:
        for hook in hooks:
            hook.remove()
    calls = [layer for layer, _ in sides]
    least = min(MIN_MAP_SIDE, max((side for _, side in sides), default=0))
    # A ReLU that serves several convolutions does not name one place in the network.
    usable = [layer for layer, side in sides if side >= least and calls.count(layer) == 1]
    if not usable:
        raise InputError('Grad-CAM needs a Conv3d in the coarse network; use selection="random"')
    return usable[-1]
