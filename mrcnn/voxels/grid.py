"""The two-level voxel grid of the paper's section 3."""

import io
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from mrcnn.bits import WORD, count_bits, unpack, words_for
from mrcnn.drawn import Drawn
from mrcnn.errors import InputError, require_choice, require_integer
from mrcnn.shapes.read import Shape
from mrcnn.storage import StrPath, load_arrays, reading, write_arrays, write_bytes
from mrcnn.voxels import export
from mrcnn.voxels.blocks import block_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from trimesh.voxel import VoxelGrid

MAX_COARSE, MAX_FINE, MAX_RESOLUTION = 1024, 64, 4096
MAX_PITCHED_RESOLUTION = 16384  # of a slender part, at a given pitch
MAX_DENSE_CELLS = 2**33
ENDINGS = (".npz", ".npy", ".vti", ".binvox", *export.MESH_ENDINGS)
KINDS = ("solid", "surface", "points")
BIT_ARRAYS = ("occupied_bits", "boundary_bits", "fine_bits")


def check_resolution(coarse: int, fine: int, most: int = MAX_RESOLUTION) -> None:
    require_integer("coarse", coarse, 1, MAX_COARSE)
    require_integer("fine", fine, 1, MAX_FINE)
    require_integer("coarse * fine", int(coarse) * int(fine), 1, most)


def representation(coarse: int, fine: int) -> str:
    return f"dense {coarse}³" if fine == 1 else f"{coarse}×{fine}"


def describe_grid(made: Any, between: str = " ") -> str:
    """Of a grid, a data set or a classifier. Only those that are described alike go together."""
    poses = ["aligned"] * made.align + ["stretched"] * bool(made.stretch)
    return between.join([representation(made.coarse, made.fine), made.kind, *poses])


