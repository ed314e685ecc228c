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
# # 4. The paper's tables and figures, and a verdict on each claim
#
# This notebook reads a results folder and nothing else: it needs no data set and no GPU.
#
# **Unlike the others, it opens on the `paper` profile.** Until you have runs of your own, it shows the committed
# ones on the real ModelNet10, which are the *reference*. After that it shows yours, and compares the two. Set
# `profile` to `"quick"` for what notebooks 01 to 03 make by default, or `dataset` to `"featurenet"` for the
# machining features. What an exhibit shows is said for ModelNet10.

# %% tags=["parameters"]
profile: str = "paper"  # "quick": built-in synthetic parts; "paper": the full study
data: str = ""  # a folder or zip of meshes; empty downloads the data set
dataset: str = ""  # modelnet10 (the default), modelnet40, or a name for your own data
output_dir: str = ""  # where results/ and figures/ go; empty is under build/, and "." rewrites the reference
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # which experiments: of sweep, ablation, stored, controls, finals, best, search
subset: bool = False  # only the 4,827 ModelNet10 meshes that the reference has, of the official 4,899

# %%
import zlib
from dataclasses import dataclass
from math import inf, isnan, nan

import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from mrcnn import InputError
from mrcnn.plots.confusion import plot_confusion
from mrcnn.plots.render import render, show, two_tone
from mrcnn.plots.style import BLUE, GREEN, GREY, ORANGE, SKY, VERMILION, Picture, styled
from mrcnn.recipe import RECIPES
from mrcnn.storage import write_text
from mrcnn.voxels.grid import representation
from mrcnn_study import diagrams, voxel_figures
from mrcnn_study.examples import snapshot_epochs
from mrcnn_study.intervals import DRAWS, Estimate, accuracy_draws, resampling_weights
from mrcnn_study.parameters import check_parameters
from mrcnn_study.records import AS_PUBLISHED, best_architectures, main_sweep
from mrcnn_study.results import Results
from mrcnn_study.study import Study

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
check_parameters(globals())
study = Study(profile, data, dataset, output_dir, epochs, seeds, architectures, parts, subset)
has_own_runs, has_reference = ((folder / "runs.csv").exists() for folder in (study.results, study.reference))
results = Results(study, of_reference=has_reference and not (has_own_runs or study.is_trial))
is_modelnet10 = study.name == "modelnet10"
print(
    study,
    "From the reference" if results.of_reference else "From your runs",
    results.data_note,
    results.sweep_note,
    sep="\n",
)

# %% [markdown]
# ## From records to accuracies
#
# `runs.csv` has a row for each run, and the run's record holds the class that it predicted for each test
# shape. Everything below is computed from those predictions.

# %%
GRIDS = ("dense 8³", "8×4", "dense 32³", "32×4")
runs = results.runs.query("status == 'ok'")
sweep, finals = main_sweep(runs), runs.query("stage == 'final'")
if sweep.empty:
    raise InputError("no run of the sweep has finished: run notebooks/02_train_sweeps.ipynb first")
runs.value_counts(["stage", "recipe", "representation", "kind", "selection"], sort=False).to_frame("runs")

# %% [markdown]
# With $h_{ri} = 1$ where run $r$ of $R$ is right about shape $i$ of $n$, the accuracy is
#
# $$\frac{100}{R \, n} \sum_r \sum_i h_{ri}.$$
#
# For its 95 % interval we resample both the shapes and the runs, 2,000 times. These *draws* use the same
# resampled shapes for every condition, so a difference of two conditions' draws is a paired comparison.


# %%
def hits(runs, field="predictions"):
    """(runs, shapes) bool."""
    return np.array([getattr(record, field) for record in results.records(runs)]) == results.labels


def draws(runs, correct):
    """The accuracy, and then its value on each resample. Each condition resamples its runs in its own way."""
    return accuracy_draws(correct, seed=zlib.crc32(runs.key.iloc[0].encode()))


def by_architecture(runs, field="predictions"):
    """Draws, with a column for each architecture among the runs."""
    columns = {name: draws(own, hits(own, field)) for name, own in runs.groupby("architecture")}
    return pd.DataFrame(columns, index=range(1 + DRAWS))


# %% [markdown]
# ## Table 2
#
# For each representation, the `paper` row is the architecture that won on validation data, refitted on the
# whole training split. The `best` recipe is anything that is still an MRCNN, and the dense baseline gets
# the same.

# %%
winners = {representation(*grid): name for grid, name in best_architectures(sweep).items()}


def headline(grid):
    """The winner's refits or, where there are none, its runs in the sweep."""
    is_winner = (runs.representation == grid) & (runs.architecture == winners.get(grid))
    refits = finals[is_winner[finals.index] & (finals.recipe == "paper") & finals.selection.isin(sweep.selection)]
    return refits if len(refits) else sweep[is_winner[sweep.index]]


