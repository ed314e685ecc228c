import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from oracles import box, soup
from scipy.spatial.transform import Rotation

import mrcnn
from mrcnn import storage
from mrcnn.augment import detect_rotation
from mrcnn.gradcam import GradCAM
from mrcnn.inference import probabilities, selected
from mrcnn.shapes.read import Shape, read_shape


def train(data, epochs=3, **settings):
    return mrcnn.train(data, epochs, device="cpu", progress=False, **settings)


def weights(model):
    return torch.cat([value.flatten().float() for value in model.network.state_dict().values()])


def command(*arguments, cwd=None):
    executable = Path(sys.executable).with_name("mrcnn")
    return subprocess.run([executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_same_seed_gives_the_same_run(parts, recipe):
    first = train(parts, seed=1, recipe=recipe)
    torch.manual_seed(5)
    state = torch.get_rng_state()
    assert torch.equal(weights(first), weights(train(parts, seed=1, recipe=recipe)))
    assert not torch.equal(weights(first), weights(train(parts, seed=2, recipe=recipe)))
    assert torch.equal(state, torch.get_rng_state())


def test_shuffling_test_labels_changes_no_prediction(parts):
    labels = parts.labels.copy()
    labels[parts.is_test] = np.random.default_rng(0).permutation(labels[parts.is_test])
    found = []
    for data in (parts, replace(parts, labels=labels)):
        model = train(data, selection="gradcam")
        resident = selected(data.split("test"), model.recipe, GradCAM(model.network), torch.device("cpu"))
        found.append(probabilities(model.network, resident, model.recipe))
    assert np.array_equal(*found) and not np.array_equal(labels, parts.labels)


@pytest.mark.parametrize(("optimizer", "selection"), [("adam", "gradcam"), ("sgd", "random"), ("adadelta", "all")])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_each_optimizer_and_selection_trains_both_networks(parts, recipe, optimizer, selection):
    model = train(parts, 15, recipe=recipe, optimizer=optimizer, selection=selection)
    untrained = train(parts, 1, recipe=recipe, learning_rate=0)
    assert model.score(parts.split("train")) > 45  # chance is 17, and 8³ hides the small features
    change = next(model.network.fine.parameters()) - next(untrained.network.fine.parameters())
    assert change.abs().max() > 0.005


@pytest.mark.parametrize(
    "settings", [{"epochs": 0}, {"fraction": 40}, {"selection": "top"}, {"fracton": 0.4}, {"seed": -1}]
)
def test_bad_settings_are_refused(parts, settings):
    with pytest.raises(mrcnn.InputError, match=next(iter(settings))):
        train(parts, **settings)


@pytest.mark.parametrize("meshes", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "wide-avg", "rotate": "quarter", "mirror": True, "views": 4},
        {"architecture": mrcnn.Architecture((8, 8), channels=3), "scale": 0.2, "erase": 0.3, "crop": True},
        {"rotate": "any", "fraction": 0.5, "shift": 0.2, "balance": True, "views": 3},
        {"augment": "embedding"},
    ],
)
def test_every_setting_works_with_the_default_recipe(parts, tmp_path, settings, meshes):
    model = train(parts if meshes else replace(parts, files={}), **settings)
    assert model.history[-1]["loss"] < model.history[0]["loss"]
    assert model.recipe.selection == ("gradcam" if "fraction" in settings else "all")
    model.save(tmp_path / "model.safetensors")
    assert mrcnn.load(tmp_path / "model.safetensors").score(parts.split("test")) == model.about["test_accuracy"]


@pytest.mark.parametrize(("coarse", "fine"), [(1, 8), (5, 3), (17, 2), (40, 1), (8, 1)])
def test_the_default_recipe_trains_on_any_grid(parts_folder, coarse, fine):
    data = mrcnn.VoxelDataset.from_folder(parts_folder, coarse, fine).subset(range(0, 120, 6))
    model = train(data, 4)
    assert model.history[-1]["loss"] < model.history[0]["loss"]
    assert model.explain(data.voxels(0)).saliency.shape == (coarse,) * 3


def test_the_pose_of_the_parts_is_detected(parts, parts_folder):
    shapes = [read_shape(parts_folder / name) for name in parts.names]
    quarter = Rotation.create_group("O")
    turns = {
        "none": Rotation.identity(len(shapes)),
        "quarter": quarter[np.random.default_rng(0).integers(24, size=len(shapes))],
        "any": Rotation.random(len(shapes), 0),
    }
    for expected, rotations in turns.items():
        grids = [
            mrcnn.voxelize(Shape(r.apply(s.vertices), s.faces), 32, 1) for r, s in zip(rotations, shapes, strict=True)
        ]
        assert detect_rotation(mrcnn.VoxelDataset.from_voxels(grids, parts.labels.astype(str))) == expected


