import numpy as np
import pytest
import torch
from torch.nn import functional as F

import mrcnn
from mrcnn.augment import Draws, augment, uniform_rotations
from mrcnn.device import CPU


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def views(grid, count, **settings):
    grids = grid.expand(count, -1, -1, -1, -1)
    recipe = mrcnn.Recipe(**{"shift": 0, "rotate": "none"} | settings)
    return augment(grids.float(), grids, Draws.random(count, CPU), recipe)


def test_mirror_and_shift_move_cells_exactly():
    grid = torch.zeros(1, 1, 8, 8, 8, dtype=torch.uint8)
    grid[0, 0, 2:5, 3:5, 1:7] = torch.rand(3, 2, 6) < 0.7
    allowed = {
        tuple(side.roll(tuple(np.subtract(step, 1)), (2, 3, 4)).flatten().tolist())
        for side in (grid, grid.flip(4))
        for step in np.ndindex(3, 3, 3)
    }
    assert {tuple(view.flatten().tolist()) for view in views(grid, 900, mirror=True, shift=1 / 8)} == allowed


def test_nothing_leaves_the_grid_unless_cropping_is_allowed():
    grid = torch.ones(1, 1, 8, 8, 8, dtype=torch.uint8)
    assert views(grid, 50, shift=0.25).all() and not views(grid, 50, shift=0.25, crop=True).all()


def test_quarter_turns_are_the_24_rotations_and_no_reflection():
    grid = torch.arange(1, 28, dtype=torch.uint8).view(1, 1, 3, 3, 3)
    rotations = {
        tuple(grid.rot90(a, (2, 3)).rot90(b, (3, 4)).rot90(c, (2, 3)).rot90(d, (2, 4)).flatten().tolist())
        for a, b, c, d in np.ndindex(4, 4, 4, 4)
    }
    found = {tuple(view.flatten().tolist()) for view in views(grid, 600, rotate="quarter", crop=True)}
    assert len(rotations) == 24 and found == rotations


def test_free_rotations_keep_a_ball_as_it_is():
    ball = ((torch.tensor(np.indices((24,) * 3)) - 11.5).norm(dim=0) < 12)[None, None].to(torch.uint8)
    assert (views(ball, 8, rotate="any") - ball).abs().mean() < 0.06


def test_free_rotations_point_a_rod_every_way():
    rod = torch.zeros(1, 1, 16, 16, 16, dtype=torch.uint8)
    rod[0, 0, :, 7:9, 7:9] = 1
    cells = torch.tensor(np.indices((16,) * 3)).flatten(1).float()
    axes = [torch.linalg.eigh(cells.cov(aweights=view.flatten()))[1][:, -1] for view in views(rod, 300, rotate="any")]
    # On a uniform sphere, each coordinate's size is uniform from 0 to 1 (Archimedes).
    quartiles = torch.stack(axes).abs().quantile(torch.tensor([0.25, 0.5, 0.75]), dim=0)
    assert (quartiles - torch.tensor([[0.25], [0.5], [0.75]])).abs().max() < 0.1


def test_random_rotations_never_reflect():
    rotations = uniform_rotations(torch.rand(50, 3))
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand(50, 3, 3))
    torch.testing.assert_close(rotations.det(), torch.ones(50))


def test_scaling_equals_torchs_own_resampling():
    grid, draws = torch.rand(6, 1, 8, 8, 8), Draws.random(6, CPU)
    zoom = 0.7 + 0.6 * draws.scales.flip(1)  # torch takes x, y, z
    matrices = F.pad(torch.diag_embed(1 / zoom), (0, 1))
    expected = F.grid_sample(grid, F.affine_grid(matrices, grid.shape, align_corners=False), align_corners=False)
    found = augment(grid, grid, draws, mrcnn.Recipe(shift=0, rotate="none", scale=0.3, crop=True))
    torch.testing.assert_close(found, expected)


def test_erasing_blanks_one_box_in_half_of_the_shapes():
    blanked = [(view[0] == 0).nonzero() for view in views(torch.ones(1, 1, 8, 8, 8), 400, erase=0.5)]
    boxes = [cells for cells in blanked if len(cells)]
    sides = torch.stack([cells.amax(0) - cells.amin(0) + 1 for cells in boxes])
    assert len(boxes) == pytest.approx(200, abs=30)
    assert sides.prod(1).tolist() == [len(cells) for cells in boxes]
    assert (sides.min(), sides.max()) == (2, 4)  # half the side, less what lies off the grid
