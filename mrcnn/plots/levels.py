"""The picture of one grid: its two levels, and a section."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from mrcnn.plots.render import Levels, fine_layer, render, show, two_tone
from mrcnn.plots.style import GREY, ORANGE, SKY, Picture, styled

_LEGEND = {"coarse cell inside": GREY, "boundary cell": SKY, "fine cell": ORANGE}


def _draw_section(axes: Axes, voxels: Levels, y: int) -> None:
    """The fine layer at index y, with all three kinds of cell."""
    c, f = voxels.coarse, voxels.fine
    boundary = voxels.boundary.reshape(c, c, c)[:, y // f].repeat(f, 0).repeat(f, 1)
    is_set = fine_layer(voxels, y)
    kinds = np.where(boundary, 2 + (is_set & (f > 1)), is_set)
    palette = ListedColormap(["white", *_LEGEND.values()])
    axes.imshow(kinds, palette, vmin=0, vmax=3, origin="lower", extent=(0, c, 0, c), interpolation="nearest")
    if c <= 32:
        axes.hlines(range(c + 1), 0, c, "black", linewidth=3 / c)
        axes.vlines(range(c + 1), 0, c, "black", linewidth=3 / c)
    axes.set(xticks=[], yticks=[], xlabel="x", ylabel="z", frame_on=False)


@styled
def plot_levels(voxels: Levels) -> Picture:
    figure = Picture(10, 4.2)
    left, middle, right = figure.subplots(1, 3)
    coarse = render(voxels, two_tone(voxels.boundary, SKY), "coarse", cut=(voxels.coarse // 2 - 1, voxels.coarse // 2))
    show(left, coarse, f"coarse level, {voxels.coarse}³, cut open")
    show(middle, render(voxels, ORANGE), f"fine level, {voxels.coarse * voxels.fine}³")
    _draw_section(right, voxels, voxels.coarse * voxels.fine // 2)
    right.set_title("section through the middle")
    patches = [Patch(facecolor=colour, label=name) for name, colour in _LEGEND.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3)
    return figure
