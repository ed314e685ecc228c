import numpy as np
import pytest
import trimesh
from oracles import box, soup
from scipy import ndimage

import mrcnn
from mrcnn.shapes.parts import make_part
from mrcnn.voxels.bricks import shifted
from mrcnn.voxels.narrowness import narrowness

GRIDS = [(6, 4), (3, 8), (7, 3), (11, 2), (2, 12)]


def scattered(coarse, fine):
    """Many small bodies, with gaps of every width between them."""
    rng = np.random.default_rng(fine)
    boxes = [box(corner, corner + rng.uniform(0.3, 7, 3)) for corner in rng.uniform(0, 16, (40, 3))]
    return mrcnn.voxelize(soup(np.concatenate(boxes)), coarse, fine)


def counted_cell_by_cell(voxels):
    """(boundary cells, 18) levels."""
    size, f = voxels.coarse * voxels.fine, voxels.fine
    solid, kinds = np.pad(voxels.to_dense(), (16, 16 + -size % 4)), []
    for own in (~solid, solid):
        for reach in (1, 2, 4):
            behind, ahead = np.zeros((2, 3, *solid.shape), bool)
            for axis, at in np.ndindex(3, len(solid)):
                other, start = np.moveaxis(~own, axis, 0), at // 4 * 4
                np.moveaxis(behind[axis], axis, 0)[at] = other[max(start - 4 * reach, 0) : at].any(0)
                np.moveaxis(ahead[axis], axis, 0)[at] = other[at + 1 : start + 4 + 4 * reach].any(0)
            axes = (behind & ahead).sum(0) * own
            kinds += [axes >= 1, axes >= 2, (axes >= 2) & (behind | ahead).all(0)]
    levels = []
    for corner in np.argwhere(voxels.boundary.reshape((voxels.coarse,) * 3))[:, ::-1] * f:
        bricks = tuple(slice(16 + low // 4 * 4, 16 + -(-(low + f) // 4) * 4) for low in corner)
        levels.append([min(int(kind[bricks].sum()).bit_length(), 7) for kind in kinds])
    return np.array(levels)


def levels_of(voxels):
    return narrowness(voxels)[:, None] >> 3 * np.arange(18) & 7


@pytest.mark.parametrize(("coarse", "fine"), GRIDS)
def test_narrowness_equals_counting_cell_by_cell(coarse, fine):
    voxels = scattered(coarse, fine)
    expected = counted_cell_by_cell(voxels)
    assert expected.any(0).all() and np.array_equal(levels_of(voxels), expected)


def test_a_convex_part_has_no_narrow_air():
    assert not levels_of(mrcnn.voxelize(trimesh.creation.cylinder(1, 1.3, 64), 16, 4))[:, :9].any()


@pytest.mark.parametrize(("coarse", "fine"), [*GRIDS, (20, 1)])
@pytest.mark.parametrize("solid", [True, False])
def test_shifting_the_bits_moves_every_cell_and_loses_none(coarse, fine, solid):
    voxels = mrcnn.voxelize(make_part("large_pocket", np.random.default_rng(0)), coarse, fine, solid)
    dense, moves = voxels.to_dense(), set()
    for uniform in np.random.default_rng(0).random((30, 3)):
        moved = shifted(voxels, uniform, most=5)
        found = moved.to_dense()
        move = np.argwhere(found).min(0) - np.argwhere(dense).min(0)
        assert np.array_equal(np.argwhere(found), np.argwhere(dense) + move)
        surface = found & ~ndimage.binary_erosion(found) if solid else found
        assert np.array_equal(moved.boundary, surface.T.reshape((coarse, fine) * 3).any((1, 3, 5)).ravel())
        moves.add(tuple(move))
    x, _, z = np.transpose(list(moves))
    assert set(x) == {0} and len(set(z)) >= 8 and np.abs(z).max() <= 5  # the part spans the grid in x
