"""A contact sheet of parts."""

import math
from collections.abc import Sequence

from mrcnn.plots.render import Levels, render, show
from mrcnn.plots.style import ORANGE, SKY, Picture, styled

COLUMNS = 6


@styled
def plot_sheet(grids: Sequence[Levels], titles: Sequence[str]) -> Picture:
    """The first has a colour of its own."""
    rows, columns = math.ceil(len(grids) / COLUMNS), min(len(grids), COLUMNS)
    figure = Picture(2.1 * columns, 2.6 * rows)
    for i, (voxels, title) in enumerate(zip(grids, titles, strict=True)):
        shortened = title if len(title) < 40 else f"…{title[-36:]}"
        show(figure.add_subplot(rows, columns, i + 1), render(voxels, SKY if i else ORANGE, pixels=260), shortened)
    return figure
