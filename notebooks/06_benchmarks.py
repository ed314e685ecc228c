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
# on ModelNet10 and writes `benchmarks.csv`. Run it with nothing else busy on the machine.

# %% tags=["parameters"]
profile: str = "quick"  # "quick": built-in synthetic parts; "paper": ModelNet10
data: str = ""  # a folder or zip of ModelNet10; empty downloads it
output_dir: str = ""  # where results/ goes; empty is under build/, and "." rewrites the reference
featurenet: str = ""  # a folder or zip of FeatureNet parts, to time as well
device: str = "auto"  # of the training benchmarks
step: str = ""  # folders or zips of STEP parts, with commas between, to time beside cascadio
tasks: str = "voxelize,cuda,formats,train,winograd,predict,similar"

# %%
import os
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
import torch
import trimesh
from joblib import cpu_count
from numba import config, cuda
from torch.nn import functional as F

import mrcnn
from mrcnn.device import CPU, choose_device, describe_device, mixed_precision
from mrcnn.errors import require_choice
from mrcnn.recipe import RECIPES
from mrcnn.shapes.files import find_shapes
from mrcnn.shapes.read import Shape, read_shape
from mrcnn.voxels.build import voxelize_many
from mrcnn.voxels.settings import GridSettings
from mrcnn.winograd import Winograd
from mrcnn_study.library import FASTENERS, write_families
from mrcnn_study.measuring import peak_bytes, sample_files, seconds, spread, training_peak
from mrcnn_study.parameters import check_parameters, resolve
from mrcnn_study.provenance import current_commit
from mrcnn_study.results import Results
from mrcnn_study.runs import MRCNN_32
from mrcnn_study.study import Study, split

pd.set_option("display.max_colwidth", None, "display.max_columns", None, "display.width", 250)
check_parameters(globals())
for task in split(tasks):
    require_choice("a task", task, ("voxelize", "cuda", "formats", "train", "winograd", "predict", "similar"))
study = Study(profile, data, output_dir=output_dir)
study

# %% [markdown]
# Every measurement becomes a row, with the data and the hardware that it was made on.

# %%
rows = []


def note(task, tool, value, unit, about, on=CPU):
    hardware = describe_device(on) + ("" if on.type == "cuda" else f", {cpu_count()} cores")
    rows.append((task, tool, float(f"{value:.4g}"), unit, hardware, about, current_commit()))


def noted(start=0):
    return pd.DataFrame(rows[start:], columns=["task", "tool", "value", "unit", "hardware", "data", "commit"])


# %% [markdown]
# ## Voxelizing, beside Open3D, VTK and trimesh
#
# Each tool gets the same mesh and the same grid. First we check that Open3D does the same job. The mesh
# is tilted for that, since Open3D leaves a face on a grid plane to rounding, where we have a rule.

# %% tags=["open3d"]
has_open3d = find_spec("open3d") is not None
if has_open3d:
    import open3d


def to_open3d(shape):
    vectors = open3d.utility
    mesh = open3d.geometry.TriangleMesh(vectors.Vector3dVector(shape.vertices), vectors.Vector3iVector(shape.faces))
    return mesh.remove_unreferenced_vertices()  # or they would stretch its grid


def open3d_surface(mesh, size):
    """Open3D's surface voxels on our grid."""
    low, high = mesh.get_min_bound(), mesh.get_max_bound()
    centre, side = (low + high) / 2, (high - low).max()
    grid = open3d.geometry.VoxelGrid
    return grid.create_from_triangle_mesh_within_bounds(mesh, side / size, centre - side / 2, centre + side / 2)


def differing_cells(shape, size):
    """Cells that only one of us and Open3D sets, in per cent of ours."""
    shape = Shape(shape.vertices @ trimesh.transformations.euler_matrix(0.1, 0.2, 0.3)[:3, :3], shape.faces)
    ours, theirs = mrcnn.voxelize(shape, size, 1, solid=False).to_dense(), np.zeros((size,) * 3, bool)
    cells = np.array([voxel.grid_index for voxel in open3d_surface(to_open3d(shape), size).get_voxels()])
    theirs[tuple(cells.clip(0, size - 1).T)] = True  # it puts the farthest vertex just outside
    return 100 * (ours != theirs).sum() / ours.sum()


