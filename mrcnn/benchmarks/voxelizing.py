"""The voxelizer beside Open3D and trimesh, on the same meshes in the same run."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from mrcnn.benchmarks import Row
from mrcnn.shapes.files import ShapeFile, find_shapes
from mrcnn.shapes.read import Shape, read_shape
from mrcnn.voxels.build import GridSettings, voxelize, voxelize_many
from mrcnn.voxels.lattice import place

SAMPLE_SEED = 2027


def sample_files(root: Path, count: int) -> list[ShapeFile]:
    """Random files, from the test split if there is one: the kernels were profiled on training files."""
    files = find_shapes(root)
    pool = [file for name, file in files.items() if "test/" in name] or list(files.values())
    return [pool[i] for i in np.random.default_rng(SAMPLE_SEED).permutation(len(pool))[:count]]


def torus(triangles: int, seed: int = 0) -> Shape:
    """A closed, tilted mesh of about so many triangles."""
    sections = round((triangles / 2) ** 0.5)
    mesh = trimesh.creation.torus(1, 0.4, sections, sections, process=False)
    return read_shape(mesh.apply_transform(trimesh.transformations.euler_matrix(seed + 0.4, 0.3, seed)))


def seconds(work: Callable[[], object]) -> float:
    """One call, or the mean of several if it is too quick to time alone."""
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < 0.005:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


def open3d_surface(mesh: Any, size: int) -> Any:
    """Open3D's surface voxels on our grid."""
    import open3d

    low, high = mesh.get_min_bound(), mesh.get_max_bound()
    centre, side = (low + high) / 2, (high - low).max()
    grid = open3d.geometry.VoxelGrid
    return grid.create_from_triangle_mesh_within_bounds(mesh, side / size, centre - side / 2, centre + side / 2)


def to_open3d(shape: Shape) -> Any:
    import open3d

    vectors = open3d.utility
    mesh = open3d.geometry.TriangleMesh(vectors.Vector3dVector(shape.vertices), vectors.Vector3iVector(shape.faces))
    return mesh.remove_unreferenced_vertices()  # or they would stretch its grid


def differing_cells(shape: Shape, size: int) -> float:
    """Cells that only one of us and Open3D sets, in per cent of ours.

    The mesh is tilted first. Open3D leaves a face on a grid plane to rounding, where we have a rule.
    """
    shape = Shape(shape.vertices @ trimesh.transformations.euler_matrix(0.1, 0.2, 0.3)[:3, :3], shape.faces)
    ours, theirs = voxelize(shape, size, 1, solid=False).to_dense(), np.zeros((size,) * 3, bool)
    cells = np.array([voxel.grid_index for voxel in open3d_surface(to_open3d(shape), size).get_voxels()])
    theirs[tuple(cells.clip(0, size - 1).T)] = True  # it puts the farthest vertex just outside
    return float(100 * (ours != theirs).sum() / ours.sum())


def agreement(name: str, shapes: Sequence[Shape], size: int = 128) -> Iterator[Row]:
    if find_spec("open3d"):
        shares, task = np.array([differing_cells(shape, size) for shape in shapes]), f"{name} at {size}³"
        for measure, value in (("median", np.median(shares)), ("mean", shares.mean()), ("most", shares.max())):
            yield f"{task}: cells that differ, {measure}", "Open3D", float(value), "%", f"{len(shapes)} meshes"


