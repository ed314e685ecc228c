"""Running runs on Dask workers, one on each at a time.

Dask itself would queue several on a worker, and blame them all if it died.
"""

import io
import os
import socket
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from joblib import cpu_count

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import choose_device
from mrcnn.errors import InputError
from mrcnn.storage import write_bytes
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.execute import execute
from mrcnn_study.records import Record
from mrcnn_study.runs import Run

MOST_DEATHS, POLL_SECONDS = 3, 0.2
DASK_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "4GB",
    # Dask has glibc hand freed memory back at once, so that a local worker would fault each step's activations in anew.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**32,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
    "distributed.worker.profile.enabled": False,
}
_ONE_RUN_A_PROCESS = threading.Lock()  # threads share torch's random generator


def on_cluster(
    runs: Sequence[Run],
    datasets: Mapping[GridSettings, VoxelDataset],
    folder: Path,
    device: str,
    jobs: int,
    scheduler: str,
    wait_minutes: float,
) -> Iterator[tuple[Run, Record]]:
    """Yield each run as it ends, and save its record and model in `folder`. With no scheduler, start `jobs` workers."""
    import dask
    from distributed import Client, KilledWorker

    if any(run.recipe.augment == "voxels" for run in runs):
        raise InputError('augment="voxels" needs the meshes, which workers do not get; train it with jobs=1')
    store = cache(lambda grid: _compress(datasets[grid]))
    waiting, deaths, shared = deque(runs), Counter[Run](), None if scheduler else folder.absolute()
    busy: dict[str, tuple[Run, Any]] = {}
    with ExitStack() as stack:
        local = {"n_workers": jobs, "threads_per_worker": 1, "memory_limit": 0, "dashboard_address": None}
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        client = stack.enter_context(Client(scheduler) if scheduler else Client(**local))
        staffed_at = time.monotonic()
        while waiting or busy:
            workers = client.nthreads()
            for worker, (run, future) in list(busy.items()):
                if worker in workers and not future.done():
                    continue
                del busy[worker]
                if future.done() and not isinstance(future.exception(), KilledWorker):
                    record, model = future.result()
                    yield run, _saved(record, model, folder)
                    continue
                future.cancel()
                deaths[run] += 1
                if deaths[run] < MOST_DEATHS:
                    waiting.append(run)
                else:
                    record = run.blank_record(datasets[run.grid])
                    record.status = "failed: its worker was killed each time"
                    yield run, _saved(record, b"", folder)

            if waiting and workers.keys() - busy.keys():
                for worker, seat in _seats(client.run(_hardware, on_error="ignore")).items():
                    if waiting and worker not in busy:
                        arguments = (run := waiting.popleft(), store(run.grid), shared, device, *seat)
                        busy[worker] = run, client.submit(_on_worker, *arguments, workers=[worker], pure=False)
            if workers:
                staffed_at = time.monotonic()
            elif time.monotonic() - staffed_at > 60 * wait_minutes:
                advice = "start more, and run again: the finished runs are kept"
                raise InputError(f"the cluster has had no worker for {wait_minutes:g} minutes; {advice}")
            time.sleep(POLL_SECONDS)


def _hardware() -> tuple[Any, ...]:
    """Equal for workers that share their cores and GPUs."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else ()
    return socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"), *cores


def _seats(hardware: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """Each worker's number among those that share its hardware, and how many they are."""
    sharing = {
        worker: sorted(other for other in hardware if hardware[other] == own) for worker, own in hardware.items()
    }
    return {worker: (others.index(worker), len(others)) for worker, others in sharing.items()}


def _on_worker(run: Run, store: bytes, folder: Path | None, device: str, seat: int, seats: int) -> tuple[Record, bytes]:
    from distributed import get_worker

    chosen, folder = choose_device(device), folder or Path(get_worker().local_directory, "runs")
    if chosen.type == "cuda" and chosen.index is None:
        chosen = torch.device("cuda", seat % torch.cuda.device_count())
    with _ONE_RUN_A_PROCESS:
        torch.set_num_threads(max(1, cpu_count() // seats))
        record = execute(run, _decompress(store), folder, chosen)
    model = folder / f"{record.key}.safetensors"
    return record, model.read_bytes() if model.exists() else b""


def _saved(record: Record, model: bytes, folder: Path) -> Record:
    if model:
        write_bytes(folder / f"{record.key}.safetensors", model)
    record.save(folder)
    return record


def _compress(data: VoxelDataset) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        replace(data, files={}).save(path := Path(scratch, "data.npz"))  # or it would measure every mesh
        return path.read_bytes()


@lru_cache(maxsize=4)
def _decompress(store: bytes) -> VoxelDataset:
    return VoxelDataset.load(io.BytesIO(store))
