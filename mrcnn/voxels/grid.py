"""The two-level voxel grid of the paper's section 3."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mrcnn.bits import count_bits, unpack, words_for
from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.storage import StrPath, atomic, load_arrays, reading, save_arrays
from mrcnn.voxels.blocks import block_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from trimesh.voxel import VoxelGrid

MAX_COARSE, MAX_FINE, MAX_RESOLUTION = 1024, 64, 4096
KINDS = ("solid", "surface", "points")
BIT_ARRAYS = ("occupied_bits", "boundary_bits", "fine_bits")


def check_resolution(coarse: int, fine: int) -> None:
    require_integer("coarse", coarse, 1, MAX_COARSE)
    require_integer("fine", fine, 1, MAX_FINE)
    require_integer("coarse * fine", int(coarse) * int(fine), 1, MAX_RESOLUTION)


def representation(coarse: int, fine: int) -> str:
    return f"dense {coarse}³" if fine == 1 else f"{coarse}×{fine}"


@dataclass(frozen=True, eq=False, repr=False)
class Voxels:
    """A coarse grid, with a block of fine cells in each coarse cell that the surface passes through.

    Flat arrays unroll x fastest, then y, then z. All are held as bits and unpacked on access.
    """

    coarse: int
    fine: int
    kind: str  # solid, surface or points
    origin: np.ndarray  # (3,) low corner of the grid, in the source's units
    pitch: float  # edge of a fine cell
    occupied_bits: np.ndarray  # (ceil(coarse**3 / 64),) int64
    boundary_bits: np.ndarray  # likewise
    fine_bits: np.ndarray  # (boundary cells, ceil(fine**3 / 64)) int64

    @property
    def coarse_grid(self) -> np.ndarray:
        """(coarse**3,) bool: the occupied coarse cells."""
        return unpack(self.occupied_bits, self.coarse**3)

    @property
    def boundary(self) -> np.ndarray:
        """(coarse**3,) bool: the coarse cells that hold a surface cell."""
        return unpack(self.boundary_bits, self.coarse**3)

    @property
    def prefix_sum(self) -> np.ndarray:
        """(coarse**3,) int32: the exclusive sum of `boundary`, a cell's row in `fine_blocks`."""
        boundary = self.boundary
        return np.cumsum(boundary, dtype=np.int32) - boundary

    @property
    def fine_blocks(self) -> np.ndarray:
        """(boundary cells, fine**3) bool: the fine cells of each boundary cell."""
        if self.fine == 1:
            return np.ones((len(self.fine_bits), 1), bool)
        return unpack(self.fine_bits, self.fine**3)

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in BIT_ARRAYS)

    def to_dense(self) -> np.ndarray:
        """A bool array indexed [x, y, z], coarse * fine a side."""
        c, f = self.coarse, self.fine
        dense = np.empty((c, f, c, f, c * f), bool)
        dense[:] = self.coarse_grid.reshape(c, 1, c, 1, c).repeat(f, axis=-1)
        z, y, x = np.nonzero(self.boundary.reshape(c, c, c))
        dense.reshape(c, f, c, f, c, f)[z, :, y, :, x, :] = self.fine_blocks.reshape(-1, f, f, f)
        return dense.reshape(c * f, c * f, c * f).T

    def to_trimesh(self) -> "VoxelGrid":
        """The fine grid, in the source's units and position."""
        import trimesh

        first_centre = self.origin + self.pitch / 2
        transform = trimesh.transformations.scale_and_translate(self.pitch, first_centre)
        return trimesh.voxel.VoxelGrid(np.ascontiguousarray(self.to_dense()), transform)

    def save_binvox(self, path: StrPath) -> None:
        with atomic(path) as partial:
            partial.write_bytes(self.to_trimesh().export(file_type="binvox"))

    def save(self, path: StrPath) -> None:
        fields = {name: getattr(self, name) for name in ("coarse", "fine", "kind", "pitch")}
        arrays = {name: getattr(self, name) for name in ("origin", *BIT_ARRAYS)}
        save_arrays(path, "voxel grid", fields, arrays)

    @classmethod
    def load(cls, path: StrPath) -> "Voxels":
        with reading(path, "voxel grid"):
            voxels = cls(**load_arrays(path, "voxel grid"))
            check_arrays(voxels, ())
        return voxels

    def plot(self) -> "Figure":
        """Draw the coarse cells, the boundary cells and the fine cells."""
        from mrcnn.plots.levels import plot_levels

        return plot_levels(self)

    def _repr_png_(self) -> bytes:
        from mrcnn.plots.style import to_png

        return to_png(self.plot())

    def __repr__(self) -> str:
        return (
            f"Voxels({representation(self.coarse, self.fine)}, {self.kind}, "
            f"{len(self.fine_bits):,} boundary cells, {self.nbytes:,} bytes)"
        )


def check_arrays(grids: Any, leading: tuple[int, ...]) -> None:
    """Refuse stored arrays that do not fit each other. `leading` is () for one grid, (shapes,) for many."""
    check_resolution(grids.coarse, grids.fine)
    require_choice("kind", grids.kind, KINDS)
    grid = (*leading, words_for(grids.coarse**3))
    blocks = (count_bits(grids.boundary_bits).sum(), block_words(grids.fine))
    for name, shape in zip(BIT_ARRAYS, (grid, grid, blocks), strict=True):
        if getattr(grids, name).shape != shape or getattr(grids, name).dtype != np.int64:
            raise InputError(f"damaged: {name} does not fit the grid")
