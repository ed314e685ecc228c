"""Blanks to machine: blocks and plates, brackets, and turned stock. Each is 100 long."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from manifold3d import Manifold

from mrcnn_study.machining.tools import FAR, Draw, bevel, polygon, prism, revolved, rounding, section

X, Y, Z = np.eye(3)


@dataclass
class Site:
    """A rectangle on the blank with nothing above it."""

    centre: np.ndarray
    x: np.ndarray  # its first axis
    normal: np.ndarray
    half: np.ndarray  # (2,)
    thickness: float
    has_edge: bool = False  # whether its side at +y, and the corners there, are the blank's own
    within: int = -1  # the tool on whose floor it lies

    @property
    def frame(self) -> np.ndarray:
        return np.column_stack([self.x, np.cross(self.normal, self.x), self.normal, self.centre])

    def place(self, tool: Manifold) -> Manifold:
        return tool.transform(self.frame)


@dataclass
class Blank:
    body: Manifold
    sites: list[Site]
    added: list[tuple[str, Manifold]] = field(default_factory=list)  # each with its label
    removed: list[tuple[str, Manifold]] = field(default_factory=list)
    reserved: list[Manifold] = field(default_factory=list)  # where no tool may go


def block(d: Draw) -> Blank:
    if d.chance(0.3):
        size = np.array([100.0, 100, 100])
    else:
        size = np.array([100, d.uniform(25, 100), d.uniform(3, 20) if d.chance(0.55) else d.uniform(20, 80)])
    sites = []
    for (along, up), x_sign, z_sign in product(((0, 2), (1, 2), (0, 1), (2, 1), (1, 0), (2, 0)), (1, -1), (1, -1)):
        half, normal = size[[along, 3 - along - up]] / 2, np.eye(3)[up] * z_sign
        sites.append(Site(normal * size / 2, np.eye(3)[along] * x_sign, normal, half, size[up], has_edge=True))
    blank = Blank(Manifold.cube(size, center=True), sites)
    if size[2] < 100 and d.chance(0.4):  # the same on all upright edges, or on all of the top
        is_upright = d.chance(0.7)
        edges = [s for s in sites if s.normal[2] == 1] if is_upright else [s for s in sites if _tops(s)]
        label, outline = _break(d, (size[1] if is_upright else size.min()) * d.uniform(0.03, 0.3))
        blank.removed += [(label, site.place(prism(site.half + outline, FAR))) for site in edges]
    if size[2] < 50 and d.chance(0.3):
        _add_bosses(d, blank, size)
    return blank


def lump(d: Draw) -> Blank:
    """No stock that a shop would buy: a pebble, a crystal, a ring or a warped block."""
    kind, size = d.rng.integers(4), 50 * np.append(1, d.rng.uniform(0.4, 1, 2))
    if kind == 0:
        body = Manifold.sphere(1, min(d.segments, 24)).scale(size if d.chance(0.6) else (50, 50, 50))
    elif kind == 1:
        body = Manifold.hull_points(d.rng.uniform(-1, 1, (d.rng.integers(6, 30), 3)) * size)
    elif kind == 2:
        body = revolved(polygon(12, d.uniform(2, 16)) + (34, 0), 24)
    else:
        waves = d.rng.uniform(-0.05, 0.05, (3, 3))
        body = Manifold.cube(2 * size, center=True).refine(7).warp_batch(lambda p: p + 6 * np.sin(p @ waves + 1))
    return Blank(Manifold(), [], added=[("unknown", body)])


def _tops(site: Site) -> bool:
    return np.cross(site.normal, site.x)[2] == 1


def _break(d: Draw, size: float) -> tuple[str, np.ndarray]:
    """A chamfer or a fillet of a corner."""
    if d.chance(0.55):
        return "fillet", rounding(d, size)
    return "chamfer", bevel(size, size * (1 if d.chance(0.7) else d.uniform(0.6, 1)))


def _add_bosses(d: Draw, blank: Blank, size: np.ndarray) -> None:
    """Pads and pins are the blank's own shape."""
    for x in d.rng.permutation([-28, 0, 28])[: d.rng.integers(1, 4)]:
        radius, height = min(d.uniform(1.5, 13), 0.15 * size[1] + 2), d.uniform(2, 40)
        outline = polygon(d.segments, radius) if d.chance(0.6) else 0.75 * radius * np.sign(polygon(8, 1)[1::2])
        foot = np.array([x, d.uniform(-0.08, 0.08) * size[1], size[2] / 2])
        blank.reserved.append(Manifold.cube((2 * radius, 2 * radius, FAR), center=True).translate(foot))
        if d.chance(0.15):  # a dome, which is no pad
            dome = Manifold.sphere(radius, 16).trim_by_plane(Z, 0).translate(foot - 0.03 * Z)
            blank.added.append(("unknown", dome))
            continue
        boss = Manifold.extrude(section(outline), height + 0.5).translate(foot - Z / 2)
        blank.added.append(("stock", boss))
        if d.chance(0.5):
            bore = revolved([(0, -FAR), (radius / 2, -FAR), (radius / 2, FAR), (0, FAR)], d.segments)
            blank.removed.append(("through_hole", bore.translate(foot)))