def test_a_saved_model_predicts_identically_alone_or_in_company(model, parts_folder, tmp_path):
    model.save(tmp_path / "model.safetensors")
    together = model.predict(parts_folder / "small_holes")
    loaded = mrcnn.load(tmp_path / "model.safetensors")
    assert list(together) == ["path", "label", "probability", "unfamiliar"] and len(together) == 20
    assert [loaded.predict(path).iloc[0].tolist() for path in together.path] == together.values.tolist()


def test_a_model_that_selects_on_the_refined_grid_explains_its_choice_and_minds_no_company(parts, tmp_path):
    train(parts, 4, recipe="paper", selection="gradcam-refined").save(tmp_path / "model.safetensors")
    model, grids = mrcnn.load(tmp_path / "model.safetensors"), [parts.voxels(i) for i in range(0, 120, 11)]
    assert np.array_equal(model.probabilities(grids), np.vstack([model.probabilities(grid) for grid in grids]))
    explanation = model.explain(grids[0], method="gradcam")
    assert np.array_equal(explanation.zones, explanation.selected)


def test_files_of_format_version_1_still_open():
    folder = Path(__file__).parent / "format_1"
    data = mrcnn.VoxelDataset.load(folder / "data.npz")
    voxels, model = mrcnn.Voxels.load(folder / "grid.npz"), mrcnn.load(folder / "model.safetensors")
    expected = json.loads((folder / "expected.json").read_text())
    assert voxels.to_dense().sum() == expected["cells"] and np.array_equal(voxels.to_dense(), data[0][0].to_dense())
    found = model.predict([voxels for voxels, _ in data])
    assert found.label.tolist() == expected["labels"]
    assert found.probability.tolist() == pytest.approx(expected["probabilities"], abs=1e-3)


def test_a_model_of_format_version_2_keeps_its_predictions():
    data = mrcnn.VoxelDataset.load(Path(__file__).parent / "format_1" / "data.npz")
    folder = Path(__file__).parent / "format_2"
    expected = json.loads((folder / "expected.json").read_text())
    found = mrcnn.load(folder / "model.safetensors").predict([voxels for voxels, _ in data])
    assert found.label.tolist() == expected["labels"]
    assert found.probability.tolist() == pytest.approx(expected["probabilities"], abs=1e-3)


def test_files_of_format_version_3_open_with_their_sizes_and_stretch():
    folder = Path(__file__).parent / "format_3"
    data, model = mrcnn.VoxelDataset.load(folder / "data.npz"), mrcnn.load(folder / "model.safetensors")
    expected = json.loads((folder / "expected.json").read_text())
    assert mrcnn.Voxels.load(folder / "grid.npz").sides.tolist() == expected["sides"] and model.cue == "size"
    found = model.probabilities([voxels for voxels, _ in data])
    assert found.to_numpy() == pytest.approx(np.array(expected["probabilities"]), abs=1e-3)


def test_a_model_of_format_version_4_opens_with_its_dimensions():
    folder = Path(__file__).parent / "format_4"
    model, expected = mrcnn.load(folder / "model.safetensors"), json.loads((folder / "expected.json").read_text())
    assert model.cue == "dimensions"
    assert model.probabilities(folder / "part.off").iloc[0].tolist() == pytest.approx(expected, abs=1e-3)


def test_damaged_and_newer_models_are_refused(model, tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    model.save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1]), whole.replace(b"large_hole", b"large_mole")):
        path.write_bytes(content)
        with pytest.raises(mrcnn.InputError, match="model.safetensors: damaged"):
            mrcnn.load(path)
    with monkeypatch.context() as patch:
        patch.setitem(storage.FORMAT_VERSIONS, "model", 99)
        model.save(path)
    with pytest.raises(mrcnn.InputError, match="newer"):
        mrcnn.load(path)


def test_a_model_remembers_the_up_axis_and_the_fill_rule_of_its_data(parts_folder, tmp_path):
    mrcnn.VoxelDataset.from_folder(parts_folder, 8, 4, up="y", fill="sealed").save(tmp_path / "set.npz")
    mrcnn.train(mrcnn.VoxelDataset.load(tmp_path / "set.npz"), 1, progress=False).save(tmp_path / "model.safetensors")
    model, holed = mrcnn.load(tmp_path / "model.safetensors"), soup(box(0, [4, 2, 1])[1:])
    expected = mrcnn.voxelize(holed, 8, 4, up="y", fill="sealed").to_dense()
    assert np.array_equal(model.explain(holed).voxels.to_dense(), expected) and expected.sum() < 32 * 16 * 8
    assert model.predict(holed).probability[0] != model.predict(holed, up="z").probability[0]
    for version in (1, 2):
        assert mrcnn.load(Path(__file__).parent / f"format_{version}" / "model.safetensors").fill == "sealed"


def test_a_model_never_uses_the_wrong_grid(model):
    for source in (mrcnn.voxelize(trimesh.creation.box(), 8, 2), np.random.default_rng(0).random((99, 3))):
        with pytest.raises(mrcnn.InputError, match="(not|trained on) 8×4 solid"):
            model.predict(source)


def test_y_up_files_are_turned_by_format_or_on_request(model, parts, parts_folder, tmp_path):
    upright = parts_folder / parts.names[0]
    lying = trimesh.load(upright).apply_transform(trimesh.transformations.euler_matrix(-np.pi / 2, 0, 0))
    for name in ("part.glb", "part.obj"):
        lying.export(tmp_path / name)
    expected = model.predict(upright).probability[0]
    assert model.predict(tmp_path / "part.glb").probability[0] == expected
    assert model.predict(tmp_path / "part.obj", up="y").probability[0] == expected
    assert model.predict(tmp_path / "part.obj").probability[0] != expected


def test_the_pretrained_model_knows_a_table_and_a_chair():
    def furniture(*boxes):
        return trimesh.util.concatenate([trimesh.creation.box(bounds=np.reshape(b, (2, 3))) for b in boxes])

    def legs(width, depth, height):
        return [(x, y, 0, x + 5, y + 5, height) for x in (0, width - 5) for y in (0, depth - 5)]

    table = furniture((0, 0, 70, 90, 160, 74), *legs(90, 160, 70))
    chair = furniture((0, 0, 42, 45, 45, 47), (0, 40, 47, 45, 45, 92), *legs(45, 45, 42))
    assert mrcnn.pretrained().predict([table, chair]).label.tolist() == ["table", "chair"]
    clouds = [trimesh.sample.sample_surface(mesh, 2000, seed=0)[0] for mesh in (table, chair)]
    assert mrcnn.pretrained().predict(clouds).label.tolist() == ["table", "chair"]
    assert Path(mrcnn.__file__).with_name("modelnet10.safetensors").stat().st_size <= 5e6


def test_the_examples_in_the_docs_run(parts_folder, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / "docs" / "own-data.md").read_text().partition("## With your own torch code")[2]
    examples = re.findall(r"```python\n(.*?)```", text, re.S)
    shutil.copytree(parts_folder, tmp_path / "parts")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    loop, custom = {}, {}
    for example, namespace in zip(examples, (loop, custom), strict=True):
        assert example.count("\n") <= 15
        exec(example, namespace)
    assert loop["loss"] < 1.4  # an untrained network has log 6 = 1.8
    assert custom["model"].score(custom["data"]) > 35
    with pytest.raises(mrcnn.InputError, match="custom coarse network"):
        mrcnn.load("custom.safetensors")


def test_train_and_predict_commands(parts_folder, tmp_path):
    for label, name in (("large_hole", "=hole"), ("small_slots", "slots")):
        shutil.copytree(parts_folder / label, tmp_path / "my parts" / name)
    training = ("train", "my parts", "--coarse", 8, "--epochs", 10)
    assert "Test accuracy" in command(*training, cwd=tmp_path).stdout
    assert "exists" in command(*training, cwd=tmp_path).stderr
    predicting = ("predict", "my parts/=hole/train", "--model", "model.safetensors", "--format")
    assert [row["label"] for row in json.loads(command(*predicting, "json", cwd=tmp_path).stdout)] == ["=hole"] * 16
    explaining = ("explain", "my parts/slots/test/small_slots_0016.off", "--model", "model.safetensors", "-o")
    assert "runner-up: =hole" in command(*explaining, "x.png", cwd=tmp_path).stdout
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")
    assert command(*predicting, "csv", cwd=tmp_path).stdout.count(",'=hole,") == 16


def test_the_voxelize_command_keeps_good_files_and_names_bad_ones(parts_folder, tmp_path):
    shutil.copytree(parts_folder / "large_hole" / "test", tmp_path / "in")
    (tmp_path / "in" / "bad.off").write_text("OFF")
    refused = command("voxelize", "in", "--coarse", 8, cwd=tmp_path)
    assert refused.returncode == 1 and "bad.off" in refused.stderr
    assert [mrcnn.Voxels.load(path).coarse for path in (tmp_path / "in-voxels").iterdir()] == [8] * 4
    skipped = command("voxelize", "in", "--skip-bad", cwd=tmp_path)
    assert skipped.returncode == 0 and "bad.off" in skipped.stderr


def test_errors_are_one_line():
    result = command("voxelize", "absent.stl")
    assert (result.returncode, result.stderr) == (1, "mrcnn: error: absent.stl: no such file\n")
    assert command("--version").stdout == f"mrcnn {mrcnn.__version__}\n"
