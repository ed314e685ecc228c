# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 9. Readings of Algorithm 2
#
# The paper finds that the cells which Grad-CAM chooses do better than as many random ones, and notebook 04 does not.
# It leaves several things open, so the fault could lie in the reading. This notebook trains the readings, of which the
# best is the `paper` recipe's, and then looks for the cause. It never sees a test split.
#
# The `quick` profile trains one small example, and shows the committed results. The `paper` profile makes
# them again, a row at a time, in `results/readings/`.

# %% tags=["parameters"]
profile: str = "quick"  # "paper" also runs the tasks below: three hours or more on one core
tasks: str = "featurenet,modelnet10"
featurenet: str = ""  # a folder or zip of FeatureNet's parts, as <class>/<train|test>/; empty skips it
modelnet10: str = ""  # likewise; empty downloads it
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
seeds: int = 3
resume: bool = False  # keep the rows that are there, and make only those that are missing
device: str = "auto"  # or cpu, cuda, cuda:1

# %%
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F

from mrcnn.batches import Resident
from mrcnn.device import choose_device, mixed_precision, seeded
from mrcnn.gradcam import find_feature_layer, gradcam
from mrcnn.inference import accuracy, probabilities, selected
from mrcnn.networks import coarse_cnn
from mrcnn.recipe import RECIPES
from mrcnn.selection import select
from mrcnn.training import Trainer
from mrcnn_study.ledger import Ledger
from mrcnn_study.parameters import check_parameters
from mrcnn_study.runs import MRCNN_8, MRCNN_32
from mrcnn_study.study import Study
from mrcnn_study.validation import drawn_from_each_class, fold, mean_class_accuracy

pd.set_option("display.max_columns", None, "display.width", 250)
check_parameters(globals())
study, processor = Study(profile, output_dir=output_dir), choose_device(device)
ledger = Ledger(study, "readings", processor, resume)
chosen = study.tasks_to_run(tasks, ("featurenet", "modelnet10"))

# %% [markdown]
# ## What the paper leaves open
#
# Line 3 is $\gamma = \operatorname{3DGradCAM}(\vartheta_1(\Phi), \theta_1)$.
#
# - **The grid.** $\vartheta_1(\Phi)$ may be the coarse grid as it is *stored*, or the *refined* one, with η in
#   every boundary cell. That reads every fine block in order to choose 40 % of them, so it costs more than
#   refining all. The other readings and the controls have the stored grid, unless their name says otherwise.
# - **The layer.** We take the last convolution that is 4³ or more. The *first* has a finer map.
# - **The head.** Ours has dense layers. Grad-CAM averages gradients over places, which loses nothing only
#   if the head *pools* over places too.
#
# Four controls are no reading of the paper. Each takes one property of Grad-CAM's choice away, or keeps just one.
#
# | control | its cells lie in zones | they repeat from epoch to epoch | they follow the network's guess |
# |---|---|---|---|
# | the map of a class drawn at random | yes | less | no |
# | random zones | yes | no | no |
# | random cells, drawn once | no | yes | no |
# | random cells | no | no | no |


# %%
@dataclass(frozen=True)
class Reading:
    scores: str = "gradcam"  # or the controls: "zones", "fixed", "cells"
    refined: bool = False
    first_layer: bool = False
    pooled_head: bool = False
    drawn_class: bool = False
    fraction: float = 0.4


READINGS = {
    "stored grid": Reading(),
    "refined grid": Reading(refined=True),
    "first layer": Reading(first_layer=True),
    "refined grid, first layer": Reading(refined=True, first_layer=True),
    "pooled head": Reading(pooled_head=True),
    "control: random cells": Reading("cells"),
    "control: random cells, pooled head": Reading("cells", pooled_head=True),
    "control: random cells, drawn once": Reading("fixed"),
    "control: random zones": Reading("zones"),
    "control: the map of a drawn class": Reading(drawn_class=True),
    "control: all cells": Reading("cells", fraction=1),
}


# %%
def grid_of(reading, network, batch):
    """What Grad-CAM looks at."""
    with torch.no_grad():
        return network.embed(batch) if reading.refined else network.unrefined(batch.grid)


