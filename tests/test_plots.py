import numpy as np
import pytest
import trimesh
from oracles import box, soup

import mrcnn
from mrcnn.plots.render import render, two_tone
from mrcnn.plots.style import Picture


def test_a_figures_text_tells_a_blank_panel_from_a_drawn_one():
    figure = Picture(4, 2)
    assert repr(figure) == "<Figure: BLANK>"
    left, right = figure.subplots(1, 2)
    left.imshow(np.ones((4, 4, 3)))
    right.plot([np.nan], [1])
    assert repr(figure) == "<Figure: 2 × (BLANK)>"
    left.imshow(np.eye(3))
    right.plot([1, 2])
    assert repr(figure) == "<Figure: 1 × (images: 1); 1 × (lines: 1)>"


@pytest.mark.parametrize("view", [(1, 2, 3), (-3, 1, -1)])
def test_a_rendered_box_casts_the_shadow_of_a_box(view):
    image = render(mrcnn.voxelize(trimesh.creation.box((1, 0.5, 0.25)), 8, 4), "black", view=view)
    shadow = np.abs(view) @ [0.5 * 0.25, 1 * 0.25, 1 * 0.5] / np.linalg.norm(view)
    assert (image.max(2) == 0).mean() * 1.6**2 == pytest.approx(shadow, rel=0.02)  # the image spans 1.6 sides


def test_a_cut_opens_a_buried_void():
    voxels = mrcnn.voxelize(soup([*box(0, 10), *box(3.5, 6.5, flipped=True)]), 16, 2)
    is_inner = (np.abs(np.indices((16,) * 3) - 7.5) < 4).all(0).ravel()
    colours = two_tone(voxels.boundary & is_inner, "red", "black")
    assert not (np.ptp(render(voxels, colours), axis=2) > 0.3).any()
    assert (np.ptp(render(voxels, colours, cut=(16, 16)), axis=2) > 0.3).sum() > 500


def test_a_grids_section_shows_its_fine_cells():
    voxels = mrcnn.voxelize(trimesh.creation.annulus(0.4, 1, 0.7), 8, 4)
    kinds = voxels.plot().axes[2].images[0].get_array()
    assert np.array_equal(np.isin(kinds, (1, 3)), voxels.to_dense()[:, 16].T)
