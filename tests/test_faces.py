"""Data sets, models and commands for faces."""

import io
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from cells import run_cells
from manifold3d import Manifold
from test_outputs import run
from test_reading import CASES
from test_reading_cad import step_polyhedron

import mrcnn
from mrcnn.faces.labels import MFCAD_CLASSES
from mrcnn.shapes.read import read_shape
from mrcnn_study.machining.parts import CLASSES, machined_part

NAMES = ["stock", "=slot", "<b>$chamfer$"]


def bar(seed):
    """A STEP bar with a slot and a chamfer, its labels, and the slot's centre and size."""
    x, width, depth, cut, length = np.random.default_rng(seed).uniform((15, 5, 5, 3, 40), (45, 30, 20, 12, 90))
    outline = [(0, 0), (100, 0), (100, 30 - cut), (100 - cut, 30), (x + width, 30), (x + width, 30 - depth)]
    outline += [(x, 30 - depth), (x, 30), (0, 30)]
    corners = np.array([(*point, z) for z in (0, length) for point in outline])
    walls = [(i, (i + 1) % 9, (i + 1) % 9 + 9, i + 9) for i in range(9)]
    text = step_polyhedron(corners, [range(8, -1, -1), range(9, 18), *walls])
    return text, [0, 0, 0, 0, 2, 0, 1, 1, 1, 0, 0], (x + width / 2, 30 - depth / 2, length / 2), (width, depth, length)


def write_bars(folder, names, relabel=list):
    for seed, name in enumerate(names):
        text, labels, *_ = bar(seed)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.step").write_text(text)
        (folder / f"{name}.seg").write_text("\n".join(map(str, relabel(labels))))
    (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    names = [f"{split}/{i}" for split, count in (("train", 16), ("val", 2), ("test", 3)) for i in range(count)]
    return write_bars(tmp_path_factory.mktemp("bars"), names)


@pytest.fixture(scope="module")
def data(bars):
    return mrcnn.FaceDataset.from_folder(bars, 8)


@pytest.fixture(scope="module")
def faces(data):
    return mrcnn.train(data, 60, device="cpu", progress=False)


@pytest.fixture
def few(tmp_path):
    return write_bars(tmp_path / "few", [f"{i}" for i in range(5)])


def test_it_learns_from_the_training_split_alone(data, faces):
    assert [len(data.split(name)) for name in ("train", "validation", "test")] == [16, 2, 3]
    assert faces.about["n_train"] == 16 and faces.about["test_accuracy"] == 100 and faces.recipe.rotate == "quarter"
    start = mrcnn.train(data, 1, device="cpu", progress=False, learning_rate=0).network
    for name, weight in start.named_parameters():  # the fine network and the decoder too
        assert not torch.equal(weight, faces.network.get_parameter(name)), name


def test_faces_and_features_come_in_the_files_order_and_units(faces, tmp_path):
    text, labels, centre, size = bar(99)
    (path := tmp_path / "bar.step").write_text(text)
    table = faces.predict(path)
    assert table.face.tolist() == list(range(11)) and table.label.tolist() == [NAMES[i] for i in labels]
    found = faces.features(path)
    assert list(found) == ["kind", "faces", "centre", "size", "probability"]
    assert found.kind.tolist() == NAMES[:0:-1] and found.faces.tolist() == [[4], [6, 7, 8]]
    assert found.centre[1] == pytest.approx(centre, abs=0.002) and found["size"][1] == pytest.approx(size, abs=0.002)

    trimesh.Trimesh(*read_shape(path)).subdivide().export(tmp_path / "bar.stl")
    columns = ["kind", "centre", "size"]
    assert faces.features(tmp_path / "bar.stl")[columns].equals(found[columns])
    assert "images: 1" in repr(found.plot()) and "<b>" not in found.view().to_json().replace("\\u003c", "<")


def test_each_body_of_a_file_is_named_by_itself(faces, bars):
    one = trimesh.Trimesh(*read_shape(bars / "test/0.step"))
    alone, together = faces.predict(one), faces.predict(one + one.copy().apply_translation((3000, 0, 0)))
    assert together.label.tolist() == 2 * alone.label.tolist()
    assert together.probability.tolist() == pytest.approx(2 * alone.probability.tolist(), abs=0.02)


def test_labels_in_a_folder_of_their_own_are_those_of_their_split(tmp_path):
    write_bars(tmp_path, ["train/step/0", "test/step/0"])
    for split in ("train", "test"):
        (tmp_path / split / "seg").mkdir()
        (tmp_path / split / "step/0.seg").rename(tmp_path / split / "seg/0.seg")
    assert len(mrcnn.FaceDataset.from_folder(tmp_path)) == 2
    (tmp_path / "test/seg/0.seg").unlink()
    with pytest.raises(mrcnn.InputError, match="0.step: has no .seg"):
        mrcnn.FaceDataset.from_folder(tmp_path)
    (tmp_path / "classes.txt").write_text("\n\n".join(NAMES))
    with pytest.raises(mrcnn.InputError, match="line 2 is empty"):
        mrcnn.FaceDataset.from_folder(tmp_path)


def test_a_saved_model_and_data_set_give_the_same_alone_or_in_company(faces, data, bars, tmp_path):
    faces.save(tmp_path / "m.safetensors")
    data.save(tmp_path / "d.npz")
    again, together = mrcnn.load(tmp_path / "m.safetensors"), faces.predict(bars / "test")
    assert again.predict(bars / "test" / "1.step").equals(together[11:22].reset_index(drop=True))
    assert again.name_faces(mrcnn.FaceDataset.load(tmp_path / "d.npz").split("test")).tolist() == list(together.label)


def test_a_model_of_planes_calls_a_round_face_unknown(faces):
    assert faces.predict(trimesh.creation.cylinder(1, 3)).label.tolist().count("unknown") >= 1


def test_classes_that_differ_by_side_are_learnt(tmp_path):
    folder = write_bars(tmp_path, [f"{i}" for i in range(20)], lambda labels: [1, 2] + [0] * 9)
    model = mrcnn.train(mrcnn.FaceDataset.from_folder(folder, 8), 100, device="cpu", progress=False)
    assert model.recipe.rotate == "none" and model.about["test_accuracy"] == 100


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0\n" * 10, r"3.step: has 11 faces, but .*3.seg has 10 labels"),
        ("0\n" * 10 + "3", r"3.seg: has the class number 3, but classes.txt names 0 to 2"),
        ("0\n" * 10 + "-1", r"3.seg: -1 is no class number"),
        ("0\n" * 10 + "slot", r"3.seg: damaged, or not a list of labels"),
        (None, r"3.step: has no .seg"),
    ],
)
def test_a_label_file_that_does_not_fit_is_named(few, content, message):
    assert len(mrcnn.FaceDataset.from_folder(few)) == 5  # and so it is in the cache
    (few / "3.seg").write_text(content) if content else (few / "3.seg").unlink()
    with pytest.raises(mrcnn.InputError, match=message):
        mrcnn.FaceDataset.from_folder(few)
    with pytest.warns(UserWarning, match=message):
        assert len(mrcnn.FaceDataset.from_folder(few, skip_bad=True)) == 4


