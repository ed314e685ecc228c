"""Running a list of runs: in this process, on this machine's cores and GPUs, or on a Dask cluster."""

import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from pathlib import Path

import pandas as pd
import torch
from joblib import cpu_count
from tqdm import tqdm

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import choose_device
from mrcnn.errors import InputError, require_integer
from mrcnn.recipe import Recipe
from mrcnn.training import Trainer
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.execute import execute
from mrcnn_study.measuring import spread
from mrcnn_study.records import Record, finished_record, to_table
from mrcnn_study.runs import Run

Datasets = Mapping[GridSettings, VoxelDataset]
CORES_PER_JOB = 4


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
) -> list[Record]:
    """A record for each run, training only those that `folder` and `resume_from` do not hold.

    `jobs` runs go at once (0: one a GPU, or one to four cores). `scheduler` is a Dask address.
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
                finished = _on_dask(pending, datasets, folder, device, jobs, scheduler, bar)
            else:
                finished = _in_process(pending, datasets, folder, device, bar)
            for record in finished:
                records[record.key] = record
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


def _on_dask(
    runs: list[Run], datasets: Datasets, folder: Path, device: str, jobs: int, scheduler: str, bar: tqdm
) -> Iterator[Record]:
    import dask
    from distributed import Client, KilledWorker, as_completed

    if any(run.recipe.augment == "voxels" for run in runs):
        raise InputError('augment="voxels" needs the meshes, which workers do not get; train it with jobs=1')
    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(Client(scheduler))
        else:
            client = stack.enter_context(
                Client(n_workers=jobs, threads_per_worker=1, memory_limit=0, dashboard_address=None)
            )
            client.run(torch.set_num_threads, max(1, cpu_count() // jobs))
        # As tasks, not scattered, the stores outlive any one worker.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "4GB"}))
        stores = {grid: client.submit(bytes, _compress(datasets[grid])) for grid in {run.grid for run in runs}}
        shared = None if scheduler else folder.absolute()
        futures = {
            client.submit(_on_worker, run, stores[run.grid], shared, device, pure=False, priority=_work(run)): run
            for run in runs
        }
        for future in as_completed(futures):
            run = futures[future]
            try:
                record = future.result()
            except KilledWorker:
                record = run.blank_record(datasets[run.grid])
                record.status = "failed: its worker was killed each time"
            record.save(folder)
            bar.update(_work(run))
            yield record


def _compress(data: VoxelDataset) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        data.save(path := Path(scratch, "data.npz"))
        return path.read_bytes()


@lru_cache(maxsize=4)
def _decompress(store: bytes) -> VoxelDataset:
    return VoxelDataset.load(io.BytesIO(store))


def _on_worker(run: Run, store: bytes, folder: Path | None, device: str) -> Record:
    from distributed import get_worker

    worker, chosen = get_worker(), choose_device(device)
    if chosen.type == "cuda" and chosen.index is None and isinstance(worker.name, int):
        chosen = torch.device("cuda", worker.name % torch.cuda.device_count())
    return execute(run, _decompress(store), folder or Path(worker.local_directory, "runs"), chosen)
