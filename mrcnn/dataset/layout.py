"""Reading classes and splits from folder names, and making a split where none is given."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mrcnn.errors import InputError

_IS_TEST = {
    **dict.fromkeys(["train", "training", "val", "valid", "validation"], False),
    **dict.fromkeys(["test", "testing"], True),
}
_LAYOUTS = "<class>/<files>, <class>/<train|test>/<files> or <train|test>/<class>/<files>"


def read_layout(names: Sequence[str], entries: Sequence[str]) -> dict[str, tuple[str, bool | None]]:
    """Each file's class, and whether it is a test file (None without a split).

    `entries` also lists the folders, so that an empty class is noticed.
    """
    wrapper = _wrapper(names)
    places = {name: _place(name.removeprefix(wrapper)) for name in names}
    loose = [name for name in names if not places[name][0]]
    if len(loose) == len(names):
        raise InputError(f"found a single class; put each of two or more in a folder: {_LAYOUTS}")
    if loose:
        raise InputError(f"{loose[0]} is in no class folder; move it into one: {_LAYOUTS}")
    classes = {label for label, _ in places.values()}
    folders = {_place(entry.removeprefix(wrapper))[0] for entry in entries if entry.startswith(wrapper)}
    if empty := sorted(folders - classes - {""}):
        raise InputError(f"class {empty[0]!r} is empty; add shapes to it or remove its folder")
    if not any(is_test for _, is_test in places.values()):
        return {name: (label, None) for name, (label, _) in places.items()}
    if unplaced := [name for name in names if places[name][1] is None]:
        raise InputError(f"{unplaced[0]} is in neither train nor test; move it into one of them")
    return places


def check_classes(labels: Sequence[str], is_test: Sequence[bool | None]) -> None:
    counts = Counter(labels)
    if len(counts) < 2:
        raise InputError(f"found a single class; put each of two or more in a folder: {_LAYOUTS}")
    trained = {label for label, test in zip(labels, is_test, strict=True) if not test}
    for label, count in counts.items():
        if count < 2:
            raise InputError(f"class {label!r} has one file; add more (20 do well) or remove it")
        if label not in trained:
            raise InputError(f"class {label!r} has only test files; add training files or remove it")


def hold_out(
    names: Sequence[str],
    labels: Sequence[Hashable],
    identities: Sequence[Hashable],
    share: float,
    seed: int,
    most: float = math.inf,
) -> np.ndarray:
    """Mark about `share` of each class, or `most`. Shapes of one identity stay together, and some stay behind."""
    groups = defaultdict(list)
    for i in sorted(
        range(len(names)), key=lambda i: hashlib.sha256(f"{seed}/{names[i]}".encode(errors="replace")).digest()
    ):
        groups[identities[i]].append(i)
    total, held = Counter(labels), np.zeros(len(names), bool)
    taken: Counter[Hashable] = Counter()
    for members in groups.values():
        adding = Counter(labels[i] for i in members)
        wanted = all(taken[label] < min(max(1, round(share * total[label])), most) for label in adding)
        if wanted and all(taken[label] + n <= total[label] / 2 for label, n in adding.items()):
            held[members] = True
            taken += adding
    return held


def _wrapper(names: Sequence[str]) -> str:
    """The leading folders that all files share, as in a zip of one folder."""
    first, last = min(names).split("/")[:-1], max(names).split("/")[:-1]
    shared = ""
    for a, b in zip(first, last, strict=False):
        if a != b:
            break
        shared += f"{a}/"
    return shared


def _place(name: str) -> tuple[str, bool | None]:
    folders = name.split("/")[:-1][:2]
    label = next((folder for folder in folders if folder.lower() not in _IS_TEST), "")
    return label, next((_IS_TEST[f.lower()] for f in folders if f.lower() in _IS_TEST), None)