def measured_row(method, runs, correct, how="one view"):
    first, estimate = runs.iloc[0], Estimate.of(draws(runs, correct))
    trained_on = "the training split" if first.stage == "final" else "85 % of the training split"
    return {
        "method": method,
        "representation": f"{first.representation} {first.kind}",
        "accuracy": estimate.value,
        "std": pd.Series(100 * correct.mean(axis=1)).std(),
        "low": estimate.low,
        "high": estimate.high,
        "seeds": len(runs),
        "source": "measured",
        "protocol": f"{first.architecture}, {first.epochs} epochs on {trained_on}, {how}; {results.data_note}",
    }


conditions = [
    ("MRCNN, paper recipe", headline("32×4")),
    ("Coarse CNN, paper recipe", headline("dense 32³")),
    ("MRCNN, paper recipe", headline("8×4")),
    ("Coarse CNN, paper recipe", headline("dense 8³")),
    ("VoxNet retrained, paper recipe", finals.query("architecture == 'voxnet'")),
    ("MRCNN, pretrained model's recipe", finals.query("recipe == 'shipped'")),
    ("MRCNN, best recipe", finals.query("recipe == 'best' and fine > 1")),
    ("Coarse CNN, best recipe", finals.query("recipe == 'best' and fine == 1")),
]


def own_label(run):
    cells = f", {run.selection} {100 * run.fraction:g} %" if run.fine > 1 else ""
    return run.architecture + cells + ("" if run.epochs == study.recipe.epochs else f", {run.epochs} epochs")


variants = runs.query("recipe == 'own'").groupby(["coarse", "fine", "architecture", "selection", "fraction", "epochs"])
experiments = [(own_label(own.iloc[0]), own) for _, own in variants]
conditions += [(f"Your own: {label}", own) for label, own in experiments]
measured = []
for method, own in conditions:
    if own.empty:
        continue
    measured.append(measured_row(method, own, hits(own)))
    records = results.records(own)
    if records[0].voted_predictions:
        views = f"{records[0].settings['views']} views"
        measured.append(measured_row(f"{method}, voting", own, hits(own, "voted_predictions"), views))
        if len(own) > 1:
            together = np.sum([record.voted_per_mille for record in records], axis=0).argmax(axis=1)
            correct = together[None] == results.labels
            measured.append(measured_row(f"{method}, ensemble", own, correct, f"all seeds together, {views}"))

# %% [markdown]
# The published rows are copied from the papers, and marked so.

# %%
LISTED = "as listed in Table 2 of Ghadai et al. (2021)"
PUBLISHED = {
    "modelnet10": [
        ("MRCNN (Ghadai et al., 2021)", "multi-level voxels", 91.3, LISTED),
        ("OctNet (Riegler et al., 2017)", "octree voxels", 91.0, f"{LISTED}, read from a plot"),
        ("3D ShapeNets (Wu et al., 2015)", "voxels", 83.5, LISTED),
        ("VoxNet (Maturana and Scherer, 2015)", "voxels", 92.0, LISTED),
        ("Beam Search (Xu and Todorovic, 2016)", "voxels", 88.0, LISTED),
        ("3DGAN (Wu et al., 2016)", "voxels", 91.0, LISTED),
        ("binVoxNetPlus (Ma et al., 2018)", "voxels", 92.3, LISTED),
        ("LightNet (Zhi et al., 2018)", "voxels", 93.9, LISTED),
    ],
    "featurenet": [("FeatureNet (Zhang et al., 2018)", "dense 64³", 96.7, "on another split than ours")],
}
published = [
    {"method": method, "representation": grid, "accuracy": accuracy, "source": "published", "protocol": how}
    for method, grid, accuracy, how in PUBLISHED.get(study.name, [])
]
table2 = pd.DataFrame(published + measured, columns=list(measured[0])).astype({"seeds": "Int64"})


# %%
def as_text(values, pattern):
    return values.astype(float).map(lambda value: "" if pd.isna(value) else pattern.format(value))


def write_formats(name, table, shown, caption):
    """`table` as CSV, and `shown` as Markdown and LaTeX."""
    results.write_table(name, table.round(2))
    write_text(study.results / f"{name}.md", f"{shown.to_markdown(index=False, disable_numparse=True)}\n\n{caption}\n")
    latex = shown.to_latex(index=False, escape=True, caption=caption.replace("%", r"\%").replace("_", r"\_"))
    for symbol, command in {"×": r"$\times$", "³": "$^3$", "±": r"$\pm$"}.items():
        latex = latex.replace(symbol, command)
    write_text(study.results / f"{name}.tex", latex)


