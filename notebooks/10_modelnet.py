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
# # 10. ModelNet on cheap grids
#
# Jobs that a CPU can afford, since their grids are small: the paper's claim about ModelNet40, and a search for a better
# recipe on each of ModelNet10 and ModelNet40. A last round of long runs needs a GPU, and has no committed results.
#
# The `quick` profile trains one small example, and shows the committed results. The `paper` profile makes
# them again, a row at a time, in `results/cheap_grids/`.

# %% tags=["parameters"]
profile: str = "quick"  # "paper" also runs the tasks below: about six hours on one core
tasks: str = "modelnet40,search,finalist,search40,finalist40"  # and for a GPU: long10, long40, long_finalist40
jobs: int = 1  # trainings at once, in the finalists' tasks, search40 and the long runs
modelnet40: str = ""  # a folder or zip of ModelNet40 as point clouds, <class>/<train|test>/; empty skips it
modelnet10: str = ""  # a folder or zip of meshes; empty downloads it
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
resume: bool = False  # keep the rows that are there, and make only those that are missing
device: str = "auto"  # or cpu, cuda, cuda:1

# %%
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from IPython.display import display
from joblib import Parallel, delayed

import mrcnn
from mrcnn.device import choose_device
from mrcnn.errors import InputError
from mrcnn.inference import accuracy, probabilities
from mrcnn.recipe import RECIPES, Architecture
from mrcnn.revoxelize import Revoxelizer
from mrcnn.training import Trainer
from mrcnn.voxels.grid import representation
from mrcnn_study.ledger import Ledger
from mrcnn_study.modelnet import OFFICIAL_COUNTS
from mrcnn_study.parameters import check_parameters, resolve
from mrcnn_study.probes import prepared
from mrcnn_study.study import Study
from mrcnn_study.validation import FOLDS, fold, mean_class_accuracy, mean_class_loss

pd.set_option("display.max_columns", None, "display.width", 250)
check_parameters(globals())
study, processor = Study(profile, output_dir=output_dir), choose_device(device)
ledger = Ledger(study, "cheap_grids", processor, resume, digits=3)
chosen = study.tasks_to_run(
    tasks, ("modelnet40", "search", "finalist", "search40", "finalist40", "long10", "long40", "long_finalist40")
)


# %%
def voxelized(folder, coarse, fine, solid=True):
    return mrcnn.VoxelDataset.from_folder(folder, coarse, fine, solid, cache=study.cache / "voxels", progress=False)


def trained(data, recipe, seed, start=None):
    """`start` is a network for other classes, whose weights are taken wherever they fit."""
    trainer = Trainer(data, recipe, seed, processor)
    if start is not None:
        own = trainer.network.state_dict()
        trainer.network.load_state_dict(own | {k: v for k, v in start.state_dict().items() if v.shape == own[k].shape})
    for _ in trainer.epochs():
        pass
    return trainer


def scores_of(trainer, data, views=1):
    return probabilities(trainer.network, prepared(trainer, data), trainer.recipe, views)


def about(trainer, data):
    return {"n_train": len(trainer.data), "epochs": len(trainer.history), "data": data.fingerprint}


# %% [markdown]
# ## ModelNet40
#
# The paper says that the method classifies ModelNet40, and gives no number. Our copy has all 12,311 shapes and
# the official split, but as **1,024 points** each and not as meshes, rounded to steps of 1/127.5 of the unit
# sphere. So few points fill no grid finer than 16×4. These rows have the recipes as they come: `paper` has its
# usual `base-max`, and each is one seed. With the meshes, notebooks 01 to 04 take `dataset=modelnet40`.


# %%
def keep_score_on_modelnet40(key, data, recipe):
    trainer, test = trained(data.split("train"), recipe, key["seed"]), data.split("test")
    scores = scores_of(trainer, test)
    values = {
        "accuracy": accuracy(scores.argmax(1), test.labels),
        "class_mean": mean_class_accuracy(scores, test.labels),
    }
    values |= {setting: str(getattr(trainer.recipe, setting)) for setting in ("mirror", "rotate", "scale")}
    ledger.keep("modelnet40", key, **values, n_test=len(test), **about(trainer, data))


