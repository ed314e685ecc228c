import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from oracles import box, soup

import mrcnn
from mrcnn.shapes import limits, obj, read
from mrcnn.shapes.off import parse_off
from mrcnn.shapes.parts import FEATURES, make_part
from mrcnn.shapes.ply import parse_ply
from mrcnn.shapes.stl import parse_stl

CASES = Path(__file__).parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
CLEAN = "OFF\n4 4 0\n0 0 0\n2 0 0\n0 1 0\n0 0 1.5\n3 0 2 1\n3 0 1 3\n3 1 2 3\n3 0 3 2\n"
PYRAMID = [[-2, -2, 0], [2, -2, 0], [2, 2, 0], [-2, 2, 0], [1, 0, 300]]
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


@pytest.mark.parametrize("name", EXPECTED)
def test_awkward_files(name):
    expected = EXPECTED[name]
    if "refusal" in expected:
        with pytest.raises(mrcnn.InputError, match=expected["refusal"]):
            mrcnn.voxelize(CASES / name, 8, 4)
        return
    grid = mrcnn.voxelize(CASES / name, 8, 4)
    for key, found in (("cells", grid.to_dense().sum()), ("pitch", grid.pitch)):
        if key in expected:
            assert found == pytest.approx(expected[key], rel=expected.get("tolerance", 1e-5))


OFF_AS_FOUND = {
    "no keyword": CLEAN.replace("OFF\n", ""),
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


BAD_FILES = {
    "empty.off": ("", "empty"),
    "text.off": ("hello", "must begin with OFF"),
    "short.off": (CLEAN[:-8], "truncated"),
    "cut.off": (CLEAN[:-3], "truncated"),
    "index.off": (CLEAN.replace("3 1 2 3", "3 1 2 4"), "line 9: face 3 .* out of range"),
    "negative.off": (CLEAN.replace("3 1 2 3", "3 1 2 -1"), "out of range"),
    "nan.off": (CLEAN.replace("1.5", "nan"), "NaN"),
    "overflow.off": (CLEAN.replace("1.5", "1e999"), "finite"),
    "comma.off": (CLEAN.replace("1.5", "1,5"), "line 6: .*decimal points"),
    "counts.off": (CLEAN.replace("4 4 0", "999999999999 4 0"), "too short for"),
    "polygon.off": (CLEAN.replace("3 1 2 3", "99999999999 1 2 3"), "face 3"),
    "extra.off": (CLEAN.replace("4 4 0", "4 3 0"), "more rows"),
    "point.off": ("OFF 3 1 0\n1 1 1\n1 1 1\n1 1 1\n3 0 1 2\n", "no extent"),
    "nothing.off": ("OFF 0 0 0\n", "no geometry"),
    "part.sldprt": ("x", "unknown format"),
    "nan.obj": ("v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n", "NaN"),
    "index.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", "out of range"),
    "cut.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 1 2", "truncated"),
    "last.off": (CLEAN.replace("3 0 3 2\n", "3 0 3 4"), "line 10: face 4"),
    "zero.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "line 4: .* out of range"),
    "windows.obj": ("v 0 0 0\nv 1 0 0\nv 0 1 1.#QNAN\nf 1 2 3\n", "NaN"),
    "nurbs.obj": ("v 0 0 0\nv 1 1 1\nsurf 0 1 0 1 1 2\n", "NURBS"),
    "short.stl": ("solid\nvertex 0 0 0\nvertex 1 0 0\nendloop\nendsolid", "line 4: facet 1"),
    "open.stl": ("solid\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\n", "truncated"),
    "type.ply": ("ply\nelement vertex 1\nproperty vector x\nend_header\n0\n", "header .*'vector'"),
    "flat.ply": ("ply\nelement vertex 1\nproperty float x\nend_header\n0\n", "no vertices with x, y and z"),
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
    with pytest.raises(mrcnn.InputError, match=r"cut\.\w+: truncated"):
        mrcnn.voxelize(saved(tmp_path, f"cut.{kind[:3]}", content[: int(share * len(content))]))


@pytest.mark.parametrize("source", [np.zeros((5, 2)), [], None, [[0, 0, np.inf], [1, 1, 1]], "absent.stl"])
def test_bad_sources_raise_input_error(source):
    with pytest.raises(mrcnn.InputError):
        mrcnn.voxelize(source)


@pytest.mark.parametrize("name", FEATURES)
def test_built_in_parts_are_closed_solids(name):
    for seed in range(20):
        mesh = trimesh.Trimesh(*make_part(name, np.random.default_rng(seed)))
        assert mesh.is_volume and mesh.volume < mesh.convex_hull.volume