shown = pd.DataFrame(
    {
        "Method": table2.method,
        "Representation": table2.representation,
        "Accuracy %": as_text(table2.accuracy, "{:.1f}") + as_text(table2["std"], " ± {:.1f}"),
        "95 % interval": as_text(table2.low, "{:.1f}") + as_text(table2.high, " to {:.1f}"),
        "Seeds": as_text(table2.seeds, "{:.0f}"),
        "Source": table2.source,
    }
)
caption = f"Measured rows: {results.data_note}. Mean ± deviation over seeds."
write_formats("table2", table2, shown.assign(Protocol=table2.protocol.str.partition("; ")[0]), caption)
shown

# %% [markdown]
# **What it shows.** The method as published lands a little below the paper's 91.3, with an interval that
# covers it. A better recipe adds two points, and adds as much to the dense grid: on furniture, the fine
# level buys nothing.
#
# ## Your run beside the reference and the paper
#
# Two accuracies agree if yours lies in the reference's 95 % interval, or the paper's in yours. On the official
# 4,899 meshes you have nine more test shapes than the reference, unless you set `subset`.

# %% tags=["comparison"]
IN_THE_PAPER = {("MRCNN, paper recipe", "32×4 solid"): 91.3, ("Coarse CNN, paper recipe", "dense 32³ solid"): 92.1}


def compared(yours, reference, in_the_paper):
    yours, reference = (
        table.query("source == 'measured'").set_index(["method", "representation"]) for table in (yours, reference)
    )
    reference, paper = reference.reindex(yours.index), pd.Series(yours.index.map(in_the_paper), yours.index, float)

    def with_interval(rows):
        return rows.apply(lambda row: f"{row.accuracy:.1f} ({row.low:.1f} to {row.high:.1f})", axis=1)

    def agreement(value, rows):
        return value.between(rows.low, rows.high).map({True: "yes", False: "NO"}).where((value + rows.low).notna())

    columns = {
        "yours": with_interval(yours),
        "reference": with_interval(reference).where(reference.accuracy.notna()),
        "agrees with it": agreement(yours.accuracy, reference),
        "paper (published)": paper,
        "agrees with the paper": agreement(paper, yours),
    }
    return pd.DataFrame(columns).astype(object).fillna("").reset_index()


# %%
if has_reference and results.folder.resolve() != study.reference.resolve():
    reference = Results(study, of_reference=True)
    comparison = compared(table2, reference.table("table2"), IN_THE_PAPER if is_modelnet10 else {})
    is_same = reference.about["fingerprints"] == results.about["fingerprints"]
    note = "The data is the reference's." if is_same else f"The reference is on other data: {reference.data_note}."
    write_text(study.results / "comparison.md", f"{comparison.to_markdown(index=False)}\n\n{note}\n")
    print(note)
    display(comparison)

# %% [markdown]
# ## Fig. 6: accuracy and memory
#
# In panel (a), each marker is one architecture, averaged over its seeds. We have the paper's text and not
# its figures, so we mark the values that the text gives. We read its "82.6 % to 88.2 %" as 8×4 against
# dense 32³.

# %%
PAPER_MEANS = {"dense 8³": 81, "8×4": 82.6, "dense 32³": 88.2}
PAPER_BESTS = {"dense 32³": 92.1, "32×4": 91.3}
accuracies = sweep.pivot_table("test_accuracy", "representation", "architecture")
accuracies = accuracies.reindex([name for name in GRIDS if name in accuracies.index])


