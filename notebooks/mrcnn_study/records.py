"""What a run leaves behind: one JSON file, named by its key, so that folders merge by copying."""

import json
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from mrcnn.errors import InputError
from mrcnn.recipe import RECIPES
from mrcnn.storage import reading, write_text

OK, DIVERGED = "ok", "failed: diverged"
AS_PUBLISHED = RECIPES["paper"].selection
# Runs that agree in these are one run, made again.
IDENTITY = ("stage", "recipe", "architecture", "coarse", "fine", "kind", "selection", "fraction", "seed", "epochs")
COLUMNS = (
    *("dataset", *IDENTITY, "val_accuracy", "test_accuracy", "voted_accuracy", "n_train", "n_test", "seconds"),
    *("device", "commit", "status", "data", "key"),
)


class Embedding(TypedDict):
    """The refined cells of one shape, and the first number of their η."""

    cells: list[int]
    eta: list[float]


@dataclass
class Record:
    """Accuracies are in per cent. What a run did not measure is None, and is left out of its file."""

    key: str
    dataset: str
    stage: str
    recipe: str
    architecture: str  # or the name of a candidate of the search
    coarse: int
    fine: int
    kind: str
    selection: str
    seed: int
    epochs: int | None
    data: str  # the data set's fingerprint

    device: str | None = None
    commit: str | None = None
    status: str | None = None
    error: str | None = None
    settings: dict[str, Any] | None = None  # every field of the recipe
    seconds: float | None = None  # in epochs, on a device that runs may have shared
    n_train: int | None = None
    loss_curve: list[float] | None = None

    # On the validation split, as means over the classes.
    val_curve: list[float] | None = None
    val_accuracy: float | None = None
    val_voted_accuracy: float | None = None
    val_loss: float | None = None

    # On the test split, in the order of test_shapes.csv.
    n_test: int | None = None
    test_accuracy: float | None = None
    predictions: list[int] | None = None
    voted_accuracy: float | None = None
    voted_predictions: list[int] | None = None
    voted_per_mille: list[list[int]] | None = None  # the probability of each class

    # Of a probed run; see probes.py.
    embeddings: dict[str, list[Embedding]] | None = None  # by epoch, then by example
    predictions_without_salient: list[int] | None = None
    predictions_without_zones: list[int] | None = None
    predictions_without_scattered: list[int] | None = None
    share_off_faces: dict[str, float] | None = None

    @property
    def fraction(self) -> float:
        """The share of the boundary cells that is refined."""
        return {"none": 0, "all": 1}.get(self.selection, (self.settings or {}).get("fraction", np.nan))

    def save(self, folder: Path) -> None:
        """A line a field, so that a diff is short."""
        fields = {name: value for name, value in vars(self).items() if value is not None}
        lines = [f'"{name}": {json.dumps(value, separators=(",", ":"))}' for name, value in fields.items()]
        write_text(folder / f"{self.key}.json", "{\n" + ",\n".join(lines) + "\n}\n")

    @classmethod
    def load(cls, path: Path) -> "Record":
        with reading(path, "run record"):
            return cls(**json.loads(path.read_bytes()))


def finished_record(folder: Path, key: str) -> Record | None:
    """A damaged record does not count as finished, and neither does a failure that another try could mend."""
    try:
        record = Record.load(folder / f"{key}.json")
    except InputError:
        return None
    is_whole = record.status == OK and record.loss_curve and (record.predictions or record.stage == "search")
    return record if record.key == key and (is_whole or record.status == DIVERGED) else None


def set_aside(path: Path, cause: str) -> None:
    """Rename a file that cannot be used, if it is there, so that it is made again and yet not lost."""
    if path.exists():
        kept = path.rename(path.with_name(f"{path.name}.set-aside-{uuid.uuid4().hex[:6]}"))
        warnings.warn(f"{path} {cause}, and is now {kept.name}", stacklevel=2)


def to_table(records: Sequence[Record], columns: Sequence[str] = COLUMNS) -> pd.DataFrame:
    table = pd.DataFrame([vars(record) | {"fraction": record.fraction} for record in records], columns=list(columns))
    scores = {name: float for name in columns if name.endswith(("accuracy", "loss", "seconds", "fraction"))}
    counts = {name: "Int64" for name in columns if name.startswith("n_")}
    return table.astype(scores | counts)


def main_sweep(runs: pd.DataFrame) -> pd.DataFrame:
    """The finished runs of the method as published, and of its dense baselines."""
    published = runs[runs.selection.isin(("none", AS_PUBLISHED))]
    return published.query("recipe == 'paper' and kind == 'solid' and status == 'ok' and stage == 'sweep'")


def best_architectures(runs: pd.DataFrame) -> dict[tuple[int, int], str]:
    """For each (coarse, fine), the architecture with the best mean validation accuracy."""
    means = main_sweep(runs).groupby(["coarse", "fine", "architecture"]).val_accuracy.mean()
    return {where: group.idxmax()[2] for where, group in means.groupby(level=["coarse", "fine"])}