def test_files_as_people_save_them_give_the_same_data(few, tmp_path):
    clean = mrcnn.FaceDataset.from_folder(few)
    for path in [*few.glob("*.seg"), few / "classes.txt"]:
        path.write_text(path.read_text().replace("\n", " \r\n") + "\r\n\r\n", "utf-16")
    trimesh.Trimesh(*read_shape(few / "0.step")).export(few / "0.stl")
    for ending in ("seg", "step"):
        (few / ending).mkdir()
        for path in few.glob(f"[1-4].{ending}"):
            path.rename(few / ending / path.name)
    archive = shutil.make_archive(tmp_path / "few", "zip", few)
    assert mrcnn.FaceDataset.from_folder(archive).fingerprint == clean.fingerprint


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_mfcad_is_read_as_its_authors_publish_it(tmp_path, protocol):
    text = (CASES / "countersunk_washer.step").read_text()
    shell = re.findall(r"#\d+", re.search(r"CLOSED_SHELL[^;]*", text)[0])
    for name, face in enumerate(reversed(shell)):
        text = re.sub(rf"({face} ?= ?ADVANCED_FACE ?\( ?')[^']*", rf"\g<1>{name}", text)
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.1.step").write_text(text)
        (tmp_path / f"{split}.1.face_truth").write_bytes(pickle.dumps(list(range(len(shell))), protocol))
        (tmp_path / f"{split}_list").write_bytes(pickle.dumps([f"F:\\graph/{split}.1.graph"], protocol))
    data = mrcnn.FaceDataset.from_folder(tmp_path)
    assert data.classes == MFCAD_CLASSES and data.split("validation").names == ["valid.1.step"]
    assert data.split("test").labels.tolist() == list(range(len(shell)))[::-1]

    (tmp_path / "test.1.face_truth").write_bytes(pickle.dumps([Path("x")], protocol))
    with pytest.raises(mrcnn.InputError, match="test.1.face_truth: is not a plain list"):
        mrcnn.FaceDataset.from_folder(tmp_path)


