"""Built-in synthetic machined parts: blocks with holes, slots and pockets at two scales."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mapbox_earcut import triangulate_float64

from mrcnn.errors import require_integer
from mrcnn.shapes.read import Shape
from mrcnn.storage import StrPath, write_text

# Ranges of half-length, half-width and depth, with the block's length as 1. Small features are
# about one cell of an 8³ grid across.
FEATURES = {
    "large_hole": ((0.17, 0.24), None, None),
    "large_pocket": ((0.22, 0.32), (0.16, 0.24), (0.18, 0.26)),
    "large_slot": ((0.3, 0.4), (0.08, 0.12), None),
    "small_holes": ((0.04, 0.055), None, None),
    "small_pockets": ((0.06, 0.09), (0.06, 0.09), (0.05, 0.09)),
    "small_slots": ((0.13, 0.17), (0.028, 0.04), None),
}
Makers = dict[str, Callable[[np.random.Generator], Shape]]
SEGMENTS = 24
CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


class Cut(NamedTuple):
    outline: np.ndarray  # (n, 2), anticlockwise
    floor: float  # its height; 0 goes through


def write_parts(folder: StrPath, train: int = 40, test: int = 10, seed: int = 0, classes: Makers | None = None) -> Path:
    """Write `<class>/<train|test>/*.off`, so many of each class. The same seed gives the same files.

    `classes` replaces the six built-in ones, each with a function that draws a part of length 1.
    """
    classes = classes or {name: partial(make_part, name) for name in FEATURES}
    require_integer("train", train)
    require_integer("test", test, 0)
    for label, (name, make) in enumerate(classes.items()):
        for number in range(train + test):
            vertices, faces = make(np.random.default_rng([seed, label, number]))
            rows = [f"{x:.3f} {y:.3f} {z:.3f}" for x, y, z in 100 * vertices]
            rows += [f"3 {a} {b} {c}" for a, b, c in faces]
            text = f"OFF\n# synthetic part\n{len(vertices)} {len(faces)} 0\n" + "\n".join(rows) + "\n"
            path = Path(folder, name, "train" if number < train else "test", f"{name}_{number:04}.off")
            if not path.exists() or path.read_text() != text:  # untouched files keep their voxel store
                write_text(path, text)
    return Path(folder)


def make_part(name: str, rng: np.random.Generator) -> Shape:
    """A closed mesh of a block with one large feature, or with two to four small ones."""
    half, height = np.array([0.5, rng.uniform(0.36, 0.5)]), rng.uniform(0.34, 0.5)
    if name.startswith("large"):
        bays, bay = np.zeros((1, 2)), half
    else:
        bays, bay = rng.permutation(CORNERS)[: rng.integers(2, 5)] * half / 2, half / 2
    cuts = []
    for centre in bays:
        length, width, depth = (rng.uniform(*span) if span else 0.0 for span in FEATURES[name])
        width = width or length
        outline = CORNERS * [length, width] if depth else rounded(length, width)
        position = centre + rng.uniform(-1, 1, 2) * (bay - [length, width] - 0.04)
        cuts.append(Cut(outline + position, height - depth if depth else 0.0))
    return machine(CORNERS * half, height, cuts)


def machine(outline: np.ndarray, height: float, cuts: list[Cut]) -> Shape:
    """Extrude an outline, less cuts from its top that touch neither it nor each other."""
    triangles = [
        _face([outline, *(cut.outline for cut in cuts)], height),
        _face([outline, *(cut.outline for cut in cuts if not cut.floor)], 0)[:, ::-1],
        _walls(outline, 0, height),
        *(_walls(cut.outline[::-1], cut.floor, height) for cut in cuts),
        *(_face([cut.outline], cut.floor) for cut in cuts if cut.floor),
    ]
    vertices, faces = np.unique(np.concatenate(triangles).reshape(-1, 3), axis=0, return_inverse=True)
    return Shape(vertices, faces.reshape(-1, 3))


def rounded(length: float, width: float) -> np.ndarray:
    """Two half circles: a hole, or a slot if it is longer than wide."""
    angles = (np.arange(SEGMENTS) + 0.5) * 2 * np.pi / SEGMENTS
    x, y = np.cos(angles), np.sin(angles)
    return np.stack([width * x + np.sign(x) * (length - width), width * y], 1)


def _lift(points: np.ndarray, z: float) -> np.ndarray:
    return np.column_stack([points, np.full(len(points), z)])


def _face(rings: list[np.ndarray], z: float) -> np.ndarray:
    """Triangles facing up, covering the first ring less the others."""
    points, ends = np.concatenate(rings), np.cumsum([len(ring) for ring in rings], dtype=np.uint32)
    return _lift(points, z)[triangulate_float64(points, ends).reshape(-1, 3)]


def _walls(ring: np.ndarray, low: float, high: float) -> np.ndarray:
    following = np.roll(ring, -1, axis=0)
    a, b, c, d = _lift(ring, low), _lift(following, low), _lift(following, high), _lift(ring, high)
    return np.concatenate([np.stack([a, b, c], 1), np.stack([a, c, d], 1)])
