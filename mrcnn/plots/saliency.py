"""Pictures of an explanation. Saliency and zones come flat, with a value for each coarse cell."""

import html
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable

from mrcnn.plots.render import BACK, FRONT, Levels, render, show, two_tone
from mrcnn.plots.style import GREY, VERMILION, Picture, styled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def _relative(saliency: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """From 0 to 1 over the boundary cells."""
    on_surface = saliency[boundary]
    return ((saliency - on_surface.min()) / (np.ptp(on_surface) or 1)).clip(0, 1)


@styled
def plot_saliency(voxels: Levels, saliency: np.ndarray, zones: np.ndarray, title: str) -> Picture:
    figure = Picture(11, 3.2, title)
    panels = iter(figure.subplots(1, 4))
    colourings = {
        "saliency": colormaps["viridis"](_relative(saliency, voxels.boundary))[:, :3],
        "salient zones": two_tone(zones, VERMILION),
    }
    for name, colours in colourings.items():
        for side, view in (("front", FRONT), ("back", BACK)):
            show(next(panels), render(voxels, colours, view=view), f"{name}, {side}")
    bar = figure.colorbar(ScalarMappable(cmap="viridis"), ax=figure.axes[0], location="left", shrink=0.7)
    bar.set_ticks([0, 1], labels=["least", "most"])
    return figure


def view_saliency(
    voxels: Levels, saliency: np.ndarray, zones: np.ndarray, title: str, origin: np.ndarray, pitch: float
) -> "Figure":
    """The exposed faces of the coarse cells as a mesh, coloured by saliency or by selection."""
    from plotly.graph_objects import Figure, Mesh3d

    shape = (voxels.coarse,) * 3
    occupied, corners, owners = voxels.coarse_grid.reshape(shape).T, [], []
    for axis, far in np.ndindex(3, 2):
        beside = np.roll(np.pad(occupied, 1), 1 - 2 * far, axis)[1:-1, 1:-1, 1:-1]
        cells = np.argwhere(occupied & ~beside)
        square = np.roll([[far, 0, 0], [far, 1, 0], [far, 1, 1], [far, 0, 1]], axis, axis=1)
        corners.append(cells[:, None] + square)
        owners.append(np.ravel_multi_index(cells.T[::-1], shape))
    points, quads = np.unique(np.concatenate(corners).reshape(-1, 3), axis=0, return_inverse=True)
    i, j, k = quads.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).T.astype(np.int32)
    x, y, z = (origin + points * pitch * voxels.fine).T
    owner = np.concatenate(owners).repeat(2)
    saliency, selected = _relative(saliency, voxels.boundary)[owner], zones[owner]

    mesh = Mesh3d(x=x, y=y, z=z, i=i, j=j, k=k, intensitymode="cell", flatshading=True, cmin=0, cmax=1)
    modes = {
        "saliency": {"intensity": saliency.round(2).tolist(), "colorscale": "Viridis", "showscale": True},
        "salient zones": {
            "intensity": (selected * 1).tolist(),
            "colorscale": [[0, GREY], [1, VERMILION]],
            "showscale": False,
        },
    }
    buttons = [
        {"label": name, "method": "restyle", "args": [{key: [value] for key, value in mode.items()}]}
        for name, mode in modes.items()
    ]
    return Figure(mesh.update(modes["saliency"], lighting={"facenormalsepsilon": 0})).update_layout(
        title=html.escape(title).replace("$", "&#36;"),
        scene={"aspectmode": "data", "camera": {"eye": {"x": 1.2, "y": -1.9, "z": 1.3}}},
        updatemenus=[{"type": "buttons", "buttons": buttons}],
        template="none",
        height=520,
    )
