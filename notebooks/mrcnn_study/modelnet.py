"""Checking a copy of ModelNet against the official counts."""

from collections import Counter
from collections.abc import Iterable

_MODELNET10 = """bathtub 106 50, bed 515 100, chair 889 100, desk 200 86, dresser 200 86, monitor 465 100,
night_stand 200 86, sofa 680 100, table 392 100, toilet 344 100"""
_MODELNET40_ADDS = """airplane 626 100, bench 173 20, bookshelf 572 100, bottle 335 100, bowl 64 20,
car 197 100, cone 167 20, cup 79 20, curtain 138 20, door 109 20, flower_pot 149 20, glass_box 171 100,
guitar 155 100, keyboard 145 20, lamp 124 20, laptop 149 20, mantel 284 100, person 88 20, piano 231 100,
plant 240 100, radio 104 20, range_hood 115 100, sink 128 20, stairs 124 20, stool 90 20, tent 163 20,
tv_stand 267 100, vase 475 100, wardrobe 87 20, xbox 103 20"""


def _counts(listing: str) -> dict[str, tuple[int, int]]:
    return {name: (int(train), int(test)) for name, train, test in map(str.split, listing.split(","))}


OFFICIAL_COUNTS = {"modelnet10": _counts(_MODELNET10), "modelnet40": _counts(f"{_MODELNET10}, {_MODELNET40_ADDS}")}


def recognise(classes: Iterable[str]) -> str | None:
    """The smallest ModelNet that has all of these classes."""
    names = set(classes)
    return next((name for name, counts in OFFICIAL_COUNTS.items() if names <= set(counts)), None)


def count_shapes(name: str, labels: Iterable[str], is_test: Iterable[bool]) -> list[dict[str, object]]:
    """A row a class: shapes present and, for ModelNet, how many of the official ones are absent."""
    present = Counter(zip(labels, is_test, strict=True))
    official = OFFICIAL_COUNTS.get(name, {})
    rows = []
    for label in sorted({label for label, _ in present} | set(official)):
        train, test = present[label, False], present[label, True]
        full_train, full_test = official.get(label, (train, test))
        rows.append(
            {"class": label, "train": train, "test": test}
            | {"train_absent": full_train - train, "test_absent": full_test - test}
        )
    return rows
