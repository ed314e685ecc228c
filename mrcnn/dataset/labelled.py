"""A store of grids with a class for each, and its splits."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from mrcnn.dataset.cache import voxelize_folder
from mrcnn.dataset.layout import check_classes, hold_out, is_for_validation, read_layout, twins
from mrcnn.dataset.store import Store
from mrcnn.errors import InputError, require_choice
from mrcnn.shapes.files import GRID_FORMAT, ShapeFile, find_shapes, list_entries
from mrcnn.shapes.many import report_bad
from mrcnn.signature import measured
from mrcnn.storage import StrPath, reading
from mrcnn.voxels.build import voxelize_many
from mrcnn.voxels.frame import COARSE, FINE
from mrcnn.voxels.grid import Voxels, describe_grid
from mrcnn.voxels.settings import GridSettings

TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15
SLENDER = 10  # times as long as wide


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VoxelDataset(Store):
    """Shapes on one kind of grid. `data[i]` is `(Voxels, label)`, the label indexing `classes`."""

    CONTENT = "voxel data set"
    PER_SHAPE = ("labels", "is_test", "saved_signatures", *Store.PER_SHAPE)
    UNSAVED = ("files",)

    classes: list[str]
    labels: np.ndarray  # (n,) int64
    is_test: np.ndarray  # (n,) bool
    saved_signatures: np.ndarray  # (n, d) from `load`, where they stand in for the meshes; otherwise (n, 0)
    # Each name's file with its stamp, so that training can voxelize it again. These are not saved.
    files: dict[str, tuple[ShapeFile, list[int]]] = field(default_factory=dict)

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
        fill: str = "mended",
        align: bool = False,
        stretch: bool | str = "auto",
        seed: int = 0,
        skip_bad: bool = False,
        cache: StrPath | None = None,
        device: str = "cpu",
        progress: bool = True,
    ) -> "VoxelDataset":
        """Voxelize a folder or a zip of classes once; later calls redo only files that changed.

        `up` names the files' up axis ("auto": y for GLB, else z). `points` replaces each mesh by so
        many points on it, and `fill` is as in `voxelize`. `align` turns each part to its own axes, for parts
        that may lie any way. `stretch` makes slender parts fill the grid; "auto" does so if a class needs it.
        `seed` draws the test split if the folders
        give none. `skip_bad` goes on without unreadable files. `cache` is the folder for the store, by
        default the user's cache.
        """
        require_choice("stretch", stretch, ("auto", True, False))
        settings = GridSettings(coarse, fine, solid, up, points, fill, align, stretch is True)
        root = Path(path).expanduser()
        files = find_shapes(root)
        with reading(root, "folder of classes"):
            places = read_layout(list(files), list_entries(root))
            check_classes(*zip(*places.values(), strict=True))

        has_saved_grids = any(file.format == GRID_FORMAT for file in files.values())  # these cannot be cut anew
        read = partial(voxelize_many, device=device, progress=progress)
        store, errors = voxelize_folder(root, files, settings, cache, read)
        report_bad(errors, skip_bad)
        labels, is_test = zip(*(places[name] for name in store.names), strict=True)
        with reading(root, "folder of classes"):
            check_classes(labels, is_test)  # again, now that the bad files are out
        if stretch == "auto" and not has_saved_grids and _has_a_slender_class(store, labels):
            settings = replace(settings, stretch=True)
            store, _ = voxelize_folder(root, {name: files[name] for name in store.names}, settings, cache, read)
        if None in is_test:
            # Sameness is judged on the default grid, so that every resolution gets the same split.
            default, judge = replace(settings, coarse=COARSE, fine=FINE, solid=True), store
            if settings != default and not has_saved_grids:
                judge = voxelize_folder(root, files, default, cache, read)[0]
            digest_of = dict(zip(judge.names, judge.digests.tolist(), strict=True))
            short_names = [f"{label}/{Path(name).name}" for label, name in zip(labels, store.names, strict=True)]
            identities = twins(short_names, [digest_of[name] for name in store.names])
            is_test = tuple(hold_out(short_names, labels, identities, TEST_SHARE, seed))
        stamps = json.loads(store.source)
        stamped = {name: (files[name], stamps[name]) for name in store.names}
        return replace(
            cls._labelled(store, labels, is_test), source="", files=stamped, up=store.up if up == "auto" else up
        )

    @classmethod
    def from_voxels(
        cls, grids: Sequence[Voxels], labels: Sequence[str] | None = None, names: Sequence[str] | None = None
    ) -> "VoxelDataset":
        """A training split made of grids in memory."""
        names = [str(i) for i in range(len(grids))] if names is None else list(names)
        if not len(grids) or len(names) != len(grids) or (labels is not None and len(labels) != len(grids)):
            raise InputError("a data set needs one or more grids, and a label and a name for each")
        labels = [""] * len(grids) if labels is None else labels
        return cls._labelled(Store.stack(grids, names), labels, [False] * len(grids))

    @classmethod
    def _labelled(cls, store: Store, labels: Sequence[str], is_test: Sequence[bool]) -> "VoxelDataset":
        classes, indices = np.unique(labels, return_inverse=True)
        names = [str(name) for name in classes]
        rows: Any = {"labels": indices.astype(np.int64), "is_test": np.array(is_test)}
        return cls(**store.as_dict(), **rows, classes=names, saved_signatures=np.empty((len(store), 0)))

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the grids, labels and split, whatever machine or folder they came from."""
        return self._fingerprint([self.coarse, self.fine, self.kind, self.classes], self.labels, self.is_test)

    def __getitem__(self, index: int) -> tuple[Voxels, int]:
        return self.voxels(index), int(self.labels[index])

    def source_of(self, index: int) -> ShapeFile | Voxels:
        """A shape's file or, if that is unknown, has gone or has changed, its grid."""
        with suppress(KeyError, OSError, BadZipFile):
            file, stamp = self.files[self.names[index]]
            if file.stamp() == stamp:
                return file
        return self.voxels(index)

    def signatures(self, progress: bool = False) -> np.ndarray:
        """Each shape's real dimensions, as in signature.py: those that were saved, or else from its file."""
        if self.saved_signatures.size:
            return self.saved_signatures
        return measured([self.source_of(i) for i in range(len(self))], progress)

    def save(self, path: StrPath) -> None:
        """With the meshes' signatures, so that a model can go by their dimensions without them."""
        has_meshes = self.files and self.kind != "points"
        Store.save(replace(self, saved_signatures=self.signatures(progress=True)) if has_meshes else self, path)

    @classmethod
    def migrated(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"saved_signatures": np.empty((len(values["names"]), 0))} | super().migrated(values)

    def split(self, name: str) -> "VoxelDataset":
        """One of train, test, or the two parts of train: validation (a val/ folder, or a fixed 15 %) and fit."""
        require_choice("split", name, ("train", "test", "validation", "fit"))
        mask = self.is_test.copy() if name == "test" else ~self.is_test
        if name in ("validation", "fit"):
            rows = np.flatnonzero(mask).tolist()
            held = np.array([is_for_validation(self.names[i], self.classes[self.labels[i]]) for i in rows], bool)
            if held.all() or not held.any():
                # By file name alone, so that a zip and a folder, at any resolution, split alike.
                names = [self.names[i].rpartition("/")[2] for i in rows]
                held = hold_out(names, self.labels[rows].tolist(), rows, VALIDATION_SHARE, seed=0)
            mask[rows] = held == (name == "validation")
        return self if mask.all() else self.subset(mask)

    def __repr__(self) -> str:
        tested = int(self.is_test.sum())
        counts = f"{len(self.classes)} classes, {len(self) - tested:,} train, {tested:,} test"
        return f"VoxelDataset({describe_grid(self, ', ')}, {counts})"


def _has_a_slender_class(store: Store, labels: Sequence[str]) -> bool:
    """By up to 15 parts of each."""
    for label in set(labels):
        rows = np.flatnonzero(np.array(labels) == label)
        sides = np.sort([store.voxels(i).sides for i in rows[:: len(rows) // 15 + 1]])
        if np.median(sides[:, 2] / sides[:, 1]) > SLENDER:
            return True
    return False
