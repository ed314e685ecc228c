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
# # 7. Small features of large parts
#
# The paper opens with a small feature on a large part (its Fig. 1), and then measures on furniture, where
# none matters. This notebook asks the first question: how small a feature can each method learn?
#
# The `quick` profile trains one small example, and shows the committed results. The `paper` profile makes
# them again, a row at a time, in `results/small_features/`.

# %% tags=["parameters"]
profile: str = "quick"  # "paper" also runs the tasks below: about three hours on one core
tasks: str = "sizes,families,featurenet,furniture,speed"
featurenet: str = ""  # a folder or zip of FeatureNet's parts, as <class>/<train|test>/; empty skips it
modelnet10: str = ""  # likewise for furniture and speed; empty downloads it
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
seeds: int = 3  # of the sizes
real_seeds: int = 1  # of FeatureNet and ModelNet10
resume: bool = False  # keep the rows that are there, and make only those that are missing
device: str = "auto"  # or cpu, cuda, cuda:1

# %%
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import trimesh
from IPython.display import display
from manifold3d import Manifold
from scipy import ndimage

import mrcnn
from mrcnn.bits import pack
from mrcnn.device import choose_device
from mrcnn.plots.render import fine_layer, render, show
from mrcnn.plots.style import BLUE, GREY, ORANGE, SKY, VERMILION, Picture, styled
from mrcnn.recipe import RECIPES
from mrcnn.shapes.files import find_shapes
from mrcnn.voxels.grid import representation
from mrcnn.voxels.narrowness import KINDS, LEVEL_BITS, narrowness
from mrcnn_study.ledger import Ledger
from mrcnn_study.library import as_mesh, write_families
from mrcnn_study.measuring import spread, training_peak
from mrcnn_study.parameters import check_parameters, resolve
from mrcnn_study.results import Results
from mrcnn_study.study import Study
from mrcnn_study.validation import drawn_from_each_class

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
check_parameters(globals())
study, processor = Study(profile, output_dir=output_dir), choose_device(device)
ledger = Ledger(study, "small_features", processor, resume)
chosen = study.tasks_to_run(tasks, ("sizes", "families", "featurenet", "furniture", "speed"))

# %% [markdown]
# ## The parts
#
# Each is 100 mm long, with random proportions and large features that say nothing about its class. A body
# comes with a place to drill: a point on its surface, the direction into it, and its thickness there.


# %%
def box(size, corner=(0, 0, 0)):
    return Manifold.cube(size).translate(corner)


def cylinder(diameter, height, z=0.0, top_diameter=None):
    return Manifold.cylinder(height, diameter / 2, (top_diameter or diameter) / 2, 64).translate((0, 0, z))


def block(uniform):
    width, height, side = uniform(60, 100), uniform(30, 60), np.sign(uniform(-1, 1))
    pocket = Manifold.cube((uniform(25, 40), uniform(0.3, 0.6) * width, uniform(0.6, 1.2) * height), center=True)
    body = box((100, width, height), (-50, -width / 2, 0)) - pocket.translate((side * uniform(22, 27), 0, height))
    return body, (-side * uniform(10, 40), uniform(-0.35, 0.35) * width, height), (0, 0, -1), height


def flange(uniform):
    height, hub, angle = uniform(15, 35), uniform(35, 55), uniform(0, 2 * np.pi)
    body = cylinder(100, height) + cylinder(hub, height + uniform(8, 30)) - cylinder(hub * uniform(0.35, 0.7), 99, -1)
    radius = uniform(hub / 2 + 6, 44)
    return body, (radius * np.cos(angle), radius * np.sin(angle), height), (0, 0, -1), height


