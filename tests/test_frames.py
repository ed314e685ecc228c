"""Grids in the file's units, and their exports."""

import base64
import itertools
import zlib
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import trimesh
from manifold3d import Manifold
from oracles import box, separating_axis_cells, soup

import mrcnn

BRACKET = soup([*box([5, 6, 7], [13, 8, 8]), *box([5, 6, 7], [6, 10, 9])])


def as_mesh(solid):
    mesh = solid.to_mesh()
    return trimesh.Trimesh(mesh.vert_properties[:, :3], mesh.tri_verts, process=False)


@pytest.mark.parametrize("fine", [None, 1, 3, 8])
def test_a_pitch_starts_the_grid_at_the_low_corner(fine):
    triangles = np.random.default_rng(0).random((6, 3, 3)) * [30, 4, 9] - 17
    voxels = mrcnn.voxelize(soup(triangles), fine=fine, solid=False, pitch=0.4)
    assert voxels.pitch == 0.4 and np.array_equal(voxels.origin, triangles.min((0, 1)))
    cells, scaled = voxels.to_dense(), (triangles - voxels.origin) / 0.4
    assert not (separating_axis_cells(scaled, len(cells), grow=-1e-3) & ~cells).any()
    assert not (cells & ~separating_axis_cells(scaled, len(cells), grow=1e-3)).any()


@pytest.mark.parametrize("pitch", [1, 0.5, 0.1])
@pytest.mark.parametrize(
    "stored", [lambda mesh: mesh, lambda mesh: soup(mesh.triangles[:, ::-1].astype(np.float32) + 0.3)]
)
def test_round_dimensions_at_a_round_pitch_give_the_exact_volume(pitch, stored):
    part = Manifold.cube((12, 7, 5)) - Manifold.cube((9, 9, 9)).translate((8, -1, 2))
    part -= Manifold.cube((2, 3, 9)).translate((1, 2, 1))
    voxels = mrcnn.voxelize(stored(as_mesh(part)), pitch=pitch)
    cells = voxels.to_dense(crop=True)
    assert cells.shape == tuple(round(side / pitch) for side in (12, 7, 5))
    assert cells.sum() * pitch**3 == pytest.approx(part.volume())
    assert voxels.volume_bounds[0] < part.volume() <= voxels.volume_bounds[1] < part.volume() + 1e-6


@pytest.mark.parametrize(
    "settings", [{"pitch": 0.5}, {"coarse": 10, "fine": 6}, {"pitch": 0.5, "coarse": 20, "fine": 4}]
)
def test_parts_in_shared_bounds_add_up_to_their_assembly(settings):
    parts = [box(0, 10), box([20, 0, 0], [30, 10, 10]), trimesh.creation.icosphere(2).triangles * 3 + [15, 5, 14]]
    assembly = soup(np.concatenate(parts))
    whole = mrcnn.voxelize(assembly, bounds=assembly.bounds, **settings)
    each = [mrcnn.voxelize(soup(part), bounds=assembly.bounds, **settings) for part in parts]
    assert all(np.array_equal(grid.origin, whole.origin) and grid.pitch == whole.pitch == 0.5 for grid in each)
    assert np.array_equal(sum(grid.to_dense().astype(int) for grid in each), whole.to_dense())
    assert each[1].to_dense(crop=True).shape == (20, 20, 20) and each[1].cell_bounds[0, 0] == 40


@pytest.mark.parametrize("axis", range(3))
def test_a_metre_of_shaft_at_a_fifth_of_a_millimetre(axis, tmp_path):
    shaft = trimesh.creation.cylinder(6, 1000, sections=64)
    voxels = mrcnn.voxelize(soup(np.roll(shaft.triangles, axis + 1, axis=2)), pitch=0.2)
    cells = np.moveaxis(voxels.to_dense(crop=True), axis, 0)
    assert cells.shape == (5000, 60, 60) and (cells == cells[0]).all()
    least, most = voxels.volume_bounds
    assert 0.9 * shaft.volume < least < shaft.volume < most < 1.1 * shaft.volume
    with pytest.raises(mrcnn.InputError, match="crop=True"):
        voxels.to_dense()
    voxels.save(tmp_path / "shaft.npz")
    assert mrcnn.Voxels.load(tmp_path / "shaft.npz").volume_bounds == (least, most)


def test_a_step_file_is_meshed_for_the_pitch():
    path = Path(__file__).parent / "cases" / "countersunk_washer.step"
    rough, exact = (mrcnn.voxelize(path, pitch=mrcnn.voxelize(path).pitch / times) for times in (1, 8))
    assert rough.volume_bounds[0] < exact.volume_bounds[0] < exact.volume_bounds[1] < rough.volume_bounds[1]
    # From above, the rim is a circle to within a cell.
    outline = np.argwhere(exact.to_dense(crop=True).any(np.ptp(exact.cell_bounds, axis=0).argmin())) - 511.5
    angles = (np.arctan2(*outline.T) * 30).astype(int)
    assert min(np.hypot(*outline[angles == angle].T).max() for angle in np.unique(angles)) > 511


