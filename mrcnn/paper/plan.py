"""Which runs make up the reproduction."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.recipe import ARCHITECTURES, TRAINING_VERSION, Recipe
from mrcnn.paper.records import Record, to_table
from mrcnn.paper.search import CANDIDATES, SHIPPED, Candidate
from mrcnn.voxels.build import GridSettings

PARTS = ("sweep", "ablation", "controls", "finals", "best", "search")
FAMILY = tuple(name for name, network in ARCHITECTURES.items() if network.family == "conv-pool")
DEFAULT_ARCHITECTURE = "base-max"
CLOUD_POINTS = 10_000


def grid(coarse: int, fine: int, solid: bool = True, points: int = 0) -> GridSettings:
    return GridSettings(coarse, fine, solid, "auto", points)


REPRESENTATIONS = (grid(8, 1), grid(8, 4), grid(32, 1), grid(32, 4))
DENSE_32, MRCNN_32 = REPRESENTATIONS[2:]


@dataclass(frozen=True)
class Run:
    """The stage says what a run may see.

    search: trains on 85 % of the training split, and is scored on the other 15 % only.
    sweep: the same, and is also scored on the test split.
    final: trains on the whole training split, and is scored on the test split.
    """

    dataset: str
    grid: GridSettings
    stage: str
    recipe_name: str
    architecture: str
    recipe: Recipe
    seed: int
    probed: bool = False  # also records embeddings and the deletion test

    def key(self, data: VoxelDataset) -> str:
        identity = json.dumps([asdict(self), data.fingerprint, TRAINING_VERSION], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def describe(self, data: VoxelDataset) -> Record:
        return {
            "key": self.key(data),
            "dataset": self.dataset,
            "stage": self.stage,
            "recipe": self.recipe_name,
            "architecture": self.architecture,
            "coarse": data.coarse,
            "fine": data.fine,
            "kind": data.kind,
            "selection": self.recipe.selection if data.fine > 1 else "none",
            "seed": self.seed,
            "epochs": self.recipe.epochs,
            "data": data.fingerprint,
        }


@dataclass(frozen=True)
class Plan:
    dataset: str
    parts: tuple[str, ...]
    architectures: tuple[str, ...]
    seeds: int
    recipe: Recipe  # the `paper` recipe, as the profile and its overrides leave it
    best: str  # the candidate of the search that stands as `best`
    epochs: int = 0  # overrides the epochs of `best` and of the search too

    def first_runs(self) -> list[Run]:
        """The runs that depend on no other. Seed by seed, so that a partial sweep is a balanced one."""
        return [run for seed in range(self.seeds) for run in self._first_runs(seed)]

    def _first_runs(self, seed: int) -> Iterator[Run]:
        for name in self.architectures:
            for settings in REPRESENTATIONS if "sweep" in self.parts else ():
                yield self._paper(settings, "sweep", name, seed)
            for selection in ("random", "all") if "ablation" in self.parts else ():
                yield self._paper(MRCNN_32, "sweep", name, seed, selection)
        if "controls" in self.parts:
            yield self._paper(DENSE_32, "final", "voxnet", seed)
            yield self._paper(grid(8, 4, points=CLOUD_POINTS), "sweep", DEFAULT_ARCHITECTURE, seed)
            yield self._candidate(SHIPPED, "final", "shipped", DEFAULT_ARCHITECTURE, seed)
        for fine in (4, 1) if "best" in self.parts else ():
            yield self._candidate(CANDIDATES[self.best], "final", "best", self.best, seed, fine)
        for name, candidate in CANDIDATES.items() if "search" in self.parts else ():
            if candidate.dataset == self.dataset and seed < candidate.seeds:
                yield self._candidate(candidate, "search", "candidate", name, seed)

    def all_runs(self) -> list[Run]:
        """For a dry run: the first architecture stands in for winners that are not yet known."""
        return self.first_runs() + self._refits({(g.coarse, g.fine): self.architectures[0] for g in REPRESENTATIONS})

    def final_runs(self, records: Sequence[Record]) -> list[Run]:
        """The architectures that did best on validation data, refitted on the whole training split."""
        return self._refits(best_architectures(to_table(records)))

    def _refits(self, winners: dict[tuple[int, int], str]) -> list[Run]:
        return [
            self._paper(settings, "final", winners[settings.coarse, settings.fine], seed)
            for settings in REPRESENTATIONS
            if "finals" in self.parts and (settings.coarse, settings.fine) in winners
            for seed in range(self.seeds)
        ]

    def _paper(self, settings: GridSettings, stage: str, name: str, seed: int, selection: str = "gradcam") -> Run:
        # A dense grid selects nothing, so it has no pretraining either: every epoch is a full one.
        recipe = self.recipe.with_settings(architecture=name, selection=selection)
        drawn = seed == 0 and name == self.architectures[0] and selection != "all"
        probed = settings == MRCNN_32 and stage == "sweep" and drawn
        return Run(self.dataset, settings, stage, "paper", name, recipe, seed, probed)

    def _candidate(self, candidate: Candidate, stage: str, label: str, name: str, seed: int, fine: int = 4) -> Run:
        recipe = candidate.recipe.with_settings(epochs=self.epochs or candidate.recipe.epochs)
        return Run(self.dataset, grid(32, fine, candidate.solid), stage, label, name, recipe, seed)


def main_sweep(runs: pd.DataFrame) -> pd.DataFrame:
    """The finished runs behind Fig. 6a."""
    return runs.query("status == 'ok' and stage == 'sweep' and kind == 'solid' and selection in ('none', 'gradcam')")


def best_architectures(runs: pd.DataFrame) -> dict[tuple[int, int], str]:
    """For each (coarse, fine), the architecture with the best mean validation accuracy."""
    means = main_sweep(runs).groupby(["coarse", "fine", "architecture"]).val_accuracy.mean()
    return {where: group.idxmax()[2] for where, group in means.groupby(level=["coarse", "fine"])}
