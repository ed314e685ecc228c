"""Connected faces of one kind are a feature. The table of a part's features can draw the part."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mrcnn.faces.part import Part
from mrcnn.tables import DrawnTable
from mrcnn.voxels.groups import connected

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from plotly.graph_objects import Figure as PlotlyFigure

STOCK, UNKNOWN = "stock", "unknown"
COLUMNS = ["kind", "faces", "centre", "size", "probability"]


def group(pairs: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """A number for each surface, which neighbours of one kind share."""
    return connected(pairs[np.equal(*kinds[pairs.T])], len(kinds))


def feature_rows(part: Part, kinds: np.ndarray, probabilities: np.ndarray) -> list[tuple[Any, ...]]:
    """From each surface's kind. A feature's centre and size are those of its box, along the file's axes."""
    feature_of_surface = group(part.voxels.graph.pairs, kinds)
    surface_of = part.voxels.surface_of_face[part.face_of]
    order = np.argsort(feature_of_surface[surface_of], kind="stable")
    corners, digits = part.corners, 5 - int(np.log10(part.side))
    rows = []
    for triangles in np.split(order, np.bincount(feature_of_surface[surface_of]).cumsum()[:-1]):
        if (kind := str(kinds[surface_of[triangles[0]]])) != STOCK:
            low, high = corners[triangles].min((0, 1)), corners[triangles].max((0, 1))
            centre, size = (tuple((each.round(digits) + 0).tolist()) for each in ((low + high) / 2, high - low))
            probability = np.average(probabilities[surface_of[triangles]], weights=part.mesh.areas[triangles])
            rows.append((kind, np.unique(part.face_of[triangles]).tolist(), centre, size, float(probability)))
    return sorted(rows, key=lambda row: (row[0], row[2]))


class Features(DrawnTable):
    """A row for each feature of one part."""

    _drawing: tuple[np.ndarray, np.ndarray, list[str], str]

    @classmethod
    def of(cls, name: str, part: Part, kinds: np.ndarray, probabilities: np.ndarray) -> "Features":
        table = cls(feature_rows(part, kinds, probabilities), columns=COLUMNS)
        of_face = np.append(kinds, UNKNOWN)[part.voxels.surface_of_face].tolist()
        table._drawing = (part.corners, part.face_of, of_face, f"{name}: {len(table)} feature(s)")
        return table

    def plot(self) -> "Figure":
        """A still picture, from above and from below."""
        from mrcnn.plots.faces import plot_faces

        return plot_faces(*self._drawing, background=STOCK, unknown=UNKNOWN)

    def view(self) -> "PlotlyFigure":
        """A 3D view that can be turned."""
        from mrcnn.plots.faces import view_faces

        return view_faces(*self._drawing, background=STOCK, unknown=UNKNOWN)