def map_of(reading, network, batch, classes):
    """(B, c, c, c). Without `classes`, Grad-CAM explains the one that the network predicts."""
    shapes, side = len(batch.grid), batch.grid.shape[-1]
    if reading.scores == "zones":  # as smooth as a map of the last layer
        return F.interpolate(torch.rand(shapes, 1, *[max(side // 4, 4)] * 3).to(processor), side, mode="trilinear")[
            :, 0
        ]
    if reading.scores != "gradcam":
        return torch.rand(shapes, side, side, side).to(processor)
    coarse, grid = network.eval().coarse, grid_of(reading, network, batch)
    first = next(layer for layer in coarse if isinstance(layer, nn.ReLU))
    return gradcam(coarse, grid, first if reading.first_layer else find_feature_layer(coarse, grid), side, classes)


def score_of(reading, network, whole, seed, classes=None):
    """The `Score` of one selection. `whole` holds the same shapes with every cell refined."""
    if reading.drawn_class and classes is None:
        classes = np.random.default_rng(seed).integers(len(whole.data.classes), size=len(whole.data))
    maps, start = [], 0
    with seeded(0 if reading.scores == "fixed" else seed), mixed_precision(processor, on_cpu=True):
        for batch in whole.in_order():
            some = None if classes is None else torch.as_tensor(classes[start:][: len(batch.grid)], device=processor)
            maps.append(map_of(reading, network, batch, some))
            start += len(batch.grid)
    return lambda grids: maps.pop(0)  # a selection takes the same chunks in the same order


def with_every_cell(data):
    select(whole := Resident(data, 1, processor), None)
    return whole


# %% [markdown]
# All else is the `paper` recipe. The controls also begin with its epochs of the coarse network alone.


# %%
def with_pooled_head(data, architecture):
    layers = list(coarse_cnn(data.coarse, 1, len(data.classes), architecture))
    last = max(place for place, layer in enumerate(layers) if isinstance(layer, nn.Conv3d))
    head = nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(architecture.widths[-1], len(data.classes))
    return nn.Sequential(*layers[: last + 3], *head)


def train(reading, data, recipe, seed):
    with seeded(seed):
        coarse = with_pooled_head(data, recipe.architecture) if reading.pooled_head else None
    recipe = recipe.with_settings(fraction=reading.fraction)
    trainer, whole = Trainer(data, recipe, seed, processor, coarse, rule=lambda _: None), with_every_cell(data)
    for coming in trainer.epochs():
        if recipe.pretraining_epochs <= coming < recipe.epochs and reading.fraction < 1:
            trainer.score = score_of(reading, trainer.network, whole, trainer.schedule.seed_of(coming))
    return trainer


# %% [markdown]
# ## A direct test of the leak
#
# Grad-CAM explains the network's guess. If that guess is nearly always right on training shapes, the *pattern* of
# refined cells gives the answer away there, and the network may learn to read it. So we measure the guess on
# both splits. Then we **plant** an answer: each held-out shape is refined by the map of a wrong class, and we count
# how often the network names that class. A network that trained on random cells is the control, since for it the
# pattern never meant anything. It is planted by the stored grid's map, so it is a control for that reading only.
#
# `accuracy` is the mean over classes. The other three measures are shares of shapes, and do not compare with it.


# %%
def guesses(reading, network, whole):
    with torch.no_grad():
        logits = [network.eval().coarse(grid_of(reading, network, batch)) for batch in whole.in_order()]
    return torch.cat(logits).argmax(1).cpu().numpy()


def measure(reading, trainer, held):
    network, recipe, whole = trainer.network, trainer.recipe, with_every_cell(held)

    def predict(score):
        return probabilities(network, selected(held, recipe, score, processor), recipe)

    classes = len(held.classes)
    wrong = (held.labels + np.random.default_rng(0).integers(1, classes, len(held))) % classes
    by_gradcam = reading if reading.scores == "gradcam" else Reading()
    return {
        "accuracy": mean_class_accuracy(predict(score_of(reading, network, whole, seed=1)), held.labels),
        "guess_on_training": accuracy(guesses(reading, network, with_every_cell(trainer.data)), trainer.data.labels),
        "guess_on_held_out": accuracy(guesses(reading, network, whole), held.labels),
        "names_planted": accuracy(predict(score_of(by_gradcam, network, whole, 1, wrong)).argmax(1), wrong),
        "training_loss": trainer.history[-1]["loss"],
    }


# %% [markdown]
# The first two readings are the library's own: from one seed, their losses are within 5 % of those of `Trainer` alone.

# %%
example, short = Study().voxels(MRCNN_8), RECIPES["paper"].with_settings(epochs=3, batch_size=16)
fit, held = fold(example, 0)
for title, selection in {"stored grid": "gradcam", "refined grid": "gradcam-refined"}.items():
    plain = Trainer(fit, short.with_settings(selection=selection), 0, processor)
    for _ in plain.epochs():
        pass
    losses = ([row["loss"] for row in each.history] for each in (train(READINGS[title], fit, short, seed=0), plain))
    np.testing.assert_allclose(*losses, rtol=0.05)
for reading in READINGS.values() if study.is_quick else ():
    assert np.isfinite(list(measure(reading, train(reading, fit, short, seed=0), held).values())).all()

# %% [markdown]
# ## Where runs are cheap: FeatureNet at 8×4
#
# `base-max` on 150 parts of each class, scored on the 2,880 of the validation split.


# %%
def compare(name, titles, data, splits, architecture):
    for seed in range(seeds):
        for title in titles:
            if ledger.is_wanted(name, **(key := {"reading": title, "seed": seed})):
                (fit, held), reading = splits(seed), READINGS[title]
                trainer = train(reading, fit, RECIPES["paper"].with_settings(architecture=architecture), seed)
                about = {"architecture": architecture, "n_train": len(fit), "n_held_out": len(held)}
                ledger.keep(name, key, **measure(reading, trainer, held), **about, data=data.fingerprint)


def summary(name):
    if not len(rows := ledger.shown(name)):
        return None
    by_reading = rows.groupby("reading", sort=False)
    spread = by_reading.accuracy.agg(seeds="count", accuracy="mean", lowest="min", highest="max")
    others = by_reading[["guess_on_training", "guess_on_held_out", "names_planted"]].mean()
    return spread.join(others).round(1)


# %%
if "featurenet" in chosen and featurenet:
    cubes = Study("paper", featurenet, output_dir=output_dir).voxels(MRCNN_8)
    fit = cubes.split("fit")
    fixed_split = fit.subset(drawn_from_each_class(fit, 150)), cubes.split("validation")
    compare("featurenet", READINGS, cubes, lambda _: fixed_split, "base-max")
summary("featurenet")

# %% [markdown]
# **What it shows.** The refined grid beats the stored one with every seed. Against random cells, it and the pooled head
# lead on average, but by less than the seeds differ. The first layer does not help. Any selection costs much against
# all cells. With every seed, zones cost accuracy even when they are random, and so does refining the same cells in
# every epoch.

# %% [markdown]
# ## On the paper's own ground: ModelNet10 at 32×4
#
# `shallow-max`, the cheapest of the family. Each seed holds out another third of the training split, so three
# seeds score each of its 3,928 shapes once.

# %%
CONFIRMED = ("stored grid", "refined grid", "control: random cells")
CONFIRMED += ("control: random cells, drawn once", "control: random zones")
if "modelnet10" in chosen:
    furniture = Study("paper", modelnet10, output_dir=output_dir).voxels(MRCNN_32)
    compare("modelnet10", CONFIRMED, furniture, lambda seed: fold(furniture, seed), "shallow-max")
summary("modelnet10")

# %% [markdown]
# **What it shows.** The refined grid gains a point over the stored one, with every seed, and random cells still do a
# little better. A planted answer sways one or two shapes in a hundred. It sways the refined reading no less than
# the stored one, so the leak does not explain the gap between the two. Nor do zones or repetition alone: unlike on
# FeatureNet, both controls come close to random cells, and beat the stored grid with every seed.
