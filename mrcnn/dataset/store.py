"""A labelled set of voxel grids, held as a few flat arrays of bits."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import IO, Any

import numpy as np

from mrcnn.dataset.layout import hold_out
from mrcnn.errors import InputError, require_choice
from mrcnn.storage import StrPath, load_arrays, reading, save_arrays
from mrcnn.voxels.grid import BIT_ARRAYS, Voxels, check_arrays, count_bits, representation

VALIDATION_SHARE = 0.15
_PER_SHAPE = ("labels", "is_test", "digests", "origins", "pitches", "occupied_bits", "boundary_bits")


@dataclass(frozen=True, eq=False, repr=False)
class VoxelDataset:
    """Shapes on one kind of grid. `data[i]` is `(Voxels, label)`, the label indexing `classes`."""

    coarse: int
    fine: int
    kind: str
    classes: list[str]
    names: list[str]
    labels: np.ndarray  # (n,) int64
    is_test: np.ndarray  # (n,) bool
    digests: np.ndarray  # (n,) int64, equal for equal grids
    origins: np.ndarray  # (n, 3)
    pitches: np.ndarray  # (n,)
    occupied_bits: np.ndarray  # (n, words)
    boundary_bits: np.ndarray  # (n, words)
    fine_bits: np.ndarray  # (boundary cells of all shapes, words)
    points: int = 0  # sampled from each mesh in its place
    source: str = ""  # what the shapes were read from: changes when any file does

    @classmethod
    def from_folder(
        cls,
        path: StrPath,
        coarse: int = 32,
        fine: int = 4,
        solid: bool = True,
        *,
        up: str = "auto",
        points: int = 0,
        seed: int = 0,
        skip_bad: bool = False,
        cache: StrPath | None = None,
        device: str = "cpu",
        progress: bool = True,
    ) -> "VoxelDataset":
        """Voxelize a folder or a zip of classes once; later calls redo only files that changed.

        `up` names the files' up axis ("auto": y for GLB, else z). `points` replaces each mesh by so
        many points on it. `seed` draws the test split if the folders give none. `skip_bad` goes on
        without unreadable files. `cache` is the folder for the store, by default the user's cache.
        """
        from mrcnn.dataset.folder import open_folder
        from mrcnn.voxels.build import GridSettings

        settings = GridSettings(coarse, fine, solid, up, points)
        return open_folder(path, settings, seed, skip_bad, cache, device, progress)

    @classmethod
    def from_voxels(
        cls, grids: Sequence[Voxels], labels: Sequence[str] | None = None, names: Sequence[str] | None = None
    ) -> "VoxelDataset":
        """A training split made of grids in memory."""
        names = [str(i) for i in range(len(grids))] if names is None else list(names)
        if not len(grids) or len(names) != len(grids) or (labels is not None and len(labels) != len(grids)):
            raise InputError("a data set needs one or more grids, and a label and a name for each")
        kinds = [f"{representation(grid.coarse, grid.fine)} {grid.kind}" for grid in grids]
        for name, kind in zip(names, kinds, strict=True):
            if kind != kinds[0]:
                raise InputError(f"{names[0]} gives {kinds[0]} and {name} {kind}; keep to one kind")
        classes, indices = np.unique([""] * len(grids) if labels is None else labels, return_inverse=True)
        return cls(
            grids[0].coarse,
            grids[0].fine,
            grids[0].kind,
            [str(name) for name in classes],
            names,
            labels=indices.astype(np.int64),
            is_test=np.zeros(len(grids), bool),
            digests=np.array([_digest(grid) for grid in grids]),
            origins=np.stack([grid.origin for grid in grids]),
            pitches=np.array([grid.pitch for grid in grids]),
            occupied_bits=np.stack([grid.occupied_bits for grid in grids]),
            boundary_bits=np.stack([grid.boundary_bits for grid in grids]),
            fine_bits=np.concatenate([grid.fine_bits for grid in grids]),
        )

    @cached_property
    def first_block(self) -> np.ndarray:
        """(n + 1,): shape i owns `fine_bits[first_block[i] : first_block[i + 1]]`."""
        return np.concatenate([[0], count_bits(self.boundary_bits).cumsum()])

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the grids, labels and split, whatever machine or folder they came from."""
        about = json.dumps([self.coarse, self.fine, self.kind, self.classes]).encode()
        arrays = np.stack([self.digests, self.labels, self.is_test])
        return hashlib.sha256(about + arrays.tobytes()).hexdigest()[:16]

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in BIT_ARRAYS)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[Voxels, int]:
        i = range(len(self))[index]
        blocks = self.fine_bits[self.first_block[i] : self.first_block[i + 1]]
        place = self.origins[i], float(self.pitches[i])
        bits = self.occupied_bits[i], self.boundary_bits[i], blocks
        return Voxels(self.coarse, self.fine, self.kind, *place, *bits), int(self.labels[i])

    def subset(self, indices: Sequence[int] | np.ndarray) -> "VoxelDataset":
        """The shapes at these indices, or where a mask is true."""
        chosen = np.arange(len(self))[indices]
        blocks = [self.fine_bits[self.first_block[i] : self.first_block[i + 1]] for i in chosen]
        arrays: dict[str, Any] = {name: getattr(self, name)[chosen] for name in _PER_SHAPE}
        arrays["fine_bits"] = np.concatenate([self.fine_bits[:0], *blocks])
        return replace(self, names=[self.names[i] for i in chosen], source="", **arrays)

    def split(self, name: str) -> "VoxelDataset":
        """One of train, test, or the two parts of train: validation (a fixed 15 %) and fit."""
        require_choice("split", name, ("train", "test", "validation", "fit"))
        mask = self.is_test.copy() if name == "test" else ~self.is_test
        if name in ("validation", "fit"):
            rows = np.flatnonzero(mask).tolist()
            # By file name alone, so that a zip and a folder, at any resolution, split alike.
            names = [self.names[i].rpartition("/")[2] for i in rows]
            held = hold_out(names, self.labels[rows].tolist(), rows, VALIDATION_SHARE, seed=0)
            mask[rows] = held == (name == "validation")
        return self if mask.all() else self.subset(mask)

    def save(self, path: StrPath) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: values.pop(name) for name in (*_PER_SHAPE, "fine_bits")}
        save_arrays(path, "voxel data set", values, arrays)

    @classmethod
    def load(cls, path: StrPath | IO[bytes]) -> "VoxelDataset":
        with reading(path, "voxel data set"):
            data = cls(**load_arrays(path, "voxel data set"))
            check_arrays(data, (len(data),))
            if any(len(getattr(data, name)) != len(data) for name in _PER_SHAPE):
                raise InputError("damaged: its arrays differ in length")
        return data

    def __repr__(self) -> str:
        tested = int(self.is_test.sum())
        return (
            f"VoxelDataset({representation(self.coarse, self.fine)}, {self.kind}, "
            f"{len(self.classes)} classes, {len(self) - tested:,} train, {tested:,} test)"
        )


def _digest(grid: Voxels) -> int:
    content = hashlib.sha256(b"".join(getattr(grid, name).tobytes() for name in BIT_ARRAYS))
    return int.from_bytes(content.digest()[:8], "little", signed=True)
