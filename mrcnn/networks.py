"""The fine CNN, the coarse CNN, and the embedding that joins them (the paper's Algorithm 1).

Shapes: B shapes in a batch, c coarse cells a side, f fine cells a side, K refined cells, C channels.
Grids are indexed [z, y, x], so that flattening one unrolls x fastest. The networks here are the paper's;
multiscale.py has the default recipe's.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.batches import Batch, unpack_on_device
from mrcnn.bits import scramble
from mrcnn.errors import InputError
from mrcnn.layers import AveragePool, Fold, MaxPool
from mrcnn.multiscale import BlockNetwork, Normalize, PoolingCNN, levels_of, merge, merged_cells
from mrcnn.recipe import Architecture

STRIDED_FROM = 32  # on grids this large, the first convolution has stride 2


class FineCNN(nn.Module):
    """Convolution, max pooling and two dense layers, from one block of bits to η."""

    def __init__(self, fine: int, width: int, channels: int) -> None:
        super().__init__()
        self.fine = fine
        kernel = min(fine, 3)
        self.convolution = nn.Conv3d(1, width, kernel)
        self.hidden = nn.Linear(width * math.ceil((fine - kernel + 1) / 2) ** 3, width)
        self.output = nn.Linear(width, channels)
        nn.init.ones_(self.output.bias)  # η starts near the coarse value that it replaces

    def forward(self, x: Tensor, _narrowness: Tensor | None) -> Tensor:  # (K, f³) -> (K, C)
        f, weight, bias = self.fine, self.convolution.weight, self.convolution.bias
        if f <= 4:
            # On so small a block the convolution is one matrix, its response to each single cell,
            # and one pooling window covers its output.
            impulses = torch.eye(f**3, dtype=weight.dtype, device=x.device).view(-1, 1, f, f, f)
            response = F.conv3d(impulses, weight).flatten(2).mT  # (f³, positions, width)
            x = (x @ response.flatten(1)).unflatten(1, response.shape[1:]).max(1).values
            x = x + bias.to(x.dtype)  # type: ignore[union-attr]
        else:
            x = F.max_pool3d(self.convolution(x.view(-1, 1, f, f, f)), 2, ceil_mode=True).flatten(1)
        return self.output(self.hidden(x.relu()).relu())


def coarse_cnn(side: int, channels: int, classes: int, architecture: Architecture) -> nn.Sequential:
    """Stages of convolution and pooling, then two dense layers: (B, C, c, c, c) -> (B, classes)."""
    pool = MaxPool if architecture.pooling == "max" else AveragePool

    def convolution(before: int, after: int, kernel: int = 3) -> list[nn.Module]:
        layer = nn.Conv3d(before, after, kernel, padding=(kernel - 1) // 2, bias=False)
        return [layer, nn.BatchNorm3d(after), nn.ReLU(inplace=True)]

    width, *later_widths = architecture.widths
    if side >= STRIDED_FROM:
        layers, side = [Fold(), *convolution(8 * channels, width, kernel=2)], math.ceil(side / 2)
    else:
        layers = convolution(channels, width)
    for next_width in later_widths:
        for _ in range(architecture.convolutions):
            layers += convolution(width, next_width)
            width = next_width
        if side > 2:
            layers, side = [*layers, pool(2, ceil_mode=True)], math.ceil(side / 2)
    if (window := math.ceil(side / 4)) > 1:
        layers, side = [*layers, pool(window, ceil_mode=True)], math.ceil(side / window)
    hidden = architecture.hidden
    layers += [nn.Flatten(), nn.Linear(width * side**3, hidden, bias=False), Normalize(hidden)]
    return _channels_last(*layers, nn.ReLU(), nn.Dropout(0.3), nn.Linear(hidden, classes))


def voxnet(side: int, channels: int, classes: int) -> nn.Sequential:
    """The layers of Maturana and Scherer (2015), as a control."""
    if side < 11:
        raise InputError(f"VoxNet needs a grid of 11 or more cells a side, not {side}")
    features = 32 * (((side - 5) // 2 - 1) // 2) ** 3
    return _channels_last(
        *(nn.Conv3d(channels, 32, 5, stride=2), nn.LeakyReLU(0.1), nn.Dropout(0.2)),
        *(nn.Conv3d(32, 32, 3), nn.LeakyReLU(0.1), MaxPool(2), nn.Dropout(0.3)),
        *(nn.Flatten(), nn.Linear(features, 128), nn.ReLU(), nn.Dropout(0.4), nn.Linear(128, classes)),
    )


def _channels_last(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


class MRCNN(nn.Module):
    """Maps a `Batch` to (B, classes) logits. With fine=1 it is the coarse network alone.

    `coarse_network` replaces the built-in one with any module from (B, C, c, c, c) to logits.
    """

    def __init__(
        self,
        coarse: int,
        fine: int,
        classes: int,
        architecture: Architecture = Architecture(),  # noqa: B008
        coarse_network: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.block_side = fine
        self.is_multiscale = architecture.family == "multiscale" and fine > 1
        self.channels = architecture.channels if fine > 1 else 1
        if coarse_network is not None:
            self.coarse = coarse_network
        elif architecture.family == "multiscale":
            side = math.ceil(coarse / merged_cells(coarse)) if fine > 1 else coarse
            self.coarse = PoolingCNN(side, self.channels, classes, architecture)
        elif architecture.family == "voxnet":
            self.coarse = voxnet(coarse, self.channels, classes)
        else:
            self.coarse = coarse_cnn(coarse, self.channels, classes, architecture)
        self.fine: nn.Module | None = None
        if self.is_multiscale:
            self.fine = BlockNetwork(fine, architecture.fine_width, architecture.channels)
        elif fine > 1:
            self.fine = FineCNN(fine, architecture.fine_width, architecture.channels)

    def eta(self, batch: Batch) -> Tensor:
        """The fine network's answer for each block, (K, C)."""
        assert self.fine is not None
        if batch.parts:  # a matrix product rounds a row differently among other rows
            return torch.cat([self.eta(part) for part in batch.split()])
        blocks, narrowness, which = batch.blocks, batch.narrowness if self.is_multiscale else None, None
        if not blocks.is_cuda:  # most blocks repeat; a GPU is faster doing them all than finding out which
            kept, which = _distinct(blocks, narrowness)
            blocks, narrowness = blocks[kept], None if narrowness is None else narrowness[kept]
        bits = unpack_on_device(blocks, self.block_side**3)
        bits = bits if batch.bit_order is None else bits.index_select(1, batch.bit_order)
        eta = self.fine(bits.to(compute_dtype(self)), None if narrowness is None else levels_of(narrowness))
        return eta if which is None else eta.index_select(0, which)

    def embed(self, batch: Batch, eta: Tensor | None = None) -> Tensor:
        """The coarse grid with η in its refined cells, (B, C, c, c, c).

        Autograd reads each η's gradient back from the cell that it was written to (equation 1).
        """
        if self.fine is None or batch.cells.shape[0] == 0:
            return self.unrefined(batch.grid)
        eta = self.eta(batch) if eta is None else eta
        if self.is_multiscale:
            return merge(batch.grid, batch.cells, eta)
        flat = eta.new_empty(batch.grid.numel() + 1, self.channels)  # the last row takes padding
        flat[:-1] = batch.grid.reshape(-1, 1)
        flat.index_copy_(0, batch.cells, eta)
        return flat[:-1].view(*batch.grid[:, 0].shape, -1).permute(0, 4, 1, 2, 3)

    def unrefined(self, grid: Tensor) -> Tensor:
        """The coarse network's input when no cell is refined."""
        grid = grid.to(compute_dtype(self))
        if self.is_multiscale:
            return merge(grid, grid.new_empty(0, dtype=torch.int64), grid.new_empty(0, self.channels))
        return grid.expand(-1, self.channels, -1, -1, -1)

    def forward(self, batch: Batch) -> Tensor:
        return self.coarse(self.embed(batch))


def _distinct(blocks: Tensor, narrowness: Tensor | None) -> tuple[Tensor, Tensor]:
    """A row for each distinct block, and which of those each block is. Several words are told by a 64-bit hash."""
    words = list(blocks.T) + ([] if narrowness is None else [narrowness])
    key = words[0]
    for word in words[1:]:
        key = scramble(scramble(key)) + word
    distinct, which = key.unique(return_inverse=True)
    return torch.empty_like(distinct).scatter_(0, which, torch.arange(len(key))), which


def compute_dtype(network: nn.Module) -> torch.dtype:
    parameter = next(network.parameters())
    device = parameter.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else parameter.dtype