def pulley(uniform):
    """Two cones with a waist, drilled along a radius at any angle."""
    waist, rim, angle = uniform(30, 50), uniform(60, 90), uniform(0, 2 * np.pi)
    body = cylinder(rim, 35, 0, waist) + cylinder(waist, 30, 35) + cylinder(waist, 35, 65, uniform(60, 90))
    outwards = np.array([np.cos(angle), np.sin(angle), 0])
    return body, outwards * waist / 2 + (0, 0, uniform(40, 60)), -outwards, waist


def bracket(uniform):
    """An angle with a fillet and a round end, drilled through its upright leg."""
    width, height, wall, fillet = uniform(40, 70), uniform(50, 90), uniform(12, 20), uniform(6, 14)
    foot = box((100 - width / 2, width, wall)) + cylinder(width, wall).translate((100 - width / 2, width / 2, 0))
    rounding = cylinder(2 * fillet, 99, -9).rotate((-90, 0, 0)).translate((wall + fillet, 0, wall + fillet))
    body = foot + box((wall, width, height)) + (box((wall + fillet, width, wall + fillet)) - rounding)
    return body, (0, uniform(0.2, 0.8) * width, uniform(wall + fillet + 5, height - 6)), (1, 0, 0), wall


def drill(body, point, direction, diameter, depth):
    tool = Manifold.cylinder(depth + 1, diameter / 2, diameter / 2, 24).translate((0, 0, -1))
    aimed = tool.transform(trimesh.geometry.align_vectors((0, 0, 1), direction)[:3])
    return body - aimed.translate(tuple(point))


def with_holes(family, size):
    """Three classes. The hole is `size` mm wide, give or take a fifth."""

    def make(name, uniform):
        body, point, direction, thickness = family(uniform)
        depth = thickness * (uniform(0.3, 0.6) if name == "blind_hole" else 1.1)
        return body if name == "no_hole" else drill(body, point, direction, size * uniform(0.8, 1.2), depth)

    return {"classes": ("no_hole", "blind_hole", "through_hole"), "make": make}


# %% [markdown]
# Two more jobs tempt a method to assume a symmetry that is not there: a pocket on the top or on the bottom
# of an upright block, and a small hole to the left or to the right of a step.


# %%
def pocketed(name, uniform):
    size = np.array([uniform(70, 100), uniform(70, 100), uniform(70, 100)])
    pocket = Manifold.cube((uniform(20, 50), uniform(20, 50), uniform(20, 60)), center=True)
    at = (uniform(0.4, 0.6) * size[0], uniform(0.4, 0.6) * size[1], size[2] if name == "top" else 0)
    return box(size) - pocket.translate(at)


def handed(name, uniform):
    width, height = uniform(60, 100), uniform(20, 40)
    body = box((100, width, height)) + box((uniform(15, 30), width, height + uniform(10, 25)))
    y = width * (0.5 + (1 if name == "left" else -1) * uniform(0.15, 0.4))
    return drill(body, (uniform(45, 90), y, height), (0, 0, -1), uniform(2.4, 3.6), height / 2)


JOBS = {f"3 mm hole, {family.__name__}": with_holes(family, 3) for family in (block, flange, pulley, bracket)}
JOBS["pocket on top or bottom"] = {"classes": ("top", "bottom"), "make": pocketed}
JOBS["left or right hand"] = {"classes": ("left", "right"), "make": handed}


def write_folder(title, classes, make, train=60, test=100):
    """As a user would have them: a folder of files for each class."""
    folder = study.cache / "small-features" / f"{title} ({train}, {test})"
    return write_families(folder, {name: partial(make, name) for name in classes}, train, test)


def voxelized(folder, coarse=32, fine=4):
    return mrcnn.VoxelDataset.from_folder(folder, coarse, fine, cache=study.cache / "voxels", progress=False)


# %%
figure = Picture(13, 2.5)
for axes, (title, job) in zip(figure.subplots(1, len(JOBS)), JOBS.items(), strict=True):
    part = as_mesh(job["make"](job["classes"][-2], np.random.default_rng(3).uniform))
    show(axes, render(mrcnn.voxelize(part, 64, 4), SKY), title)
