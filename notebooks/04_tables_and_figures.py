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
# **Unlike the others, it opens on the `paper` profile**, so what you see are the committed results on
# the real ModelNet10. Set `profile` to `"quick"` for what notebooks 01 to 03 make by default, or
# `dataset` to `"featurenet"` for the machining features.

# %% tags=["parameters"]
profile: str = "paper"  # "quick": built-in synthetic parts; "paper": the full study
data: str = ""  # a folder or zip of meshes; empty downloads the data set
dataset: str = ""  # modelnet10 (the default), modelnet40, or a name for your own data
output_dir: str = ""  # where results/ and figures/ go; empty leaves it to the profile
epochs: int = 0  # these four override the profile, and make the run a trial in build/trial/
seeds: int = 0
architectures: str = ""  # such as "base-max,wide-avg"
parts: str = ""  # of sweep, ablation, controls, finals, best, search

# %%
import pandas as pd

from mrcnn.paper import tables
from mrcnn.paper.claims import VERDICTS, claims_table
from mrcnn.paper.exhibits import Exhibits
from mrcnn.paper.results import Results
from mrcnn.paper.study import Study

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
study = Study.from_notebook(globals())
results = Results(study)
exhibits = Exhibits(results)
print(study, results.data_note, results.sweep_note, sep="\n")

# %% [markdown]
# ## Table 2
#
# Published rows are the paper's. Ours are recomputed here from each run's prediction for each test
# shape, as the mean ± deviation over seeds. The interval resamples both the test shapes and the seeds.
#
# The `paper` recipe is the method as published, with the architecture that won on validation data. The
# `best` recipe is anything that is still an MRCNN, and the dense baseline gets the same.

# %%
tables.readable(tables.write_tables(results))

# %% [markdown]
# ## Fig. 6: accuracy and memory
#
# Each marker is one architecture, averaged over its seeds. Both panels are also saved on their own.

# %%
exhibits.fig6a(), exhibits.fig6b()
exhibits.fig6()

# %% [markdown]
# ## The claims
#
# Each claim has a range of values that would bear it out, fixed before the runs. It **holds** if our
# whole 95 % interval lies in that range, **does not hold** if none of it does, and is otherwise
# **inconclusive**. Differences are paired by test shape and by architecture. The paper's values are for
# ModelNet10; on other data its accuracies are not testable, and the rest is judged as it stands.

# %%
claims = claims_table(results)
results.write_table("claims", claims)
claims.drop(columns="section").astype(object).fillna("")

# %%
claims.verdict.value_counts().reindex(VERDICTS, fill_value=0).to_frame()

# %% [markdown]
# ## Where the errors are, and how training went

# %%
exhibits.confusion_matrix()

# %%
exhibits.learning_curves()

# %% [markdown]
# ## Fig. 7: what the fine network writes into the grid
#
# Random selection scatters the refined cells, and Grad-CAM gathers them into zones. The colour is η. Its
# sign and scale are whatever a run happens to learn, so each run has its own colour bar.

# %%
exhibits.fig7()

# %% [markdown]
# The zones at the end of training, on the first test shape of several classes:

# %%
exhibits.salient_zones()

# %% [markdown]
# ## The method in pictures
#
# Table 1 is the paper's own comparison. Figs. 1 to 5 are explained in
# [notebook 01](01_voxelize.ipynb) and [notebook 02](02_train_sweeps.ipynb), and redrawn here from the
# few grids that the results folder keeps.

# %%
tables.table1()

# %%
exhibits.fig1()

# %%
exhibits.fig2()

# %%
exhibits.fig3()

# %%
exhibits.fig4()

# %%
exhibits.fig5()

# %%
exhibits.boundary_growth()
