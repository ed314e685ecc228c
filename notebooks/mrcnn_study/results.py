"""The results and figures folders: what the notebooks write to them, and read back."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.errors import InputError
from mrcnn.plots.style import Picture, styled
from mrcnn.storage import atomic, write_bytes, write_text
from mrcnn.tables import to_csv
from mrcnn.voxels.grid import representation
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.examples import example_indices
from mrcnn_study.modelnet import count_shapes
from mrcnn_study.records import COLUMNS, IDENTITY, Record, main_sweep, set_aside, to_table
from mrcnn_study.study import Study

_WRITTEN_BY = {
    "runs": "02_train_sweeps",
    "search": "02_train_sweeps",
    "memory": "03_memory_profile",
    "benchmarks": "06_benchmarks",
}


@dataclass(frozen=True)
class Results:
    study: Study
    of_reference: bool = False  # read the committed results; what is written still goes to the study's folder

    @property
    def folder(self) -> Path:
        return self.study.reference if self.of_reference else self.study.results

    def path(self, name: str) -> Path:
        """An input, which must exist."""
        path = self.folder / name
        if not path.exists():
            notebook = _WRITTEN_BY.get(Path(name).parts[0].removesuffix(".csv"), "01_voxelize")
            raise InputError(
                f"{self.study.show(path)} is missing: run notebooks/{notebook}.ipynb first, with the same parameters"
            )
        return path

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.path(f"{name}.csv"), dtype={"key": str, "commit": str, "data": str})

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_text(self.study.results / f"{name}.csv", to_csv(table))

    def lock(self) -> AbstractContextManager[object]:
        """Held while a table is read and written back, since two notebooks may add to it at once."""
        self.study.cache.mkdir(parents=True, exist_ok=True)
        return FileLock(self.study.cache / "results.lock")

    def add_rows(self, name: str, table: pd.DataFrame, identity: Sequence[str]) -> None:
        """Earlier rows stay, unless a new one equals them in the columns of `identity`."""
        with self.lock():
            if (self.folder / f"{name}.csv").exists():
                table = pd.concat([self.table(name), table])[table.columns].astype(table.dtypes.to_dict())
            table = table.drop_duplicates("key", keep="last") if "key" in table else table
            self.write_table(name, table.drop_duplicates(list(identity), keep="last"))

    @styled
    def write_figure(self, name: str, figure: Picture) -> Picture:
        """As PNG and PDF, with no date inside, so that redrawing gives the same files."""
        for extension, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
            with atomic(self.study.figures / f"{name}.{extension}") as partial:
                figure.savefig(partial, format=extension, dpi=200, metadata=metadata)
        return figure

    def write_data(self, datasets: Sequence[VoxelDataset]) -> None:
        """Describe the data, list its test split, and keep the example grids that figures draw."""
        data, earlier = datasets[0], self.study.results / "dataset.json"
        if earlier.exists() and json.loads(earlier.read_bytes())["classes"] != data.classes:
            raise InputError(f"{self.study.show(earlier.parent)} is for other classes; set dataset or output_dir")
        labels = [data.classes[label] for label in data.labels]
        about = {
            "classes": data.classes,
            "counts": count_shapes(self.study.name, labels, data.is_test.tolist()),
            "fingerprints": {f"{each.coarse}x{each.fine}": each.fingerprint for each in datasets},
            "listing": self.study.listing,
        }
        if earlier.exists() and json.loads(earlier.read_bytes())["fingerprints"] != about["fingerprints"]:
            for name in ("runs.csv", "search.csv"):  # their predictions are of other shapes
                set_aside(self.study.results / name, "is of other data")
        write_text(self.study.results / "dataset.json", json.dumps(about, indent=1) + "\n")
        shapes = pd.DataFrame({"file": data.names, "label": data.labels})[data.is_test]
        self.write_table("test_shapes", shapes)
        for each in datasets:
            each.subset(example_indices(each)).save(self.study.results / f"examples/{each.coarse}x{each.fine}.npz")

    def checked_voxels(self, grid: GridSettings) -> VoxelDataset:
        """The data set, which must be the one that notebook 01 described."""
        expected = self.about["fingerprints"][f"{grid.coarse}x{grid.fine}"]
        if (data := self.study.voxels(grid)).fingerprint != expected:
            raise InputError("the data has changed: run notebooks/01_voxelize.ipynb first, with the same parameters")
        return data

    def write_runs(self, records: Sequence[Record]) -> None:
        """Add these to the runs that are there. List the search apart, since it never sees the test split."""
        for record in records:
            record.save(self.study.results / "runs")
            if record.recipe == "paper" and (model := self.study.cache / f"runs/{record.key}.safetensors").exists():
                write_bytes(self.study.results / "weights" / model.name, model.read_bytes())
        if searched := [record for record in records if record.stage == "search"]:
            table = to_table(searched, [*COLUMNS, "val_voted_accuracy", "val_loss"])
            self.add_rows(
                "search", table.drop(columns=["test_accuracy", "voted_accuracy", "n_test"]).round(4), IDENTITY
            )
        if scored := [record for record in records if record.stage != "search"]:
            self.add_rows("runs", to_table(scored).round(4), IDENTITY)

    @cached_property
    def about(self) -> dict[str, Any]:
        return json.loads(self.path("dataset.json").read_bytes())

    @cached_property
    def counts(self) -> pd.DataFrame:
        return pd.DataFrame(self.about["counts"]).set_index("class")

    @cached_property
    def labels(self) -> np.ndarray:
        """The class of each test shape, in the order of every record's predictions."""
        return self.table("test_shapes").label.to_numpy()

    @cached_property
    def runs(self) -> pd.DataFrame:
        """Of each recipe, those of one length: the one that is asked for, or else the longest. One's own all stay."""
        runs = self.table("runs")
        is_asked = runs.epochs == np.where(runs.recipe == "paper", self.study.recipe.epochs or 0, self.study.epochs)
        is_longest = runs.epochs == runs.groupby("recipe").epochs.transform("max")
        stands_in = is_longest & ~is_asked.groupby(runs.recipe).transform("any")
        runs = runs[is_asked | stands_in | (runs.recipe == "own")].copy()
        runs["representation"] = list(map(representation, runs.coarse, runs.fine))
        expected = (runs.coarse.astype(str) + "x" + runs.fine.astype(str)).map(self.about["fingerprints"])
        if ((runs.kind == "solid") & expected.notna() & (runs.data != expected)).any():
            raise InputError("the runs are of other data: run notebooks/02_train_sweeps.ipynb first")
        return runs

    def records(self, runs: pd.DataFrame) -> list[Record]:
        return [Record.load(self.path(f"runs/{key}.json")) for key in runs.key]

    def examples(self, coarse: int, fine: int) -> VoxelDataset:
        return VoxelDataset.load(self.path(f"examples/{coarse}x{fine}.npz"))

    @property
    def data_note(self) -> str:
        totals = self.counts.sum()
        absent = f" ({totals.test_absent} of the official ones absent)" if totals.test_absent > 0 else ""
        return f"{self.study.title}, n = {totals.test:,} test shapes{absent}"

    @property
    def sweep_note(self) -> str:
        sweep = self.runs.query("stage == 'sweep' and recipe == 'paper'")
        sizes = {
            "architecture": sweep.architecture.nunique(),
            "seed": sweep.seed.nunique(),
            "epoch": sweep.epochs.max(),
        }
        seeds = main_sweep(self.runs).groupby("representation").seed.nunique()
        fewer = ", ".join(f"{count} for {grid}" for grid, count in seeds[seeds < sizes["seed"]].items())
        parts = {name: f"{count} {name}{'' if count == 1 else 's'}" for name, count in sizes.items()}
        note = ", ".join((parts | ({"seed": f"{parts['seed']} ({fewer})"} if fewer else {})).values())
        failed = int((self.runs.status != "ok").sum())
        short = "short run: " if sizes["architecture"] < 6 or sizes["epoch"] < 30 else ""
        return f"{short}{note}" + (f"; {failed} runs failed" if failed else "")
