"""The voxelizer's steps on a GPU, for a batch of meshes. Row m of the launch grid works on mesh m.

The arithmetic is the CPU's own, compiled again. `first[m]` holds a mesh's first vertex and first face,
and a bit grid is (meshes, words), as overlap.py lays it out.
"""

import types
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from mrcnn import bits as cpu_bits
from mrcnn.bits import WORD
from mrcnn.voxels import blocks, holes, lattice, overlap, rays

WARP = 32
SMALL_TRIANGLE_CELLS = 8  # the sum of the bounding box's sides
# The columns of `counts`, which has a row for each mesh.
QUEUED, EDGE_HASHES, FACE_HASHES, INNER_CELLS, PROBES, IS_SPREADING = COLUMNS = range(6)
_BELOW_THE_SIGN = 2**63 - 1


@cuda.jit(device=True)
def _set_bits(bits: Any, word: int, mask: int) -> None:
    if bits[word] & mask != mask:  # most cells are set many times, and a read is cheaper
        cuda.atomic.or_(bits, word, mask)


@cache
def _on_device(function: Any) -> Any:
    """A function of the CPU's as a device function, and so too all of ours that it calls."""
    if function is cpu_bits.set_bits:  # no copy: the simulator's threads would race to swap `cuda` in its globals
        return _set_bits
    plain = getattr(function, "py_func", function)
    named = {name: plain.__globals__.get(name) for name in plain.__code__.co_names}
    callees = {name: _on_device(f) for name, f in named.items() if getattr(f, "__module__", "").startswith("mrcnn.")}
    return cuda.jit(device=True)(types.FunctionType(plain.__code__, plain.__globals__ | callees, plain.__name__))


rasterize, coordinates, cell_range = map(_on_device, (overlap.rasterize, overlap.coordinates, overlap.cell_range))
nearest_step, point_key, words_for = map(_on_device, (lattice.nearest_step, lattice.point_key, cpu_bits.words_for))
block_row, copy_block = map(_on_device, (blocks.block_row, blocks.copy_block))
hashes, crossing = map(_on_device, (holes.hashes, rays.crossing))


@cuda.jit(device=True)
def _share() -> tuple[int, int, int]:
    """This thread's mesh, its number among that mesh's threads, and how many they are."""
    return cuda.blockIdx.y, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, cuda.gridDim.x * cuda.blockDim.x


@cuda.jit
def clear(words: Any) -> None:
    mesh, thread, threads = _share()
    for i in range(thread, words.shape[1], threads):
        words[mesh, i] = 0


@cuda.jit
def measure(vertices: Any, faces: Any, first: Any, boxes: Any) -> None:
    """Widen each box to the vertices that its faces use. One that is not finite makes it infinite."""
    mesh, thread, threads = _share()
    for axis in range(3):
        low, high = np.inf, -np.inf
        for face in range(first[mesh, 1] + thread, first[mesh + 1, 1], threads):
            for corner in range(3):
                value = vertices[first[mesh, 0] + faces[face, corner], axis]
                low, high = min(low, value), max(high, value) if value == value else np.inf
        cuda.atomic.min(boxes, (mesh, 0, axis), low)
        cuda.atomic.max(boxes, (mesh, 1, axis), high)


@cuda.jit
def snap(vertices: Any, first: Any, cubes: Any, size: int, shift: int, points: Any) -> None:
    """`cubes` holds each grid's centre and side. What lies far outside is in no face."""
    mesh, thread, threads = _share()
    side = cubes[mesh, 3]
    for i in range(first[mesh, 0] + thread, first[mesh + 1, 0], threads):
        for axis in range(3):
            offset = vertices[i, axis] - cubes[mesh, axis]
            points[i, axis] = nearest_step(offset if abs(offset) <= side else 0.0, side, size, shift)


@cuda.jit(device=True)
def _draw(points: Any, faces: Any, face: int, size: int, shift: int, bits: Any, lane: int, lanes: int) -> None:
    row = np.int64(WORD * words_for(size))
    rasterize(points, faces, face, shift, 0, size - 1, bits, 0, row, row * size, lane, lanes)


@cuda.jit
def draw_small(
    points: Any, faces: Any, first: Any, size: int, shift: int, surface: Any, queue: Any, counts: Any
) -> None:
    """A small triangle takes a thread. The large ones are queued."""
    mesh, thread, threads = _share()
    own = points[first[mesh, 0] :]
    for face in range(first[mesh, 1] + thread, first[mesh + 1, 1], threads):
        cells = 0
        for axis in range(3):
            low, high = cell_range(coordinates(own, faces, face, axis), shift)
            cells += high - low + 1
        if cells <= SMALL_TRIANGLE_CELLS:
            _draw(own, faces, face, size, shift, surface[mesh], 0, 1)
        else:
            queue[first[mesh, 1] + cuda.atomic.add(counts, (mesh, QUEUED), 1)] = face


