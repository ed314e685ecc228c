"""Voxelizing a folder or a zip once, and after that only the files that change."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mrcnn.dataset.store import Store
from mrcnn.errors import InputError
from mrcnn.shapes.files import ShapeFile
from mrcnn.shapes.many import report_bad
from mrcnn.storage import StrPath, require_writable, writing
from mrcnn.voxels.grid import Voxels
from mrcnn.voxels.settings import GridSettings

VOXELIZER_VERSION = 3  # raise it when a file would give other bits than before
CACHE_WAY_OUT = "name another folder for the cache with cache= (--cache)"


def cache_folder(cache: StrPath | None) -> Path:
    return user_cache_path("mrcnn") if cache is None else Path(cache).expanduser()


def stamps_of(files: Mapping[str, ShapeFile]) -> dict[str, list[int]]:
    stamps = {}
    for name, file in files.items():
        with suppress(OSError):  # a broken link is reported when it is read
            stamps[name] = file.stamp()
    return stamps


def voxelize_folder(
    root: Path,
    files: Mapping[str, ShapeFile],
    settings: GridSettings,
    cache: StrPath | None,
    read: Callable[[list[Any], GridSettings], Iterable[Voxels | InputError]],
    store_type: type[Store] = Store,
) -> tuple[Store, list[InputError]]:
    """The grids that `read` makes of the files, which are saved in `cache`, and an error for each other file."""
    key = hashlib.sha256(ascii((VOXELIZER_VERSION, root.resolve(), settings, store_type.CONTENT)).encode()).hexdigest()
    path = cache_folder(cache) / f"{settings.coarse}x{settings.fine}-{key[:16]}.npz"

    stamps, grids, kept = stamps_of(files), {}, None
    with suppress(InputError):  # a missing or damaged store is rebuilt
        kept = store_type.load(path)
        before = json.loads(kept.source)
        grids = {n: kept.voxels(i) for i, n in enumerate(kept.names) if before[n] == stamps.get(n)}
    reused = set(grids)

    pending, errors = [name for name in files if name not in grids], []
    if pending and kept is None:
        require_writable(path, CACHE_WAY_OUT)
    results = read([files[name] for name in pending], settings)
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
    store = store_type.stack([grids[name] for name in names], names)
    store = replace(store, points=settings.points, source=json.dumps(stamps))
    with writing(path, CACHE_WAY_OUT):
        store.save(path)
    return store, errors
