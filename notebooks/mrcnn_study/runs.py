"""One training run of the study, and the grids that the paper compares."""

import hashlib
import json
from dataclasses import asdict, dataclass

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.recipe import Recipe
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
    """

    dataset: str
    grid: GridSettings
    stage: str
    recipe_name: str
    architecture: str
    recipe: Recipe
    seed: int
    probed: bool = False  # also records embeddings and the deletion test

    def key(self, fingerprint: str) -> str:
        """A hash of everything that decides the result, on the data set with this fingerprint."""
        settings = asdict(self)
        if self.recipe.augment == "embedding":  # the committed runs' keys name neither this setting nor the next
            del settings["recipe"]["augment"]
        if self.grid.fill == "sealed":
            del settings["grid"]["fill"]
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
            selection=self.recipe.selection if data.fine > 1 else "none",
            seed=self.seed,
            epochs=self.recipe.epochs,
            data=data.fingerprint,
        )
