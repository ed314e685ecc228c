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
# # 3. What training costs in memory
#
# Training keeps every layer's activations for the backward pass, and they grow with the cube of the
# grid's side. MRCNN's coarse network sees only the coarse grid, so it should cost about what that grid
# does, whatever the effective resolution. This notebook measures that for the paper's Fig. 6b.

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
batch_size: int = 0  # 0 is the profile's: 16 for quick, 64 for paper
limit_gb: float = 0  # extrapolate what needs more; 0 is 1 GB for quick, and what is free for paper

# %%
from mrcnn.paper.exhibits import Exhibits
from mrcnn.paper.memory import profile_memory, sample_at_each_resolution
from mrcnn.paper.results import Results
from mrcnn.paper.study import Study
from mrcnn.voxels.grid import representation

study = Study.from_notebook(globals())
results = Results(study)
shapes = int(results.counts.train.sum())
study

# %% [markdown]
# ## The representations
#
# To the four of the sweep we add 64×4, which reaches 256³, and dense 128³, which the paper could only
# estimate. A few batches of shapes are enough, since a step's memory does not depend on how many others
# there are.

# %%
recipe = study.plan.recipe
recipe = recipe.with_settings(batch_size=batch_size or recipe.batch_size or 64)
samples = sample_at_each_resolution(study.source, 2 * recipe.batch_size)
samples

# %% [markdown]
# ## Measuring
#
# Each representation trains in a fresh process, so that nothing left by one counts against the next.
# The peak covers real steps with their weights, gradients, optimizer and Grad-CAM selection. On a GPU it
# is the CUDA allocator's peak. On a CPU it is the peak of torch's own allocations, which is not GPU
# memory and is never labelled so.
#
# A large grid is first tried at batches of 2 and 4. If the line through those two says that the full
# batch will not fit, that estimate stands in for it.

# %% tags=["nbval-ignore-output"]
memory = profile_memory(samples, recipe, shapes, device, limit_gb or (1 if study.is_quick else 0))
results.write_table("memory", memory)
memory.index = list(map(representation, memory.coarse, memory.fine))
(memory[["peak_bytes", "resident_bytes"]] / 2**20).round(1).set_axis(
    ["step (MiB)", "resident training split (MiB)"], axis=1
).join(memory.how)

# %%
Exhibits(results).fig6b()

# %% [markdown]
# 32×4 and dense 128³ describe a shape equally finely, yet one costs little more than dense 32³ and the
# other tens of times as much.

# %%
peak = memory.peak_bytes
if study == Study(output_dir=output_dir) and not batch_size:  # the quick profile as it comes
    assert 0.9 < peak["32×4"] / peak["dense 32³"] < 1.6
    assert peak["dense 128³"] > 10 * peak["32×4"]

# %% [markdown]
# Next, [notebook 04](04_tables_and_figures.ipynb) turns the results into the paper's tables and figures.
