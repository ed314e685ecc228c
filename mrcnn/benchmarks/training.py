"""Whole epochs through `mrcnn.train`, beside dense grids and O-CNN."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from mrcnn.benchmarks import Row
from mrcnn.classifier import train
from mrcnn.dataset.store import VoxelDataset
from mrcnn.learning.devices import mixed_precision
from mrcnn.learning.recipe import Recipe
from mrcnn.paper.memory import peak_bytes, training_peak

MIB = 2**20


def epochs(
    task: str, tool: str, data: VoxelDataset, device: torch.device, selection: str = "random", batch_size: int = 64
) -> Iterator[Row]:
    """The median epoch after the first, which holds the warm-up and Grad-CAM's pretraining."""
    data = replace(data, is_test=np.zeros(len(data), bool))
    recipe = Recipe(selection=selection, batch_size=min(batch_size, len(data)), rotate="none")
    on_gpu = device.type == "cuda"
    history = train(data, 6 if on_gpu else 2, recipe=recipe, device=str(device), progress=False).history
    about = f"{len(data):,} shapes, batch {recipe.batch_size}"
    yield task, tool, len(data) / float(np.median([row["seconds"] for row in history[1:]])), "shapes/s", about
    peak, resident = training_peak(data, recipe, device)
    yield f"{task}, peak memory", tool, peak / MIB, "MiB", about
    yield f"{task}, resident data", tool, resident / MIB, "MiB", about


def octree_cnn(task: str, surfaces: VoxelDataset, device: torch.device, batch_size: int = 64) -> Iterator[Row]:
    """ocnn's LeNet on octrees of the same surface cells, built beforehand, in its fastest setting."""
    if not find_spec("ocnn"):
        return
    os.environ.setdefault("OCNN_DISABLE_TRITON", "1")
    import ocnn

    size = surfaces.coarse * surfaces.fine
    depth, batches = size.bit_length() - 1, []
    for start in range(0, len(surfaces) - batch_size + 1, batch_size):
        octrees = []
        for i in range(start, start + batch_size):
            centres = (torch.as_tensor(surfaces[i][0].to_dense(), device=device).nonzero() + 0.5) * 2 / size - 1
            octrees.append(ocnn.octree.Octree(depth, 2, device=device))
            octrees[-1].build_octree(ocnn.octree.Points(centres))
        octree = ocnn.octree.Octree.init_like(octrees[0]).merge_octrees(octrees)
        octree.construct_all_neigh()
        batches.append((octree, torch.as_tensor(surfaces.labels[start : start + batch_size], device=device)))

    def epoch(network: Any, optimizer: torch.optim.Optimizer, half: bool) -> None:
        for octree, labels in batches:
            features = octree.get_input_feature("P", network.nempty)
            with mixed_precision(device if half else torch.device("cpu")):
                loss = F.cross_entropy(network(features, octree, depth), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()

    trials = []
    for nempty in (True, False):
        for half in {False, device.type == "cuda"}:
            network = ocnn.models.LeNet(3, len(surfaces.classes), depth - 2, nempty).to(device)
            work = partial(epoch, network, torch.optim.AdamW(network.parameters(), fused=True), half)
            try:
                peak = peak_bytes(work, device)
            except RuntimeError:  # not every setting runs on every device
                continue
            started = time.perf_counter()
            work()
            trials.append((len(batches) * batch_size / (time.perf_counter() - started), peak, nempty, half))
    rate, peak, nempty, half = max(trials)
    about = f"{len(batches) * batch_size} shapes, batch {batch_size}, nempty={nempty}, {'bf16' if half else 'fp32'}"
    about += f", fastest of {len(trials)} settings"
    yield task, "O-CNN depth 7", rate, "shapes/s", about
    yield f"{task}, peak memory", "O-CNN depth 7", peak / MIB, "MiB", about
