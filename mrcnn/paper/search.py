"""The candidates for the `best` recipe. They are scored on validation data only."""

from typing import Any, NamedTuple

from mrcnn.learning.recipe import Architecture, Recipe


class Candidate(NamedTuple):
    dataset: str
    solid: bool
    seeds: int
    recipe: Recipe


_START = Recipe(selection="all", epochs=40, mirror=True, crop=True, scale=0.25, rotate="none", views=12)


def _furniture(solid: bool = False, seeds: int = 2, **changes: Any) -> Candidate:
    return Candidate("modelnet10", solid, seeds, _START.with_settings(**changes))


def _features(seeds: int = 1, **changes: Any) -> Candidate:
    """These parts fill the grid and lie on any side, so they are turned and not scaled or shifted."""
    start = _START.with_settings(epochs=12, batch_size=128, rotate="quarter", scale=0, shift=0)
    return Candidate("featurenet", True, seeds, start.with_settings(**changes))


_DEEP = Architecture((32, 64, 128, 192), convolutions=2, hidden=256, fine_width=32, channels=4)

CANDIDATES = {
    "surface": _furniture(),
    "solid": _furniture(solid=True),
    "no-scaling": _furniture(scale=0),
    "no-cropping": _furniture(crop=False),
    "erasing": _furniture(erase=0.5),
    "four-channels": _furniture(architecture=Architecture(channels=4)),
    "sgd": _furniture(optimizer="sgd"),
    "unbalanced": _furniture(balance=False),
    "longer": _furniture(epochs=100),
    "deep": _furniture(architecture=_DEEP),
    "features-base": _features(),
    "features-deep": _features(architecture=_DEEP),
}
BEST = {"": "surface"}