def agreement(name, shapes):
    shares = [differing_cells(shape, 128) for shape in shapes]
    for measure, value in {"median": np.median(shares), "mean": np.mean(shares), "most": max(shares)}.items():
        note(f"{name} at 128³: cells that differ, {measure}", "Open3D", value, "%", f"{len(shapes)} meshes")


# %% [markdown]
# Then the time on one thread, from a mesh in memory to the finished structure. Open3D makes no solids, so
# there the peer is VTK's stencil, which is given a welded mesh and is not asked for an image. trimesh takes
# seconds a mesh, so it gets a short sample of its own.


# %%
def on_threads(count):
    """mrcnn shares a large mesh among as many threads as numba may use."""
    return mock.patch.object(config, "NUMBA_NUM_THREADS", count)


def vtk_solid(shape, size):
    import vtk
    from vtk.util import numpy_support

    welded, mesh, cells = trimesh.Trimesh(*shape), vtk.vtkPolyData(), vtk.vtkCellArray()
    mesh.SetPoints(vtk.vtkPoints(data=numpy_support.numpy_to_vtk(welded.vertices, deep=True)))
    cells.SetData(3, numpy_support.numpy_to_vtkIdTypeArray(welded.faces.ravel(), deep=True))
    mesh.SetPolys(cells)
    pitch = welded.extents.max() / size
    grid = {"output_origin": tuple(welded.bounds.mean(0) - pitch * (size - 1) / 2), "output_spacing": (pitch,) * 3}
    return lambda: vtk.vtkPolyDataToImageStencil(
        input_data=mesh, output_whole_extent=(0, size - 1) * 3, **grid
    ).Update()


