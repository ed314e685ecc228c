"""Many voxel grids of one kind, held as a few flat arrays of bits."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import IO, Any, ClassVar, Self

import numpy as np

from mrcnn.bits import count_bits
from mrcnn.errors import InputError
from mrcnn.storage import StrPath, atomic, load_arrays, reading, write_arrays
from mrcnn.voxels.grid import BIT_ARRAYS, Voxels, check_arrays, describe_grid


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Store:
    CONTENT: ClassVar[str] = "voxel store"  # what its file says that it holds
    PER_SHAPE: ClassVar[tuple[str, ...]] = (
        "digests",
        "origins",
        "pitches",
        "stretches",
        "occupied_bits",
        "boundary_bits",
    )
    UNSAVED: ClassVar[tuple[str, ...]] = ()

    coarse: int
    fine: int
    kind: str
    names: list[str]
    digests: np.ndarray  # (n,) int64, equal for equal grids
    origins: np.ndarray  # (n, 3)
    pitches: np.ndarray  # (n,)
    stretches: np.ndarray  # (n, 3)
    occupied_bits: np.ndarray  # (n, words)
    boundary_bits: np.ndarray  # (n, words)
    fine_bits: np.ndarray  # (boundary cells of all shapes, words)
    points: int = 0  # sampled from each mesh in its place
    fill: str = "sealed"  # this and the next three are as in Voxels
    up: str = "auto"
    align: bool = False
    stretch: bool = False
    source: str = ""  # what the shapes were read from: changes when any file does

    @staticmethod
    def stack(grids: Sequence[Any], names: Sequence[str]) -> "Store":
        kinds = [describe_grid(grid) for grid in grids]
        for name, kind in zip(names, kinds, strict=True):
            if kind != kinds[0]:
                raise InputError(f"{names[0]} gives {kinds[0]} and {name} {kind}; keep to one kind")
        return Store(
            coarse=grids[0].coarse,
            fine=grids[0].fine,
            kind=grids[0].kind,
            names=list(names),
            digests=np.array([_digest(grid) for grid in grids]),
            origins=np.stack([grid.origin for grid in grids]),
            pitches=np.array([grid.pitch for grid in grids]),
            stretches=np.array([grid.stretch or (1, 1, 1) for grid in grids], float),
            occupied_bits=np.stack([grid.occupied_bits for grid in grids]),
            boundary_bits=np.stack([grid.boundary_bits for grid in grids]),
            fine_bits=np.concatenate([grid.fine_bits for grid in grids]),
            fill=Counter(grid.fill for grid in grids).most_common(1)[0][0],
            up=Counter(grid.up for grid in grids).most_common(1)[0][0],
            align=grids[0].align,
            stretch=grids[0].stretch is not None,
        )

    @cached_property
    def first_block(self) -> np.ndarray:
        """(n + 1,): shape i owns `fine_bits[first_block[i] : first_block[i + 1]]`."""
        return np.concatenate([[0], count_bits(self.boundary_bits).cumsum()])

    @property
    def first_rows(self) -> dict[str, np.ndarray]:
        """Like `first_block`, for each array in which a shape has many rows."""
        return {"fine_bits": self.first_block}

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in BIT_ARRAYS)

    def __len__(self) -> int:
        return len(self.names)

    def voxels(self, index: int) -> Voxels:
        i = range(len(self))[index]
        return Voxels(
            coarse=self.coarse,
            fine=self.fine,
            kind=self.kind,
            origin=self.origins[i],
            pitch=float(self.pitches[i]),
            occupied_bits=self.occupied_bits[i],
            boundary_bits=self.boundary_bits[i],
            fine_bits=self.fine_bits[self.first_block[i] : self.first_block[i + 1]],
            fill=self.fill,
            up=self.up,
            align=self.align,
            stretch=tuple(self.stretches[i].tolist()) if self.stretch else None,
        )

    def subset(self, indices: Sequence[int] | np.ndarray) -> Self:
        """The shapes at these indices, or where a mask is true."""
        chosen = np.arange(len(self))[indices]
        arrays: dict[str, Any] = {name: getattr(self, name)[chosen] for name in self.PER_SHAPE}
        for name, first in self.first_rows.items():
            arrays[name] = getattr(self, name)[rows_of(first, chosen)]
        return replace(self, names=[self.names[i] for i in chosen], source="", **arrays)

    def as_dict(self) -> dict[str, Any]:
        """The fields by name. Unlike `dataclasses.asdict`, it copies no array."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _fingerprint(self, about: list[Any], *arrays: np.ndarray) -> str:
        content = json.dumps(about).encode() + np.concatenate([self.digests, *arrays]).tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def save(self, path: StrPath) -> None:
        values = {name: value for name, value in self.as_dict().items() if name not in self.UNSAVED}
        arrays = {name: values.pop(name) for name in (*self.PER_SHAPE, *self.first_rows)}
        with atomic(path) as partial, partial.open("wb") as file:
            write_arrays(file, self.CONTENT, values, arrays)

    @classmethod
    def load(cls, path: StrPath | IO[bytes]) -> Self:
        with reading(path, cls.CONTENT):
            values = cls.migrated(load_arrays(path, cls.CONTENT))
            store = cls(**{name: value for name, value in values.items() if name not in cls.UNSAVED})
            check_arrays(store, (len(store),))
            lengths = dict.fromkeys(cls.PER_SHAPE, len(store)) | {n: first[-1] for n, first in store.first_rows.items()}
            if any(len(getattr(store, name)) != length for name, length in lengths.items()):
                raise InputError("damaged: its arrays differ in length")
        return store

    @classmethod
    def migrated(cls, values: dict[str, Any]) -> dict[str, Any]:
        """With the arrays that a file of an earlier format version lacks."""
        return {"stretches": np.ones_like(values["origins"])} | values


def rows_of(first: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """All rows of these shapes, where shape i has those from `first[i]` to `first[i + 1]`."""
    counts = first[shapes + 1] - first[shapes]
    return np.arange(counts.sum()) + (first[shapes] - counts.cumsum() + counts).repeat(counts)


def _digest(grid: Voxels) -> int:
    content = hashlib.sha256(b"".join(getattr(grid, name).tobytes() for name in BIT_ARRAYS))
    return int.from_bytes(content.digest()[:8], "little", signed=True)