figure

# %% [markdown]
# ## What the fine network is told
#
# At 128³ such a hole is two or three cells wide, and falls into a few of several thousand blocks. Seen
# alone, one of those blocks looks like any other piece of curved wall. What marks a hole is that its air
# is *enclosed*. With $m(p) = 1$ where cell $p$ is material, an empty cell is enclosed along the axis $a$ if
#
# $$\exists \, i, j \le r: \quad m(p - i \, e_a) = m(p + j \, e_a) = 1,$$
#
# and lies in a hole if that holds for two axes. The reach $r$ runs to the end of the next block.


# %%
def in_a_hole(solid, cell):
    def is_enclosed(axis):
        line, at = solid[*cell[:axis], :, *cell[axis + 1 :]], cell[axis]
        block = at // 4 * 4
        return line[max(block - 4, 0) : at].any() and line[at + 1 : block + 8].any()

    return not solid[cell] and sum(map(is_enclosed, range(3))) >= 2


# %% [markdown]
# The library counts such cells for every block, 64 at a time, and keeps the count's number of binary
# digits. It does the same for slots and for the bottoms of holes, for walls, pins and their tips, and for
# two longer reaches. These 18 numbers are a block's *narrowness*, which the fine network reads beside its bits.

# %%
plate = box((100, 100, 20)) - cylinder(40, 30, -1).translate((30, 50, 0))
voxels = mrcnn.voxelize(as_mesh(drill(plate, (75.5, 50, 20), (0, 0, -1), 8, 12)), coarse=12, fine=4)
solid, plain = voxels.to_dense(), []
for z, y, x in np.argwhere(voxels.boundary.reshape(12, 12, 12)) * 4:
    plain.append(sum(in_a_hole(solid, (x + i, y + j, z + k)) for i, j, k in np.ndindex(4, 4, 4)))
hole_level = narrowness(voxels) >> LEVEL_BITS * KINDS.index("hole") & 2**LEVEL_BITS - 1
assert hole_level.tolist() == [int(count).bit_length() for count in plain] and any(plain)

levels = np.zeros(12**3)
levels[voxels.boundary] = hole_level
figure = Picture(9, 2.6)
left, right = figure.subplots(1, 2)
left.imshow(fine_layer(voxels, 24), "Greys", vmax=3, origin="lower")
right.imshow(levels.reshape(12, 12, 12)[:, 6].repeat(4, 0).repeat(4, 1), "Oranges", origin="lower")
for axes, title in ((left, "a section through a bore and a small hole"), (right, "blocks that count cells in a hole")):
    axes.set(title=title, xticks=[], yticks=[], ylim=(12, 36))
figure

# %% [markdown]
# The bore's wall counts nothing at this reach, and neither does any flat face or edge.
#
# ## One job, from start to end
#
# Flanges with no hole, a blind one or a through one. To be quick, this trains on half the usual parts for
# under a third of the usual epochs. Chance is 33 %.

# %% tags=["nbval-ignore-output"]
folder = write_folder("3 mm hole, flange", **JOBS["3 mm hole, flange"], train=30, test=20)
model = mrcnn.train(voxelized(folder), epochs=30, device=device, progress=False)
used = model.recipe
print(f"{model.about['test_accuracy']:.0f} %, with mirror={used.mirror}, rotate={used.rotate}, scale={used.scale}")
assert model.about["test_accuracy"] >= 85
model.explain(folder / "blind_hole" / "test" / "30.off")

# %% [markdown]
# The mirrors, turns and stretch were not assumed: each passed a trial on held-out training parts. The
# explanation lands on the hole.
#
# ## Measuring
#
# Every row below is one call of `mrcnn.train`, scored on parts that it never saw.


