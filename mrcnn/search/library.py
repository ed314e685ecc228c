"""What users ask of a library: which parts are like this one, and which are stored twice."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mrcnn.errors import InputError, require_integer
from mrcnn.search.index import index_of, vectors_of
from mrcnn.shapes.files import ShapeFile
from mrcnn.shapes.read import as_source, describe
from mrcnn.signature import SIZE_WEIGHT, SIZES
from mrcnn.storage import StrPath
from mrcnn.tables import DrawnTable
from mrcnn.voxels.build import as_grid, read_geometry, voxelize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIZE_TOLERANCE = 0.05  # by which a coarse mesh's area or spread may differ from a fine one's
MOST_DRAWN = 24


class Neighbours(DrawnTable):
    """A row of path and distance for each part, the nearest first."""

    def plot(self) -> "Figure":
        """A contact sheet, with the query first."""
        from mrcnn.plots.sheet import plot_sheet

        titles = [f"{Path(describe(source)).name}\n{note}" for source, note in self._drawing]
        return plot_sheet(
            [as_grid(source) or voxelize(source, solid=False, up="auto") for source, _ in self._drawing], titles
        )


def similar(
    query: Any,
    library: StrPath,
    count: int = 10,
    *,
    model: Any = None,
    skip_bad: bool = False,
    cache: StrPath | None = None,
    progress: bool = True,
) -> Neighbours:
    """The `count` parts of a folder or a zip that are most like `query`, which is itself left out.

    It needs no training, and does not mind how a part lies. A classifier as `model` adds what that has learnt.
    """
    require_integer("count", count)
    if model is not None and not hasattr(model, "embed"):
        raise InputError("model must be a classifier, as mrcnn.load(path) gives")
    query = as_source(query)
    (wanted,) = vectors_of([query], model, progress=False)
    if isinstance(wanted, InputError):
        raise wanted
    files, vectors = index_of(library, model, skip_bad, cache, progress)
    distances = np.linalg.norm(vectors - wanted, axis=1).astype(float)
    ranked = np.argsort(distances, kind="stable")[: count + 1]
    nearest = [i for i in ranked if not _is_same_file(files[i], query)][:count]
    table = Neighbours({"path": [str(files[i]) for i in nearest], "distance": distances[nearest]})
    table._drawing = [(query, "the query"), *((files[i], f"{distances[i]:.3f}") for i in nearest)][:MOST_DRAWN]
    return table


def duplicates(
    library: StrPath, *, skip_bad: bool = False, cache: StrPath | None = None, progress: bool = True
) -> pd.DataFrame:
    """A row of path and duplicate_of for each file that holds the same part, at the same size, as an earlier one."""
    from scipy.spatial import KDTree

    from mrcnn.search.congruence import Surface, are_congruent

    files, vectors = index_of(library, None, skip_bad, cache, progress)
    sizes = vectors[:, :SIZES] / SIZE_WEIGHT
    surface = lru_cache(128)(lambda i: Surface.of(read_geometry(files[i])))
    tree, original_of = KDTree(sizes), dict[int, int]()
    for i in np.argsort(sizes[:, SIZES - 1], kind="stable"):  # by area, so that what is compared stays in the cache
        original_of[i] = i
        near = [
            j for j in tree.query_ball_point(sizes[i], SIZE_TOLERANCE, np.inf) if j != i and original_of.get(j) == j
        ]
        near.sort(key=lambda j: np.linalg.norm(vectors[i] - vectors[j]))
        original_of[i] = next((j for j in near if are_congruent(surface(i), surface(j))), i)
    first_of: dict[int, int] = {}
    rows = [(i, first_of.setdefault(original_of[i], i)) for i in range(len(files))]
    pairs = [(str(files[i]), str(files[first])) for i, first in sorted(rows, key=lambda row: row[1]) if i != first]
    return pd.DataFrame(pairs, columns=["path", "duplicate_of"])


def _is_same_file(a: ShapeFile, b: Any) -> bool:
    return isinstance(b, ShapeFile) and a.member == b.member and os.path.realpath(a.path) == os.path.realpath(b.path)