def triangles(path):
    vertices, faces = read.read_shape(path)
    return vertices[faces]


def test_stl_as_it_is_found(tmp_path, bracket):
    binary, text = bracket.export(file_type="stl"), bracket.export(file_type="stl_ascii")
    named = "solid vertex normal é\n" + text.partition("\n")[2]
    forms = [
        b"solid" + binary[5:],
        binary + b"\0\n",
        binary + bytes(500),
        binary[:80] + bytes(4) + binary[84:],
        text.upper(),
        text.replace("\n", "\r"),
        text.replace("\n", " "),
        text.replace("endfacet\n", "endfacet\nendsolid a\nsolid b\n", 1),
        text.rpartition("endsolid")[0],
        text + "\x1a\0\0",
        named.encode("cp1252"),
        text.encode("utf-16"),
    ]
    for content in forms:
        np.testing.assert_allclose(triangles(saved(tmp_path, "part.stl", content)), bracket.triangles, atol=1e-6)
    with pytest.raises(mrcnn.InputError, match="truncated"):
        triangles(saved(tmp_path, "part.stl", text + "\n" + text[:30]))


def test_obj_as_it_is_found(tmp_path):
    text = "# from C:\\parts\\\nv 0 0 0 1 0 0\n\tv 2 0 \\\n 0 # two\nvn 0 0 1\nvt 0 0\nv\t0 1e0 0\nv nan nan nan\n"
    text += "o surface\nl 1 4\nf 1 4\nf 1/1/1 -3//1 \\\n3/1 # one\n"
    for content in (text, text.replace("\n", "\r\n"), text.encode("utf-16")):
        assert triangles(saved(tmp_path, "a.obj", content)).tolist() == [[[0, 0, 0], [2, 0, 0], [0, 1, 0]]]


def pyramid_ply(encoding, coordinate="float", index="int"):
    """Faces before vertices, a quad among triangles, and other elements and properties all around."""
    types = {"float": "f4", "double": "f8", "short": "i2", "int": "i4", "uint16": "u2", "uchar": "u1"}
    head = f"ply\nformat {encoding} 1.0\ncomment pièce, end_header\nelement face 5\nproperty uchar flags\n"
    head += f"property list uchar {index} vertex_index\nproperty list uchar float texcoord\nelement vertex 5\n"
    head += "".join(f"property {coordinate} {name}\n" for name in ("z", "quality", "x", "y"))
    head += "element edge 1\nproperty int vertex1\nend_header\n"
    rows = [
        [("uchar", [7, len(face)]), (index, face), ("uchar", [i]), ("float", [0.5] * i)]
        for i, face in enumerate([[0, 3, 2, 1], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])
    ]
    rows += [[(coordinate, [z, 9, x, y])] for x, y, z in PYRAMID] + [[("int", [1])]]
    if encoding == "ascii":
        body = "".join(" ".join(str(v) for _, values in row for v in values) + "\n" for row in rows).encode()
    else:
        order = ">" if "big" in encoding else "<"
        body = b"".join(np.array(values, order + types[kind]).tobytes() for row in rows for kind, values in row)
    return head.encode("cp1252") + body


@pytest.mark.filterwarnings("ignore:loadtxt")  # pytest drops the reader's own filter
@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("types", [("float", "int"), ("double", "uint16"), ("short", "uchar")])
def test_ply_of_any_layout(tmp_path, encoding, types):
    content = pyramid_ply(encoding, *types)
    mesh = trimesh.Trimesh(*read.read_shape(saved(tmp_path, "a.ply", content)), process=False)
    assert mesh.vertices.tolist() == PYRAMID and mesh.volume == pytest.approx(4 * 4 * 300 / 3)
    for damaged, cause in ((content[:-9], "truncated"), (content + b"3 0 1 2\n", "more rows")):
        with pytest.raises(mrcnn.InputError, match=cause):
            read.read_shape(saved(tmp_path, "a.ply", damaged))


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_ply_with_normals_and_colours(tmp_path, bracket, encoding):
    painted = trimesh.Trimesh(bracket.vertices, bracket.faces, face_colors=[9, 8, 7, 255])
    content = painted.export(file_type="ply", encoding=encoding, vertex_normal=True)
    np.testing.assert_allclose(triangles(saved(tmp_path, "a.ply", content)), bracket.triangles, atol=1e-6)


