"""Pictures of voxel grids: one grid's levels, and the paper's Figs. 1 to 3."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.patches import Patch

from mrcnn.dataset.store import VoxelDataset
from mrcnn.plots.render import render, show
from mrcnn.plots.style import GREY, ORANGE, SKY, Picture, styled
from mrcnn.shapes.parts import showpieces
from mrcnn.voxels.build import voxelize
from mrcnn.voxels.grid import Voxels, representation, unpack

_LEGEND = {"coarse cell inside": GREY, "boundary cell": SKY, "fine cell": ORANGE}


def two_tone(mask: np.ndarray, marked: str, rest: str = GREY) -> np.ndarray:
    return np.array([to_rgb(rest), to_rgb(marked)], np.float32)[mask.view(np.uint8)]


def two_level_image(voxels: Voxels, cut: bool = False) -> np.ndarray:
    """Fine cells seen through the boundary cells that hold them."""
    fine = render(voxels, two_tone(voxels.boundary, ORANGE), cut=cut)
    coarse = render(voxels, two_tone(voxels.boundary, SKY), "coarse", cut=cut)
    opacity = np.where((fine == 1).all(2, keepdims=True), 0.55, 0.15)
    return fine + (coarse - fine) * opacity


def _section(axes: Axes, voxels: Voxels, y: int) -> None:
    """The fine layer at index y, with all three kinds of cell."""
    c, f = voxels.coarse, voxels.fine
    occupied, boundary, rows = (
        flat.reshape(c, c, c)[:, y // f] for flat in (voxels.coarse_grid, voxels.boundary, voxels.prefix_sum)
    )
    kinds = (occupied * 1 + boundary)[:, None, :, None] + np.zeros((1, f, 1, f), int)
    if f > 1:
        blocks = unpack(voxels.fine_bits[rows[boundary]], f**3).reshape(-1, f, f, f)
        kinds.transpose(0, 2, 1, 3)[boundary] += blocks[:, :, y % f]
    palette = ListedColormap(["white", *_LEGEND.values()])
    axes.imshow(
        kinds.reshape(c * f, -1), palette, vmin=0, vmax=3, origin="lower", extent=(0, c, 0, c), interpolation="nearest"
    )
    if c <= 32:
        axes.hlines(range(c + 1), 0, c, "black", linewidth=3 / c)
        axes.vlines(range(c + 1), 0, c, "black", linewidth=3 / c)
    axes.set(xticks=[], yticks=[], xlabel="x", ylabel="z", frame_on=False)


@styled
def plot_levels(voxels: Voxels) -> Picture:
    figure = Picture(10, 4.2)
    left, middle, right = figure.subplots(1, 3)
    coarse = render(voxels, two_tone(voxels.boundary, SKY), "coarse", cut=True)
    show(left, coarse, f"coarse level, {voxels.coarse}³, cut open")
    show(middle, render(voxels, ORANGE), f"fine level, {voxels.coarse * voxels.fine}³")
    _section(right, voxels, voxels.coarse * voxels.fine // 2)
    right.set_title("section through the middle")
    patches = [Patch(facecolor=colour, label=name) for name, colour in _LEGEND.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3)
    return figure


@styled
def figure_1() -> Picture:
    """Parts with features at several scales, and what coarser grids keep of them."""
    figure = Picture(9, 5.6, "Features at several scales (synthetic parts)")
    for row, part in zip(figure.subplots(2, 3), showpieces(), strict=True):
        for axes, side in zip(row, (512, 32, 8), strict=True):
            image = render(voxelize(part, side // 4, 4), SKY, view=(0.4, -0.7, 1), pixels=640)
            show(axes, image, "the part" if side > 32 else f"at {side}³")
    return figure


@styled
def figure_2(two_level: VoxelDataset, dense: VoxelDataset, title: str) -> Picture:
    """Coarse, two-level and dense grids of the same models."""
    shown = range(len(two_level))[:: max(1, len(two_level) // 3)]
    figure = Picture(8.4, 2.8 * len(shown) + 0.6, f"Coarse, two-level and dense grids ({title})")
    for row, i in zip(figure.subplots(len(shown), 3, squeeze=False), shown, strict=True):
        voxels, label = two_level[i]
        cells = voxels.coarse**3
        show(
            row[0],
            render(voxels, SKY, "coarse"),
            f"{two_level.classes[label]}\ncoarse {voxels.coarse}³: {cells:,} values",
        )
        name = representation(voxels.coarse, voxels.fine)
        show(row[1], two_level_image(voxels), f"two-level {name}: {cells + voxels.fine_blocks.size:,} values")
        show(row[2], render(dense[i][0], ORANGE), f"dense {dense.coarse}³: {dense.coarse**3:,} values")
    return figure


@styled
def figure_3(voxels: Voxels) -> Picture:
    """The four arrays of a small grid, beside a section through it."""
    c, f = voxels.coarse, voxels.fine
    figure = Picture(11, 4.6, f"The data structure of a real {representation(c, f)} grid (a synthetic wedge)")
    layout = figure.add_gridspec(4, 2, width_ratios=(1, 3.2), height_ratios=(1, 1, 1, f**3 * 0.62))
    section = figure.add_subplot(layout[:, 0])
    _section(section, voxels, c // 2 * f)
    section.set_title(f"the layer y = {c // 2}, and each cell's index\n(fine cells: orange set, blue not)")
    ticks = np.arange(c * f) / f
    section.hlines(ticks, 0, c, "white", linewidth=0.5, zorder=1)
    section.vlines(ticks, 0, c, "white", linewidth=0.5, zorder=1)
    for z, x in np.ndindex(c, c):
        section.text(x + 0.08, z + 0.08, str((z * c + c // 2) * c + x), weight="bold")

    # Each block is drawn under its cell; in memory the blocks follow each other with no gaps.
    blocks = np.full((f**3, c**3), np.nan)
    blocks[:, voxels.boundary] = voxels.fine_blocks.T
    arrays = (
        ("coarse_grid", voxels.coarse_grid[None], voxels.coarse_grid[None], GREY),
        ("boundary", voxels.boundary[None], voxels.boundary[None], SKY),
        ("prefix_sum", voxels.prefix_sum[None], voxels.boundary[None], SKY),
        ("fine_blocks\n[prefix_sum]", blocks, blocks, ORANGE),
    )
    for row, (name, values, lit, colour) in enumerate(arrays):
        axes = figure.add_subplot(layout[row, 1])
        palette = ListedColormap(["#F0F0F0", colour])
        axes.pcolormesh(np.ma.masked_invalid(lit), cmap=palette, vmin=0, vmax=1, edgecolors="white", linewidth=1)
        for i, j in np.argwhere(~np.isnan(values)):
            axes.text(j + 0.5, i + 0.5, f"{values[i, j]:.0f}", ha="center", va="center", size=8)
        axes.set(xticks=[], yticks=[], frame_on=False, ylim=(len(values), 0))
        axes.set_ylabel(name, rotation=0, ha="right", va="center", family="monospace")
    axes.set_xticks(np.arange(c**3) + 0.5, map(str, range(c**3)), size=7)
    axes.set_xlabel("coarse cell (x fastest, then y, then z)")
    return figure
