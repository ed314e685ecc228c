"""Choosing the boundary cells to refine: all, a random share, or the salient zones (Algorithm 2)."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from mrcnn.learning.batches import Resident
from mrcnn.learning.devices import chunks, mixed_precision
from mrcnn.learning.gradcam import find_feature_layer, gradcam
from mrcnn.learning.networks import MRCNN, unpack_bits

NOISE_BITS, SCORE_BITS = 20, 32
Score = Callable[[Tensor], Tensor]
# Finding the layer takes a forward pass, a third of the work of predicting one shape.
_feature_layers: WeakKeyDictionary[MRCNN, nn.Module] = WeakKeyDictionary()


def select(resident: Resident, network: MRCNN, method: str, salt: int = 0) -> None:
    """Refresh every shape's refined cells. No label is read.

    Random choices and ties follow the shape's content and `salt`, never its place in the data.
    """
    if not resident.refines:
        return
    if method == "gradcam":
        select_by(resident, saliency_function(network, resident), salt)
    else:
        select_by(resident, None, None if method == "all" else salt)


def saliency_function(network: MRCNN, resident: Resident) -> Score:
    """Grad-CAM with the current weights, from unrefined grids (B, 1, c, c, c) to (B, c, c, c)."""
    if network not in _feature_layers:
        with mixed_precision(resident.device):
            grid = network.unrefined(resident.grids(slice(1)))
            _feature_layers[network] = find_feature_layer(network.coarse.eval(), grid)
    layer = _feature_layers[network]

    def saliency(grids: Tensor) -> Tensor:
        network.eval()
        with mixed_precision(resident.device):
            return gradcam(network.coarse, network.unrefined(grids), layer)

    return saliency


def select_by(resident: Resident, score: Score | None, salt: int | None) -> None:
    """Refine the cells that `score` ranks highest. Without a score or a salt, keep index order."""
    for part in chunks(len(resident.data), resident.side, resident.device, 1 if score else 3):
        _keep_best(resident, part, score(resident.grids(part)) if score else None, salt)
    resident.counts.copy_(resident.first.diff())


def _keep_best(resident: Resident, part: slice, saliency: Tensor | None, salt: int | None) -> None:
    """One sort ranks the cells of all shapes in `part`: by shape, then saliency, then noise."""
    volume, first_block = resident.side**3, resident.data.first_block
    boundary = unpack_bits(resident.boundary[part], volume).flatten().view(torch.bool)
    flat = boundary.nonzero_static(size=int(first_block[part.stop] - first_block[part.start]))[:, 0]
    begin, end = map(int, resident.first_refined[[part.start, part.stop]])
    entries = torch.arange(begin, end, device=resident.device)
    shape = torch.searchsorted(resident.first, entries, right=True) - 1
    blocks_before = resident.first_block[shape] - int(first_block[part.start])
    chosen = blocks_before + entries - resident.first[shape]

    if salt is not None:
        owner = flat // volume
        key = _noise(flat - owner * volume + (resident.digests[part] + salt * volume)[owner])
        key |= owner << SCORE_BITS + NOISE_BITS
        if saliency is not None:
            key |= _descending(saliency.flatten()[flat]) << NOISE_BITS
        chosen = key.argsort(stable=True)[chosen]
    resident.cells[begin:end] = flat[chosen] % volume
    resident.rows[begin:end] = chosen - blocks_before


def _noise(values: Tensor) -> Tensor:
    values = values * 0x5851F42D4C957F2D
    values = (values ^ values >> 29) * 0x2545F4914F6CDD1D
    return values >> 40 & (1 << NOISE_BITS) - 1


def _descending(scores: Tensor) -> Tensor:
    """Unsigned 32-bit keys that sort the highest float first."""
    bits = scores.float().view(torch.int32)
    return 0x7FFFFFFF - (bits ^ (bits >> 31 & 0x7FFFFFFF)).long()