@pytest.mark.parametrize("faces", [[[0, 3, 2, 1]] * 2, [[0, 1, 4], [0, 3, 2, 1], [0, 1]], [[0, 3, 2, 1], [0, 1]]])
def test_binary_ply_is_not_mistaken_for_triangles(tmp_path, faces):
    head = "ply\nformat binary_little_endian 1.0\nelement vertex 5\n" + "".join(f"property int {a}\n" for a in "xyz")
    head += f"element face {len(faces)}\nproperty list uchar uchar vertex_indices\nend_header\n"
    body = np.array(PYRAMID, "<i4").tobytes() + b"".join(bytes([len(face), *face]) for face in faces)
    assert len(triangles(saved(tmp_path, "a.ply", head.encode() + body))) == sum(len(face) - 2 for face in faces)


def test_strips_and_bent_polygons_give_closed_surfaces():
    assert trimesh.Trimesh(*read.read_shape(CASES / "tristrips.ply")).volume == pytest.approx(32 * 16 * 8)
    assert trimesh.Trimesh(*read.read_shape(CASES / "bent_polygon.obj")).is_watertight


@pytest.mark.parametrize("ending", ["off", "stl", "obj", "ply", "glb", "3mf", "step", "igs", "xyz", "pcd"])
def test_a_file_of_another_kind_is_not_called_truncated(tmp_path, ending):
    for content in ("<html>Not found</html>\n" * 9, bytes(range(256)) * 9):
        with pytest.raises(mrcnn.InputError) as error:
            read.read_shape(saved(tmp_path, f"a.{ending}", content))
        assert "truncated" not in str(error.value)


def test_too_little_memory_is_named(monkeypatch):
    monkeypatch.setattr(obj, "parse_obj", lambda _: bytearray(2**62))
    with pytest.raises(mrcnn.InputError, match="too little free memory"):
        read.read_shape(CASES / "two_corner_face.obj")


def test_limits_are_enforced(tmp_path, monkeypatch):
    path = saved(tmp_path, "huge.off", CLEAN)
    monkeypatch.setattr(limits, "MAX_TRIANGLES", 3)
    for name in (path, *(CASES / n for n in ("end_solid.stl", "nan_points.ply", "points.csv", "item_path.3mf"))):
        with pytest.raises(mrcnn.InputError, match="over the limit"):
            mrcnn.voxelize(name)
    os.truncate(path, limits.MAX_FILE_BYTES + 1)
    with pytest.raises(mrcnn.InputError, match="bytes is over the limit"):
        mrcnn.voxelize(path)


def test_meshes_are_read_without_other_formats_libraries():
    names = [str(CASES / name) for name in ("no_keyword.off", "end_solid.stl", "morph.glb", "item_path.3mf")]
    program = f"import sys, mrcnn; [mrcnn.voxelize(name) for name in {names}]; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "mrcnn.shapes.glb" in modules
    assert not {"trimesh", "pandas", "plyfile", "pypcd4", "cascadio", "torch", "matplotlib"} & set(modules)


def fuzz(rounds):
    """A read or write out of bounds raises IndexError."""
    usual_ply = [(CASES / name).read_bytes() for name in ("tristrips.ply", "utm_float.ply")]
    seeds = {
        parse_off: [text.encode() for text in OFF_AS_FOUND.values()],
        obj.parse_obj: [(CASES / "bent_polygon.obj").read_bytes()],
        parse_stl: [(CASES / "end_solid.stl").read_bytes()],
        parse_ply: [pyramid_ply("ascii"), *usual_ply],
    }
    pieces = [b"", b" ", b"\n", b"\0", b"9" * 30, *b"# - . e 1 4 \xff e-400 e280 \\ / vertex nan".split()]
    rng = np.random.default_rng(0)
    for parse, samples in seeds.items():
        outcomes = set()
        for _ in range(rounds):
            data = samples[rng.integers(len(samples))]
            for at in rng.integers(len(data), size=rng.integers(1, 4)):
                removed = rng.choice([0, 1, 2, 9999], p=[0.4, 0.4, 0.1, 0.1])
                data = data[:at] + pieces[rng.integers(len(pieces))] + data[at + removed :]
            try:
                parse(data)
                outcomes.add("read")
            except IndexError:
                raise
            except (ValueError, LookupError, OverflowError):
                outcomes.add("refused")
        assert outcomes == {"read", "refused"}


def test_fuzzed_files_with_bounds_checks_on(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    program = "import test_reading; test_reading.fuzz(2500)"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, env=environment, check=True)
