"""What a model saw in one shape."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mrcnn.drawn import Drawn
from mrcnn.voxels.grid import Voxels

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from plotly.graph_objects import Figure as PlotlyFigure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Drawn):
    name: str  # of the file
    voxels: Voxels
    label: str  # the class that is explained
    probabilities: dict[str, float]  # of every class
    saliency: np.ndarray  # (c, c, c) float32, indexed [x, y, z]: above zero for the class, below against it
    selected: np.ndarray  # (c, c, c) bool: the boundary cells that went through the fine network
    zones: np.ndarray  # (c, c, c) bool: the most salient boundary cells

    @property
    def probability(self) -> float:
        return self.probabilities[self.label]

    @property
    def title(self) -> str:
        """The file, the class that is explained, and the likeliest other one."""
        other = max((name for name in self.probabilities if name != self.label), key=self.probabilities.__getitem__)
        role = "runner-up" if self.probabilities[other] <= self.probability else "predicted"
        return f"{self.name}: {self.label} ({self.probability:.2f}); {role}: {other} ({self.probabilities[other]:.2f})"

    def plot(self) -> "Figure":
        """A still picture: from above, from below, and cut open at the most salient cell."""
        from mrcnn.plots.saliency import plot_saliency

        return plot_saliency(self.voxels, self.saliency.T.ravel(), self.title)

    def view(self) -> "PlotlyFigure":
        """A 3D view that can be turned, with the salient zones showing through the part."""
        from mrcnn.plots.saliency import view_saliency

        saliency, zones = self.saliency.T.ravel(), self.zones.T.ravel()
        return view_saliency(self.voxels, saliency, zones, self.title, self.voxels.origin, self.voxels.pitch)

    def __repr__(self) -> str:
        return f"Explanation({self.label!r}, probability {self.probability:.2f})"