@pytest.mark.parametrize(("coarse", "fine"), [(24, 4), (9, 11), (96, 1)])
def test_volume_bounds_hold_where_a_gap_is_thinner_than_a_cell(coarse, fine):
    comb = sum((Manifold.cube((0.9, 40, 40)).translate((1.3 * i, 0, 0)) for i in range(30)), Manifold.cube((38, 5, 5)))
    voxels = mrcnn.voxelize(as_mesh(comb), coarse, fine)
    assert 0 < voxels.volume_bounds[0] < comb.volume() < voxels.volume_bounds[1]
    assert voxels.volume_bounds[1] == pytest.approx(voxels.to_dense().sum() * voxels.pitch**3)
    assert replace(voxels, inner_cells=None).volume_bounds[0] <= voxels.volume_bounds[0]
    with pytest.raises(mrcnn.InputError, match="no volume"):
        _ = mrcnn.voxelize(BRACKET, solid=False).volume_bounds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"pitch": pitch}, "above zero") for pitch in (0, -1, np.nan, "1")),
        ({"pitch": 1e-300}, "choose a larger pitch"),
        ({"pitch": 0.0006}, "4096³ cells"),
        ({"pitch": 0.1, "coarse": 8, "fine": 4}, "80 cells long"),
        ({"bounds": [1, 2]}, "three numbers each"),
        ({"bounds": [[20, 20, 20], [0, 0, 0]]}, "low corner first"),
        ({"bounds": [[0, 0, 0], [12, 20, 20]]}, "outside the bounds"),
    ],
)
def test_frames_that_cannot_be_had_are_refused(settings, message):
    with pytest.raises(mrcnn.InputError, match=message):
        mrcnn.voxelize(BRACKET, **settings)


def test_arrays_keep_their_position_and_axes(tmp_path):
    voxels = mrcnn.voxelize(BRACKET, 8, 4)
    for crop in (False, True):
        voxels.save(tmp_path / "part.npy", crop)
        assert np.array_equal(np.load(tmp_path / "part.npy"), voxels.to_dense(crop))
        assert voxels.to_trimesh(crop).is_filled([[12.5, 7, 7.5], [5.5, 9.5, 8.5], [12.5, 9.5, 8.5]]).tolist() == [
            1,
            1,
            0,
        ]
    assert np.array_equal(voxels.to_dense(True), voxels.to_dense()[:, 8:24, 12:20])
    with pytest.raises(mrcnn.InputError, match="ending must be one of .npz"):
        voxels.save(tmp_path / "part.png")


def test_binvox_follows_its_specification(tmp_path):
    voxels = mrcnn.voxelize(BRACKET, 17, 3)
    voxels.save(tmp_path / "part.binvox")
    *header, runs = (tmp_path / "part.binvox").read_bytes().split(b"\n", 5)
    assert header == [b"#binvox 1", b"dim 51 51 51", b"translate 5.0 4.0 4.0", b"scale 8.0", b"data"]
    values, counts = np.frombuffer(runs, np.uint8).reshape(-1, 2).T
    assert counts.min() > 0 and counts.max() == 255
    assert np.array_equal(values.repeat(counts).reshape(51, 51, 51).transpose(0, 2, 1), voxels.to_dense())


@pytest.mark.parametrize("crop", [False, True])
def test_vti_holds_a_value_for_each_cell_in_place(tmp_path, crop):
    voxels = mrcnn.voxelize(BRACKET, 8, 4)
    voxels.save(tmp_path / "part.vti", crop)
    image = ElementTree.parse(tmp_path / "part.vti").find("ImageData")
    sides, text = (
        np.array(image.get("WholeExtent").split()[1::2], int),
        image.find("Piece/CellData/DataArray").text.strip(),
    )
    cells = np.frombuffer(zlib.decompress(base64.b64decode(text[44:])), bool).reshape(sides, order="F")
    assert np.array_equal(cells, voxels.to_dense(crop)) and image.get("Spacing") == "0.25 0.25 0.25"
    assert image.get("Origin") == ("5.0 6.0 7.0" if crop else "5.0 4.0 4.0")


def test_vtk_reads_the_vti(tmp_path):
    vtk = pytest.importorskip("vtk")  # the peers extra
    voxels = mrcnn.voxelize(BRACKET, 8, 4)
    voxels.save(tmp_path / "part.vti", crop=True)
    reader = vtk.vtkXMLImageDataReader(file_name=str(tmp_path / "part.vti"))
    reader.Update()
    assert reader.GetOutput().GetBounds() == (5, 13, 6, 10, 7, 9)
    assert np.array_equal(np.array(reader.GetOutput().GetCellData().GetScalars()), voxels.to_dense(True).ravel("F"))


@pytest.mark.parametrize("ending", ["stl", "ply", "obj", "off", "glb"])
def test_a_mesh_is_closed_even_where_cells_meet_along_an_edge(tmp_path, ending):
    cells = np.array(
        [cell for cell in itertools.product(range(5), repeat=3) if np.random.default_rng(cell).random() < 0.5]
    )
    voxels = mrcnn.voxelize(cells + 0.5, pitch=1, bounds=[[0, 0, 0], [5, 5, 5]])
    voxels.save(tmp_path / f"cells.{ending}")
    mesh = trimesh.load_mesh(tmp_path / f"cells.{ending}")
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.volume == pytest.approx(len(cells), rel=0.02)
    mrcnn.voxelize(BRACKET, pitch=0.5).save(tmp_path / f"bracket.{ending}")
    mesh = trimesh.load_mesh(tmp_path / f"bracket.{ending}")
    assert mesh.is_watertight and mesh.volume == pytest.approx(22) and np.allclose(mesh.bounds, BRACKET.bounds)
