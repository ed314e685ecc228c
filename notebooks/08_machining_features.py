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
# # 8. Machining features, face by face
#
# The paper gives one label to a part, and leaves parts with several features to future work. Here the same
# two networks name every face, from nothing but triangles.
#
# The `quick` profile trains on a few generated parts, and shows the committed results. The `paper` profile
# makes those again, a row at a time, in `results/faces/`.

# %% tags=["parameters"]
profile: str = "quick"  # "paper" runs the tasks below: about an hour and a half on one core
tasks: str = "mfcad,mixed,shipped,speed"
mfcad: str = ""  # a folder or zip of MFCAD, by split or with its authors' lists; empty downloads it
featurenet: str = ""  # a folder or zip of FeatureNet's parts, as <class>/<train|test>/; empty skips it
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
resume: bool = False  # keep the rows that are there, and make only those that are missing
device: str = "auto"  # or cpu, cuda, cuda:1

# %%
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import trimesh
from manifold3d import Manifold

import mrcnn
from mrcnn.device import choose_device
from mrcnn.faces import network
from mrcnn.faces.dataset import FaceStore
from mrcnn.faces.features import group
from mrcnn.faces.mesh import best_of_each
from mrcnn.faces.part import read_part
from mrcnn.plots.faces import plot_faces
from mrcnn.shapes.files import ShapeFile, find_shapes
from mrcnn.shapes.read import read_cad_faces
from mrcnn.voxels.settings import GridSettings
from mrcnn_study.downloads import download
from mrcnn_study.ledger import Ledger
from mrcnn_study.machining.parts import CLASSES, machined_part, write_machined_parts
from mrcnn_study.machining.tools import polygon, section
from mrcnn_study.measuring import sample_files, seconds
from mrcnn_study.parameters import check_parameters, resolve
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.study import Study

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
check_parameters(globals())
study = Study(profile, output_dir=output_dir)
ledger = Ledger(study, "faces", choose_device(device), resume, digits=3)
chosen = study.tasks_to_run(tasks, ("mfcad", "mixed", "shipped", "speed"))

# %% [markdown]
# ## Parts that know their faces
#
# A generated part is a block, a bracket or turned stock, less some tools. The boolean remembers which tool
# made each triangle, so the labels are exact. A mesh has no faces of its own: it is cut into smooth patches,
# drawn here with a line around each.

# %%
mesh, labels = machined_part(seed=2_000_084)
part = read_part(mesh, GridSettings(16, 4))
largest = best_of_each(part.face_of, part.mesh.areas)  # a triangle of each patch
kinds = [CLASSES[label] for label in labels[part.mesh.source[largest]]]
plot_faces(
    part.corners, part.face_of, kinds, f"{len(mesh.faces)} triangles in {len(kinds)} patches", "stock", "unknown"
)

# %% [markdown]
# ## The network
#
# The fine network writes η into the coarse grid, as it does for a classifier. The coarse network gains a
# decoder, and its two grids are read at eight points $p$ of each surface $s$. With the surface's own measures
# $m_s$, such as its area and its curvature, that gives
#
# $$h_s = f(m_s) + \operatorname{pool}_{p \in s} \, g(\eta(p), \mathrm{decoded}(p), n(p)).$$
#
# Then neighbours confer for a few rounds, across the border $b_{st}$ between them:
#
# $$h_s \leftarrow h_s + u\big(h_s, \operatorname{pool}_t \, \mathrm{ReLU}(A h_s + B h_t + C b_{st})\big).$$
#
# A border's most telling measure is whether it is convex. The triangles on its two sides give that: where
# the first runs along the edge $e$, the border is convex if $(e \times n_s) \cdot n_t > 0$.

# %%
outline = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
step = trimesh.creation.extrude_triangulation(outline, [(0, 1, 2), (0, 2, 3), (0, 3, 4), (0, 4, 5)], height=1)
graph = read_part(step, GridSettings(16, 4)).voxels.graph
convexity = graph.borders[:, 0].round()
print(f"An L has {len(graph.surfaces)} surfaces, {(convexity > 0).sum() // 2} convex borders", end=" ")
print(f"and {(convexity < 0).sum() // 2} concave")

# %% [markdown]
# ## Scoring
#
# A feature is a set of connected faces of one label, other than stock. It is found if the prediction has
# just that set, under that label.


