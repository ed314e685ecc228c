"""Finding out which mirrors, turns and stretches leave the classes alone, on held-out training parts.

Training starts with none of them. Once the network fits, each is tried on parts that it has not seen,
and is used from then on if it costs those parts nothing. Classes that differ by place, by hand or by
proportion fail that trial, and so do poses that the data never shows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mrcnn.augment import detect_rotation
from mrcnn.batches import Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dataset.layout import hold_out
from mrcnn.inference import probabilities, selected
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.revoxelize import Revoxelizer
from mrcnn.selection import make_score
from mrcnn.symmetries import ABOUT_X, ABOUT_Z, IDENTITY, MIRRORS

Settings = dict[str, Any]
OFF: Settings = {"mirror": False, "rotate": "none", "scale": 0.0}
STRETCH = 0.1
HELD_SHARE, MOST_HELD = 0.15, 20  # of each class
TOLERANCE, CLASS_TOLERANCE = 0.02, 0.4  # of the right class's probability: overall, and in any one class
# The training accuracy of the worst class. Of two classes that are not told apart, one has a half or less.
WELL_FITTED, FITTED, CONFUSED = 0.9, 0.7, 0.6
LEAST_EPOCHS = 4  # a shorter run has no time for a trial
# Shares of the run.
PATIENCE, DEADLINE, PROBATION = 0.2, 0.5, 0.15


@dataclass
class Trial:
    """When to try the settings that a recipe leaves at "auto", and whether to keep them."""

    names: list[str]
    is_holding_out: bool
    adopted_at: float | None = None  # the share of the run, while they are on probation

    @classmethod
    def of(cls, recipe: Recipe) -> "Trial":
        names = [name for name in OFF if getattr(recipe, name) == "auto"]
        return cls(names, is_holding_out=bool(names) and (recipe.epochs or LEAST_EPOCHS) >= LEAST_EPOCHS)

    def limited(self, settings: Settings) -> Settings:
        return {name: settings[name] for name in self.names}

    @property
    def is_open(self) -> bool:
        return self.is_holding_out or self.adopted_at is not None

    def review(self, progress: float, worst_fit: float, try_them: Callable[[], Settings]) -> Settings:
        """After an epoch: the settings that change now, if any."""
        if self.is_holding_out:
            if worst_fit >= (FITTED if progress >= PATIENCE else WELL_FITTED):
                self.is_holding_out, self.adopted_at = False, progress
                return self.limited(try_them())
            self.is_holding_out = progress < DEADLINE  # a network that never fits needs no harder task
        elif self.adopted_at is not None and progress >= self.adopted_at + PROBATION:
            self.adopted_at = None
            if worst_fit < CONFUSED:  # it had only memorized two classes, which the symmetries now merge
                return self.limited(OFF)
        return {}


def held_out_shapes(data: VoxelDataset, seed: int) -> np.ndarray:
    return np.flatnonzero(
        hold_out(data.names, data.labels.tolist(), data.digests.tolist(), HELD_SHARE, seed, MOST_HELD)
    )


def harmless_settings(
    held: np.ndarray, source: Revoxelizer, network: MRCNN, recipe: Recipe, device: torch.device
) -> Settings:
    """The mirrors, turns and stretch under which the network knows the `held` shapes as well as without."""
    if not len(held):
        return OFF
    labels, plain = source.data.labels[held], recipe.with_settings(**OFF)
    score = make_score(recipe.selection, network)

    def fresh(**settings: Any) -> Resident:
        return selected(source.fresh(plain.with_settings(**settings), seed=0, shapes=held), plain, score, device)

    def rightness(shapes: Resident, symmetry: np.ndarray = IDENTITY) -> np.ndarray:
        return probabilities(network, shapes, plain, symmetry=symmetry)[np.arange(len(held)), labels]

    def passes(shapes: Resident, symmetry: np.ndarray = IDENTITY) -> bool:
        return is_harmless(before - rightness(shapes, symmetry), labels)

    shapes = fresh()
    before = rightness(shapes)
    mirror = "".join(axis for axis, symmetry in MIRRORS.items() if passes(shapes, symmetry))
    rotate = "none"
    if passes(shapes, ABOUT_Z):
        rotate = "quarter" if passes(shapes, ABOUT_X) else "upright"
    # Tilting makes learning harder, so it is only for parts that do lie tilted.
    if rotate == "quarter" and detect_rotation(source.data) == "any":
        rotate = "any"
    stretches = source.has_meshes and passes(fresh(scale=STRETCH))
    return {"mirror": mirror or False, "rotate": rotate, "scale": STRETCH if stretches else 0.0}


def is_harmless(loss: np.ndarray, labels: np.ndarray) -> bool:
    """From what each shape loses of its class's probability. A loss within the noise of so few shapes passes."""
    noise = loss.std() / np.sqrt(len(loss))
    worst_class = max(loss[labels == label].mean() for label in np.unique(labels))
    return bool(loss.mean() - noise < TOLERANCE and worst_class < CLASS_TOLERANCE)
