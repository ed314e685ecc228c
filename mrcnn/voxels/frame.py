"""Grids in the file's units: a cell size, and a box that the parts of an assembly share."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mrcnn.errors import InputError
from mrcnn.voxels.grid import MAX_COARSE, MAX_FINE, MAX_PITCHED_RESOLUTION, MAX_RESOLUTION
from mrcnn.voxels.groups import weld
from mrcnn.voxels.lattice import Measured, Placed, cube_around, keys_of, snap
from mrcnn.voxels.shells import signed_volume

COARSE, FINE = 32, 4
ROOMY_COARSE = 256  # past it, blocks grow instead, since every coarse cell costs memory
NOISE = 1e-6  # of a length: what single precision leaves, and one step of the lattice


@dataclass(frozen=True, eq=False)
class Frame:
    """What the caller of `voxelize` has said about the grid. What is None follows the shape."""

    coarse: int | None = None
    fine: int | None = None
    pitch: float | None = None
    bounds: Any = None  # (2, 3): the low and the high corner

    def __post_init__(self) -> None:
        if self.pitch is not None and not (isinstance(self.pitch, Real) and 0 < float(self.pitch) < math.inf):
            raise InputError(f"pitch must be a length above zero, not {self.pitch!r}")
        if self.bounds is not None:
            try:
                low, high = bounds = np.array(self.bounds, float).reshape(2, 3)
            except (TypeError, ValueError):
                raise InputError("bounds must be a low and a high corner, of three numbers each") from None
            if not (np.isfinite(bounds).all() and (low <= high).all() and (low < high).any()):
                raise InputError(f"bounds must be finite, with the low corner first, not {bounds.tolist()}")
            object.__setattr__(self, "bounds", bounds)

    @property
    def is_in_units(self) -> bool:
        return self.pitch is not None or self.bounds is not None

    def place(self, shape: Measured) -> tuple[Placed, int]:
        """The shape on its grid, and the side of a block."""
        low, high = (shape.low, shape.high) if self.bounds is None else self.bounds
        centre, side = cube_around(low, high)
        if not (shape.low >= low - NOISE * side).all() or not (shape.high <= high + NOISE * side).all():
            reach = " to ".join(", ".join(f"{value:.7g}" for value in corner) for corner in (shape.low, shape.high))
            raise InputError(f"it reaches from {reach}, which is outside the bounds")
        coarse, fine = self.coarse or COARSE, self.fine or FINE
        if self.pitch is not None:
            coarse, fine = self._levels(side / self.pitch * (1 - NOISE))
            side = coarse * fine * float(self.pitch)
            centre = low + side / 2
        placed = _into_material(snap(shape, centre, side, coarse * fine))
        if math.prod((placed.box[1] - placed.box[0] + 1).tolist()) > MAX_RESOLUTION**3:
            raise InputError(f"its box would hold over {MAX_RESOLUTION}³ cells; choose a larger pitch")
        return (placed if self.pitch is None else placed._replace(origin=low.copy(), pitch=float(self.pitch))), fine

    def _levels(self, cells: float) -> tuple[int, int]:
        fine = self.fine or FINE
        while self.fine is None and cells > (self.coarse or ROOMY_COARSE) * fine and fine < MAX_FINE:
            fine *= 2
        if cells > (most := min((self.coarse or MAX_COARSE) * fine, MAX_PITCHED_RESOLUTION)):
            advice = "choose a larger pitch" + (", or leave coarse and fine out" if self.coarse or self.fine else "")
            raise InputError(f"it is {cells:,.0f} cells long at a pitch of {self.pitch:g}, over {most:,}; {advice}")
        return self.coarse or max(1, math.ceil(cells / fine)), fine


def _into_material(shape: Placed) -> Placed:
    """Move each vertex on a grid plane to the side where its faces have their material.

    Round dimensions at a round pitch put most faces on such planes. So a part gets its exact volume,
    and the same cells alone as within an assembly.
    """
    used = np.flatnonzero(np.bincount(shape.faces.ravel(), minlength=len(shape.points)))
    planes = (shape.points + 1) >> shape.shift << shape.shift
    is_on = np.abs(shape.points - planes) <= 1
    points, welded = np.where(is_on, planes, shape.points), weld(shape.keys)
    faces = welded[shape.faces[is_on.any(1)[shape.faces].any(1)]]
    a, b, c = points[faces].astype(float).transpose(1, 0, 2)
    normals = np.cross(b - a, c - a) * (-1 if signed_volume(shape.points, shape.faces) < 0 else 1)
    outwards = np.column_stack([np.bincount(faces.ravel(), along.repeat(3), len(points)) for along in normals.T])[
        welded
    ]
    steps = np.where(outwards > 0, -1, 1)
    # Nothing leaves the shape's own box, or the grid.
    steps[points == points[used].max(0)] = -1
    steps[(points == points[used].min(0)) & (points < shape.size << shape.shift)] = 1
    points = (points + is_on * steps).astype(np.int32)
    box = np.array([points[used].min(0), points[used].max(0)]) >> shape.shift
    return shape._replace(points=points, keys=keys_of(points), box=box)
