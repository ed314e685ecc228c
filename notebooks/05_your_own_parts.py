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
device: str = "auto"  # or cpu, cuda, cuda:1
output_dir: str = "build/own-parts"  # the model goes here

# %%
import pandas as pd

import mrcnn
from mrcnn.outputs import write_dear_output
from mrcnn.shapes.files import find_shapes
from mrcnn_study.parameters import check_parameters, resolve

check_parameters(globals())
output = resolve(output_dir)
folder = resolve(data) if data else mrcnn.write_parts(output / "synthetic-parts", train=16, test=4)

# %% [markdown]
# ## Voxelize
#
# The files are voxelized once, and after that only those that change. Where the folders give no test
# split, a fifth of each class is held out, with identical shapes kept on one side.

# %%
parts = mrcnn.VoxelDataset.from_folder(folder, coarse=32, fine=4, up=up, skip_bad=skip_bad)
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

# %% tags=["nbval-ignore-output"]
test, files = parts.split("test"), find_shapes(folder)
predictions = model.predict([files[name] for name in test.names])
predictions = predictions.assign(path=test.names, truth=[test.classes[i] for i in test.labels])
predictions.sort_values("probability").head().round(2)  # the least certain

# %% tags=["nbval-ignore-output"]
accuracy = 100 * (predictions.label == predictions.truth).mean()
print(f"{accuracy:.0f} % of {len(test)} test parts")
assert data or epochs or accuracy > 90
pd.crosstab(predictions.truth, predictions.label)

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
# will name one of these ten classes whatever it is shown.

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
# ```
