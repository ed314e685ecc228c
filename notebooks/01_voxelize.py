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
# # 1. Two-level voxels
#
# A dense grid pays for every cell, although nearly all of a part's information lies on its surface.
# Section 3 of the paper therefore keeps a coarse grid, and subdivides only the cells that the surface
# passes through. This notebook builds that structure, looks inside it, and voxelizes the data set for
# the notebooks that follow.
#
# Notebooks 01 to 04 share the parameters below. Give each of them the same values.

# %% tags=["parameters"]
profile: str = "quick"  # "quick": built-in synthetic parts; "paper": the full study
data: str = ""  # a folder or zip of meshes; empty downloads the data set
dataset: str = ""  # modelnet10 (the default), modelnet40, or a name for your own data
output_dir: str = ""  # where results/ and figures/ go; empty leaves it to the profile
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # of sweep, ablation, controls, finals, best, search

# %%
import pandas as pd

import mrcnn
from mrcnn.paper.exhibits import Exhibits
from mrcnn.paper.plan import REPRESENTATIONS
from mrcnn.paper.results import Results
from mrcnn.paper.scaling import measure_scaling
from mrcnn.paper.study import Study
from mrcnn.shapes.parts import showpieces, wedge
from mrcnn.voxels.grid import representation

study = Study.from_notebook(globals())
results = Results(study)
exhibits = Exhibits(results)
study

# %% [markdown]
# ## Why one resolution is not enough
#
# A machined part mixes scales. At 8³ only the largest pocket or bore survives, and at 32³ the small
# holes are a cell or two across. Going finer everywhere costs eight times the memory for each doubling.

# %%
exhibits.fig1()

# %% [markdown]
# ## Two levels
#
# `mrcnn.voxelize` takes a file, a trimesh object or an array of points. The two resolutions are
# independent: here 16 coarse cells a side, and 8 fine cells a side within each boundary cell, for an
# effective 128³. A cell is set when a triangle overlaps it, by an exact test, or when it lies inside.

# %%
plate = mrcnn.voxelize(showpieces()[0], coarse=16, fine=8)
plate

# %% [markdown]
# Nothing is lost: the two levels expand to the very grid that dense voxelizing gives.

# %%
dense = mrcnn.voxelize(showpieces()[0], coarse=128, fine=1).to_dense()
assert (plate.to_dense() == dense).all()
print(f"{dense.sum():,} cells set; {plate.nbytes:,} bytes, against {dense.size // 8:,} as dense bits")

# %% [markdown]
# ## The four arrays
#
# The structure is flat, with no pointers to follow. `coarse_grid` says which cells are occupied, and
# `boundary` which of them hold surface. Counting the boundary cells that come before a cell gives its
# `prefix_sum`, and that is its row in `fine_blocks`. A 3×2 grid of a wedge is small enough to print.

# %%
small = mrcnn.voxelize(wedge(), coarse=3, fine=2)
for name in ("coarse_grid", "boundary", "prefix_sum"):
    print(f"{name:12}", *(f"{value:2d}" for value in getattr(small, name).astype(int)))

# %% [markdown]
# So finding the fine cells of coarse cell 22 takes one lookup.

# %%
small.fine_blocks[small.prefix_sum[22]].astype(int)

# %%
exhibits.fig3()

# %% [markdown]
# ## The data set
#
# The paper compares four representations. 8×4 has the effective resolution of dense 32³, and 32×4
# reaches 128³. Each is voxelized once, on all cores, into a store that notices when a file changes.

# %%
datasets = [study.voxels(grid) for grid in REPRESENTATIONS]
results.write_data(datasets)
pd.DataFrame(
    {
        "boundary cells": [len(each.fine_bits) for each in datasets],
        "bytes a shape": [each.nbytes // len(each) for each in datasets],
    },
    index=[representation(each.coarse, each.fine) for each in datasets],
)

# %% [markdown]
# A copy of ModelNet is checked against the official counts. Absent test shapes can move an accuracy,
# so every table and figure says how many there are.

# %%
results.counts

# %%
exhibits.fig2()

# %% [markdown]
# ## How the cost grows
#
# A surface is two-dimensional, so its cells should grow as n² while the grid grows as n³. We fit the
# exponent for each shape of a random sample, and time the way from its file to a solid 32×4 grid.

# %%
scaling = measure_scaling(study.source)
results.write_table("scaling", scaling)
print(f"exponent {scaling.exponent.mean():.2f}")

# %%
exhibits.boundary_growth()

# %% tags=["nbval-ignore-output"]
print(f"{scaling.milliseconds.mean():.1f} ms a model at 128³ ({scaling.device[0]})")

# %% [markdown]
# Next, [notebook 02](02_train_sweeps.ipynb) trains on these grids.
