"""Dense grids in other programs' formats. `cells` is indexed [x, y, z], and `origin` is its low corner."""

import base64
import zlib
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

MESH_ENDINGS = (".stl", ".ply", ".obj", ".off", ".glb")
LONGEST_RUN = 255
SMOOTHING_STEPS = 4
STEPS_A_CELL = 64  # a mesh's vertices are whole steps, and an edge that four faces share bends by one


def to_binvox(cells: np.ndarray, origin: np.ndarray, pitch: float) -> bytes:
    """A cube as runs of a value and a count, with y fastest, then z, then x."""
    size, flat = len(cells), cells.transpose(0, 2, 1).ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    lengths = np.diff(starts, append=len(flat))
    pieces = (lengths - 1) // LONGEST_RUN + 1
    counts = np.full(pieces.sum(), LONGEST_RUN, np.uint8)
    counts[pieces.cumsum() - 1] = (lengths - 1) % LONGEST_RUN + 1
    header = (
        f"#binvox 1\ndim {size} {size} {size}\ntranslate {_numbers(origin)}\nscale {_numbers([size * pitch])}\ndata\n"
    )
    return header.encode() + np.column_stack([flat[starts].repeat(pieces), counts]).tobytes()


def to_vti(cells: np.ndarray, origin: np.ndarray, pitch: float) -> bytes:
    """VTK's image data, with a value for each cell."""
    packed = zlib.compress(cells.tobytes("F"), 1)
    sizes = np.array([1, cells.size, cells.size, len(packed)], "<u8")  # of one block
    extent = " ".join(f"0 {count}" for count in cells.shape)
    return f"""<?xml version="1.0"?>
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64"
 compressor="vtkZLibDataCompressor">
<ImageData WholeExtent="{extent}" Origin="{_numbers(origin)}" Spacing="{_numbers([pitch] * 3)}">
<Piece Extent="{extent}">
<CellData Scalars="occupied">
<DataArray type="UInt8" Name="occupied" format="binary">
{(base64.b64encode(sizes.tobytes()) + base64.b64encode(packed)).decode()}
</DataArray>
</CellData>
</Piece>
</ImageData>
</VTKFile>
""".encode()


def to_mesh(cells: np.ndarray, origin: np.ndarray, pitch: float) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and faces of the cells' outer sides. Every edge has exactly two faces."""
    squares, centres = (np.concatenate(arrays) for arrays in zip(*_outer_sides(cells), strict=True))
    lattice = tuple(STEPS_A_CELL * count + 1 for count in cells.shape)

    def numbered(points: np.ndarray) -> tuple[np.ndarray, ...]:
        return np.unique(
            np.ravel_multi_index(points.reshape(-1, 3).T, lattice), return_inverse=True, return_counts=True
        )

    ends = np.roll(squares, -1, axis=1)
    middles = (squares + ends) // 2
    _, edge, uses = numbered(middles)
    is_shared = uses[edge].reshape(-1, 4) > 2
    # Where two cells meet only along an edge, each draws that edge's middle a step towards its own centre.
    middles += np.sign(centres[:, None] - middles) * is_shared[..., None]
    is_bent = is_shared.any(1)
    hubs = squares.sum(1, keepdims=True).repeat(4, 1) // 4
    triangles = [
        squares[~is_bent][:, [[0, 1, 2], [2, 3, 0]]],
        np.stack([hubs, squares, ends], 2)[is_bent[:, None] & ~is_shared],
        np.stack([hubs, squares, middles], 2)[is_shared],
        np.stack([hubs, middles, ends], 2)[is_shared],
    ]
    corners, faces, _ = numbered(np.concatenate([each.reshape(-1, 3) for each in triangles]))
    return origin + np.column_stack(np.unravel_index(corners, lattice)) * (pitch / STEPS_A_CELL), faces.reshape(-1, 3)


def smoothed(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The vertices of `to_mesh`, each moved towards its neighbours, so that a staircase faces as its slope did."""
    own, neighbours = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    for _ in range(SMOOTHING_STEPS):
        vertices = np.column_stack([np.bincount(own, along[neighbours]) / np.bincount(own) for along in vertices.T])
    return vertices


def _outer_sides(cells: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of six directions, (n, 4, 3) corners anticlockwise from outside, and their cells' centres."""
    padded = np.pad(cells, 1)
    for axis, side in product(range(3), (-1, 1)):
        centres = (
            STEPS_A_CELL * np.argwhere(padded & ~np.roll(padded, -side, axis)).astype(np.int32) - STEPS_A_CELL // 2
        )
        corners = np.roll([[side, -1, -1], [side, 1, -1], [side, 1, 1], [side, -1, 1]][::side], axis, axis=1)
        yield centres[:, None] + (corners * STEPS_A_CELL // 2).astype(np.int32), centres


def _numbers(values: Iterable[float]) -> str:
    return " ".join(repr(float(value)) for value in values)
