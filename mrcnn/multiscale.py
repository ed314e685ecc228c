"""The default networks, which find a small feature wherever on the part it is.

Shapes are as in networks.py. The fine network reads a block's bits and its narrowness, and the
coarse network's head reads the strongest and the mean response of every stage.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.layers import Fold
from mrcnn.recipe import Architecture
from mrcnn.voxels.narrowness import LEVEL_BITS, MEASURES

LARGEST_SIDE = 16  # of the coarse network's input


class BlockNetwork(nn.Module):
    """Two hidden layers, from a block's bits and narrowness to η."""

    def __init__(self, fine: int, width: int, channels: int) -> None:
        super().__init__()
        self.from_bits = nn.Linear(fine**3, width)
        self.from_narrowness = nn.Linear(MEASURES, width, bias=False)
        # Large from the start, so that the few narrow blocks stand out before anything is learnt.
        nn.init.normal_(self.from_narrowness.weight, std=0.5)
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, channels))

    def forward(self, bits: Tensor, levels: Tensor) -> Tensor:  # (K, f³), (K, MEASURES) -> (K, C)
        return self.output(self.from_bits(2 * bits - 1) + self.from_narrowness(levels.to(bits.dtype).sqrt()))


def levels_of(narrowness: Any) -> Tensor:
    """(K,) words -> (K, MEASURES)."""
    return narrowness[:, None] >> LEVEL_BITS * torch.arange(MEASURES, device=narrowness.device) & 2**LEVEL_BITS - 1


def merged_cells(coarse: int) -> int:
    """How many coarse cells a side share one place of the coarse network's input."""
    return math.ceil(coarse / LARGEST_SIDE)


def merge(grid: Tensor, cells: Tensor, eta: Tensor) -> Tensor:
    """The embedding, (B, C, at most 16, 16, 16): each η is added to its cell, and the occupancy to channel 0.

    On a finer grid neighbouring cells share a place. That is a pooling of the embedded grid, but visits
    only the boundary.
    """
    coarse, merged = grid.shape[-1], merged_cells(grid.shape[-1])
    side = math.ceil(coarse / merged)
    along = torch.arange(coarse, device=grid.device) // merged
    place_of = ((along[:, None, None] * side + along[:, None]) * side + along).flatten()
    places = cells // coarse**3 % len(grid) * side**3 + place_of[cells % coarse**3]
    is_real = cells < grid.numel()  # padding adds nothing to the first place
    flat = eta.new_zeros(len(grid) * side**3, eta.shape[1])
    flat[:, 0] = F.avg_pool3d(grid.to(eta.dtype), merged, ceil_mode=True).flatten()
    flat.index_add_(0, places, eta * is_real[:, None])
    return flat.view(len(grid), side, side, side, -1).permute(0, 4, 1, 2, 3)


class Normalize(nn.BatchNorm1d):
    """Batch normalization that also takes a batch of one, as a data loader's last may be."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) == 1:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


class Encoder(nn.Module):
    """Stages of convolutions, each on a smaller grid than the one before."""

    def __init__(self, side: int, channels: int, architecture: Architecture) -> None:
        super().__init__()
        self.stem: nn.Module = nn.Identity()
        if side > LARGEST_SIDE:  # only a dense grid is: a strided convolution takes the fine network's place
            channels, side = architecture.channels, math.ceil(side / 2)
            self.stem = nn.Sequential(Fold(), *convolution(8, channels, kernel=2))
        widths = list(architecture.widths)
        while side > LARGEST_SIDE:  # so that the last stage always sees the whole part
            widths, side = [widths[0], *widths], math.ceil(side / 2)
        self.channels = [channels, *widths]  # after the stem, and after each stage

        self.stages = nn.ModuleList()
        for number, width in enumerate(widths):
            if number > 0:
                layers = convolution(channels, width, kernel=3, stride=2)
            elif side > LARGEST_SIDE // 2:  # most of the work is here, and this kernel does least
                layers = convolution(channels, width, kernel=2, stride=2, padding=side % 2)
            else:
                layers = convolution(channels, width, kernel=3)
            for _ in range(architecture.convolutions - 1 if number > 0 else 0):
                layers += convolution(width, width, kernel=3)
            self.stages.append(nn.Sequential(*layers))
            channels = width

    def levels(self, x: Tensor) -> list[Tensor]:
        """(B, C, c, c, c) -> the grid after the stem, and after each stage."""
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels


class PoolingCNN(Encoder):
    """One linear layer on a summary of each stage: (B, C, c, c, c) -> (B, classes).

    The input has a summary too, so that one block's η can decide the class by itself.
    """

    def __init__(self, side: int, channels: int, classes: int, architecture: Architecture) -> None:
        super().__init__(side, channels, architecture)
        features = 5 * self.channels[0] + 2 * sum(self.channels[1:])
        # Normalizing lets a rare feature, whose mean hardly moves, count as much as a large one.
        self.head = nn.Sequential(Normalize(features), nn.Linear(features, classes))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        embedded, *stages = self.levels(x)
        summaries = _summarize(embedded, with_places=True) + [each for x in stages for each in _summarize(x)]
        return self.head(torch.cat(summaries, 1))


def convolution(before: int, after: int, kernel: int, stride: int = 1, padding: int = 0) -> list[nn.Module]:
    layer = nn.Conv3d(before, after, kernel, stride, padding or (kernel - 1) // 2, bias=False)
    return [layer, nn.BatchNorm3d(after), nn.ReLU(inplace=True)]


def _summarize(x: Tensor, with_places: bool = False) -> list[Tensor]:
    """Each channel's mean and maximum. A maximum forgets where it was, unless its place is added."""
    side = x.shape[-1]
    where = F.max_pool3d(x.detach(), side, return_indices=True)[1].flatten(1)
    rows = x.permute(0, 2, 3, 4, 1).flatten(1, 3)  # as it lies in memory, which spares the gradient a copy
    mean, strongest = rows.sum(1) / side**3, rows.gather(1, where[:, None])[:, 0]
    if not with_places:
        return [mean, strongest]
    places = (where // side**2, where // side % side, where % side)
    return [mean, strongest, *(strongest * ((place + 0.5) / side - 0.5) for place in places)]
