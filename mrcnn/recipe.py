"""Everything that decides a training run, apart from the data and the seed."""

import math
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

from mrcnn.errors import InputError, require_choice, require_integer

SELECTIONS = ("gradcam", "gradcam-refined", "random", "all")
ROTATIONS = ("auto", "none", "upright", "quarter", "any")
MIRRORS = ("auto", True, False, "x", "y", "z", "xy", "xz", "yz", "xyz")
LEARNING_RATES = {"adam": 3e-3, "sgd": 0.05, "adadelta": 1.0}
DEFAULT_EPOCHS, MIN_STEPS = 30, 600
SMALL_SET = 1000  # shapes


@dataclass(frozen=True)
class Architecture:
    """A pair of networks: "conv-pool" as in the paper, "multiscale" as in the default recipe, or "voxnet"."""

    widths: tuple[int, ...] = (16, 32, 64)  # channels of each stage of the coarse network
    pooling: str = "max"
    convolutions: int = 1  # in each later stage; the first has one
    hidden: int = 128
    fine_width: int = 16
    channels: int = 1  # numbers in η
    family: str = "conv-pool"

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))
        require_choice("pooling", self.pooling, ("max", "avg"))
        require_choice("family", self.family, ("conv-pool", "multiscale", "voxnet"))
        require_integer("the number of widths", len(self.widths), 1, 8)
        for width in self.widths:
            require_integer("a width", width, 1, 2048)
        for name, most in (("convolutions", 8), ("hidden", 8192), ("fine_width", 512), ("channels", 64)):
            require_integer(name, getattr(self, name), 1, most)


ARCHITECTURES = {
    f"{size}-{pooling}": Architecture(widths, pooling)
    for size, widths in {"base": (16, 32, 64), "shallow": (16, 32), "wide": (32, 64, 128)}.items()
    for pooling in ("max", "avg")
} | {
    "multiscale": Architecture((32, 64, 128), fine_width=128, channels=16, family="multiscale"),
    "voxnet": Architecture(family="voxnet"),
}


@dataclass(frozen=True)
class Recipe:
    """Settings of `mrcnn.train`. Those left at None or "auto" follow the data.

    The fields' own defaults are a plain MRCNN; `RECIPES["default"]` is what `train` starts from.
    """

    architecture: Architecture = field(default_factory=Architecture)
    selection: str = "gradcam"  # of the grid as it is stored; "gradcam-refined" has η in every boundary cell
    fraction: float = 0.4  # of each shape's own boundary cells
    epochs: int | None = None  # Grad-CAM's pretraining included
    batch_size: int | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    balance: bool = True  # correct for the class frequencies of the training split
    mirror: bool | str = False  # the axes, as in "xy"; True is "x"
    shift: float = 1 / 16  # of the grid's side
    scale: float | str = 0.0  # of each axis, up or down
    crop: bool = False  # whether shift and scale may push part of a shape off the grid
    erase: float = 0.0  # side of a box that is blanked in half of the shapes, of the grid's side
    rotate: str = "auto"
    views: int = 1  # that vote on a prediction
    augment: str = "embedding"  # or "voxels": before the fine network, which then sees every view too

    def __post_init__(self) -> None:
        architecture: Any = self.architecture
        if isinstance(architecture, dict):
            object.__setattr__(self, "architecture", Architecture(**architecture))
        elif not isinstance(architecture, Architecture):
            require_choice("architecture", architecture, ARCHITECTURES)
            object.__setattr__(self, "architecture", ARCHITECTURES[architecture])
        require_choice("selection", self.selection, SELECTIONS)
        require_choice("optimizer", self.optimizer, LEARNING_RATES)
        require_choice("rotate", self.rotate, ROTATIONS)
        for name in ("balance", "crop"):
            require_choice(name, getattr(self, name), (True, False))
        require_choice("augment", self.augment, ("embedding", "voxels"))
        require_choice("mirror", self.mirror, MIRRORS if self.augment == "voxels" else (True, False))
        if self.augment == "embedding" and (self.rotate == "upright" or self.scale == "auto"):
            raise InputError('rotate="upright" and scale="auto" need augment="voxels"')
        require_integer("views", self.views, 1, 256)
        for name, least in (("epochs", 1), ("batch_size", 2)):
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), least)
                object.__setattr__(self, name, int(getattr(self, name)))
        limits = {"fraction": 1, "weight_decay": 10, "label_smoothing": 1, "shift": 0.5, "scale": 0.9, "erase": 1}
        for name, most in (limits | ({} if self.learning_rate is None else {"learning_rate": math.inf})).items():
            value = getattr(self, name)
            if (name, value) == ("scale", "auto"):
                continue
            if not isinstance(value, Real) or not 0 <= float(value) <= most:
                raise InputError(f"{name} must be a number from 0 to {most}, not {value!r}")
            object.__setattr__(self, name, float(value))

    def with_settings(self, **settings: Any) -> "Recipe":
        for name in settings:
            require_choice("a setting", name, [setting.name for setting in fields(self)])
        return replace(self, **settings)

    def sized_for(self, shapes: int, views: int = 320_000, least_epochs: int = 24) -> "Recipe":
        """Fill in what depends on the size of the training split: small sets get more epochs, and large ones depth.

        The multiscale networks see about so many `views` in all.
        """
        # Only the one that is chosen by name: an `Architecture` that is spelt out stays as it is.
        is_deepened = self.architecture is ARCHITECTURES["multiscale"] and shapes > SMALL_SET
        architecture = replace(self.architecture, convolutions=2) if is_deepened else self.architecture
        if self.architecture.family == "multiscale":  # it gains from many small, bold steps
            usual_batch, usual_epochs, boldness = 32, min(max(round(views / shapes), least_epochs), 100), 4
        else:
            usual_batch, usual_epochs, boldness = 64, DEFAULT_EPOCHS, 1
        batch_size = min(self.batch_size or min(usual_batch, max(16, shapes // 16)), shapes)
        steps = MIN_STEPS * (1 if self.rotate in ("none", "auto") else 3)
        epochs = self.epochs or max(usual_epochs, math.ceil(steps / math.ceil(shapes / batch_size)))
        rate = boldness * LEARNING_RATES[self.optimizer] if self.learning_rate is None else self.learning_rate
        return replace(self, architecture=architecture, batch_size=batch_size, epochs=epochs, learning_rate=rate)

    @property
    def refined_share(self) -> float:
        return 1 if self.selection == "all" else self.fraction

    @property
    def pretraining_epochs(self) -> int:
        """Algorithm 2 starts on the coarse grid alone. It gets a tenth of the epochs, not extra ones."""
        epochs = self.epochs or DEFAULT_EPOCHS
        return max(1, epochs // 10) if self.selection.startswith("gradcam") and epochs > 1 else 0


RECIPES = {
    "default": Recipe(
        ARCHITECTURES["multiscale"],
        selection="all",
        label_smoothing=0.05,
        balance=False,
        mirror="auto",
        scale="auto",
        augment="voxels",
    ),
    # The method as published. The paper names no optimizer, schedule or augmentation: these are ours.
    "paper": Recipe(selection="gradcam-refined", epochs=30, mirror=True, rotate="none"),
}
