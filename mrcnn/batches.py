"""What the networks take: batches, built from a data set that stays on the device as bits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import chunks, in_threads
from mrcnn.voxels.grid import Voxels
from mrcnn.voxels.narrowness import narrowness

ALIGNMENT = 64  # rows; a GPU multiplies matrices fastest at multiples of it


class Batch(NamedTuple):
    """B coarse grids of c cells a side, and the fine blocks of the K cells to refine."""

    grid: Tensor  # (B, 1, c, c, c) uint8
    cells: Tensor  # (K,) int64 index into the flattened grid; one past its end is padding
    blocks: Tensor  # (K, words) int64, the fine cells as bits
    narrowness: Tensor | None = None  # (K,) int64; see voxels/narrowness.py
    bit_order: Tensor | None = None  # (f³,): in a turned batch, the bit of a block that each fine cell now has
    parts: tuple[int, ...] = ()  # how many of the cells each shape has, if its blocks are to be read by themselves

    def split(self) -> Iterator["Batch"]:
        """The blocks of each of `parts` by themselves."""
        ends = np.unique([0, *np.cumsum(self.parts)]).tolist()
        for rows in map(slice, ends, ends[1:]):
            narrowness = None if self.narrowness is None else self.narrowness[rows]
            yield self._replace(cells=self.cells[rows], blocks=self.blocks[rows], narrowness=narrowness, parts=())

    def to(self, device: torch.device | str) -> "Batch":
        return Batch._make(each.to(device) if torch.is_tensor(each) else each for each in self)


def unpack_on_device(words: Tensor, count: int) -> Tensor:
    """(n, words) int64 -> (n, count) uint8. torch has no `unpackbits`."""
    places = torch.arange(8, dtype=torch.uint8, device=words.device)
    return (words.view(torch.uint8)[..., None] >> places).bitwise_and_(1).flatten(1)[:, :count]


def share_of(counts: np.ndarray, fraction: float) -> np.ndarray:
    """Rounded up, but not for a rounding error in the product."""
    return np.ceil(counts * fraction - 1e-9).astype(np.int64)


class Resident:
    """The bits of a data set, and which boundary cells of each shape are refined at present.

    Shape i refines `quota[i]` cells, listed in `cells` from `first_refined[i]` on. The quotas never
    change, so the host knows every size without waiting for the device. With `narrow`, batches
    carry their blocks' narrowness.
    """

    def __init__(self, data: VoxelDataset, fraction: float, device: torch.device, narrow: bool = False) -> None:
        def put(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        self.data, self.device, self.side = data, device, data.coarse
        self.occupied, self.labels = put(data.occupied_bits), put(data.labels)
        self.quota = share_of(np.diff(data.first_block), fraction if data.fine > 1 else 0)
        self.first_refined = np.concatenate([[0], self.quota.cumsum()])
        self.refines = bool(self.quota.any())
        self.is_selected = False  # no cell is refined before the first selection
        self.reads_apart = False  # slower, but then not even a rounding error in a choice hangs on another shape
        self.capacity = 0
        if self.refines:
            self.boundary, self.blocks = put(data.boundary_bits), put(data.fine_bits)
            self.digests, self.first_block = put(data.digests), put(data.first_block)
            self.narrowness = put(_narrowness_of(data)) if narrow else None
            self.first = put(self.first_refined)
            self.counts = torch.zeros_like(self.labels)  # the quotas, once there is a selection
            self.cells = torch.zeros(self.first_refined[-1], dtype=torch.int32, device=device)
            self.rows = torch.zeros_like(self.cells)  # in its shape's blocks: the cell's prefix sum

    def grids(self, shapes: Tensor | slice) -> Tensor:
        """(B, 1, c, c, c) uint8."""
        return unpack_on_device(self.occupied[shapes], self.side**3).reshape(-1, 1, *(self.side,) * 3)

    def boundary_cells(self, shapes: slice) -> Tensor:
        """The boundary cells of these shapes in order, as indices into their flattened grids."""
        count = self.data.first_block[shapes.stop] - self.data.first_block[shapes.start]
        mask = unpack_on_device(self.boundary[shapes], self.side**3).flatten().view(torch.bool)
        return mask.nonzero_static(size=int(count))[:, 0]

    def whole(self, shapes: slice) -> Batch:
        """These shapes with every boundary cell, whatever is selected."""
        first = self.data.first_block[shapes.start : shapes.stop + 1]
        rows, cells = slice(first[0], first[-1]), self.boundary_cells(shapes)
        narrowness = None if self.narrowness is None else self.narrowness[rows]
        parts = tuple(np.diff(first).tolist()) if self.reads_apart else ()
        return Batch(self.grids(shapes), cells, self.blocks[rows], narrowness, parts=parts)

    def refine(self, shapes: slice, cells: Tensor, ranking: Tensor) -> None:
        """Refine each shape's quota of its `boundary_cells`. `ranking` orders them by shape, best first."""
        begin, end = map(int, self.first_refined[[shapes.start, shapes.stop]])
        entries = torch.arange(begin, end, device=self.device)
        owner = torch.searchsorted(self.first, entries, right=True) - 1
        owners_first_cell = self.first_block[owner] - int(self.data.first_block[shapes.start])
        chosen = ranking[owners_first_cell + entries - self.first[owner]]
        self.cells[begin:end] = cells[chosen] % self.side**3
        self.rows[begin:end] = chosen - owners_first_cell
        self.counts[shapes] = self.first[shapes.start : shapes.stop + 1].diff()
        self.is_selected = True

    def refined_cells(self, shape: int) -> np.ndarray:
        if not self.refines:
            return np.empty(0, int)
        return self.cells[self.first_refined[shape] : self.first_refined[shape + 1]].cpu().numpy()

    def pad_to_fit(self, batches: np.ndarray) -> None:
        """Give every batch the size of the largest of these (..., B) shapes, as a CUDA graph needs."""
        most = int(self.quota[batches].sum(-1).max())
        self.capacity = most + -most % ALIGNMENT

    def batch(self, shapes: Tensor) -> Batch:
        """These shapes with their refined cells."""
        size = self.capacity or (int(self.counts[shapes].sum()) if self.is_selected else 0)
        return self._gather(shapes, size)

    def in_order(self) -> Iterator[Batch]:
        """All shapes with their refined cells, a chunk at a time."""
        for chunk in chunks(len(self.data), self.side, self.device):
            shapes = torch.arange(chunk.start, chunk.stop, device=self.device)
            yield self._gather(shapes, int(self.quota[chunk].sum()))

    def _gather(self, shapes: Tensor, size: int) -> Batch:
        grid = self.grids(shapes)
        if not size:
            return Batch(grid, shapes[:0], shapes[:0, None])
        counts = self.counts[shapes]
        ends = counts.cumsum(0)
        slots = torch.arange(size, device=self.device)
        owner = torch.searchsorted(ends[:-1], slots, right=True)
        used = slots < ends[-1]
        entry = (slots + (self.first[shapes] - ends + counts)[owner]) * used
        cells = torch.where(used, owner * self.side**3 + self.cells[entry], grid.numel())
        rows = (self.first_block[shapes][owner] + self.rows[entry]) * used
        return Batch(grid, cells, self.blocks[rows], None if self.narrowness is None else self.narrowness[rows])


def _narrowness_of(data: VoxelDataset) -> np.ndarray:
    return np.concatenate(in_threads(lambda i: narrowness(data.voxels(i)), range(len(data))))


def collate(items: Sequence[tuple[Voxels, int]]) -> tuple[Batch, Tensor]:
    """The `collate_fn` for a DataLoader over a VoxelDataset. It refines every boundary cell."""
    grids, labels = zip(*items, strict=True)
    side = grids[0].coarse
    arrays = (
        np.stack([voxels.coarse_grid for voxels in grids]).view(np.uint8).reshape(-1, 1, side, side, side),
        np.flatnonzero([voxels.boundary for voxels in grids]),
        np.concatenate([voxels.fine_bits for voxels in grids]),
        np.concatenate([narrowness(voxels) for voxels in grids]),
    )
    grid, cells, blocks, levels = map(torch.from_numpy, arrays)
    return Batch(grid, cells, blocks, levels), torch.tensor(labels)
