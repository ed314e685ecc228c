"""A trained network with its classes and its grid: train, predict, explain, save and load."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from tqdm import tqdm

from mrcnn.batches import Resident, share_of
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import CPU, choose_device, describe_device
from mrcnn.errors import InputError, require_choice
from mrcnn.evidence import evidence
from mrcnn.explanation import Explanation
from mrcnn.gradcam import GradCAM
from mrcnn.inference import accuracy, probabilities, selected
from mrcnn.invariance import OFF
from mrcnn.networks import MRCNN
from mrcnn.recipe import RECIPES, Recipe
from mrcnn.selection import Score, make_score, rank
from mrcnn.shapes.files import find_shapes, is_collection
from mrcnn.shapes.read import as_source, describe
from mrcnn.storage import StrPath, reading, write_bytes
from mrcnn.training import Trainer
from mrcnn.voxels.build import report_bad, voxelize_many
from mrcnn.voxels.grid import Voxels, representation
from mrcnn.voxels.settings import GridSettings
from mrcnn.weights import encode_tensors, read_tensors

ZONE_SHARE = 0.1  # of the strongest evidence, that puts a cell in the salient zones


@dataclass(eq=False, repr=False)
class Classifier:
    """What `train`, `load` and `pretrained` return. `network` is an ordinary module, on the CPU."""

    network: MRCNN
    classes: list[str]
    coarse: int
    fine: int
    kind: str
    points: int  # sampled from each mesh, if the training data was
    recipe: Recipe
    history: list[dict[str, float]]  # a row an epoch
    about: dict[str, Any]  # how it was trained, and its test accuracy
    fill: str = "sealed"  # these are as in the training data; the defaults are those of format versions 1 and 2
    up: str = "auto"

    def predict(
        self, paths: Any, *, up: str | None = None, skip_bad: bool = False, progress: bool = True
    ) -> pd.DataFrame:
        """A row of path, label and probability for each file, in files, folders, zips or memory.

        `up` is the files' up axis, by default that of the training files. Shapes go through
        the network one at a time, so that no result can depend on another file.
        """
        sources = _expand(paths)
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

    def save(self, path: StrPath) -> None:
        write_bytes(path, self.encode())

    def encode(self) -> bytes:
        """The content of the file that `save` writes."""
        header = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "network"}
        return encode_tensors("model", header | {"recipe": asdict(self.recipe)}, self.network.state_dict())

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> "Classifier":
        data = trainer.data
        about = {
            "seed": trainer.schedule.seed,
            "n_train": len(data),
            "device": describe_device(trainer.device),
            "custom_network": trainer.has_custom_network,
        }
        return cls(
            network=trainer.network.cpu().eval(),
            classes=data.classes,
            coarse=data.coarse,
            fine=data.fine,
            kind=data.kind,
            points=data.points,
            recipe=trainer.recipe,
            history=trainer.history,
            about=about,
            fill=data.fill,
            up=data.up,
        )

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


def train(
    data: VoxelDataset,
    epochs: int | None = None,
    seed: int = 0,
    *,
    recipe: str | Recipe = "default",
    device: str = "auto",
    coarse_network: nn.Module | None = None,
    progress: bool = True,
    **settings: Any,
) -> Classifier:
    """Train on the training split, and record the accuracy on the test split in `about`.

    `recipe` is "default" or "paper". `settings` override its fields: selection ("all", "gradcam" or
    "random"), fraction, architecture, optimizer, batch_size, rotate and more. Without `epochs`, small
    sets get more.
    """
    if not isinstance(data, VoxelDataset):
        raise InputError("train takes a VoxelDataset; make one with VoxelDataset.from_folder(path)")
    if not isinstance(recipe, Recipe):
        require_choice("recipe", recipe, RECIPES)
        recipe = RECIPES[recipe]
    if "fraction" in settings and recipe.selection == "all":  # a share of the cells needs a way to choose them
        settings.setdefault("selection", "gradcam")
    if settings.get("augment") == "embedding":  # it has no trial to settle these
        settings = {name: OFF[name] for name in ("mirror", "scale") if getattr(recipe, name) == "auto"} | settings
    recipe = recipe.with_settings(**settings, epochs=recipe.epochs if epochs is None else epochs)
    trainer = Trainer(data.split("train"), recipe, seed, choose_device(device), coarse_network)
    for _ in (bar := tqdm(trainer.epochs(), "training", trainer.schedule.epochs, unit="epoch", disable=not progress)):
        bar.set_postfix(loss=trainer.history[-1]["loss"], refresh=False)
    model = Classifier.from_trainer(trainer)
    if test := data.split("test"):
        model.about |= {"test_accuracy": model.score(test, device), "n_test": len(test)}
    return model


def load(path: StrPath, coarse_network: nn.Module | None = None) -> Classifier:
    """Open a saved model. One trained with a `coarse_network` needs a module of that kind again."""
    header, tensors = read_tensors(path, "model")
    with reading(path, "model"), torch.random.fork_rng([]):
        if header["about"]["custom_network"] and coarse_network is None:
            raise InputError("was trained with a custom coarse network; pass one as coarse_network")
        recipe = Recipe(**header.pop("recipe"))
        grid = GridSettings(header["coarse"], header["fine"])
        network = MRCNN(grid.coarse, grid.fine, len(header["classes"]), recipe.architecture, coarse_network)
        network.load_state_dict(tensors)
        return Classifier(network.eval(), recipe=recipe, **header)


def pretrained() -> Classifier:
    """The ModelNet10 model that ships with the package. It expects z up; see its `about`."""
    return load(Path(__file__).with_name("modelnet10.safetensors"))


def _expand(paths: Any) -> list[Any]:
    single = isinstance(paths, str | os.PathLike) or not hasattr(paths, "__iter__")
    if single or (isinstance(paths, np.ndarray) and paths.ndim == 2):
        paths = [paths]
    sources: list[Any] = []
    for path in paths:
        many = isinstance(path, str | os.PathLike) and is_collection(path)
        sources += find_shapes(path).values() if many else [as_source(path)]
    return sources
