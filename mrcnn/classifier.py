"""A trained network with its classes and its grid, which names whole parts and explains why."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from mrcnn.batches import share_of
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dataset.layout import classes_of
from mrcnn.dataset.store import Store
from mrcnn.dimensions import Dimensions
from mrcnn.errors import InputError, require_choice
from mrcnn.evaluation import Evaluation
from mrcnn.evidence import evidence
from mrcnn.explanation import Explanation
from mrcnn.exporting import inputs_of, to_onnx
from mrcnn.gradcam import GradCAM
from mrcnn.memory import CUES_IN_UNITS, Memory, some_of_each_class
from mrcnn.revoxelize import Revoxelizer
from mrcnn.selection import GRAD_CAMS, rank, scores_of
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.many import report_bad
from mrcnn.shapes.read import as_source, as_sources, describe, names_of
from mrcnn.signature import measured
from mrcnn.storage import StrPath, reading, write_bytes
from mrcnn.symmetries import symmetries_of
from mrcnn.trained import Trained
from mrcnn.training import Trainer
from mrcnn.verdicts import BATCH, Judge, Part, Verdicts
from mrcnn.voxels.build import voxelize_many
from mrcnn.voxels.grid import Voxels, describe_grid
from mrcnn.voxels.settings import GridSettings

ZONE_SHARE = 0.1  # of the strongest evidence, that puts a cell in the salient zones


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
        """What a prediction rests on: "shape", or also "proportions", the real "size" or its "dimensions"."""
        return self.memory.cue if self.memory else "shape"

    @property
    def dimensions(self) -> Dimensions | None:
        return self.memory.dimensions if self.memory else None

    def predict(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row of path, label, probability and unfamiliar for each file, in files, folders, zips or memory.

        `unfamiliar` marks a part that is like no training part of that class, so that its label is a guess.
        `up` is the files' up axis, by default that of the training files. No result depends on another file.
        """
        return self._table(*self._judge_files(paths, self.memory, up, skip_bad, progress))

    def probabilities(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row for each file, indexed by its path, and a column for each class."""
        names, verdicts = self._judge_files(paths, self.memory, up, skip_bad, progress)
        return pd.DataFrame(verdicts.probabilities, pd.Index(names, name="path"), self.classes, dtype=float)

    def embed(self, paths: Any, *, up: str | None = None, progress: bool = True) -> np.ndarray:
        """(n, d): what the last layer reads of each file. Parts that look alike to the model lie close."""
        return self._judge_files(paths, None, up, False, progress)[1].embeddings

    def evaluate(self, data: VoxelDataset | StrPath, *, skip_bad: bool = False, device: str = "auto") -> Evaluation:
        """How it does on every shape of a data set, or of a folder or zip of classes."""
        if isinstance(data, VoxelDataset):
            if data.up != self.up and {data.up, self.up} & {"x", "y"}:
                warnings.warn(f"the data set has up={data.up!r}, and the training files had {self.up!r}", stacklevel=2)
            table, truth = self._table(data.names, self._judge_data(data, device)), np.array(data.classes)[data.labels]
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
        part, judge = self._read_one(source := as_source(path), up), self._judge(self.memory)
        voxels, scores = part[0], judge.one_by_one([part]).probabilities[0]
        resident = judge.in_a_full_batch([voxels])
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
        voxels, signature = self._read_one(as_source(path), up)
        batch = self._judge(None).in_a_full_batch([voxels]).batch(torch.tensor([0]))
        return inputs_of(self.network, batch) | (self.memory.measures_of(voxels, signature) if self.memory else {})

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
        embeddings = torch.from_numpy(self._judge_data(seen, device).embeddings)
        self.memory = Memory.of(kept, seen, embeddings, symmetries_of(self.recipe), may_use_size)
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

    def _read_one(self, source: Any, up: str | None) -> Part:
        (voxels,) = self.voxelize([source], up, progress=False)
        if isinstance(voxels, InputError):
            raise voxels
        (signature,) = measured([source]) if self.dimensions else [None]
        _warn_of_unmeasured([(describe(source), signature)])
        return voxels, signature

    def _check_grid(self, grids: Voxels | VoxelDataset, name: str) -> None:
        given, wanted = (describe_grid(each) for each in (grids, self))
        if given != wanted:
            raise InputError(f"{name}: gives a grid of {given}, but the model was trained on {wanted}")

    def _table(self, names: list[str], verdicts: Verdicts) -> pd.DataFrame:
        scores = verdicts.probabilities
        columns = {"label": np.array(self.classes)[scores.argmax(1)], "probability": scores.max(1).astype(float)}
        unfamiliar = verdicts.unfamiliar if self.memory else None  # a model from an earlier release cannot tell
        return pd.DataFrame({"path": names, **columns, "unfamiliar": unfamiliar})

    def _judge(self, memory: Memory | None) -> Judge:
        return Judge(self.network, self.recipe, len(self.classes), memory)

    def _judge_files(
        self, paths: Any, memory: Memory | None, up: str | None, skip_bad: bool, progress: bool
    ) -> tuple[list[str], Verdicts]:
        sources, kept, errors = as_sources(paths), [], []
        signatures = measured(sources, progress) if memory and memory.dimensions else [None] * len(sources)

        def good_parts() -> Iterator[Part]:
            grids = self.voxelize(sources, up, progress)
            for name, voxels, signature in zip(names_of(sources), grids, signatures, strict=True):
                if isinstance(voxels, InputError):
                    errors.append(voxels)
                else:
                    kept.append((name, signature))
                    yield voxels, signature

        verdicts = self._judge(memory).one_by_one(good_parts())
        report_bad(errors, skip_bad)
        _warn_of_unmeasured(kept)
        return [name for name, _ in kept], verdicts

    def _judge_data(self, data: VoxelDataset, device: str) -> Verdicts:
        if not len(data):
            raise InputError("there are no shapes to score")
        self._check_grid(data, "the data set")
        signatures = data.signatures() if self.dimensions else [None] * len(data)
        _warn_of_unmeasured(zip(data.names, signatures, strict=True))
        return self._judge(self.memory).all_at_once(data, signatures, device)

    def __repr__(self) -> str:
        by_size = f", by {self.cue} too" if self.cue in CUES_IN_UNITS else ""
        return f"Classifier({describe_grid(self, ', ')}, {len(self.classes)} classes{by_size})"


def _warn_of_unmeasured(signatures: Iterable[tuple[str, Any]]) -> None:
    if names := [name for name, each in signatures if each is not None and np.isnan(each[0])]:
        cause = "this model measures meshes, and a grid, a point cloud or a changed file gives none"
        outcome = f"{len(names)} part(s), such as {names[0]}, are named by their shape alone and flagged"
        warnings.warn(f"{cause}: {outcome}", stacklevel=2)
