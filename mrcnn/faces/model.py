"""A trained face network with its classes and its grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mrcnn.device import CPU, choose_device, chunks
from mrcnn.errors import InputError
from mrcnn.faces.dataset import FaceDataset, FaceStore
from mrcnn.faces.features import COLUMNS, UNKNOWN, Features, feature_rows
from mrcnn.faces.graph import IS_CURVED
from mrcnn.faces.network import FaceNetwork, Surfaces
from mrcnn.faces.part import Part, bodies_of, read_part
from mrcnn.faces.training import FaceTrainer
from mrcnn.inference import selected
from mrcnn.shapes.many import read_each, report_bad
from mrcnn.shapes.read import as_sources, is_one_shape, names_of
from mrcnn.symmetries import voting_symmetries
from mrcnn.trained import Trained
from mrcnn.voxels.grid import representation
from mrcnn.voxels.settings import GridSettings

LEAST_PROBABILITY = 0.5  # of a class that is named
STRAY_SHARE = 0.002  # of a class's faces, that may be flat or curved only through a fault of the mesh


@dataclass(eq=False, repr=False)
class FaceModel(Trained):
    """What `train` returns for a `FaceDataset`."""

    network: FaceNetwork
    seen: list[list[bool]]  # whether each class had flat faces in training, and whether it had curved ones
    task: str = "faces"

    def predict(self, paths: Any, *, skip_bad: bool = False, progress: bool = True) -> pd.DataFrame:
        """A row of path, face, label and probability for each face, in files, folders, zips or memory.

        The faces of a STEP file are numbered from 0, as in its .seg file. Those of a mesh are its smooth patches.
        A face that no class fits is "unknown", with the probability that its likeliest class is wrong.
        """
        rows = []
        for name, part, kinds, probabilities in self._named(paths, skip_bad, progress):
            of_face = (np.append(*each)[part.voxels.surface_of_face] for each in ((kinds, UNKNOWN), (probabilities, 1)))
            rows += [(name, face, str(kind), p) for face, (kind, p) in enumerate(zip(*of_face, strict=True))]
        return pd.DataFrame(rows, columns=["path", "face", "label", "probability"])

    def features(self, path: Any, *, skip_bad: bool = False, progress: bool = True) -> pd.DataFrame:
        """A row of kind, faces, centre, size and probability for each feature. Stock is none.

        One part's table draws itself. For a folder, a zip or a list, the table has a first column `path`.
        """
        if is_one_shape(path):
            ((name, *named),) = self._named(path, skip_bad=False, progress=False)
            return Features.of(Path(name).name, *named)
        rows = [(name, *row) for name, *named in self._named(path, skip_bad, progress) for row in feature_rows(*named)]
        return pd.DataFrame(rows, columns=["path", *COLUMNS])

    def name_faces(self, data: FaceStore, device: str = "auto") -> np.ndarray:
        """The predicted name of every face of `data`, in the order of `data.labels`."""
        if (given := representation(data.coarse, data.fine)) != (own := representation(self.coarse, self.fine)):
            raise InputError(f"the data set has a grid of {given}, but the model was trained on {own}")
        try:
            kinds, _ = self._classify(data, choose_device(device))
        finally:
            self.network.cpu()
        return np.append(kinds, UNKNOWN)[data.surface_rows]

    def score(self, data: FaceDataset, device: str = "auto") -> float:
        """The share of all faces of `data` that are named rightly, in per cent."""
        if not len(data):
            raise InputError("there are no shapes to score")
        if not set(data.classes) & set(self.classes):
            raise InputError("the data set has none of the model's classes; name its numbers in classes.txt")
        return float(100 * np.mean(self.name_faces(data, device) == np.array(data.classes)[data.labels]))

    @classmethod
    def from_trainer(cls, trainer: FaceTrainer) -> "FaceModel":
        data = trainer.data
        counts, has_area = np.zeros((2, len(data.classes))), data.surface_rows >= 0
        is_curved = data.surfaces[data.surface_rows[has_area], IS_CURVED].astype(int)
        np.add.at(counts, (is_curved, data.labels[has_area]), 1)
        return cls(**cls.fields_from(trainer), seen=(counts > STRAY_SHARE * counts.sum(0)).tolist())

    def _named(self, paths: Any, skip_bad: bool, progress: bool) -> Iterator[tuple[Any, ...]]:
        """Each name, part, kinds and probabilities. Parts go singly, so that no result can depend on another."""
        sources, errors = as_sources(paths), []
        read = partial(read_part, settings=GridSettings(self.coarse, self.fine))
        for name, part in zip(names_of(sources), read_each(read, sources, progress), strict=True):
            if isinstance(part, InputError):
                errors.append(part)
            else:
                yield name, part, *self._classify_part(part)
        if errors and not skip_bad and is_one_shape(paths):
            raise errors[0]
        report_bad(errors, skip_bad)

    def _classify_part(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        kinds, probabilities = self._classify(FaceStore.stack([part.voxels], [""]), CPU)
        for surfaces, body in bodies_of(part, GridSettings(self.coarse, self.fine)):  # unswayed by the others
            own = self._classify(FaceStore.stack([body], [""]), CPU)
            kinds[surfaces], probabilities[surfaces] = (each[body.surface_of_face] for each in own)
        return kinds, probabilities

    def _classify(self, data: FaceStore, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
        """Each surface's name and its probability."""
        network, resident = self.network.to(device).eval(), selected(data, self.recipe, None, device)  # type: ignore[arg-type]
        symmetries = [None, *torch.as_tensor(voting_symmetries(self.recipe, self.recipe.views), device=device)]
        results = []
        for chunk, batch in zip(chunks(len(data), data.coarse, device), resident.in_order(), strict=True):
            surfaces = Surfaces.of(data, np.arange(chunk.start, chunk.stop), device)
            with torch.no_grad():
                results.append(torch.stack([network(batch, surfaces, each).softmax(1) for each in symmetries]).mean(0))
        can_be = np.array(self.seen)[data.surfaces[:, IS_CURVED].astype(int)] & (np.array(self.classes) != UNKNOWN)
        scores = torch.cat(results).cpu().numpy() * can_be
        is_known, best = scores.max(1) >= LEAST_PROBABILITY, scores.max(1).astype(float)
        return np.where(is_known, np.array(self.classes)[scores.argmax(1)], UNKNOWN), np.where(is_known, best, 1 - best)

    def __repr__(self) -> str:
        return f"FaceModel({representation(self.coarse, self.fine)}, {len(self.classes)} classes)"