def test_data_sets_add_up_by_class_name(few, data):
    (few / "classes.txt").write_text("stock\nnew\n=slot")
    other = mrcnn.FaceDataset.from_folder(few, 8)
    names = [np.array(each.classes)[each.labels].tolist() for each in (data + other, data, other)]
    assert names[0] == names[1] + names[2]


def test_the_notebooks_scores(data):
    test = data.split("test")
    names = np.array(test.classes)[test.labels]
    names[7] = "stock"  # the floor of one slot, whose walls are then two features
    found = run_cells("08_machining_features", "scores")["scores"](names, test)
    expected = {"faces": 32 / 33, "mean_iou": (21 / 22 + 8 / 9 + 1) / 3, "parts": 2 / 3, "feature_f1": 10 / 13}
    assert {name: found[name] / 100 for name in expected} == pytest.approx(expected)


def test_the_commands(bars, faces, model, tmp_path, capsys):
    run("train", bars, "--epochs", 2, "--coarse", 4, "-o", tmp_path / "new.safetensors")
    assert "of the faces of 3 shapes" in capsys.readouterr().out
    faces.save(saved := tmp_path / "faces.safetensors")
    run("features", bars / "test", "--model", saved, "--format", "csv")
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert table.kind[1::2].tolist() == ["'=slot"] * 3 and table.faces[1] == "6 7 8"
    assert table.size_x[1] == pytest.approx(bar(18)[3][0], abs=0.002)
    run("features", bars / "test/0.step", "--model", saved, "--format", "json", "-o", tmp_path / "bar.png")
    assert json.loads(capsys.readouterr().out)[1]["faces"] == [6, 7, 8] and (tmp_path / "bar.png").exists()
    run("predict", bars / "test/0.step", "--model", saved)
    assert len(capsys.readouterr().out.splitlines()) == 12

    model.save(tmp_path / "parts.safetensors")
    with pytest.raises(mrcnn.InputError, match="names whole parts"):
        run("features", bars / "test", "--model", tmp_path / "parts.safetensors")
    with pytest.raises(mrcnn.InputError, match="names faces"):
        run("explain", bars / "test/0.step", "--model", saved, "-o", tmp_path / "x.png")


def test_the_pretrained_model_names_a_part_that_its_generator_did_not_make(tmp_path, capsys):
    def drill(x, y, radius, z, top=None, height=99):
        return Manifold.cylinder(height, radius, top or radius, 36).translate((x, y, z))

    plate = Manifold.cube((200, 120, 20)).trim_by_plane((1, 1, 0), 8)
    plate -= drill(30, 30, 4, -1) + drill(30, 90, 5, 8) + drill(100, 30, 4, -1) + drill(100, 30, 8, 14)
    plate -= drill(170, 30, 3, -1) + drill(170, 30, 3, 16, 8, 5) + (drill(90, 90, 6, -1) + drill(150, 90, 6, -1)).hull()
    mesh = trimesh.Trimesh(plate.to_mesh().vert_properties, plate.to_mesh().tri_verts)
    shipped = mrcnn.pretrained("features")
    found = shipped.features(mesh).set_index("kind")
    assert list(found.index) == [
        "blind_hole",
        "chamfer",
        "counterbore",
        "countersink",
        "round_ended_slot",
        "through_hole",
    ]
    assert found.centre.blind_hole == (30, 90, 14) and found["size"].round_ended_slot == (72, 12, 20)
    block = Manifold.cube((100, 60, 20)) - drill(50, 30, 5, -1) - drill(-10, 30, 3, -1, height=120).rotate((0, 90, 0))
    crossed = shipped.predict(trimesh.Trimesh(block.to_mesh().vert_properties, block.to_mesh().tri_verts))
    assert crossed.label.value_counts().to_dict() == {"stock": 6, "through_hole": 3}
    assert shipped.classes == CLASSES and len(shipped.encode()) < 5e6
    assert shipped.features(CASES / "countersunk_washer.step").kind.tolist() == ["countersink"]

    trimesh.creation.box().export(tmp_path / "plain.stl")
    run("features", tmp_path / "plain.stl", "--format", "json")
    assert json.loads(capsys.readouterr().out) == []


def test_a_generated_part_is_closed_and_the_same_every_time():
    for seed in range(30):
        (mesh, labels), (again, _) = machined_part(seed), machined_part(seed)
        assert mesh.is_watertight and len(labels) == len(mesh.faces) and mesh.volume == pytest.approx(again.volume)
