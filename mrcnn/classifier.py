"""A trained network with its classes and its grid, which names whole parts and explains why."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from mrcnn.batches import Batch, Resident, share_of
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dataset.layout import classes_of
from mrcnn.dataset.store import Store
from mrcnn.device import CPU, choose_device
from mrcnn.errors import InputError, require_choice
from mrcnn.evaluation import Evaluation
from mrcnn.evidence import evidence
from mrcnn.explanation import Explanation
from mrcnn.exporting import inputs_of, to_onnx
from mrcnn.gradcam import GradCAM
from mrcnn.inference import respond, selected
from mrcnn.memory import Memory, some_of_each_class
from mrcnn.revoxelize import Revoxelizer
from mrcnn.selection import GRAD_CAMS, Score, make_score, rank, scores_of
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.read import as_source, as_sources, describe, names_of
from mrcnn.storage import StrPath, reading, write_bytes
from mrcnn.trained import Trained
from mrcnn.training import Trainer
from mrcnn.voxels.build import report_bad, voxelize_many
from mrcnn.voxels.grid import Voxels, describe_grid
from mrcnn.voxels.settings import GridSettings

BATCH = 8  # parts that are predicted together
ZONE_SHARE = 0.1  # of the strongest evidence, that puts a cell in the salient zones


class Verdicts(NamedTuple):
    probabilities: np.ndarray  # (n, classes)
    unfamiliar: np.ndarray  # (n,) bool
    embeddings: np.ndarray  # (n, d)


@dataclass(eq=False, repr=False)
class Classifier(Trained):
    """What `train` returns for a `VoxelDataset`."""

    kind: str
    points: int  # sampled from each mesh, if the training data was
    fill: str = "sealed"  # these are as in the training data; the defaults are those of format versions 1 and 2
    up: str = "auto"
    align: bool = False
    stretch: bool = False
    memory: Memory | None = None

    @property
    def cue(self) -> str:
        """What a prediction rests on: "shape", "proportions" as well, or also the real "size"."""
        return self.memory.cue if self.memory else "shape"

    def predict(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row of path, label, probability and unfamiliar for each file, in files, folders, zips or memory.

        `unfamiliar` marks a part that is like no training part of that class, so that its label is a guess.
        `up` is the files' up axis, by default that of the training files. No result depends on another file.
        """
        return self._table(*self._judge_files(paths, up, skip_bad, progress))

    def probabilities(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row for each file, indexed by its path, and a column for each class."""
        names, verdicts = self._judge_files(paths, up, skip_bad, progress)
        return pd.DataFrame(verdicts.probabilities, pd.Index(names, name="path"), self.classes, dtype=float)

    def embed(self, paths: Any, *, up: str | None = None, progress: bool = True) -> np.ndarray:
        """(n, d): what the last layer reads of each file. Parts that look alike to the model lie close."""
        return self._judge_files(paths, up, False, progress)[1].embeddings

    def evaluate(self, data: VoxelDataset | StrPath, *, skip_bad: bool = False, device: str = "auto") -> Evaluation:
        """How it does on every shape of a data set, or of a folder or zip of classes."""
        if isinstance(data, VoxelDataset):
            if data.up != self.up and {data.up, self.up} & {"x", "y"}:
                warnings.warn(f"the data set has up={data.up!r}, and the training files had {self.up!r}", stacklevel=2)
            table, truth = self._table(data.names, self._judge_all(data, device)), np.array(data.classes)[data.labels]
        else:
            files = find_shapes(data)
            with reading(data, "folder of classes"):
                classes = {str(files[name]): label for name, label in classes_of(list(files), self.classes).items()}
            table = self.predict(list(files.values()), skip_bad=skip_bad)
            truth = table.path.map(classes)
        if table.empty:
            raise InputError(f"{data}: holds no shape that can be used")
        table.insert(1, "truth", truth)
        return Evaluation(table)

    def explain(
        self, path: Any, label: str | None = None, *, up: str | None = None, method: str = "evidence"
    ) -> Explanation:
        """Where on one shape the model finds the class that it predicts, or the class `label`.

        "evidence" follows the prediction back to the cells that made it. "gradcam" is the paper's map,
        by which a model of the `paper` recipe selects its cells.
        """
        require_choice("method", method, ("evidence", "gradcam"))
        voxels = self._voxelize_one(source := as_source(path), up)
        scores = self._judge([voxels]).probabilities[0]
        resident = self._in_a_full_batch([voxels])
        if label is not None:
            require_choice("label", label, self.classes)
        index = int(scores.argmax()) if label is None else self.classes.index(label)
        batch, boundary = resident.batch(torch.tensor([0])), torch.from_numpy(np.flatnonzero(voxels.boundary))
        if method == "gradcam":
            gradcam = GRAD_CAMS.get(self.recipe.selection, GradCAM) if resident.refines else GradCAM
            score = gradcam(self.network, None if label is None else index)
            saliency = scores_of(resident, slice(0, BATCH), score)[0].flatten()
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
        for name in {data.classes[label] for label in data.labels}:
            require_choice("a class of the data set", name, self.classes)
        return self.evaluate(data, device=device).accuracy

    def export(self, path: StrPath) -> None:
        """Both networks as ONNX, which maps the `onnx_inputs` of any part to its probabilities."""
        import trimesh

        if self.recipe.views > 1:
            raise InputError("a model that votes over several views cannot be exported; train it with views=1")
        ball = trimesh.creation.icosphere(3)
        example = self.onnx_inputs(ball.vertices if self.kind == "points" else ball)
        write_bytes(path, to_onnx(self.network, self.memory, example, self.classes))

    def onnx_inputs(self, path: Any, *, up: str | None = None) -> dict[str, np.ndarray]:
        """What the exported model takes for one part, by name."""
        voxels = self._voxelize_one(as_source(path), up)
        batch = self._in_a_full_batch([voxels]).batch(torch.tensor([0]))
        return inputs_of(self.network, batch, None if self.cue == "shape" else voxels.sides)

    def remember(self, data: VoxelDataset, device: str = "auto") -> Memory:
        """Keep the looks and sizes of the training parts, as `train` does."""
        if data.classes != self.classes:
            raise InputError("a model can remember only a data set with its own classes")
        self.memory, kept = None, data.subset(some_of_each_class(data.labels))
        may_be_tilted = self.recipe.rotate == "any" and not self.align  # and then a part's box is not its own
        may_use_size = self.recipe.augment == "voxels" and not may_be_tilted  # the paper's method has none
        views = [kept.voxels(i) for i in range(len(kept))]
        if self.recipe.rotate in ("quarter", "any") and not self.align and (meshes := Revoxelizer(kept)).can_tilt:
            views += [
                replace(turned, stretch=own.stretch)
                for turned, own in zip(meshes.turned(self.recipe), views, strict=True)
            ]
        seen = replace(
            kept.subset(np.arange(len(views)) % len(kept)), **Store.stack(views, [""] * len(views)).as_dict()
        )
        self.memory = Memory.of(kept, seen, torch.from_numpy(self._judge_all(seen, device).embeddings), may_use_size)
        return self.memory

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> "Classifier":
        data = trainer.data
        return cls(
            **cls.fields_from(trainer),
            kind=data.kind,
            points=data.points,
            fill=data.fill,
            up=data.up,
            align=data.align,
            stretch=data.stretch,
        )

    @cached_property
    def _score(self) -> Score | None:
        return make_score(self.recipe.selection, self.network)

    def _as_mask(self, cells: np.ndarray) -> np.ndarray:
        """Flat indices -> (c, c, c) bool, indexed [x, y, z]."""
        return np.isin(np.arange(self.coarse**3), cells).reshape((self.coarse,) * 3).T

    def voxelize(self, sources: list[Any], up: str | None, progress: bool) -> Iterator[Voxels | InputError]:
        """Each source on the model's grid, or its error."""
        settings = replace(GridSettings.of(self), up=up or self.up, joins_points=self.kind == "surface")
        for source, voxels in zip(sources, voxelize_many(sources, settings, progress=progress), strict=True):
            try:
                if isinstance(voxels, Voxels):
                    self._check_grid(voxels, describe(source))
            except InputError as error:
                voxels = error
            yield voxels

    def _voxelize_one(self, source: Any, up: str | None) -> Voxels:
        (voxels,) = self.voxelize([source], up, progress=False)
        if isinstance(voxels, InputError):
            raise voxels
        return voxels

    def _check_grid(self, grids: Voxels | VoxelDataset, name: str) -> None:
        given, wanted = (describe_grid(each) for each in (grids, self))
        if given != wanted:
            raise InputError(f"{name}: gives a grid of {given}, but the model was trained on {wanted}")

    def _table(self, names: list[str], verdicts: Verdicts) -> pd.DataFrame:
        scores = verdicts.probabilities
        columns = {"label": np.array(self.classes)[scores.argmax(1)], "probability": scores.max(1).astype(float)}
        unfamiliar = verdicts.unfamiliar if self.memory else None  # a model from an earlier release cannot tell
        return pd.DataFrame({"path": names, **columns, "unfamiliar": unfamiliar})

    def _judge_files(self, paths: Any, up: str | None, skip_bad: bool, progress: bool) -> tuple[list[str], Verdicts]:
        sources, names, errors = as_sources(paths), [], []

        def good_grids() -> Iterator[Voxels]:
            for name, voxels in zip(names_of(sources), self.voxelize(sources, up, progress), strict=True):
                if isinstance(voxels, InputError):
                    errors.append(voxels)
                else:
                    names.append(name)
                    yield voxels

        verdicts = self._judge(good_grids())
        report_bad(errors, skip_bad)
        return names, verdicts

    def _judge(self, grids: Iterable[Voxels]) -> Verdicts:
        """Batches are all of one size, and each part's blocks are read apart. So no sum is rounded by its company."""
        results, grids = [], iter(grids)
        while some := list(islice(grids, BATCH)):
            resident = self._in_a_full_batch(some)
            batch = resident.batch(torch.arange(BATCH))._replace(parts=tuple(resident.quota.tolist()))
            results.append([each[: len(some)] for each in self._verdicts(batch, some)])
        nothing = [np.empty((0, len(self.classes))), np.empty(0, bool), np.empty((0, 0))]
        return Verdicts(*map(np.concatenate, zip(*results or [nothing], strict=True)))

    def _in_a_full_batch(self, grids: list[Voxels]) -> Resident:
        empty = np.zeros_like(grids[0].boundary_bits)
        blank = replace(grids[0], occupied_bits=empty, boundary_bits=empty, fine_bits=grids[0].fine_bits[:0])
        return selected(VoxelDataset.from_voxels(grids + [blank] * (BATCH - len(grids))), self.recipe, self._score, CPU)

    def _judge_all(self, data: VoxelDataset, device: str) -> Verdicts:
        if not len(data):
            raise InputError("there are no shapes to score")
        self._check_grid(data, "the data set")
        chosen, grids = choose_device(device), map(data.voxels, range(len(data)))
        try:
            self.network.to(chosen)
            batches = selected(data, self.recipe, self._score, chosen).in_order()
            results = [self._verdicts(batch, list(islice(grids, len(batch.grid)))) for batch in batches]
        finally:
            self.network.cpu()
        return Verdicts(*map(np.concatenate, zip(*results, strict=True)))

    def _verdicts(self, batch: Batch, grids: list[Voxels]) -> Verdicts:
        scores, embeddings = respond(self.network, batch, self.recipe, self.recipe.views)
        unfamiliar, sides = torch.zeros(len(scores), dtype=torch.bool), torch.ones(len(scores), 3)
        if self.cue != "shape":
            sides[: len(grids)] = torch.from_numpy(np.array([voxels.sides for voxels in grids]))
        if self.memory:
            scores, unfamiliar = self.memory(scores, embeddings, sides)
            for i, voxels in enumerate(grids):
                unfamiliar[i] |= self.memory.has_new_surfaces(voxels, int(scores[i].argmax()))
        return Verdicts(scores.numpy(), unfamiliar.numpy(), embeddings.numpy())

    def __repr__(self) -> str:
        by_size = ", by size too" if self.cue == "size" else ""
        return f"Classifier({describe_grid(self, ', ')}, {len(self.classes)} classes{by_size})"
