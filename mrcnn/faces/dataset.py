"""Parts with a label on each face."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn.dataset.cache import voxelize_folder
from mrcnn.dataset.labelled import TEST_SHARE
from mrcnn.dataset.layout import hold_out
from mrcnn.dataset.store import Store
from mrcnn.errors import InputError, require_choice
from mrcnn.faces.graph import Graph
from mrcnn.faces.labels import class_names, read_labelled, splits_of, with_label_files
from mrcnn.faces.part import FacedVoxels
from mrcnn.shapes.files import find_files, find_shapes
from mrcnn.shapes.many import read_each, report_bad
from mrcnn.storage import StrPath
from mrcnn.voxels.grid import representation
from mrcnn.voxels.settings import GridSettings

SPLITS = ("train", "validation", "test")
# The arrays in which a part has a row for each surface, for each border and for each face.
_ROWS = (("surfaces", "samples"), ("pairs", "borders"), ("surface_of_face", "labels"))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FaceStore(Store):
    """Grids, and the rows of every part's `Graph` and faces, one part after another."""

    CONTENT = "face store"
    PER_SHAPE = ("counts", *Store.PER_SHAPE)

    counts: np.ndarray  # (n, 3): of surfaces, borders and faces
    surfaces: np.ndarray
    samples: np.ndarray
    pairs: np.ndarray
    borders: np.ndarray
    surface_of_face: np.ndarray
    labels: np.ndarray

    @staticmethod
    def stack(grids: Sequence[FacedVoxels], names: Sequence[str]) -> "FaceStore":
        parts = [grid.graph._asdict() | vars(grid) for grid in grids]
        counts = np.array([[len(part[name]) for name, _ in _ROWS] for part in parts])
        arrays: Any = {name: np.concatenate([part[name] for part in parts]) for pair in _ROWS for name in pair}
        return FaceStore(**Store.stack(grids, names).as_dict() | arrays, counts=counts)

    @cached_property
    def first_rows(self) -> dict[str, np.ndarray]:
        firsts = np.vstack([[0, 0, 0], self.counts.cumsum(0)]).T
        return super().first_rows | {name: first for pair, first in zip(_ROWS, firsts, strict=True) for name in pair}

    @cached_property
    def surface_rows(self) -> np.ndarray:
        """Each face's row in `surfaces`, or -1 if it has no area."""
        before = self.first_rows["surfaces"][:-1].repeat(self.counts[:, 2])
        return np.where(self.surface_of_face < 0, -1, self.surface_of_face + before)

    def voxels(self, index: int) -> FacedVoxels:
        i = range(len(self))[index]
        rows = {name: getattr(self, name)[first[i] : first[i + 1]] for name, first in self.first_rows.items()}
        graph = Graph(*(rows[name] for name in Graph._fields))
        return FacedVoxels.of(
            super().voxels(i), graph=graph, surface_of_face=rows["surface_of_face"], labels=rows["labels"]
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FaceDataset(FaceStore):
    """Parts on one kind of grid. `labels` has an index into `classes` for every face of every part."""

    CONTENT = "face data set"
    PER_SHAPE = ("splits", *FaceStore.PER_SHAPE)

    classes: list[str]
    splits: np.ndarray  # (n,): an index into SPLITS

    @classmethod
    def from_folder(
        cls,
        path: StrPath,
        coarse: int = 16,
        fine: int = 4,
        *,
        split_lists: StrPath | None = None,
        seed: int = 0,
        skip_bad: bool = False,
        cache: StrPath | None = None,
        progress: bool = True,
    ) -> "FaceDataset":
        """Read a folder or a zip of part.step beside part.seg once; later calls redo only files that changed.

        classes.txt names the numbers in the .seg files. Folders called train, val and test give the split,
        or else MFCAD's lists, here or in the folder or zip `split_lists`; otherwise `seed` draws a test split.
        `skip_bad` and `cache` are as in `VoxelDataset.from_folder`.
        """
        root, settings = Path(path).expanduser(), GridSettings(coarse, fine)
        files = find_files(root)
        parts, classes = with_label_files(find_shapes(root), files), class_names(files)
        if not any(part.labels for part in parts.values()):
            raise InputError(f"{root}: holds no labels; put part.seg, with a class number a face, beside part.step")

        def read(sources: list[Any], settings: GridSettings) -> Any:
            return read_each(partial(read_labelled, settings=settings), sources, progress)

        store, errors = voxelize_folder(root, parts, settings, cache, read, FaceStore)
        assert isinstance(store, FaceStore)
        highest = np.maximum.reduceat(store.labels, store.first_rows["labels"][:-1])
        classes = classes or [str(number) for number in range(highest.max() + 1)]
        for i in np.flatnonzero(is_unnamed := highest >= len(classes)):
            cause = f"has the class number {highest[i]}, but classes.txt names 0 to {len(classes) - 1}"
            errors.append(InputError(f"{parts[store.names[i]].labels}: {cause}"))
        report_bad(errors, skip_bad and not is_unnamed.all())
        store = store.subset(~is_unnamed)
        splits = splits_of(store.names, files if split_lists is None else find_files(split_lists))
        data = cls(**store.as_dict(), classes=classes, splits=_settled(splits, store, seed))
        return data._renamed(list(dict.fromkeys(classes)))  # numbers that share a name are one class

    def split(self, name: str) -> "FaceDataset":
        """The train, validation or test parts. With no test folder, the validation parts are the test parts too."""
        require_choice("split", name, SPLITS)
        if name == "test" and SPLITS.index("test") not in self.splits:
            name = "validation"
        return self.subset(self.splits == SPLITS.index(name))

    def __add__(self, other: "FaceDataset") -> "FaceDataset":
        """The parts of both, whose classes are matched by name."""
        classes = list(dict.fromkeys(self.classes + other.classes))
        grids = [data.voxels(i) for data in (self._renamed(classes), other._renamed(classes)) for i in range(len(data))]
        store = FaceStore.stack(grids, self.names + other.names)
        return FaceDataset(**store.as_dict(), classes=classes, splits=np.concatenate([self.splits, other.splits]))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the grids, labels and split, whatever machine or folder they came from."""
        return self._fingerprint([self.coarse, self.fine, self.classes], self.splits, self.labels)

    def _renamed(self, classes: list[str]) -> "FaceDataset":
        numbers = np.array([classes.index(name) for name in self.classes], np.int32)
        return replace(self, classes=classes, labels=numbers[self.labels])

    def __repr__(self) -> str:
        parts = ", ".join(f"{count:,} {SPLITS[split]}" for split, count in enumerate(np.bincount(self.splits)) if count)
        grid = representation(self.coarse, self.fine)
        return f"FaceDataset({grid}, {len(self.classes)} classes, {len(self.labels):,} faces, {parts})"


def _settled(splits: list[str | None], store: Store, seed: int) -> np.ndarray:
    if set(splits) <= {None, "train"}:
        stems = [Path(name).stem for name in store.names]
        return SPLITS.index("test") * hold_out(stems, [0] * len(store), store.digests.tolist(), TEST_SHARE, seed)
    if None in splits:
        raise InputError(f"{store.names[splits.index(None)]} is in none of train, val and test; move it into one")
    return np.array([SPLITS.index(split) for split in splits])
