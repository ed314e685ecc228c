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
# # 2. Training the two networks together
#
# MRCNN (the paper's section 4) is two networks. A small one turns each fine block into a single number,
# η. That number replaces the block's cell in the coarse grid, and an ordinary 3D CNN classifies the
# result. So the large network only ever sees the coarse grid, yet fine detail reaches it.
#
# This notebook writes each step of the method out plainly and checks it against the library. Then it
# lists the runs of the study, and trains them.

# %% tags=["parameters"]
profile: str = "quick"  # "quick": built-in synthetic parts; "paper": the full study
data: str = ""  # a folder or zip of meshes; empty downloads the data set
dataset: str = ""  # modelnet10 (the default), modelnet40, or a name for your own data
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # which experiments: of sweep, ablation, stored, controls, finals, best, search, weights
subset: bool = False  # only the 4,827 ModelNet10 meshes that the reference has, of the official 4,899
grids: str = ""  # grids of your own to add, such as "16x8,16x1"
fractions: str = ""  # shares of refined cells to add on 32×4, such as "0.2,0.8"
device: str = "auto"  # or cpu, cuda, cuda:1
jobs: int = 0  # runs at once; 0 is one for each GPU, or for every four cores
scheduler: str = ""  # the address of a Dask cluster
wait_minutes: float = 60  # how long that cluster may have no worker
resume_from: str = ""  # a results folder whose runs need no repeating
dry_run: bool = False  # only list the runs and estimate their time
only_finished: bool = False  # train nothing, and write the results of the runs that are done

# %%
import copy
import math
import re
import sys

import numpy as np
import torch
import trimesh
from IPython.display import display
from matplotlib.colors import CenteredNorm
from torch import nn
from torch.nn import functional as F

import mrcnn
from mrcnn.device import CPU
from mrcnn.errors import InputError
from mrcnn.gradcam import RefinedGradCAM
from mrcnn.plots.render import render, show, two_tone
from mrcnn.plots.style import VERMILION, Picture
from mrcnn.recipe import RECIPES, Architecture, Recipe
from mrcnn.training import Trainer
from mrcnn_study import diagrams, showpieces, sweep
from mrcnn_study.parameters import check_parameters
from mrcnn_study.records import best_architectures, main_sweep, to_table
from mrcnn_study.results import Results
from mrcnn_study.runs import DENSE_32, MRCNN_8, MRCNN_32, REPRESENTATIONS, Run, grid
from mrcnn_study.study import Study, split

check_parameters(globals())
study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, parts, subset)
results = Results(study)
datasets = {each: results.checked_voxels(each) for each in REPRESENTATIONS}
study

# %%
results.write_figure("fig4", diagrams.figure_4(results.examples(8, 4).voxels(1), RECIPES["paper"]))

# %% [markdown]
# ## A tiny example
#
# Three tilted parts on an 8×4 grid, each a class of its own, and a coarse network small enough to read.
# The library adds its fine network. Everything is in double precision, so that the checks can be tight.

# %%
tilt = trimesh.transformations.euler_matrix(0.3, 0.2, 0.4)
meshes = [trimesh.Trimesh(*make()) for make in (showpieces.flange, showpieces.plate, showpieces.wedge)]
tiny_grids = [mrcnn.voxelize(mesh.apply_transform(tilt), coarse=8, fine=4) for mesh in meshes]
tiny = mrcnn.VoxelDataset.from_voxels(tiny_grids, ["flange", "plate", "wedge"])

torch.manual_seed(0)
convolutions = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.Tanh(), nn.AvgPool3d(2), nn.Conv3d(4, 8, 3, padding=1))
head = nn.Sequential(nn.Tanh(), nn.Flatten(), nn.Linear(8 * 4**3, 3))
recipe = RECIPES["paper"].with_settings(epochs=10, batch_size=3, learning_rate=0.01)
recipe = recipe.with_settings(weight_decay=0, label_smoothing=0, mirror=False)
trainer = Trainer(tiny, recipe, seed=0, device=CPU, coarse_network=nn.Sequential(convolutions, head))
network = trainer.network.double()


def sections(**grids):
    """The middle layer of each 8³ grid."""
    figure = Picture(3.3 * len(grids), 2.8)
    for axes, (title, values) in zip(figure.subplots(1, len(grids)), grids.items(), strict=True):
        image = axes.imshow(values.detach().view(8, 8, 8)[4], "RdBu_r", norm=CenteredNorm(), origin="lower")
        axes.set(title=title.replace("_", " "), xticks=[], yticks=[])
        figure.colorbar(image, shrink=0.8)
    return figure


