import re
import sys

import numpy as np
import pytest
import trimesh
from test_reading import CASES, saved

import mrcnn
from mrcnn.shapes import cad
from mrcnn.shapes.read import read_shape

CORNERS = np.array([[0, 0, 0], [20, 0, 0], [0, 11.3, 0], [0, 0, 14.7]])


def step_tetrahedron(corners):
    return step_polyhedron(corners, ((0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)))


def step_polyhedron(corners, polygons):
    """A faceted B-rep in millimetres."""
    entities = []

    def add(text):
        entities.append(f"#{len(entities) + 1}={text};")
        return f"#{len(entities)}"

    def triple(values):
        return "(" + ",".join(f"{value:.6f}" for value in values) + ")"

    points, faces = [add(f"CARTESIAN_POINT('',{triple(corner)})") for corner in corners], []
    for a, b, *others in polygons:
        along, ring = corners[b] - corners[a], corners[[a, b, *others]]
        axes = [add(f"DIRECTION('',{triple(v)})") for v in (np.cross(ring, np.roll(ring, -1, 0)).sum(0), along)]
        frame = add(f"AXIS2_PLACEMENT_3D('',{points[a]},{axes[0]},{axes[1]})")
        loop = add(f"POLY_LOOP('',({','.join(points[i] for i in (a, b, *others))}))")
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


def placed_twice(step):
    """An assembly of the file's one part, in place and 50 mm higher."""
    part, shape = (
        re.search(r"(#\d+) ?= ?PRODUCT_DEFINITION\(", step)[1],
        r"SHAPE_DEFINITION_REPRESENTATION\(#\d+,(#\d+)",
    )
    shape, space = re.search(shape, step)[1], re.search(r"(#\d+) ?= ?\( ?GEOMETRIC_REPRESENTATION_CONTEXT\(3", step)[1]
    text = f"""#9000=APPLICATION_CONTEXT('');#9001=PRODUCT_CONTEXT('',#9000,'');#9002=PRODUCT('a','a','',(#9001));
        #9003=PRODUCT_DEFINITION_FORMATION('','',#9002);#9004=PRODUCT_DEFINITION_CONTEXT('',#9000,'design');
        #9005=PRODUCT_DEFINITION('','',#9003,#9004);#9006=PRODUCT_DEFINITION_SHAPE('','',#9005);
        #9007=SHAPE_REPRESENTATION('',(#911,#921),{space});#9008=SHAPE_DEFINITION_REPRESENTATION(#9006,#9007);"""
    for n, height in (("#91", 0.0), ("#92", 50.0)):
        text += f"""{n}0=CARTESIAN_POINT('',(0.,0.,{height}));{n}1=AXIS2_PLACEMENT_3D('',{n}0,$,$);
            {n}2=NEXT_ASSEMBLY_USAGE_OCCURRENCE('','','',#9005,{part},$);{n}3=PRODUCT_DEFINITION_SHAPE('','',{n}2);
            {n}4=ITEM_DEFINED_TRANSFORMATION('','',#911,{n}1);{n}5=(REPRESENTATION_RELATIONSHIP('','',{shape},#9007)
            REPRESENTATION_RELATIONSHIP_WITH_TRANSFORMATION({n}4)SHAPE_REPRESENTATION_RELATIONSHIP());
            {n}6=CONTEXT_DEPENDENT_SHAPE_REPRESENTATION({n}5,{n}3);"""
    head, _, tail = step.rpartition("ENDSEC;")
    return f"{head}{text}\nENDSEC;{tail}"


def iges_sheet(width, height):
    """One bilinear B-spline patch, in inches."""
    settings = "1H,,1H;,,,,,32,38,6,308,15,,1.,1,4HINCH,1,0.01,,1.E-6,10.,,,11,0;"
    patch = ["128,1,1,1,1,0,0,1,0,0,0.,0.,1.,1.,0.,0.,1.,1.,1.,1.,1.,1.,"]
    patch += [f"0.,0.,0.,{width},0.,0.,0.,{height},0.,{width},{height},0.,0.,1.,0.,1.;"]
    directory = ["".join(f"{value:>8}" for value in row) for row in ([128, 1, *[0] * 6, "0" * 8], [128, 0, 0, 2, 0])]
    sections = {"S": [""], "G": [settings], "D": directory, "P": [f"{row:64}{1:8}" for row in patch]}
    sections["T"] = ["".join(f"{letter}{len(rows):7}" for letter, rows in sections.items())]
    return "".join(f"{row:72}{key}{i:7}\n" for key, rows in sections.items() for i, row in enumerate(rows, 1))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
