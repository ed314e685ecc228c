"""Finding and reading the label file of each part, the names of the classes, and the split."""

import pickletools
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np

from mrcnn.dataset.layout import split_among
from mrcnn.errors import InputError
from mrcnn.faces.mesh import best_of_each
from mrcnn.faces.part import FacedVoxels, read_part
from mrcnn.shapes.files import FORMATS, ShapeFile, find_files
from mrcnn.shapes.read import is_cad
from mrcnn.shapes.step_text import face_names
from mrcnn.shapes.text import plain_text
from mrcnn.storage import StrPath, reading
from mrcnn.voxels.settings import GridSettings

MOST_CLASSES = 1000
MESH_FORMATS = [ending for ending, (reader, _) in FORMATS.items() if reader not in ("tables", "pcd")]
# By the numbers in MFCAD's .face_truth files. Its authors' viewer lists the names in another order.
MFCAD_CLASSES = [
    *("chamfer", "triangular_passage", "rectangular_passage", "6sides_passage", "triangular_through_slot"),
    *("rectangular_through_slot", "rectangular_through_step", "2sides_through_step", "slanted_through_step"),
    *("triangular_pocket", "rectangular_pocket", "6sides_pocket", "rectangular_blind_slot", "triangular_blind_step"),
    *("rectangular_blind_step", "stock"),
]
_SPLIT_LISTS = {"train_list": "train", "valid_list": "validation", "test_list": "test"}  # as MFCAD's authors have them


@dataclass(frozen=True)
class LabelledFile(ShapeFile):
    labels: ShapeFile | None = None

    def stamp(self) -> list[int]:
        return super().stamp() + (self.labels.stamp() if self.labels else [])


def with_label_files(shapes: dict[str, ShapeFile], files: dict[str, ShapeFile]) -> dict[str, LabelledFile]:
    """A part's labels lie beside it or, as in step/ and seg/, in the one file of its stem and its split."""
    by_stem = defaultdict(list)
    for name in sorted(files, reverse=True):  # .seg before .face_truth
        if files[name].format in ("seg", "face_truth"):
            by_stem[PurePosixPath(name).stem].append(name)
    cad_stems = {name.rpartition(".")[0] for name, file in shapes.items() if is_cad(file)}
    paired, stems = {}, {name.rpartition(".")[0] for name in shapes}
    for name, file in shapes.items():
        stem, namesakes = name.rpartition(".")[0], by_stem[PurePosixPath(name).stem]
        if stem in cad_stems and not is_cad(file):  # a mesh beside its own STEP file is the same part
            continue
        apart = [each for each in namesakes if each.rpartition(".")[0] not in stems and _split(each) == _split(name)]
        found = [each for each in namesakes if each.rpartition(".")[0] == stem] or apart * (len(apart) == 1)
        paired[name] = LabelledFile(file.location, file.member, file.fault, files[found[0]] if found else None)
    return paired


def has_face_labels(root: StrPath) -> bool:
    """Whether any part in a folder or a zip has a label file."""
    files = find_files(root)
    parts = with_label_files({name: file for name, file in files.items() if file.format in MESH_FORMATS}, files)
    return any(part.labels for part in parts.values())


def read_labelled(file: LabelledFile, settings: GridSettings) -> FacedVoxels:
    if file.labels is None:
        raise InputError("has no .seg file beside it")
    with reading(file.labels, "list of labels"):
        labels = _read_numbers(file.labels, file)
    part = read_part(file, settings)
    count, kind = (len(part.voxels.labels), "faces") if is_cad(file) else (part.n_triangles, "triangles")
    if len(labels) != count:
        raise InputError(f"has {count:,} {kind}, but {file.labels} has {len(labels):,} labels")
    if not is_cad(file):  # a patch takes the label of most of its area
        pairs, pair_of = np.unique(part.face_of * MOST_CLASSES + labels[part.mesh.source], return_inverse=True)
        labels = pairs[best_of_each(pairs // MOST_CLASSES, np.bincount(pair_of, part.mesh.areas))] % MOST_CLASSES
    return replace(part.voxels, labels=labels.astype(np.int32))


def class_names(files: dict[str, ShapeFile]) -> list[str] | None:
    """From classes.txt, a name a line."""
    found = [file for name, file in files.items() if PurePosixPath(name).name.lower() == "classes.txt"]
    if not found:
        return MFCAD_CLASSES if any(file.format == "face_truth" for file in files.values()) else None
    listings = set()
    for file in found:
        with reading(file, "list of classes"):
            text = plain_text(file.read()).decode(errors="replace")
            if not all(lines := [line.strip() for line in text.strip().splitlines()]):
                raise InputError(f"line {lines.index('') + 1} is empty; give each class number a line with its name")
            listings.add(tuple(lines))
    if len(listings) > 1:
        raise InputError(f"{' and '.join(map(str, found))} differ; keep one list of classes")
    return list(listings.pop())


def splits_of(names: list[str], files: dict[str, ShapeFile]) -> list[str | None]:
    """Each part's split: by its folders, or else by lists among `files`."""
    listed: dict[str, str] = {}
    for name, file in files.items():
        if split := _SPLIT_LISTS.get(PurePosixPath(name).name):
            with reading(file, "list of parts"):
                listed |= {PureWindowsPath(path).stem: split for path in _pickled(file.read(), ("STRING", "UNICODE"))}
    return [_split(name) or listed.get(PurePosixPath(name).stem) for name in names]


def _split(name: str) -> str | None:
    return split_among(name.split("/")[:-1], name)


def _read_numbers(file: ShapeFile, part: ShapeFile) -> np.ndarray:
    if file.format == "seg":
        numbers = np.array(plain_text(file.read()).replace(b",", b" ").split(), float)
    else:  # indexed by each face's name
        numbers = np.array(_pickled(file.read(), ("INT", "LONG")), float)
        numbers = numbers[[int(name) for name in face_names(part.read())]]
    if len(wrong := numbers[~np.isin(numbers, np.arange(MOST_CLASSES))]):
        raise InputError(f"{wrong[0]:g} is no class number from 0 to {MOST_CLASSES - 1}")
    return numbers.astype(np.int64)


def _pickled(data: bytes, kinds: tuple[str, ...]) -> list[Any]:
    """The items of a pickled list of numbers or of names. Its instructions are read, and never run."""
    items = []
    for instruction, argument, _ in pickletools.genops(data):
        if any(kind in instruction.name for kind in kinds):
            items.append(argument)
        elif not instruction.name.endswith(
            ("PROTO", "FRAME", "LIST", "PUT", "MEMOIZE", "MARK", "APPEND", "APPENDS", "STOP")
        ):
            raise InputError(f"is not a plain list, since it holds the instruction {instruction.name}")
    return items
