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
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # which experiments: of sweep, ablation, stored, controls, finals, best, search
subset: bool = False  # only the 4,827 ModelNet10 meshes that the reference has, of the official 4,899

# %%
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh

import mrcnn
from mrcnn.device import describe_device
from mrcnn.plots.render import render, show
from mrcnn.plots.style import BLUE, ORANGE, Picture
from mrcnn.shapes.read import read_shape
from mrcnn.voxels.grid import representation
from mrcnn_study import showpieces, voxel_figures
from mrcnn_study.measuring import sample_files, seconds
from mrcnn_study.parameters import check_parameters
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.runs import REPRESENTATIONS
from mrcnn_study.study import Study

check_parameters(globals())
study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, parts, subset)
results = Results(study)
study

# %% [markdown]
# ## Why one resolution is not enough (Fig. 1)

# %%
results.write_figure("fig1", voxel_figures.figure_1())

# %% [markdown]
# A machined part mixes scales. At 8³ only the largest pocket or bore survives, and at 32³ the small
# holes are a cell or two across. Going finer everywhere costs eight times the memory for each doubling.
#
# ## Which cells a triangle touches
#
# Two convex bodies are apart exactly when their shadows on some axis do not meet. For a triangle with
# corners $v_i$, and a cube with centre $c$ and half-side $h$, the axis $a$ separates them if
#
# $$\min_i \, a \cdot (v_i - c) > r \quad \text{or} \quad \max_i \, a \cdot (v_i - c) < -r,
# \qquad r = h \, (|a_x| + |a_y| + |a_z|).$$
#
# Thirteen axes are enough to try: the cube's three, the triangle's normal, and the cross product of each
# edge of the one with each edge of the other.


# %%
def overlaps(triangle, centre, half_side):
    edges = np.roll(triangle, 1, axis=0) - triangle
    crossed = [np.cross(edge, axis) for edge in edges for axis in np.eye(3)]
    for axis in [*np.eye(3), np.cross(edges[0], edges[1]), *crossed]:
        shadow = (triangle - centre) @ axis
        reach = half_side * np.abs(axis).sum()
        if shadow.min() > reach or shadow.max() < -reach:
            return False
    return True


# %% [markdown]
# The paper runs this test for every triangle and every cell. The library instead solves the same
# inequalities for the range of cells in each row, in integers. On one triangle in an 8³ grid, they agree:

# %%
triangle = np.array([[0.0, 0.71, 1.13], [8.0, 2.27, 3.19], [2.93, 7.29, 6.87]])
plain = np.zeros((8, 8, 8), bool)
for cell in np.ndindex(plain.shape):
    plain[cell] = overlaps(triangle, np.add(cell, 0.5), half_side=0.5)

fast = mrcnn.voxelize(trimesh.Trimesh(triangle, [[0, 1, 2]]), coarse=8, fine=1, solid=False)
assert (plain == fast.to_dense()).all()

figure = Picture(7, 3.4)
left, right = figure.subplots(1, 2)
left.pcolormesh(plain.any(axis=2).T, cmap="Oranges", vmax=2.5, edgecolors="lightgrey", linewidth=0.5)
left.fill(triangle[:, 0], triangle[:, 1], fill=False, edgecolor=BLUE, linewidth=2)
left.set(aspect="equal", xlabel="x", ylabel="y", title="the triangle, from above")
show(right, render(fast, ORANGE), f"its {plain.sum()} cells")
figure

# %% [markdown]
# ## Two levels
#
# The cells that a part's triangles touch are its surface, and what they seal off is its inside.
# `mrcnn.voxelize` finds both, at two independent resolutions: here 16 coarse cells a side, and 8 fine
# cells a side within each boundary cell, for an effective 128³.

# %%
plate = mrcnn.voxelize(showpieces.plate(), coarse=16, fine=8)
plate

# %% [markdown]
# Nothing is lost: the two levels expand to the very grid that dense voxelizing gives.

# %%
dense = mrcnn.voxelize(showpieces.plate(), coarse=128, fine=1).to_dense()
assert (plate.to_dense() == dense).all()
print(f"{dense.sum():,} cells set; {plate.nbytes:,} bytes, against {dense.size // 8:,} as dense bits")

# %% [markdown]
# ## The prefix sum (Fig. 3)
#
# The structure is four flat arrays, with no pointers to follow. With $b_i = 1$ where coarse cell $i$ holds
# surface, the exclusive prefix sum
#
# $$p_i = \sum_{j < i} b_j$$
#
# counts the boundary cells before it, and so is the row of its block among the fine blocks.


