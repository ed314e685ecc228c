"""The figures of section 3, which notebooks 01 and 04 both draw."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.ticker import StrMethodFormatter

from mrcnn.dataset.labelled import VoxelDataset
from mrcnn.plots.render import render, show, two_tone
from mrcnn.plots.style import GREY, ORANGE, SKY, VERMILION, Picture, styled
from mrcnn.voxels.build import voxelize
from mrcnn.voxels.grid import Voxels, representation
from mrcnn_study.showpieces import flange, plate, wedge


def two_level_image(voxels: Voxels) -> np.ndarray:
    """Fine cells seen through the boundary cells that hold them."""
    fine = render(voxels, two_tone(voxels.boundary, ORANGE))
    coarse = render(voxels, two_tone(voxels.boundary, SKY), "coarse")
    opacity = np.where((fine == 1).all(2, keepdims=True), 0.55, 0.15)
    return fine + (coarse - fine) * opacity


@styled
def figure_1() -> Picture:
    """Parts with features at several scales, and what coarser grids keep of them."""
    figure = Picture(9, 5.6, "Features at several scales (synthetic parts)")
    for row, part in zip(figure.subplots(2, 3), (plate(), flange()), strict=True):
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
def figure_3() -> Picture:
    """One layer of a small grid, beside its stretch of the four arrays."""
    voxels = voxelize(wedge(), coarse=4, fine=2)
    cells = np.arange(16, 32)  # the layer z = 1
    figure = Picture(11, 4.4, "The data structure: the layer z = 1 of a 4×2 grid (a synthetic wedge)")
    layout = figure.add_gridspec(4, 2, width_ratios=(1, 2), height_ratios=(1, 1, 1, 5))
    _draw_layer(figure.add_subplot(layout[:, 0]), voxels, z=1)

    # Each block is drawn under its cell; in memory the blocks follow each other with no gaps.
    blocks = np.full((voxels.fine**3, voxels.coarse**3), np.nan)
    blocks[:, voxels.boundary] = voxels.fine_blocks.T
    arrays = {
        "coarse_grid": (voxels.coarse_grid[None], voxels.coarse_grid[None], GREY),
        "boundary": (voxels.boundary[None], voxels.boundary[None], SKY),
        "prefix_sum": (voxels.prefix_sum[None], voxels.boundary[None], SKY),
        "fine_blocks\n[prefix_sum]": (blocks, blocks, ORANGE),
    }
    for row, (name, (values, lit, colour)) in enumerate(arrays.items()):
        axes = figure.add_subplot(layout[row, 1])
        _draw_array(axes, values[:, cells], lit[:, cells], colour)
        axes.set_ylabel(name, rotation=0, ha="right", va="center", family="monospace")
    axes.set_xticks(np.arange(len(cells)) + 0.5, map(str, cells))
    axes.set_xlabel("coarse cell (x fastest, then y, then z). Cell 21 is occupied, but holds no surface.")
    return figure


def _draw_layer(axes: Axes, voxels: Voxels, z: int) -> None:
    c, f = voxels.coarse, voxels.fine
    occupied, boundary = (
        flat.reshape(c, c, c)[z].repeat(f, 0).repeat(f, 1) for flat in (voxels.coarse_grid, voxels.boundary)
    )
    kinds = occupied.astype(int) + boundary + (boundary & voxels.to_dense()[:, :, z * f].T)
    edges = np.linspace(0, c, c * f + 1)
    palette = ListedColormap(["white", GREY, SKY, ORANGE])
    axes.pcolormesh(edges, edges, kinds, cmap=palette, vmin=0, vmax=3)
    axes.hlines(range(c + 1), 0, c, "black", linewidth=0.8, clip_on=False)
    axes.vlines(range(c + 1), 0, c, "black", linewidth=0.8, clip_on=False)
    for y, x in np.ndindex(c, c):
        axes.text(x + 0.08, y + 0.08, str((z * c + y) * c + x), weight="bold")
    axes.set(xticks=[], yticks=[], xlabel="x", ylabel="y", frame_on=False, aspect="equal")
    axes.set_title("grey: interior cell\nfine cells: orange set, blue not")


def _draw_array(axes: Axes, values: np.ndarray, lit: np.ndarray, colour: str) -> None:
    palette = ListedColormap(["#F0F0F0", colour])
    axes.pcolormesh(np.ma.masked_invalid(lit), cmap=palette, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for i, j in np.argwhere(~np.isnan(values)):
        axes.text(j + 0.5, i + 0.5, f"{values[i, j]:.0f}", ha="center", va="center", size=8)
    axes.set(xticks=[], yticks=[], frame_on=False, ylim=(len(values), 0))


@styled
def boundary_growth(scaling: pd.DataFrame, title: str) -> Picture:
    counts = scaling.filter(like="boundary_")
    sides = np.array([int(name.removeprefix("boundary_")) for name in counts])
    figure = Picture(5.4, 3.8, note=f"{title}, {len(scaling)} random shapes")
    axes = figure.subplots()
    axes.loglog(sides, sides**3, "--", color="black", linewidth=1, label="all cells, n³")
    axes.fill_between(
        sides, counts.min(), counts.max(), color=ORANGE, alpha=0.25, linewidth=0, label="range over shapes"
    )
    axes.loglog(
        sides, counts.median(), "o-", color=VERMILION, label=f"boundary cells, exponent {scaling.exponent.mean():.2f}"
    )
    axes.set_xticks(sides, map(str, sides))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(xlabel="cells a side, n", ylabel="cells", title="The boundary grows more slowly than the grid")
    axes.legend()
    return figure
