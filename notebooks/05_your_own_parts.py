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
# # 5. Your own parts
#
# From a folder of CAD files to a saved classifier that can show its reasons. With no `data`, this
# notebook uses 20 built-in synthetic parts of each of six classes.
#
# Put each class in a folder of its own: `<class>/files`, `<class>/<train|test>/files` or
# `<train|test>/<class>/files`. Formats may be mixed (STL, OBJ, PLY, OFF, GLB, 3MF, STEP), and a zip does
# as well as a folder.

# %% tags=["parameters"]
data: str = ""  # your folder or zip; empty uses the built-in parts
up: str = "auto"  # your files' up axis: x, y or z; auto is y for GLB and z for the rest
epochs: int = 0  # 0 chooses by the size of the data
skip_bad: bool = False  # go on without unreadable files, after naming them
align: bool = False  # turn each part to its own axes, for parts that may lie any way
device: str = "auto"  # or cpu, cuda, cuda:1
output_dir: str = "build/own-parts"  # the model goes here, and results/library/; "." rewrites the reference
measure: bool = False  # make the table of awkward libraries again: about four minutes on one core
kicad: str = ""  # a folder that holds KiCad's *.3dshapes: make its table again, in about half an hour on one core

# %%
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import mrcnn
from mrcnn.device import choose_device
from mrcnn.outputs import write_dear_output
from mrcnn.search.index import vectors_of
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.read import read_shape
from mrcnn_study import kicad as kicad_models
from mrcnn_study import library
from mrcnn_study.ledger import Ledger
from mrcnn_study.parameters import check_parameters, resolve
from mrcnn_study.results import Results
from mrcnn_study.study import Study

check_parameters(globals())
output = resolve(output_dir)
folder = resolve(data) if data else mrcnn.write_parts(output / "synthetic-parts", train=16, test=4)

# %% [markdown]
# ## Voxelize
#
# The files are voxelized once, and after that only those that change. Where the folders give no test
# split, a fifth of each class is held out, with identical shapes kept on one side.

# %%
parts = mrcnn.VoxelDataset.from_folder(folder, coarse=32, fine=4, up=up, align=align, skip_bad=skip_bad)
parts

# %% [markdown]
# Look at a grid before you train. If the features that tell your classes apart do not show at the fine
# level, raise `fine` or `coarse`.

# %%
voxels, label = parts[-1]
print(parts.classes[label])
voxels

# %% [markdown]
# ## Train
#
# A small set gets more epochs and smaller batches. The meshes are voxelized afresh as training goes, and
# are mirrored, turned or stretched only in the ways that held-out training parts show to be harmless.

# %% tags=["nbval-ignore-output"]
model = mrcnn.train(parts, epochs or None, seed=0, device=device)
used = model.recipe
print(f"{used.epochs} epochs, with mirror={used.mirror}, rotate={used.rotate}, scale={used.scale}")

# %% [markdown]
# ## Predict
#
# `predict` takes files, folders and zips, and always uses the grid and the up axis that the model was trained on.
# `unfamiliar` marks a part that is like none of the training parts of its predicted class.

# %% tags=["nbval-ignore-output"]
test, files = parts.split("test"), find_shapes(folder)
predictions = model.predict([files[name] for name in test.names])
predictions.assign(path=test.names).sort_values("probability").head().round(2)  # the least certain

# %% [markdown]
# `evaluate` gives the confusion matrix, the score of each class, and any files that it gets wrong.

# %% tags=["nbval-ignore-output"]
evaluation = model.evaluate(test)
assert data or epochs or evaluation.accuracy > 90
evaluation

# %% [markdown]
# ## Explain
#
# The colour shows which cells speak for the predicted class. `label=` asks about another class.

# %% tags=["nbval-ignore-output"]
part = files[test.names[-1]]
explanation = model.explain(part)
explanation

# %% [markdown]
# The same in 3D. In JupyterLab, drag to turn it, and use the buttons to look through the part.

# %% tags=["nbval-ignore-output"]
explanation.view()

# %% [markdown]
# ## Search
#
# `similar` needs no training, though a model can add what it has learnt. `duplicates` finds files that hold the
# same part at the same size, in any format and position.

# %% tags=["nbval-ignore-output"]
nearest = mrcnn.similar(part, folder, count=5, model=model, skip_bad=skip_bad)
nearest["path"] = [Path(path).name for path in nearest.path]
nearest

