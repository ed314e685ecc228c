"""A confusion matrix."""

import numpy as np

from mrcnn.plots.style import Picture, styled


@styled
def plot_confusion(
    counts: np.ndarray, classes: list[str], title: str, note: str = "", in_per_cent: bool = False
) -> Picture:
    """The colour is the share of each true class, which has a row."""
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    side = 3.4 + 0.26 * len(classes)
    figure = Picture(side, side, title, note)
    axes = figure.subplots()
    axes.imshow(shares, "Blues", vmin=0, vmax=100)
    numbers = shares if in_per_cent else counts
    for i, j in np.argwhere(numbers > 0.5):
        colour = "white" if shares[i, j] > 55 else "black"
        axes.text(j, i, f"{numbers[i, j]:.0f}", ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(len(classes)), classes, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), classes)
    axes.set(xlabel="predicted", ylabel="true")
    return figure
