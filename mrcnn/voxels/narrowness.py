"""How narrow a part is at each block: whether its gaps are slots or holes, and its material walls or pins.

A block alone cannot tell the wall of a small hole from any other curved wall. So each empty cell
looks along the six directions of the grid for material, and each filled cell for air. A cell that
finds it on both sides along
    one axis lies in a slot, or a wall;
    two axes lies in a hole, or a pin;
    two axes, and on one side along the third, lies at a hole's bottom, or a pin's tip.
A block counts its cells of each kind, for a near, a middle and a far reach. Flat faces, edges and
convex curves count nothing, and no count changes when the part is mirrored or turned by a quarter.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from mrcnn.bits import count_word
from mrcnn.compiled import helper, kernel
from mrcnn.voxels.bricks import BRICK, FIRST_LAYERS, STRIDES, to_bricks
from mrcnn.voxels.grid import Voxels

REACHES = (1, 2, 4)  # bricks that a cell sees beyond its own
KINDS = ("slot", "hole", "bottom")
MEASURES = 2 * len(REACHES) * len(KINDS)  # for air and for material
LEVEL_BITS = 3  # a count is kept as its number of binary digits, up to 7, so that all fit in a word
_MARGIN = REACHES[-1]


def narrowness(voxels: Voxels) -> np.ndarray:
    """(boundary cells,) int64, each holding MEASURES levels of LEVEL_BITS."""
    levels = np.zeros(len(voxels.fine_bits), np.int64)
    cells = np.flatnonzero(voxels.boundary)
    bricks = to_bricks(voxels)
    padded = np.zeros(np.add(bricks.shape, 2 * _MARGIN), np.int64)
    padded[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = bricks
    _measure(padded.ravel(), len(padded), cells, voxels.coarse, voxels.fine, np.empty(MEASURES, np.int64), levels)
    return levels


@helper
def _lines(cells: int, axis: int) -> int:
    """All cells of a brick that share a line along `axis` with one of `cells`."""
    stride = STRIDES[axis]
    cells |= cells >> 2 * stride
    first = (cells | cells >> stride) & FIRST_LAYERS[axis]
    first |= first << stride
    return first | first << 2 * stride


@helper
def _seen_within(cells: int, axis: int) -> tuple[int, int]:
    """The cells of a brick that have one of `cells` behind them along `axis`, and those that have one ahead."""
    stride, layer = STRIDES[axis], FIRST_LAYERS[axis]
    behind = ahead = layers = 0
    for step in range(BRICK - 1, 0, -1):
        layers |= layer << (BRICK - 1 - step) * stride  # those that stay in the brick when moved by `step`
        behind |= (cells & layers) << step * stride
        ahead |= cells >> step * stride & layers
    return behind, ahead


@helper
def _enclosed(bricks: np.ndarray, at: int, step: int, axis: int, reach: int, invert: int) -> tuple[int, int]:
    """The cells of brick `at` that meet material (air, if `invert` is -1) on both sides, and on either."""
    behind, ahead = _seen_within(bricks[np.uintp(at)] ^ invert, axis)
    before = after = 0
    for distance in range(1, reach + 1):
        before |= bricks[np.uintp(at - distance * step)] ^ invert
        after |= bricks[np.uintp(at + distance * step)] ^ invert
    behind, ahead = behind | _lines(before, axis), ahead | _lines(after, axis)
    return behind & ahead, behind | ahead


@helper
def _count(bricks: np.ndarray, side: int, at: int, counts: np.ndarray) -> None:
    """Add one brick's cells to `counts`."""
    for material in range(2):
        own = bricks[np.uintp(at)] if material else ~bricks[np.uintp(at)]
        for far in range(len(REACHES) - 1, -1, -1):
            if not own:
                break
            x, x_once = _enclosed(bricks, at, 1, 0, REACHES[far], -material)
            y, y_once = _enclosed(bricks, at, side, 1, REACHES[far], -material)
            z, z_once = _enclosed(bricks, at, side * side, 2, REACHES[far], -material)
            own &= x | y | z  # what is open at this reach is open at the nearer ones
            two_axes = own & (x & y | x & z | y & z)
            first = (material * len(REACHES) + far) * len(KINDS)
            counts[first] += count_word(own)
            counts[first + 1] += count_word(two_axes)
            counts[first + 2] += count_word(two_axes & x_once & y_once & z_once)


@kernel
def _measure(
    bricks: np.ndarray, side: int, cells: np.ndarray, coarse: int, fine: int, counts: np.ndarray, levels: np.ndarray
) -> None:
    for row, cell in enumerate(cells):
        counts[:] = 0
        left, front, bottom = cell % coarse * fine, cell // coarse % coarse * fine, cell // coarse**2 * fine
        for z in range(bottom // BRICK, (bottom + fine - 1) // BRICK + 1):  # the bricks that the block touches
            for y in range(front // BRICK, (front + fine - 1) // BRICK + 1):
                for x in range(left // BRICK, (left + fine - 1) // BRICK + 1):
                    _count(bricks, side, ((z + _MARGIN) * side + y + _MARGIN) * side + x + _MARGIN, counts)
        for measure in range(MEASURES):
            digits = 64 - leading_zeros(counts[measure])
            levels[row] |= min(digits, 2**LEVEL_BITS - 1) << measure * LEVEL_BITS
