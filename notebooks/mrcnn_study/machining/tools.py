"""The solids that cut each kind of feature.

A tool is drawn for a site: a rectangle around the origin of the xy plane, with the material below it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from manifold3d import CrossSection, Manifold

FAR = 300.0  # parts are about 100 long


@dataclass
class Draw:
    """What a tool may take up, and the random numbers that shape it."""

    rng: np.random.Generator
    half: np.ndarray  # (2,): of the site
    thickness: float
    size: float  # the width that is wanted
    segments: int  # of a full circle

    def uniform(self, low: float, high: float) -> float:
        return self.rng.uniform(low, high)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def depth(self) -> float:
        return min(self.thickness * self.uniform(0.08, 0.92), self.size * self.uniform(0.3, 6))

    def along(self, axis: int) -> float:
        """A length near `size` that leaves some of the site standing."""
        return min(self.size * np.exp(self.uniform(-0.7, 0.7)), self.half[axis] * self.uniform(1.2, 1.9))

    def arc(self, radius: float, start: float, turn: float) -> np.ndarray:
        """Angles are in full turns."""
        angles = 2 * np.pi * np.linspace(start, start + turn, max(3, round(abs(turn) * self.segments)) + 1)
        return radius * np.column_stack([np.cos(angles), np.sin(angles)])

    @property
    def radius(self) -> float:
        return min(self.size / 2, 0.92 * self.half.min())


def section(points: object) -> CrossSection:
    """From an outline that runs either way round."""
    return CrossSection([np.array(points, float)]) + CrossSection([np.array(points, float)[::-1].copy()])


def prism(points: object, depth: float) -> Manifold:
    return Manifold.extrude(section(points), depth + FAR).translate((0, 0, -depth))


def revolved(points: object, segments: int) -> Manifold:
    """From a profile of (radius, z)."""
    return Manifold.revolve(section(points), segments)


def polygon(corners: int, radius: float) -> np.ndarray:
    angles = 2 * np.pi * np.arange(corners) / corners
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


# Outlines around the origin, for pockets and passages.


def triangle(d: Draw) -> np.ndarray:
    return polygon(3, d.radius) * (1 if d.chance(0.6) else d.rng.uniform(0.6, 1, (3, 1)))


def rectangle(d: Draw) -> np.ndarray:
    """Milled with a round cutter in a third of the cases."""
    half, signs = np.array([d.along(0), d.along(1)]) / 2, [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    if d.chance(0.67):
        return half * signs
    radius = half.min() * d.uniform(0.1, 0.7)
    return np.vstack([(half - radius) * sign + d.arc(radius, i / 4, 1 / 4) for i, sign in enumerate(signs)])


def hexagon(d: Draw) -> np.ndarray:
    return polygon(6, d.radius)


def round_ended(d: Draw) -> np.ndarray:
    length = min(d.size * d.uniform(0.5, 1.5), 0.92 * d.half[0])
    radius = min(length * d.uniform(0.1, 0.96), 0.9 * d.half[1])
    centre = np.array([length - radius, 0])
    return np.vstack([d.arc(radius, -1 / 4, 1 / 2) + centre, d.arc(radius, 1 / 4, 1 / 2) - centre])


def odd_outline(d: Draw) -> np.ndarray:
    kind, corners = d.rng.integers(5), int(d.rng.choice([5, 7, 8, 9]))
    if kind == 0:
        return polygon(corners, d.radius)
    if kind == 1:  # an ellipse
        return polygon(2 * d.segments, d.radius) * (1, d.uniform(0.25, 0.6))
    if kind == 2:  # a star
        return polygon(2 * corners, d.radius) * np.tile([[1], [d.uniform(0.3, 0.7)]], (corners, 1))
    if kind == 3:  # an L
        x, y = d.rng.uniform(-0.5, 0.5, 2)
        return 0.7 * d.radius * np.array([(-1, -1), (1, -1), (1, y), (x, y), (x, 1), (-1, 1)])
    waves = np.sin(np.arange(60) * 2 * np.pi / 60 * d.rng.integers(3, 7))[:, None]
    return polygon(60, d.radius) * (0.8 + 0.2 * waves)


def rounding(d: Draw, radius: float) -> np.ndarray:
    """What a fillet takes off a corner at the origin, whose material has negative x and y."""
    return np.vstack([d.arc(radius, 0, 1 / 4) - radius, [(-radius, 0.2), (0.2, 0.2), (0.2, -radius)]])


def bevel(x: float, y: float) -> np.ndarray:
    """What a chamfer takes off that corner."""
    return np.array([(0, -y), (-x, 0), (-x, 0.2), (0.2, 0.2), (0.2, -y)])


def _sunk(outline: Callable[[Draw], np.ndarray], through: bool) -> Callable[[Draw], Manifold]:
    return lambda d: prism(outline(d), FAR if through else d.depth())


def _drilled(d: Draw, radius: float, start: float, through: bool) -> list[tuple[float, float]]:
    """The profile of a hole from its bottom up to its wall. A drill's point leaves a cone."""
    depth = FAR if through else max(d.depth(), start + (0.95 * d.thickness - start) * 0.2)
    tip = min(radius * d.uniform(0.4, 1), 0.97 * d.thickness - depth) if not through and d.chance(0.4) else 0
    return [(0, -depth - tip * (tip > 0.25 * radius)), (radius, -depth)]