# %% [markdown]
# ## The embedding, and its gradient (Algorithm 1)
#
# The fine network $f$, with weights $\theta_2$, reads the block $G_f^\phi$ of each selected boundary cell
# $\phi \in \Phi$. Its answer replaces that cell's value, and the other cells keep theirs:
#
# $$G'_c(\phi) = \eta_\phi = f(G_f^\phi, \theta_2).$$


# %%
def fine_cnn(fine, block):
    """A convolution, max pooling and two dense layers: 4³ bits -> η."""
    bits = torch.tensor(block, dtype=torch.float64).view(1, 4, 4, 4)
    pooled = F.max_pool3d(fine.convolution(bits).relu(), 2)
    return fine.output(fine.hidden(pooled.flatten()).relu())[0]


def embed(network, voxels, cells):
    embedded = torch.tensor(voxels.coarse_grid, dtype=torch.float64)
    for cell, block in zip(cells, voxels.fine_blocks[voxels.prefix_sum[cells]], strict=True):
        embedded[cell] = fine_cnn(network.fine, block)
    return embedded.view(1, 1, 8, 8, 8)


# %% [markdown]
# Going back, each η takes the gradient of the cell that it was written to. One fine network serves all
# cells, so it sums what they receive. These are the paper's equations 1 and 2:
#
# $$\frac{\partial L}{\partial \eta_\phi} = \frac{\partial L}{\partial G'_c}(\phi), \qquad
# \frac{\partial L}{\partial \theta_2} = \sum_{\phi \in \Phi}
# \frac{\partial L}{\partial \eta_\phi} \frac{\partial \eta_\phi}{\partial \theta_2}.$$


# %%
def gradients_by_hand(network, voxels, cells, label):
    """The loss's gradient at the embedded grid, and at the fine network's convolution."""
    embedded = embed(network, voxels, cells).detach().requires_grad_()  # cut off from the fine network
    (at_grid,) = torch.autograd.grad(F.cross_entropy(network.coarse(embedded), label), embedded)
    at_weights = 0
    for cell, block in zip(cells, voxels.fine_blocks[voxels.prefix_sum[cells]], strict=True):
        (of_eta,) = torch.autograd.grad(fine_cnn(network.fine, block), network.fine.convolution.weight)
        at_weights += at_grid.flatten()[cell] * of_eta  # equations 1 and 2
    return at_grid, at_weights


# %% [markdown]
# The library embeds a whole batch at once. A 4³ block travels as one 64-bit integer, the fine network
# runs once for each distinct block, and autograd does the rest. The numbers are the same.

# %%
voxels, boundary = tiny_grids[0], np.flatnonzero(tiny_grids[0].boundary)
batch, label = mrcnn.collate([tiny[0]])
embedded = embed(network, voxels, boundary)
torch.testing.assert_close(network.embed(batch), embedded)

at_grid, at_weights = gradients_by_hand(network, voxels, boundary, label)
(expected,) = torch.autograd.grad(F.cross_entropy(network(batch), label), network.fine.convolution.weight)
torch.testing.assert_close(at_weights, expected, rtol=1e-7, atol=1e-12)
sections(coarse_grid=batch.grid.double(), change_made_by_η=embedded - batch.grid, gradient_of_the_loss=at_grid)

# %% [markdown]
# ## Grad-CAM
#
# The coarse network sees the grid with η in every boundary cell. Let $A^k$ be the channels of its last convolution,
# with $Z$ places each, and $y$ the score of a class.
# Grad-CAM weighs each channel by its mean gradient, and interpolates the sum to the coarse grid:
#
# $$\alpha_k = \frac{1}{Z} \sum_{\text{places}} \frac{\partial y}{\partial A^k}, \qquad
# \gamma = \sum_k \alpha_k A^k.$$
#
# We take the *predicted* class: with the true one, the pattern of refined cells would tell the network
# the answer. We also leave out the usual final ReLU, since we only rank cells, and its zeros would tie.
# The paper could also mean the grid as it is stored, which [does worse](09_readings_of_algorithm_2.ipynb).


# %%
def gradcam(network, voxels):
    convolutions, head = network.coarse
    features = convolutions(embed(network, voxels, np.flatnonzero(voxels.boundary)))  # (1, channels, 4, 4, 4)
    (gradient,) = torch.autograd.grad(head(features).max(), features)
    alpha = gradient.mean(dim=(2, 3, 4), keepdim=True)
    gamma = (alpha * features).sum(dim=1, keepdim=True)
    return F.interpolate(gamma, size=8, mode="trilinear").flatten().detach()


