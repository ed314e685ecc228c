import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from oracles import box, soup

import mrcnn
from mrcnn.shapes import files, read
from mrcnn.shapes.off import parse_off
from mrcnn.shapes.parts import FEATURES, make_part

CLEAN = "OFF\n4 4 0\n0 0 0\n2 0 0\n0 1 0\n0 0 1.5\n3 0 2 1\n3 0 1 3\n3 1 2 3\n3 0 3 2\n"
# A U whose fan from the first corner would cover the notch.
U_CORNERS = [(0, 0), (8, 0), (8, 8), (6, 8), (6, 2), (2, 2), (2, 8), (0, 8)]


def cells(source, **options):
    return mrcnn.voxelize(source, 4, 4, **options).to_dense()


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def with_columns(keyword, vertex_extra, face_extra=""):
    lines = CLEAN.splitlines()
    return "\n".join([keyword, lines[1], *(v + vertex_extra for v in lines[2:6]), *(f + face_extra for f in lines[6:])])


OFF_AS_FOUND = {
    "glued counts": CLEAN.replace("OFF\n", "OFF"),
    "counts on its line": CLEAN.replace("OFF\n", "OFF "),
    "no edge count": CLEAN.replace("4 4 0", "4 4"),
    "comments": "# made by é\n\n" + CLEAN.replace("\n", " # 1 2 3\n\n  # 4\n"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", " \t").replace("\n", "\t\n\t"),
    "exponents": CLEAN.replace("1.5", "+15E-1").replace("2 0 0", ".2e+1 -0. 0e9"),
    "long digits": CLEAN.replace("1.5", "1.5" + "0" * 40),
    "no final newline": CLEAN.strip(),
    "listed edges": CLEAN.replace("4 4 0", "4 4 1") + "0 1\n",
    "COFF": with_columns("COFF", " 255 0 0 255"),
    "NOFF": with_columns("NOFF", " 0 0 -1"),
    "face colours": with_columns("OFF", "", " 0.5 0.5 0.5 1"),
}


@pytest.mark.parametrize("name", OFF_AS_FOUND)
def test_off_as_it_is_found(name):
    for found, expected in zip(parse_off(OFF_AS_FOUND[name].encode()), parse_off(CLEAN.encode()), strict=True):
        assert np.array_equal(found, expected)


def test_off_numbers_equal_pythons():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(-12, 12, (3000, 3))
    for pattern in ("{!r}", "{:.6f}", "{:.8e}"):
        rows = [[pattern.format(value) for value in row] for row in values.tolist()]
        vertices, _ = parse_off("\n".join(["OFF 3000 0 0", *map(" ".join, rows)]).encode())
        np.testing.assert_allclose(vertices, np.array(rows, float), rtol=5e-16)


@pytest.mark.parametrize("extension", ["off", "obj", "ply"])
def test_concave_polygons_and_quads_among_triangles(tmp_path, extension):
    points = [f"{x} {y} 0" for x, y in U_CORNERS]
    polygons = [range(8), (0, 1, 4), (0, 1, 4, 5)]
    counted = [f"{len(p)} " + " ".join(map(str, p)) for p in polygons]
    ply = ["ply", "format ascii 1.0", "element vertex 8", *(f"property float {axis}" for axis in "xyz")]
    lines = {
        "off": ["OFF 8 3 0", *points, *counted],
        "obj": [*(f"v {p}" for p in points), *("f " + " ".join(f"{i - 8}//1" for i in p) for p in polygons), "v 9 9 9"],
        "ply": [*ply, "element face 3", "property list uchar int vertex_indices", "end_header", *points, *counted],
    }
    expected = np.ones((16, 16), bool)
    expected[4:12, 5:] = False
    expected[[4, 11], 5:] = True  # the notch's walls lie on grid planes and move inwards
    assert np.array_equal(
        cells(saved(tmp_path, f"u.{extension}", "\n".join(lines[extension]) + "\n"))[:, :, 8], expected
    )


@pytest.fixture(scope="module")
def bracket():
    return trimesh.util.concatenate([soup(box(0, [8, 3.1, 1.2])), soup(box([0.1, 0.1, 1], [1.3, 2, 5.3]))]).process()


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "obj", "ply", "glb", "3mf", "off"])
def test_every_format_gives_the_same_grid(tmp_path, bracket, kind):
    path = saved(tmp_path, f"pièce de test.{kind[:3].upper()}", bracket.export(file_type=kind))
    assert np.array_equal(cells(path), cells(bracket))