ROWS = [("paper", (8, 1)), ("paper", (8, 4)), ("paper", (16, 4)), ("default", (16, 4))]
for name, grid in ROWS if "modelnet40" in chosen and modelnet40 else ():
    if ledger.is_wanted("modelnet40", **(key := {"recipe": name, "grid": representation(*grid), "seed": 0})):
        keep_score_on_modelnet40(key, voxelized(resolve(modelnet40), *grid), RECIPES[name])
ledger.shown("modelnet40", "recipe", "grid", "accuracy", "class_mean", "n_train", "n_test", "epochs")

# %% [markdown]
# ## A search on ModelNet10
#
# The validation split of notebook 02 has 588 shapes, too few to tell candidates apart. Here each candidate
# trains three times, and each time another third of the training split is held out. So all 3,928 shapes score it.
#
# The candidates start from the default recipe, at 16×4 and for 18 epochs. None sees the test split. The last is
# another question: whether the `paper` recipe lacks only a better family of coarse networks. Notebook 09 has
# `shallow-max` on the same folds.

# %%
DEFAULT = RECIPES["default"].with_settings(epochs=18)
BOLD = DEFAULT.with_settings(mirror="x", scale=0.25, rotate="none")


def candidate(start, grid=(16, 4), solid=True, **changes):
    return {"grid": (*grid, solid), "recipe": start.with_settings(**changes)}


def on_surfaces(**changes):
    return candidate(BOLD, solid=False, **changes)


CANDIDATES = {
    "default": candidate(DEFAULT),
    "mirrored and stretched": candidate(BOLD),
    "…on surface voxels": on_surfaces(),
    "surface, erasing": on_surfaces(erase=0.5),
    "surface, corrected for class sizes": on_surfaces(balance=True),
    "surface, stronger decay and smoothing": on_surfaces(weight_decay=0.2, label_smoothing=0.15),
    "surface, stretched by 40 %": on_surfaces(scale=0.4),
    "surface, 8×4": on_surfaces(grid=(8, 4)),
    "surface, wider": on_surfaces(architecture=Architecture((64, 128, 192), "max", 2, 128, 128, 16, "multiscale")),
    "surface, 45 epochs": on_surfaces(epochs=45),
    "surface, 32×4": on_surfaces(grid=(32, 4)),
    "paper, VoxNet's layers": candidate(RECIPES["paper"], (32, 4), architecture="voxnet"),
}


# %% [markdown]
# A prediction is made from one view, and by a vote. For the vote a shape is voxelized again three times, moved and
# stretched half as far as in training, and each grid is also seen in the mirror if training was.


# %%
def voted(trainer, data):
    recipe = trainer.recipe
    if recipe.augment == "embedding":
        return scores_of(trainer, data, views=max(recipe.views, 8))
    meshes, gentler = Revoxelizer(data), recipe.with_settings(scale=recipe.scale / 2, shift=recipe.shift / 2)
    grids = [data, *(meshes.fresh(gentler, seed) for seed in range(3))]
    return np.mean([scores_of(trainer, each, max(recipe.views, 2)) for each in grids], axis=0)


def validate(data, recipe, number, start=None):
    fit, held = fold(data, number)
    trainer = trained(fit, recipe, number, start)
    votes = voted(trainer, held)
    return {
        "accuracy": mean_class_accuracy(scores_of(trainer, held), held.labels),
        "voted": mean_class_accuracy(votes, held.labels),
        "voted_overall": accuracy(votes.argmax(1), held.labels),
        "log_loss": mean_class_loss(votes, held.labels),
        "n_held_out": len(held),
        **about(trainer, data),
    }


example = validate(voxelized(Study().source, 8, 4), BOLD.with_settings(epochs=3), number=0)
assert example["voted"] > 30  # of six classes


# %%
def ranked(name):
    rows, columns = ledger.shown(name), ["accuracy", "voted", "voted_overall", "log_loss"]
    if rows.empty:
        return None
    return rows.set_index("candidate").filter(columns).groupby("candidate").mean().sort_values("log_loss").round(3)


for title, each in CANDIDATES.items() if "search" in chosen else ():
    for number in range(FOLDS):
        if ledger.is_wanted("search", **(key := {"candidate": title, "fold": number})):
            data = voxelized(Study("paper", modelnet10).source, *each["grid"])
            ledger.keep("search", key, **validate(data, each["recipe"], number))
