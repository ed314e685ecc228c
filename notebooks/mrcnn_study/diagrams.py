"""The paper's Figs. 4 and 5, which notebooks 02 and 04 both draw, with the layers read from the recipe."""

import numpy as np
from matplotlib.axes import Axes

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.plots.render import render, two_tone
from mrcnn.plots.style import BLUE, ORANGE, SKY, VERMILION, Picture, styled
from mrcnn.recipe import Recipe
from mrcnn.voxels.grid import Voxels
from mrcnn_study.records import Record
from mrcnn_study.voxel_figures import two_level_image

Point = tuple[float, float]


def _canvas(title: str, height: float) -> tuple[Picture, Axes]:
    figure = Picture(11, height + 0.4, title)
    axes = figure.subplots()
    axes.set(xlim=(0, 11), ylim=(0, height), autoscale_on=False, aspect="equal")
    axes.set_axis_off()
    return figure, axes


def _box(axes: Axes, at: Point, text: str, colour: str = "#555555") -> None:
    frame = {"boxstyle": "round,pad=0.6", "facecolor": (colour, 0.12), "edgecolor": colour}
    axes.text(*at, text, ha="center", va="center", bbox=frame, linespacing=1.4)


def _image(axes: Axes, at: Point, image: np.ndarray, caption: str) -> None:
    x, y = at
    axes.imshow(image, extent=(x - 0.85, x + 0.85, y - 0.85, y + 0.85))
    axes.text(x, y - 0.9, caption, ha="center", va="top")


def _arrow(axes: Axes, start: Point, end: Point, label: str = "", backward: bool = False) -> None:
    colour = VERMILION if backward else "black"
    style = {"arrowstyle": "-|>", "color": colour, "linestyle": "--" if backward else "-"}
    axes.annotate("", end, start, arrowprops=style)
    x, y = np.mean([start, end], axis=0)
    if start[0] == end[0]:
        axes.text(
            x + (-0.1 if backward else 0.1), y, label, color=colour, va="center", ha="right" if backward else "left"
        )
    else:
        axes.text(
            x, y + (-0.08 if backward else 0.08), label, color=colour, ha="center", va="top" if backward else "bottom"
        )


@styled
def figure_4(voxels: Voxels, recipe: Recipe) -> Picture:
    figure, axes = _canvas("The multi-resolution CNN: forward pass in black, gradients dashed", 4.4)
    network, f = recipe.architecture, voxels.fine
    _image(axes, (0.9, 2.5), two_level_image(voxels), "two-level voxels")
    fine = f"Fine CNN, shared by all blocks\nconvolution 3³, {network.fine_width} wide\nmax pooling, 2 dense layers"
    _box(axes, (4.9, 3.75), fine, ORANGE)
    _arrow(axes, (1.6, 3.1), (3.7, 3.75))
    axes.text(2.4, 3.6, f"selected blocks, {f}³ each", ha="center", rotation=17, rotation_mode="anchor")
    _arrow(axes, (1.7, 1.9), (4.0, 1.4))
    axes.text(2.8, 1.35, "coarse grid", ha="center", rotation=-12, rotation_mode="anchor")
    refined = voxels.boundary & (np.random.default_rng(0).random(voxels.coarse**3) < recipe.fraction)
    _image(axes, (4.9, 1.4), render(voxels, two_tone(refined, ORANGE, SKY), "coarse"), "coarse grid with η embedded")
    _arrow(axes, (5.05, 3.25), (5.05, 2.3), "η, placed by the prefix sum")
    _arrow(axes, (4.75, 2.3), (4.75, 3.25), "∂L/∂η (equation 1)", backward=True)
    stages = ", ".join(map(str, network.widths))
    _box(axes, (7.75, 1.4), f"Coarse CNN\nconvolutions {stages} wide\n{network.pooling} pooling, 2 dense layers", BLUE)
    _box(axes, (10.25, 1.4), "class scores,\ncross-entropy L")
    for left, right in ((5.8, 6.65), (8.85, 9.55)):
        _arrow(axes, (left, 1.52), (right, 1.52))
        _arrow(axes, (right, 1.28), (left, 1.28), backward=True)
    return figure


@styled
def figure_5(examples: VoxelDataset, record: Record) -> Picture:
    """With the cells that a probed run chose at its end, on the second example."""
    assert record.embeddings and record.settings
    voxels, cells = examples.voxels(1), record.embeddings[str(record.epochs)][1]["cells"]
    fraction = record.settings["fraction"]
    figure, axes = _canvas("Feedback by Grad-CAM: each epoch chooses the cells that the next one refines", 3.7)
    _image(
        axes, (0.9, 2.7), render(voxels, two_tone(voxels.boundary, ORANGE, SKY), "coarse"), "η in every boundary cell"
    )
    _box(axes, (3.2, 2.7), "Coarse CNN\n(pretrained\nat the start)", BLUE)
    _box(axes, (5.4, 2.7), "3D Grad-CAM of the\npredicted class,\ninterpolated to the grid")
    selected = two_tone(np.isin(np.arange(voxels.coarse**3), cells), VERMILION)
    _image(axes, (7.9, 2.7), render(voxels, selected, "coarse"), f"top {100 * fraction:.0f} % of boundary cells")
    _box(axes, (10.1, 2.7), "one epoch of\nboth networks\n(Fig. 4)", ORANGE)
    for left, right in ((1.8, 2.6), (3.8, 4.5), (6.3, 7.0), (8.8, 9.4)):
        _arrow(axes, (left, 2.7), (right, 2.7))
    axes.plot([10.1, 10.1, 3.2], [2.25, 0.8, 0.8], "--", color=VERMILION, linewidth=1)
    _arrow(axes, (3.2, 0.8), (3.2, 2.25), backward=True)
    axes.text(6.65, 0.7, "updated weights", color=VERMILION, ha="center", va="top")
    return figure
