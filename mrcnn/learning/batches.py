"""A data set resident on the device as bits, and batches built there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.networks import Batch, unpack_bits
from mrcnn.voxels.grid import Voxels


class Resident:
    """The bits of a data set, and which boundary cells of each shape are refined at present."""

    def __init__(self, data: VoxelDataset, fraction: float, device: torch.device) -> None:
        def put(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        self.data, self.device, self.side = data, device, data.coarse
        self.occupied, self.labels = put(data.occupied_bits), put(data.labels)
        # The number of refined cells never changes, so the host knows every size without asking.
        self.quota = np.ceil(np.diff(data.first_block) * fraction - 1e-9).astype(np.int64) * (data.fine > 1)
        self.first_refined = np.concatenate([[0], self.quota.cumsum()])
        self.refines = bool(self.quota.any())
        if self.refines:
            self.boundary, self.blocks = put(data.boundary_bits), put(data.fine_bits)
            self.digests, self.first_block = put(data.digests), put(data.first_block)
            self.first = put(self.first_refined)
            self.counts = torch.zeros_like(self.labels)  # zero until a shape has been selected from
            self.cells = torch.zeros(self.first_refined[-1], dtype=torch.int32, device=device)
            self.rows = torch.zeros_like(self.cells)  # in its shape's blocks: the cell's prefix sum

    def grids(self, shapes: Tensor | slice) -> Tensor:
        """(B, 1, c, c, c) uint8."""
        return unpack_bits(self.occupied[shapes], self.side**3).reshape(-1, 1, *(self.side,) * 3)

    def refined(self, shape: int) -> np.ndarray:
        """(c, c, c) bool, indexed [x, y, z]."""
        mask = np.zeros((self.side,) * 3, bool)
        if self.refines:
            mask.flat[self.cells[self.first_refined[shape] : self.first_refined[shape + 1]].cpu().numpy()] = True
        return mask.T

    def batch(self, shapes: Tensor, capacity: int) -> Batch:
        """These shapes with their refined cells, padded to `capacity` so that sizes can be static."""
        grid = self.grids(shapes)
        if not capacity:
            return Batch(grid, shapes[:0], shapes[:0, None])
        counts = self.counts[shapes]
        ends = counts.cumsum(0)
        slots = torch.arange(capacity, device=self.device)
        owner = torch.searchsorted(ends[:-1], slots, right=True)
        used = slots < ends[-1]
        entry = (slots + (self.first[shapes] - ends + counts)[owner]) * used
        cells = torch.where(used, owner * self.side**3 + self.cells[entry], grid.numel())
        return Batch(grid, cells, self.blocks[(self.first_block[shapes][owner] + self.rows[entry]) * used])


def collate(items: Sequence[tuple[Voxels, int]]) -> tuple[Batch, Tensor]:
    """The `collate_fn` for a DataLoader over a VoxelDataset. It refines every boundary cell."""
    grids, labels = zip(*items, strict=True)
    side = grids[0].coarse
    arrays = (
        np.stack([voxels.coarse_grid for voxels in grids]).view(np.uint8).reshape(-1, 1, side, side, side),
        np.flatnonzero([voxels.boundary for voxels in grids]),
        np.concatenate([voxels.fine_bits for voxels in grids]),
    )
    return Batch(*map(torch.from_numpy, arrays)), torch.tensor(labels)