# %% tags=["scores"]
def scores(predicted, data):
    """From the predicted name of every face of `data`, in per cent."""
    true, owner = np.array(data.classes)[data.labels], np.arange(len(data)).repeat(data.counts[:, 2])
    is_right = predicted == true
    overlaps = [(is_right & (true == name)).sum() / ((true == name) | (predicted == name)).sum() for name in set(true)]
    expected, found = features_in(data, true), features_in(data, predicted)
    return {
        "faces": 100 * is_right.mean(),
        "mean_iou": 100 * np.mean(overlaps),
        "parts": 100 * np.mean(np.bincount(owner, ~is_right) == 0),
        "feature_f1": 200 * len(expected & found) / (len(expected) + len(found)),
        "n_parts": len(data),
        "n_faces": len(true),
    }


def features_in(data, names):
    of_surface = np.empty(len(data.surfaces), names.dtype)
    of_surface[data.surface_rows] = names
    pairs = data.pairs + data.first_rows["surfaces"][:-1].repeat(data.counts[:, 1])[:, None]
    faces = pd.DataFrame({"name": names, "feature": group(pairs, of_surface)[data.surface_rows]})
    groups = faces.groupby(["name", "feature"]).indices
    return {(name, tuple(rows.tolist())) for (name, _), rows in groups.items() if name != "stock"}


# %% [markdown]
# ## What each piece adds
#
# Every network gets the same recipe. The dense grid is the coarse grid without its blocks. With no voxels,
# the grids read as zero. With no rounds, a surface has only its own measures and what the voxels show.


# %%
def dense(data):
    return replace(data, fine=1, fine_bits=data.fine_bits[:, :0])


def blind(grid, owner, places):
    return grid.new_zeros(*places.shape[:2], grid.shape[1])


# How each sees the data, and what it has in place of the library's own.
NETWORKS = {
    "MRCNN 16×4": (lambda data: data, {}),
    "dense 16³": (dense, {}),
    "no voxels": (dense, {"read_cells": blind}),
    "MRCNN 16×4, no rounds": (lambda data: data, {"ROUNDS": 0}),
    "dense 16³, no rounds": (dense, {"ROUNDS": 0}),
}


def trained(name, data, **settings):
    """On the training split alone."""
    as_seen, changes = NETWORKS[name]
    started = time.perf_counter()
    with mock.patch.dict(vars(network), changes):
        model = mrcnn.train(as_seen(data.subset(data.splits == 0)), device=device, progress=False, **settings)
    model.about |= {"seconds": time.perf_counter() - started, "data": data.fingerprint}
    return model


def keep_scores(table, key, model, test, grids=None):
    """`grids` stands for the test parts, if they are read another way."""
    as_seen, changes = NETWORKS[key["network"]]
    with mock.patch.dict(vars(network), changes):
        predicted = model.name_faces(as_seen(test if grids is None else grids), device)
    training = {name: model.about[name] for name in ("n_train", "seed", "seconds", "data")}
    ledger.keep(table, key, **scores(predicted, test), epochs=model.recipe.epochs, **training)


@cache
def generated(train, test, crossed=False):
    name = f"{'crossed' if crossed else 'machined'} ({train}, {test})"
    folder = write_machined_parts(study.cache / name, crossed, train=train, test=test)
    return mrcnn.FaceDataset.from_folder(folder, cache=study.cache / "voxels", progress=False)


# %% [markdown]
# The quick profile makes the table's first two rows, from 400 generated parts and in a few seconds each.

# %% tags=["nbval-ignore-output"]
COLUMNS = ["network", "test", "faces", "mean_iou", "parts", "feature_f1", "n_parts"]
if study.is_quick:
    few = generated(400, 100)
    for name in list(NETWORKS)[:2]:
        keep_scores("few", {"network": name, "test": "generated"}, trained(name, few, epochs=10), few.split("test"))
    assert (ledger.table("few").faces > 65).all()  # two fifths of the faces are stock
ledger.table("few").filter(COLUMNS).round(1)

# %% [markdown]
# ## MFCAD
#
# Cao et al.'s 15,488 STEP parts, with their own split. The test parts are also saved as STL, which drops their
# faces. Each face then gets the name of the patch that holds its largest triangle.


