"""The synthetic parts of the quick profile, and those that the explaining figures draw."""

from functools import partial

import numpy as np

from mrcnn.shapes.parts import CORNERS, Cut, Makers, machine, rounded
from mrcnn.shapes.read import Shape


def plate() -> Shape:
    """A pocket, a bore, a slot and four small holes."""
    cuts = [Cut(CORNERS * [0.17, 0.2] - [0.17, 0], 0.08), Cut(rounded(0.11, 0.11) + [0.24, 0.1], 0)]
    cuts += [Cut(rounded(0.12, 0.025) + [0.24, -0.14], 0)]
    cuts += [Cut(rounded(0.02, 0.02) + corner, 0) for corner in CORNERS * [0.44, 0.3]]
    return machine(CORNERS * [0.5, 0.36], 0.2, cuts)


def flange() -> Shape:
    """A bore, six bolt holes and twelve small pockets."""
    cuts = [Cut(rounded(0.2, 0.2), 0)]
    cuts += [Cut(rounded(0.045, 0.045) + at, 0) for at in rounded(0.4, 0.4)[::4]]
    cuts += [Cut(CORNERS * 0.016 + at, 0.12) for at in rounded(0.29, 0.29)[::2]]
    return machine(rounded(0.5, 0.5), 0.16, cuts)


def wedge() -> Shape:
    """Simple enough to check by eye. A middle layer of a 4³ grid has empty, boundary and interior cells."""
    return machine(np.array([[0, 0], [1, 0], [1, 0.15], [0.15, 1], [0, 1]]), 1, [])


def slotted(is_round: bool, slots: int, width: float, rng: np.random.Generator) -> Shape:
    """A block or a disc, with parallel slots of about this width cut through it."""
    outline = rounded(0.5, 0.5) if is_round else CORNERS * [0.5, rng.uniform(0.47, 0.5)]
    cuts = []
    for y in np.linspace(-1, 1, slots) * (0.43 - 1.5 * width) + rng.uniform(-0.015, 0.015):
        half_width = width * rng.uniform(0.45, 0.55)
        half_length = np.sqrt(0.47**2 - (abs(y) + half_width) ** 2) if is_round else 0.47
        cuts.append(Cut(CORNERS * [half_length, half_width] + [0, y], 0))
    return machine(outline, rng.uniform(0.15, 0.3), cuts)


# 8³ shows the outline alone. Wide slots need 32³, and narrow ones 128³.
QUICK_CLASSES: Makers = {
    f"{body}_{finish}": partial(slotted, body == "disc", slots, width)
    for body in ("block", "disc")
    for finish, slots, width in (("plain", 0, 0), ("narrow_slots", 14, 0.025), ("wide_slots", 4, 0.1))
}