def test_stl_as_it_is_found(tmp_path, bracket):
    binary, text = bracket.export(file_type="stl"), bracket.export(file_type="stl_ascii")
    named = "solid vertex normal é\n" + text.partition("\n")[2]
    forms = [
        b"solid" + binary[5:],
        binary + b"\0\n",
        text.upper(),
        text.replace("\n", "\r"),
        named.encode("cp1252"),
        text.encode("utf-16"),
    ]
    for content in forms:
        assert np.array_equal(cells(saved(tmp_path, "part.stl", content)), cells(bracket))


@pytest.mark.parametrize("kind", ["glb", "3mf"])
def test_scenes_are_flattened_with_their_transforms(tmp_path, bracket, kind):
    scene, turn = trimesh.Scene(), trimesh.transformations.euler_matrix(0, 0, np.pi / 2)
    turn[:3, 3] = [12.1, 0, 0]
    scene.add_geometry(bracket, node_name="a")
    scene.add_geometry(bracket, node_name="b", transform=turn)
    expected = cells(bracket + bracket.copy().apply_transform(turn))
    assert np.array_equal(cells(scene), expected)
    assert np.array_equal(cells(saved(tmp_path, f"scene.{kind}", scene.export(file_type=kind))), expected)


@pytest.mark.parametrize(("up", "angles"), [("y", (-np.pi / 2, 0, 0)), ("x", (0, np.pi / 2, 0))])
def test_the_up_axis_is_turned_to_z(bracket, up, angles):
    lying = bracket.copy().apply_transform(trimesh.transformations.euler_matrix(*angles))
    assert np.array_equal(cells(lying, up=up), cells(bracket))


def test_point_cloud_files(tmp_path):
    points = np.random.default_rng(0).integers(0, 999, (200, 3)).astype(float)
    rows = [" ".join(map(str, point)) for point in points]
    forms = {
        "a.xyz": "\n".join(rows),
        "b.xyz": "X,Y,Z,R\r\n" + "\r\n".join(row.replace(" ", ",") + ",255" for row in rows),
        "c.ply": trimesh.PointCloud(points).export(file_type="ply"),
    }
    for name, content in forms.items():
        assert np.array_equal(cells(saved(tmp_path, name, content)), cells(points))


def step_tetrahedron(corners):
    """A faceted B-rep in millimetres."""
    entities = []

    def add(text):
        entities.append(f"#{len(entities) + 1}={text};")
        return f"#{len(entities)}"

    def triple(values):
        return "(" + ",".join(f"{value:.6f}" for value in values) + ")"

    points, faces = [add(f"CARTESIAN_POINT('',{triple(corner)})") for corner in corners], []
    for a, b, c in ((0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)):
        along = corners[b] - corners[a]
        axes = [add(f"DIRECTION('',{triple(v)})") for v in (np.cross(along, corners[c] - corners[a]), along)]
        frame = add(f"AXIS2_PLACEMENT_3D('',{points[a]},{axes[0]},{axes[1]})")
        loop = add(f"POLY_LOOP('',({points[a]},{points[b]},{points[c]}))")
        bound, plane = add(f"FACE_OUTER_BOUND('',{loop},.T.)"), add(f"PLANE('',{frame})")
        faces.append(add(f"FACE_SURFACE('',({bound}),{plane},.T.)"))
    shell = add(f"CLOSED_SHELL('',({','.join(faces)}))")
    solid, unit = (add(f"FACETED_BREP('',{shell})"), add("(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.))"))
    space = add(
        f"(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT(({unit}))REPRESENTATION_CONTEXT('',''))"
    )
    shape, context = (add(f"FACETED_BREP_SHAPE_REPRESENTATION('',({solid}),{space})"), add("APPLICATION_CONTEXT('')"))
    product = add("PRODUCT('part','part','',({}))".format(add(f"PRODUCT_CONTEXT('',{context},'mechanical')")))
    formation = add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
    definition = add(
        "PRODUCT_DEFINITION('','',{},{})".format(formation, add(f"PRODUCT_DEFINITION_CONTEXT('',{context},'design')"))
    )
    add("SHAPE_DEFINITION_REPRESENTATION({},{})".format(add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})"), shape))
    header = "FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));"
    return "\n".join(
        ["ISO-10303-21;", "HEADER;", header, "ENDSEC;", "DATA;", *entities, "ENDSEC;", "END-ISO-10303-21;\n"]
    )