ranked("search")

# %% [markdown]
# **What it shows.** From one view all lie within about a point, which is less than the folds differ. Surface voxels
# lead when the views vote, and the resolution hardly matters. VoxNet's layers do no better than `shallow-max`.
#
# ## The finalist
#
# The candidate with the lowest log loss is trained on the whole training split with three seeds, and scored on the
# test split. So is its dense baseline, with the same recipe.


# %%
def winner_of(name, candidates):
    if missing := set(candidates) - set(ledger.table(name).get("candidate", ())):
        raise InputError(f"the finalist is the winner of the task {name}, which lacks {'; '.join(sorted(missing))}")
    return ranked(name).index[0]


def side_by_side(calls, return_as="list"):
    return Parallel(jobs, max_nbytes=None, return_as=return_as)(calls)


def on_test(data, recipe, seed):
    trainer, test = trained(data.split("train"), recipe, seed), data.split("test")
    return scores_of(trainer, test), voted(trainer, test)


def keep_finalist(name, title, folder, grid, recipe, seeds=(0, 1, 2)):
    coarse, fine, solid = grid
    grids = {representation(coarse, each): voxelized(folder, coarse, each, solid) for each in (fine, 1)}
    grids = {grid: data for grid, data in grids.items() if ledger.is_wanted(name, candidate=title, grid=grid)}
    calls = (delayed(on_test)(data, recipe, seed) for data in grids.values() for seed in seeds)
    runs = side_by_side(calls, return_as="generator")  # so that a row is kept as soon as its seeds end
    for grid, data in grids.items():
        singles, votes = zip(*islice(runs, len(seeds)), strict=True)
        values, labels = {}, data.split("test").labels
        for column, scores in {"accuracy": singles, "voted": votes, "ensemble": [np.mean(votes, axis=0)]}.items():
            each = pd.Series([accuracy(rows.argmax(1), labels) for rows in scores])
            values |= {column: each.mean()} | ({f"{column}_std": each.std()} if len(each) > 1 else {})
        sizes = {"n_test": len(labels), "n_train": len(data) - len(labels), "epochs": recipe.epochs}
        values |= {"seeds": " ".join(map(str, seeds)), **sizes, "data": data.fingerprint}
        ledger.keep(name, {"candidate": title, "grid": grid}, **values)


if "finalist" in chosen:
    winner = winner_of("search", CANDIDATES)
    keep_finalist("finalist", winner, Study("paper", modelnet10).source, **CANDIDATES[winner])
ledger.shown("finalist", "candidate", "grid", "accuracy", "voted", "ensemble", "n_test")

# %% [markdown]
# **What it shows.** It stays below notebook 02's `best`, which has 92.6 from one view and 93.3 by a vote. Once
# more the dense grid does as well.
#
# ## A search on ModelNet40
#
# The set is large enough for one fold to choose. Its shapes stand upright, but in most classes they face any of four
# ways, so one candidate also turns them about z. All have 15 epochs. As above, the scores are means over the classes;
# `voted_overall` counts every shape alike, as the test accuracy does.

# %%
BRIEF = BOLD.with_settings(epochs=15)
SEARCH_40 = {
    "default": candidate(DEFAULT, epochs=15),
    "mirrored and stretched": candidate(BRIEF),
    "…and turned": candidate(BRIEF, rotate="upright", views=8),
    "…with the paper's networks": candidate(BRIEF, architecture="base-max", learning_rate=0.006),
}


def keep_validation(name, title, data, recipe, number, others=None):
    """The network first learns the shapes of `others`, if there are any."""
    start = trained(others, recipe.with_settings(epochs=30), seed=0).network if others else None
    ledger.keep(name, {"candidate": title, "fold": number}, **validate(data, recipe, number, start))


def search_on_modelnet40(name, candidates):
    side_by_side(
        delayed(keep_validation)(name, title, voxelized(resolve(modelnet40), *each["grid"]), each["recipe"], 0)
        for title, each in candidates.items()
        if ledger.is_wanted(name, candidate=title, fold=0)
    )


if "search40" in chosen and modelnet40:
    search_on_modelnet40("search40", SEARCH_40)
ranked("search40")

# %% [markdown]
# The candidate with the lowest log loss is the finalist here too. It gets 40 epochs, and one seed.


