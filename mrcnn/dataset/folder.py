"""From a folder or zip to a data set, through a store that is voxelized once."""

import hashlib
import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from mrcnn.dataset.layout import check_classes, hold_out, read_layout
from mrcnn.dataset.store import VoxelDataset
from mrcnn.errors import InputError
from mrcnn.shapes.files import ShapeFile, find_shapes, list_entries
from mrcnn.storage import StrPath, reading
from mrcnn.voxels.build import GridSettings, report_bad, voxelize_many

VOXELIZER_VERSION = 1  # raise it when a file would give other bits than before
TEST_SHARE = 0.2


def open_folder(
    path: StrPath, settings: GridSettings, seed: int, skip_bad: bool, cache: StrPath | None, device: str, progress: bool
) -> VoxelDataset:
    root = Path(path).expanduser()
    files = find_shapes(root)
    with reading(root, "folder of classes"):
        places = read_layout(list(files), list_entries(root))
        check_classes(*zip(*places.values(), strict=True))

    def stored(grid: GridSettings) -> tuple[VoxelDataset, list[InputError]]:
        key = hashlib.sha256(ascii((VOXELIZER_VERSION, root.resolve(), grid)).encode()).hexdigest()
        folder = user_cache_path("mrcnn") if cache is None else Path(cache)
        store = folder / f"{grid.coarse}x{grid.fine}-{key[:16]}.npz"
        return _update_store(store, files, grid, device, progress)

    data, errors = stored(settings)
    report_bad(errors, skip_bad)
    labels, is_test = zip(*(places[name] for name in data.names), strict=True)
    with reading(root, "folder of classes"):
        check_classes(labels, is_test)
    if None in is_test:
        # Sameness is judged on the default grid, so that every resolution gets the same split.
        default = GridSettings(up=settings.up, points=settings.points)
        reference = data if settings == default else stored(default)[0]
        identity = dict(zip(reference.names, reference.digests.tolist(), strict=True))
        short = [f"{label}/{name.rpartition('/')[2]}" for label, name in zip(labels, data.names, strict=True)]
        is_test = tuple(hold_out(short, labels, [identity[n] for n in data.names], TEST_SHARE, seed))
    classes, indices = np.unique(labels, return_inverse=True)
    return replace(data, classes=classes.tolist(), labels=indices, is_test=np.array(is_test), source="")


def _update_store(
    store: Path, files: dict[str, ShapeFile], settings: GridSettings, device: str, progress: bool
) -> tuple[VoxelDataset, list[InputError]]:
    """The unlabelled grids of the readable files, saved before any error is raised."""
    stamps, grids = {}, {}
    for name, file in files.items():
        with suppress(OSError):  # a broken link is reported when it is read
            stamps[name] = file.stamp()
    kept = None
    with suppress(InputError):  # a missing or damaged store is rebuilt
        kept = VoxelDataset.load(store)
        before = json.loads(kept.source)
        grids = {n: kept[i][0] for i, n in enumerate(kept.names) if before[n] == stamps.get(n)}
    reused = set(grids)

    pending, errors = [name for name in files if name not in grids], []
    results = voxelize_many([files[name] for name in pending], settings, device, progress)
    for name, result in zip(pending, results, strict=True):
        if isinstance(result, InputError):
            errors.append(result)
        else:
            grids[name] = result
    if len(kinds := Counter(grid.kind for grid in grids.values())) > 1:
        cause = "point clouds and meshes cannot be mixed, unless points=N samples the meshes"
        for name in [name for name in grids if grids[name].kind != kinds.most_common(1)[0][0]]:
            errors.append(InputError(f"{files[name]}: {cause}"))
            del grids[name]
    if kept and set(kept.names) == reused == set(grids):
        return kept, errors
    if not grids:
        report_bad(errors, skip_bad=False)
    names = sorted(grids)
    data = VoxelDataset.from_voxels([grids[name] for name in names], names=names)
    data = replace(data, points=settings.points)
    replace(data, source=json.dumps(stamps)).save(store)
    return data, errors