def test_step_keeps_its_axes_and_comes_in_millimetres(tmp_path):
    corners = np.array([[0, 0, 0], [20, 0, 0], [0, 11.3, 0], [0, 0, 14.7]])
    expected = mrcnn.voxelize(trimesh.Trimesh(corners, parse_off(CLEAN.encode())[1]), 4, 4)
    found = mrcnn.voxelize(saved(tmp_path, "part.STEP", step_tetrahedron(corners)), 4, 4)
    assert np.array_equal(found.to_dense(), expected.to_dense()) and found.pitch == pytest.approx(20 / 16)


BAD_FILES = {
    "empty.off": ("", "empty"),
    "text.off": ("hello", "must begin with OFF"),
    "short.off": (CLEAN[:-8], "truncated"),
    "cut.off": (CLEAN[:-3], "truncated"),
    "index.off": (CLEAN.replace("3 1 2 3", "3 1 2 4"), "line 9: face 3 .* out of range"),
    "negative.off": (CLEAN.replace("3 1 2 3", "3 1 2 -1"), "out of range"),
    "nan.off": (CLEAN.replace("1.5", "nan"), "line 6: vertex 4 .* finite"),
    "overflow.off": (CLEAN.replace("1.5", "1e999"), "finite"),
    "comma.off": (CLEAN.replace("1.5", "1,5"), "line 6"),
    "counts.off": (CLEAN.replace("4 4 0", "999999999999 4 0"), "too short for"),
    "polygon.off": (CLEAN.replace("3 1 2 3", "99999999999 1 2 3"), "face 3"),
    "extra.off": (CLEAN.replace("4 4 0", "4 3 0"), "more rows"),
    "point.off": ("OFF 3 1 0\n1 1 1\n1 1 1\n1 1 1\n3 0 1 2\n", "no extent"),
    "nothing.off": ("OFF 0 0 0\n", "no geometry"),
    "part.sldprt": ("x", "unknown format"),
    "nan.obj": ("v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n", "NaN"),
    "index.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", "out of range"),
    "cut.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2", "truncated"),
    "comma.xyz": ("1,5 2,5 3,5\n4,5 5,5 7,5\n", "decimal commas"),
    "cut.step": ("ISO-10303-21;\nHEADER;", "truncated"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_files_are_named_with_the_cause(tmp_path, name):
    content, cause = BAD_FILES[name]
    with pytest.raises(mrcnn.InputError, match=f"{name}: .*{cause}"):
        mrcnn.voxelize(saved(tmp_path, name, content))


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "ply", "ply_ascii", "glb", "3mf"])
@pytest.mark.parametrize("share", [0.3, 0.7, 0.95])
def test_a_truncated_file_never_gives_part_of_a_shape(tmp_path, bracket, kind, share):
    content = (
        bracket.export(file_type="ply", encoding="ascii") if kind == "ply_ascii" else bracket.export(file_type=kind)
    )
    with pytest.raises(mrcnn.InputError, match="cut"):
        mrcnn.voxelize(saved(tmp_path, f"cut.{kind[:3]}", content[: int(share * len(content))]))


@pytest.mark.parametrize("source", [np.zeros((5, 2)), [], None, [[0, 0, np.inf], [1, 1, 1]], "absent.stl"])
def test_bad_sources_raise_input_error(source):
    with pytest.raises(mrcnn.InputError):
        mrcnn.voxelize(source)


def test_limits_are_enforced(tmp_path, monkeypatch):
    path = saved(tmp_path, "huge.off", CLEAN)
    monkeypatch.setattr(read, "MAX_TRIANGLES", 3)
    with pytest.raises(mrcnn.InputError, match="4 triangles .* over the limit"):
        mrcnn.voxelize(path)
    os.truncate(path, files.MAX_FILE_BYTES + 1)
    with pytest.raises(mrcnn.InputError, match="bytes is over the limit"):
        mrcnn.voxelize(path)