# %%
print(len(mrcnn.duplicates(folder, skip_bad=skip_bad)), "duplicates")

# %% [markdown]
# ## Save and load
#
# The file holds the weights, the class names and the voxel settings, and no code. `model.save(path)` writes it.
# So that no model of other data is lost, this cell then takes another name, such as `model-2.safetensors`.

# %%
saved = write_dear_output(output / "model.safetensors", model.encode(), folder)
again = mrcnn.load(saved)
assert again.predict(part).equals(model.predict(part))
again

# %% [markdown]
# ## The pretrained model
#
# For furniture there is no need to train. The package ships a ModelNet10 model, which expects z up and
# names one of these ten classes.

# %%
furniture = mrcnn.pretrained()
print(*furniture.classes)
print(f"{furniture.about['test_accuracy']:.1f} % of {furniture.about['n_test']} test shapes")

# %% [markdown]
# From a terminal, the same steps are:
#
# ```sh
# mrcnn train my_parts/ --output model.safetensors
# mrcnn predict new_parts/ --model model.safetensors --format csv
# mrcnn explain part.stl --model model.safetensors -o part.png
# mrcnn evaluate checked_parts/ --model model.safetensors
# mrcnn similar part.stl my_parts/ -o sheet.png
# ```
#
# ## Awkward libraries
#
# Generated catalogue parts, 20 a family to train on and 40 to test, with the default settings. The last job sets
# `align`. A part is *safe* if it is right or flagged as unfamiliar, so a stranger is safe only if it is flagged.

# %%
study = Study("paper", output_dir=output_dir)
ledger = Ledger(study, "library", choose_device(device), resume=False)


def trained_on(folder, **options):
    parts = mrcnn.VoxelDataset.from_folder(folder, cache=study.cache / "voxels", progress=False, **options)
    return parts, mrcnn.train(parts, device=device, progress=False)


def keep_job(job, model, shown, truth):
    table = model.predict(shown, progress=False)
    shares = {"right": table.label == truth, "flagged": table.unfamiliar}
    shares["safe"] = shares["right"] | shares["flagged"]
    ledger.keep(
        "jobs", {"job": job}, **{name: 100 * each.mean() for name, each in shares.items()}, n=len(table), seed=0
    )


def run_job(job, families, variants=False, **options):
    folder = library.write_families(study.cache / "families" / "-".join(families), families, train=20, test=40)
    _, model = trained_on(folder, **options)
    paths = sorted(folder.glob("*/test/*"))
    truth = [path.parts[-3] for path in paths]
    keep_job(job, model, paths, truth)
    quarters = Rotation.create_group("O")[np.random.default_rng(0).integers(24, size=len(paths))]
    for how, turns in (
        {"by quarters": quarters, "at random": Rotation.random(len(paths), 0)}.items() if variants else ()
    ):
        shapes = zip(turns, map(read_shape, paths), strict=True)
        keep_job(
            f"{job}, turned {how}", model, [trimesh.Trimesh(r.apply(s.vertices), s.faces) for r, s in shapes], truth
        )
    for name, family in library.STRANGERS.items() if variants and not options else ():
        strangers = [library.as_mesh(family(np.random.default_rng(seed).uniform)) for seed in range(40)]
        keep_job(f"{job}, shown a {name}", model, strangers, name)


if measure:
    run_job("M4 and M10 washers", {name: library.WASHERS[name] for name in ("M4", "M10")})
    run_job("M4, M5 and M10 washers", library.WASHERS)
    run_job("brackets of 2, 2.5 and 3 mm sheet", library.GAUGES)
    run_job("those brackets, and plates with no, a blind or a through hole", library.GAUGES | library.PLATES)
    run_job("steel profiles, 3 m long", library.PROFILES)
    run_job("fasteners", library.FASTENERS, variants=True)
    run_job("fasteners with align", library.FASTENERS, variants=True, align=True)
ledger.table("jobs", None if measure else study.reference).filter(["job", "right", "flagged", "safe", "n"])

