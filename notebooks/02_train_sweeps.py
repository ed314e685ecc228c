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
# This notebook follows one batch through both networks, and then trains every run of the study.

# %% tags=["parameters"]
profile: str = "quick"  # "quick": built-in synthetic parts; "paper": the full study
data: str = ""  # a folder or zip of meshes; empty downloads the data set
dataset: str = ""  # modelnet10 (the default), modelnet40, or a name for your own data
output_dir: str = ""  # where results/ and figures/ go; empty leaves it to the profile
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # of sweep, ablation, controls, finals, best, search
device: str = "auto"  # or cpu, cuda, cuda:1
jobs: int = 0  # runs at once; 0 is one for each GPU, or for every four cores
scheduler: str = ""  # the address of a Dask cluster
resume_from: str = ""  # a results folder whose runs need no repeating
dry_run: bool = False  # only list the runs and estimate their time
only_finished: bool = False  # train nothing, and write the results of the runs that are done

# %%
import torch

import mrcnn
from mrcnn.paper import sweep
from mrcnn.paper.exhibits import Exhibits
from mrcnn.paper.plan import MRCNN_32, REPRESENTATIONS
from mrcnn.paper.records import to_table
from mrcnn.paper.results import Results
from mrcnn.paper.study import Study

study = Study.from_notebook(globals())
results = Results(study)
exhibits = Exhibits(results)
datasets = {grid: results.checked_voxels(grid) for grid in REPRESENTATIONS}
study

# %% [markdown]
# ## One batch, forward and back (Algorithm 1)

# %%
exhibits.fig4()

# %% [markdown]
# A batch holds the coarse grids, the flat index of each cell to refine, and those cells' blocks. A 4³
# block is 64 bits, so it travels as one integer.

# %%
shapes = datasets[MRCNN_32]
batch, labels = mrcnn.collate([shapes[0], shapes[-1]])
{name: tuple(tensor.shape) for name, tensor in batch._asdict().items()}

# %% [markdown]
# Flat faces and straight edges give the same blocks again and again. The fine network's weights are
# shared, so on a CPU it runs once for each distinct block.

# %%
print(f"{len(batch.blocks):,} blocks, {len(batch.blocks.unique()):,} distinct")

# %% [markdown]
# `embed` writes η into the grid. Going back, each η takes the gradient of the cell that it was written
# to (equation 1), and the fine network sums what all its blocks receive (equation 2). The bias of its
# last layer shifts every η alike, so its gradient must be the sum over the refined cells.

# %%
network = mrcnn.MRCNN(coarse=32, fine=4, classes=len(shapes.classes)).double().eval()
embedded = network.embed(batch)
embedded.retain_grad()
torch.nn.functional.cross_entropy(network.coarse(embedded), labels).backward()
torch.testing.assert_close(network.fine.output.bias.grad[0], embedded.grad.flatten()[batch.cells].sum())

# %% [markdown]
# ## Which cells to refine (Algorithm 2)
#
# The paper refines 40 % of each shape's boundary cells, and lets the coarse network choose them. After a
# short pretraining on the coarse grid alone, Grad-CAM scores each place by how much it supports the
# predicted class. The best cells are refined for one epoch, and then chosen again with the new weights.
#
# The predicted class matters. With the true one, the pattern of refined cells would tell the network
# the answer.
#
# ## The sweep
#
# Each architecture trains on each representation, on 85 % of the training split. The other 15 % decide
# which architecture is refitted for Table 2; the test split decides nothing. An ablation swaps Grad-CAM
# for a random 40 %, and for all cells.

# %%
runs = study.plan.first_runs()
datasets |= {grid: study.voxels(grid) for grid in {run.grid for run in runs} - set(datasets)}
to_table([run.describe(datasets[run.grid]) for run in runs]).value_counts(
    ["stage", "recipe", "coarse", "fine", "kind", "selection", "epochs"], sort=False
).to_frame("runs")

# %% [markdown]
# A finished run is one small file under `build/`, and an unfinished one keeps its last epoch. So the
# next cell can be stopped at any moment, and carries on when it is run again.

# %% tags=["nbval-ignore-output"]
options = {"folder": study.cache / "runs", "resume_from": study.earlier_results(resume_from)}
if dry_run:
    pending = sweep.dry_run(study.plan.all_runs(), datasets, device=device, **options)
    print(pending.to_string(index=False))
    print(f"{len(pending)} runs, about {pending.estimated_seconds.sum() / 60:.0f} minutes one after another")
else:
    options |= {"device": device, "jobs": jobs, "scheduler": scheduler, "only_finished": only_finished}
    records = sweep.run_sweep(runs, datasets, **options)
    records += sweep.run_sweep(study.plan.final_runs(records), datasets, **options)
    results.write_runs(records)

# %% [markdown]
# ## What came out
#
# Trained numbers differ a little from one processor to the next, so the checks here are ranges. A run
# that diverged or ran out of memory would show its cause under `status`.

# %% tags=["nbval-ignore-output"]
table = to_table([] if dry_run else records)
table[["architecture", "coarse", "fine", "selection", "seed", "val_accuracy", "test_accuracy", "status"]].round(1)

# %%
if study == Study(output_dir=output_dir) and not (dry_run or only_finished):  # the quick profile as it comes
    assert (table.status == "ok").all()
    assert table.test_accuracy.between(30, 100).all()  # chance is 17
    assert table.query("coarse == 32").test_accuracy.between(75, 100).all()

# %% [markdown]
# With the trained weights, the feedback loop picks these cells on a test shape.

# %%
None if dry_run or "sweep" not in study.plan.parts else exhibits.fig5()

# %% [markdown]
# Next, [notebook 03](03_memory_profile.ipynb) measures what training costs in memory.
