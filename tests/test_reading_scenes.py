import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import trimesh
from test_reading import saved

import mrcnn
from mrcnn.shapes.read import read_shape

CUBE = trimesh.creation.box(bounds=[[0, 0, 0], [1, 1, 1]])
TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], "f4")
SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"


def glb(arrays, node=None, primitive=None, accessor=None, **tree):
    """One node of one primitive. Array i is accessor i and view i, and the first holds the positions."""
    codes = {"int8": 5120, "uint8": 5121, "int16": 5122, "uint16": 5123, "uint32": 5125, "float32": 5126}
    binary, views, accessors = b"", [], []
    for i, array in enumerate(arrays):
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[array[0].size]
        views.append({"buffer": 0, "byteOffset": len(binary), "byteLength": array.nbytes})
        accessors.append({"bufferView": i, "componentType": codes[array.dtype.name], "count": len(array), "type": kind})
        binary += array.tobytes() + bytes(-array.nbytes % 4)
    accessors[0] |= accessor or {}
    meshes = [{"primitives": [{"attributes": {"POSITION": 0}} | (primitive or {})]}]
    parts = {"nodes": [{"mesh": 0} | (node or {})], "meshes": meshes, "accessors": accessors, "bufferViews": views}
    text = json.dumps(parts | {"buffers": [{"byteLength": len(binary)}]} | tree).encode()
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(binary), b"BIN") + binary
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


SPARSE = {"count": 1, "indices": {"bufferView": 1, "componentType": 5121}, "values": {"bufferView": 2}}
INSTANCED = {"extensions": {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 1}}}}
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]], "f4")
GLB_FILES = {
    "quantized": (glb([(-127 * TRIANGLE).astype("i1")], accessor={"normalized": True}), [-TRIANGLE]),
    "whole numbers": (glb([(9 * TRIANGLE).astype("u2")], {"scale": [2, 2, 2]}), [18 * TRIANGLE]),
    "sparse": (
        glb([TRIANGLE, np.array([2], "u1"), np.array([[0, 5, 0]], "f4")], accessor={"sparse": SPARSE}),
        [TRIANGLE * [1, 5, 1]],
    ),
    "morphed": (glb([TRIANGLE, TRIANGLE], {"weights": [0.5]}, {"targets": [{"POSITION": 1}]}), [1.5 * TRIANGLE]),
    "on a camera": (glb([TRIANGLE], {"camera": 0, "translation": [0, 0, 2]}), [TRIANGLE + [0, 0, 2]]),
    "turned": (
        glb([TRIANGLE], {"rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [2, 1, 1]}),
        [[[0, 0, 0], [0, 2, 0], [-1, 0, 0]]],
    ),
    "mirrored": (glb([TRIANGLE], {"scale": [1, 1, -1]}), [TRIANGLE[::-1]]),
    "strip": (glb([SQUARE], primitive={"mode": 5}), [SQUARE[[0, 1, 2]], SQUARE[[3, 2, 1]]]),
    "fan": (glb([SQUARE[[0, 1, 3, 2]]], primitive={"mode": 6}), [SQUARE[[0, 1, 3]], SQUARE[[0, 3, 2]]]),
    "instanced": (
        glb([TRIANGLE, np.array([[0, 0, 1], [0, 0, 2]], "f4")], INSTANCED),
        TRIANGLE + [[[0, 0, 1]], [[0, 0, 2]]],
    ),
    "second scene": (
        glb(
            [TRIANGLE],
            nodes=[{"mesh": 0}, {"mesh": 0, "scale": [3] * 3}],
            scenes=[{"nodes": [0]}, {"nodes": [1]}],
            scene=1,
        ),
        [3 * TRIANGLE],
    ),
    "skinned": (
        glb(
            [TRIANGLE, np.zeros((3, 4), "u1"), np.full((3, 4), 0.25, "f4"), np.diag([2, 2, 2, 1]).astype("f4")[None]],
            primitive={"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
            nodes=[{"mesh": 0, "skin": 0, "scale": [9] * 3}, {"translation": [0, 0, 4]}],
            skins=[{"joints": [1], "inverseBindMatrices": 3}],
        ),
        [2 * TRIANGLE + [0, 0, 4]],
    ),
}


@pytest.mark.parametrize("name", GLB_FILES)
def test_glb_as_a_viewer_shows_it(tmp_path, name):
    content, expected = GLB_FILES[name]
    vertices, faces = read_shape(saved(tmp_path, "a.glb", content))
    np.testing.assert_allclose(vertices[faces], expected, atol=1e-6)


def mesh(*shifts):
    """Unit cubes, moved along x."""
    cubes = trimesh.util.concatenate([CUBE.copy().apply_translation([shift, 0, 0]) for shift in shifts])
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in cubes.vertices)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in cubes.faces)
    return f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>"


def model(*objects, build=(1,), attributes=""):
    """Objects are numbered from 1. Each is its content, or its attributes, a ">" and its content."""
    listed = "".join(f'<object id="{i}"{">" * o.startswith("<")}{o}</object>' for i, o in enumerate(objects, 1))
    items = "".join(f'<item objectid="{i}"/>' for i in build)
    spaces = f'xmlns="{SCHEMAS}/core/2015/02" xmlns:p="{SCHEMAS}/production/2015/06" xmlns:q="urn:other"'
    return f"<model {spaces} {attributes}><resources>{listed}</resources><build>{items}</build></model>"


def components(*placed, path=""):
    listed = "".join(f'<component {path} objectid="{i}" transform="1 0 0 0 1 0 0 0 1 {x} 0 0"/>' for i, x in placed)
    return f"<components>{listed}</components>"


def package(root, others=()):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"3D/3dmodel.model": root, **dict(others)}.items():
            archive.writestr(name, content)
    return file.getvalue()


