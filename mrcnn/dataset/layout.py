"""Reading classes and splits from folder names, and making a split where none is given."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mrcnn.errors import InputError
from mrcnn.voxels.groups import connected

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_LAYOUTS = "<class>/<files>, <class>/<train|test>/<files> or <train|test>/<class>/<files>"


def read_layout(names: Sequence[str], entries: Sequence[str]) -> dict[str, tuple[str, bool | None]]:
    """Each file's class, and whether it is a test file (None without a split).

    `entries` also lists the folders, so that an empty class is noticed.
    """
    wrapper = _wrapper(names)
    paths = {name: name.removeprefix(wrapper).split("/")[:-1] for name in names}
    on_top = _splits_on_top(list(paths.values()))
    places = {name: _place(name, folders, on_top) for name, folders in paths.items()}
    classes, splits = (set(column) for column in zip(*places.values(), strict=True))
    if classes == {""}:
        raise InputError(f"found a single class; put each of two or more in a folder: {_LAYOUTS}")
    if loose := [name for name in names if not places[name][0]]:
        raise InputError(f"{loose[0]} is in no class folder; move it into one: {_LAYOUTS}")
    folders = [entry.removeprefix(wrapper).split("/")[:-1][:2] for entry in entries if entry.startswith(wrapper)]
    if empty := sorted({_class_of(path, on_top) for path in folders} - classes - {""}):
        raise InputError(f"class {empty[0]!r} is empty; add shapes to it or remove its folder")
    # With no test folder, what the user has set aside for validation is what the model is scored on.
    tested = "test" if "test" in splits else "validation" if splits >= {"train", "validation"} else None
    if tested is None:
        return {name: (label, None) for name, (label, _) in places.items()}
    if unplaced := [name for name in names if places[name][1] is None]:
        raise InputError(f"{unplaced[0]} is in neither train nor {tested}; move it into one of them")
    return {name: (label, split == tested) for name, (label, split) in places.items()}


def classes_of(names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Each file's class, where the files may also be all of one of the `known` classes."""
    if shared := [folder for folder in _wrapper(names).split("/") if folder in known]:
        return dict.fromkeys(names, shared[-1])
    return {name: label for name, (label, _) in read_layout(names, []).items()}


def is_for_validation(name: str, label: str) -> bool:
    """Whether a file of this class lies in a folder such as val/."""
    folders = name.split("/")[:-1]
    return sum(_SPLITS.get(folder.lower()) == "validation" for folder in folders) > (
        _SPLITS.get(label.lower()) == "validation"
    )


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


def twins(names: Sequence[str], digests: Sequence[int]) -> list[int]:
    """A number that files share if they are one part: by their grid, or as X.step and X.stl are."""
    stems, endings = zip(*(name.lower().rpartition(".")[::2] for name in names), strict=True)
    formats = Counter(stem for stem, _ in set(zip(stems, endings, strict=True)))
    by_name = np.unique([stem if formats[stem] > 1 else str(i) for i, stem in enumerate(stems)], return_inverse=True)[1]
    by_grid = np.unique(digests, return_inverse=True)[1]
    return connected(np.column_stack([by_name, len(names) + by_grid]), 2 * len(names))[by_name].tolist()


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


def _splits_on_top(paths: Sequence[list[str]]) -> set[str]:
    """The top folders that are splits. `valid` beside `invalid`, or `train` beside `bus`, is a class."""
    tops = {path[0] for path in paths if path}
    named = {top for top in tops if top.lower() in _SPLITS}
    within = {path[1] for path in paths if len(path) > 1 and path[0] in named and path[1].lower() not in _SPLITS}
    return named if named == tops or (within and len(named) > 1) or within & tops else set()


def _class_of(folders: list[str], on_top: set[str]) -> str:
    depth = int(bool(folders) and folders[0] in on_top)
    return folders[depth] if depth < len(folders) else ""


def _place(name: str, folders: list[str], on_top: set[str]) -> tuple[str, str | None]:
    """A file's class, and the split that any other of its folders names."""
    label = _class_of(folders, on_top)
    others = [folder for folder in folders if folder != label] + [label] * (folders.count(label) - 1)
    return label, split_among(others, name)


def split_among(folders: list[str], name: str) -> str | None:
    """Train, validation or test, if any of these folders of a file is called so."""
    splits = {_SPLITS[folder.lower()] for folder in folders if folder.lower() in _SPLITS}
    if "test" in splits and len(splits) > 1:
        raise InputError(f"{name} is in both {' and '.join(sorted(splits))}; move it into one of them")
    return max(splits, default=None)  # validation, if that lies within train