def salient_zones(network, voxels, fraction=0.4):
    boundary = np.flatnonzero(voxels.boundary)
    best_first = gradcam(network, voxels)[boundary].argsort(descending=True)
    return boundary[best_first[: math.ceil(fraction * len(boundary))]]


# %%
gamma = gradcam(network, voxels)
torch.testing.assert_close(RefinedGradCAM(network)(batch).flatten(), gamma, rtol=1e-5, atol=1e-8)
zones = torch.zeros(8**3).index_fill(0, torch.tensor(salient_zones(network, voxels)), 1)
sections(boundary_cells=torch.tensor(voxels.boundary).double(), γ=gamma, salient_zones=zones)

# %% [markdown]
# ## The feedback loop (Algorithm 2)
#
# The coarse network first trains alone. From then on, each epoch $t$ refines the 40 % of the boundary
# $\Phi$ that the weights of the epoch before find most salient, and updates both networks:
#
# $$\Phi_t = \operatorname{top}_{40\,\%} \{ \gamma(\phi; \theta_1) : \phi \in \Phi \}, \qquad
# (\theta_1, \theta_2) \leftarrow \text{step}\big(\nabla L(y_\text{true}, F(G'_c(\Phi_t), \theta_1))\big).$$


# %%
def feedback(network, data, learning_rates, pretraining_epochs):
    """Here an epoch is one step on all shapes. Returns the cells that each epoch refined."""
    optimizer, chosen = torch.optim.Adam(network.parameters()), []
    for epoch, rate in enumerate(learning_rates):  # line 2
        is_pretraining = epoch < pretraining_epochs  # line 1
        chosen.append([[] if is_pretraining else salient_zones(network, voxels) for voxels, _ in data])  # line 3
        embedded = [embed(network, data.voxels(i), cells) for i, cells in enumerate(chosen[-1])]
        scores = network.coarse(torch.cat(embedded))  # line 4
        F.cross_entropy(scores, torch.tensor(data.labels)).backward()  # lines 5 and 6
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    return chosen


# %% [markdown]
# From the same start, this loop and the library's `Trainer.epochs` end on the same weights.

# %%
plain = copy.deepcopy(network)
chosen = feedback(plain, tiny, [trainer.schedule.rate(epoch, 0) for epoch in range(10)], pretraining_epochs=1)
for _ in trainer.epochs():
    pass
torch.testing.assert_close(plain.state_dict(), network.state_dict(), rtol=0, atol=1e-5)

figure = Picture(9, 2.6, "The refined cells of the flange (orange)")
for axes, epoch in zip(figure.subplots(1, 4), (1, 2, 4, 10), strict=True):
    refined = np.isin(np.arange(8**3), chosen[epoch - 1][0])
    show(axes, render(voxels, two_tone(refined, VERMILION), "coarse"), f"epoch {epoch}")
figure

# %% [markdown]
# The first epoch refines nothing. After it the zones move as the network learns.
#
# ## The runs of the study
#
# The `paper` recipe is the method as published. Beside it stands a search for a better one, whose
# candidates are scored on validation data only. Its winner for each data set is that set's `best` recipe.

# %% tags=["plan"]
START = Recipe(selection="all", epochs=40, mirror=True, crop=True, scale=0.25, rotate="none", views=12)
DEEP = Architecture((32, 64, 128, 192), convolutions=2, hidden=256, fine_width=32, channels=4)
# FeatureNet's parts fill the grid, so they are turned, and not scaled or shifted.
CUBES = START.with_settings(epochs=12, batch_size=128, rotate="quarter", scale=0, shift=0)
STORED = RECIPES["paper"].with_settings(selection="gradcam")


def candidate(start=START, *, dataset="modelnet10", solid=False, seeds=2, **changes):
    return {"dataset": dataset, "solid": solid, "seeds": seeds, "recipe": start.with_settings(**changes)}


CANDIDATES = {
    "surface": candidate(),
    "solid": candidate(solid=True),
    "no-scaling": candidate(scale=0),
    "no-cropping": candidate(crop=False),
    "erasing": candidate(erase=0.5),
    "four-channels": candidate(architecture=Architecture(channels=4)),
    "sgd": candidate(optimizer="sgd"),
    "unbalanced": candidate(balance=False),
    "longer": candidate(seeds=1, epochs=100),
    "deep": candidate(seeds=1, architecture=DEEP),
    "deep-long": candidate(seeds=1, architecture=DEEP, balance=False, erase=0.5, epochs=80),
    "paper-wider-shift": candidate(
        STORED, solid=True, seeds=3, architecture="wide-avg", balance=False, crop=True, shift=1 / 8, epochs=40
    ),
    "features-base": candidate(CUBES, dataset="featurenet", solid=True, seeds=1),
    "features-deep": candidate(CUBES, dataset="featurenet", solid=True, seeds=1, architecture=DEEP),
    "features-upright": candidate(CUBES, dataset="featurenet", solid=True, seeds=1, architecture=DEEP, rotate="none"),
}
WINNERS = {"modelnet10": "deep-long", "modelnet40": "deep-long", "featurenet": "features-upright"}
SHIPPED = candidate(balance=False, epochs=60, views=1)  # mrcnn.pretrained(): small, and one view

