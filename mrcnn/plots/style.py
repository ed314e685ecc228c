"""The look that all figures share."""

import html
import io
import re
from collections import Counter
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# From Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, SKY, ORANGE, VERMILION, GREEN, GREY = "#0072B2", "#56B4E9", "#E69F00", "#D55E00", "#009E73", "#C4C4C4"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10.5,
    "figure.labelsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # class names are text, dollar signs and all
    "pdf.fonttype": 42,
}
_WIDE_FONTS = re.compile(
    "CJK|Han Sans|Sans (SC|TC|JP|KR)|WenQuanYi|YaHei|SimHei|PingFang|Hiragino|Malgun|Fallback|Unicode"
)
P = ParamSpec("P")
R = TypeVar("R")


@cache
def _fonts() -> list[str]:
    """The usual one, and behind it those that are installed for Chinese, Japanese and Korean names."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["sans-serif", *sorted(filter(_WIDE_FONTS.search, installed))[:6]]


def styled(draw: Callable[P, R]) -> Callable[P, R]:
    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> R:
        with matplotlib.rc_context(_STYLE | {"font.family": _fonts()}):
            return draw(*args, **kwargs)

    return in_style


def as_text(name: str) -> str:
    """For plotly, which would read tags and mathematics in it."""
    return html.escape(name).replace("$", "&#36;")


class Picture(Figure):
    """A figure that a notebook shows even though pyplot was never imported."""

    def __init__(self, width: float, height: float, title: str = "", note: str = "") -> None:
        super().__init__((width, height), layout="constrained")
        if title:
            self.suptitle(title)
        if note:
            self.supxlabel(note, color="#555555", wrap=True)

    def _repr_png_(self) -> bytes:
        return to_png(self)

    def __repr__(self) -> str:
        """What each panel draws, in words. It stands in where pictures are not shown, or not compared."""
        panels = Counter(_describe(axes) for axes in self.axes if axes.get_label() != "<colorbar>")
        return f"<Figure: {'; '.join(f'{count} × ({marks})' for marks, count in panels.items()) or 'BLANK'}>"


def _describe(axes: Axes) -> str:
    counts = {
        "images": sum(np.ptp(np.asarray(image.get_array(), float)) > 0 for image in axes.images),
        "lines": sum(np.isfinite(line.get_xydata()).all(1).any() for line in axes.lines),
        "patches": len(axes.patches),
        "collections": len(axes.collections),
    }
    return ", ".join(f"{name}: {count}" for name, count in counts.items() if count) or "BLANK"


@styled
def to_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90)
    return buffer.getvalue()
