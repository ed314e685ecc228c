"""The whole fine grid as bricks of 4³ cells, a word each, so that one operation acts on 64 cells.

Bricks are indexed [z, y, x]. Within one, cell (x, y, z) is bit x + 4y + 16z.
"""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from mrcnn.bits import pack, words_for
from mrcnn.compiled import kernel
from mrcnn.voxels.blocks import block_words
from mrcnn.voxels.grid import Voxels

BRICK = 4
STRIDES = (1, BRICK, BRICK**2)  # bits from a cell to the next along x, y and z
FIRST_LAYERS = (0x1111_1111_1111_1111, 0x000F_000F_000F_000F, 0x0000_0000_0000_FFFF)  # the cells at x, y or z = 0


def to_bricks(voxels: Voxels) -> np.ndarray:
    """(n, n, n) int64. Cells past the end of the grid are empty."""
    c, f = voxels.coarse, voxels.fine
    has_block = voxels.boundary & (f > 1)
    is_full = voxels.coarse_grid & ~has_block
    if f % BRICK == 0:
        bricks = -is_full.reshape(c, c, c).astype(np.int64)
        for axis in range(3) if f > BRICK else ():
            bricks = bricks.repeat(f // BRICK, axis)
    else:
        bricks = np.zeros((math.ceil(c * f / BRICK),) * 3, np.int64)
        _copy(np.flatnonzero(is_full), np.full((is_full.sum(), words_for(f**3)), -1), bricks, c, f, True)
    if f == BRICK:  # a block is a brick
        np.place(bricks, has_block, voxels.fine_bits)
    else:
        _copy(np.flatnonzero(has_block), voxels.fine_bits, bricks, c, f, True)
    return bricks


def shifted(voxels: Voxels, uniform: np.ndarray, most: int) -> Voxels:
    """Moved by up to `most` whole fine cells along each axis, as three uniform numbers decide.

    No cell leaves the grid, so nothing of the shape changes but where the blocks cut it.
    """
    c, f, bricks = voxels.coarse, voxels.fine, to_bricks(voxels)
    for axis in range(3):
        layers = np.bitwise_or.reduce(bricks, axis=tuple({0, 1, 2} - {2 - axis}))
        used = np.flatnonzero(layers[:, None] >> np.arange(BRICK) * STRIDES[axis] & FIRST_LAYERS[axis])
        least, greatest = max(-most, -int(used[0])), min(most, c * f - 1 - int(used[-1]))
        bricks = moved(bricks, axis, least + int(uniform[axis] * (greatest - least + 1)))
    blocks = _to_blocks(bricks, c, f)
    surface = _exposed(bricks) if voxels.kind == "solid" else bricks
    boundary = np.count_nonzero(_to_blocks(surface, c, f), axis=1) > 0
    fine_bits = blocks[boundary, : block_words(f)]
    occupied = np.count_nonzero(blocks, axis=1) > 0
    return replace(voxels, occupied_bits=pack(occupied), boundary_bits=pack(boundary), fine_bits=fine_bits)


def moved(bricks: np.ndarray, axis: int, cells: int) -> np.ndarray:
    """Along x, y or z. What leaves at one end comes back at the other."""
    whole, rest = divmod(cells, BRICK)
    words, stride = np.roll(bricks, whole, 2 - axis).view(np.uint64), STRIDES[axis]
    staying = np.uint64(sum(FIRST_LAYERS[axis] << layer * stride for layer in range(BRICK - rest)))
    crossing = np.roll(words & ~staying, 1, 2 - axis)
    return ((words & staying) << rest * stride | crossing >> (BRICK - rest) * stride).view(np.int64)


def _exposed(bricks: np.ndarray) -> np.ndarray:
    """The filled cells that have an empty one beside them."""
    padded = covered = np.pad(bricks, 1)
    for axis, step in product(range(3), (-1, 1)):
        covered = covered & moved(padded, axis, step)
    return bricks & ~covered[1:-1, 1:-1, 1:-1]


def _to_blocks(bricks: np.ndarray, coarse: int, fine: int) -> np.ndarray:
    """(coarse**3, words): a block for every coarse cell."""
    blocks = np.zeros((coarse**3, words_for(fine**3)), np.int64)
    _copy(np.arange(coarse**3), blocks, bricks, coarse, fine, False)
    return blocks


@kernel
def _copy(cells: np.ndarray, blocks: np.ndarray, bricks: np.ndarray, coarse: int, fine: int, into_bricks: bool) -> None:
    """Add the blocks of these coarse cells to the bricks, or the other way round."""
    run = 4 if fine % 4 == 0 else 1  # cells that lie in one row of both a block and a brick
    mask = (1 << run) - 1
    for row, cell in enumerate(cells):
        left, front, bottom, bit = cell % coarse * fine, cell // coarse % coarse * fine, cell // coarse**2 * fine, 0
        for z in range(bottom, bottom + fine):
            for y in range(front, front + fine):
                for x in range(left, left + fine, run):
                    place = (z & 3) * 16 + (y & 3) * 4 + (x & 3)
                    if into_bricks:
                        bricks[z >> 2, y >> 2, x >> 2] |= (blocks[row, bit >> 6] >> (bit & 63) & mask) << place
                    else:
                        blocks[row, bit >> 6] |= (bricks[z >> 2, y >> 2, x >> 2] >> place & mask) << (bit & 63)
                    bit += run
