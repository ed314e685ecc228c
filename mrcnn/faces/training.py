"""The classifier's trainer, with a loss for each face in place of one for each part."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mrcnn.errors import InputError
from mrcnn.faces.dataset import FaceDataset
from mrcnn.faces.network import FaceNetwork, Surfaces
from mrcnn.feed import StoredGrids
from mrcnn.invariance import Trial
from mrcnn.recipe import Architecture, Recipe
from mrcnn.symmetries import symmetries_of
from mrcnn.training import Trainer

FACE_RECIPE = Recipe(
    Architecture((24, 32, 64), hidden=96, fine_width=64, channels=16, family="multiscale"),
    selection="all",
    learning_rate=4e-3,
    label_smoothing=0.01,
    balance=False,
    mirror="auto",
    shift=0,
    augment="voxels",
)
ALL_SYMMETRIES = {"mirror": "xyz", "rotate": "quarter"}
SETTLED_AT = 0.35  # the share of the run after which the symmetries' probation begins
COMMON = 0.25  # faces a part, of a class whose poor fit is not just for want of examples


class TurnedGrids(StoredGrids):
    """The stored grids, mirrored and turned every way, unless that confuses classes such as top and bottom."""

    def __init__(self, data: Any, recipe: Recipe, device: torch.device) -> None:
        names = [name for name in ALL_SYMMETRIES if getattr(recipe, name) == "auto"]
        self.trial = Trial(names, is_holding_out=False, adopted_at=SETTLED_AT)
        super().__init__(data, recipe.with_settings(**self.trial.limited(ALL_SYMMETRIES)), device)
        self.classes = len(data.classes)

    def refresh(self, epoch: int) -> bool:
        self.symmetries = torch.as_tensor(symmetries_of(self.recipe), device=self.resident.device)
        self.tally = torch.zeros(self.classes, 2, device=self.resident.device)  # faces named wrongly, and rightly
        return False

    def review(self, progress: float, hits: Tensor, network: Any) -> None:
        wrong, right = self.tally[self.tally.sum(1) >= COMMON * len(self.pool)].cpu().numpy().T
        worst_fit = np.min(right / (wrong + right), initial=1)
        self.recipe = self.recipe.with_settings(**self.trial.review(progress, worst_fit, dict))


class FaceTrainer(Trainer):
    data: Any

    def __init__(
        self, data: FaceDataset, recipe: Recipe, seed: int, device: torch.device, coarse_network: Any = None
    ) -> None:
        if not len(data):
            raise InputError("there are no parts to train on; put some in a folder train/")
        for name in ("selection", "augment", "shift", "scale", "erase"):
            if getattr(recipe, name) != getattr(FACE_RECIPE, name):
                raise InputError(f"a model of faces needs {name}={getattr(FACE_RECIPE, name)!r}")
        if recipe.architecture.family != "multiscale" or coarse_network is not None or recipe.rotate == "any":
            raise InputError('a model of faces needs the built-in multiscale networks, and cannot have rotate="any"')
        recipe = recipe.sized_for(len(data), views=160_000, least_epochs=15)  # a part teaches with every face
        super().__init__(data, recipe, seed, device)  # type: ignore[arg-type]
        self.can_record = False  # no two batches have as many surfaces

    def _step(self, shapes: Tensor) -> Tensor:
        surfaces = Surfaces.of(self.data, shapes.cpu().numpy(), self.device)
        symmetry = self.feed.symmetries[torch.randint(len(self.feed.symmetries), ())]
        has_area = surfaces.of_face >= 0
        logits = self.network(self.feed.resident.batch(shapes), surfaces, symmetry)[surfaces.of_face[has_area]]
        labels = surfaces.labels[has_area]
        self.feed.tally.index_put_((labels, (logits.argmax(1) == labels).long()), logits.new_ones(()), accumulate=True)
        return self._learn(logits, labels).mean()

    def _make_feed(self, recipe: Recipe) -> TurnedGrids:
        return TurnedGrids(self.data, recipe, self.device)

    def _make_network(self, recipe: Recipe, _: object) -> FaceNetwork:
        return FaceNetwork(self.data.coarse, self.data.fine, len(self.data.classes), recipe.architecture)
