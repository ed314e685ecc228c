"""Ordinary layers, in forms that run faster than torch's own."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Fold(nn.Module):
    """Moves each 2³ cells into channels. A 2³ convolution of the result is a 4³ one of stride 2
    on the input, but runs much faster than a convolution of a single channel."""

    def forward(self, x: Tensor) -> Tensor:  # (B, C, c, c, c) -> (B, 8C, c/2 + 1, c/2 + 1, c/2 + 1)
        x = F.pad(x, (1, 1 + x.shape[-1] % 2) * 3)
        batch, channels, side = len(x), x.shape[1], x.shape[2] // 2
        x = x.reshape(batch, channels, side, 2, side, 2, side, 2).permute(0, 1, 3, 5, 7, 2, 4, 6)
        # Two copies of long runs take less than half as long as one copy of pairs.
        x = x.reshape(batch, -1, side**3).mT.contiguous()
        return x.view(batch, side, side, side, -1).permute(0, 4, 1, 2, 3)


class MaxPool(nn.MaxPool3d):
    """A maximum is exact in bfloat16, yet on a CPU torch would first convert to float32."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(x)


class AveragePool(nn.AvgPool3d):
    """On a CPU, torch's converts to float32 and moves the channels first. Adding neighbours does neither."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or self.kernel_size != 2 or x.shape[-1] % 2:
            return super().forward(x)
        x = x.permute(0, 2, 3, 4, 1)
        for axis in (1, 2, 3):
            even, odd = x.unflatten(axis, (-1, 2)).unbind(axis + 1)
            x = even + odd
        return x.permute(0, 4, 1, 2, 3) / 8