def hole(d: Draw, through: bool) -> Manifold:
    return revolved([*_drilled(d, d.radius, 0, through), (d.radius, FAR), (0, FAR)], d.segments)


def stepped_hole(d: Draw, is_conical: bool) -> Manifold:
    head, radius = d.radius, d.radius * d.uniform(0.4, 0.85)
    if is_conical:
        slope = d.uniform(0.55, 1.7)
        radius = max(radius, head - 0.7 * d.thickness / slope)
        seat = [(radius, -(head - radius) * slope), (head + 0.05, 0.05 * slope), (head + 0.05, FAR)]
    else:
        depth = min(head * d.uniform(0.3, 2), d.thickness * d.uniform(0.15, 0.7))
        seat = [(radius, -depth), (head, -depth), (head, FAR)]
    return revolved([*_drilled(d, radius, -seat[0][1], d.chance(0.75)), *seat, (0, FAR)], d.segments)


def ring_groove(d: Draw) -> Manifold:
    outer, inner, depth = d.radius, d.radius * d.uniform(0.2, 0.9), d.depth()
    return revolved([(inner, -depth), (outer, -depth), (outer, FAR), (inner, FAR)], d.segments)


def oddity(d: Draw) -> Manifold:
    """Something that no class names, so that the model learns to say so."""
    kind, radius = d.rng.integers(6), min(d.radius, 0.8 * d.thickness)
    if kind == 0:
        return Manifold.sphere(radius, 16).translate((0, 0, radius * d.uniform(0.05, 0.6)))
    if kind == 1:
        return Manifold.cylinder(radius + 0.1, 0, radius, int(d.rng.choice([3, 4, 5]))).translate((0, 0, -radius))
    if kind == 2:
        return revolved(polygon(12, radius * 0.3) + (radius * 0.7, 0.03 * radius), 20)
    return _sunk(odd_outline, d.chance(0.4))(d)


IN_A_FACE: dict[str, Callable[[Draw], Manifold]] = {
    "through_hole": lambda d: hole(d, through=True),
    "blind_hole": lambda d: hole(d, through=False),
    "counterbore": lambda d: stepped_hole(d, is_conical=False),
    "countersink": lambda d: stepped_hole(d, is_conical=True),
    "groove": ring_groove,
    "round_ended_slot": _sunk(round_ended, through=True),
    "round_ended_pocket": _sunk(round_ended, through=False),
    "unknown": oddity,
} | {
    f"{name}_{kind}": _sunk(outline, through=kind == "passage")
    for name, outline in (("triangular", triangle), ("rectangular", rectangle), ("6sides", hexagon))
    for kind in ("passage", "pocket")
}


# Outlines that reach over the site's edge at +y, or over its corner at +x and +y.


def notch(d: Draw, is_pointed: bool = False, undercut: float = 0) -> np.ndarray:
    width, edge, depth = d.along(0) / 2, d.half[1], d.along(1)
    floor = [(0, edge - depth)] if is_pointed else [(-width, edge - depth), (width, edge - depth)]
    mouth = width * (1 - undercut)
    outline = np.array([(-mouth, edge + 0.2), (-mouth, edge), *floor, (mouth, edge), (mouth, edge + 0.2)])
    return outline + (d.uniform(-0.9, 0.9) * (d.half[0] - width), 0)