# %% [markdown]
# The **sweep** trains each architecture on each representation, on 85 % of the training split. The
# other 15 % decide which architecture the **finals** refit for Table 2; the test split decides nothing.
# The **ablation** swaps Grad-CAM for a random 40 %, and for all cells, and **stored** for Grad-CAM of the stored grid.
# The **controls** are VoxNet's layers, point clouds, and the recipe of the pretrained model. Seed 0 of a `paper` row's
# refits keeps its model, so that readers can check it. The reference's dense refits kept none, so **weights**
# repeats them.


# %% tags=["plan"]
def paper_run(settings, stage, architecture, seed, selection=study.recipe.selection):
    recipe = study.recipe.with_settings(architecture=architecture, selection=selection)
    # Fig. 7 and the deletion test look inside the first 32×4 runs.
    is_first = seed == 0 and architecture == study.chosen_architectures[0]
    probed = is_first and settings == MRCNN_32 and stage == "sweep" and selection != "all"
    return Run(study.name, settings, stage, "paper", architecture, recipe, seed, probed)


def candidate_run(candidate, stage, recipe_name, name, seed, fine=4):
    recipe = candidate["recipe"].with_settings(epochs=study.epochs or candidate["recipe"].epochs)
    return Run(study.name, grid(32, fine, candidate["solid"]), stage, recipe_name, name, recipe, seed)


def runs_of(seed):
    """Each run that depends on no other, with its experiment."""
    for architecture in study.chosen_architectures:
        for settings in REPRESENTATIONS:
            yield "sweep", paper_run(settings, "sweep", architecture, seed)
        for selection in ("random", "all"):
            yield "ablation", paper_run(MRCNN_32, "sweep", architecture, seed, selection)
        for settings in (MRCNN_8, MRCNN_32):
            yield "stored", paper_run(settings, "sweep", architecture, seed, "gradcam")
    yield "controls", paper_run(DENSE_32, "final", "voxnet", seed)
    yield "controls", paper_run(grid(8, 4, points=10_000), "sweep", "base-max", seed)
    yield "controls", candidate_run(SHIPPED, "final", "shipped", "base-max", seed)
    best = WINNERS.get(study.name, "no-cropping")
    for fine in (4, 1):  # the dense baseline gets the same recipe
        yield "best", candidate_run(CANDIDATES[best], "final", "best", best, seed, fine)
    for name, each in CANDIDATES.items():
        if each["dataset"] == study.name and seed < each["seeds"]:
            yield "search", candidate_run(each, "search", "candidate", name, seed)


def finals(winners):
    """`winners` names an architecture for each (coarse, fine)."""
    rows = [(each, winners[where]) for each in REPRESENTATIONS if (where := (each.coarse, each.fine)) in winners]
    refits = []
    if "finals" in study.chosen_experiments:
        refits += [paper_run(settings, "final", name, seed) for settings, name in rows for seed in study.chosen_seeds]
    if "weights" in study.chosen_experiments:
        dense = [(settings, name) for settings, name in [(DENSE_32, "voxnet"), *rows] if settings.fine == 1]
        refits += [paper_run(settings, "weights", name, 0) for settings, name in dense]
    return refits


# Seed by seed, so that a sweep that is stopped early is still a balanced one.
runs = [
    run for seed in study.chosen_seeds for experiment, run in runs_of(seed) if experiment in study.chosen_experiments
]

# %% [markdown]
# ## Experiments of your own
#
# Each entry of `OWN` changes something of the `paper` recipe on the first architecture, and is trained for
# every seed. Notebook 04 gives it a row in Table 2 and a marker in Fig. 6. For example:
#
# ```python
# def highest_cells(network):
#     """A selection rule: given the network, a function from grids (B, 1, c, c, c) to scores (B, c, c, c)."""
#     return lambda grids: torch.arange(grids.shape[2], device=grids.device)[:, None, None].expand_as(grids[:, 0])
#
#
# OWN = [
#     {"name": "thin", "architecture": Architecture(widths=(8, 16)), "on": (8, 4)},
#     {"rule": highest_cells, "fraction": 0.2, "on": (8, 4)},
# ]
# ```