# %%
def two_levels(solid, surface, fine):
    """The four arrays, from dense grids that are indexed [x, y, z]."""
    coarse_grid, boundary, prefix_sum, fine_blocks = [], [], [], []
    starts = range(0, len(solid), fine)
    for z, y, x in [(z, y, x) for z in starts for y in starts for x in starts]:  # x fastest
        cell = np.s_[x : x + fine, y : y + fine, z : z + fine]
        coarse_grid.append(solid[cell].any())
        prefix_sum.append(sum(boundary))
        boundary.append(surface[cell].any())
        if boundary[-1]:
            fine_blocks.append(solid[cell].T.ravel())
    return {"coarse_grid": coarse_grid, "boundary": boundary, "prefix_sum": prefix_sum, "fine_blocks": fine_blocks}


# %%
wedge = showpieces.wedge()
solid, surface = (mrcnn.voxelize(wedge, 8, 1, solid=filled).to_dense() for filled in (True, False))
small = mrcnn.voxelize(wedge, coarse=4, fine=2)
for name, array in two_levels(solid, surface, fine=2).items():
    assert np.array_equal(array, getattr(small, name)), name
assert small.coarse_grid[21] and not small.boundary[21]
results.write_figure("fig3", voxel_figures.figure_3())

# %% [markdown]
# Cell 21 lies inside, so it needs no block and the prefix sum does not advance. Finding the fine cells
# of its neighbour takes one lookup:

# %%
small.fine_blocks[small.prefix_sum[22]].astype(int)

# %% [markdown]
# ## The data set (Fig. 2)
#
# The paper compares four representations. 8×4 has the effective resolution of dense 32³, and 32×4
# reaches 128³. Each is voxelized once, on all cores, into a store that notices when a file changes.

# %%
datasets = {representation(grid.coarse, grid.fine): study.voxels(grid) for grid in REPRESENTATIONS}
results.write_data(list(datasets.values()))
sizes = {name: (len(each.fine_bits), each.nbytes // len(each)) for name, each in datasets.items()}
pd.DataFrame(sizes, index=["boundary cells", "bytes a shape"]).T

# %%
results.write_figure("fig2", voxel_figures.figure_2(results.examples(8, 4), results.examples(32, 1), study.title))

# %% [markdown]
# The two-level grid shows what the dense one does, from a fraction of its values.
#
# A copy of ModelNet is checked against the official counts. Absent test shapes can move an accuracy,
# so every table and figure says how many there are.

# %%
results.counts

# %% [markdown]
# A class need not look alike in the two splits. We keep each one's median proportions, as shares of a
# shape's longest side, for notebook 04 to explain errors with.

# %%
shapes = datasets["dense 32³"]
extents = [(np.ptp(np.argwhere(voxels.to_dense()), axis=0) + 1) / 32 for voxels, _ in shapes]
proportions = pd.DataFrame(extents, columns=["x", "y", "z"])
proportions["class"] = np.array(shapes.classes)[shapes.labels]
proportions["split"] = np.where(shapes.is_test, "test", "train")
results.write_table("proportions", proportions.groupby(["class", "split"], as_index=False).median().round(2))

# %% [markdown]
# ## How the cost grows
#
# A surface is two-dimensional, so its cells should grow as $\phi_b \propto n^2$ while the grid grows as
# $n^3$. We fit the exponent for each shape of a random sample, and time the way from its file to a solid
# 32×4 grid.


# %%
def measure(file, sides=(16, 32, 64, 128, 256)):
    shape = read_shape(file)
    cells = [mrcnn.voxelize(shape, side, 1, solid=False).boundary.sum() for side in sides]
    slope, _ = np.polyfit(np.log(sides), np.log(cells), 1)
    return {
        "file": Path(str(file)).name,
        "triangles": len(shape.faces),
        **{f"boundary_{side}": count for side, count in zip(sides, cells, strict=True)},
        "exponent": round(slope, 3),
        "milliseconds": round(1000 * seconds(partial(mrcnn.voxelize, file)), 3),
    }


scaling = pd.DataFrame(map(measure, sample_files(study.source, 100)))
scaling = scaling.assign(device=f"{describe_device()}, one thread", commit=current_commit())
results.write_table("scaling", scaling)
print(f"exponent {scaling.exponent.mean():.2f}")

# %%
results.write_figure("boundary_growth", voxel_figures.boundary_growth(scaling, study.title))

# %% tags=["nbval-ignore-output"]
print(f"{scaling.milliseconds.mean():.1f} ms a model at 128³ ({scaling.device[0]})")

# %% [markdown]
# The boundary grows about as the square, so each doubling halves its share of the grid.
#
# Next, [notebook 02](02_train_sweeps.ipynb) trains on these grids.