# %%
if "finalist40" in chosen and modelnet40:
    winner = winner_of("search40", SEARCH_40)
    recipe = SEARCH_40[winner]["recipe"].with_settings(epochs=40)
    keep_finalist("finalist40", winner, resolve(modelnet40), SEARCH_40[winner]["grid"], recipe, seeds=(0,))
ledger.shown("finalist40", "candidate", "grid", "accuracy", "voted", "n_test")

# %% [markdown]
# **What it shows.** The paper's networks lead, once they too get fresh grids, and turning does not help in so short a
# run. The finalist is over two points above `paper` and `default`, and passes 90 % by a vote. So does the dense grid.
#
# ## Long runs on ModelNet10
#
# On a GPU a candidate can have 32×4, larger networks and 80 epochs. `deep` is notebook 02's `best`, which stretches
# the embedded grid; the `fresh` ones voxelize the stretched meshes. `pretrained` first learns those thirty classes of
# ModelNet40 that ModelNet10 lacks, and so sees none of its shapes. All smooth their labels alike, so their log losses
# compare.

# %%
LONG = BOLD.with_settings(erase=0.5, label_smoothing=0.1, batch_size=64, epochs=80, views=12)
EMBEDDED = LONG.with_settings(augment="embedding", mirror=True, crop=True)
WIDE = Architecture((128, 192, 256), "max", 2, 128, 128, 32, "multiscale")
DEEP = Architecture((32, 64, 128, 192), "max", 2, 256, 32, 4)
LONG_10 = {
    "deep": EMBEDDED.with_settings(architecture=DEEP),
    "deep, stretched by 40 %": EMBEDDED.with_settings(architecture=DEEP, scale=0.4),
    "deep, corrected for class sizes": EMBEDDED.with_settings(architecture=DEEP, balance=True),
    "deep, stronger decay": EMBEDDED.with_settings(architecture=DEEP, weight_decay=0.3),
    "deep, fresh": LONG.with_settings(architecture=DEEP),
    "deep, pretrained": EMBEDDED.with_settings(architecture=DEEP),
    "wide": EMBEDDED.with_settings(architecture=WIDE),
    "wide, fresh": LONG.with_settings(architecture=WIDE),
}


def others_for(title):
    if "pretrained" not in title:
        return None
    others = voxelized(resolve(modelnet40), 32, 4).split("train")  # sparse at that size, but the grids must agree
    return others.subset(~np.isin(np.array(others.classes)[others.labels], list(OFFICIAL_COUNTS["modelnet10"])))


if "long10" in chosen:
    furniture = voxelized(Study("paper", modelnet10).source, 32, 4, solid=False)
    side_by_side(
        delayed(keep_validation)("long10", title, furniture, recipe, number, others_for(title))
        for title, recipe in LONG_10.items()
        for number in range(FOLDS)
        if ledger.is_wanted("long10", candidate=title, fold=number) and (modelnet40 or "pretrained" not in title)
    )
ranked("long10")

# %% [markdown]
# ## Long runs on ModelNet40
#
# Larger networks, from the winner of the short search.

# %%
DEEPER = LONG.with_settings(architecture=DEEP, learning_rate=0.006, erase=0, epochs=40, views=8)
LONG_40 = {
    "deep": candidate(DEEPER),
    "deep, turned": candidate(DEEPER, rotate="upright"),
    "deep, erasing": candidate(DEEPER, erase=0.5),
    "deep, stronger decay": candidate(DEEPER, weight_decay=0.25),
    "deep, η of 16": candidate(DEEPER, architecture=replace(DEEP, fine_width=64, channels=16)),
    "wide": candidate(DEEPER, architecture=WIDE, learning_rate=None),
}
if "long40" in chosen and modelnet40:
    search_on_modelnet40("long40", LONG_40)
ranked("long40")

# %% [markdown]
# Their winner is scored on the test split, with three seeds.

# %%
if "long_finalist40" in chosen and modelnet40:
    winner = winner_of("long40", LONG_40)
    keep_finalist("long_finalist40", winner, resolve(modelnet40), **LONG_40[winner])
    display(ledger.shown("long_finalist40", "candidate", "grid", "accuracy", "voted", "ensemble", "n_test"))
