"""Connected faces of one kind are a feature. The table of a part's features can draw the part."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mrcnn.errors import require_choice
from mrcnn.faces.part import Part
from mrcnn.storage import StrPath, write_bytes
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


class Features(pd.DataFrame):
    """A row for each feature of one part. What is derived from it is an ordinary DataFrame."""

    _metadata = ["_drawing"]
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

    def save(self, path: StrPath) -> None:
        """The picture as .png, or the 3D view as .html."""
        write_bytes(path, self.encode(Path(path).suffix))

    def encode(self, ending: str) -> bytes:
        """The content of a file with this ending."""
        require_choice("the ending of a picture", ending.lower(), (".png", ".html"))
        return self._repr_png_() if ending.lower() == ".png" else self.view().to_html().encode()

    def _repr_png_(self) -> bytes:
        from mrcnn.plots.style import to_png

        return to_png(self.plot())

    def _ipython_display_(self) -> None:
        """The table, and the part: turning where the notebook can show that, and otherwise still."""
        import json

        from IPython.display import display

        display(pd.DataFrame(self))
        turning = {"application/vnd.plotly.v1+json": json.loads(self.view().to_json())}
        display(turning | {"image/png": self._repr_png_(), "text/plain": self._drawing[-1]}, raw=True)
