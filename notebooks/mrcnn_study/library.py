"""Generated families of catalogue parts in millimetres, each drawn with a function from a range to a number in it."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from manifold3d import Manifold

from mrcnn.storage import write_text

Uniform = Callable[[float, float], float]
Family = Callable[[Uniform], Manifold]


def _rod(diameter: float, length: float, z: float = 0, sides: int = 32, top: float | None = None) -> Manifold:
    return Manifold.cylinder(length, diameter / 2, (top or diameter) / 2, sides).translate((0, 0, z))


def washer(uniform: Uniform, thread: float | None = None) -> Manifold:
    d = (thread or uniform(4, 12)) * uniform(0.97, 1.03)
    return _rod(d * uniform(1.9, 2.3), d * uniform(0.15, 0.22)) - _rod(1.07 * d, 99, -1)


def nut(uniform: Uniform) -> Manifold:
    d = uniform(4, 12)
    return _rod(d * uniform(1.75, 2), d * uniform(0.6, 1), sides=6) - _rod(d, 99, -1)


def hex_bolt(uniform: Uniform) -> Manifold:
    d = uniform(4, 12)
    return _rod(d, d * uniform(2, 7)) + _rod(d * uniform(1.75, 2), 0.65 * d, -0.65 * d, sides=6)


def socket_screw(uniform: Uniform) -> Manifold:
    d = uniform(4, 12)
    return _rod(d, d * uniform(2, 7)) + _rod(d * uniform(1.5, 1.7), d, -d) - _rod(0.9 * d, d, -1.4 * d, sides=6)


def bracket(uniform: Uniform, gauge: float | None = None) -> Manifold:
    length, width, height, wall = uniform(30, 80), uniform(20, 50), uniform(25, 70), gauge or uniform(2, 5)
    angle = Manifold.cube((length, width, wall)) + Manifold.cube((wall, width, height))
    return angle - _rod(uniform(4, 9), 99, -1).translate((0.7 * length, width / 2, 0))


def plate(uniform: Uniform, hole: str) -> Manifold:
    """100 mm long, with "no" hole, or a "blind" or a "through" one of about 6 mm."""
    width, height = uniform(50, 90), uniform(10, 30)
    bottom = {"no": 2 * height, "blind": height / 2, "through": -1}[hole]
    drill = _rod(uniform(4.8, 7.2), 99, bottom).translate((uniform(20, 80), width * uniform(0.3, 0.7), 0))
    return Manifold.cube((100, width, height)) - drill


def rivet(uniform: Uniform) -> Manifold:
    d = uniform(3, 10)
    return _rod(d, d * uniform(2, 6)) + Manifold.sphere(d * uniform(0.8, 1), 32).trim_by_plane((0, 0, -1), 0)


def countersunk_screw(uniform: Uniform) -> Manifold:
    d = uniform(4, 12)
    return _rod(d, d * uniform(2, 7)) + _rod(2 * d, d / 2, -d / 2, top=d)


def bush(uniform: Uniform) -> Manifold:
    d = uniform(6, 20)
    return _rod(d * uniform(1.2, 1.5), d * uniform(1.2, 3)) - _rod(d, 99, -1)


def profile(uniform: Uniform, section: str) -> Manifold:
    """Rolled steel, about 3 m long."""
    width, height, length = uniform(40, 100), uniform(60, 140), uniform(2500, 3500)
    wall = width * uniform(0.07, 0.14)
    bottom, side = Manifold.cube((length, width, wall)), Manifold.cube((length, wall, height))
    top, web = bottom.translate((0, 0, height - wall)), side.translate((0, (width - wall) / 2, 0))
    walls = {"I": [bottom, top, web], "U": [bottom, top, side], "L": [bottom, side], "T": [top, web]}
    return sum(walls.get(section, [bottom, top, side, side.translate((0, width - wall, 0))]), Manifold())


FASTENERS = {family.__name__: family for family in (washer, nut, hex_bolt, socket_screw, bracket)}
STRANGERS = {family.__name__: family for family in (rivet, countersunk_screw, bush)}
WASHERS = {f"M{thread}": partial(washer, thread=thread) for thread in (4, 5, 10)}
GAUGES = {f"{gauge} mm": partial(bracket, gauge=gauge) for gauge in (2.0, 2.5, 3.0)}
PLATES = {f"{hole} hole": partial(plate, hole=hole) for hole in ("no", "blind", "through")}
PROFILES = {section: partial(profile, section=section) for section in ("I", "U", "L", "T", "box")}


def as_mesh(solid: Manifold) -> trimesh.Trimesh:
    mesh = solid.to_mesh()
    return trimesh.Trimesh(mesh.vert_properties[:, :3], mesh.tri_verts, process=False)


def write_families(folder: Path, families: Mapping[str, Family], train: int, test: int) -> Path:
    """As `<family>/<train|test>/*.off`, the same every time."""
    for label, (name, family) in enumerate(families.items()):
        for number in range(train + test):
            path = folder / name / ("train" if number < train else "test") / f"{number}.off"
            text = str(as_mesh(family(np.random.default_rng([label, number]).uniform)).export(file_type="off"))
            if not path.exists() or path.read_text() != text:  # untouched files keep their voxel store
                write_text(path, text)
    return folder
