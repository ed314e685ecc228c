"""Bootstrap intervals. Every condition sees the same resampled test shapes, so differences are paired."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

DRAWS = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: np.ndarray | pd.Series) -> "Estimate":
        """From a statistic on the real sample (first) and on each resample: a 95 % interval."""
        values = np.asarray(draws)
        return cls(float(values[0]), *map(float, np.percentile(values[1:], [2.5, 97.5])))


@lru_cache(maxsize=2)
def resampling_weights(count: int) -> np.ndarray:
    """(1 + DRAWS, count): how often each item is drawn. The first row is the sample itself."""
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    return np.vstack([np.ones(count), drawn])


def accuracy_draws(correct: np.ndarray, seed: int = 0) -> np.ndarray:
    """Mean accuracy of (runs, shapes) hits, with shapes and runs both resampled."""
    runs, shapes = correct.shape
    by_run = resampling_weights(shapes) @ correct.T * 100 / shapes
    picks = np.random.default_rng(seed).integers(runs, size=by_run.shape)
    picks[0] = np.arange(runs)
    return np.take_along_axis(by_run, picks, 1).mean(1)