@on_threads(1)
def in_memory(name, shapes, sizes, budget):
    """All tools stop at the mesh where `budget` seconds run out."""
    for shape in shapes:  # loads the kernels, some of which only a few meshes need
        mrcnn.voxelize(shape, 8, 4)
    for size in sizes:
        times = {}
        for shape in shapes:
            tools = {
                "mrcnn": partial(mrcnn.voxelize, shape, size // 4, 4, solid=False),
                "mrcnn, solid": partial(mrcnn.voxelize, shape, size // 4, 4),
            }
            if has_open3d:
                tools["Open3D"] = partial(open3d_surface, to_open3d(shape), size)
            if find_spec("vtk"):
                tools["VTK, solid"] = vtk_solid(shape, size)
            for tool, work in tools.items():
                times.setdefault(tool, []).append(seconds(work))
            if sum(map(sum, times.values())) > budget:
                break
        for tool, values in times.items():
            note(f"{name} to {size}³", tool, 1000 * np.mean(values), "ms", f"{len(values)} meshes")


def beside_trimesh(name, shapes, size):
    meshes = [trimesh.Trimesh(*shape) for shape in shapes]
    tools = {
        "mrcnn": lambda mesh: mrcnn.voxelize(mesh, size // 4, 4, solid=False),
        "trimesh": lambda mesh: mesh.voxelized(mesh.extents.max() / size, max_iter=20),
    }
    for tool, work in tools.items():
        mean = np.mean([seconds(partial(work, mesh)) for mesh in meshes])
        note(f"{name} to {size}³, short sample", tool, 1000 * mean, "ms", f"{len(meshes)} meshes")


# %% [markdown]
# The same from files, from a new process, and for the whole data set on all cores.


# %%
def in_new_process(task, statement, about):
    """Wall time with Python's start and the imports, and the most resident memory seen every 5 ms."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-c", f"import mrcnn; {statement}"])
    while process.poll() is None:
        with suppress(psutil.Error):  # it may just have ended
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0
    note(task, "mrcnn", time.perf_counter() - started, "s", about)
    note(f"{task}, peak RAM", "mrcnn", peak / 1e6, "MB", about)


@on_threads(1)
def from_files(name, files):
    tools = {"mrcnn": partial(mrcnn.voxelize, solid=False)}
    if has_open3d:
        tools["Open3D"] = lambda path: open3d_surface(open3d.io.read_triangle_mesh(str(path)), 128)
    with tempfile.TemporaryDirectory() as scratch:  # the files may be in a zip
        paths = [Path(scratch, f"{i}.{file.format}") for i, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file.read())
        for tool, work in tools.items():
            work(paths[0])
            mean = np.mean([seconds(partial(work, path)) for path in paths])
            note(f"{name} files to 128³", tool, 1000 * mean, "ms", f"{len(paths)} files")
        first = repr(str(paths[0]))
        in_new_process(f"{name}: first voxelization in a new process", f"mrcnn.voxelize({first})", "1 file")
        in_new_process(f"{name}: 256×4 solid in a new process", f"mrcnn.voxelize({first}, 256, 4)", "1 file")


def whole_data_set(name, root):
    with tempfile.TemporaryDirectory() as cache:
        program = f"mrcnn.VoxelDataset.from_folder({str(root)!r}, cache={cache!r}, progress=False)"
        about = f"{len(find_shapes(root)):,} files"
        in_new_process(f"{name}: all files to a stored 32×4 data set", program, about)
        size = sum(file.stat().st_size for file in Path(cache).iterdir())
        note(f"{name}: stored 32×4 data set", "mrcnn", size / 1e6, "MB", about)
        in_new_process(f"{name}: reopening it in a new process", program, about)


# %% [markdown]
# With numba-cuda and a GPU, `device="cuda"` is timed too, from meshes on the host to grids on the host.


# %%
def torus(triangles, seed=0):
    """A closed, tilted mesh of about so many triangles."""
    sections = round((triangles / 2) ** 0.5)
    mesh = trimesh.creation.torus(1, 0.4, sections, sections, process=False)
    return read_shape(mesh.apply_transform(trimesh.transformations.euler_matrix(seed + 0.4, 0.3, seed)))


def on_cuda(meshes=64, triangles=70_000):
    shapes = [torus(triangles, seed) for seed in range(meshes)]
    for solid, kind in ((False, "surface"), (True, "solid")):
        for on, tool in (("cuda", "CUDA"), ("cpu", "all CPU cores")):
            work = partial(voxelize_many, shapes, GridSettings(solid=solid), on, progress=False)
            median = np.median([seconds(lambda work=work: list(work())) for _ in range(7)])
            task = f"{triangles:,} triangles to a 128³ {kind}, batched"
            note(task, tool, 1000 * median / meshes, "ms", f"{meshes} tilted tori", torch.device("cuda"))


# %% tags=["nbval-ignore-output"]
if "voxelize" in split(tasks):
    count, sizes, budget = (10, (32, 128), 1) if study.is_quick else (100, (32, 128, 256, 1024), 20)
    sources = {study.title: study.source} | ({"FeatureNet": resolve(featurenet)} if featurenet else {})
    for name, source in sources.items():
        files = sample_files(source, count)
        shapes = [read_shape(file) for file in files]
        in_memory(name, shapes, sizes, budget)
        beside_trimesh(name, shapes[:3], 32 if study.is_quick else 128)
        from_files(name, files)
        if has_open3d:
            agreement(name, shapes)
    in_memory("12-triangle box", [read_shape(trimesh.creation.box((1, 0.7, 0.4)))], sizes, budget)
    if not study.is_quick:
        large = [torus(2_000_000, seed) for seed in (1, 2, 3)]
        in_memory("2 million triangles", large, sizes, budget)
    whole_data_set(study.title, study.source)
if "cuda" in split(tasks) and cuda.is_available():
    on_cuda()
noted()[["task", "tool", "value", "unit"]]

# %% [markdown]
# ## Every format
#
# One bumpy ball, saved in each mesh format, from the file to a 128³ surface on one thread.
# STEP is meshed by cascadio, so there we compare our whole call with cascadio's meshing alone, at 0.05 mm.

# %%
FORMATS = {
    "binary STL": ("stl", {}),
    "ASCII STL": ("stl", {"file_type": "stl_ascii"}),
    "OBJ": ("obj", {}),
    "OFF": ("off", {}),
    "binary PLY": ("ply", {}),
    "ASCII PLY": ("ply", {"encoding": "ascii"}),
    "GLB": ("glb", {}),
}
if find_spec("lxml") and find_spec("networkx"):  # trimesh writes it with these
    FORMATS["3MF"] = ("3mf", {})


def side_by_side(task, tools, about, repeats=5):
    """The median of a few turns each, after one to warm up."""
    times = np.array([[seconds(work) for work in tools.values()] for _ in range(repeats + 1)])[1:]
    for tool, median in zip(tools, np.median(times, axis=0), strict=True):
        note(task, tool, 1000 * median, "ms", about)


def read_for_open3d(path):
    """It has no reader for 3MF, so trimesh does that for it."""
    if not path.endswith(".3mf"):
        return open3d.io.read_triangle_mesh(path)
    mesh = trimesh.load_mesh(path, process=False)
    return to_open3d(Shape(np.array(mesh.vertices), np.array(mesh.faces, np.int32)))


@on_threads(1)
def in_every_format(subdivisions, repeats):
    ball = trimesh.creation.icosphere(subdivisions)
    ball.vertices *= 40 + 6 * np.sin(7 * ball.vertices[:, [1, 2, 0]])
    with tempfile.TemporaryDirectory() as scratch:
        for name, (ending, options) in FORMATS.items():
            path = f"{scratch}/ball.{ending}"
            ball.export(path, **options)
            tools = {"mrcnn": partial(mrcnn.voxelize, path, solid=False)}
            if has_open3d:
                tools["Open3D"] = lambda path=path: open3d_surface(read_for_open3d(path), 128)
            side_by_side(f"{name} to 128³", tools, f"{len(ball.faces):,} triangles", repeats)


def on_more_threads(shape):
    for kind in ("surface", "solid"):
        work = partial(mrcnn.voxelize, shape, solid=kind == "solid")
        tools = {"mrcnn, one thread": on_threads(1)(work), "mrcnn, all cores": work}
        side_by_side(f"2 million triangles to a 128³ {kind}", tools, "1 mesh, median of 25", repeats=25)


@on_threads(1)
def beside_cascadio(name, files):
    import cascadio

    tools = {
        "mrcnn": lambda: [mrcnn.voxelize(file) for file in files],
        "cascadio": lambda: [cascadio.load(file.read(), "step", 0.05) for file in files],
    }
    side_by_side(f"{name}: STEP to 128³, all files", tools, f"{len(files)} files", repeats=3)


# %% tags=["nbval-ignore-output"]
first_row = len(rows)
if "formats" in split(tasks):
    in_every_format(*((3, 1) if study.is_quick else (7, 5)))
    if not study.is_quick:
        on_more_threads(torus(2_000_000, seed=1))
    for folder in filter(None, step.split(",")):
        files = [file for file in sample_files(resolve(folder), 100) if file.format in ("step", "stp")]
        beside_cascadio(resolve(folder).stem, files)
noted(first_row)[["task", "tool", "value", "unit"]]

# %% [markdown]
# ## Training, beside dense grids and O-CNN
#
# Whole epochs of the `paper` recipe through `mrcnn.train`. The dense baselines run the same code, and so get every
# optimization that MRCNN gets.

# %%
processor = choose_device(device)
on_gpu, MIB = processor.type == "cuda", 2**20


def training_sample(coarse, fine, count, solid=True):
    """So many training shapes, evenly over the classes."""
    everything, files = study.voxels(MRCNN_32).split("train"), find_shapes(study.source)
    chosen = everything.subset(spread(len(everything), count))
    grids = list(
        voxelize_many([files[name] for name in chosen.names], GridSettings(coarse, fine, solid), progress=False)
    )
    return mrcnn.VoxelDataset.from_voxels(grids, [chosen.classes[label] for label in chosen.labels])


def epochs(tool, sample, selection="random", batch_size=64):
    """The median epoch after the first, which holds the warm-up and Grad-CAM's pretraining."""
    recipe = RECIPES["paper"].with_settings(selection=selection, mirror=False, batch_size=min(batch_size, len(sample)))
    model = mrcnn.train(sample, 6 if on_gpu else 2, recipe=recipe, device=str(processor), progress=False)
    median = np.median([row["seconds"] for row in model.history[1:]])
    peak, resident = training_peak(sample, recipe, processor)
    about = f"{len(sample):,} shapes, batch {recipe.batch_size}"
    note("training", tool, len(sample) / median, "shapes/s", about, processor)
    note("training, peak memory", tool, peak / MIB, "MiB", about, processor)
    note("training, resident data", tool, resident / MIB, "MiB", about, processor)


# %% [markdown]
# O-CNN is `ocnn`'s LeNet. It is given ready-made octrees of the same surface cells, and we report the
# fastest of its settings.


# %%
def octree_batches(ocnn, surfaces, batch_size):
    for start in range(0, len(surfaces) - batch_size + 1, batch_size):
        octrees = []
        for i in range(start, start + batch_size):
            cells = torch.as_tensor(surfaces.voxels(i).to_dense(), device=processor).nonzero()
            octrees.append(ocnn.octree.Octree(7, 2, device=processor))
            octrees[-1].build_octree(ocnn.octree.Points((cells + 0.5) / 64 - 1))
        octree = ocnn.octree.Octree.init_like(octrees[0]).merge_octrees(octrees)
        octree.construct_all_neigh()
        yield octree, torch.as_tensor(surfaces.labels[start : start + batch_size], device=processor)


def octree_epoch(batches, network, optimizer, half_precision):
    for octree, labels in batches:
        features = octree.get_input_feature("P", network.nempty)
        with mixed_precision(processor if half_precision else CPU, half_precision):
            loss = F.cross_entropy(network(features, octree, 7), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()  # waits for a GPU


def octree_cnn(surfaces, batch_size=64):
    os.environ.setdefault("OCNN_DISABLE_TRITON", "1")
    import ocnn

    batches, trials = list(octree_batches(ocnn, surfaces, batch_size)), []
    for nempty in (True, False):
        for half in (False, True):
            network = ocnn.models.LeNet(3, len(surfaces.classes), 5, nempty).to(processor)
            epoch = partial(octree_epoch, batches, network, torch.optim.AdamW(network.parameters(), fused=True), half)
            try:
                peak = peak_bytes(epoch, processor)
            except RuntimeError:  # not every setting runs on every device
                continue
            trials.append((seconds(epoch), peak, f"nempty={nempty}, {'bf16' if half else 'fp32'}"))
    fastest, peak, setting = min(trials)
    count = len(batches) * batch_size
    about = f"{count} shapes, batch {batch_size}, {setting}, fastest of {len(trials)} settings"
    note("training", "O-CNN depth 7", count / fastest, "shapes/s", about, processor)
    note("training, peak memory", "O-CNN depth 7", peak / MIB, "MiB", about, processor)


# %% [markdown]
# A CPU without bfloat16 trains on large sets with Winograd's convolution. Here is one step of each 32×4 coarse network
# in float32, with it and without.


# %%
def coarse_steps(architecture, batch_size):
    network = mrcnn.MRCNN(32, 4, 10, RECIPES["paper"].with_settings(architecture=architecture).architecture).coarse
    grids = torch.rand(batch_size, 1, 32, 32, 32, requires_grad=True)

    def step(context):
        with context():
            network(grids).sum().backward()

    tools = {"torch's convolution": partial(step, nullcontext), "Winograd's": partial(step, Winograd)}
    side_by_side(f"{architecture}: a step of the coarse network", tools, f"batch {batch_size}, float32", repeats=3)


# %% tags=["nbval-ignore-output"]
first_row = len(rows)
for architecture in ("base-max", "wide-avg") if "winograd" in split(tasks) else ():
    coarse_steps(architecture, 2 if study.is_quick else 64)
if "train" in split(tasks):
    count = 64 if study.is_quick else len(study.voxels(MRCNN_32).split("train"))
    two_level = training_sample(32, 4, count)
    epochs("dense 32³", training_sample(32, 1, count))
    epochs("MRCNN 32×4, random", two_level)
    epochs("MRCNN 32×4, Grad-CAM of the stored grid", two_level, "gradcam")
    epochs("MRCNN 32×4, Grad-CAM of the refined grid", two_level, "gradcam-refined")
    if not study.is_quick:
        epochs("MRCNN 32×4, a tenth of the shapes", two_level.subset(spread(count, 64 * max(1, round(count / 640)))))
        few = 256 if on_gpu else 64  # these are slow enough that a few batches give their rate
        epochs("MRCNN 64×4, batch 32", training_sample(64, 4, few), batch_size=32)
        epochs("dense 128³", training_sample(128, 1, few))
        if find_spec("ocnn"):
            octree_cnn(training_sample(32, 4, few, solid=False))
noted(first_row)[["task", "tool", "value", "unit"]]

# %% [markdown]
# ## A library of parts
#
# `predict` from files to its table, and `similar` in a large library, of which only the first query reads the files.
# The parts are generated fasteners. How well the model has learnt them hardly changes its speed, so it trains briefly.


# %%
def predicting(folder):
    data = mrcnn.VoxelDataset.from_folder(folder, cache=study.cache / "voxels", progress=False)
    models = {"pretrained": mrcnn.pretrained(), "default recipe": mrcnn.train(data, 1, device="cpu", progress=False)}
    for tool, model in models.items():
        times = [seconds(partial(model.predict, folder, progress=False)) for _ in range(2 if study.is_quick else 6)]
        note("predict", tool, len(data) / np.median(times[1:]), "files/s", f"{len(data)} fasteners")


def searching(folder, copies):
    files = [file.path for file in find_shapes(folder).values()]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for copy in range(copies):
            Path(scratch, "library", str(copy)).mkdir(parents=True)
            for number, file in enumerate(files):
                Path(scratch, "library", str(copy), f"{number}{file.suffix}").hardlink_to(file)
        query = partial(mrcnn.similar, files[0], Path(scratch, "library"), cache=scratch, progress=False)
        first, *later = [seconds(query) for _ in range(6)]
    about = f"{copies * len(files):,} files, {copies} of each fastener"
    note("similar, first query", "mrcnn", first, "s", about)
    note("similar, later queries", "mrcnn", np.median(later), "s", about)


# %% tags=["nbval-ignore-output"]
first_row = len(rows)
fasteners = write_families(study.cache / "timed-fasteners", FASTENERS, *((4, 1) if study.is_quick else (20, 80)))
if "predict" in split(tasks):
    predicting(fasteners)
if "similar" in split(tasks):
    searching(fasteners, 2 if study.is_quick else 100)
noted(first_row)[["task", "tool", "value", "unit"]]

# %% [markdown]
# ## Keeping the rows
#
# New rows replace earlier ones of the same task, tool and kind of processor. So a run on a laptop keeps
# the GPU's rows. [docs/benchmarks.md](../docs/benchmarks.md) presents the committed ones.

# %%
results, table = Results(study), noted()
assert (table.query("unit != '%'").value > 0).all()
if (study.results / "benchmarks.csv").exists():
    table = pd.concat([results.table("benchmarks"), table], ignore_index=True)
is_outdated = table.assign(kind=table.hardware.str[:3]).duplicated(["task", "tool", "kind"], keep="last")
results.write_table("benchmarks", table[~is_outdated])