# %%
@cache
def mfcad_source():
    return resolve(mfcad) if mfcad else download("mfcad", "mfcad")


@cache
def mfcad_parts():
    lists = None if mfcad else download("mfcad-splits", "mfcad")
    return mrcnn.FaceDataset.from_folder(mfcad_source(), split_lists=lists, cache=study.cache / "voxels")


def save_as_stl(file, path):
    shape, face_of = read_cad_faces(file)
    trimesh.Trimesh(*shape, process=False).export(path)
    return face_of


@cache
def mfcad_test_as_stl():
    test, files, grids = mfcad_parts().split("test"), find_shapes(mfcad_source()), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in test.names:
            face_of = save_as_stl(files[name], path := Path(scratch, "part.stl"))
            part = read_part(ShapeFile(path), GridSettings(test.coarse, test.fine))
            patches = part.face_of[best_of_each(face_of[part.mesh.source], part.mesh.areas)]
            grids.append(replace(part.voxels, surface_of_face=patches, labels=np.zeros_like(patches)))
    return FaceStore.stack(grids, test.names)


for name in NETWORKS if "mfcad" in chosen else ():
    if ledger.is_wanted("mfcad", **(key := {"network": name, "test": "MFCAD"})):
        model, test = trained(name, mfcad_parts()), mfcad_parts().split("test")
        keep_scores("mfcad", key | {"test": "MFCAD, validation"}, model, mfcad_parts().split("validation"))
        if name == "MRCNN 16×4":
            keep_scores("mfcad", key | {"test": "MFCAD, as STL"}, model, test, mfcad_test_as_stl())
        keep_scores("mfcad", key, model, test)
ledger.shown("mfcad", *COLUMNS, "seconds")

# %% [markdown]
# **What it shows.** The rounds do the work: with them MFCAD is solved, with or without voxels, and from STL nearly
# as from STEP. Without them, the fine level adds four points to the dense grid.
#
# ## The model that ships
#
# MFCAD has only planes on a cube, so `mrcnn.pretrained("features")` also trains on generated parts. The task
# `mixed` trains it, and leaves it in the cache folder. Tools that are placed at random seldom run into a hole, so a
# short second stage adds parts in which they are aimed at one. The task `shipped` scores the one in the package.

# %%
GENERATED, CROSSED = {"train": 24_000, "test": 2_000}, {"train": 5_000, "test": 500, "crossed": True}
first_stage, second_stage = study.cache / "features-first-stage.safetensors", study.cache / "features.safetensors"
if "mixed" in chosen and not (resume and first_stage.exists()):
    mixed = trained("MRCNN 16×4", mfcad_parts() + generated(**GENERATED), epochs=16)
    mixed.about["commit"] = current_commit()
    mixed.save(first_stage)
if "mixed" in chosen and not (resume and second_stage.exists()):
    start, others = mrcnn.load(first_stage), mfcad_parts() + generated(**GENERATED)
    others = others.subset(np.random.default_rng(0).random(len(others)) < 0.5)
    mixed = trained("MRCNN 16×4", others + generated(**CROSSED), epochs=4, init=start, learning_rate=1.5e-3)
    mixed.about |= {"commit": current_commit(), "first_stage": start.about}
    mixed.save(second_stage)

# %%
shipped = mrcnn.pretrained("features")
if "shipped" in chosen:
    key, test = {"network": "MRCNN 16×4"}, mfcad_parts().split("test")
    keep_scores("shipped", key | {"test": "MFCAD"}, shipped, test)
    keep_scores("shipped", key | {"test": "MFCAD, as STL"}, shipped, test, mfcad_test_as_stl())
    keep_scores("shipped", key | {"test": "generated"}, shipped, generated(**GENERATED).split("test"))
    keep_scores("shipped", key | {"test": "generated, crossed"}, shipped, generated(**CROSSED).split("test"))
ledger.shown("shipped", *COLUMNS)

# %% [markdown]
# FeatureNet's parts are by other hands, and none is trained on. Each has one feature, which is found if the
# table has just that row. Its "circular end pocket" goes right through.

