"""Peak memory of real training steps (Fig. 6b)."""

import gc
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from mrcnn.benchmarks.voxelizing import sample_files
from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.devices import choose_device, describe_device
from mrcnn.learning.recipe import Recipe
from mrcnn.learning.training import Trainer
from mrcnn.provenance import current_commit
from mrcnn.shapes.read import read_shape
from mrcnn.voxels.build import voxelize

GRIDS = ((8, 1), (8, 4), (32, 1), (32, 4), (64, 4), (128, 1))
SMALL_BATCHES = (2, 4)
SURELY_FITS_CELLS = 2**22  # coarse cells in a batch
USABLE_SHARE = 0.6  # of the free memory


def sample_at_each_resolution(source: Path, count: int) -> list[VoxelDataset]:
    """The same random shapes on each grid of Fig. 6b. Labels do not affect memory, so they alternate."""
    shapes = [read_shape(file, "auto") for file in sample_files(source, count)]
    labels = [str(i % 10) for i in range(len(shapes))]
    return [VoxelDataset.from_voxels([voxelize(shape, *grid) for shape in shapes], labels) for grid in GRIDS]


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
    resident = sum(value.nbytes for value in vars(trainer.resident).values() if torch.is_tensor(value))
    return weights + peak_bytes(trainer.run_epoch, device), resident


def profile_memory(
    samples: Iterable[VoxelDataset], recipe: Recipe, shapes: int, device: str = "auto", limit_gb: float = 0
) -> pd.DataFrame:
    """A row for each sample's representation, each measured in a fresh process.

    What would take more than `limit_gb`, or than is free, is extrapolated from two small batches.
    The resident size is the sample's, scaled to a data set of `shapes` shapes.
    """
    chosen, batch_size = choose_device(device), recipe.batch_size or 64
    on_gpu = chosen.type == "cuda"
    free = torch.cuda.mem_get_info(chosen)[0] if on_gpu else psutil.virtual_memory().available
    limit = min(USABLE_SHARE * free, limit_gb * 1e9 or np.inf)
    rows = []
    for data in samples:
        size = min(batch_size, len(data))
        peak, resident, estimate = None, 0.0, None
        if size * data.coarse**3 > SURELY_FITS_CELLS:
            estimate = _extrapolate(data, recipe, size, chosen)
        if not estimate or estimate[0] <= limit:
            with suppress(BrokenProcessPool, MemoryError, torch.OutOfMemoryError):
                peak, resident = _in_fresh_process(data, recipe, size, len(data), chosen)
        how = "CUDA allocator peak" if on_gpu else "torch CPU allocations"
        if peak is None:
            peak, resident = estimate or _extrapolate(data, recipe, size, chosen)
            how += ", extrapolated from batches of {} and {}".format(*SMALL_BATCHES)
        rows.append(
            {"coarse": data.coarse, "fine": data.fine, "batch_size": size, "peak_bytes": peak}
            | {"resident_bytes": round(resident * shapes), "device": describe_device(chosen), "how": how}
            | {"sample_shapes": len(data), "seed": 0, "commit": current_commit()}
        )
    return pd.DataFrame(rows)


def _extrapolate(data: VoxelDataset, recipe: Recipe, size: int, device: torch.device) -> tuple[int, float]:
    small, large = SMALL_BATCHES
    (low, _), (high, resident) = (_in_fresh_process(data, recipe, n, 2 * n, device) for n in SMALL_BATCHES)
    return round(high + (high - low) * (size - large) / (large - small)), resident


def _in_fresh_process(
    data: VoxelDataset, recipe: Recipe, batch_size: int, shapes: int, device: torch.device
) -> tuple[int, float]:
    """The peak, and the resident bytes of one shape."""
    sample = data.subset(np.linspace(0, len(data) - 1, min(shapes, len(data))).astype(int))
    with ProcessPoolExecutor(1) as pool:
        peak, resident = pool.submit(
            training_peak, sample, recipe.with_settings(batch_size=batch_size), device
        ).result()
    return peak, resident / len(sample)
