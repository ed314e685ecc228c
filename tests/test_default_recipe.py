import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from torch.nn import functional as F

import mrcnn
from mrcnn.batches import Resident
from mrcnn.device import CPU
from mrcnn.feed import FreshGrids
from mrcnn.invariance import OFF, Trial, held_out_shapes, is_harmless
from mrcnn.multiscale import levels_of, merge
from mrcnn.recipe import ARCHITECTURES, RECIPES
from mrcnn.revoxelize import Revoxelizer
from mrcnn.selection import select
from mrcnn.shapes.parts import CORNERS, Cut, machine, make_part, rounded
from mrcnn.shapes.read import Shape
from mrcnn.symmetries import symmetries_of, turned

DEFAULT = RECIPES["default"]


@pytest.mark.parametrize(
    ("mirror", "rotate", "size", "reflections"),
    [
        (False, "none", 1, 0),
        (True, "none", 2, 1),
        ("xy", "upright", 8, 4),
        (False, "quarter", 24, 0),
        ("z", "any", 48, 24),
    ],
)
def test_mirrors_and_turns_combine_to_their_group(mirror, rotate, size, reflections):
    group = symmetries_of(DEFAULT.with_settings(mirror=mirror, rotate=rotate))
    assert len(np.unique(group, axis=0)) == len(group) == size and (np.linalg.det(group) < 0).sum() == reflections


@pytest.mark.parametrize(("coarse", "fine", "name"), [(6, 4, "multiscale"), (3, 8, "multiscale"), (5, 3, "base-max")])
def test_turning_a_batch_equals_voxelizing_the_turned_mesh(coarse, fine, name):
    torch.manual_seed(0)
    vertices, faces = make_part("small_slots", np.random.default_rng(0))
    vertices = vertices @ trimesh.transformations.euler_matrix(0.1, 0.2, 0.3)[:3, :3]  # off the grid's planes
    network = mrcnn.MRCNN(coarse, fine, 2, ARCHITECTURES[name])

    def batch(symmetry):
        return mrcnn.collate([(mrcnn.voxelize(Shape(vertices @ symmetry.T, faces), coarse, fine), 0)] * 2)[0]

    for symmetry in symmetries_of(DEFAULT.with_settings(mirror=True, rotate="quarter")):
        found = network.embed(turned(batch(np.eye(3)), torch.tensor(symmetry), fine))
        torch.testing.assert_close(found, network.embed(batch(symmetry)))


