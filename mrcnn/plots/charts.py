"""Charts of measured results: Fig. 6, scaling, the confusion matrix and learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from mrcnn.plots.style import BLUE, GREEN, GREY, ORANGE, SKY, VERMILION, Picture, styled
from mrcnn.voxels.grid import representation

_MARKERS = "os^vDP*X"
_LINES = {"dense 8³": (SKY, "--"), "8×4": (ORANGE, "-"), "dense 32³": (BLUE, "--"), "32×4": (VERMILION, "-")}


def draw_accuracy(axes: Axes, sweep: pd.DataFrame) -> None:
    table = sweep.pivot_table("test_accuracy", "representation", "architecture")
    table = table.reindex([name for name in _LINES if name in table.index])
    x, mean, spread = np.arange(len(table)), table.mean(axis=1), table.std(axis=1)
    if spread.notna().any():
        axes.fill_between(x, mean - spread, mean + spread, color=GREY, alpha=0.5, linewidth=0, label="± deviation")
    axes.plot(x, mean, color="black", linewidth=1.2, label="mean")
    for i, name in enumerate(table):
        offset = (i - (table.shape[1] - 1) / 2) * 0.05
        look: dict[str, Any] = {"color": GREEN, "markerfacecolor": "white"} if "avg" in name else {"color": BLUE}
        axes.plot(x + offset, table[name], _MARKERS[i // 2], markersize=5, label=name, **look)
    axes.set_xticks(x, [f"{name}\n{value:.1f}" for name, value in mean.items()])
    axes.set(ylabel="test accuracy (%)", title="(a) Accuracy across architectures", xlim=(-0.4, len(x) - 0.6))
    axes.set_xlabel("representation, and mean accuracy")
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.25 * (high - low), high)
    axes.set_yticks([tick for tick in axes.get_yticks() if axes.get_ylim()[0] <= tick <= min(high, 100)])
    axes.legend(ncols=4, loc="lower right", fontsize=7, columnspacing=0.8, handletextpad=0.4, markerscale=0.8)


def draw_memory(axes: Axes, memory: pd.DataFrame) -> None:
    guessed = memory.how.str.contains("extrapolated")
    mebibytes = memory.peak_bytes / 2**20
    bars = axes.bar(
        list(map(representation, memory.coarse, memory.fine)),
        mebibytes,
        color=np.where(memory.fine > 1, ORANGE, SKY),
        hatch=["//" if flag else "" for flag in guessed],
        edgecolor="#333333",
        linewidth=0.5,
    )
    axes.bar_label(bars, [f"{value:,.0f}" for value in mebibytes], padding=2)
    first = memory.iloc[0]
    axes.set(yscale="log", ylabel=f"peak {first.device[:3]} memory (MiB, log scale)")
    axes.set_ylim(10 ** np.floor(np.log10(mebibytes.min() / 1.5)), mebibytes.max() * 2.5)
    axes.set_title(f"(b) Training memory at batch {first.batch_size}")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.tick_params("x", labelsize=8)
    kinds = [Patch(color=SKY, label="dense grid"), Patch(color=ORANGE, label="MRCNN")]
    kinds += [Patch(facecolor="white", edgecolor="#333333", hatch="///", label="extrapolated")] * int(guessed.any())
    axes.legend(handles=kinds, loc="upper left")


@styled
def figure_6(sweep: pd.DataFrame | None, memory: pd.DataFrame | None, note: str) -> Picture:
    """Either panel, or both side by side."""
    panels = [(draw, table) for draw, table in ((draw_accuracy, sweep), (draw_memory, memory)) if table is not None]
    figure = Picture(5.6 * len(panels), 4.1, note=note)
    for axes, (draw, table) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw(axes, table)
    return figure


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


@styled
def confusion_matrix(labels: np.ndarray, predictions: np.ndarray, classes: Sequence[str], note: str) -> Picture:
    """`predictions` has a row a run, and the rows are pooled."""
    counts = np.zeros((len(classes),) * 2)
    np.add.at(counts, (np.broadcast_to(labels, predictions.shape), predictions), 1)
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    side = 3.4 + 0.26 * len(classes)
    figure = Picture(side, side, "Confusion matrix (% of each true class)", note)
    axes = figure.subplots()
    axes.imshow(shares, "Blues", vmin=0, vmax=100)
    for i, j in np.argwhere(shares > 0.5):
        colour = "white" if shares[i, j] > 55 else "black"
        axes.text(j, i, f"{shares[i, j]:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(len(classes)), classes, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), classes)
    axes.set(xlabel="predicted", ylabel="true")
    return figure


@styled
def learning_curves(records: Mapping[str, Sequence[dict[str, Any]]], note: str) -> Picture:
    """The mean over each representation's runs."""
    figure = Picture(9.5, 3.6, note=note)
    titles = {"loss_curve": "training loss", "val_curve": "validation accuracy, mean per class (%)"}
    for axes, (field, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for name in (name for name in _LINES if name in records):
            curve = np.mean([record[field] for record in records[name]], axis=0)
            axes.plot(np.arange(len(curve)) + 1, curve, _LINES[name][1], color=_LINES[name][0], label=name)
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure
