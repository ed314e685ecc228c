"""Sorting and auditing a library of CAD parts: size, slender and turned parts, strangers, and handing a model on."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from manifold3d import Manifold
from scipy.spatial.transform import Rotation
from test_outputs import run
from torch import nn

import mrcnn
from mrcnn import cli
from mrcnn.dimensions import dimensions_of
from mrcnn.lean import is_unusual, lean_of, usual_leans
from mrcnn.recipe import RECIPES
from mrcnn.shapes.read import Shape, read_shape
from mrcnn.signature import measured, signature
from mrcnn.symmetries import symmetries_of
from mrcnn.thickness import BINS, STEP
from mrcnn.voxels.pose import posed
from mrcnn_study.library import FASTENERS, GAUGES, PLATES, PROFILES, STRANGERS, WASHERS, as_mesh, write_families


def some(family, count=10):
    return [as_mesh(family(np.random.default_rng(seed).uniform)) for seed in range(count)]


def trained(folder, families, count, epochs, coarse=8, **options):
    data = mrcnn.VoxelDataset.from_folder(write_families(folder, families, count, 8), coarse, **options)
    return mrcnn.train(data, epochs, device="cpu", progress=False)


@pytest.fixture(scope="module")
def washers(tmp_path_factory):
    families = {name: WASHERS[name] for name in ("M4", "M10")} | {"nut": FASTENERS["nut"]}
    return trained(tmp_path_factory.mktemp("washers"), families, 10, 25)


def test_size_tells_one_shape_apart_and_a_strange_size_is_flagged(washers, tmp_path):
    assert washers.cue == "size" and washers.about["test_accuracy"] == 100
    washers.save(tmp_path / "m.safetensors")
    small = some(WASHERS["M4"], 1)[0]
    table = mrcnn.load(tmp_path / "m.safetensors").predict([small, small.copy().apply_scale(25.4)])
    assert table.label[0] == "M4" and table.unfamiliar.tolist() == [False, True]


@pytest.fixture(scope="module")
def gauges(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("gauges"), GAUGES, 16, 6)


def test_dimensions_tell_sheets_apart_that_no_grid_can(gauges, tmp_path):
    assert gauges.cue == "dimensions" and gauges.about["test_accuracy"] == 100
    gauges.save(tmp_path / "m.safetensors")
    known, other = some(GAUGES["2.5 mm"]), some(partial(FASTENERS["bracket"], gauge=4)) + some(STRANGERS["rivet"])
    table = mrcnn.load(tmp_path / "m.safetensors").predict(known + other)
    assert (table.label[:10] == "2.5 mm").all() and table.unfamiliar[:10].sum() <= 1 and table.unfamiliar[10:].all()
    assert gauges.predict(known[3]).iloc[0, 1:].tolist() == table.iloc[3, 1:].tolist()
    with pytest.warns(UserWarning, match="1 part.*<Voxels> 1, are named by their shape alone"):
        assert gauges.predict([known[3], mrcnn.voxelize(known[3], 8)]).unfamiliar.tolist() == [False, True]


def test_dimensions_outlast_a_changed_file_and_scoring_outlasts_a_damaged_zip(gauges, tmp_path):
    data = mrcnn.VoxelDataset.from_folder(write_families(tmp_path / "in", GAUGES, 16, 1), 8)
    zipped = mrcnn.VoxelDataset.from_folder(shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"), 8)
    (tmp_path / "in/2.0 mm/train/0.off").unlink()
    (tmp_path / "in.zip").write_text("cut short")
    assert replace(gauges).remember(data.split("train")).cue == "dimensions"
    with pytest.warns(UserWarning, match="3 part"):
        assert gauges.evaluate(zipped.split("test")).parts.unfamiliar.all()


def test_with_such_a_model_similar_parts_are_of_the_same_sheet(gauges, tmp_path):
    library = write_families(tmp_path / "library", GAUGES, 12, 0)
    for query in some(GAUGES["3.0 mm"])[5:]:
        found = mrcnn.similar(query, library, 3, model=gauges, cache=tmp_path / "cache")
        assert found.path.str.contains("3.0 mm").all()
    assert len(list(tmp_path.glob("cache/*"))) == 1


def test_the_walls_and_gaps_of_a_channel_are_measured_however_it_lies():
    channel = as_mesh(Manifold.cube((90, 20, 30)) - Manifold.cube((99, 14, 30)).translate((-1, 3, 3)))
    turned = channel.copy().apply_transform(trimesh.transformations.euler_matrix(1, 2, 3))
    turned.invert()
    for mesh in (channel, turned):
        gaps, walls = signature(read_shape(mesh), with_thickness=True)[-2 * BINS :].reshape(2, BINS)
        for found, lengths in ((gaps, [14]), (walls, [3, 20, 30, 90])):
            bins = (np.log(lengths) / STEP).astype(int)
            assert set(np.flatnonzero(found)) == set(np.append(bins, bins + 1) % BINS)


def test_classes_of_a_small_hole_are_left_to_the_network_and_cost_the_gauges_nothing():
    families = (GAUGES | PLATES).values()
    meshes = [
        as_mesh(family(np.random.default_rng([i, n]).uniform)) for n in range(30) for i, family in enumerate(families)
    ]
    signatures, labels = torch.from_numpy(measured(meshes)), np.tile(np.arange(6), 30)
    dimensions = dimensions_of(signatures[:120], labels[:120], 6, errors_by_shape=80)
    sees_holes_only = torch.block_diag(torch.full((3, 3), 0.32), 0.95 * torch.eye(3)).clamp(min=0.01)
    scores, _ = dimensions(sees_holes_only[labels[120:]].log(), signatures[120:])
    assert scores.argmax(1).tolist() == labels[120:].tolist()


def test_classes_that_each_hold_copies_of_one_washer_are_told_apart_beside_the_gauges():
    meshes = [mesh for family in GAUGES.values() for mesh in some(family, 12)]
    washer = some(WASHERS["M4"], 1)[0]
    meshes += [washer.copy().apply_scale(scale).apply_translation([n, 0, 0]) for scale in (1, 2.5) for n in range(12)]
    signatures, labels = torch.from_numpy(measured(meshes)), np.repeat(np.arange(5), 12)
    scores, _ = dimensions_of(signatures, labels, 5, errors_by_shape=24)(torch.zeros(60, 5), signatures)
    assert scores.argmax(1).tolist() == labels.tolist()


def test_a_saved_data_set_keeps_its_dimensions_without_its_meshes(gauges, tmp_path):
    data = mrcnn.VoxelDataset.from_folder(write_families(tmp_path / "in", GAUGES, 16, 2), 8)
    data.save(tmp_path / "set.npz")
    expected = gauges.evaluate(data.split("test")).parts
    shutil.rmtree(tmp_path / "in/2.0 mm")
    with pytest.warns(UserWarning, match="a class has no mesh"):
        assert replace(gauges).remember(data.split("train")).cue != "dimensions"
    mrcnn.VoxelDataset.load(tmp_path / "set.npz").save(tmp_path / "again.npz")
    loaded = mrcnn.VoxelDataset.load(tmp_path / "again.npz")
    assert replace(gauges).remember(loaded.split("train")).cue == "dimensions"
    assert gauges.evaluate(loaded.split("test")).parts.equals(expected)


def test_where_size_says_nothing_units_do_not_matter(model, parts_folder):
    mesh = trimesh.load(next(parts_folder.glob("large_slot/test/*")))
    table = model.predict([mesh, mesh.copy().apply_scale(1 / 1024)])
    assert model.cue == "shape" and table.iloc[0, 1:].tolist() == table.iloc[1, 1:].tolist()
    assert table.path.tolist() == ["<Trimesh> 0", "<Trimesh> 1"]


def test_slender_parts_are_stretched_to_fill_the_grid(tmp_path):
    model = trained(tmp_path, {name: PROFILES[name] for name in ("I", "L", "box")}, 10, 40)
    assert model.stretch and model.about["test_accuracy"] == 100
    assert model.memory.bandwidth > 0.3  # all three have the same proportions, which must not sway the network
    data = mrcnn.VoxelDataset.from_folder(tmp_path, 8)
    data.save(tmp_path / "set.npz")
    voxels, extents = (
        mrcnn.VoxelDataset.load(tmp_path / "set.npz").voxels(0),
        trimesh.load(tmp_path / data.names[0]).extents,
    )
    assert voxels.sides == pytest.approx(extents, rel=0.2) and np.sort(np.diff(voxels.cell_bounds, axis=0))[0, 1] >= 16
    with pytest.raises(mrcnn.InputError, match="stretch"):
        model.predict(mrcnn.voxelize(tmp_path / data.names[0], 8))


@pytest.mark.parametrize("family", ["nut", "hex_bolt", "bracket"])
def test_a_part_on_its_own_axes_has_its_own_box_however_it_lay(family):
    for seed, mesh in enumerate(some(FASTENERS[family], 5)):
        turned = Shape(Rotation.random(random_state=seed).apply(np.array(mesh.vertices)), read_shape(mesh).faces)
        aligned = trimesh.Trimesh(*posed(turned, align=True, stretch=False)[0])
        assert aligned.volume == pytest.approx(mesh.volume)  # and so it is not mirrored
        assert np.sort(aligned.extents) == pytest.approx(np.sort(mesh.extents), rel=0.03)


def test_with_align_a_turned_delivery_is_sorted(tmp_path):
    families = {name: FASTENERS[name] for name in ("nut", "washer", "bracket")}
    model = trained(tmp_path, families, 10, 50, align=True)
    for name, family in families.items():
        turned = [
            mesh.apply_transform(trimesh.transformations.euler_matrix(i, 2 * i, 1))
            for i, mesh in enumerate(some(family))
        ]
        table = model.predict(turned)
        assert (table.label == name).mean() >= 0.9 and ((table.label == name) | table.unfamiliar).all()


def test_a_model_that_trained_on_tilted_parts_finds_them_familiar_and_does_not_trust_their_boxes(tmp_path):
    families = {"M4": WASHERS["M4"], "M10": WASHERS["M10"], "bracket": FASTENERS["bracket"]}
    data = mrcnn.VoxelDataset.from_folder(write_families(tmp_path, families, 16, 1), 8)
    model = mrcnn.train(data, 30, rotate="any", progress=False)
    tilted = [
        mesh.apply_transform(trimesh.transformations.euler_matrix(i, 2 * i, 1))
        for i, mesh in enumerate(some(families["bracket"]))
    ]
    assert model.cue == "shape" and model.predict(tilted).unfamiliar.mean() <= 0.2


def test_rivets_are_strangers_to_a_model_of_bolts_and_nuts(tmp_path):
    model = trained(tmp_path, {name: FASTENERS[name] for name in ("nut", "hex_bolt")}, 15, 8, coarse=32)
    assert model.predict(some(STRANGERS["rivet"])).unfamiliar.all()
    assert model.predict(some(FASTENERS["hex_bolt"], 20) + some(FASTENERS["nut"], 20)).unfamiliar.mean() <= 0.05


def test_a_part_upside_down_is_flagged_unless_the_model_has_trained_that_way(tmp_path):
    cones = [trimesh.creation.cone(1, 2 + i / 8) for i in range(8)]
    data = mrcnn.VoxelDataset.from_voxels([mrcnn.voxelize(cone, 16) for cone in cones], ["cone"] * 8)
    assert lean_of(data.voxels(0)) == pytest.approx([0, 0, -1 / 4], abs=0.04)  # a cone's centroid is a quarter up
    flipped = mrcnn.voxelize(cones[3].apply_scale([1, 1, -1]), 16)
    for mirror, expected in {"xy": True, "z": False}.items():
        (limits,) = usual_leans(data, symmetries_of(RECIPES["default"].with_settings(mirror=mirror)))
        assert is_unusual(flipped, limits) == expected and not is_unusual(data.voxels(7), limits)

    model = trained(tmp_path, {name: FASTENERS[name] for name in ("nut", "hex_bolt")}, 6, 2, coarse=16)
    model.recipe = model.recipe.with_settings(mirror=False, rotate="none")
    memory = model.remember(mrcnn.VoxelDataset.from_folder(tmp_path, 16).split("train"))
    memory.new_word_limits.fill_(1)  # so that only the lean can tell
    model.save(tmp_path / "m.safetensors")
    memory, bolt = mrcnn.load(tmp_path / "m.safetensors").memory, some(FASTENERS["hex_bolt"], 1)[0]
    poses = [mrcnn.voxelize(bolt.copy().apply_scale([1, 1, sign]), 16) for sign in (1, -1)]
    assert [memory.is_strange_grid(each, model.classes.index("hex_bolt")) for each in poses] == [False, True]


def test_a_part_in_two_formats_stays_on_one_side(tmp_path):
    for name in ("nut", "washer"):
        (tmp_path / name).mkdir()
        for i, mesh in enumerate(some(FASTENERS[name])):
            mesh.export(tmp_path / name / f"{i}.stl")
            mesh.apply_transform(trimesh.transformations.euler_matrix(0, 0, 0.1)).export(tmp_path / name / f"{i}.ply")
    data = mrcnn.VoxelDataset.from_folder(tmp_path)
    train, test = ({name[:-4] for name in data.split(side).names} for side in ("train", "test"))
    assert len(test) == 4 and not train & test


def test_two_classes_on_one_grid_are_named(parts):
    grids = [parts.voxels(i) for i in (0, 0, 1, 2)]
    with pytest.warns(UserWarning, match="1 grid.* belong to two classes, as of a.stl and b.stl"):
        mrcnn.train(
            mrcnn.VoxelDataset.from_voxels(grids, list("xyxy"), ["a.stl", "b.stl", "c", "d"]), 1, progress=False
        )


def test_an_evaluation_finds_a_mislabelled_file(model, parts_folder, tmp_path, capsys):
    for name in ("large_hole", "large_slot"):
        shutil.copytree(parts_folder / name / "train", tmp_path / "in" / name)
    moved = next(tmp_path.glob("in/large_hole/*")).rename(tmp_path / "in/large_slot/stray.off")
    evaluation = model.evaluate(tmp_path / "in")
    assert evaluation.wrong.path.tolist() == [str(moved)] and evaluation.accuracy == 100 * 31 / 32
    assert evaluation.confusion.to_numpy().tolist() == [[15, 0], [1, 16]] and evaluation.per_class.right.tolist() == [
        15,
        16,
    ]
    assert "images: 1" in repr(evaluation.plot())

    shutil.copytree(tmp_path / "in/large_hole", tmp_path / "one/large_hole")
    assert model.evaluate(tmp_path / "one").per_class.right.to_dict() == {"large_hole": 15}

    table, scores = model.predict(tmp_path / "in"), model.probabilities(tmp_path / "in")
    assert list(scores) == model.classes and scores.idxmax(axis=1).tolist() == table.label.tolist()
    assert scores.sum(axis=1).tolist() == pytest.approx([1] * 32)
    head = model.network.coarse.head[-1]
    assert head(torch.from_numpy(model.embed(tmp_path / "in"))).softmax(1).detach() == pytest.approx(scores, abs=1e-5)

    model.save(tmp_path / "m.safetensors")
    run("evaluate", tmp_path / "in", "--model", tmp_path / "m.safetensors", "-o", tmp_path / "confusion.png")
    assert "stray.off" in capsys.readouterr().out and (tmp_path / "confusion.png").exists()


@pytest.mark.parametrize("name", ["model", "paper_model", "washers", "gauges"])
def test_an_exported_model_matches_predict_on_any_part(request, name, tmp_path):
    model = request.getfixturevalue(name)
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    assert str(Path(mrcnn.__file__).parent).encode() not in (tmp_path / "m.onnx").read_bytes()
    for mesh in [*some(WASHERS["M10"], 2), *some(FASTENERS["bracket"], 2)]:
        (found,) = session.run(None, model.onnx_inputs(mesh))
        assert found == pytest.approx(model.probabilities(mesh).to_numpy(), abs=1e-4)


def test_fine_tuning_starts_from_the_models_weights(model, parts, tmp_path):
    chosen = parts.split("train").subset(np.isin(parts.split("train").labels, (0, 4)))
    names = ["large_hole" if label == 0 else "a new class" for label in chosen.labels]
    data = mrcnn.VoxelDataset.from_voxels([voxels for voxels, _ in chosen], names)
    before = model.probabilities(parts[0][0])
    start = mrcnn.train(data, 1, init=model, learning_rate=0, progress=False)
    assert torch.equal(start.network.fine.from_bits.weight, model.network.fine.from_bits.weight)
    assert torch.equal(start.network.coarse.head[-1].weight[1], model.network.coarse.head[-1].weight[0])
    assert mrcnn.train(data, 6, init=model, progress=False).score(data) == 100
    assert model.probabilities(parts[0][0]).equals(before)
    with pytest.raises(mrcnn.InputError, match="init has a grid of 32×4"):
        mrcnn.train(data, init=mrcnn.pretrained())


def test_the_command_fine_tunes_on_the_models_own_grid_and_pose(parts_folder, tmp_path):
    data = mrcnn.VoxelDataset.from_folder(parts_folder, 4, 2, solid=False, up="y", align=True)
    mrcnn.train(data, 1, progress=False).save(tmp_path / "first")
    run("train", parts_folder, "--init", tmp_path / "first", "--epochs", 1, "--batch-size", 8, "-o", tmp_path / "next")
    tuned = mrcnn.load(tmp_path / "next")
    assert (tuned.coarse, tuned.kind, tuned.up, tuned.align, tuned.recipe.batch_size) == (4, "surface", "y", True, 8)


def test_a_last_batch_of_one_shape_trains(parts):
    for architecture in ("base-max", "multiscale"):
        network, (batch, labels) = (
            mrcnn.MRCNN(8, 4, 6, mrcnn.Recipe(architecture).architecture),
            mrcnn.collate([parts[0]]),
        )
        nn.functional.cross_entropy(network(batch), labels).backward()
        assert next(network.fine.parameters()).grad.any()


def test_a_network_with_shared_weights_is_saved(parts, tmp_path):
    def network():
        shared = nn.Linear(8, 8)
        return nn.Sequential(nn.Conv3d(1, 1, 4, 4), nn.Flatten(), shared, nn.ReLU(), shared, nn.Linear(8, 6))

    model = mrcnn.train(parts, 1, coarse_network=network(), progress=False)
    model.save(tmp_path / "m.safetensors")
    assert mrcnn.load(tmp_path / "m.safetensors", network()).predict(parts[0][0]).equals(model.predict(parts[0][0]))


def test_running_out_of_memory_is_one_line(parts_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(mrcnn, "train", lambda *_, **__: torch.empty(2**58), raising=False)
    monkeypatch.setattr(sys, "argv", ["mrcnn", "train", str(parts_folder), "--coarse", "8", "-o", str(tmp_path / "m")])
    monkeypatch.setattr(cli, "_tune_process", lambda: None)
    with pytest.raises(SystemExit, match="out of memory.*--batch-size"):
        cli.main()
