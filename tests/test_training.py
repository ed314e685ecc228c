from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import mrcnn
from mrcnn import device
from mrcnn.device import CPU
from mrcnn.gradcam import GradCAM
from mrcnn.inference import probabilities, selected
from mrcnn.schedule import Schedule
from mrcnn.selection import make_score
from mrcnn.training import Trainer


def refined(resident):
    return resident.batch(torch.arange(len(resident.data))).cells.sort().values


def test_algorithm_2_pretrains_and_then_selects_with_each_epochs_weights(parts):
    few = parts.subset(range(0, len(parts), 10))
    trainer = Trainer(few, mrcnn.Recipe(epochs=20, rotate="none"), 0, CPU)
    untrained, expected, choices = trainer.network.fine.output.weight.clone(), None, set()
    for epoch in trainer.epochs():
        cells, is_pretraining = refined(trainer.feed.resident), epoch <= 2
        assert torch.equal(untrained, trainer.network.fine.output.weight) == is_pretraining
        if is_pretraining:
            assert len(cells) == 0
        else:  # ties aside, these are the cells that the last epoch's weights found salient
            assert torch.isin(cells, expected).float().mean() > 0.99
            choices.add(tuple(cells.tolist()))
        expected = refined(selected(few, trainer.recipe, GradCAM(trainer.network), CPU))
    assert len(trainer.history) == 20 and len(choices) > 10


@pytest.mark.parametrize(("selection", "distinct"), [("random", 3), ("all", 1)])
def test_other_selections_do_not_pretrain(parts, selection, distinct):
    trainer = Trainer(parts, mrcnn.Recipe(epochs=3, selection=selection, rotate="none"), 0, CPU)
    choices = [tuple(refined(trainer.feed.resident).tolist()) for _ in trainer.epochs()]
    assert all(choices) and len(set(choices)) == distinct


def test_the_learning_rate_rises_for_a_tenth_and_falls_to_zero():
    schedule = Schedule(shapes=100, epochs=10, batch_size=10, peak_rate=2, seed=0)
    rates = [schedule.rate(epoch, step) for epoch in range(10) for step in range(10)]
    assert rates == pytest.approx(np.interp(np.arange(100) + 0.5, [0, 10, 100], [0, 2, 0]))


class Blind(nn.Module):
    """It can learn only how common each class is."""

    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return self.logits.expand(len(x), 2)


@pytest.mark.parametrize(("balance", "expected"), [(False, 0.9), (True, 0.5)])
def test_balance_takes_the_class_sizes_out_of_the_prediction(parts, balance, expected):
    data = mrcnn.VoxelDataset.from_voxels([parts.voxels(0)] * 20, ["common"] * 18 + ["rare"] * 2)
    recipe = mrcnn.Recipe(selection="all", balance=balance, label_smoothing=0, learning_rate=0.1, batch_size=20)
    model = mrcnn.train(data, 80, recipe=recipe, rotate="none", coarse_network=Blind(), device="cpu", progress=False)
    assert model.network.coarse.logits.softmax(0)[0].item() == pytest.approx(expected, abs=0.01)


def test_voting_is_the_mean_over_the_shape_and_its_views(parts, paper_model):
    model = paper_model
    recipe = model.recipe.with_settings(mirror=True, shift=0, rotate="none", erase=0.9)  # erasing never votes
    resident = selected(parts.subset(range(0, 120, 7)), recipe, make_score(recipe.selection, model.network), CPU)
    with torch.no_grad():
        embedded = model.network.embed(next(resident.in_order()))
        plain, mirrored = (model.network.coarse(x).softmax(1).numpy() for x in (embedded, embedded.flip(4)))
    voted = probabilities(model.network, resident, recipe, views=12)
    (count,) = [n for n in range(12) if np.allclose(voted, (n * mirrored + (12 - n) * plain) / 12, atol=1e-5)]
    assert 0 < count < 11
    voter = replace(model, recipe=recipe.with_settings(views=12))
    assert voter.predict(parts.voxels(0)).probability[0] == pytest.approx(voted[0].max(), abs=1e-5)


def test_fused_sgd_takes_a_fine_network_that_joins_after_pretraining(parts):
    losses = []
    for fused in (True, False):  # a GPU has the first
        trainer = Trainer(parts, mrcnn.Recipe(epochs=3, optimizer="sgd", rotate="none", learning_rate=1e-3), 0, CPU)
        for group in trainer.optimizer.param_groups:
            group["fused"] = fused
        list(trainer.epochs())
        losses.append([row["loss"] for row in trainer.history])
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_a_gpu_that_this_torch_cannot_run_on_is_not_taken(monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    monkeypatch.setattr(device, "_has_usable_gpu", device._has_usable_gpu.__wrapped__)  # past its cache
    with pytest.warns(UserWarning, match="no kernel image"):
        assert device.choose_device("auto") == device.CPU
