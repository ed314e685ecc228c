"""What decides a shape's grid, and whether a grid that is already made fits that."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.shapes.read import MAX_TRIANGLES, UP_AXES
from mrcnn.voxels.fill import FILLS
from mrcnn.voxels.frame import COARSE, FINE, Frame
from mrcnn.voxels.grid import Voxels, check_resolution, representation


@dataclass(frozen=True)
class GridSettings:
    coarse: int = COARSE
    fine: int = FINE
    solid: bool = True
    up: str = "z"
    points: int = 0  # if set, a cloud of so many points sampled from the surface stands for a mesh
    fill: str = "mended"
    align: bool = False  # these two are in pose.py
    stretch: bool = False
    joins_points: bool = False  # whether a cloud is made a surface first

    def __post_init__(self) -> None:
        check_resolution(self.coarse, self.fine)
        for name in ("solid", "align", "stretch"):
            require_choice(name, getattr(self, name), (True, False))
        require_choice("up", self.up, UP_AXES)
        require_choice("fill", self.fill, FILLS)
        require_integer("points", self.points, 0, MAX_TRIANGLES)
        for name in ("coarse", "fine", "points"):  # numpy's integers would not go into JSON
            object.__setattr__(self, name, int(getattr(self, name)))

    @classmethod
    def within(cls, frame: Frame, solid: bool, up: str, fill: str) -> "GridSettings":
        coarse, fine = COARSE if frame.coarse is None else frame.coarse, FINE if frame.fine is None else frame.fine
        return cls(coarse, fine, solid, up, fill=fill)

    @classmethod
    def of(cls, made: Any) -> "GridSettings":
        """Those that a data set or a classifier was made with."""
        return cls(
            made.coarse, made.fine, made.kind == "solid", made.up, made.points, made.fill, made.align, made.stretch
        )

    def kind_of(self, is_cloud: bool) -> str:
        return "points" if is_cloud or self.points else "solid" if self.solid else "surface"

    def check(self, grid: Voxels, frame: Frame | None) -> None:
        """A grid cannot be cut anew, so it must be the one that is asked for. A frame may leave that open."""
        coarse, fine = (frame.coarse or grid.coarse, frame.fine or grid.fine) if frame else (self.coarse, self.fine)
        given = f"{representation(grid.coarse, grid.fine)} {grid.kind}"
        wanted = f"{representation(coarse, fine)} {self.kind_of(grid.kind == 'points')}"
        if self.up in ("x", "y") and grid.up != self.up:
            given, wanted = f"{given} with up={grid.up}", f"{wanted} with up={self.up}"
        if (grid.align, grid.stretch is not None) != (self.align, self.stretch):
            given += f" with align={grid.align} and stretch={grid.stretch is not None}"
            wanted += f" with align={self.align} and stretch={self.stretch}"
        if frame and frame.pitch and not math.isclose(frame.pitch, grid.pitch):
            given, wanted = f"{given} at a pitch of {grid.pitch:g}", f"one of {frame.pitch:g}"
        if frame and frame.bounds is not None and not np.allclose(frame.bounds[0], grid.origin):
            given, wanted = f"{given} in its own frame", "other bounds"
        if given != wanted:
            raise InputError(f"is a grid of {given}, not {wanted}; ask for that grid, or give the shape itself")
