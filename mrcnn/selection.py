"""Choosing the boundary cells to refine: all, a random share, or the salient zones (section 4.3)."""

from collections.abc import Callable

import torch
from torch import Tensor

from mrcnn.batches import Resident
from mrcnn.bits import scramble
from mrcnn.device import CPU, chunks
from mrcnn.gradcam import GradCAM, RefinedGradCAM
from mrcnn.networks import MRCNN

Score = Callable[[Tensor], Tensor]  # coarse grids (B, 1, c, c, c) -> how much each cell matters (B, c, c, c)
Rule = Callable[[MRCNN], Score | None]  # makes the score that follows a network's weights
GRAD_CAMS = {"gradcam": GradCAM, "gradcam-refined": RefinedGradCAM}
LOTTERY_SIZE = 2**20


def make_score(selection: str, network: MRCNN) -> Score | None:
    """Without a score, all cells tie, and the lottery alone decides."""
    return GRAD_CAMS[selection](network) if selection in GRAD_CAMS else None


def scores_of(resident: Resident, shapes: slice, score: Score) -> Tensor:
    return score(resident.whole(shapes)) if isinstance(score, RefinedGradCAM) else score(resident.grids(shapes))


def select(resident: Resident, score: Score | None, salt: int = 0) -> None:
    """Refine the boundary cells that `score` ranks highest in each shape. No label is read."""
    keeps_all = resident.first_refined[-1] == len(resident.data.fine_bits)
    if not resident.refines or (keeps_all and resident.is_selected):
        return
    # Reading every block of a GPU's chunk would take more memory than a training step does.
    sized_for = CPU if isinstance(score, RefinedGradCAM) else resident.device
    for shapes in chunks(len(resident.data), resident.side, sized_for):
        cells = resident.boundary_cells(shapes)
        if keeps_all:
            ranking = torch.arange(len(cells), device=cells.device)
        else:
            scores = scores_of(resident, shapes, score) if score else None
            ranking = rank(cells, resident.side**3, scores, resident.digests[shapes], salt)
        resident.refine(shapes, cells, ranking)


def rank(cells: Tensor, volume: int, scores: Tensor | None, digests: Tensor, salt: int = 0) -> Tensor:
    """The order of `cells` (indices into B flattened grids): by shape, then highest score, then lottery.

    A cell's lot follows its shape's content (`digests`) and `salt`, never the shape's place in the data.
    """
    shape, cell = cells // volume, cells % volume
    lot = (scramble(digests[shape] + salt * volume + cell) >> 40) % LOTTERY_SIZE  # the high bits are the best mixed
    keys = [lot.int(), shape.short()]
    if scores is not None:
        keys.insert(1, _sortable(-scores.flatten()[cells]))
    order = torch.arange(len(cells), device=cells.device)
    for key in keys:  # a stable sort keeps the earlier order among ties, so the last key counts most
        order = order[key[order].argsort(stable=True)]
    return order


def _sortable(values: Tensor) -> Tensor:
    """Integers in the order of these floats, since a CPU sorts integers several times faster.

    A positive float's bits grow with it. A negative one's shrink, so its magnitude is inverted.
    """
    bits = values.float().view(torch.int32)
    return torch.where(bits < 0, bits ^ torch.iinfo(torch.int32).max, bits)
