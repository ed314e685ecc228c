"""The CUDA paths: in numba's simulator everywhere, and on a real GPU where there is one."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import trimesh
from manifold3d import Manifold
from oracles import box, soup
from test_voxelizer import awkward_triangles

import mrcnn
from mrcnn.gradcam import GradCAM
from mrcnn.recipe import RECIPES, Recipe
from mrcnn.training import Trainer
from mrcnn.voxels import build
from mrcnn.voxels.build import _voxelize_batch
from mrcnn.voxels.settings import GridSettings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_same_bits(coarse, fine, meshes, solid):
    maze = Manifold.cube((9, 9, 9)) - Manifold.cube((8, 2, 2)).translate((2, 2, 2))  # open to one side, round two bends
    maze = (
        maze - Manifold.cube((2, 5, 2)).translate((2, 2, 2)) - Manifold.cube((2, 2, 5)).translate((2, 5, 2))
    ).to_mesh()
    plain = [
        trimesh.Trimesh([*maze.vert_properties, [np.nan, 0, 1e99]], maze.tri_verts, process=False),
        trimesh.creation.icosphere(1),
    ]
    awkward = [soup(awkward_triangles(seed, coarse * fine)) for seed in range(meshes)]
    awkward += [
        soup(box(0, 9)[1:]),
        soup([*box(0, 9), *box(3, 6, flipped=True)]),
        np.random.default_rng(0).random((40, 3)),
    ]
    settings, shapes = GridSettings(coarse, fine, solid), plain + awkward * bool(meshes)
    with mock.patch.object(build, "to_voxels", wraps=build.to_voxels) as on_cpu:
        *on_gpu, faulty = _voxelize_batch([*shapes, np.array([[0, 0, 0], [1, np.nan, 2]])], settings, "cuda")
    plain_on_cpu = on_cpu.call_count - solid * (len(shapes) - len(plain))
    allowed = 1 if coarse * fine >= 1024 else 0  # at that size the GPU is unsure of one
    assert "NaN" in str(faulty) and 0 <= plain_on_cpu <= allowed
    for expected, found in zip(_voxelize_batch(shapes, settings, "cpu"), on_gpu, strict=True):
        assert expected.encode(".npz") == found.encode(".npz")


def test_the_simulator_gives_the_bits_of_the_cpu():
    program = """from test_cuda import assert_same_bits; from mrcnn.voxels import cuda
cuda.THREADS, cuda.MOST_BLOCKS = 32, 4  # each is a thread of Python's
assert_same_bits(4, 4, 1, True); assert_same_bits(3, 5, 3, False); assert_same_bits(11, 6, 0, True)"""
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-Wignore", "-c", program], cwd=Path(__file__).parent, env=environment, check=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_a_clear_error(parts):
    with pytest.raises(mrcnn.InputError, match="needs an NVIDIA GPU"):
        mrcnn.voxelize(trimesh.creation.box(), device="cuda")
    with pytest.raises(mrcnn.InputError, match="torch sees 0 GPUs"):
        mrcnn.train(parts, device="cuda")


@needs_gpu
@pytest.mark.parametrize(("coarse", "fine"), [(10, 3), (32, 4), (256, 4)])
def test_a_gpu_gives_the_bits_of_the_cpu(coarse, fine):
    assert_same_bits(coarse, fine, 20, solid=True)
    assert_same_bits(coarse, fine, 20, solid=False)


@needs_gpu
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(("optimizer", "rotate"), [("adam", "none"), ("sgd", "quarter"), ("adadelta", "any")])
def test_a_cuda_graph_trains_like_plain_steps(parts, name, optimizer, rotate, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))  # bfloat16's rounding would part them
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    losses = []
    for uses_graph in (True, False):
        recipe = RECIPES[name].with_settings(epochs=3, optimizer=optimizer, rotate=rotate, selection="random")
        trainer = Trainer(parts, recipe, 0, torch.device("cuda"))
        trainer.can_record = uses_graph
        list(trainer.epochs())
        losses.append([row["loss"] for row in trainer.history])
    assert losses[0] == pytest.approx(losses[1], rel=0.03) and losses[0][-1] < losses[0][0]


@needs_gpu
def test_gradcam_as_a_cuda_graph_follows_the_weights(parts):
    trainer = Trainer(parts, Recipe(epochs=8), 0, torch.device("cuda"))
    list(trainer.epochs())
    grids = trainer.feed.resident.grids(slice(None)).flip(0)
    expected = GradCAM(trainer.network)(grids)
    torch.testing.assert_close(trainer.score(grids[:7]), expected[:7])


@needs_gpu
def test_a_model_trained_on_a_gpu_scores_alike_on_the_cpu(parts):
    model = mrcnn.train(parts, 20, device="cuda", progress=False)
    assert model.score(parts, "cpu") == pytest.approx(model.score(parts, "cuda"), abs=3)