def test_folders_and_zips_pass_over_clutter_but_not_shapes(tmp_path):
    names = ["a/x.OFF", "a/y.igs", "a/._x.off", ".git/z.off", "__MACOSX/a/x.off", "README.txt"]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in names:
            (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            archive.write(saved(tmp_path / "set", name, CLEAN), name)
    for root in ("set", "set.zip"):
        found = files.find_shapes(tmp_path / root)
        assert list(found) == ["a/x.OFF", "a/y.igs"] and found["a/x.OFF"].read() == CLEAN.encode()


@pytest.mark.parametrize("name", FEATURES)
def test_built_in_parts_are_closed_solids(name):
    for seed in range(20):
        mesh = trimesh.Trimesh(*make_part(name, np.random.default_rng(seed)))
        assert mesh.is_volume and mesh.volume < mesh.convex_hull.volume


def fuzz(rounds):
    rng, seeds = np.random.default_rng(0), [text.encode() for text in OFF_AS_FOUND.values()]
    pieces = [
        b"",
        b" ",
        b"\n",
        b"#",
        b"-",
        b".",
        b"e",
        b"1",
        b"4",
        b"5 0 1",
        b"\0",
        b"\xff",
        b"9" * 30,
        b"e-400",
        b"e280",
    ]
    outcomes = set()
    for _ in range(rounds):
        data = seeds[rng.integers(len(seeds))]
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            data = (
                data[:at]
                + pieces[rng.integers(len(pieces))]
                + data[at + rng.choice([0, 1, 2, 999], p=[0.4, 0.4, 0.1, 0.1]) :]
            )
        try:
            mrcnn.voxelize(read.Shape(*parse_off(data)), 5, 3)
            outcomes.add("read")
        except mrcnn.InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_fuzzed_off_files_with_bounds_checks_on(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    program = "import test_reading; test_reading.fuzz(30_000)"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, env=environment, check=True)


def test_a_binary_ply_may_mix_quads_and_triangles(tmp_path):
    points = np.array([[0, 0, 0], [4, 0, 0], [4, 4, 0], [0, 4, 0], [1, 2, 3]], "<f4")
    polygons = [[0, 3, 2, 1], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]
    head = "ply\nformat binary_little_endian 1.0\ncomment pièce\nelement vertex 5\n"
    head += "".join(f"property float {axis}\n" for axis in "xyz")
    head += "element face 5\nproperty list uchar int vertex_indices\nend_header\n"
    content = head.encode("cp1252") + points.tobytes()
    content += b"".join(bytes([len(polygon)]) + np.array(polygon, "<i4").tobytes() for polygon in polygons)
    assert np.array_equal(cells(saved(tmp_path, "a.ply", content)), cells(trimesh.Trimesh(points).convex_hull))
    with pytest.raises(mrcnn.InputError, match="truncated"):
        mrcnn.voxelize(saved(tmp_path, "a.ply", content[:-13]))


def test_files_that_would_lose_a_body_or_a_face_are_refused(tmp_path, bracket):
    stl, step = bracket.export(file_type="stl_ascii"), step_tetrahedron(parse_off(CLEAN.encode())[0])
    tree = b'{"extensionsRequired": ["KHR_draco_mesh_compression"]}'
    forms = {
        "second.stl": (stl + "\n" + stl[:60], "endsolid"),
        "extra.ply": (bracket.export(file_type="ply", encoding="ascii") + b"3 0 1 2\n", "header says"),
        "plane.step": (re.sub(r"#\d+=PLANE.*", "", step, count=1), "not defined"),
        "draco.glb": (b"glTF" + bytes(8) + len(tree).to_bytes(4, "little") + b"JSON" + tree, "draco"),
        "nurbs.obj": ("v 0 0 0\nv 1 1 1\nsurf 0 1 0 1 1 2\n", "NURBS"),
        "gap.xyz": ("0,0,0,9\n1,,1,200\n", "empty coordinate"),
    }
    for name, (content, cause) in forms.items():
        with pytest.raises(mrcnn.InputError, match=cause):
            mrcnn.voxelize(saved(tmp_path, name, content))


def test_link_loops_versioned_files_and_windows_zips(tmp_path):
    (folder := tmp_path / "set" / "a").mkdir(parents=True)
    saved(folder, "part.prt.1", "x")
    (folder / "all").symlink_to("..")
    assert list(files.find_shapes(tmp_path / "set")) == ["a/part.prt.1"]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("a\\x.off", CLEAN)
    assert files.find_shapes(tmp_path / "set.zip")["a/x.off"].read() == CLEAN.encode()