@cuda.jit
def draw_queued(
    points: Any, faces: Any, first: Any, size: int, shift: int, surface: Any, queue: Any, counts: Any
) -> None:
    """A warp shares the rows of each."""
    mesh, thread, threads = _share()
    for entry in range(thread // WARP, counts[mesh, QUEUED], threads // WARP):
        face = queue[first[mesh, 1] + entry]
        _draw(points[first[mesh, 0] :], faces, face, size, shift, surface[mesh], thread % WARP, WARP)


@cuda.jit
def flood(surface: Any, size: int, along_z: bool, outside: Any, counts: Any) -> None:
    """Carry the outside along y or z, there and back, and along x as it goes. A thread has a column of words."""
    mesh, thread, threads = _share()
    words = words_for(size)
    step, across = (words * size, words) if along_z else (words, words * size)
    for column in range(thread, words * size, threads):
        x, reached = column % words, -1
        for place in range(2 * size):
            i = x + column // words * across + min(place, 2 * size - 1 - place) * step
            before, free = outside[mesh, i], ~surface[mesh, i]
            from_left = 1 if x == 0 or outside[mesh, i - 1] < 0 else 0
            from_right = ~_BELOW_THE_SIGN if x == words - 1 or outside[mesh, i + 1] & 1 else 0
            grown, reached = ((-1 if place == size else reached) | before | from_left | from_right) & free, 0
            while grown != reached:
                reached, grown = grown, (grown | grown << 1 | grown >> 1 & _BELOW_THE_SIGN) & free
            if reached != before:
                outside[mesh, i], counts[mesh, IS_SPREADING] = reached, 1


@cuda.jit
def find_probes(surface: Any, outside: Any, size: int, probes: Any, counts: Any) -> None:
    """Count the sealed cells, and list those with none before them along any axis: every region has one."""
    mesh, thread, threads = _share()
    words, inner = words_for(size), 0
    for i in range(thread + words * size, surface.shape[1], threads):
        sealed = ~(surface[mesh, i] | outside[mesh, i])
        inner += cuda.popc(np.uint64(sealed))
        corners = sealed & ~(sealed << 1) & surface[mesh, i - words] & surface[mesh, i - words * size]
        for bit in range(WORD if corners else 0):
            if corners >> bit & 1:
                slot = min(cuda.atomic.add(counts, (mesh, PROBES), 1), probes.shape[1] - 1)
                probes[mesh, slot, 0], probes[mesh, slot, 1] = i % words * WORD + bit, i // words % size
                probes[mesh, slot, 2] = i // (words * size)
    cuda.atomic.add(counts, (mesh, INNER_CELLS), inner)


@cuda.jit
def inspect(points: Any, faces: Any, first: Any, shift: int, probes: Any, windings: Any, counts: Any) -> None:
    """Add up what tells a closed mesh, and the winding number at the centre of each probe's cell."""
    mesh, thread, threads = _share()
    own, of_edges, of_faces = points[first[mesh, 0] :], 0, 0
    for face in range(first[mesh, 1] + thread, first[mesh + 1, 1], threads):
        x, y, z = coordinates(own, faces, face, 0), coordinates(own, faces, face, 1), coordinates(own, faces, face, 2)
        sums = hashes(point_key(x[0], y[0], z[0]), point_key(x[1], y[1], z[1]), point_key(x[2], y[2], z[2]))
        of_edges, of_faces = of_edges + sums[0], of_faces + sums[1]
        (lowest, highest), half = cell_range(z, shift), 1 << (shift - 1)
        for i in range(min(counts[mesh, PROBES], probes.shape[1])):
            if lowest <= probes[mesh, i, 2] <= highest:
                px, py, pz = probes[mesh, i, 0] << shift, probes[mesh, i, 1] << shift, probes[mesh, i, 2] << shift
                facing, ahead = crossing(x, y, z, px + half, py + half, pz + half)
                if ahead > 0:
                    cuda.atomic.add(windings, (mesh, i), facing)
    cuda.atomic.add(counts, (mesh, EDGE_HASHES), of_edges)
    cuda.atomic.add(counts, (mesh, FACE_HASHES), of_faces)


@cuda.jit
def invert(outside: Any) -> None:
    mesh, thread, threads = _share()
    for i in range(thread, outside.shape[1], threads):
        outside[mesh, i] = ~outside[mesh, i]


@cuda.jit(device=True)
def _block_start(cell: int, coarse: int, fine: int) -> tuple[int, int]:
    """The word and the place in it of a coarse cell's first fine cell."""
    x, y, z = cell % coarse * fine, cell // coarse % coarse * fine, cell // (coarse * coarse) * fine
    return (z * coarse * fine + y) * words_for(coarse * fine) + x // WORD, x % WORD


@cuda.jit
def mark_cells(fine_cells: Any, coarse: int, fine: int, marked: Any) -> None:
    """Set the coarse cells that hold any of the fine cells."""
    mesh, thread, threads = _share()
    words = words_for(coarse * fine)
    for cell in range(thread, coarse * coarse * coarse, threads):
        (word, place), seen = _block_start(cell, coarse, fine), 0
        for row in range(fine * fine):
            seen |= block_row(fine_cells[mesh], word + (row // fine * coarse * fine + row % fine) * words, place, fine)
        if seen:
            cuda.atomic.or_(marked, (mesh, cell // WORD), np.int64(1) << cell % WORD)


@cuda.jit
def cut_blocks(fine_cells: Any, boundary: Any, first_block: Any, coarse: int, fine: int, fine_bits: Any) -> None:
    """`first_block` is the row in `fine_bits` of the first boundary cell in each word of `boundary`."""
    mesh, thread, threads = _share()
    words = words_for(coarse * fine)
    for cell in range(thread, coarse * coarse * coarse, threads):
        beside, bit = boundary[mesh, cell // WORD], cell % WORD
        if beside >> bit & 1:
            row = first_block[mesh, cell // WORD] + cuda.popc(np.uint64(beside & ~(-1 << bit)))
            word, place = _block_start(cell, coarse, fine)
            copy_block(fine_cells[mesh], word, place, words, words * coarse * fine, fine, fine_bits[row], 0)
