"""Pictures of an explanation. Saliency and zones come flat, with a value for each coarse cell."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap

from mrcnn.bits import unpack
from mrcnn.plots.render import FRONT, Levels, fine_layer, render, show
from mrcnn.plots.style import GREY, ORANGE, VERMILION, Picture, as_text, styled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure, Mesh3d

_SCALE = [GREY, ORANGE, VERMILION]
_COLOURS = LinearSegmentedColormap.from_list("saliency", _SCALE)


def _relative(saliency: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """From 0 to 1. The square root lets a feature show beside its one strongest cell."""
    speaks_for = np.where(boundary, saliency, 0).clip(0)
    return np.sqrt(speaks_for / (speaks_for.max() or 1))


def _hottest_point(voxels: Levels, saliency: np.ndarray) -> np.ndarray:
    """A fine cell (x, y, z) of the most salient block: amid its empty cells, so that a cut there opens a hole."""
    cell = np.where(voxels.boundary, saliency, -np.inf).argmax()
    corner, f = np.array(np.unravel_index(cell, (voxels.coarse,) * 3))[::-1] * voxels.fine, voxels.fine
    if f == 1:
        return corner
    empty = np.argwhere(~unpack(voxels.fine_bits[voxels.prefix_sum[cell]], f**3).reshape(f, f, f).T)
    return corner + (empty[np.abs(empty - empty.mean(0)).sum(1).argmin()] if len(empty) else f // 2)


def _draw_section(axes: Axes, voxels: Levels, colours: np.ndarray, y: int) -> None:
    c, f = voxels.coarse, voxels.fine
    image = colours.reshape(c, c, c, 3)[:, y // f].repeat(f, 0).repeat(f, 1)
    image = np.where(fine_layer(voxels, y)[..., None], image, 1)
    axes.imshow(image, origin="lower", interpolation="nearest")
    axes.set(xticks=[], yticks=[], xlabel="x", ylabel="z", frame_on=False, title="section there")


@styled
def plot_saliency(voxels: Levels, saliency: np.ndarray, title: str) -> Picture:
    figure = Picture(12, 3.5, title)
    above, below, opened, section = figure.subplots(1, 4)
    colours = _COLOURS(_relative(saliency, voxels.boundary))[:, :3]
    x, y, _ = _hottest_point(voxels, saliency)
    # The camera stands on the salient side, so that the cut takes away little.
    side_x, side_y = np.where(2 * np.array([x, y]) >= voxels.coarse * voxels.fine, 1, -1)
    view = (side_x * abs(FRONT[0]), side_y * abs(FRONT[1]), FRONT[2])
    show(above, render(voxels, colours, view=view), "from above")
    show(below, render(voxels, colours, view=(-view[0], -view[1], -view[2])), "from below and behind")
    show(opened, render(voxels, colours, view=view, cut=(x, y)), "cut open at the most salient cell")
    _draw_section(section, voxels, colours, y)
    bar = figure.colorbar(ScalarMappable(cmap=_COLOURS), ax=above, location="left", shrink=0.7, label="saliency")
    bar.set_ticks([0, 1], labels=["none", "most"])
    return figure


def _surface(cells: np.ndarray, values: np.ndarray, side: int, origin: np.ndarray, edge: float) -> "Mesh3d":
    """The exposed faces of the cells in a flat mask, each coloured by its cell's value."""
    from plotly.graph_objects import Mesh3d

    shape = (side,) * 3
    mask, corners, owners = cells.reshape(shape).T, [], []
    for axis, far in np.ndindex(3, 2):
        beside = np.roll(np.pad(mask, 1), 1 - 2 * far, axis)[1:-1, 1:-1, 1:-1]
        exposed = np.argwhere(mask & ~beside)
        square = np.roll([[far, 0, 0], [far, 1, 0], [far, 1, 1], [far, 0, 1]], axis, axis=1)
        corners.append(exposed[:, None] + square)
        owners.append(np.ravel_multi_index(exposed.T[::-1], shape))
    points, quads = np.unique(np.concatenate(corners).reshape(-1, 3), axis=0, return_inverse=True)
    i, j, k = quads.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).T.astype(np.int32)
    x, y, z = (origin + points * edge).T
    mesh = Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, flatshading=True, lighting={"facenormalsepsilon": 0})
    intensity = values[np.concatenate(owners).repeat(2)].astype(np.float32)
    return mesh.update(intensity=intensity, intensitymode="cell", colorscale=_SCALE, cmin=0, cmax=1, showscale=False)


def view_saliency(
    voxels: Levels, saliency: np.ndarray, zones: np.ndarray, title: str, origin: np.ndarray, pitch: float
) -> "Figure":
    from plotly.graph_objects import Figure

    values, edge = _relative(saliency, voxels.boundary), pitch * voxels.fine
    part, salient = (_surface(cells, values, voxels.coarse, origin, edge) for cells in (voxels.coarse_grid, zones))
    looks = {"see through": {"opacity": [0.2, 1], "visible": True}, "solid": {"opacity": 1, "visible": [True, False]}}
    buttons = [{"label": name, "method": "restyle", "args": [look]} for name, look in looks.items()]
    return Figure([part.update(opacity=0.2), salient]).update_layout(
        title=as_text(title),
        scene={"aspectmode": "data", "camera": {"eye": {"x": 1.2, "y": -1.9, "z": 1.3}}},
        updatemenus=[{"type": "buttons", "buttons": buttons}],
        template="none",
        height=520,
    )
