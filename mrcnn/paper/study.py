"""A notebook's parameters, resolved: which data, which runs, and where the outputs go."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from mrcnn.dataset.layout import read_layout
from mrcnn.dataset.store import VoxelDataset
from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.learning.recipe import ARCHITECTURES, RECIPES
from mrcnn.paper import modelnet
from mrcnn.paper.parameters import read_parameters, resolve
from mrcnn.paper.plan import DEFAULT_ARCHITECTURE, FAMILY, PARTS, Plan
from mrcnn.paper.search import BEST, BEST_FOR_OTHER_DATA
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.parts import write_parts
from mrcnn.storage import reading
from mrcnn.voxels.build import GridSettings

PROFILES = ("quick", "paper")
SYNTHETIC = "synthetic"
TITLES = {
    SYNTHETIC: "synthetic machined parts",
    "modelnet10": "ModelNet10",
    "modelnet40": "ModelNet40",
    "featurenet": "FeatureNet",
}


@dataclass(frozen=True)
class Study:
    """Empty and zero values leave the choice to the profile."""

    profile: str = "quick"
    data: str = ""
    dataset: str = ""
    output_dir: str = ""
    epochs: int = 0
    seeds: int = 0
    architectures: str = ""
    parts: str = ""

    @classmethod
    def from_notebook(cls, namespace: dict[str, Any]) -> "Study":
        """Check every parameter of the calling notebook, and keep those that all notebooks share."""
        parameters = read_parameters(namespace)
        return cls(**{field.name: parameters[field.name] for field in fields(cls) if field.name in parameters})

    def __post_init__(self) -> None:
        require_choice("profile", self.profile, PROFILES)
        require_integer("epochs", self.epochs, 0)
        require_integer("seeds", self.seeds, 0, 100)
        if self.is_quick and (self.data or self.dataset):
            raise InputError("the quick profile uses built-in parts; for other data choose the paper profile")
        if not re.fullmatch(r"[\w-]*", self.dataset):
            raise InputError(f"dataset must be a plain name such as modelnet40, not {self.dataset!r}")
        for name in _split(self.architectures):
            require_choice("an architecture", name, ARCHITECTURES)
        for name in _split(self.parts):
            require_choice("a part", name, PARTS)

    @property
    def is_quick(self) -> bool:
        return self.profile == "quick"

    @cached_property
    def name(self) -> str:
        if self.is_quick or self.dataset or not self.data:
            return SYNTHETIC if self.is_quick else self.dataset.lower() or "modelnet10"
        names = list(find_shapes(self.source))
        with reading(self.source, "folder of classes"):
            classes = {label for label, _ in read_layout(names, names).values()}
        own = re.sub(r"\W+", "-", self.source.resolve().stem.lower())
        # A user's own chairs and tables must not overwrite ModelNet's results.
        known = modelnet.recognise(classes) if len(classes) >= 10 else None
        return known or re.sub("^(?=modelnet|synthetic$|runs$|examples$)", "own-", own)

    @property
    def title(self) -> str:
        return TITLES.get(self.name, self.name)

    @cached_property
    def source(self) -> Path:
        """The folder or zip of meshes, generated or downloaded if need be."""
        if self.is_quick:
            return write_parts(self.cache / "synthetic-parts", train=80, test=25)
        return resolve(self.data) if self.data else modelnet.download(self.name)

    @property
    def cache(self) -> Path:
        return resolve(self.output_dir) / "build" / "cache"

    @property
    def results(self) -> Path:
        return self._output("results")

    @property
    def figures(self) -> Path:
        return self._output("figures")

    def earlier_results(self, resume_from: str) -> Path | None:
        """The run records of the results folder named by `resume_from`."""
        if not resume_from:
            return None
        if not (folder := resolve(resume_from) / "runs").is_dir():
            raise InputError(f"resume_from: {resume_from} is not a results folder with run records")
        return folder

    def voxels(self, grid: GridSettings) -> VoxelDataset:
        return VoxelDataset.from_folder(self.source, **vars(grid), cache=self.cache / "voxels")

    @cached_property
    def plan(self) -> Plan:
        if self.is_quick:
            architectures: tuple[str, ...] = (DEFAULT_ARCHITECTURE,)
            parts, seeds = "sweep,ablation", 1
            recipe = RECIPES["paper"].with_settings(epochs=self.epochs or 6, batch_size=16)
        else:
            parts, architectures, seeds = "sweep,ablation,controls,finals,best", FAMILY, 3
            recipe = RECIPES["paper"].with_settings(epochs=self.epochs or RECIPES["paper"].epochs)
        chosen = _split(self.parts or parts), _split(self.architectures) or architectures
        return Plan(
            self.name, *chosen, self.seeds or seeds, recipe, BEST.get(self.name, BEST_FOR_OTHER_DATA), self.epochs
        )

    def show(self, path: Path) -> str:
        """A path as the user would type it from the repository."""
        return (path.relative_to(resolve()) if path.is_relative_to(resolve()) else path).as_posix()

    def __repr__(self) -> str:
        where = f"{self.show(self.results)}/ and {self.show(self.figures)}/"
        return f"The {self.profile} profile on {self.title}, with its outputs in {where}"

    def _output(self, kind: str) -> Path:
        is_trial = any((self.epochs, self.seeds, self.architectures, self.parts))
        default = "build/quick" if self.is_quick else "build/trial" if is_trial else ""
        folder = resolve(self.output_dir or default)
        # Even when pointed at the repository, the quick profile leaves the paper's results alone.
        on_top = self.name == "modelnet10" or (self.is_quick and folder.resolve() != resolve().resolve())
        return folder / kind / ("" if on_top else self.name)


def _split(listing: str) -> tuple[str, ...]:
    return tuple(listing.replace(",", " ").split())
