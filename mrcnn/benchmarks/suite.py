"""The benchmarks of each profile, and the file that they go to."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import torch
import trimesh
from joblib import cpu_count
from numba import cuda

from mrcnn.benchmarks import Row, training, voxelizing
from mrcnn.dataset.store import VoxelDataset
from mrcnn.errors import require_choice
from mrcnn.learning.devices import choose_device, describe_device
from mrcnn.paper.parameters import resolve
from mrcnn.paper.plan import grid
from mrcnn.paper.results import Results
from mrcnn.paper.study import Study
from mrcnn.provenance import current_commit, describe_cpu
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.read import read_shape
from mrcnn.voxels.build import voxelize

Voxelizer = Callable[[int, int, bool, int], VoxelDataset]  # coarse, fine, solid, how many shapes


def parse_tasks(tasks: str) -> list[str]:
    for task in (chosen := tasks.replace(",", " ").split()):
        require_choice("a task", task, ("voxelize", "train"))
    return chosen


def table(rows: Iterable[Row], device: torch.device | None = None) -> pd.DataFrame:
    hardware = describe_device(device) if device and device.type == "cuda" else f"{describe_cpu()}, {cpu_count()} cores"
    frame = pd.DataFrame(list(rows), columns=["task", "tool", "value", "unit", "data"])
    frame.insert(4, "hardware", hardware)
    return frame.assign(value=[float(f"{value:.4g}") for value in frame.value], commit=current_commit())


def measure_voxelizing(study: Study, featurenet: str = "") -> pd.DataFrame:
    on_cpu = table(_voxelizing_rows(study, featurenet))
    return pd.concat([on_cpu, table(voxelizing.on_cuda(), torch.device("cuda"))]) if cuda.is_available() else on_cpu


def _voxelizing_rows(study: Study, featurenet: str) -> Iterator[Row]:
    count, sizes, budget = (10, (32, 128), 1) if study.is_quick else (100, (32, 128, 256, 1024), 20)
    sources = {study.title: study.source} | ({"FeatureNet": resolve(featurenet)} if featurenet else {})
    for name, source in sources.items():
        files = voxelizing.sample_files(source, count)
        shapes = [read_shape(file) for file in files]
        yield from voxelizing.in_memory(name, shapes, sizes, budget)
        yield from voxelizing.beside_trimesh(name, shapes[:3], 32 if study.is_quick else 128)
        yield from voxelizing.from_files(name, files)
        yield from voxelizing.agreement(name, shapes)
    yield from voxelizing.in_memory("12-triangle box", [read_shape(trimesh.creation.box((1, 0.7, 0.4)))], sizes, budget)
    if not study.is_quick:
        yield from voxelizing.in_memory("2 million triangles", [voxelizing.torus(2_000_000)], sizes, budget)
    yield from voxelizing.whole_data_set(study.title, study.source)


def measure_training(study: Study, device: str = "auto") -> pd.DataFrame:
    chosen, files = choose_device(device), find_shapes(study.source)
    everything = study.voxels(grid(32, 4)).split("train")

    def sample(coarse: int, fine: int, solid: bool, count: int) -> VoxelDataset:
        spread = np.unique(np.linspace(0, len(everything) - 1, count).astype(int))
        names = [everything.names[i] for i in spread]
        grids = [voxelize(files[name], coarse, fine, solid) for name in names]
        return VoxelDataset.from_voxels(grids, [everything.classes[i] for i in everything.labels[spread]])

    rows = training_rows(sample, 64 if study.is_quick else len(everything), chosen, large=not study.is_quick)
    return table(rows, chosen)


def training_rows(sample: Voxelizer, count: int, device: torch.device, large: bool = True) -> Iterator[Row]:
    data = sample(32, 4, True, count)
    yield from training.epochs("training", "dense 32³", sample(32, 1, True, count), device)
    yield from training.epochs("training", "MRCNN 32×4, random", data, device)
    yield from training.epochs("training", "MRCNN 32×4, Grad-CAM", data, device, "gradcam")
    if not large:
        return
    tenth = data.subset(np.linspace(0, count - 1, max(64, round(count / 640) * 64)).astype(int))
    yield from training.epochs("training", "MRCNN 32×4, a tenth of the shapes", tenth, device)
    # These are slow enough that a few batches give their rate.
    few = 256 if device.type == "cuda" else 64
    yield from training.epochs("training", "MRCNN 64×4, batch 32", sample(64, 4, True, few), device, batch_size=32)
    yield from training.epochs("training", "dense 128³", sample(128, 1, True, few), device)
    yield from training.octree_cnn("training", sample(32, 4, False, few), device)


def update(results: Results, measured: pd.DataFrame) -> None:
    path = results.study.results / "benchmarks.csv"
    rows = pd.concat([results.table("benchmarks"), measured]) if path.exists() else measured
    is_outdated = rows.assign(kind=rows.hardware.str[:3]).duplicated(["task", "tool", "kind"], keep="last")
    results.write_table("benchmarks", rows[~is_outdated.to_numpy()])
