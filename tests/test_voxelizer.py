import subprocess
import sys

import numpy as np
import pytest
import trimesh
from cells import run_cells
from oracles import box, documented_lattice, separating_axis_cells, soup

import mrcnn
from mrcnn.shapes.read import read_shape
from mrcnn.voxels import spans

RESOLUTIONS = [(4, 4), (5, 3), (2, 8), (13, 1), (1, 5), (3, 7)]


def dense(triangles, coarse=8, fine=4, solid=True):
    return mrcnn.voxelize(soup(triangles), coarse, fine, solid).to_dense()


def awkward_triangles(seed, size):
    """Large and tiny triangles, corners on grid planes, flat faces, slivers and segments."""
    rng = np.random.default_rng(seed)
    triangles = rng.uniform(0, size, (8, 3, 3))
    triangles[1] = triangles[1, 0] * 0.8 + rng.uniform(0, size / 5, (3, 3))
    triangles[2] = np.round(triangles[2])
    triangles[3, :, seed % 3] = rng.integers(size)
    triangles[4, 2] = triangles[4, :2].mean(0) + 1e-4
    triangles[5, 2] = triangles[5, 1]
    triangles[6] = np.round(triangles[6, :1])
    triangles[7, :, seed % 3] = triangles[7, 0, seed % 3] * 0.8 + rng.uniform(0, size / 10, 3)
    anchors = np.array([np.zeros((3, 3)), np.full((3, 3), size)])
    return np.concatenate([triangles[rng.random(8) < 0.6], anchors])


@pytest.mark.parametrize(("coarse", "fine"), RESOLUTIONS)
def test_surface_equals_the_separating_axis_oracle(coarse, fine):
    size = coarse * fine
    for seed in range(40):
        triangles = awkward_triangles(seed, size)
        lattice, cell = documented_lattice(triangles, size)
        expected = separating_axis_cells(lattice, size, cell)
        assert np.array_equal(dense(triangles, coarse, fine, solid=False), expected), seed


def test_rounding_moves_the_surface_by_less_than_a_ten_thousandth_of_a_cell():
    for seed in range(10):
        triangles = awkward_triangles(seed, 16)
        cells = dense(triangles, 4, 4, solid=False)
        assert not (separating_axis_cells(triangles, 16, grow=-1e-4) & ~cells).any()
        assert not (cells & ~separating_axis_cells(triangles, 16, grow=1e-4)).any()


def test_rows_longer_than_a_word_and_many_slabs(monkeypatch):
    monkeypatch.setattr(spans, "SLAB_WORDS", 1000)
    for seed in range(3):
        triangles = awkward_triangles(seed, 70)
        lattice, cell = documented_lattice(triangles, 70)
        assert np.array_equal(dense(triangles, 14, 5, False), separating_axis_cells(lattice, 70, cell))


@pytest.mark.parametrize(("coarse", "fine"), [(8, 4), (32, 4), (64, 4), (16, 8), (10, 3), (32, 1)])
@pytest.mark.parametrize("solid", [False, True])
def test_the_four_arrays_describe_the_dense_grid(coarse, fine, solid):
    mesh = trimesh.creation.torus(1, 0.45).apply_scale([1, 0.7, 1.3])
    voxels = mrcnn.voxelize(mesh, coarse, fine, solid)

    def blocks(filled):
        cells = mrcnn.voxelize(mesh, coarse * fine, 1, filled).to_dense()
        return cells.reshape((coarse, fine) * 3).transpose(4, 2, 0, 5, 3, 1).reshape(coarse**3, -1)

    boundary, expected = blocks(False).any(1), blocks(solid)
    assert np.array_equal(voxels.boundary, boundary)
    assert np.array_equal(voxels.coarse_grid, expected.any(1))
    assert np.array_equal(voxels.prefix_sum[boundary], np.arange(boundary.sum()))
    assert np.array_equal(voxels.fine_blocks, expected[boundary])
    assert voxels.to_dense().sum() == expected.sum()


