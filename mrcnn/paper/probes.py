"""Measurements taken inside a run: embeddings for Fig. 7, and whether the salient zones matter."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.batches import Resident
from mrcnn.learning.devices import mixed_precision
from mrcnn.learning.inference import batches_in_order, make_resident, mean_class_accuracy, probabilities
from mrcnn.learning.networks import MRCNN
from mrcnn.learning.recipe import Recipe
from mrcnn.learning.selection import select, select_by
from mrcnn.paper.examples import example_indices
from mrcnn.paper.records import Record


def embeddings(network: MRCNN, data: VoxelDataset, recipe: Recipe, device: torch.device) -> list[Record]:
    """For each example shape, the refined cells and the first number of their η."""
    resident = make_resident(data.subset(example_indices(data)), recipe, device)
    select(resident, network, recipe.selection)
    found = []
    for i, quota in enumerate(resident.quota):
        batch = resident.batch(torch.tensor([i], device=device), int(quota))
        with torch.no_grad():
            eta = network.embed(batch)[:, 0].flatten()[batch.cells]
        found.append({"cells": batch.cells.tolist(), "eta": eta.double().round(decimals=2).tolist()})
    return found


def validation_scores(network: MRCNN, validation: Resident, recipe: Recipe) -> Record:
    """Accuracy with voting, and the log loss per class, which is steadier on a small split."""
    scores, labels = probabilities(network, validation, recipe, recipe.views), validation.data.labels
    losses = -np.log(scores[np.arange(len(labels)), labels].clip(1e-9))
    return {
        "val_voted_accuracy": mean_class_accuracy(scores.argmax(1), labels),
        "val_loss": float(np.mean([losses[labels == c].mean() for c in np.unique(labels)])),
    }


def deletion_test(network: MRCNN, test: Resident, recipe: Recipe) -> Record:
    """Predictions after emptying the salient cells, or as many in random zones or scattered.

    Random zones are as smooth as Grad-CAM's, so they are the fair control: a hole of any kind hurts
    more than scattered gaps.
    """
    generator = torch.Generator().manual_seed(0)

    def random_zones(grids: Tensor) -> Tensor:
        field = torch.rand(len(grids), 1, 8, 8, 8, generator=generator).to(test.device)
        return F.interpolate(field, grids.shape[2:], mode="trilinear")[:, 0]

    select(test, network, "gradcam")
    control, predictions = make_resident(test.data, recipe, test.device), {}
    for name, deleted, score in (
        ("salient", test, None),
        ("zones", control, random_zones),
        ("scattered", control, None),
    ):
        if deleted is control:
            select_by(control, score, salt=0)
        predicted = []
        for batch, gone in zip(batches_in_order(test), batches_in_order(deleted), strict=True):
            kept = torch.ones_like(batch.grid).flatten().index_fill_(0, gone.cells, 0).view_as(batch.grid)
            with torch.no_grad(), mixed_precision(test.device):
                predicted += network.coarse(network.embed(batch) * kept).argmax(1).tolist()
        predictions[f"predictions_without_{name}"] = predicted

    # On parts cut from a block that fills the grid, cells off the grid's faces are the machined ones.
    inner = torch.zeros((test.side,) * 3, dtype=torch.bool, device=test.device)
    inner[1:-1, 1:-1, 1:-1] = True
    shares = {
        name: inner.flatten()[r.cells].float().mean().item() for name, r in (("salient", test), ("random", control))
    }
    return predictions | {"share_off_faces": shares}
