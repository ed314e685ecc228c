"""The candidates for the `best` recipe. They are scored on validation data only."""

from typing import Any, NamedTuple

from mrcnn.learning.recipe import Recipe


class Candidate(NamedTuple):
    dataset: str
    solid: bool
    seeds: int
    recipe: Recipe


_START = Recipe(selection="all", epochs=40, mirror=True, crop=True, scale=0.25, rotate="none", views=12)


def _furniture(solid: bool = False, seeds: int = 2, **changes: Any) -> Candidate:
    return Candidate("modelnet10", solid, seeds, _START.with_settings(**changes))


CANDIDATES = {
    "surface": _furniture(),
    "solid": _furniture(solid=True),
}
BEST = {"": "surface"}
