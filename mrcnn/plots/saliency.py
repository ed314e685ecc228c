"""Pictures of salient zones and of embeddings."""

import html
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb

from mrcnn.dataset.store import VoxelDataset
from mrcnn.explanation import Explanation
from mrcnn.plots.grids import two_tone
from mrcnn.plots.render import BACK, FRONT, render, show
from mrcnn.plots.style import GREY, VERMILION, Picture, styled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Snapshots = Mapping[str, Sequence[dict[str, Any]]]  # by epoch, then by example: cells and their η
_UNDERNEATH = (BACK[0], BACK[1], -BACK[2])


def _relative_saliency(explanation: Explanation) -> np.ndarray:
    """Flat, and from 0 to 1 over the boundary cells."""
    flat = explanation.saliency.T.ravel()
    on_surface = flat[explanation.voxels.boundary]
    return ((flat - on_surface.min()) / (np.ptp(on_surface) or 1)).clip(0, 1)


@styled
def plot_explanation(explanation: Explanation) -> Picture:
    figure = Picture(11, 3.2, f"{explanation.label} (probability {explanation.probability:.2f})")
    panels = iter(figure.subplots(1, 4))
    colourings = {
        "saliency": colormaps["viridis"](_relative_saliency(explanation))[:, :3],
        "salient zones": two_tone(explanation.zones.T.ravel(), VERMILION),
    }
    for name, colours in colourings.items():
        for side, view in (("front", FRONT), ("back", BACK)):
            show(next(panels), render(explanation.voxels, colours, view=view), f"{name}, {side}")
    bar = figure.colorbar(ScalarMappable(cmap="viridis"), ax=figure.axes[0], location="left", shrink=0.7)
    bar.set_ticks([0, 1], labels=["least", "most"])
    return figure


def view_explanation(explanation: Explanation) -> "Figure":
    """The exposed faces of the coarse cells as a mesh, coloured by saliency or by selection."""
    from plotly.graph_objects import Figure, Mesh3d

    voxels = explanation.voxels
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
    x, y, z = (voxels.origin + points * voxels.pitch * voxels.fine).T
    owner = np.concatenate(owners).repeat(2)
    saliency, selected = _relative_saliency(explanation)[owner], explanation.zones.T.ravel()[owner]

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
        title=f"{html.escape(explanation.label).replace('$', '&#36;')} (probability {explanation.probability:.2f})",
        scene={"aspectmode": "data", "camera": {"eye": {"x": 1.2, "y": -1.9, "z": 1.3}}},
        updatemenus=[{"type": "buttons", "buttons": buttons}],
        template="none",
        height=520,
    )


@styled
def figure_7(examples: VoxelDataset, runs: Mapping[str, Snapshots], epochs: Sequence[int], note: str) -> Picture:
    """η in the refined cells, for each way of selecting them and at two epochs."""
    columns = [(name, epoch) for name in runs for epoch in epochs]
    shown = range(len(examples))[1 :: max(1, len(examples) // 3)]
    figure = Picture(
        2.4 * len(columns) + 0.6, 2.3 * len(shown) + 1.2, "Embeddings of the refined cells (grey: not refined)", note
    )
    panels = figure.subplots(len(shown), len(columns), squeeze=False)
    for number, name in enumerate(runs):  # a scale for each run, since η means nothing across runs
        values = np.concatenate([runs[name][str(epoch)][i]["eta"] for epoch in epochs for i in shown])
        scale = ScalarMappable(Normalize(*np.percentile(values, [1, 99])), "plasma")
        own = panels[:, number * len(epochs) : (number + 1) * len(epochs)]
        for (row, column), axes in np.ndenumerate(own):
            voxels, found = examples[shown[row]][0], runs[name][str(epochs[column])][shown[row]]
            colours = np.tile(to_rgb(GREY), (voxels.coarse**3, 1))
            colours[found["cells"]] = scale.to_rgba(np.array(found["eta"]))[:, :3]
            show(axes, render(voxels, colours, "coarse"), "" if row else f"{name}, epoch {epochs[column]}")
        figure.colorbar(scale, ax=own, location="bottom", shrink=0.6, label=f"η, {name}")
    return figure


@styled
def salient_zones(examples: VoxelDataset, found: Sequence[dict[str, Any]], note: str) -> Picture:
    """The cells that Grad-CAM selects at the end of training, from opposite corners."""
    figure = Picture(2 * len(examples), 4.9, "Salient zones (orange), from above and from the opposite corner", note)
    for i, column in enumerate(figure.subplots(2, len(examples), squeeze=False).T):
        voxels, label = examples[i]
        colours = two_tone(np.isin(np.arange(voxels.coarse**3), found[i]["cells"]), VERMILION)
        show(column[0], render(voxels, colours), examples.classes[label])
        show(column[1], render(voxels, colours, view=_UNDERNEATH))
    return figure