# %%
def train_and_keep(name, key, data, **settings):
    started = time.perf_counter()
    model = mrcnn.train(data, seed=key["seed"], device=device, progress=False, **settings)
    scores = {"accuracy": model.about["test_accuracy"], "seconds": time.perf_counter() - started}
    sizes = {"n_train": model.about["n_train"], "n_test": model.about["n_test"], "epochs": model.recipe.epochs}
    augmentation = {setting: str(getattr(model.recipe, setting)) for setting in ("mirror", "rotate", "scale")}
    ledger.keep(name, key, **scores, **sizes, **augmentation, data=data.fingerprint)
    return model


# %% [markdown]
# ## Accuracy against the size of the feature
#
# Blocks with no hole, a blind hole or a through hole, 60 of each to train on. The dense grids get the
# default recipe, and so its augmentation and its head; they have no fine network. The finer one would match
# 32×4 at 128³, which needs a GPU. Every method gets 40 epochs.

# %%
SIZES = (1, 3, 6, 12)
finest = 128 if processor.type == "cuda" else 64
METHODS = {
    "MRCNN 32×4, default": {"grid": (32, 4), "recipe": "default"},
    "MRCNN 32×4, paper": {"grid": (32, 4), "recipe": "paper"},
    "dense 32³": {"grid": (32, 1), "recipe": "default"},
    f"dense {finest}³": {"grid": (finest, 1), "recipe": "default"},
}
if "sizes" in chosen:
    folders = {size: write_folder(f"{size} mm hole, block", **with_holes(block, size)) for size in SIZES}
    for seed in range(seeds):
        for size, folder in folders.items():
            for method, how in METHODS.items():
                if ledger.is_wanted("sizes", **(key := {"method": method, "size": size, "seed": seed})):
                    train_and_keep("sizes", key, voxelized(folder, *how["grid"]), recipe=how["recipe"], epochs=40)
    for method, how in METHODS.items():
        sample = voxelized(folders[3], *how["grid"]).split("train").subset(spread(180, 32))
        peak, _ = training_peak(sample, RECIPES[how["recipe"]].with_settings(batch_size=16), processor)
        ledger.keep("memory", {"method": method}, peak_mib=peak / 2**20, batch_size=16)


# %%
@styled
def figure_of_sizes(sizes, memory):
    processor, hardware = sizes.device[0].split(": ", 1)
    note = (
        f"Blocks 100 mm long with no hole, a blind or a through hole. {sizes.n_train[0]} training and "
        f"{sizes.n_test[0]} test parts, {sizes.epochs[0]} epochs; mean and range of "
        f"{sizes.seed.nunique()} seeds. {hardware}."
    )
    figure = Picture(11.2, 4.1, note=note)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    colours = dict(zip(memory.method, (VERMILION, ORANGE, SKY, BLUE), strict=False))
    for (method, colour), marker in zip(colours.items(), "os^v", strict=False):
        accuracy = sizes[sizes.method == method].groupby("size").accuracy
        left.plot(accuracy.mean(), marker=marker, color=colour, ls="--" if "dense" in method else "-", label=method)
        left.fill_between(accuracy.mean().index, accuracy.min(), accuracy.max(), color=colour, alpha=0.15, linewidth=0)
    left.axhline(100 / 3, color=GREY, linewidth=1, zorder=0, label="chance")
    left.set(xlabel="width of the hole (% of the part)", ylabel="test accuracy (%)", ylim=(20, 103))
    left.set(xticks=sorted(set(sizes["size"])), title="(a) How small a feature each method learns")
    left.legend(loc="lower right", bbox_to_anchor=(1, 0.17))
    bars = right.bar(memory.method.str.replace(", ", "\n"), memory.peak_mib, color=list(colours.values()))
    right.bar_label(bars, fmt="{:,.0f}", padding=2)
    right.set(ylabel=f"peak {processor} memory (MiB)", title=f"(b) Training memory at batch {memory.batch_size[0]}")
    right.tick_params("x", labelsize=8)
    return figure


