"""How a classifier does on labelled parts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from mrcnn.drawn import Drawn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED_AT_MOST = 50


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Drawn):
    parts: pd.DataFrame  # a row each: path, truth, label, probability, unfamiliar

    @property
    def accuracy(self) -> float:
        """In per cent."""
        return float(100 * (self.parts.label == self.parts.truth).mean())

    @property
    def per_class(self) -> pd.DataFrame:
        right = (self.parts.label == self.parts.truth).groupby(self.parts.truth.rename("class"))
        return pd.DataFrame({"parts": right.size(), "right": right.sum(), "accuracy": 100 * right.mean()})

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts, with a row for each true class and a column for each predicted one."""
        names = sorted({*self.parts.truth, *self.parts.label})
        return pd.crosstab(self.parts.truth, self.parts.label).reindex(index=names, columns=names, fill_value=0)

    @property
    def wrong(self) -> pd.DataFrame:
        """The parts that it gets wrong, the surest first: those are the likeliest to be mislabelled."""
        wrong = self.parts[self.parts.label != self.parts.truth]
        return wrong.sort_values("probability", ascending=False, ignore_index=True)

    @property
    def title(self) -> str:
        return f"{self.accuracy:.1f} % of {len(self.parts):,} parts are right"

    def plot(self) -> "Figure":
        """The confusion matrix."""
        from mrcnn.plots.confusion import plot_confusion

        return plot_confusion(self.confusion.to_numpy(), list(self.confusion), self.title)

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(self.plot(), self.per_class.round(1), *([self.wrong.round(2)] if len(self.wrong) else []))

    def __repr__(self) -> str:
        return f"{self.title}\n\n{self.report}"

    @property
    def report(self) -> str:
        lines = [self.per_class.round(1).to_string()]
        if len(wrong := self.wrong):
            lines += ["", "Wrong:", wrong.head(LISTED_AT_MOST).round(2).to_string(index=False)]
        return "\n".join(lines + [f"and {len(wrong) - LISTED_AT_MOST:,} more"] * (len(wrong) > LISTED_AT_MOST))