def draw_accuracy(axes):
    x, mean, spread = np.arange(len(accuracies)), accuracies.mean(axis=1), accuracies.std(axis=1)
    if spread.notna().any():
        axes.fill_between(x, mean - spread, mean + spread, color=GREY, alpha=0.5, linewidth=0, label="± deviation")
    axes.plot(x, mean, color="black", linewidth=1.2, label="mean")
    for i, name in enumerate(accuracies):
        offset = (i - (accuracies.shape[1] - 1) / 2) * 0.06
        look = {"color": GREEN, "markerfacecolor": "white"} if "avg" in name else {"color": BLUE}
        axes.plot(x + offset, accuracies[name], "os^vDP*X"[i // 2], markersize=4, label=name, **look)
    if is_modelnet10:
        draw_published(axes, PAPER_MEANS, "x", "paper's mean")
        draw_published(axes, PAPER_BESTS, "*", "paper's best")
        axes.annotate("↓ paper's worst: 55", (-0.35, 79.2), color=VERMILION, fontsize=8)
        axes.update_datalim([(0, 79.5), (0, 93)])
        axes.autoscale_view()
    ticks = {name: f"{name}\n{value:.1f}" for name, value in mean.items()}
    for i, (label, own) in enumerate(experiments):
        ticks.setdefault(name := own.representation.iloc[0], name)
        place, marker = list(ticks).index(name) + 0.25, "Dp<>Hd"[i % 6]
        axes.plot(place, own.test_accuracy.mean(), marker, color=ORANGE, label=f"{name}, {label}")
    axes.set_xticks(range(len(ticks)), list(ticks.values()))
    axes.set(xlabel="representation, and our mean accuracy", ylabel="test accuracy (%)", xlim=(-0.4, len(ticks) - 0.6))
    axes.set_title("(a) Accuracy across architectures")
    axes.legend(ncols=2, loc="lower right", fontsize=7, columnspacing=0.8, handletextpad=0.4)


def draw_published(axes, values, marker, label):
    values = pd.Series(values).reindex(accuracies.index).reset_index(drop=True).dropna()
    axes.plot(values.index, values, marker, color=VERMILION, markersize=7, label=label)
    for place, value in values.items():
        axes.annotate(f"{value:g}", (place, value), (6, 3), textcoords="offset points", color=VERMILION)


# %% [markdown]
# Panel (b) is notebook 03's table. The paper draws a line at "the current prominent GPU capacity", and
# its text gives no number. We draw it at 16 GB, where the memory was measured on a GPU.

# %%
GPU_CAPACITY_GB = 16
memory = results.table("memory")
on_gpu = memory[memory.device.str.startswith("GPU")]  # the paper's claim is about a GPU
memory = memory[memory.device == (on_gpu if len(on_gpu) else memory).device.iloc[-1]]  # the latest
usual = memory[memory.batch_size == (study.recipe.batch_size or 64)]
memory = usual if len(usual) else memory[memory.batch_size == memory.batch_size.iloc[-1]]
memory = memory.sort_values(["coarse", "fine"], ignore_index=True)
memory["is_estimate"] = memory.how.str.contains("extrapolated")
processor, hardware = memory.device[0].split(": ", 1)


def draw_memory(axes):
    mebibytes = memory.peak_bytes / 2**20
    bars = axes.bar(
        list(map(representation, memory.coarse, memory.fine)),
        mebibytes,
        color=np.where(memory.fine > 1, ORANGE, SKY),
        hatch=["//" if is_estimate else "" for is_estimate in memory.is_estimate],
        edgecolor="#333333",
        linewidth=0.5,
    )
    totals = mebibytes + memory.resident_bytes / 2**20
    axes.bar_label(bars, [f"{value:,.0f}" for value in mebibytes], padding=-16)
    for place, total in enumerate(totals):
        axes.annotate(f"{total:,.0f}", (place, total), (0, 5), textcoords="offset points", ha="center")
    kinds, top = [Patch(color=SKY, label="dense grid"), Patch(color=ORANGE, label="MRCNN")], totals.max()
    resident = {"marker": "D", "markersize": 4, "linestyle": "", "color": "black"}
    kinds += axes.plot(totals, label="with the training split", **resident)
    if memory.is_estimate.any():
        kinds.append(Patch(facecolor="white", edgecolor="#333333", hatch="///", label="extrapolated"))
    if processor == "GPU":
        capacity = GPU_CAPACITY_GB * 1e9 / 2**20
        kinds.append(axes.axhline(capacity, color=VERMILION, label=f"capacity of a {GPU_CAPACITY_GB} GB GPU"))
        top = max(top, capacity)
    axes.set(yscale="log", ylabel=f"peak {processor} memory (MiB, log scale)")
    axes.set_ylim(10 ** np.floor(np.log10(mebibytes.min() / 1.5)), top * 2)
    axes.set_title(f"(b) Training memory at batch {memory.batch_size[0]}")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.tick_params("x", labelsize=8)
    axes.legend(handles=kinds, loc=(0.02, 0.6))


@styled
def figure_6(panels, note):
    figure = Picture(5.6 * len(panels), 4.1, note=note)
    for axes, draw in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        draw(axes)
    return figure


note_a, note_b = f"{results.data_note}; {results.sweep_note}", f"{memory.how[0].partition(',')[0]}, {hardware}"
if (memory.selection == "gradcam").any():
    note_b += "; Grad-CAM of the stored grid"
results.write_figure("fig6a", figure_6([draw_accuracy], note_a))
results.write_figure("fig6b", figure_6([draw_memory], f"{study.title}; {note_b}"))
results.write_figure("fig6", figure_6([draw_accuracy, draw_memory], f"(a) {note_a}. (b) {note_b}."))

# %% [markdown]
# **What it shows.** The paper's climb from 8³ to 128³ is not there, because our 8³ baselines are eight
# points better than its own. Its claim on memory is near the mark for a training step: 32×4 costs half as much again as
# dense 32³. With the training split, which we keep on the device, it costs about twice as much. A step of dense 128³
# costs 22 times what 32×4 does, though at this batch size it still fits the GPU.
#
# ## The claims
#
# Each claim has a range of values that would bear it out, fixed before the runs. It **holds** if our
# whole 95 % interval lies in that range, **does not hold** if none of it does, and is otherwise
# **inconclusive**. Where a side has one seed, the interval leaves out its spread over seeds.

# %% tags=["verdict"]
VERDICTS = ("holds", "does not hold", "inconclusive", "not testable", "not run")
NOT_RUN, ABOVE_ZERO = Estimate(nan, nan, nan), (1e-9, inf)


@dataclass(kw_only=True)
class Claim:
    text: str
    section: str = "5"  # of the paper
    paper: str  # its value
    ours: Estimate
    unit: str
    accepted: tuple[float, float] | None  # None where the claim cannot be tested


def verdict(ours, accepted):
    if accepted is None:
        return "not testable"
    if isnan(ours.value):
        return "not run"
    low, high = accepted
    if low <= ours.low and ours.high <= high:
        return "holds"
    return "does not hold" if ours.high < low or ours.low > high else "inconclusive"


# %% [markdown]
# First, accuracy. A best architecture may fall one point short of a published accuracy. Those accuracies
# are for ModelNet10, so on other data they are not testable; the comparisons are judged as they stand.


# %%
def mean(table):
    """Over the architectures that have a value: a difference has one where both sides were run."""
    return Estimate.of(table.mean(axis=1).astype(float))


def accuracy_claim(text, paper, ours, accepted):
    return Claim(text=text, paper=paper, ours=ours, unit="%", accepted=accepted if is_modelnet10 else None)


def gain_claim(text, ours, paper="above 0", accepted=ABOVE_ZERO, section="5"):
    return Claim(text=text, section=section, paper=paper, ours=ours, unit="points", accepted=accepted)


dense_8, mrcnn_8, dense_32, mrcnn_32 = (by_architecture(sweep[sweep.representation == name]) for name in GRIDS)
best_mrcnn, best_dense = (mean(by_architecture(headline(name))) for name in ("32×4", "dense 32³"))
worst_8 = Estimate.of(dense_8.min(axis=1))
both = dense_8.columns.intersection(mrcnn_32.columns)
narrowing = Estimate.of(dense_8[both].std(axis=1) - mrcnn_32[both].std(axis=1))
gains = (mrcnn_8 - dense_8).dropna(axis=1)
lift = Estimate.of(mrcnn_8[gains.columns].min(axis=1) - dense_8[gains.columns].min(axis=1))
pooling = Estimate.of(gains.filter(like="avg").mean(axis=1) - gains.filter(like="max").mean(axis=1))
clouds = mean(by_architecture(runs.query("kind == 'points' and selection == @AS_PUBLISHED")) - mrcnn_8)


def sample_mean(values):
    return Estimate.of(resampling_weights(len(values)) / len(values) @ values.to_numpy())


modelnet40, modelnet40_as = best_mrcnn if study.name == "modelnet40" else NOT_RUN, ""
if is_modelnet10 and (results.folder / "cheap_grids/modelnet40.csv").exists():  # from notebook 10
    for row in results.table("cheap_grids/modelnet40").query("recipe == 'paper' and grid == '16×4'").itertuples():
        is_right = np.arange(row.n_test) < round(row.accuracy * row.n_test / 100)
        modelnet40, modelnet40_as = sample_mean(pd.Series(100.0 * is_right)), ", as points on 16×4"

claims = [
    accuracy_claim("MRCNN 32×4 reaches 91.3 % (best architecture)", "91.3", best_mrcnn, accepted=(90.3, inf)),
    accuracy_claim("MRCNN is above OctNet's published 91.0 %", "91.3", best_mrcnn, accepted=(91, inf)),
    accuracy_claim("Dense 32³ reaches 92.1 % (best architecture)", "92.1", best_dense, accepted=(91.1, inf)),
    accuracy_claim("Dense 8³ averages 81 % over architectures", "81", mean(dense_8), accepted=(79, 83)),
    accuracy_claim("The worst architecture at 8³ has 55 % (theirs are lost)", "55", worst_8, accepted=None),
    gain_claim("8×4 is above dense 8³ on average", mean(mrcnn_8 - dense_8)),
    gain_claim("dense 32³ is above 8×4 on average", mean(dense_32 - mrcnn_8)),
    gain_claim("32×4 is above dense 32³ on average", mean(mrcnn_32 - dense_32)),
    gain_claim("Dense 32³ gains 5.6 points over 8×4", mean(dense_32 - mrcnn_8), paper="5.6", accepted=(3.6, 7.6)),
    gain_claim("Spread over architectures falls from dense 8³ to 32×4", narrowing),
    gain_claim("8×4 lifts the worst architecture above its 8³ score", lift if gains.shape[1] > 1 else NOT_RUN),
    gain_claim("Average pooling gains more from 8×4 than max pooling", pooling),
    gain_claim("It works on point clouds (8×4, less the meshes' score)", clouds, paper="no number", accepted=(-3, inf)),
    Claim(
        text=f"It classifies ModelNet40{modelnet40_as} (we ask for 80 %)",
        section="1",
        paper="no number",
        ours=modelnet40,
        unit="%",
        accepted=(80, inf),
    ),
]

# %% [markdown]
# Then selection, from the ablation at 32×4. For the deletion test, one run also predicted each test shape
# with its salient zones emptied, and with random zones of the same size emptied.

# %%
ablation = runs.query("stage == 'sweep' and recipe == 'paper' and kind == 'solid' and representation == '32×4'")
salient, random, every = (
    by_architecture(ablation[ablation.selection == name]) for name in (AS_PUBLISHED, "random", "all")
)
probed = {record.selection: record for record in results.records(ablation.query("seed == 0")) if record.embeddings}
deleted = ablation[ablation.key.isin([record.key for name, record in probed.items() if name == AS_PUBLISHED])]
without = {name: by_architecture(deleted, f"predictions_without_{name}") for name in ("salient", "zones", "scattered")}

claims += [
    gain_claim("Grad-CAM selection is above random selection", mean(salient - random), paper="0.24"),
    gain_claim(
        "All boundary voxels add about 0.2 over a random 40 %",
        mean(every - random),
        section="4.3",
        paper="0.2",
        accepted=(-0.3, 0.7),
    ),
    gain_claim(
        "Deleting the salient zones costs more than deleting random zones",
        mean(without["zones"] - without["salient"]),
        paper="shown in pictures",
    ),
]

# %% [markdown]
# Last, cost. A peak of memory is exact, so it has no interval, and an extrapolated one does not count.

# %%
peak = memory[~memory.is_estimate].set_index(["coarse", "fine"]).peak_bytes
scaling = results.table("scaling")


def exactly(value):
    return Estimate(value, value, value)


def ratio_claim(text, above, below, section, paper, accepted):
    ratio = exactly(peak.get(above, nan) / peak.get(below, nan))
    return Claim(text=text, section=section, paper=paper, ours=ratio, unit="times", accepted=accepted)


more, about = {"section": "5", "paper": "4"}, {"section": "6", "paper": "about 1"}
claims += [
    ratio_claim("Dense 32³ needs at least 300 % more memory than 8×4", (32, 1), (8, 4), accepted=(4, inf), **more),
    ratio_claim("8×4 needs about the memory of dense 8³", (8, 4), (8, 1), accepted=(-inf, 1.5), **about),
    ratio_claim("32×4 needs about the memory of dense 32³", (32, 4), (32, 1), accepted=(-inf, 1.5), **about),
    Claim(
        text="64×4 reaches 256³ (it trains within a 16 GB device)",
        section="2.1",
        paper="no number",
        ours=exactly(peak.get((64, 4), nan) / 1e9),
        unit="GB",
        accepted=(-inf, GPU_CAPACITY_GB),
    ),
    Claim(
        text="A model is voxelized at 128³ in about 180 ms",
        section="3",
        paper="180",
        ours=sample_mean(scaling.milliseconds),
        unit="ms",
        accepted=(-inf, 180),
    ),
    Claim(
        text="Boundary voxels grow as n²",
        section="3",
        paper="2",
        ours=sample_mean(scaling.exponent),
        unit="exponent",
        accepted=(1.75, 2.25),
    ),
]


# %%
def in_words(low, high):
    if high == inf:
        return f"above {round(low, 3):g}"
    return f"below {high:g}" if low == -inf else f"from {low:g} to {high:g}"


judged = pd.DataFrame(
    {
        "claim": claim.text,
        "section": claim.section,
        "paper": claim.paper,
        "measured": claim.ours.value,
        "low": claim.ours.low,
        "high": claim.ours.high,
        "unit": claim.unit,
        "accepted": in_words(*claim.accepted) if claim.accepted else "",
        "verdict": verdict(claim.ours, claim.accepted),
    }
    for claim in claims
).round(2)
results.write_table("claims", judged)
judged.drop(columns="section").astype(object).fillna("")

# %%
judged.verdict.value_counts().reindex(VERDICTS, fill_value=0).to_frame()

# %% [markdown]
# **What it shows.** The claims on time and reach hold. The three ratios of memory do not, but fixed costs on the GPU
# sway them, and two hold with Grad-CAM of the stored grid, whose peaks are also in `memory.csv`. Most
# claims on accuracy are about differences of a point or less, which 899 test shapes cannot settle. Where
# they can, the paper's ordering does not hold.
#
# ## The other reading of Algorithm 2
#
# Everything above takes Grad-CAM of the refined grid, which [notebook 09](09_readings_of_algorithm_2.ipynb) finds
# better on held-out training shapes. Notebook 02's experiment `stored` sweeps the grid as it is stored. Here are the
# comparisons that depend on the reading, in points, over the architectures that have both sides.

# %%
stored = runs.query("stage == 'sweep' and recipe == 'paper' and kind == 'solid' and selection == 'gradcam'")
if len(stored):
    stored_8, stored_32 = (by_architecture(stored[stored.representation == name]) for name in ("8×4", "32×4"))
    differences = {
        "8×4, less the refined grid's reading": stored_8 - mrcnn_8,
        "8×4, less dense 8³": stored_8 - dense_8,
        "32×4, less the refined grid's reading": stored_32 - mrcnn_32,
        "32×4, less random selection": stored_32 - random,
        "32×4, less dense 32³": stored_32 - dense_32,
    }
    rows = [
        {"comparison": name, **mean(table)._asdict(), "architectures": table.notna().any().sum()}
        for name, table in differences.items()
    ]
    other_reading = pd.DataFrame(rows).round(2).assign(seeds=stored.seed.nunique())
    results.write_table("other_reading", other_reading)
    display(other_reading)

# %% [markdown]
# **What it shows.** The stored grid is a little behind the refined one, and well within the interval. With either,
# 32×4 stays below dense 32³, and is not above random selection.
#
# ## Where the errors are

# %%
classes = results.about["classes"]


def confusion_matrix(records):
    counts = np.zeros((len(classes), len(classes)))
    for record in records:
        np.add.at(counts, (results.labels, record.predictions), 1)
    note = f"{results.data_note}\n32×4, paper recipe, {records[0].architecture}, all seeds pooled"
    return plot_confusion(counts, classes, "Confusion matrix (% of each true class)", note, in_per_cent=True)


if len(headline("32×4")):
    display(results.write_figure("confusion_matrix", confusion_matrix(results.records(headline("32×4")))))

# %% [markdown]
# A third of the tables are called desks. Is that the network's doing, or the data's?

# %%
if is_modelnet10:
    is_table = results.labels == classes.index("table")
    records = results.records(runs)
    called_desk = np.array([record.predictions for record in records])[:, is_table] == classes.index("desk")
    corrected = pd.Series([record.settings["balance"] for record in records], name="corrected for class sizes")
    print(f"Of {is_table.sum()} test tables, {(called_desk.mean(axis=0) > 0.5).sum()} are desks to most runs,", end=" ")
    print(f"and {(called_desk.mean(axis=0) < 0.1).sum()} to fewer than a tenth of them.")
    display((100 * pd.Series(called_desk.mean(axis=1)).groupby(corrected).mean()).round().to_frame("called desk, %"))
    if (results.folder / "proportions.csv").exists():
        display(results.table("proportions").set_index(["class", "split"]).loc[["desk", "table"]])

# %% [markdown]
# **What it shows.** Mostly the data's. The same tables fail whatever the grid or the network. The test
# split's tables are not like the training split's: they are narrower, as desks are.
# Validation shapes come from the training split, so choosing on them cannot reveal this. The rest may be
# the recipe's: there are twice as many tables as desks to train on, and correcting for that moves
# doubtful shapes towards desk. Runs without the correction, which differ in other ways too, err less.
#
# ## The search for the `best` recipe
#
# The candidates of notebook 02, by mean accuracy per class on validation data. None saw the test split here.

# %%
if (results.folder / "search.csv").exists():
    by_candidate = results.table("search").groupby("architecture", sort=False)
    candidates = by_candidate[["val_accuracy", "val_voted_accuracy", "val_loss"]].mean().round(3)
    candidates = candidates.assign(seeds=by_candidate.size()).rename_axis("candidate")
    results.write_table("candidates", candidates.reset_index())
    display(candidates)

# %% [markdown]
# ## How training went

# %%
LINES = {"dense 8³": (SKY, "--"), "8×4": (ORANGE, "-"), "dense 32³": (BLUE, "--"), "32×4": (VERMILION, "-")}


@styled
def learning_curves():
    figure = Picture(9.5, 3.6, note=f"{study.title}; mean of the sweep: {results.sweep_note}")
    titles = {"loss_curve": "training loss", "val_curve": "validation accuracy, mean per class (%)"}
    for axes, (field, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for name in accuracies.index:
            records = results.records(sweep[sweep.representation == name])
            curve = np.mean([getattr(record, field) for record in records], axis=0)
            colour, style = LINES[name]
            axes.plot(np.arange(len(curve)) + 1, curve, style, color=colour, label=name)
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    return figure


results.write_figure("learning_curves", learning_curves())

# %% [markdown]
# **What it shows.** All four fit the training shapes equally well. On validation data the finer coarse grid is
# ahead from the fourth epoch on, and the fine level adds little to either.
#
# ## Fig. 7: what the fine network writes into the grid
#
# The colour is η. Its sign and scale are whatever a run happens to learn, so each run has its own bar.

# %%
examples = results.examples(32, 4)
SELECTION_NAMES = {"random": "random", AS_PUBLISHED: "Grad-CAM"}


def run_note(record):
    return f"{study.title}; 32×4, {record.architecture}, seed 0, {record.epochs} epochs"


@styled
def figure_7(records):
    snapshots, shapes = snapshot_epochs(records[0].epochs), range(len(examples))[1 :: max(1, len(examples) // 3)]
    title = "Embeddings of the refined cells (grey: not refined)"
    figure = Picture(4.8 * len(records) + 0.6, 2.3 * len(shapes) + 1.2, title, run_note(records[0]))
    panels = figure.subplots(len(shapes), 2 * len(records), squeeze=False)
    for record, own in zip(records, np.hsplit(panels, len(records)), strict=True):
        name = SELECTION_NAMES[record.selection]
        found = [[record.embeddings[str(epoch)][shape] for epoch in snapshots] for shape in shapes]
        values = np.concatenate([embedding["eta"] for row in found for embedding in row])
        scale = ScalarMappable(Normalize(*np.percentile(values, [1, 99])), "plasma")
        for (row, column), axes in np.ndenumerate(own):
            colours = np.tile(to_rgb(GREY), (32**3, 1))
            colours[found[row][column]["cells"]] = scale.to_rgba(np.array(found[row][column]["eta"]))[:, :3]
            heading = "" if row else f"{name}, epoch {snapshots[column]}"
            show(axes, render(examples.voxels(shapes[row]), colours, "coarse"), heading)
        figure.colorbar(scale, ax=own, location="bottom", shrink=0.6, label=f"η, {name}")
    for axes, shape in zip(panels[:, 0], shapes, strict=True):
        axes.text(
            0, 0.5, classes[examples.labels[shape]], transform=axes.transAxes, rotation=90, ha="right", va="center"
        )
    return figure


if probed:
    display(results.write_figure("fig7", figure_7([probed[name] for name in SELECTION_NAMES if name in probed])))

# %% [markdown]
# **What it shows.** As in the paper, random selection scatters the refined cells, and Grad-CAM gathers
# them into zones. Here are the zones at the end of training, on the first test shape of several classes,
# and the accuracy that is left when cells are emptied.


# %%
@styled
def salient_zones(record):
    title = "Salient zones (orange), from above and from the opposite corner"
    figure = Picture(2 * len(examples), 4.9, title, run_note(record))
    for i, (above, below) in enumerate(figure.subplots(2, len(examples), squeeze=False).T):
        voxels, label = examples[i]
        colours = two_tone(np.isin(np.arange(32**3), record.embeddings[str(record.epochs)][i]["cells"]), VERMILION)
        show(above, render(voxels, colours), classes[label])
        show(below, render(voxels, colours, view=(-0.62, 1.0, -0.66)))
    return figure


if AS_PUBLISHED in probed:
    display(results.write_figure("salient_zones", salient_zones(probed[AS_PUBLISHED])))
    emptied = {
        "none": by_architecture(deleted),
        "the salient zones": without["salient"],
        "random zones": without["zones"],
        "scattered cells": without["scattered"],
    }
    display(pd.Series({name: mean(table).value for name, table in emptied.items()}).round(1).to_frame("accuracy"))
    if study.name == "featurenet":  # a cube's cells that are off the grid's faces belong to its feature
        shares = pd.Series(probed[AS_PUBLISHED].share_off_faces, name="share_on_the_feature").rename_axis("cells")
        results.write_table("salient_shares", shares.round(2).reset_index())
        display(shares.round(2).to_frame())

# %% [markdown]
# **What it shows.** The network does rely on its zones: emptying them costs more than emptying as many
# other cells.
#
# ## The method in pictures
#
# Table 1 is the paper's own comparison, as published.

# %%
table1 = pd.DataFrame(
    [
        ("VoxNet", "voxels", "structured", "no", "no"),
        ("PointNet++", "point cloud", "unstructured", "no", "no"),
        ("OctNet", "octree", "structured", "yes", "no"),
        ("MRCNN", "multi-level voxels", "structured, flexible", "yes", "yes"),
    ],
    columns=["method", "representation", "structure", "memory efficient", "multi-scale learning"],
).assign(source="published")
write_formats("table1", table1, table1, "Table 1 of Ghadai et al. (2021), as published.")
table1

# %% [markdown]
# [Notebook 01](01_voxelize.ipynb) and [notebook 02](02_train_sweeps.ipynb) show and explain the other
# figures. They are saved again here, from the few grids that the results folder keeps.

# %%
figures = {
    "fig1": voxel_figures.figure_1(),
    "fig2": voxel_figures.figure_2(results.examples(8, 4), results.examples(32, 1), study.title),
    "fig3": voxel_figures.figure_3(),
    "fig4": diagrams.figure_4(results.examples(8, 4).voxels(1), RECIPES["paper"]),
    "boundary_growth": voxel_figures.boundary_growth(scaling, study.title),
}
if AS_PUBLISHED in probed:
    figures["fig5"] = diagrams.figure_5(examples, probed[AS_PUBLISHED])
for name, figure in figures.items():
    print(name, repr(results.write_figure(name, figure)))