def bambu(role):
    settings = (
        f'<config><object id="1"><part id="1" subtype="normal_part"/><part id="2" subtype="{role}"/></object></config>'
    )
    root = model(
        components((1, 0), (2, 0), path='p:path="/3D/Objects/a%20b.model"'), attributes='requiredextensions="p"'
    )
    return package(root, {"3D/Objects/a b.model": model(mesh(2), mesh(5)), "Metadata/model_settings.config": settings})


CURA = '<metadatagroup><metadata name="cura:anti_overhang_mesh">True</metadata></metadatagroup>'
SLICES = '<q:slicestack id="9"><q:slice><q:vertices><q:vertex x="5" y="5"/></q:vertices></q:slice></q:slicestack>'
CORE = f'xmlns:c="{SCHEMAS}/core/2015/02"'
LINK = '<Relationships><Relationship Target="/other.model" Type="http://x/3dmodel"/></Relationships>'
PACKAGES = {  # with the low x of each cube, and its side
    "nested": (
        package(model(mesh(0), components((1, 0), (1, 2)), components((2, 0), (2, 4)), build=[3])),
        [0, 2, 4, 6],
        1,
    ),
    "inches": (package(model(mesh(0), components((1, 2)), build=[2], attributes='unit="inch"')), [50.8], 25.4),
    "support": (package(model(mesh(0), ' type="support">' + mesh(3), build=[1, 2])), [0], 1),
    "not built": (package(model(mesh(0), mesh(3), build=[2])), [3], 1),
    "Cura": (package(model(mesh(0), CURA + mesh(3), build=[1, 2])), [0], 1),
    "Bambu": (bambu("modifier_part"), [2], 1),
    "linked root": (package(model(mesh(0)), {"_rels/.rels": LINK, "other.model": model(mesh(7))}), [7], 1),
    "single quotes": (package(model(mesh(0)).replace('="', " = '").replace('"', "'")), [0], 1),
    "end tags": (package(model(mesh(0).replace('"/><vertex', '">\n</vertex> <vertex'))), [0], 1),
    "painted": (package(model(mesh(0).replace(" v1", ' q:v3="9" paint="a/>b" v10="x" v1'))), [0], 1),
    "comments": (package(model(mesh(0).replace("<vertex", '<!-- <vertex x="9" y="9" z="9"/> --><vertex'))), [0], 1),
    "slices": (package(model(mesh(0)).replace("</resources>", SLICES + "</resources>")), [0], 1),
    "foreign names": (package(model('<q:model unit="inch"/><q:item/><q:object id="1"/>' + mesh(0))), [0], 1),
    "UTF-16": (package(model(mesh(0)).encode("utf-16")), [0], 1),
    "character references": (package(model(mesh(0).replace("1.0", "&#49;"))), [0], 1),
    "prefixes": (package(model(mesh(0).replace("<vertex", "<c:vertex"), attributes=CORE)), [0], 1),
}


@pytest.mark.parametrize("name", PACKAGES)
def test_3mf_gives_what_is_built(tmp_path, name):
    content, shifts, side = PACKAGES[name]
    vertices, faces = read_shape(saved(tmp_path, "a.3mf", content))
    found = sorted(vertices[faces].reshape(-1, 12, 3, 3).tolist())
    np.testing.assert_allclose(found, [side * CUBE.triangles + [shift, 0, 0] for shift in shifts])


