"""A notebook's parameters, resolved: which data, which runs, and where the outputs go."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.dataset.layout import read_layout
from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.recipe import ARCHITECTURES, RECIPES, Recipe
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.parts import write_parts
from mrcnn.storage import reading
from mrcnn.voxels.settings import GridSettings
from mrcnn_study import modelnet
from mrcnn_study.downloads import download
from mrcnn_study.parameters import resolve
from mrcnn_study.showpieces import QUICK_CLASSES

PROFILES = ("quick", "paper")
EXPERIMENTS = ("sweep", "ablation", "stored", "controls", "finals", "best", "search", "weights")
FAMILY = ("base-max", "base-avg", "shallow-max", "shallow-avg", "wide-max", "wide-avg")
SYNTHETIC = "synthetic"
CHECKOUT = Path(__file__).parents[2]
ABSENT_FROM_BYTES = 4 * 2**20  # the reference's copy of ModelNet10 lacks the files of this size or more
TITLES = {
    SYNTHETIC: "synthetic slotted parts",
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
    experiments: str = ""  # the notebooks' parameter `parts`
    subset: bool = False  # only the meshes that the reference has

    def __post_init__(self) -> None:
        require_choice("profile", self.profile, PROFILES)
        require_integer("epochs", self.epochs, 0)
        require_integer("seeds", self.seeds, 0, 100)
        if self.is_quick and (self.data or self.dataset):
            raise InputError("the quick profile uses built-in parts; for other data choose the paper profile")
        if not re.fullmatch(r"[\w-]*", self.dataset):
            raise InputError(f"dataset must be a plain name such as modelnet40, not {self.dataset!r}")
        for name in split(self.architectures):
            require_choice("an architecture", name, ARCHITECTURES)
        for name in split(self.experiments):
            require_choice("an experiment in parts", name, EXPERIMENTS)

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
            return write_parts(self.cache / "slotted-parts", train=50, test=20, classes=QUICK_CLASSES)
        return resolve(self.data) if self.data else download(self.name)

    @property
    def cache(self) -> Path:
        return resolve(self.output_dir) / "build" / "cache"

    @property
    def results(self) -> Path:
        return self._output("results")

    @property
    def figures(self) -> Path:
        return self._output("figures")

    @property
    def reference(self) -> Path:
        """The committed results on this data set. A wheel has none."""
        return CHECKOUT / "results" / ("" if self.name == "modelnet10" else self.name)

    @cached_property
    def listing(self) -> str:
        """Tells data sets of one name apart, by their files' names and sizes."""
        files = sorted((Path(name).name, file.stamp()[0]) for name, file in find_shapes(self.source).items())
        kept = [file for file in files if not self.subset or file[1] < ABSENT_FROM_BYTES]
        return hashlib.sha256(ascii(kept).encode()).hexdigest()[:8]

    def earlier_results(self, resume_from: str) -> Path | None:
        """The run records of the results folder named by `resume_from`."""
        if not resume_from:
            return None
        if not (folder := resolve(resume_from) / "runs").is_dir():
            raise InputError(f"resume_from: {resume_from} is not a results folder with run records")
        return folder

    def voxels(self, grid: GridSettings) -> VoxelDataset:
        options = {name: value for name, value in vars(grid).items() if name != "joins_points"}
        data = VoxelDataset.from_folder(self.source, **options, cache=self.cache / "voxels")
        return data.subset([data.files[name][1][0] < ABSENT_FROM_BYTES for name in data.names]) if self.subset else data

    @property
    def chosen_experiments(self) -> tuple[str, ...]:
        usual = ("sweep", "ablation") if self.is_quick else ("sweep", "ablation", "controls", "finals", "best")
        return split(self.experiments) or usual

    def tasks_to_run(self, tasks: str, known: tuple[str, ...]) -> tuple[str, ...]:
        """Of a notebook whose quick profile only shows the committed results."""
        for task in split(tasks):
            require_choice("a task", task, known)
        return () if self.is_quick else split(tasks)

    @property
    def chosen_architectures(self) -> tuple[str, ...]:
        return split(self.architectures) or (FAMILY[:1] if self.is_quick else FAMILY)

    @property
    def chosen_seeds(self) -> range:
        return range(self.seeds or (1 if self.is_quick else 3))

    @property
    def recipe(self) -> Recipe:
        """The `paper` recipe, as the profile and its overrides leave it."""
        recipe = RECIPES["paper"].with_settings(epochs=6, batch_size=16) if self.is_quick else RECIPES["paper"]
        return recipe.with_settings(epochs=self.epochs or recipe.epochs)

    @property
    def is_trial(self) -> bool:
        return any((self.epochs, self.seeds, self.architectures, self.experiments))

    def show(self, path: Path) -> str:
        """A path as the user would type it from the repository."""
        return (path.relative_to(resolve()) if path.is_relative_to(resolve()) else path).as_posix()

    def __repr__(self) -> str:
        where = f"{self.show(self.results)}/ and {self.show(self.figures)}/"
        return f"The {self.profile} profile on {self.title}, with its outputs in {where}"

    def _output(self, kind: str) -> Path:
        """Never the reference, unless `output_dir` names the repository."""
        default = "build/quick" if self.is_quick else "build/trial" if self.is_trial else "build/paper"
        folder = resolve(self.output_dir or default)
        # Even when pointed at the repository, the quick profile leaves the paper's results alone.
        on_top = self.name == "modelnet10" or (self.is_quick and folder.resolve() != resolve().resolve())
        subfolder = "" if on_top else self.name
        if self.data and (about := folder / "results" / subfolder / "dataset.json").exists():
            is_taken = json.loads(about.read_bytes()).get("listing", self.listing) != self.listing
            subfolder = f"{self.name}-{self.listing}" if is_taken else subfolder
        return folder / kind / subfolder


def split(listing: str) -> tuple[str, ...]:
    return tuple(listing.replace(",", " ").split())
