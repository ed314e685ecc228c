"""The MRCNN with a decoder, which is read at each surface; neighbouring surfaces then confer.

Shapes are as in networks.py, with S surfaces, E borders, P points a surface and a width W.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrcnn.batches import Batch
from mrcnn.dataset.store import rows_of
from mrcnn.faces.dataset import FaceStore
from mrcnn.faces.graph import BORDER_MEASURES, SURFACE_MEASURES
from mrcnn.multiscale import Encoder, convolution, merged_cells
from mrcnn.networks import MRCNN
from mrcnn.recipe import Architecture
from mrcnn.symmetries import turned

ROUNDS = 4


class Surfaces(NamedTuple):
    """The graphs of a batch of parts, as one graph."""

    owner: Tensor  # (S,): each surface's part
    measures: Tensor  # (S, SURFACE_MEASURES)
    samples: Tensor  # (S, P, 2, 3)
    pairs: Tensor  # (E, 2)
    borders: Tensor  # (E, BORDER_MEASURES)
    of_face: Tensor  # (faces,): each face's surface, or -1
    labels: Tensor  # (faces,)

    @classmethod
    def of(cls, data: FaceStore, parts: np.ndarray, device: torch.device) -> "Surfaces":
        surfaces, borders, faces = (rows_of(data.first_rows[name], parts) for name in ("surfaces", "pairs", "labels"))
        n_surfaces, n_borders, n_faces = data.counts[parts].T
        before, of_face = n_surfaces.cumsum() - n_surfaces, data.surface_of_face[faces]
        arrays = (
            np.arange(len(parts)).repeat(n_surfaces),
            data.surfaces[surfaces],
            data.samples[surfaces],
            data.pairs[borders] + before.repeat(n_borders)[:, None],
            data.borders[borders],
            np.where(of_face < 0, -1, of_face + before.repeat(n_faces)),
            data.labels[faces],
        )
        return cls(*(torch.from_numpy(a).to(device, torch.float32 if a.dtype == "f2" else torch.int64) for a in arrays))


class UNet(Encoder):
    """The classifier's stages, and a way back up: (B, C, c, c, c) -> its input, and the first stage's grid."""

    def __init__(self, side: int, channels: int, architecture: Architecture) -> None:
        super().__init__(side, channels, architecture)
        steps = pairwise(self.channels[1:])
        self.up = nn.ModuleList(nn.Sequential(*convolution(below, above, kernel=1)) for above, below in steps)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        embedded, *stages, x = self.levels(x)
        for stage, up in zip(stages[::-1], self.up[::-1], strict=True):
            x = stage + F.interpolate(up(x), stage.shape[2:])
        return embedded, x


class Round(nn.Module):
    """Each surface hears from its neighbours, across the border with each: (S, W) -> (S, W)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalize = nn.LayerNorm(width)
        self.ends = nn.Linear(width, 2 * width)
        self.border = nn.Linear(width // 2, width, bias=False)
        self.update = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, x: Tensor, pairs: Tensor, borders: Tensor, neighbours: Tensor) -> Tensor:
        own, other = pairs.T
        normalized = self.normalize(x)
        hearing, telling = self.ends(normalized).chunk(2, 1)
        messages = (hearing.index_select(0, own) + telling.index_select(0, other) + self.border(borders)).relu()
        # The borders are sorted by surface, so a bag of embeddings pools them, and much faster than a scatter.
        rows = torch.arange(len(messages), device=x.device)
        heard = [F.embedding_bag(rows, messages, neighbours, mode=mode) for mode in ("mean", "max")]
        return x + self.update(torch.cat([normalized, *heard], 1))


class FaceNetwork(MRCNN):
    """Maps a `Batch` and its `Surfaces` to (S, classes) logits."""

    def __init__(self, coarse: int, fine: int, classes: int, architecture: Architecture) -> None:
        side, channels = (math.ceil(coarse / merged_cells(coarse)), architecture.channels) if fine > 1 else (coarse, 1)
        unet, width = UNet(side, channels, architecture), architecture.hidden
        super().__init__(coarse, fine, classes, architecture, unet)
        self.at_points = nn.Sequential(nn.Linear(sum(unet.channels[:2]) + 6, width // 2), nn.ReLU())
        self.from_points = nn.Linear(width, width)
        self.from_measures = _two_layers(SURFACE_MEASURES, width)
        self.from_borders = nn.Sequential(_two_layers(BORDER_MEASURES, width // 2), nn.ReLU())
        self.rounds = nn.ModuleList(Round(width) for _ in range(ROUNDS))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, batch: Batch, surfaces: Surfaces, symmetry: Tensor | None = None) -> Tensor:  # type: ignore[override]
        samples = surfaces.samples
        if symmetry is not None:
            batch, samples = turned(batch, symmetry, self.block_side), samples @ symmetry.T.to(samples.dtype)
        places, normals = samples.unbind(2)
        embedded, decoded = self.coarse(self.embed(batch))
        within_cell = ((places + 0.5) * embedded.shape[-1]).frac() - 0.5
        readings = [read_cells(grid, surfaces.owner, places) for grid in (embedded, decoded)]
        seen = self.at_points(torch.cat([*readings, within_cell, normals], 2))  # (S, P, W / 2)
        x = self.from_points(torch.cat([seen.mean(1), seen.max(1).values], 1)) + self.from_measures(surfaces.measures)

        borders = self.from_borders(surfaces.borders)
        neighbours = torch.searchsorted(surfaces.pairs[:, 0].contiguous(), torch.arange(len(x), device=x.device))
        for conferring in self.rounds:
            x = conferring(x, surfaces.pairs, borders, neighbours)
        return self.head(x)


def _two_layers(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(), nn.Linear(after, after))


def read_cells(grid: Tensor, owner: Tensor, places: Tensor) -> Tensor:
    """(S, P, C): the cell of its part's grid that each point lies in."""
    side = grid.shape[-1]
    x, y, z = ((places + 0.5) * side).long().clamp(0, side - 1).unbind(2)
    cells = ((owner[:, None] * side + z) * side + y) * side + x
    return grid.permute(0, 2, 3, 4, 1).flatten(0, 3).index_select(0, cells.flatten()).unflatten(0, cells.shape)