def bracket(d: Draw) -> Blank:
    """An angle or a channel with thin, equal walls: its foot lies along x, and its legs along z."""
    wall, height, width, is_channel = d.uniform(2, 14), d.uniform(35, 95), d.uniform(20, 90), d.chance(0.35)
    wall, inner = min(wall, 0.2 * height), wall * d.uniform(0.4, 1.2) * d.chance(0.65)
    blank = Blank(Manifold.cube((100, width, wall)), [])
    clear = wall + inner + 0.5
    for side, x in ((1, 0), (-1, 100))[: 1 + is_channel]:
        blank.added.append(("stock", Manifold.cube((wall, width, height)).translate((min(x, 100 - wall), 0, 0))))
        half = np.array([width, height - clear]) / 2
        centre = np.array([x, width / 2, clear + half[1]])
        blank.sites.append(Site(centre, -side * Y, -side * X, half, wall, has_edge=True))

        def in_the_bend(outline: np.ndarray, at: float, side: int = side, x: int = x) -> Manifold:
            profile = (at - outline) * (side, 1) + (x, 0)
            return Manifold.extrude(section(profile), width).rotate((90, 0, 0)).translate((0, width, 0))

        if inner:
            blank.added.append(("fillet", in_the_bend(rounding(d, inner), wall)))
        if inner and d.chance(0.6):
            bend = in_the_bend(rounding(d, inner + wall), 0).scale((1, 3, 1)).translate((0, -width, 0))
            blank.removed.append(("fillet", bend))
    half = np.array([width, 100 - clear * (1 + is_channel)]) / 2
    centre = np.array([clear + half[1], width / 2, 0])
    blank.sites += [Site(centre, Y, -Z, half, wall, not is_channel), Site(centre + wall * Z, -Y, Z, half, wall)]
    return blank


def turned(d: Draw) -> Blank:
    """A shaft or a flange about z, whose steps narrow upwards from the widest."""
    is_shaft, steps = d.chance(0.5), int(d.rng.integers(1, 5))
    radii = (d.uniform(6, 25) if is_shaft else 50) * np.cumprod([1, *d.rng.uniform(0.45, 0.88, steps - 1)])
    lengths = d.rng.uniform(0.2, 1, steps)
    tops = (100 if is_shaft else d.uniform(4 * steps, 80)) * lengths.cumsum() / lengths.sum()
    bottoms, rises = np.append(0, tops[:-1]), -np.diff(radii, append=0)
    is_hexagon = d.chance(0.15)  # the head of a bolt, or a nut
    profile = [(radius, z) for radius, *ends in zip(radii, bottoms, tops, strict=True) for z in ends]
    blank = Blank(revolved([(0, 0), *profile, (0, tops[-1])], d.segments), [])
    if is_hexagon:
        blank.added.append(("stock", Manifold.extrude(section(polygon(6, 1.2 * radii[0])), tops[0])))

    for step, (radius, bottom, top, rise) in enumerate(zip(radii, bottoms, tops, rises, strict=True)):
        length = top - bottom
        if step > 0 and d.chance(0.35):
            outline = rounding(d, min(rises[step - 1], length) * d.uniform(0.1, 0.3))
            blank.added.append(("fillet", revolved((radius, bottom) - outline, d.segments)))
        if step == 0 and is_hexagon:
            continue
        for z, sign in ((top, 1), (0, -1))[: 1 + (step == 0)]:
            if d.chance(0.45):
                label, outline = _break(d, min(rise, length, 25) * d.uniform(0.08, 0.3))
                blank.removed.append((label, revolved(outline * (1, sign) + (radius, z), d.segments)))
        if d.chance(0.2):
            middle, half = bottom + length / 2, min(length * 0.15, d.uniform(0.7, 5))
            root = radius * d.uniform(0.75, 0.93)
            ring = [(root, middle - half), (radius + 0.2, middle - half), (radius + 0.2, middle + half)]
            blank.removed.append(("groove", revolved([*ring, (root, middle + half)], d.segments)))
        elif length > 12:  # for keyways and cross holes
            outwards = np.append(polygon(36, 1)[d.rng.integers(36) if d.chance(0.3) else 0], 0)
            half, centre = np.array([0.33 * length, 0.45 * radius]), outwards * radius + (bottom + length / 2) * Z
            blank.sites.append(Site(centre - 0.12 * radius * outwards, Z, outwards, half, 0.7 * radius))
        if step < steps - 1 and rise > 8:  # on a shoulder
            for outwards in np.pad(polygon(int(d.rng.integers(3, 7)), 1), ((0, 0), (0, 1))):
                centre = outwards * (radius - rise / 2) + top * Z
                blank.sites.append(Site(centre, outwards, Z, np.full(2, 0.2 * rise), length))
    half = np.full(2, 0.62 * radii[-1])
    blank.sites += [Site(tops[-1] * Z, X, Z, half, tops[-1]), Site(0 * Z, X, -Z, half, tops[-1])]
    return blank
