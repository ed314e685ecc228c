"""A trained network with its classes and its grid, which names whole parts and explains why."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mrcnn.batches import Resident, share_of
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import CPU, choose_device
from mrcnn.errors import InputError, require_choice
from mrcnn.evidence import evidence
from mrcnn.explanation import Explanation
from mrcnn.gradcam import GradCAM
from mrcnn.inference import accuracy, probabilities, selected
from mrcnn.selection import Score, make_score, rank
from mrcnn.shapes.read import as_source, as_sources, describe
from mrcnn.trained import Trained
from mrcnn.training import Trainer
from mrcnn.voxels.build import report_bad, voxelize_many
from mrcnn.voxels.grid import Voxels, representation
from mrcnn.voxels.settings import GridSettings

ZONE_SHARE = 0.1  # of the strongest evidence, that puts a cell in the salient zones


@dataclass(eq=False, repr=False)
class Classifier(Trained):
    """What `train` returns for a `VoxelDataset`."""

    kind: str
    points: int  # sampled from each mesh, if the training data was
    fill: str = "sealed"  # these are as in the training data; the defaults are those of format versions 1 and 2
    up: str = "auto"

    def predict(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row of path, label and probability for each file, in files, folders, zips or memory.

        `up` is the files' up axis, by default that of the training files. Shapes go through
        the network one at a time, so that no result can depend on another file.
        """
        sources = as_sources(paths)
        rows, errors = [], []
        for source, voxels in zip(sources, self._voxelize(sources, up, progress), strict=True):
            if isinstance(voxels, InputError):
                errors.append(voxels)
            else:
                scores, _ = self._classify(voxels)
                rows.append((describe(source), self.classes[scores.argmax()], float(scores.max())))
        report_bad(errors, skip_bad)
        return pd.DataFrame(rows, columns=["path", "label", "probability"])

    def explain(
        self, path: Any, label: str | None = None, *, up: str | None = None, method: str = "evidence"
    ) -> Explanation:
        """Where on one shape the model finds the class that it predicts, or the class `label`.

        "evidence" follows the prediction back to the cells that made it. "gradcam" is the paper's map
        of the unrefined grid, by which a model of the `paper` recipe selects its cells.
        """
        require_choice("method", method, ("evidence", "gradcam"))
        source = as_source(path)
        (voxels,) = self._voxelize([source], up, progress=False)
        if isinstance(voxels, InputError):
            raise voxels
        scores, resident = self._classify(voxels)
        if label is not None:
            require_choice("label", label, self.classes)
        index = int(scores.argmax()) if label is None else self.classes.index(label)
        batch, boundary = resident.batch(torch.tensor([0])), torch.from_numpy(np.flatnonzero(voxels.boundary))
        if method == "gradcam":
            saliency = GradCAM(self.network, None if label is None else index)(resident.grids(slice(None)))[0].flatten()
            ranking = rank(boundary, self.coarse**3, saliency, torch.from_numpy(resident.data.digests))
            zones = boundary[ranking[: share_of(np.array(len(boundary)), self.recipe.fraction)]]
        else:
            values = evidence(self.network, batch, boundary, torch.tensor(voxels.fine_bits), index)
            saliency = torch.zeros(self.coarse**3).index_put((boundary,), values)
            zones = boundary[values >= min(values.max(), ZONE_SHARE * values.max())]
        return Explanation(
            name=Path(describe(source)).name,
            voxels=voxels,
            label=self.classes[index],
            probabilities=dict(zip(self.classes, scores.tolist(), strict=True)),
            saliency=saliency.view((self.coarse,) * 3).numpy().T,
            selected=self._as_mask(resident.refined_cells(0)),
            zones=self._as_mask(zones.numpy()),
        )

    def score(self, data: VoxelDataset, device: str = "auto") -> float:
        """The accuracy on every shape of `data`, in per cent."""
        if not len(data):
            raise InputError("there are no shapes to score")
        self._check_grid(data, "the data set")
        for name in {data.classes[label] for label in data.labels}:
            require_choice("a class of the data set", name, self.classes)
        chosen = choose_device(device)
        try:
            self.network.to(chosen)
            resident = selected(data, self.recipe, self._score, chosen)
            scores = probabilities(self.network, resident, self.recipe, self.recipe.views)
        finally:
            self.network.cpu()
        return accuracy(np.array(self.classes)[scores.argmax(1)], np.array(data.classes)[data.labels])

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> "Classifier":
        data = trainer.data
        return cls(**cls.fields_from(trainer), kind=data.kind, points=data.points, fill=data.fill, up=data.up)

    @cached_property
    def _score(self) -> Score | None:
        return make_score(self.recipe.selection, self.network)

    def _as_mask(self, cells: np.ndarray) -> np.ndarray:
        """Flat indices -> (c, c, c) bool, indexed [x, y, z]."""
        return np.isin(np.arange(self.coarse**3), cells).reshape((self.coarse,) * 3).T

    def _voxelize(self, sources: list[Any], up: str | None, progress: bool) -> Iterator[Voxels | InputError]:
        settings = GridSettings(self.coarse, self.fine, self.kind == "solid", up or self.up, self.points, self.fill)
        for source, voxels in zip(sources, voxelize_many(sources, settings, progress=progress), strict=True):
            try:
                if isinstance(voxels, Voxels):
                    self._check_grid(voxels, describe(source))
            except InputError as error:
                voxels = error
            yield voxels

    def _check_grid(self, grids: Voxels | VoxelDataset, name: str) -> None:
        given, wanted = (f"{representation(g.coarse, g.fine)} {g.kind}" for g in (grids, self))
        if given != wanted:
            raise InputError(f"{name}: gives a grid of {given}, but the model was trained on {wanted}")

    def _classify(self, voxels: Voxels) -> tuple[np.ndarray, Resident]:
        # Twice, since torch convolves a batch of one by a path that is slower than doing two.
        resident = selected(VoxelDataset.from_voxels([voxels, voxels]), self.recipe, self._score, CPU)
        scores = probabilities(self.network, resident, self.recipe, self.recipe.views)[0]
        return scores, resident

    def __repr__(self) -> str:
        return f"Classifier({representation(self.coarse, self.fine)}, {self.kind}, {len(self.classes)} classes)"