if len(ledger.shown("sizes")) and len(ledger.shown("memory")):
    display(
        Results(study).write_figure("small_features", figure_of_sizes(ledger.shown("sizes"), ledger.shown("memory")))
    )
    display(ledger.shown("sizes").pivot_table("accuracy", "method", "size", sort=False).round(1))

# %% [markdown]
# **What it shows.** The default recipe learns every hole that its grid can hold, for the memory of dense 32³;
# at 1 % the cells of the wall close the hole. Each dense grid needs a hole of about four of its own cells.
# The method as published has the same fine cells, yet needs a hole twice as wide, and does not always learn that.
#
# ## Other families of parts
#
# `mrcnn.train(data)`, with no setting changed. The recipe was developed on blocks, flanges, domes and
# shafts. Pulleys and brackets played no part in that.

# %%
for title, job in JOBS.items() if "families" in chosen else ():
    if ledger.is_wanted("families", **(key := {"job": title, "seed": 0})):
        train_and_keep("families", key, voxelized(write_folder(title, **job)))
ledger.shown("families", "job", "accuracy", "n_test", "seconds", "threads", "mirror", "rotate", "scale")

# %% [markdown]
# **What it shows.** Round and unseen families are learnt as well as blocks. The trial never turns the pocketed
# blocks over, and never mirrors left into right.
#
# ## Real data, and whether the explanations are right
#
# An explanation is tested in two ways, on 240 test shapes, beside the paper's Grad-CAM and a smooth random map.
#
# - **Pointing.** A FeatureNet part is a cube that fills the grid, so a boundary cell is on the machined
#   feature unless it is a full block on the grid's face. Is the most salient cell on the feature?
# - **Deletion.** We undo the most salient cells and classify again. On a cube we fill a tenth of the
#   boundary cells back in, and of furniture we empty a fifth. The lower the accuracy, the truer the map.


# %%
def is_on_feature(voxels, cell):
    place = np.array(np.unravel_index(cell, (voxels.coarse,) * 3))
    is_on_a_face = place.min() == 0 or place.max() == voxels.coarse - 1
    return not (is_on_a_face and voxels.fine_blocks[voxels.prefix_sum[cell]].all())


