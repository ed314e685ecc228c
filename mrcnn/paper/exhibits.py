"""Each figure, drawn from a results folder and saved under its name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps

import numpy as np
import pandas as pd

from mrcnn.errors import InputError
from mrcnn.learning.recipe import RECIPES
from mrcnn.paper.examples import snapshot_epochs
from mrcnn.paper.plan import main_sweep
from mrcnn.paper.records import Record
from mrcnn.paper.results import Results
from mrcnn.paper.tables import headline_runs
from mrcnn.plots import charts, diagrams, grids, saliency
from mrcnn.plots.style import Picture, save_figure
from mrcnn.shapes.parts import wedge
from mrcnn.voxels.build import voxelize

Draw = Callable[["Exhibits"], Picture | None]


def saved(draw: Draw) -> Draw:
    @wraps(draw)
    def draw_and_save(self: "Exhibits") -> Picture | None:
        if figure := draw(self):
            save_figure(figure, self.results.study.figures, draw.__name__)
        else:
            print(f"{draw.__name__} is not drawn: the runs that it shows are not among the results.")
        return figure

    return draw_and_save


@dataclass(frozen=True)
class Exhibits:
    results: Results

    @saved
    def fig1(self) -> Picture:
        return grids.figure_1()

    @saved
    def fig2(self) -> Picture:
        return grids.figure_2(self.results.examples(8, 4), self.results.examples(32, 1), self.results.study.title)

    @saved
    def fig3(self) -> Picture:
        return grids.figure_3(voxelize(wedge(), 3, 2))

    @saved
    def fig4(self) -> Picture:
        return diagrams.figure_4(self.results.examples(8, 4)[1][0], RECIPES["paper"])

    @saved
    def fig5(self) -> Picture | None:
        if not (record := self._probed.get("gradcam")):
            return None
        cells = record["embeddings"][str(record["epochs"])][1]["cells"]
        return diagrams.figure_5(self.results.examples(32, 4)[1][0], cells, record["settings"]["fraction"])

    @saved
    def fig6(self) -> Picture:
        note = f"(a) {self._sweep_note}. (b) {self._memory_note}."
        return charts.figure_6(self._sweep, self.results.table("memory"), note)

    @saved
    def fig6a(self) -> Picture:
        return charts.figure_6(self._sweep, None, self._sweep_note)

    @saved
    def fig6b(self) -> Picture:
        return charts.figure_6(None, self.results.table("memory"), f"{self.results.study.title}; {self._memory_note}")

    @saved
    def fig7(self) -> Picture | None:
        names = {"random": "random", "gradcam": "Grad-CAM"}
        runs = {title: self._probed[name]["embeddings"] for name, title in names.items() if name in self._probed}
        if not runs:
            return None
        record = next(iter(self._probed.values()))
        return saliency.figure_7(
            self.results.examples(32, 4), runs, snapshot_epochs(record["epochs"]), self._run_note(record)
        )

    @saved
    def salient_zones(self) -> Picture | None:
        if not (record := self._probed.get("gradcam")):
            return None
        found = record["embeddings"][str(record["epochs"])]
        return saliency.salient_zones(self.results.examples(32, 4), found, self._run_note(record))

    @saved
    def boundary_growth(self) -> Picture:
        return charts.boundary_growth(self.results.table("scaling"), self.results.study.title)

    @saved
    def confusion_matrix(self) -> Picture | None:
        if not (records := self.results.records(headline_runs(self.results, "32×4"))):
            return None
        predictions = np.array([record["predictions"] for record in records])
        note = f"{self.results.data_note}\n32×4, paper recipe, {records[0]['architecture']}, all seeds pooled"
        return charts.confusion_matrix(self.results.labels, predictions, self.results.about["classes"], note)

    @saved
    def learning_curves(self) -> Picture:
        records = {str(name): self.results.records(runs) for name, runs in self._sweep.groupby("representation")}
        return charts.learning_curves(
            records, f"{self.results.study.title}; mean of the sweep: {self.results.sweep_note}"
        )

    @cached_property
    def _sweep(self) -> pd.DataFrame:
        if not len(sweep := main_sweep(self.results.runs)):
            raise InputError("no run of the sweep has finished: run notebooks/02_train_sweeps.ipynb first")
        return sweep

    @cached_property
    def _probed(self) -> dict[str, Record]:
        records = self.results.records(self.results.runs.query("status == 'ok' and seed == 0"))
        return {record["selection"]: record for record in records if "embeddings" in record}

    @property
    def _sweep_note(self) -> str:
        return f"{self.results.data_note}; {self.results.sweep_note}"

    @property
    def _memory_note(self) -> str:
        first = self.results.table("memory").iloc[0]
        return f"{first.how.partition(',')[0]}, {first.device[5:]}"

    def _run_note(self, record: Record) -> str:
        return f"{self.results.study.title}; 32×4, {record['architecture']}, seed 0, {record['epochs']} epochs"
