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
# # 0. Check the weights behind Table 2
#
# The quickest of the three levels of reproduction: it trains nothing. `results/weights/` holds a model for each
# `paper` row of Table 2. This notebook runs them on ModelNet10's test meshes, through the same `predict` that
# you would call, and sets their scores beside the recorded ones.
#
# The `quick` profile needs no data set. It shows the models the six test shapes whose grids the figures draw.

# %% tags=["parameters"]
profile: str = "quick"  # "paper": all test meshes
data: str = ""  # a folder or zip of ModelNet10; empty downloads it
output_dir: str = ""  # where results/ go; empty is under build/, and "." rewrites the reference

# %%
from pathlib import Path

import numpy as np
import pandas as pd

import mrcnn
from mrcnn import InputError
from mrcnn.device import describe_device
from mrcnn.shapes.files import find_shapes
from mrcnn_study.parameters import check_parameters
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.study import Study

pd.set_option("display.max_columns", None, "display.width", 250)
check_parameters(globals())
study = Study(profile, data, "" if profile == "quick" else "modelnet10", output_dir)
reference = Results(Study("paper"), of_reference=True)
runs = reference.runs[reference.runs.key.isin(path.stem for path in reference.path("weights").iterdir())]
runs = runs.sort_values("stage", kind="stable").drop_duplicates(["architecture", "representation"])  # a final first
classes = reference.about["classes"]
runs[["architecture", "representation", "seed", "test_accuracy", "n_test", "device", "commit"]].round(2)

# %% [markdown]
# An MRCNN's model is seed 0 of its row in Table 2. The dense rows' own weights were not kept, so theirs are one more
# refit, by notebook 02 with `parts=weights`. Each is one run, and lies near the table's mean of three, not on it.
#
# ## The test shapes
#
# The official zip has nine more than the reference's 899. They are left out, so that the scores compare.

# %%
tested = [Path(name).name for name in reference.table("test_shapes").file]
if not study.is_quick:
    files = {Path(name).name: file for name, file in find_shapes(study.source).items()}
    if absent := [name for name in tested if name not in files]:
        raise InputError(f"{study.source} lacks {len(absent)} of ModelNet10's test meshes, such as {absent[0]}")


def shapes_for(model):
    """The sources, and their places among the test shapes."""
    if not study.is_quick:
        return [files[name] for name in tested], np.arange(len(tested))
    examples = reference.examples(model.coarse, model.fine)
    return [voxels for voxels, _ in examples], [tested.index(Path(name).name) for name in examples.names]


# %% [markdown]
# ## The check
#
# A model passes if it names what its record says for 99 % of the shapes. Another processor rounds differently, and
# may tip a close call.

# %%
table2, rows = reference.table("table2").query("method.str.endswith('paper recipe')"), []
for run, record in zip(runs.itertuples(), reference.records(runs), strict=True):
    model = mrcnn.load(reference.path(f"weights/{run.key}.safetensors"))
    sources, places = shapes_for(model)
    predicted = model.predict(sources, progress=False).label.map(classes.index).to_numpy()
    recorded, labels = np.array(record.predictions)[places], reference.labels[places]
    is_its_row = table2.protocol.str.startswith(f"{run.architecture},")
    row = table2[is_its_row & (table2.representation == f"{run.representation} {run.kind}")].iloc[0]
    rows.append(
        {"method": row.method, "representation": row.representation, "n": len(sources)}
        | {"yours": 100 * np.mean(predicted == labels), "recorded": 100 * np.mean(recorded == labels)}
        | {"table2": row.accuracy, "low": row.low, "high": row.high, "differing": (predicted != recorded).sum()}
    )
check = pd.DataFrame(rows).round(2)
check["passes"] = check.differing <= 0.01 * check.n
Results(study).write_table("check", check.assign(device=describe_device(), commit=current_commit()))
check

# %%
if not check.passes.all():
    raise InputError(f"{(~check.passes).sum()} model(s) fail the check; see {study.show(study.results / 'check.csv')}")
assert len(check) == len(table2)
