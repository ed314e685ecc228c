"""What a model saw in one shape."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mrcnn.voxels.grid import Voxels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from plotly.graph_objects import Figure as PlotlyFigure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    voxels: Voxels
    label: str
    probability: float
    saliency: np.ndarray  # (c, c, c) float32, indexed [x, y, z]: Grad-CAM before its ReLU
    selected: np.ndarray  # (c, c, c) bool: the boundary cells that went through the fine network
    zones: np.ndarray  # (c, c, c) bool: the most salient boundary cells; with Grad-CAM selection, the same

    def plot(self) -> "Figure":
        """A still picture of the saliency and of the salient zones, from two sides."""
        from mrcnn.plots.saliency import plot_saliency

        return plot_saliency(self.voxels, self.saliency.T.ravel(), self.zones.T.ravel(), self._title)

    def view(self) -> "PlotlyFigure":
        """A 3D view that can be turned. It shows in JupyterLab, and `.write_html(path)` saves it."""
        from mrcnn.plots.saliency import view_saliency

        saliency, zones = self.saliency.T.ravel(), self.zones.T.ravel()
        return view_saliency(self.voxels, saliency, zones, self._title, self.voxels.origin, self.voxels.pitch)

    @property
    def _title(self) -> str:
        return f"{self.label} (probability {self.probability:.2f})"

    def _repr_png_(self) -> bytes:
        from mrcnn.plots.style import to_png

        return to_png(self.plot())

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, probability {self.probability:.2f})"
