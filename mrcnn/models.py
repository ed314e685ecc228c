"""Where models come from: training, a file, or the package. One names parts, and the other faces."""

import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from mrcnn.classifier import Classifier
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import choose_device
from mrcnn.errors import InputError, require_choice
from mrcnn.faces.dataset import FaceDataset
from mrcnn.faces.model import FaceModel
from mrcnn.faces.network import FaceNetwork
from mrcnn.faces.training import FACE_RECIPE, FaceTrainer
from mrcnn.invariance import OFF
from mrcnn.memory import CUES_IN_UNITS, Memory
from mrcnn.networks import MRCNN
from mrcnn.recipe import RECIPES, Recipe
from mrcnn.storage import StrPath, reading
from mrcnn.trained import MEMORY_PREFIX, Trained
from mrcnn.training import Trainer
from mrcnn.voxels.grid import representation
from mrcnn.voxels.settings import GridSettings
from mrcnn.weights import read_tensors

PRETRAINED = ("modelnet10", "features")


def train(
    data: VoxelDataset | FaceDataset,
    epochs: int | None = None,
    seed: int = 0,
    *,
    recipe: str | Recipe = "default",
    device: str = "auto",
    coarse_network: nn.Module | None = None,
    init: Trained | None = None,
    progress: bool = True,
    **settings: Any,
) -> Any:
    """Train a `Classifier` or a `FaceModel` on the training split, and record its test accuracy in `about`.

    `recipe` is "default" or, for a classifier, "paper". `settings` override its fields: selection, fraction,
    architecture, optimizer, batch_size, rotate and more. Without `epochs`, small sets get more. `init` is a model
    whose weights to start from; its classes may be others.
    """
    if not isinstance(data, VoxelDataset | FaceDataset):
        raise InputError("train takes a VoxelDataset or a FaceDataset; make one with its from_folder(path)")
    of_faces = isinstance(data, FaceDataset)
    if init is not None:
        settings = _settings_to_continue(init, data) | settings
    recipe = _recipe(recipe, {"default": FACE_RECIPE} if of_faces else RECIPES, epochs, settings)
    trainer_type, model_type = (FaceTrainer, FaceModel) if of_faces else (Trainer, Classifier)
    trainer: Any = trainer_type(data.split("train"), recipe, seed, choose_device(device), coarse_network)  # type: ignore[arg-type]
    if init is not None:
        _copy_weights(init, trainer.network, data.classes)
    for _ in (bar := tqdm(trainer.epochs(), "training", trainer.schedule.epochs, unit="epoch", disable=not progress)):
        bar.set_postfix(loss=trainer.history[-1]["loss"], refresh=False)
    model: Any = model_type.from_trainer(trainer)
    if isinstance(model, Classifier):
        _warn_of_shared_grids(trainer.data, model.remember(trainer.data, device).cue in CUES_IN_UNITS)
    if test := data.split("test"):
        model.about |= {"test_accuracy": model.score(test, device), "n_test": len(test)}
    return model


def load(path: StrPath, coarse_network: nn.Module | None = None) -> Any:
    """Open a saved `Classifier` or `FaceModel`. One trained with a `coarse_network` needs such a module again."""
    header, tensors = read_tensors(path, "model")
    with reading(path, "model"), torch.random.fork_rng([]):
        if header["about"]["custom_network"] and coarse_network is None:
            raise InputError("was trained with a custom coarse network; pass one as coarse_network")
        recipe, of_faces = Recipe(**header.pop("recipe")), header.get("task") == FaceModel.task
        grid = GridSettings(header["coarse"], header["fine"])
        layout = (grid.coarse, grid.fine, len(header["classes"]), recipe.architecture)
        network: Any = FaceNetwork(*layout) if of_faces else MRCNN(*layout, coarse_network)
        if cue := header.get("memory"):
            kept = {name: tensors.pop(name) for name in list(tensors) if name.startswith(MEMORY_PREFIX)}
            buffers = {name.removeprefix(MEMORY_PREFIX): value for name, value in kept.items()}
            header["memory"] = Memory.from_state(cue, len(header["classes"]), buffers)
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"its weights do not fit the network: {error}") from None
        return (FaceModel if of_faces else Classifier)(network.eval(), recipe=recipe, **header)


def pretrained(name: str = "modelnet10") -> Any:
    """A model that ships with the package: "modelnet10" names furniture with z up, and "features" names faces."""
    require_choice("the pretrained model", name, PRETRAINED)
    return load(Path(__file__).with_name(f"{name}.safetensors"))


def _recipe(recipe: str | Recipe, named: dict[str, Recipe], epochs: int | None, settings: dict[str, Any]) -> Recipe:
    if not isinstance(recipe, Recipe):
        require_choice("recipe", recipe, named)
        recipe = named[recipe]
    if "fraction" in settings and recipe.selection == "all":  # a share of the cells needs a way to choose them
        settings.setdefault("selection", "gradcam")
    if settings.get("augment") == "embedding":  # it has no trial to settle these
        settings = {name: OFF[name] for name in ("mirror", "scale") if getattr(recipe, name) == "auto"} | settings
    return recipe.with_settings(**settings, epochs=recipe.epochs if epochs is None else epochs)


def _settings_to_continue(init: Trained, data: VoxelDataset | FaceDataset) -> dict[str, Any]:
    if not isinstance(init, FaceModel if isinstance(data, FaceDataset) else Classifier):
        raise InputError("init must be a model of the same task as the data, as mrcnn.load(path) gives")
    if (init.coarse, init.fine) != (data.coarse, data.fine):
        raise InputError(f"init has a grid of {representation(init.coarse, init.fine)}; make the data set with that")
    return {"architecture": replace(init.recipe.architecture)}  # a copy, which no size of data deepens


def _copy_weights(init: Trained, network: nn.Module, classes: list[str]) -> None:
    """All of them, but of the last layer only the rows of the classes that both have."""
    linear = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear) and "fine" not in name]
    weights, own = init.network.state_dict(), network.state_dict()
    shared = [name for name in classes if name in init.classes]
    for name in own.keys() & weights.keys() & {f"{last}.{kind}" for last in linear[-1:] for kind in ("weight", "bias")}:
        rows, weights[name] = weights[name][[init.classes.index(each) for each in shared]], own[name].cpu()
        weights[name][[classes.index(each) for each in shared]] = rows
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights of init do not fit the network: {error}") from None


def _warn_of_shared_grids(data: VoxelDataset, sizes_count: bool) -> None:
    sharing: dict[Any, dict[int, str]] = defaultdict(dict)
    for name, label, digest, pitch in zip(data.names, data.labels, data.digests, data.pitches, strict=True):
        sharing[digest, round(50 * np.log(pitch)) if sizes_count else 0][label] = name
    if clashes := [" and ".join(names.values()) for names in sharing.values() if len(names) > 1]:
        advice = "check their labels, or raise fine or coarse"
        warnings.warn(f"{len(clashes)} grid(s) belong to two classes, as of {clashes[0]}; {advice}", stacklevel=3)