def round_notch(d: Draw, is_long: bool = False, is_wide: bool = False) -> np.ndarray:
    """Half a circle, with a straight piece before it or between its quarters."""
    radius = min(d.along(0) / 2, d.along(1)) * (d.uniform(0.2, 0.9) if is_long or is_wide else 1)
    straight = is_long * d.uniform(0.05, 1) * min(6 * radius, 1.95 * d.half[1] - radius)
    apart = is_wide * d.uniform(0.05, 1) * min(5 * radius, 0.95 * d.half[0] - radius)
    left, right = d.arc(radius, 1 / 2, 1 / 4) - (apart, straight), d.arc(radius, 3 / 4, 1 / 4) + (apart, -straight)
    outline = np.vstack([left, right[0 if is_wide else 1 :], [(radius + apart, 0.2), (-radius - apart, 0.2)]])
    return outline + (d.uniform(-0.9, 0.9) * (d.half[0] - radius - apart), d.half[1])


def round_corner(d: Draw) -> np.ndarray:
    radius = min(d.along(0), d.along(1))
    return d.half + np.vstack([d.arc(radius, 1 / 2, 1 / 4), [(0.2, -radius), (0.2, 0.2), (-radius, 0.2)]])


def odd_notch(d: Draw) -> np.ndarray:
    """A dovetail, or a jagged bite."""
    if d.chance(0.5):
        return notch(d, undercut=d.uniform(0.25, 0.6))
    width, count = d.along(0) / 2, int(d.rng.integers(3, 7))
    floor = np.column_stack([np.linspace(-0.8, 0.8, count) * width, -d.along(1) * d.rng.uniform(0.2, 1, count)])
    return np.vstack([(-width, 0.2), floor, (width, 0.2)]) + (0, d.half[1])


def corner(d: Draw) -> np.ndarray:
    x, y = d.along(0), d.along(1)
    return d.half + np.array([(-x, -y), (0.2, -y), (0.2, 0.2), (-x, 0.2)])


def cut_corner(d: Draw) -> np.ndarray:
    x, y = d.along(0), d.along(1)
    return d.half + (bevel(min(x, y), min(x, y)) if d.chance(0.6) else bevel(x, y))


def ledge(d: Draw, sides: int) -> np.ndarray:
    """A step across the whole site, with one slanted wall or with two."""
    (x, y), deep = d.half, d.along(1)
    shallow = deep * d.uniform(0.1, 0.95)
    if sides == 1:
        wall = [(-x, y - deep), (x, y - shallow)]
    else:
        ends, middle = (deep, shallow) if d.chance(0.5) else (shallow, deep)
        wall = [(-x, y - ends), (0, y - middle), (x, y - ends)]
    return np.array([*wall, (x + 0.2, wall[-1][1]), (x + 0.2, y + 0.2), (-x - 0.2, y + 0.2), (-x - 0.2, wall[0][1])])


AT_AN_EDGE: dict[str, Callable[[Draw], Manifold]] = {
    "rectangular_through_slot": _sunk(notch, through=True),
    "rectangular_blind_slot": _sunk(notch, through=False),
    "triangular_through_slot": _sunk(lambda d: notch(d, is_pointed=True), through=True),
    "rectangular_through_step": _sunk(corner, through=True),
    "rectangular_blind_step": _sunk(corner, through=False),
    "triangular_blind_step": _sunk(cut_corner, through=False),
    "slanted_through_step": _sunk(lambda d: ledge(d, 1), through=False),
    "2sides_through_step": _sunk(lambda d: ledge(d, 2), through=False),
    "chamfer": _sunk(cut_corner, through=True),
    "fillet": _sunk(lambda d: d.half + rounding(d, min(d.along(0), d.along(1))), through=True),
    "circular_through_slot": _sunk(lambda d: round_notch(d, is_long=d.chance(0.3)), through=True),
    "circular_blind_step": _sunk(round_corner, through=False),
    "v_circular_end_blind_slot": _sunk(lambda d: round_notch(d, is_long=True), through=False),
    "h_circular_end_blind_slot": _sunk(lambda d: round_notch(d, is_wide=True), through=False),
    "unknown": lambda d: _sunk(odd_notch, through=d.chance(0.6))(d),
}
