import json
import shutil

import numpy as np
import pytest
import trimesh
from manifold3d import Manifold
from test_outputs import run
from test_reading import CASES

import mrcnn
from mrcnn import signature
from mrcnn.shapes.read import read_shape
from mrcnn_study.library import FASTENERS, as_mesh, write_families


def plate(sides=32, hole=0.0, at=70.0, thickness=2.0):
    body = Manifold.cube((100, 60, thickness)) - Manifold.cylinder(9, 10, 10, sides, True).translate((25, 30, 0))
    return body - Manifold.cylinder(9, hole / 2, hole / 2, sides, True).translate((at, 20, 0)) if hole else body


def washer(sides=32, scale=1.0, thickness=0.8):
    return (Manifold.cylinder(thickness, 4.5, 4.5, sides) - Manifold.cylinder(9, 2.15, 2.15, sides, True)).scale(
        [scale] * 3
    )


def bolt(sides=32):
    return (
        Manifold.cylinder(30, 3, 3, sides)
        + Manifold.cylinder(4, 5.7, 5.7, 6)
        + Manifold.sphere(3, sides).translate((0, 0, 30))
    )


HANDED = Manifold.cube((50, 10, 10)) + Manifold.cube((10, 30, 10)) + Manifold.cube((10, 10, 20)).translate((40, 0, 0))
BAR = Manifold.cube((3000, 100, 8), True)
SAME = {
    "a coarser mesh": (plate(64, 3), plate(16, 3)),
    "an odd number of facets": (washer(60), washer(17)),
    "doubly curved": (bolt(64), bolt(20)),
    "moved and turned": (HANDED, HANDED.rotate((90, 0, 180)).translate((900, -40, 7))),
    "tilted": (plate(32, 3), plate(24, 3).rotate((20, 31, 47))),
    "subdivided": (plate(), plate().refine(3)),
}
DIFFERENT = {
    "M4 and M5": (washer(), washer(scale=1.11)),
    "a little larger": (washer(), washer(scale=1.02)),
    "a little thicker": (washer(), washer(thickness=0.83)),
    "one small hole": (plate(), plate(hole=0.5)),
    "a hole that is moved": (plate(hole=3), plate(hole=3, at=70.5)),
    "a hole that is wider": (plate(hole=3), plate(hole=3.3)),
    "a long tube's wall": tuple(
        Manifold.cube((3000, 100, 60), True) - Manifold.cube((4000, 100 - 2 * wall, 60 - 2 * wall), True)
        for wall in (4, 4.2)
    ),
    "a small hole in a long bar": (BAR, BAR - Manifold.cylinder(99, 0.5, 0.5, 32, True)),
    "the other hand": (HANDED, HANDED.mirror((1, 0, 0))),
    "an octagon": (washer(), washer(8)),
}


@pytest.mark.parametrize("name", SAME | DIFFERENT)
def test_duplicates_are_the_same_geometry_at_the_same_size(tmp_path, name):
    for solid, path in zip((SAME | DIFFERENT)[name], ("a.stl", "b.obj"), strict=True):
        as_mesh(solid).export(tmp_path / path)
    expected = [[str(tmp_path / "b.obj"), str(tmp_path / "a.stl")]] * (name in SAME)
    assert mrcnn.duplicates(tmp_path).to_numpy().tolist() == expected


def test_a_step_file_its_meshes_and_copies_of_a_cloud(tmp_path, capsys):
    shutil.copy(CASES / "countersunk_washer.step", tmp_path / "a.step")
    for name, resolution in (("b.ply", 32), ("c.glb", 2000)):
        trimesh.Trimesh(*read_shape(tmp_path / "a.step", resolution=resolution)).export(tmp_path / name)
    cloud = np.random.default_rng(0).random((300, 3)) * (3, 2, 1)
    for name, points in {"d.xyz": cloud, "e.xyz": cloud[::-1] + 5, "f.xyz": cloud[1:]}.items():
        np.savetxt(tmp_path / name, points)
    run("duplicates", tmp_path, "--format", "json")
    found = [[path[-5:] for path in row.values()] for row in json.loads(capsys.readouterr().out)]
    assert found == [["b.ply", ".step"], ["c.glb", ".step"], ["e.xyz", "d.xyz"]]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return write_families(tmp_path_factory.mktemp("library"), FASTENERS, 10, 0)


@pytest.mark.parametrize("family", ["washer", "nut", "bracket"])
def test_the_nearest_parts_are_the_twin_and_then_its_family(library, model, family):
    query = trimesh.load(twin := library / family / "train/3.off").subdivide()
    turned = query.copy().apply_transform(trimesh.transformations.euler_matrix(1, 2, 3))
    for found in (mrcnn.similar(turned, library, 4), mrcnn.similar(query, library, 4, model=model)):
        assert found.path[0] == str(twin) and found.path.str.contains(f"/{family}/").all()
        assert found.distance.is_monotonic_increasing
    assert str(twin) not in mrcnn.similar(twin, library, 99).path.tolist()


def test_only_changed_files_are_read_again_and_bad_ones_are_named(library, tmp_path, monkeypatch):
    copy, query, read = shutil.copytree(library, tmp_path / "copy"), trimesh.creation.box(), []
    mrcnn.similar(query, copy)
    query.export(copy / "nut/train/0.off")
    (copy / "nut/train/1.off").write_text("OFF")
    monkeypatch.setattr(signature, "read_geometry", lambda source: read.append(source) or read_shape(source))
    with pytest.raises(mrcnn.InputError, match="1.off"):
        mrcnn.similar(query, copy)
    assert len(read) == 3
    with pytest.warns(UserWarning, match="1.off"):
        assert mrcnn.similar(query, copy, skip_bad=True).path[0].endswith("nut/train/0.off")


def test_a_part_that_the_model_cannot_take_is_a_bad_file(library, model, tmp_path):
    copy = shutil.copytree(library / "nut", tmp_path / "copy")
    np.savetxt(copy / "cloud.xyz", np.eye(3))
    with pytest.warns(UserWarning, match="cloud.xyz"):
        assert len(mrcnn.similar(copy / "train/0.off", copy, model=model, skip_bad=True)) == 9


def test_the_command_draws_a_contact_sheet(library, tmp_path, capsys):
    run("similar", library / "nut/train/0.off", library, "--count", 3, "-o", tmp_path / "sheet.png")
    assert capsys.readouterr().out.count("/nut/") == 3 and (tmp_path / "sheet.png").exists()
    assert repr(mrcnn.similar(library / "nut/train/0.off", library, 3).plot()) == "<Figure: 4 × (images: 1)>"


def test_a_saved_grid_stands_for_its_part(library, tmp_path):
    for name, source in {"a": "nut/train/3.off", "b": "nut/train/3.off", "c": "washer/train/3.off"}.items():
        mrcnn.voxelize(library / source).save(tmp_path / f"{name}.npz")
    found = mrcnn.similar(tmp_path / "c.npz", library, 4)
    assert found.path.str.contains("/washer/").all() and "5 × " in repr(found.plot())
    assert mrcnn.similar(library / "washer/train/0.off", tmp_path, 1).path[0].endswith("c.npz")
    assert mrcnn.duplicates(tmp_path).to_numpy().tolist() == [[str(tmp_path / "b.npz"), str(tmp_path / "a.npz")]]
    with pytest.raises(mrcnn.InputError, match="a.npz: a grid has no exact faces"):
        mrcnn.pretrained("features").features(tmp_path / "a.npz")