VERTEX_ROWS = [
    '<vertex x="{0!r}" y="{1!r}" z="{2!r}"/>',
    '\r\n  <vertex z="{2!r}"\ty="{1:.17e}" x="{0!r}" />',
    '<vertex q:note="x=9 /> y" x="{0!r}" y="{1!r}" z="{2!r}" q:x="7"/>',
    '<vertex x=\'{0!r}\' y = "{1!r}" z=" {2!r}"></vertex>',
    '<!-- <vertices><vertex x="9" y="9" z="9"/> --><vertex x="{0!r}" y="{1!r}" z="{2!r}"/>',
    '<vertex xmlns="urn:other" x="9" y="9" z="9"/><vertex x="{0!r}" y="{1!r}" z="{2!r}"/>',
]


@pytest.mark.parametrize("odd_row", VERTEX_ROWS)
def test_3mf_rows_are_read_alike_however_they_are_spelt_and_wherever_a_chunk_ends(tmp_path, monkeypatch, odd_row):
    ball = trimesh.creation.icosphere(3)
    triangles = "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}" pid="1" p1="0"/>\n' for a, b, c in ball.faces)
    for chunk, odd in ((2**20, 300), (5001, 0), (4999, 600), (97, 20)):
        monkeypatch.setattr("mrcnn.shapes.threemf_model._CHUNK", chunk)
        rows = [(odd_row if i == odd else VERTEX_ROWS[0]).format(*v) for i, v in enumerate(ball.vertices.tolist())]
        decoy = '<!-- <triangles><triangle v1="0" v2="1" v3="2"/> -->'
        content = f"<mesh><vertices>{''.join(rows)}</vertices>{decoy}<triangles>{triangles}</triangles></mesh>"
        vertices, faces = read_shape(saved(tmp_path, "a.3mf", package(model(content))))
        np.testing.assert_allclose(vertices[faces], ball.triangles, rtol=1e-14)


def test_3mf_names_the_line_of_a_fault_after_scanned_rows(tmp_path):
    rows = '<vertex x="1" y="2" z="3"/>\n' * 50 + '<vertex x="1" y="2"/>'
    with pytest.raises(ValueError, match="line 51 of"):
        read_shape(saved(tmp_path, "a.3mf", package(model(f"<mesh><vertices>{rows}</vertices></mesh>"))))


REFUSED = {
    "negative.3mf": (bambu("negative_part"), "negative volume"),
    "extension.3mf": (package(model(mesh(0), attributes='requiredextensions="q"')), "needs the extension urn:other"),
    "beams.3mf": (package(model(mesh(0).replace("</mesh>", "<q:beamlattice/></mesh>"))), "beamlattice"),
    "missing.3mf": (package(model(components((4, 0)))), "object 4 is missing"),
    "loop.3mf": (package(model(components((1, 0)))), "contains itself"),
    "comma.3mf": (package(model(mesh(0).replace("1.0", "1,0"))), "not a number"),
    "fraction.3mf": (package(model(mesh(0).replace('v1="7"', 'v1="6.5"'))), "not a number"),
    "index.3mf": (package(model(mesh(0).replace('v1="7"', 'v1="8"'), mesh(3), build=[1, 2])), "out of range"),
    "draco.glb": (glb([TRIANGLE], extensionsRequired=["KHR_draco_mesh_compression"]), "draco"),
    "outside.glb": (glb([TRIANGLE], buffers=[{"uri": "a.bin"}]), "another file"),
    "long.glb": (glb([TRIANGLE, TRIANGLE], accessor={"count": 6}), "not a valid GLB"),
    "loop.glb": (glb([TRIANGLE], {"children": [0]}), "contains itself"),
    "many.glb": (glb([np.zeros((120_000, 3), "i1")], nodes=[{"mesh": 0}] * 2000), "80,000,000 triangles"),
    "many.3mf": (
        package(model(mesh(*range(40)), components(*[(1, 0)] * 400), components(*[(2, 0)] * 300), build=[3])),
        "57,600,000 triangles",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause_before_memory_is_spent(tmp_path, name):
    content, cause = REFUSED[name]
    tracemalloc.start()
    try:
        with pytest.raises(mrcnn.InputError, match=cause):
            read_shape(saved(tmp_path, name, content))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
