"""From grids to verdicts: the network's answer, weighed by what is remembered of the training parts."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from mrcnn.batches import Batch, Resident
from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.device import CPU, choose_device
from mrcnn.inference import on_device, respond, selected
from mrcnn.memory import Memory
from mrcnn.networks import MRCNN
from mrcnn.recipe import Recipe
from mrcnn.selection import make_score, select
from mrcnn.voxels.grid import Voxels

BATCH = 8  # parts that are predicted together
Part = tuple[Voxels, np.ndarray | None]  # with its signature, if the memory weighs dimensions


class Verdicts(NamedTuple):
    probabilities: np.ndarray  # (n, classes)
    unfamiliar: np.ndarray  # (n,) bool
    embeddings: np.ndarray  # (n, d)


class Judge:
    def __init__(self, network: MRCNN, recipe: Recipe, classes: int, memory: Memory | None) -> None:
        self.network, self.recipe, self.classes, self.memory = network, recipe, classes, memory
        self.score = make_score(recipe.selection, network)

    def one_by_one(self, parts: Iterable[Part]) -> Verdicts:
        """Batches are all of one size, and each part's blocks are read apart. So no sum is rounded by its company."""
        results, parts = [], iter(parts)
        while some := list(islice(parts, BATCH)):
            results.append(self._verdicts(self._batch_of([voxels for voxels, _ in some]), some))
        nothing = Verdicts(np.empty((0, self.classes)), np.empty(0, bool), np.empty((0, 0)))
        return Verdicts(*map(np.concatenate, zip(*results or [nothing], strict=True)))

    def all_at_once(self, data: VoxelDataset, signatures: Iterable[np.ndarray | None], device: str) -> Verdicts:
        chosen, parts = choose_device(device), zip(map(data.voxels, range(len(data))), signatures, strict=True)
        try:
            self.network.to(chosen)
            batches = selected(data, self.recipe, self.score, chosen).in_order()
            results = [self._verdicts(batch, list(islice(parts, len(batch.grid)))) for batch in batches]
        finally:
            self.network.cpu()
        return Verdicts(*map(np.concatenate, zip(*results, strict=True)))

    def in_a_full_batch(self, grids: list[Voxels]) -> Resident:
        resident = self._with_blanks(grids)
        select(resident, self.score)
        return resident

    def _batch_of(self, grids: list[Voxels]) -> Batch:
        if self.recipe.refined_share == 1 and grids[0].fine > 1:  # there is nothing to select
            return self._with_blanks(grids).whole(slice(0, BATCH))
        resident = self.in_a_full_batch(grids)
        return resident.batch(torch.arange(BATCH))._replace(parts=tuple(resident.quota.tolist()))

    def _with_blanks(self, grids: list[Voxels]) -> Resident:
        empty = np.zeros_like(grids[0].boundary_bits)
        blank = replace(grids[0], occupied_bits=empty, boundary_bits=empty, fine_bits=grids[0].fine_bits[:0])
        resident = on_device(VoxelDataset.from_voxels(grids + [blank] * (BATCH - len(grids))), self.recipe, CPU)
        resident.reads_apart = True
        return resident

    def _verdicts(self, batch: Batch, parts: list[Part]) -> Verdicts:
        scores, embeddings = respond(self.network, batch, self.recipe, self.recipe.views)
        unfamiliar = torch.zeros(len(scores), dtype=torch.bool)
        if self.memory:
            rows = [self.memory.measures_of(*part) for part in parts]
            rows += rows[:1] * (len(scores) - len(parts))  # for the blanks
            measures = {name: torch.from_numpy(np.vstack([row[name] for row in rows])) for name in rows[0]}
            scores, unfamiliar = self.memory(scores, embeddings, **measures)
            for i, (voxels, _) in enumerate(parts):
                unfamiliar[i] |= self.memory.is_strange_grid(voxels, int(scores[i].argmax()))
        return Verdicts(*(each[: len(parts)].numpy() for each in (scores, unfamiliar, embeddings)))
