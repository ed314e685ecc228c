"""The candidates that were compared on validation data, and the ones that won."""

from typing import Any, NamedTuple

from mrcnn.learning.recipe import RECIPES, Architecture, Recipe


class Candidate(NamedTuple):
    dataset: str
    solid: bool
    seeds: int
    recipe: Recipe


_START = Recipe(selection="all", epochs=40, mirror=True, crop=True, scale=0.25, rotate="none", views=12)
_DEEP = Architecture((32, 64, 128, 192), convolutions=2, hidden=256, fine_width=32, channels=4)


def _furniture(solid: bool = False, seeds: int = 2, **changes: Any) -> Candidate:
    return Candidate("modelnet10", solid, seeds, _START.with_settings(**changes))


def _features(**changes: Any) -> Candidate:
    """These parts fill the grid, so they are turned and not scaled or shifted."""
    start = _START.with_settings(epochs=12, batch_size=128, rotate="quarter", scale=0, shift=0)
    return Candidate("featurenet", True, 1, start.with_settings(**changes))


def _paper(**changes: Any) -> Candidate:
    return Candidate("modelnet10", True, 3, RECIPES["paper"].with_settings(architecture="wide-avg", **changes))


CANDIDATES = {
    "surface": _furniture(),
    "solid": _furniture(solid=True),
    "no-scaling": _furniture(scale=0),
    "no-cropping": _furniture(crop=False),
    "erasing": _furniture(erase=0.5),
    "four-channels": _furniture(architecture=Architecture(channels=4)),
    "sgd": _furniture(optimizer="sgd"),
    "unbalanced": _furniture(balance=False),
    "longer": _furniture(seeds=1, epochs=100),
    "deep": _furniture(seeds=1, architecture=_DEEP),
    "deep-long": _furniture(seeds=1, architecture=_DEEP, balance=False, erase=0.5, epochs=80),
    "paper-wider-shift": _paper(balance=False, crop=True, shift=1 / 8, epochs=40),
    "features-base": _features(),
    "features-deep": _features(architecture=_DEEP),
    "features-upright": _features(architecture=_DEEP, rotate="none"),
}
BEST = {"modelnet10": "deep-long", "modelnet40": "deep-long", "featurenet": "features-upright"}
BEST_FOR_OTHER_DATA = "no-cropping"
# `mrcnn.pretrained()`: the default architecture and one view, so that it is small and quick.
SHIPPED = _furniture(balance=False, epochs=60, views=1)