@dataclass(frozen=True, eq=False, repr=False)
class Voxels(Drawn):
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
    # The defaults are those of files of format version 1.
    fill: str = "sealed"  # the rule that a solid was filled by
    up: str = "auto"  # the source's axis that was turned to z, unless it was left as its format has it
    inner_cells: int | None = None  # how many fine cells of a solid the surface does not touch
    align: bool = False  # whether the shape was first turned to its own axes
    stretch: tuple[float, ...] | None = None  # each axis's factor, if it was first stretched to fill the grid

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

    @property
    def volume_bounds(self) -> tuple[float, float]:
        """The solid's volume is at least that of the cells inside its surface, and at most that of all."""
        if self.kind != "solid":
            raise InputError(f"a grid of {self.kind} has no volume; voxelize a mesh with solid=True")
        whole = int(count_bits(self.occupied_bits & ~self.boundary_bits)) * self.fine**3
        cells = whole + int(count_bits(self.fine_bits.ravel() if self.fine > 1 else self.boundary_bits))
        inner = whole if self.inner_cells is None else self.inner_cells
        return inner * self.pitch**3, cells * self.pitch**3 * (1 + 1e-12)  # an exact volume must not round past it

    @property
    def cell_bounds(self) -> np.ndarray:
        """(2, 3): the first fine cell that is set along each axis, and one past the last."""
        f, cells = self.fine, self._cells(self.boundary_bits)
        bounds = np.empty((2, 3), int)
        for axis, along in enumerate(cells.T):
            for end, layer in enumerate((along.min(), along.max())):
                blocks = unpack(self.fine_bits[along == layer], f**3) if f > 1 else np.ones(1, bool)
                used = np.nonzero(blocks.reshape(-1, f, f, f).any(0))[2 - axis]
                bounds[end, axis] = layer * f + (used.max() + 1 if end else used.min())
        return bounds

    @property
    def sides(self) -> np.ndarray:
        """(3,): of the shape's box, to within a cell, in the source's units and before any stretch."""
        return np.diff(self.cell_bounds, axis=0)[0] * self.pitch / np.array(self.stretch or 1)

    def to_dense(self, crop: bool = False) -> np.ndarray:
        """A bool array indexed [x, y, z]: coarse * fine a side or, with `crop`, just the `cell_bounds`."""
        f = self.fine
        low, high = self.cell_bounds if crop else np.outer([0, self.coarse * f], [1, 1, 1])
        if math.prod(sides := (high - low).tolist()) > MAX_DENSE_CELLS:
            advice = "choose a coarser grid" if crop else "pass crop=True (--crop), or choose a coarser grid"
            raise InputError(
                f"a dense array of {' × '.join(map(str, sides))} cells is over the limit of 8 GiB; {advice}"
            )
        first = low // f
        nx, ny, nz = (high - 1) // f - first + 1
        dense = np.zeros((nz, f, ny, f, nx, f), bool)
        x, y, z = (self._cells(self.occupied_bits & ~self.boundary_bits) - first).T
        dense[z, :, y, :, x, :] = True
        x, y, z = (self._cells(self.boundary_bits) - first).T
        dense[z, :, y, :, x, :] = self.fine_blocks.reshape(-1, f, f, f)
        return dense.reshape(nz * f, ny * f, nx * f).T[tuple(map(slice, low - first * f, high - first * f))]

    def _cells(self, bits: np.ndarray) -> np.ndarray:
        """(n, 3): the x, y and z of the coarse cells that are set."""
        words = np.flatnonzero(bits)
        row, bit = np.nonzero(unpack(bits[words, None], WORD))
        return np.column_stack(np.unravel_index(words[row] * WORD + bit, (self.coarse,) * 3, order="F"))

    def to_trimesh(self, crop: bool = False) -> "VoxelGrid":
        """The fine grid, in the source's units and position."""
        import trimesh

        first_centre = self._corner(crop) + self.pitch / 2
        transform = trimesh.transformations.scale_and_translate(self.pitch, first_centre)
        return trimesh.voxel.VoxelGrid(np.ascontiguousarray(self.to_dense(crop)), transform)

    def to_shape(self) -> Shape:
        """A stand-in for the source: a mesh around the cells with its steps smoothed, or a cloud of their centres."""
        cells, corner, stretch = self.to_dense(crop=True), self._corner(crop=True), np.array(self.stretch or 1)
        if self.kind == "points":
            return Shape((corner + (np.argwhere(cells) + 0.5) * self.pitch) / stretch, np.empty((0, 3), np.int32))
        vertices, faces = export.to_mesh(cells, corner, self.pitch)
        return Shape(export.smoothed(vertices, faces) / stretch, faces.astype(np.int32))

    def save(self, path: StrPath, crop: bool = False) -> None:
        """The ending chooses: .npz (this structure), .npy, .vti, .binvox, or a closed mesh as .stl and the like.

        `crop` keeps only the `cell_bounds` of a .npy or a .vti.
        """
        write_bytes(path, self.encode(Path(path).suffix or ".npz", crop))

    def save_binvox(self, path: StrPath) -> None:
        """As binvox, whatever the ending."""
        write_bytes(path, self.encode(".binvox"))

    def encode(self, ending: str, crop: bool = False) -> bytes:
        """The content of a file with this ending."""
        ending, stream = ending.lower(), io.BytesIO()
        require_choice("the ending", ending, ENDINGS)
        if ending == ".npz":
            values = {field.name: getattr(self, field.name) for field in fields(self)}
            write_arrays(stream, "voxel grid", values, {name: values.pop(name) for name in ("origin", *BIT_ARRAYS)})
        elif ending == ".npy":
            np.save(stream, self.to_dense(crop))
        elif ending == ".vti":
            crop |= (self.coarse * self.fine) ** 3 > 2**30  # it says where it lies, so nothing is lost
            return export.to_vti(self.to_dense(crop), self._corner(crop), self.pitch)
        elif ending == ".binvox":
            return export.to_binvox(self.to_dense(), self.origin, self.pitch)
        else:
            import trimesh

            mesh = trimesh.Trimesh(*export.to_mesh(self.to_dense(True), self._corner(True), self.pitch), process=False)
            mesh.export(stream, ending[1:])
        return stream.getvalue()

    def _corner(self, crop: bool) -> np.ndarray:
        return self.origin + self.pitch * self.cell_bounds[0] if crop else self.origin

    @classmethod
    def load(cls, path: StrPath) -> "Voxels":
        with reading(path, "voxel grid"):
            return cls.decode(path)

    @classmethod
    def decode(cls, source: StrPath | IO[bytes]) -> "Voxels":
        voxels = cls(**load_arrays(source, "voxel grid"))
        check_arrays(voxels, ())
        return voxels

    def plot(self) -> "Figure":
        """Draw the coarse cells, the boundary cells and the fine cells."""
        from mrcnn.plots.levels import plot_levels

        return plot_levels(self)

    def __repr__(self) -> str:
        return (
            f"Voxels({representation(self.coarse, self.fine)}, {self.kind}, "
            f"{len(self.fine_bits):,} boundary cells, {self.nbytes:,} bytes)"
        )


def check_arrays(grids: Any, leading: tuple[int, ...]) -> None:
    """Refuse stored arrays that do not fit each other. `leading` is () for one grid, (shapes,) for many."""
    check_resolution(grids.coarse, grids.fine, MAX_PITCHED_RESOLUTION)
    require_choice("kind", grids.kind, KINDS)
    grid = (*leading, words_for(grids.coarse**3))
    blocks = (count_bits(grids.boundary_bits).sum(), block_words(grids.fine))
    for name, shape in zip(BIT_ARRAYS, (grid, grid, blocks), strict=True):
        if getattr(grids, name).shape != shape or getattr(grids, name).dtype != np.int64:
            raise InputError(f"damaged: {name} does not fit the grid")
