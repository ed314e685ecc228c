"""Running a list of runs: in this process, on this machine's cores and GPUs, or on a Dask cluster."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import pandas as pd
import torch
from joblib import cpu_count
from tqdm import tqdm

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import choose_device
from mrcnn.errors import require_integer
from mrcnn.recipe import Recipe
from mrcnn.training import Trainer
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.cluster import on_cluster
from mrcnn_study.execute import execute
from mrcnn_study.measuring import spread
from mrcnn_study.records import IDENTITY, Record, finished_record, to_table
from mrcnn_study.runs import Run

Datasets = Mapping[GridSettings, VoxelDataset]
CORES_PER_JOB, WAIT_MINUTES = 4, 60


def run_sweep(
    runs: Sequence[Run],
    datasets: Datasets,
    folder: Path,
    *,
    device: str = "auto",
    jobs: int = 0,
    scheduler: str = "",
    resume_from: Path | None = None,
    only_finished: bool = False,
    wait_minutes: float = WAIT_MINUTES,
) -> list[Record]:
    """A record for each run, training only those that `folder` and `resume_from` do not hold.

    `jobs` runs go at once (0: one a GPU, or one to four cores). `scheduler` is a Dask address, whose
    cluster may be without workers for `wait_minutes`.
    """
    require_integer("jobs", jobs, 0)
    keys = [run.key(datasets[run.grid].fingerprint) for run in runs]
    records = {key: record for key in keys if (record := _finished(key, folder, resume_from))}
    pending = list({key: run for key, run in zip(keys, runs, strict=True) if key not in records}.values())
    if pending and not only_finished:
        on_gpu = not scheduler and choose_device(device).type == "cuda"
        gpus = 1 if ":" in device else torch.cuda.device_count()
        jobs = min(len(pending), jobs or (gpus if on_gpu else max(1, cpu_count() // CORES_PER_JOB)))
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} to go"
        total = sum(map(_work, pending))
        with tqdm(total=total, desc=f"{len(pending)} runs", bar_format=layout, mininterval=1, smoothing=0) as bar:
            if scheduler or jobs > 1:
                longest_first = sorted(pending, key=_work, reverse=True)
                for run, record in on_cluster(longest_first, datasets, folder, device, jobs, scheduler, wait_minutes):
                    records[record.key] = record
                    bar.update(_work(run))
            else:
                records |= {record.key: record for record in _in_process(pending, datasets, folder, device, bar)}
    return [records[key] for key in keys if key in records]


def dry_run(
    runs: Sequence[Run], datasets: Datasets, folder: Path, device: str = "auto", resume_from: Path | None = None
) -> pd.DataFrame:
    """The runs that would be trained, with seconds each estimated from a few steps on this machine."""
    chosen = choose_device(device)

    @cache
    def seconds_a_shape(grid: GridSettings, recipe: Recipe) -> float:
        data = datasets[grid]
        sample = data.subset(spread(len(data), 1024 if chosen.type == "cuda" else 64))
        trainer = Trainer(sample, recipe, 0, chosen)
        list(trainer.epochs())
        return trainer.history[-1]["seconds"] / len(sample)

    records, estimates = [], []
    for run in runs:
        data = datasets[run.grid]
        if not _finished(run.key(data.fingerprint), folder, resume_from):
            shapes = int((~data.is_test).sum())
            recipe = run.recipe.sized_for(shapes)
            rate = seconds_a_shape(run.grid, recipe.with_settings(epochs=2, learning_rate=0))
            records.append(run.blank_record(data))
            estimates.append(round(rate * shapes * (recipe.epochs or 0), 1))
    columns = ["stage", "recipe", "architecture", "coarse", "fine", "selection", "seed", "epochs"]
    return to_table(records, columns).assign(estimated_seconds=estimates)


def adoption(runs: Sequence[Run], datasets: Datasets, resume_from: Path) -> pd.DataFrame:
    """How many of the runs `resume_from` supplies, and why it does not supply the others."""
    earlier = [record for path in resume_from.glob("*.json") if (record := finished_record(resume_from, path.stem))]
    alike = {tuple(row): record for row, record in zip(to_table(earlier, IDENTITY).values, earlier, strict=True)}

    def outcome(run: Run) -> str:
        wanted = run.blank_record(datasets[run.grid])
        if finished_record(resume_from, wanted.key):
            return "adopted"
        if (resume_from / f"{wanted.key}.json").exists():
            return "its record there is damaged, or of a failure"
        if (found := alike.get(tuple(to_table([wanted], IDENTITY).values[0]))) is None:
            return "it was not run there"
        if found.data != wanted.data:
            return "it ran on other data there; for the reference's ModelNet10, set subset"
        return "it ran with other settings there"

    return pd.Series(map(outcome, runs), name="outcome").value_counts().to_frame("runs")


def _finished(key: str, folder: Path, resume_from: Path | None) -> Record | None:
    return finished_record(folder, key) or (finished_record(resume_from, key) if resume_from else None)


def _work(run: Run) -> int:
    """A run's rough share of the progress bar."""
    return (run.recipe.epochs or 1) * min(run.grid.coarse, 16) ** 3 * sum(run.recipe.architecture.widths)


def _in_process(runs: list[Run], datasets: Datasets, folder: Path, device: str, bar: tqdm) -> Iterator[Record]:
    for run in runs:
        done, share = bar.n + _work(run), _work(run) // run.recipe.epochs if run.recipe.epochs else 0
        yield execute(run, datasets[run.grid], folder, choose_device(device), partial(bar.update, share))
        bar.update(done - bar.n)
