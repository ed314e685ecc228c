"""The CUDA paths: in numba's simulator everywhere, and on a real GPU where there is one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from oracles import soup
from test_voxelizer import awkward_triangles

import mrcnn
from mrcnn.gradcam import GradCAM
from mrcnn.recipe import RECIPES, Recipe
from mrcnn.training import Trainer
from mrcnn.voxels.build import GridSettings, _voxelize_batch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_same_bits(coarse, fine, meshes):
    shapes = [soup(awkward_triangles(seed, coarse * fine)) for seed in range(meshes)]
    shapes += [trimesh.creation.icosphere(1), np.random.default_rng(0).random((40, 3))]
    on_cpu, on_gpu = (_voxelize_batch(shapes, GridSettings(coarse, fine), d) for d in ("cpu", "cuda"))
    for expected, found in zip(on_cpu, on_gpu, strict=True):
        assert np.array_equal(expected.boundary_bits, found.boundary_bits)
        assert np.array_equal(expected.occupied_bits, found.occupied_bits)
        assert np.array_equal(expected.fine_bits, found.fine_bits)


def test_the_simulator_gives_the_bits_of_the_cpu():
    program = "import test_cuda; test_cuda.assert_same_bits(4, 4, 3); test_cuda.assert_same_bits(22, 3, 1)"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, env=environment, check=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_a_clear_error(parts):
    with pytest.raises(mrcnn.InputError, match="needs an NVIDIA GPU"):
        mrcnn.voxelize(trimesh.creation.box(), device="cuda")
    with pytest.raises(mrcnn.InputError, match="torch sees 0 GPUs"):
        mrcnn.train(parts, device="cuda")


@needs_gpu
@pytest.mark.parametrize(("coarse", "fine"), [(10, 3), (32, 4), (256, 4)])
def test_a_gpu_gives_the_bits_of_the_cpu(coarse, fine):
    assert_same_bits(coarse, fine, 20)


@needs_gpu
@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize(("optimizer", "rotate"), [("adam", "none"), ("sgd", "quarter"), ("adadelta", "any")])
def test_a_cuda_graph_trains_like_plain_steps(parts, name, optimizer, rotate):
    losses = []
    for uses_graph in (True, False):
        recipe = RECIPES[name].with_settings(epochs=3, optimizer=optimizer, rotate=rotate, selection="random")
        trainer = Trainer(parts, recipe, 0, torch.device("cuda"))
        trainer.has_custom_network = not uses_graph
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
