"""A vector for each file of a library, made once and kept in the user's cache."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mrcnn.dataset.cache import CACHE_WAY_OUT, VOXELIZER_VERSION, cache_folder, stamps_of
from mrcnn.errors import InputError
from mrcnn.shapes.files import ShapeFile, find_shapes
from mrcnn.shapes.many import report_bad
from mrcnn.signature import signatures_of
from mrcnn.storage import StrPath, atomic, load_arrays, reading, write_arrays, writing
from mrcnn.voxels.settings import GridSettings

CONTENT = "search index"
GRIDS_AT_ONCE = 2000
BESIDE_DIMENSIONS = 0.3  # the length of an embedding, which is otherwise 1


def vectors_of(sources: Sequence[Any], model: Any, progress: bool) -> list[np.ndarray | InputError]:
    """Each part's signature, and after it the model's embedding, if there is a model."""
    dimensions = model and model.dimensions  # unless they recur, they are only noise
    vectors: list[Any] = signatures_of(sources, bool(dimensions), progress)
    good = [i for i, vector in enumerate(vectors) if not isinstance(vector, InputError)]
    for some in np.array_split(good, len(good) // GRIDS_AT_ONCE + 1) if model is not None else ():
        grids = dict(zip(some, model.voxelize([sources[i] for i in some], None, progress), strict=True))
        embeddings = iter(
            model.embed([grid for grid in grids.values() if not isinstance(grid, InputError)], progress=False)
        )
        for i, grid in grids.items():
            vectors[i] = grid if isinstance(grid, InputError) else _joined(vectors[i], next(embeddings), dimensions)
    return vectors


def index_of(
    library: StrPath, model: Any, skip_bad: bool, cache: StrPath | None, progress: bool
) -> tuple[list[ShapeFile], np.ndarray]:
    """The readable files and their vectors. Only files that have changed are read again."""
    root = Path(library).expanduser()
    files = find_shapes(root)
    key = hashlib.sha256(ascii((VOXELIZER_VERSION, root.resolve())).encode())
    if model is not None:
        key.update(ascii((GridSettings.of(model), model.recipe)).encode())
        for module in filter(None, (model.network, model.dimensions)):
            key.update(b"".join(weights.numpy().tobytes() for weights in module.state_dict().values()))
    path = cache_folder(cache) / f"index-{key.hexdigest()[:16]}.npz"
    stamps = dict.fromkeys(files, "") | {name: f"{name} {stamp}" for name, stamp in stamps_of(files).items()}
    kept = {}
    with suppress(InputError), reading(path, CONTENT):  # a missing or damaged index is rebuilt
        index = load_arrays(path, CONTENT)
        kept = dict(zip(index["stamps"], index["vectors"], strict=True))

    pending = [name for name in files if stamps[name] not in kept]
    made = dict(zip(pending, vectors_of([files[name] for name in pending], model, progress), strict=True))
    errors = [vector for vector in made.values() if isinstance(vector, InputError)]
    names = [name for name in files if not isinstance(made.get(name), InputError)]
    vectors = np.array([made[name] if name in made else kept[stamps[name]] for name in names])
    if len(made) > len(errors):
        with writing(path, CACHE_WAY_OUT), atomic(path) as partial_path, partial_path.open("wb") as file:
            header = {"stamps": [stamps[name] for name in names]}
            write_arrays(file, CONTENT, header, {"vectors": vectors}, compress=False)
    report_bad(errors, skip_bad and bool(names))
    return [files[name] for name in names], vectors


def _joined(signature: np.ndarray, embedding: np.ndarray, dimensions: Any) -> np.ndarray:
    unit = embedding / np.linalg.norm(embedding).clip(1e-9)
    if dimensions:
        return np.append(signature @ dimensions.metric.numpy(), BESIDE_DIMENSIONS * unit)
    return np.append(signature, unit)
