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
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # which experiments: of sweep, ablation, stored, controls, finals, best, search
subset: bool = False  # only the 4,827 ModelNet10 meshes that the reference has, of the official 4,899
device: str = "auto"  # or cpu, cuda, cuda:1
batch_size: int = 0  # 0 is the profile's: 16 for quick, 64 for paper
limit_gb: float = 0  # extrapolate what needs more; 0 is 1 GB for quick, and what is free for paper

# %%
from contextlib import suppress

import pandas as pd
import psutil
import torch
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

import mrcnn
from mrcnn.device import choose_device, describe_device
from mrcnn.shapes.read import read_shape
from mrcnn.voxels.grid import representation
from mrcnn_study.measuring import sample_files, spread, training_peak
from mrcnn_study.parameters import check_parameters
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.study import Study

check_parameters(globals())
study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, parts, subset)
results = Results(study)
training_shapes = int(results.counts.train.sum())
study

# %% [markdown]
# ## The representations
#
# To the four of the sweep we add 64×4, which reaches 256³, and dense 128³, which the paper could only
# estimate. Two batches of shapes are enough, since a step's memory does not depend on how many others
# there are. Nor does it depend on their labels, which simply take turns.

# %%
recipe = study.recipe.with_settings(batch_size=batch_size or study.recipe.batch_size or 64)
shapes = [read_shape(file, "auto") for file in sample_files(study.source, 2 * recipe.batch_size)]
labels = [str(i % 10) for i in range(len(shapes))]
grids = {(8, 1), (8, 4), (32, 1), (32, 4), (64, 4), (128, 1)}
if (study.results / "runs.csv").exists():  # and those of your own
    grids |= set(zip(results.runs.coarse.tolist(), results.runs.fine.tolist(), strict=True))
samples = [
    mrcnn.VoxelDataset.from_voxels([mrcnn.voxelize(shape, *grid, fill="sealed") for shape in shapes], labels)
    for grid in sorted(grids)
]
samples

# %% [markdown]
# ## Measuring
#
# Each representation trains in a fresh process, so that nothing left by one counts against the next.
# The peak covers real steps with their weights, gradients, optimizer and Grad-CAM selection. On a GPU it
# is the CUDA allocator's peak. On a CPU it is the peak of torch's own allocations, which is not GPU
# memory and is never labelled so.
#
# A large grid is first tried at batches of 2 and 4. Memory $m$ is linear in the batch size $B$, so
#
# $$m(B) \approx m(4) + (B - 4) \, \frac{m(4) - m(2)}{2}.$$
#
# If that says that the full batch will not fit, the estimate stands in for it, and is marked.

# %% tags=["measuring"]
SURELY_FITS_CELLS = 2**22  # coarse cells in a batch
processor = choose_device(device)


def measure(sample, batch_size):
    """The peak of an epoch of two batches, and the resident bytes of one shape."""
    sample = sample.subset(spread(len(sample), 2 * batch_size))
    with ProcessPoolExecutor(1) as pool:
        job = pool.submit(training_peak, sample, recipe.with_settings(batch_size=batch_size), processor)
        peak, resident = job.result()
    return peak, resident / len(sample)


def extrapolate(sample, batch_size):
    (at_2, _), (at_4, resident) = measure(sample, 2), measure(sample, 4)
    return round(at_4 + (batch_size - 4) * (at_4 - at_2) / 2), resident


def measure_or_extrapolate(sample, batch_size, limit):
    how = "CUDA allocator peak" if processor.type == "cuda" else "torch CPU allocations"
    estimate = extrapolate(sample, batch_size) if batch_size * sample.coarse**3 > SURELY_FITS_CELLS else None
    if estimate is None or estimate[0] <= limit:
        with suppress(BrokenProcessPool, MemoryError, torch.OutOfMemoryError):
            return *measure(sample, batch_size), how
    return *(estimate or extrapolate(sample, batch_size)), f"{how}, extrapolated from batches of 2 and 4"


# %% tags=["nbval-ignore-output"]
free = torch.cuda.mem_get_info(processor)[0] if processor.type == "cuda" else psutil.virtual_memory().available
limit = min(0.6 * free, 1e9 * (limit_gb or (1 if study.is_quick else float("inf"))))
size, rows = min(recipe.batch_size, len(shapes)), {}
for sample in samples:
    peak, resident, how = measure_or_extrapolate(sample, size, limit)
    rows[representation(sample.coarse, sample.fine)] = {
        "coarse": sample.coarse,
        "fine": sample.fine,
        "selection": recipe.selection if sample.fine > 1 else "none",
        "batch_size": size,
        "peak_bytes": peak,
        "resident_bytes": round(resident * training_shapes),
        "device": describe_device(processor),
        "how": how,
    }
memory = pd.DataFrame.from_dict(rows, orient="index")
made = memory.assign(sample_shapes=len(shapes), seed=0, commit=current_commit())
results.add_rows("memory", made, identity=("coarse", "fine", "batch_size", "device"))
mebibytes = {"step (MiB)": memory.peak_bytes / 2**20, "resident training split (MiB)": memory.resident_bytes / 2**20}
pd.DataFrame(mebibytes).round(1).join(memory.how)

# %% [markdown]
# 32×4 and dense 128³ describe a shape equally finely, yet one costs little more than dense 32³ and the
# other tens of times as much.

# %%
if study.is_quick and not (study.is_trial or batch_size):
    peak = memory.peak_bytes
    assert 0.9 < peak["32×4"] / peak["dense 32³"] < 1.6
    assert peak["dense 128³"] > 10 * peak["32×4"]

# %% [markdown]
# Next, [notebook 04](04_tables_and_figures.ipynb) draws this as Fig. 6b, with the paper's other tables and
# figures.
