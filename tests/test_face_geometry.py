"""Patches, surfaces and their measures, against closed forms and against the B-rep."""

import numpy as np
import pytest
import trimesh
from manifold3d import Manifold
from test_reading import CASES
from test_reading_cad import CORNERS, placed_twice, step_tetrahedron

import mrcnn
from mrcnn.faces.part import read_part
from mrcnn.faces.patches import Moments
from mrcnn.shapes.read import as_source, read_shape
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.machining.parts import machined_part


def read(source):
    if isinstance(source, Manifold):
        source = trimesh.Trimesh(source.to_mesh().vert_properties, source.to_mesh().tri_verts)
    return read_part(as_source(source), GridSettings(16, 4))


def in_order(graph):
    """What must not depend on how the part is stored."""
    return np.concatenate([np.sort(graph.surfaces, axis=0).ravel(), np.sort(graph.borders, axis=0).ravel()])


PLATE = Manifold.cube((100, 60, 20), center=True)
ROUNDED = Manifold.batch_hull([Manifold.cylinder(20, 6, 6, 24).translate((x, y, 0)) for x in (0, 88) for y in (0, 48)])


@pytest.mark.parametrize(
    ("solid", "count"),
    [
        (PLATE, 6),
        (PLATE - Manifold.cylinder(99, 1, 1, 12, center=True), 7),
        (PLATE - Manifold.cylinder(99, 20, 20, 200, center=True), 7),
        (PLATE - Manifold.cylinder(99, 9, 9, 8), 15),  # an octagon is no circle
        (PLATE.trim_by_plane((-0.02, 0, -1), -10), 7),  # two planes at one degree are not one curve
        (ROUNDED, 10),
        (Manifold.sphere(9, 32), 1),
    ],
)
def test_a_mesh_is_cut_into_the_faces_that_its_author_drew(solid, count):
    assert read(solid).face_of.max() + 1 == count


def test_areas_and_radii_are_those_of_the_closed_forms():
    part = read(Manifold.cylinder(100, 30, 30, 96) - Manifold.cylinder(101, 10, 10, 96))
    moments = Moments.of(part.mesh, part.face_of)
    order = np.argsort(moments.radius)
    assert 100 * moments.radius[order] == pytest.approx([-10, 0, 0, 30], abs=0.05)
    assert 1e4 * moments.area[order] / np.pi == pytest.approx([2000, 800, 800, 6000], rel=0.002)


def test_borders_are_convex_where_trimesh_says_so():
    solid = (PLATE - Manifold.cube((30, 20, 30)).rotate((0, 0, 20))).to_mesh()
    mesh = trimesh.Trimesh(solid.vert_properties, solid.tri_verts)
    part = read(mesh)
    convex = dict(zip(map(tuple, part.voxels.graph.pairs), part.voxels.graph.borders[:, 0] > 0, strict=True))
    pairs = part.face_of[mesh.face_adjacency]
    expected = {(a, b): flag for (a, b), flag in zip(pairs, mesh.face_adjacency_convex, strict=True) if a != b}
    assert convex == expected | {(b, a): flag for (a, b), flag in expected.items()} and not all(convex.values())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("change", ["moved", "inverted", "some flipped", "stored twice", "subdivided"])
def test_the_measures_depend_on_the_part_alone(seed, change):
    mesh, rng = machined_part(seed)[0], np.random.default_rng(seed)
    expected, faces = in_order(read(mesh).voxels.graph), mesh.faces
    changed = {
        "moved": lambda: trimesh.Trimesh(mesh.vertices[:, [1, 0, 2]] * 25.4 + 300, rng.permutation(faces)),
        "inverted": lambda: trimesh.Trimesh(mesh.vertices, faces[:, ::-1]),
        "some flipped": lambda: trimesh.Trimesh(
            mesh.vertices, np.where(rng.random((len(faces), 1)) < 0.2, faces[:, ::-1], faces)
        ),
        "stored twice": lambda: trimesh.Trimesh(mesh.vertices, np.vstack([faces, faces[:, ::-1], [[0, 0, 1]]])),
        "subdivided": mesh.subdivide,
    }[change]()
    assert in_order(read(changed).voxels.graph) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("ending", "options", "offset"), [("obj", {"digits": 3}, 0), ("stl", {}, 15_000)])
def test_a_files_few_digits_break_no_face_apart(tmp_path, ending, options, offset):
    solid = (PLATE - Manifold.cylinder(99, 5, 5, 48, center=True)).rotate((10, 0, 0)).to_mesh()
    trimesh.Trimesh(solid.vert_properties + offset, solid.tri_verts).export(path := tmp_path / f"a.{ending}", **options)
    assert read(path).face_of.max() + 1 == 7


def test_a_step_file_and_its_stl_have_the_same_surfaces(tmp_path):
    trimesh.Trimesh(*read_shape(CASES / "countersunk_washer.step")).export(tmp_path / "washer.stl")
    cad, mesh = read(CASES / "countersunk_washer.step"), read(tmp_path / "washer.stl")
    assert len(cad.voxels.surface_of_face) == (CASES / "countersunk_washer.step").read_text().count("ADVANCED_FACE")
    assert in_order(mesh.voxels.graph) == pytest.approx(in_order(cad.voxels.graph), abs=0.02)


def test_each_copy_in_an_assembly_has_its_own_faces(tmp_path):
    (path := tmp_path / "two.step").write_text(placed_twice(step_tetrahedron(CORNERS)))
    assert sorted(read(path).voxels.surface_of_face) == list(range(8))


def test_the_points_lie_on_their_surfaces():
    part = read(machined_part(0)[0])
    for surface, samples in enumerate(part.voxels.graph.samples.astype(float)):
        corners = part.mesh.corners[part.face_of == surface]
        for point in samples[:, 0]:
            nearest = trimesh.triangles.closest_point(corners, np.tile(point, (len(corners), 1)))
            assert np.linalg.norm(nearest - point, axis=1).min() < 1e-3


@pytest.mark.parametrize(
    ("source", "message"),
    [(np.eye(3), "point cloud"), (trimesh.Trimesh(np.eye(3), [[0, 1, 1]], process=False), "no area")],
)
def test_what_has_no_faces_is_refused(source, message):
    with pytest.raises(mrcnn.InputError, match=message):
        read(source)