@pytest.mark.parametrize(
    ("mesh", "volume"),
    [
        (trimesh.creation.icosphere(5), 4 / 3 * np.pi),
        (trimesh.creation.cylinder(1, 3, sections=256), 3 * np.pi),
        (trimesh.creation.torus(2, 1, 128, 128), 4 * np.pi**2),
    ],
)
def test_volume_lies_between_the_interior_and_the_solid(mesh, volume):
    solid, surface = (mrcnn.voxelize(mesh, 64, 4, filled) for filled in (True, False))
    outer = solid.to_dense().sum() * solid.pitch**3
    inner = outer - surface.to_dense().sum() * solid.pitch**3
    assert inner < volume < outer < 1.05 * volume


def test_a_box_on_grid_planes_has_its_exact_volume():
    voxels = mrcnn.voxelize(soup(box([10, 20, 30], [18, 24, 32])), 8, 4)
    expected = np.zeros((32,) * 3, bool)
    expected[:, 8:24, 12:20] = True
    assert np.array_equal(voxels.to_dense(), expected)
    assert (voxels.origin.tolist(), voxels.pitch) == ([10, 18, 27], 0.25)


def test_a_flat_sheet_is_one_cell_thick():
    cells = dense([[[0, 0, 5], [1, 0, 5], [1, 1, 5]], [[0, 0, 5], [1, 1, 5], [0, 1, 5]]])
    assert cells[:, :, 16].all() and cells.sum() == 32 * 32


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1000, 0), (25.4, -3), (1, 1e6)])
def test_units_position_and_face_order_do_not_matter(scale, offset):
    triangles = np.concatenate([box(0, [8, 4, 2]), trimesh.creation.icosphere(2).triangles + 2])
    moved = np.random.default_rng(0).permutation(triangles) * scale + offset
    assert np.array_equal(dense(moved, 16, 4), dense(triangles, 16, 4))


def test_unused_vertices_do_not_stretch_the_grid():
    mesh = trimesh.creation.icosphere(1)
    stray = trimesh.Trimesh([*mesh.vertices, [99, 99, 99]], mesh.faces, process=False)
    assert np.array_equal(mrcnn.voxelize(stray).to_dense(), mrcnn.voxelize(mesh).to_dense())


def test_points_set_the_cells_that_they_fall_in():
    points = np.random.default_rng(0).normal(size=(3000, 3)) * [1, 2, 3]
    voxels = mrcnn.voxelize(points, 4, 4)
    expected = np.zeros((16,) * 3, bool)
    expected[tuple(np.clip((points - voxels.origin) // voxels.pitch, 0, 15).astype(int).T)] = True
    assert voxels.kind == "points" and np.array_equal(voxels.to_dense(), expected)


def test_the_highest_resolution_stays_exact_and_small():
    voxels = mrcnn.voxelize(soup([[[0, 0, 0], [1, 0, 0], [0, 1, 0]]]), 64, 64, solid=False)
    assert voxels.fine_blocks.sum() == 4096 * 4097 // 2 + 4095  # the hypotenuse touches these at a corner


@pytest.mark.parametrize("settings", [(0, 4), (32, 0), (2.5, 4), (10**6, 1), (1024, 8), ("32", 4)])
def test_bad_resolutions_are_refused(settings):
    with pytest.raises(mrcnn.InputError, match="whole number"):
        mrcnn.voxelize(soup(box(0, 1)), *settings)


def test_voxelizing_imports_neither_torch_nor_matplotlib():
    program = "import sys, mrcnn; mrcnn.voxelize([[0,0,0],[1,2,3]]); mrcnn.VoxelDataset; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numba" in modules and not {"torch", "matplotlib"} & set(modules)


def test_agreement_with_open3d():
    pytest.importorskip("open3d")  # the peers extra
    torus = read_shape(trimesh.creation.torus(1, 0.4, 50, 50))
    assert run_cells("06_benchmarks", "open3d")["differing_cells"](torus, 64) < 0.1
