"""One training run of the study, and the grids that the paper compares."""

import hashlib
import inspect
import json
from dataclasses import asdict, dataclass, field

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.recipe import Recipe
from mrcnn.selection import Rule
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.records import Record

TRAINING_VERSION = 1  # raise it when the numerics change, so that finished runs are not reused


def grid(coarse: int, fine: int, solid: bool = True, points: int = 0) -> GridSettings:
    return GridSettings(coarse, fine, solid, "auto", points, fill="sealed")


DENSE_8, MRCNN_8, DENSE_32, MRCNN_32 = REPRESENTATIONS = (grid(8, 1), grid(8, 4), grid(32, 1), grid(32, 4))


@dataclass(frozen=True)
class Run:
    """The stage says what a run may see.

    search: trains on 85 % of the training split, and is scored on the other 15 % only.
    sweep: the same, and is also scored on the test split.
    final: trains on the whole training split, and is scored on the test split.
    weights: a final once more, for the sake of its model.
    """

    dataset: str
    grid: GridSettings
    stage: str
    recipe_name: str
    architecture: str
    recipe: Recipe
    seed: int
    probed: bool = False  # also records embeddings and the deletion test
    rule: Rule | None = None  # ranks the cells in Grad-CAM's place
    rule_source: str = field(init=False)  # a worker could not look it up

    def __post_init__(self) -> None:
        object.__setattr__(self, "rule_source", inspect.getsource(self.rule) if self.rule else "")

    @property
    def is_validated(self) -> bool:
        return self.stage in ("search", "sweep")

    def key(self, fingerprint: str) -> str:
        """A hash of everything that decides the result, on the data set with this fingerprint."""
        settings = asdict(self)
        del settings["rule"]
        if not self.rule:
            del settings["rule_source"]
        if self.recipe.augment == "embedding":  # the committed runs' keys name neither this setting nor the next ones
            del settings["recipe"]["augment"]
        if self.grid.fine == 1:  # no cell is chosen, so the two readings of Grad-CAM are one run
            settings["recipe"]["selection"] = self.recipe.selection.removesuffix("-refined")
        if self.grid.fill == "sealed":
            del settings["grid"]["fill"]
        for name in ("align", "stretch", "joins_points"):
            if not settings["grid"][name]:
                del settings["grid"][name]
        identity = json.dumps([settings, fingerprint, TRAINING_VERSION], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:16]

    def blank_record(self, data: VoxelDataset) -> Record:
        return Record(
            key=self.key(data.fingerprint),
            dataset=self.dataset,
            stage=self.stage,
            recipe=self.recipe_name,
            architecture=self.architecture,
            coarse=data.coarse,
            fine=data.fine,
            kind=data.kind,
            selection="none" if data.fine == 1 else self.rule.__name__ if self.rule else self.recipe.selection,
            seed=self.seed,
            epochs=self.recipe.epochs,
            data=data.fingerprint,
            settings=asdict(self.recipe),
        )