# %%
RENAMED = {"Oring": "groove", "circular_end_pocket": "round_ended_slot", "round": "fillet"}
if "shipped" in chosen and featurenet:
    files = {name: file for name, file in find_shapes(resolve(featurenet)).items() if "/test/" in name}
    kinds = shipped.features(list(files.values())).groupby("path").kind.agg(list)
    tested = pd.DataFrame({"type": [name.split("/")[-3].partition("_")[2] for name in files]})
    tested["kinds"] = [kinds.get(str(file), []) for file in files.values()]
    for name, answers in tested.groupby("type").kinds:
        right = [found == [RENAMED.get(name, name)] for found in answers]
        ledger.keep("featurenet", {"type": name}, found=100 * np.mean(right), n_parts=len(right))
if len(by_type := ledger.shown("featurenet")):
    worst = by_type.loc[by_type.found.idxmin()]
    print(f"{by_type.found.mean():.1f} % of {by_type.n_parts.sum():,} parts; least {worst.found} %, of {worst.type}")

# %% [markdown]
# The generator cuts some shapes that no class names, so that the model learns to answer `unknown`. Does that
# carry over to shapes that it never cut? Each of these is sunk into 50 blocks.


# %%
def sunk(outline, depth, **twist_and_taper):
    return Manifold.extrude(section(outline), depth + 1, **twist_and_taper).translate((0, 0, -depth))


def t_slot(size, depth):
    head = Manifold.cube((2 * size, 200, depth / 2)).translate((-size, -100, -0.9 * depth))
    return Manifold.cube((size, 200, depth), center=True) + head


STRANGERS = {
    "cross": lambda size, depth: sunk(polygon(4, size) * (1, 0.3), depth) + sunk(polygon(4, size) * (0.3, 1), depth),
    "half moon": lambda size, depth: sunk(polygon(32, size)[:17], depth),
    "keyhole": lambda size, depth: sunk(polygon(32, size / 2), depth) + sunk(polygon(4, size) * (1, 0.3), depth),
    "twisted pocket": lambda size, depth: sunk(polygon(4, size), depth, n_divisions=12, twist_degrees=70),
    "tapered pocket": lambda size, depth: sunk(polygon(6, size / 2), depth, scale_top=(2, 2)),
    "T-slot": t_slot,
}
for name, tool in STRANGERS.items() if "shipped" in chosen else ():
    answers = []
    for size, depth, x, width in np.random.default_rng(0).uniform((4, 5, -25, 50), (20, 30, 25, 100), (50, 4)):
        solid = (Manifold.cube((100, width, 40), center=True) - tool(size, depth).translate((x, 0, 20))).to_mesh()
        answers.append(set(shipped.features(trimesh.Trimesh(solid.vert_properties, solid.tri_verts)).kind))
    flagged = {
        "wholly": [found == {"unknown"} for found in answers],
        "partly": ["unknown" in found for found in answers],
    }
    ledger.keep("unknown", {"shape": name}, **{how: 100 * np.mean(each) for how, each in flagged.items()}, n_parts=50)
ledger.shown("unknown", "shape", "wholly", "partly")

# %% [markdown]
# ## Using it
#
# `features` takes a file or a mesh. In JupyterLab, drag the part to turn it.

# %% tags=["nbval-ignore-output"]
found = shipped.features(mesh)
assert set(found.kind) == {CLASSES[label] for label in labels} - {"stock"}
Results(study).write_figure("features", found.plot().suptitle("").figure)
found

# %% [markdown]
# The time from a file to its table, once the model is loaded:

# %%
if "speed" in chosen:
    with tempfile.TemporaryDirectory() as scratch:
        steps = sample_files(mfcad_source(), 100)
        meshes = [Path(scratch, f"{number}.stl") for number in range(len(steps))]
        for file, path in zip(steps, meshes, strict=True):
            save_as_stl(file, path)
        curved = sample_files(write_machined_parts(Path(scratch, "generated"), test=100), 100)
        for name, files in {"MFCAD, STEP": steps, "MFCAD, STL": meshes, "generated, STL": curved}.items():
            times = [1000 * seconds(lambda file=file: shipped.features(file)) for file in [files[0], *files]][1:]
            ledger.keep("speed", {"files": name}, median_ms=np.median(times), most_ms=max(times), n_parts=len(times))
ledger.shown("speed", "files", "median_ms", "most_ms", "device", "threads")