def in_memory(name: str, shapes: Sequence[Shape], sizes: Sequence[int], budget: float) -> Iterator[Row]:
    """Mean time a mesh on one thread. All tools stop at the mesh where `budget` seconds run out."""
    for shape in shapes:  # loads the kernels, some of which only a few meshes need
        voxelize(shape, 8, 4)
    for size in sizes:
        times: dict[str, list[float]] = {}
        for shape in shapes:
            tools = {
                "mrcnn": partial(voxelize, shape, size // 4, 4, solid=False),
                "mrcnn, solid": partial(voxelize, shape, size // 4, 4),
            }
            if find_spec("open3d"):
                tools["Open3D"] = partial(open3d_surface, to_open3d(shape), size)
            for tool, work in tools.items():
                times.setdefault(tool, []).append(seconds(work))
            if sum(map(sum, times.values())) > budget:
                break
        for tool, values in times.items():
            yield f"{name} to {size}³", tool, 1000 * float(np.mean(values)), "ms", f"{len(values)} meshes"


def beside_trimesh(name: str, shapes: Sequence[Shape], size: int) -> Iterator[Row]:
    """Apart from the rest, since trimesh takes seconds a mesh and so gets few."""
    meshes = [trimesh.Trimesh(*shape) for shape in shapes]
    tools: dict[str, Callable[[Any], object]] = {
        "mrcnn": lambda mesh: voxelize(mesh, size // 4, 4, solid=False),
        "trimesh": lambda mesh: mesh.voxelized(mesh.extents.max() / size, max_iter=20),
    }
    for tool, work in tools.items():
        mean = np.mean([seconds(partial(work, mesh)) for mesh in meshes])
        yield f"{name} to {size}³, short sample", tool, 1000 * float(mean), "ms", f"{len(meshes)} meshes"


def from_files(name: str, files: Sequence[ShapeFile]) -> Iterator[Row]:
    tools: dict[str, Callable[[Path], object]] = {"mrcnn": partial(voxelize, solid=False)}
    if find_spec("open3d"):
        import open3d

        tools["Open3D"] = lambda path: open3d_surface(open3d.io.read_triangle_mesh(str(path)), 128)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{i}.{file.format}") for i, file in enumerate(files)]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file.read())
        for tool, work in tools.items():
            work(paths[0])
            mean = np.mean([seconds(partial(work, path)) for path in paths])
            yield f"{name} files to 128³", tool, 1000 * float(mean), "ms", f"{len(paths)} files"
        program = f"mrcnn.voxelize({str(paths[0])!r}"
        yield from _new_process(f"{name}: first voxelization in a new process", f"{program})", "1 file")
        yield from _new_process(f"{name}: 256×4 solid in a new process", f"{program}, 256, 4)", "1 file")


def whole_data_set(name: str, root: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        program = f"mrcnn.VoxelDataset.from_folder({str(root)!r}, cache={cache!r}, progress=False)"
        about = f"{len(find_shapes(root)):,} files"
        yield from _new_process(f"{name}: all files to a stored 32×4 data set", program, about)
        size = sum(file.stat().st_size for file in Path(cache).iterdir())
        yield f"{name}: stored 32×4 data set", "mrcnn", size / 1e6, "MB", about
        yield from _new_process(f"{name}: reopening it in a new process", program, about)


def _new_process(task: str, statement: str, about: str) -> Iterator[Row]:
    """Wall time with Python's start and the imports, and peak resident memory (from Linux's /proc)."""
    program = f"import mrcnn; {statement}; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    started = time.perf_counter()
    kibibytes = int(subprocess.check_output([sys.executable, "-c", program]))
    yield task, "mrcnn", time.perf_counter() - started, "s", about
    yield f"{task}, peak RAM", "mrcnn", kibibytes * 1024 / 1e6, "MB", about


def on_cuda(meshes: int = 64, triangles: int = 70_000, size: int = 128) -> Iterator[Row]:
    from numba import cuda

    from mrcnn.voxels.cuda import join, launch

    shapes = [torus(triangles, seed) for seed in range(meshes)]
    placed = [place(shape, size) for shape in shapes]
    joined, settings = join(placed), GridSettings(size // 4, 4, solid=False)
    points, faces = map(cuda.to_device, joined)
    kernels = partial(launch, points, faces, meshes, size, placed[0].shift)
    stages: dict[str, Callable[[], object]] = {
        "CUDA kernels": kernels,
        "CUDA upload": lambda: [cuda.to_device(array) for array in joined],
        "CUDA download": kernels().copy_to_host,
        "CUDA, meshes to Voxels": lambda: list(voxelize_many(shapes, settings, "cuda", progress=False)),
        "all CPU cores, meshes to Voxels": lambda: list(voxelize_many(shapes, settings, "cpu", progress=False)),
    }
    for tool, work in stages.items():
        times = [seconds(lambda: (work(), cuda.synchronize())) for _ in range(7)]  # noqa: B023
        about = f"{meshes} tilted tori"
        yield (
            f"{triangles:,} triangles to {size}³, batched",
            tool,
            1000 * float(np.median(times)) / meshes,
            "ms",
            about,
        )