@pytest.mark.parametrize("side", [7, 20, 33])
def test_merging_equals_pooling_the_embedded_grid(side):
    grid, cells, eta = (
        torch.rand(2, 1, side, side, side).round(),
        torch.randperm(2 * side**3)[:300],
        torch.randn(300, 3),
    )
    embedded = torch.zeros(2 * side**3, 3).index_copy(0, cells, eta).view(2, side, side, side, 3).permute(0, 4, 1, 2, 3)
    window = -(-side // 16)
    expected = F.avg_pool3d(embedded, window, ceil_mode=True, divisor_override=1)
    expected[:, :1] += F.avg_pool3d(grid, window, ceil_mode=True)
    torch.testing.assert_close(merge(grid, cells, eta), expected)


def test_a_padded_and_turned_batch_gives_the_same_scores(parts, model):
    """A GPU pads its batches, and runs the fine network on every block."""
    resident, shapes = Resident(parts, 1, CPU, narrow=True), torch.tensor([3, 50, 99])
    select(resident, None)
    symmetry = torch.tensor([[0, -1, 0], [0, 0, 1], [-1, 0, 0]])
    exact = turned(resident.batch(shapes), symmetry, 4)
    resident.pad_to_fit(np.arange(9))
    padded = turned(resident.batch(shapes), symmetry, 4)
    assert len(padded.cells) > len(exact.cells)
    torch.testing.assert_close(model.network(padded), model.network(exact))
    bits = torch.tensor(np.concatenate([parts.voxels(i).fine_blocks for i in shapes]))[:, exact.bit_order]
    torch.testing.assert_close(model.network.eta(exact), model.network.fine(bits.float(), levels_of(exact.narrowness)))


def test_fresh_grids_are_the_same_parts_cut_anew(parts):
    few, plain = parts.subset(range(0, 120, 5)), DEFAULT.with_settings(**OFF)
    source = Revoxelizer(few)
    assert source.fresh(plain.with_settings(shift=0), 0).digests.tolist() == few.digests.tolist()
    fresh, other = source.fresh(plain, 0), source.fresh(plain, 1)
    assert (fresh.digests != few.digests).all() and (fresh.digests != other.digests).all()
    for i in range(len(few)):
        volumes = [data.voxels(i).to_dense().sum() * data.pitches[i] ** 3 for data in (few, fresh)]
        assert volumes[0] == pytest.approx(volumes[1], rel=0.15)


@pytest.mark.parametrize(("points", "grids"), [(0, 2), (500, 4)])
def test_meshes_are_cut_anew_every_second_epoch_and_clouds_in_each(parts_folder, points, grids):
    data = mrcnn.VoxelDataset.from_folder(parts_folder, 8, 4, points=points).subset(range(4))
    feed, seen = FreshGrids(data, DEFAULT, CPU, seed=0), set()
    for epoch in range(4):
        feed.refresh(epoch)
        seen.add(feed.resident.data.digests.tobytes())
    assert len(seen) == grids


@pytest.mark.parametrize("pose", [{}, {"align": True}, {"stretch": True}])
def test_a_file_that_is_gone_or_has_changed_is_not_used(parts_folder, tmp_path, pose):
    folder = shutil.copytree(parts_folder, tmp_path / "parts")
    data = mrcnn.VoxelDataset.from_folder(folder, 8, 4, **pose).subset(range(3))
    (tmp_path / "parts" / data.names[0]).unlink()
    trimesh.load(tmp_path / "parts" / data.names[1]).bounding_box.export(tmp_path / "parts" / data.names[1])
    source = Revoxelizer(data)
    assert [mesh is not None for mesh in source.meshes] == [False, False, True]
    fresh = source.fresh(DEFAULT.with_settings(**OFF), 0)
    assert [fresh.voxels(i).to_dense().sum() for i in (0, 1)] == [data.voxels(i).to_dense().sum() for i in (0, 1)]


def test_the_trial_waits_for_a_fit_and_takes_back_what_confuses_classes():
    found = {"mirror": "x", "rotate": "quarter", "scale": 0.1}
    trial = Trial.of(DEFAULT.with_settings(rotate="none"))
    changes = [
        trial.review(progress, fit, lambda: found) for progress, fit in ((0.1, 0.8), (0.2, 0.8), (0.3, 0.4), (0.4, 0.4))
    ]
    assert changes == [{}, {"mirror": "x", "scale": 0.1}, {}, {"mirror": False, "scale": 0}] and not trial.is_open
    never_fits = Trial.of(DEFAULT)
    assert never_fits.review(0.5, 0.3, lambda: found) == {} and not never_fits.is_open


def test_a_rare_class_is_held_out_as_much_as_it_can_be(parts):
    data = parts.subset(np.arange(1020) % len(parts))
    data = replace(data, labels=(np.arange(1020) >= 1000) * 1, digests=np.arange(1020))
    assert np.bincount(data.labels[held_out_shapes(data, 0)]).tolist() == [20, 3]


def test_one_swapped_pair_among_many_classes_is_not_harmless():
    labels, noise = np.arange(200) // 2, np.random.default_rng(0).normal(0, 0.05, 200)
    assert is_harmless(noise, labels) and not is_harmless(noise + 0.9 * (labels < 2), labels)
    assert not is_harmless(noise + 0.1, labels)


def learn(folder, classes, coarse, epochs, meshes=True):
    data = mrcnn.VoxelDataset.from_folder(mrcnn.write_parts(folder, 32, 20, classes=classes), coarse, 4)
    return mrcnn.train(data if meshes else replace(data, files={}), epochs, device="cpu", progress=False)


def disc(depth):
    """With a hole of 3 % of its width, so deep."""

    def make(rng):
        height, angle = rng.uniform(0.2, 0.35), rng.uniform(0, 7)
        hole = rounded(*[rng.uniform(0.0135, 0.018)] * 2) + rng.uniform(0.28, 0.42) * np.array(
            [np.cos(angle), np.sin(angle)]
        )
        bore = Cut(rounded(*[rng.uniform(0.1, 0.2)] * 2), 0)
        return machine(rounded(0.5, 0.5), height, [bore, Cut(hole, height * (1 - depth))] if depth else [bore])

    return make


@pytest.mark.parametrize("meshes", [True, False])
def test_a_small_hole_in_a_round_part_is_learnt_and_pointed_at(tmp_path, meshes):
    model = learn(tmp_path, {"none": disc(0), "blind": disc(0.5), "through": disc(1)}, 32, 25, meshes)
    assert model.about["test_accuracy"] >= 95
    for path in sorted((tmp_path / "blind" / "test").iterdir())[:5]:
        explanation, vertices = model.explain(path, "blind"), trimesh.load(path).vertices
        floor = vertices[(vertices[:, 2] > 0) & (vertices[:, 2] < vertices[:, 2].max())]
        cell = np.unravel_index(explanation.saliency.argmax(), (32,) * 3)
        place = explanation.voxels.origin + (np.array(cell) + 0.5) * 4 * explanation.voxels.pitch
        assert np.linalg.norm(place[:2] - floor[:, :2].mean(0)) < 5  # mm, on a part of 100


def pocketed(change):
    def make(rng):
        half = rng.uniform(0.42, 0.5, 2)
        pockets = [Cut(CORNERS * rng.uniform(0.1, 0.16, 2) + rng.uniform(-0.2, 0.2, 2), rng.uniform(0.4, 0.6))]
        vertices, faces = machine(CORNERS * half, rng.uniform(0.85, 1), pockets)
        return Shape(vertices * change, faces)

    return make


def test_top_and_bottom_are_told_apart_and_only_true_symmetries_are_used(tmp_path):
    model = learn(tmp_path, {"top": pocketed((1, 1, 1)), "bottom": pocketed((1, -1, -1))}, 8, 30)
    assert model.about["test_accuracy"] == 100
    used = symmetries_of(model.recipe)  # mirror="x" and "xy" give the same ones, with upright turns
    assert len(used) == 8 and (used[:, 2, 2] == 1).all()


def handed(sign):
    """An L with a pocket in its top, set down at any quarter turn."""

    def make(rng):
        outline = np.array([[0, 0], [1, 0], [1, 0.3], [0.3, 0.3], [0.3, 0.6], [0, 0.6]]) * rng.uniform(0.9, 1.1, 2)
        vertices, faces = machine(outline, 0.3, [Cut(CORNERS * [0.2, 0.08] + [0.6, 0.14], 0.1)])
        turn = trimesh.transformations.euler_matrix(0, 0, rng.integers(4) * np.pi / 2)[:3, :3]
        return Shape(vertices * (sign, 1, 1) @ turn, faces[:, ::sign])

    return make


def test_handed_parts_are_turned_but_never_mirrored(tmp_path):
    model = learn(tmp_path, {"left": handed(1), "right": handed(-1)}, 8, 40)
    assert model.about["test_accuracy"] == 100
    assert model.recipe.rotate == "upright" and model.recipe.mirror in (False, "z")


def test_classes_that_differ_by_proportion_are_not_stretched(tmp_path):
    def plate(width):
        return lambda rng: machine(CORNERS * [0.5, width * rng.uniform(0.99, 1.01)], rng.uniform(0.2, 0.4), [])

    model = learn(tmp_path, {"narrow": plate(0.4), "wide": plate(0.44)}, 16, 40)
    assert model.about["test_accuracy"] >= 95 and model.recipe.scale == 0
