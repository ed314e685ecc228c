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
# # 6. Speed and memory beside the peers
#
# Every comparison here is measured side by side, on the same shapes in the same run. The peers are an
# optional extra (`pip install ".[peers]"`), and a peer that is not installed is left out.
#
# The `quick` profile times a few synthetic parts, to show how it is done. The `paper` profile measures
# on ModelNet10 and updates `results/benchmarks.csv`. Run it with nothing else busy on the machine.

# %% tags=["parameters"]
profile: str = "quick"  # "quick": built-in synthetic parts; "paper": ModelNet10
data: str = ""  # a folder or zip of ModelNet10; empty downloads it
output_dir: str = ""  # where results/ goes; empty leaves it to the profile
featurenet: str = ""  # a folder or zip of FeatureNet parts, to time as well
device: str = "auto"  # of the training benchmarks
tasks: str = "voxelize,train"

# %%
import pandas as pd

from mrcnn.benchmarks import suite
from mrcnn.benchmarks.targets import targets_table
from mrcnn.paper.results import Results
from mrcnn.paper.study import Study

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
study = Study.from_notebook(globals())
chosen = suite.parse_tasks(tasks)
study

# %% [markdown]
# ## Voxelizing
#
# One thread, from a mesh in memory to the finished structure, on the same grid for each tool. Then the
# same from files, from a new process, and for the whole data set on all cores. With numba-cuda and a
# GPU, the CUDA kernels are timed too, and their transfers apart from them.

# %% tags=["nbval-ignore-output"]
voxelizing = suite.measure_voxelizing(study, featurenet) if "voxelize" in chosen else suite.table([])
voxelizing[["task", "tool", "value", "unit"]]

# %% [markdown]
# ## Training
#
# Whole epochs through `mrcnn.train`, with the default architecture. The dense baselines run the same
# code, and so get every optimization that MRCNN gets. O-CNN is given its octrees ready-made.

# %% tags=["nbval-ignore-output"]
training = suite.measure_training(study, device) if "train" in chosen else suite.table([])
training[["task", "tool", "value", "unit"]]

# %% [markdown]
# New rows replace earlier ones of the same task, tool and kind of processor. So a run on a laptop keeps
# the GPU's rows.

# %%
measured = pd.concat([voxelizing, training])
assert (measured.query("unit != '%'").value > 0).all()
suite.update(Results(study), measured)

# %% [markdown]
# ## The committed results against the project's targets
#
# These come from the `paper` profile's `results/benchmarks.csv`, which names the hardware and the data
# of every row.

# %%
committed = Study("paper").results / "benchmarks.csv"
targets_table(pd.read_csv(committed) if committed.exists() else suite.table([]))
