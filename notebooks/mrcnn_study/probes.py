"""Measurements taken inside a run: embeddings for Fig. 7, and whether the salient zones matter."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mrcnn.batches import Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import mixed_precision
from mrcnn.gradcam import GradCAM
from mrcnn.inference import selected
from mrcnn.networks import MRCNN
from mrcnn.selection import GRAD_CAMS
from mrcnn.training import Trainer
from mrcnn_study.examples import example_indices
from mrcnn_study.records import Embedding, Record


def prepared(trainer: Trainer, data: VoxelDataset) -> Resident:
    """Other shapes than the trainer's, with their cells chosen by its network as it is now."""
    return selected(data, trainer.recipe, trainer.rule(trainer.network), trainer.device)


def embeddings(trainer: Trainer, data: VoxelDataset) -> list[Embedding]:
    """One for each example shape."""
    examples = prepared(trainer, data.subset(example_indices(data)))
    found = []
    for i in range(len(examples.data)):
        batch = examples.batch(torch.tensor([i], device=trainer.device))
        with torch.no_grad():
            eta = trainer.network.embed(batch)[:, 0].flatten()[batch.cells]
        found.append(Embedding(cells=batch.cells.tolist(), eta=eta.double().round(decimals=2).tolist()))
    return found


def deletion_test(trainer: Trainer, test: VoxelDataset, record: Record) -> None:
    """Record the predictions after emptying the salient cells, or as many in random zones or scattered.

    Random zones are as smooth as Grad-CAM's, so they are the fair control: a hole of any kind hurts
    more than scattered gaps.
    """
    network, generator = trainer.network, torch.Generator().manual_seed(0)

    def random_field(grids: Tensor) -> Tensor:
        field = torch.rand(len(grids), 1, 8, 8, 8, generator=generator).to(grids.device)
        return F.interpolate(field, grids.shape[2:], mode="trilinear")[:, 0]

    gradcam = GRAD_CAMS.get(trainer.recipe.selection, GradCAM)(network)
    salient, zones, scattered = (
        selected(test, trainer.recipe, score, trainer.device) for score in (gradcam, random_field, None)
    )
    record.predictions_without_salient = _predict_without(network, salient, salient)
    record.predictions_without_zones = _predict_without(network, salient, zones)
    record.predictions_without_scattered = _predict_without(network, salient, scattered)
    record.share_off_faces = {"salient": _share_off_faces(salient), "random": _share_off_faces(scattered)}


def _predict_without(network: MRCNN, shapes: Resident, deleted: Resident) -> list[int]:
    """With the cells emptied that `deleted` would refine."""
    predicted = []
    for batch, gone in zip(shapes.in_order(), deleted.in_order(), strict=True):
        kept = torch.ones_like(batch.grid).flatten().index_fill_(0, gone.cells, 0).view_as(batch.grid)
        with torch.no_grad(), mixed_precision(shapes.device):
            predicted += network.coarse(network.embed(batch) * kept).argmax(1).tolist()
    return predicted


def _share_off_faces(shapes: Resident) -> float:
    """On parts cut from a block that fills the grid, cells off the grid's faces are the machined ones."""
    inner = torch.zeros((shapes.side,) * 3, dtype=torch.bool, device=shapes.device)
    inner[1:-1, 1:-1, 1:-1] = True
    return inner.flatten()[shapes.cells].float().mean().item()
