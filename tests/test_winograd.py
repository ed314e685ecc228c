"""The short convolution, against torch's in double precision."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mrcnn import training, winograd
from mrcnn.device import CPU
from mrcnn.recipe import RECIPES


@pytest.fixture
def calls(monkeypatch):
    seen, convolve = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *both: seen.append(1) or convolve(*both))
    monkeypatch.setattr(winograd, "MOST_THREADS", torch.get_num_threads())
    return seen


@pytest.mark.parametrize(
    "shapes, side, before, after", [(1, 4, 16, 16), (9, 8, 32, 16), (3, 12, 16, 48), (2, 16, 16, 32)]
)
def test_values_and_gradients_are_those_of_the_plain_sum(shapes, side, before, after):
    torch.manual_seed(0)
    x, weight = torch.randn(shapes, before, side, side, side), torch.randn(after, before, 3, 3, 3)
    at_y = torch.randn(shapes, after, side, side, side)
    found = winograd.convolve(x.requires_grad_(), weight.requires_grad_())
    expected = F.conv3d(x.double(), weight.double(), padding=1)
    ours, theirs = ((y, *torch.autograd.grad((y * at_y).sum(), (x, weight))) for y in (found, expected))
    for a, b in zip(ours, theirs, strict=True):
        assert (a - b).abs().max() < 1e-5 * b.abs().max()


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bias": True},
        {"stride": 2},
        {"padding": 0},
        {"padding": "same"},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": 2},
        {"out_channels": 24},
        {"dtype": torch.float64},
        {"size": (6, 6, 6)},
        {"size": (4, 8, 8)},
    ],
    ids=str,
)
def test_other_convolutions_are_left_alone(changes, calls):
    settings = {"in_channels": 32, "out_channels": 32, "kernel_size": 3, "padding": 1, "bias": False} | changes
    x = torch.randn(2, 32, *settings.pop("size", (8, 8, 8)), dtype=settings.get("dtype"))
    layer = nn.Conv3d(**settings)
    with winograd.Winograd():
        found = layer(x)
    torch.testing.assert_close(found, layer(x), rtol=0, atol=1e-4)
    assert len(calls) == (0 if changes else 1)


def test_a_long_training_takes_the_short_way_to_the_same_losses(parts, calls, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # as on a processor without bfloat16
    recipe = RECIPES["paper"].with_settings(epochs=2, learning_rate=1e-4)
    plain = training.Trainer(parts, recipe, 0, CPU)
    list(plain.epochs())
    assert not calls
    monkeypatch.setattr(training, "SMALL_SET", 0)
    short = training.Trainer(parts, recipe, 0, CPU)
    list(short.epochs())
    assert calls
    assert [row["loss"] for row in short.history] == pytest.approx([row["loss"] for row in plain.history], abs=5e-3)