# %% [markdown]
# ## A real library
#
# KiCad's 3D models of electronic components (CC-BY-SA 4.0; Debian's package `kicad-packages3d`), with up to 40
# parts of each library that has 20 or more. The job is to name a part's library. Sizes of one series are near
# twins, so whole series are held out: a model that has seen upright pin headers is tested on angled ones. Eight
# libraries, drawn at random, are left out altogether, and their parts should be flagged.
#
# - **Retrieval** is the share of a test part's five nearest training parts that are of its library. The
#   default's nearness is that of `similar` with the model, and a network's that of its embeddings.
# - **Its network alone** is the default without what it remembers of its parts' real dimensions.
# - **The baseline** is nearest neighbours on the logarithms of a part's three sides and its volume. How many
#   neighbours vote is chosen on validation series.
# - **The former default** is the recipe and the grids of the first release, commit 528a00d.
# - Those three have no flag. Each gets one, by distance or by probability, that flags as many known parts as ours.


# %%
def keep_method(method, parts, labels, vectors, flagged):
    """Each argument has a row for every part."""
    is_test, is_training = parts.split == "test", parts.split.isin(["train", "val"])
    nearest = cdist(vectors[is_test], vectors[is_training]).argsort(1)[:, :5]
    truth = parts.library.to_numpy()
    shares = {
        "accuracy": np.nan if labels is None else labels[is_test] == truth[is_test],
        "retrieval": truth[is_training][nearest] == truth[is_test, None],
        "known_flagged": np.nan if flagged is None else flagged[is_test],
        "left_out_flagged": np.nan if flagged is None else flagged[parts.split == "left-out"],
    }
    counts = {"n_train": is_training.sum(), "n_test": is_test.sum(), "n_left_out": (parts.split == "left-out").sum()}
    ledger.keep("kicad", {"method": method}, **{name: 100 * np.mean(x) for name, x in shares.items()}, **counts, seed=0)


def by_neighbours(parts, measures, voters, count):
    """Each part's library by a vote, and the distance to its nearest voter."""
    apart = cdist(measures, measures[voters])
    votes = parts.library[voters].to_numpy()[apart.argsort(1)[:, :count]]
    return np.array([max(row, key=list(row).count) for row in votes]), apart.min(1)


def measure_real_library(source):
    parts = kicad_models.write_sample(source, study.cache / "kicad")
    known, paths, is_test = study.cache / "kicad" / "known", list(parts.path), parts.split == "test"
    Results(study).write_table(
        "library/kicad_parts",
        parts.assign(step=[path.name for path in parts.step])[["library", "step", "series", "split"]],
    )

    _, model = trained_on(known)
    table = model.predict(paths, progress=False)
    flagged = table.unfamiliar.to_numpy()
    keep_method("the default", parts, table.label.to_numpy(), np.array(vectors_of(paths, model, False)), flagged)
    keep_method("`similar` with no model", parts, None, np.array(vectors_of(paths, None, False)), None)

    def as_often(doubt):
        return doubt > np.quantile(doubt[is_test], 1 - flagged[is_test].mean())

    measures = np.log(parts[["x", "y", "z", "volume"]].clip(lower=1e-3)).to_numpy()
    measures = measures / measures[parts.split == "train"].std(0)

    def validated(count):
        return (by_neighbours(parts, measures, parts.split == "train", count)[0] == parts.library)[
            parts.split == "val"
        ].mean()

    labels, distance = by_neighbours(
        parts, measures, parts.split.isin(["train", "val"]), max((1, 3, 5, 9), key=validated)
    )
    keep_method("box and volume", parts, labels, measures, as_often(distance))

    grids = mrcnn.VoxelDataset.from_folder(
        known, fill="sealed", stretch=False, cache=study.cache / "voxels", progress=False
    )
    former = mrcnn.train(grids, recipe=mrcnn.Recipe(), device=device, progress=False)
    for method, each in {"its network alone": replace(model, memory=None), "the former default": former}.items():
        table, hidden = each.predict(paths, progress=False), each.embed(paths, progress=False)
        hidden /= np.linalg.norm(hidden, axis=1, keepdims=True)
        keep_method(method, parts, table.label.to_numpy(), hidden, as_often(-table.probability.to_numpy()))


if kicad:
    measure_real_library(resolve(kicad))
ledger.table("kicad", None if kicad else study.reference).iloc[:, :8]

# %% [markdown]
# **What it shows.** New series are hard for a network, since many libraries differ only by a pitch that its grid
# cannot hold. With their real dimensions the default makes half the errors. Its flag marks a stranger three times as
# often as a part of a known library, and still misses half of them.
