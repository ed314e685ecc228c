"""Measuring time and memory, and the sample of files that they are measured on."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from timeit import timeit

import numpy as np
import torch

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.recipe import Recipe
from mrcnn.shapes.files import ShapeFile, find_shapes
from mrcnn.training import Trainer

SAMPLE_SEED = 2027
LEAST_SECONDS = 0.005  # that the clock times well


def sample_files(root: Path, count: int) -> list[ShapeFile]:
    """Random files, from the test split if there is one: the kernels were profiled on training files."""
    files = find_shapes(root)
    pool = [file for name, file in files.items() if "test/" in name] or list(files.values())
    return [pool[i] for i in np.random.default_rng(SAMPLE_SEED).permutation(len(pool))[:count]]


def spread(total: int, count: int) -> np.ndarray:
    """At most `count` indices, evenly from the first of `total` to the last."""
    return np.linspace(0, total - 1, min(count, total)).astype(int)


def seconds(work: Callable[[], object]) -> float:
    """One call, or the mean of several if it is too quick to time alone."""
    total, calls = 0.0, 0
    while total < LEAST_SECONDS:
        total += timeit(work, number=1)  # which keeps the garbage collector from charging one tool for all
        calls += 1
    return total / calls


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that torch holds during `work`, beyond what it held before."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return int(np.cumsum([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).max())


def training_peak(data: VoxelDataset, recipe: Recipe, device: torch.device) -> tuple[int, int]:
    """Bytes for an epoch with its selection, weights and optimizer; and bytes of resident data."""
    trainer = Trainer(data, recipe.with_settings(epochs=1), 0, device)
    weights = sum(value.nbytes for value in trainer.network.state_dict().values())
    peak = peak_bytes(lambda: list(trainer.epochs()), device)
    return weights + peak, sum(value.nbytes for value in vars(trainer.feed.resident).values() if torch.is_tensor(value))