def filled_in(voxels, best_first):
    fine_bits = voxels.fine_bits.copy()
    fine_bits[voxels.prefix_sum[best_first[: len(best_first) // 10]]] = -1
    return replace(voxels, fine_bits=fine_bits)


def emptied(voxels, best_first):
    kept = ~np.isin(np.arange(voxels.coarse**3), best_first[: len(best_first) // 5])
    bits = {"occupied_bits": pack(voxels.coarse_grid & kept), "boundary_bits": pack(voxels.boundary & kept)}
    return replace(voxels, **bits, fine_bits=voxels.fine_bits[kept[voxels.boundary]])


def judge_explanations(name, key, model, data, undo):
    test, rng = data.split("test"), np.random.default_rng(0)
    test = test.subset(spread(len(test), 240))
    labels = [test.classes[label] for label in test.labels]
    maps = {
        "evidence": lambda voxels: model.explain(voxels).saliency,
        "Grad-CAM": lambda voxels: model.explain(voxels, method="gradcam").saliency,
        "random": lambda voxels: ndimage.zoom(rng.random((8, 8, 8)), voxels.coarse / 8, order=1),
    }
    for method, saliency in maps.items():
        undone, points = [], []
        for voxels, _ in test:
            boundary = np.flatnonzero(voxels.boundary)
            best_first = boundary[np.argsort(-saliency(voxels).T.ravel()[boundary])]
            undone.append(undo(voxels, best_first))
            points.append(100 * is_on_feature(voxels, best_first[0]) if undo is filled_in else np.nan)
        before, after = model.score(test), model.score(mrcnn.VoxelDataset.from_voxels(undone, labels))
        ledger.keep(name, key | {"map": method}, pointing=np.mean(points), before=before, after=after, n_test=len(test))


def train_and_explain(name, title, grid, folder, undo, per_class=None):
    for seed in range(real_seeds):
        if ledger.is_wanted(name, **(key := {"job": title, "grid": representation(*grid), "seed": seed})):
            data = voxelized(folder, *grid)
            if per_class:
                data = data.subset(np.union1d(drawn_from_each_class(data, per_class), np.flatnonzero(data.is_test)))
            model = train_and_keep(name, key, data)
            model.save(study.cache / "small-features" / f"{title} {seed}.safetensors")
            judge_explanations(f"{name}_explanations", key, model, data, undo)


if "featurenet" in chosen and featurenet:
    train_and_explain("featurenet", "FeatureNet, 300 a class", (8, 4), resolve(featurenet), filled_in, per_class=300)
    train_and_explain("featurenet", "FeatureNet", (16, 8), resolve(featurenet), filled_in)
    if ledger.is_wanted("featureless", job="FeatureNet"):  # some files hold the cube and nothing else
        test = voxelized(resolve(featurenet), 16, 8).split("test")
        plain_cubes = sum(bool((voxels.fine_bits == -1).all() and voxels.coarse_grid.all()) for voxels, _ in test)
        ledger.keep(
            "featureless", {"job": "FeatureNet"}, plain_cubes=plain_cubes, n_test=len(test), data=test.fingerprint
        )
    if (saved := study.cache / "small-features" / "FeatureNet 0.safetensors").exists():
        first = next(file for name, file in find_shapes(resolve(featurenet)).items() if "blind_hole/test/" in name)
        display(Results(study).write_figure("explanation", mrcnn.load(saved).explain(first).plot()))
if "furniture" in chosen:
    train_and_explain("furniture", "ModelNet10", (32, 4), Study("paper", modelnet10).source, emptied)

# %%
columns = ("job", "grid", "seed", "accuracy", "n_train", "n_test", "epochs", "mirror", "rotate", "scale")
pd.concat([ledger.shown(name, *columns) for name in ("featurenet", "furniture")], ignore_index=True)

# %%
columns = ("job", "seed", "map", "pointing", "before", "after")
pd.concat([ledger.shown(f"{name}_explanations", *columns) for name in ("featurenet", "furniture")], ignore_index=True)

# %% [markdown]
# **What it shows.** Where features are large, the default lies between the published method and the recipes that
# were tuned to each data set (notebook 04). Its explanations point at the feature, and the network does rely on
# the cells that they mark. Grad-CAM of the unrefined grid, which these models never saw, misses it more often
# than not, and deleting its cells costs no more than deleting random ones.
#
# ## Speed
#
# Whole epochs at 32×4, on the same ModelNet10 shapes in one process: 512 of them, and 1,024, which is enough for
# the deeper default network. Its epochs include voxelizing the meshes again, and the trial of the symmetries. The
# `paper` recipe's first epoch, which refines nothing, is left out.

# %%
for count in (512, 1024) if "speed" in chosen else ():
    furniture = voxelized(Study("paper", modelnet10).source).split("train")
    sample = furniture.subset(spread(len(furniture), count))
    for recipe, skipped in (("default", 0), ("paper", 1)):
        history = mrcnn.train(sample, 6 + skipped, recipe=recipe, device=device, progress=False).history[skipped:]
        rate = 6 * len(sample) / sum(row["seconds"] for row in history)
        key = {"recipe": recipe, "processor": processor.type, "n_train": len(sample)}
        ledger.keep("speed", key, shapes_a_second=rate, data=sample.fingerprint)
ledger.shown("speed", "recipe", "n_train", "shapes_a_second", "device", "threads")

# %% [markdown]
# **What it shows.** The default recipe refines every cell and voxelizes afresh, and is still the faster: its fine
# network runs once for each distinct block, and its coarse network never sees more than 16³.