# %%
OWN = []


# %% tags=["own"]
def own_run(seed, on=(32, 4), name=None, rule=None, **settings):
    """`name` stands for the architecture in the tables, and so tells apart whatever else you change."""
    architecture = settings.setdefault("architecture", study.chosen_architectures[0])
    if name is None and (
        not isinstance(architecture, str) or settings.keys() - {"architecture", "selection", "fraction"}
    ):
        raise InputError(f"give this experiment a name: {settings}")
    recipe = study.recipe.with_settings(**settings)
    return Run(study.name, grid(*on), "sweep", "own", name or architecture, recipe, seed, rule=rule)


def as_grid(text):
    if not (match := re.fullmatch(r"(\d+)[x×](\d+)", text)):
        raise InputError(f"a grid is written as in 16x8, not {text!r}")
    return int(match[1]), int(match[2])


from_parameters = [{"on": as_grid(text)} for text in split(grids)]
from_parameters += [{"fraction": float(text)} for text in split(fractions)]
runs += [own_run(seed, **changes) for seed in study.chosen_seeds for changes in OWN + from_parameters]

# %%
datasets |= {each: study.voxels(each) for each in {run.grid for run in runs} - set(datasets)}
planned = to_table([run.blank_record(datasets[run.grid]) for run in runs])
kinds = ["stage", "recipe", "coarse", "fine", "kind", "selection", "fraction", "epochs"]
planned.value_counts(kinds, sort=False).to_frame("runs")

# %% [markdown]
# ## Training them
#
# A finished run is one small file under `build/`, and an unfinished one keeps its last epoch. So the
# next cell can be stopped at any moment, and carries on when it is run again. Its runs join those that the
# results folder already has.


# %% tags=["nbval-ignore-output"]
def winners_so_far():
    """By all runs of the sweep in the results folder, from this call or from earlier ones."""
    winners = best_architectures(Results(study).runs) if (study.results / "runs.csv").exists() else {}
    if {"finals", "weights"} & set(study.chosen_experiments) and not (winners or only_finished):
        raise InputError("the finals refit the winners of the sweep, which has not run: set parts to sweep,finals")
    return winners


options = {"folder": study.cache / "runs", "resume_from": study.earlier_results(resume_from), "device": device}
records = []
if resume_from:
    print(f"Of the runs before the finals, from {resume_from}:", file=sys.stderr)
    print(sweep.adoption(runs, datasets, options["resume_from"]).to_string(header=False), file=sys.stderr)
if dry_run:
    stand_ins = {(each.coarse, each.fine): study.chosen_architectures[0] for each in REPRESENTATIONS}
    pending = sweep.dry_run(runs + finals(stand_ins), datasets, **options)
    print(pending.to_string(index=False))
    print(f"{len(pending)} runs, about {pending.estimated_seconds.sum() / 60:.0f} minutes one after another")
else:
    options |= {"jobs": jobs, "scheduler": scheduler, "wait_minutes": wait_minutes, "only_finished": only_finished}
    results.write_runs(records := sweep.run_sweep(runs, datasets, **options))
    results.write_runs(refits := sweep.run_sweep(finals(winners_so_far()), datasets, **options))
    records += refits

# %% [markdown]
# Trained numbers differ a little from one processor to the next, so the checks here are ranges. A run
# that diverged or ran out of memory would show its cause under `status`.
#
# The quick profile's parts are blocks and discs with no slots, wide ones or narrow ones. Dense 8³ sees no
# slot and dense 32³ only the wide ones, so they can get a third and two thirds right. The rest takes the
# fine level of 32×4.

# %% tags=["nbval-ignore-output"]
table = to_table(records)
table[["architecture", "coarse", "fine", "selection", "seed", "val_accuracy", "test_accuracy", "status"]].round(1)

# %%
if study.is_quick and not (study.is_trial or dry_run or only_finished):
    assert (table.status == "ok").all()
    accuracy = main_sweep(table).set_index(["coarse", "fine"]).test_accuracy
    assert 25 < accuracy[8, 1] < 50 < accuracy[32, 1] < 80 < accuracy[32, 4]

# %% [markdown]
# With the trained weights, the feedback loop picks these cells on a test shape (Fig. 5).

# %%
for record in records:
    if record.embeddings and record.selection == study.recipe.selection:
        display(results.write_figure("fig5", diagrams.figure_5(results.examples(32, 4), record)))

# %% [markdown]
# Next, [notebook 03](03_memory_profile.ipynb) measures what training costs in memory.
