"""Getting ModelNet, and checking a copy of it against the official counts."""

import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_cache_path

from mrcnn.errors import InputError

URLS = {
    "modelnet10": "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
    "modelnet40": "http://modelnet.cs.princeton.edu/ModelNet40.zip",
}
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


def download(name: str) -> Path:
    """The zip, fetched once into the user's cache. Its authors publish no checksum."""
    import pooch

    if name not in URLS:
        raise InputError(f"{name} cannot be downloaded; pass its folder or zip as data")
    advice = "Pass a local folder or zip instead: --data PATH, or -p data PATH with papermill."
    try:
        path = Path(pooch.retrieve(URLS[name], None, f"{name}.zip", user_cache_path("mrcnn"), progressbar=True))
    except OSError as error:
        raise InputError(f"could not download {URLS[name]} ({type(error).__name__}). {advice}") from None
    if not zipfile.is_zipfile(path):
        path.unlink()
        raise InputError(f"{URLS[name]} did not give a whole zip. {advice}")
    return path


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