def test_step_keeps_its_axes_and_comes_in_millimetres(tmp_path, encoding):
    expected = mrcnn.voxelize(trimesh.Trimesh(CORNERS).convex_hull, 4, 4)
    found = mrcnn.voxelize(saved(tmp_path, "part.STEP", step_tetrahedron(CORNERS).encode(encoding)), 4, 4)
    assert np.array_equal(found.to_dense(), expected.to_dense()) and found.pitch == pytest.approx(20 / 16)


def test_iges_comes_in_millimetres(tmp_path):
    sheet = trimesh.Trimesh(*read_shape(saved(tmp_path, "sheet.igs", iges_sheet(2.0, 3.0))))
    assert sheet.extents == pytest.approx([50.8, 76.2, 0]) and sheet.area == pytest.approx(50.8 * 76.2)


def test_opencascade_prints_nothing(tmp_path, capfd):
    read_shape(CASES / "step_empty_component.step")
    read_shape(saved(tmp_path, "sheet.igs", iges_sheet(2.0, 3.0)))
    print("still here")
    assert capfd.readouterr().out == "still here\n"


def test_the_mesh_is_as_fine_as_the_grid_needs():
    counts = []
    for resolution in (128, 1024):
        vertices, faces = read_shape(CASES / "countersunk_washer_twin.step", resolution=resolution)
        radii = np.hypot(*(vertices[:, :2] - [0, 20]).T)
        wall = vertices[faces[(radii[faces] > 11.99).all(1)]]
        middles = (wall + np.roll(wall, 1, axis=1)).reshape(-1, 3) / 2
        assert 12 - np.hypot(*(middles[:, :2] - [0, 20]).T).min() < 24 / resolution / 5
        counts.append(len(faces))
    assert 2 * counts[0] < counts[1]


def test_a_face_that_is_not_meshed_at_first_is_meshed_another_way():
    washer = trimesh.Trimesh(*read_shape(CASES / "countersunk_washer.step"))
    bore = np.pi * (3**2 * 0.5 + 7.5 / 3 * (3**2 + 3 * 10.5 + 10.5**2))
    assert washer.volume == pytest.approx(np.pi * 12**2 * 8 - bore, rel=2e-3)


def test_copies_of_a_part_do_not_hide_its_lost_face(tmp_path):
    washer = trimesh.Trimesh(*read_shape(CASES / "countersunk_washer.step"))
    path = saved(tmp_path, "pair.step", placed_twice((CASES / "countersunk_washer.step").read_text()))
    assert trimesh.Trimesh(*read_shape(path)).area == pytest.approx(2 * washer.area, rel=2e-3)


def test_a_face_that_cannot_be_meshed_is_named(monkeypatch):
    monkeypatch.setattr(cad, "round_numbers", lambda data: data)
    with pytest.raises(mrcnn.InputError, match="cannot mesh face #115"):
        read_shape(CASES / "countersunk_washer.step", resolution=32)


def test_a_lost_face_that_leaves_no_gap_is_a_warning(tmp_path, monkeypatch):
    path = saved(tmp_path, "sliver.step", step_tetrahedron(np.array([[0, 0, 0], [20, 0, 0], [0, 0.01, 0], [0, 0, 14]])))
    mesh = cad._mesh
    monkeypatch.setattr(cad, "_mesh", lambda *arguments: mesh(*arguments)[1:])  # the first face is the sliver
    with pytest.warns(UserWarning, match="sliver.step: only 3 of 4 faces"):
        assert len(read_shape(path).faces) == 3


def test_bad_files_are_refused_with_the_cause(tmp_path, monkeypatch):
    step = step_tetrahedron(CORNERS)
    forms = {
        "plane.step": (re.sub(r"#\d+=PLANE.*", "", step, count=1), "entity #10 is used but not defined"),
        "syntax.step": (step.replace("PLANE(", "PLANE(,(", 1), "^damaged"),
        "unknown.step": (step.replace("PLANE(", "PLANK(", 1), "cannot mesh face #11"),
        "cut.step": (step[:900], "^truncated"),
        "cut.igs": (iges_sheet(2.0, 3.0)[:-100], "^truncated"),
    }
    for name, (content, cause) in forms.items():
        with pytest.raises(mrcnn.InputError, match=cause):
            read_shape(saved(tmp_path, name, content))
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(mrcnn.InputError, match="^STEP files need the step extra"):
        read_shape(saved(tmp_path, "part.step", step))
