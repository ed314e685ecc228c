"""The project's speed targets, each computed from rows of benchmarks.csv."""

import pandas as pd

_MRCNN, _DENSE, _OCNN = "MRCNN 32×4, random", "dense 32³", "O-CNN depth 7"
_TENTH, _MEMORY = "MRCNN 32×4, a tenth of the shapes", "training, peak memory"
_STORE = "ModelNet10: all files to a stored 32×4 data set"

# What is measured; the task; the tool, or two whose ratio it is; and a bound for the CPU and the GPU.
TARGETS = (
    ("mesh to 128³ surface, times Open3D's speed", "ModelNet10 to 128³", ("Open3D", "mrcnn"), "≥ 20", ""),
    ("OFF file to 128³, times Open3D's speed", "ModelNet10 files to 128³", ("Open3D", "mrcnn"), "≥ 10", ""),
    ("solid, times the surface's time", "ModelNet10 to 128³", ("mrcnn, solid", "mrcnn"), "≤ 2", ""),
    ("all of ModelNet10 to a store, s", _STORE, ("mrcnn",), "≤ 25", ""),
    ("its peak RAM, MB", f"{_STORE}, peak RAM", ("mrcnn",), "≤ 1000", ""),
    ("the store, MB", "ModelNet10: stored 32×4 data set", ("mrcnn",), "≤ 40", ""),
    ("first voxelization in a process, s", "ModelNet10: first voxelization in a new process", ("mrcnn",), "≤ 1.5", ""),
    ("256×4 solid, peak RAM, MB", "ModelNet10: 256×4 solid in a new process, peak RAM", ("mrcnn",), "≤ 1000", ""),
    ("CUDA kernels, ms a mesh", "70,000 triangles to 128³, batched", ("CUDA kernels",), "", "≤ 0.1"),
    ("32×4 epoch, times dense 32³'s", "training", (_DENSE, _MRCNN), "≤ 1.5", "≤ 1.5"),
    ("32×4 memory, times dense 32³'s", _MEMORY, (_MRCNN, _DENSE), "≤ 1.5", "≤ 1.5"),
    ("32×4, times dense 128³'s speed", "training", (_MRCNN, "dense 128³"), "≥ 50", "≥ 50"),
    ("dense 128³ memory, times 32×4's", _MEMORY, ("dense 128³", _MRCNN), "", "≥ 40"),
    ("32×4, times O-CNN's speed", "training", (_MRCNN, _OCNN), "≥ 10", "≥ 25"),
    ("O-CNN memory, times 32×4's", _MEMORY, (_OCNN, _MRCNN), "", "≥ 4"),
    ("Grad-CAM epoch, times random's", "training", (_MRCNN, "MRCNN 32×4, Grad-CAM"), "≤ 1.5", "≤ 1.5"),
    ("64×4 at batch 32, MiB", _MEMORY, ("MRCNN 64×4, batch 32",), "≤ 3815", "≤ 3815"),
    ("ten times the shapes, time a shape", "training", (_TENTH, _MRCNN), "≤ 1.1", "≤ 1.1"),
    ("ten times the shapes, step memory", _MEMORY, (_MRCNN, _TENTH), "≤ 1.1", "≤ 1.1"),
)


def targets_table(benchmarks: pd.DataFrame) -> pd.DataFrame:
    values = {(row.task, row.tool, row.hardware[:3]): row.value for row in benchmarks.itertuples()}
    rows = []
    for what, task, tools, *bounds in TARGETS:
        for processor, bound in zip(("CPU", "GPU"), bounds, strict=True):
            if not bound:
                continue
            found = [values.get((task, tool, processor), float("nan")) for tool in tools]
            value, limit = found[0] / found[1] if len(found) == 2 else found[0], float(bound[2:])
            is_met = value >= limit if bound[0] == "≥" else value <= limit
            status = "not measured" if pd.isna(value) else "met" if is_met else "missed"
            rows.append((what, processor, bound, "" if pd.isna(value) else f"{value:.3g}", status))
    return pd.DataFrame(rows, columns=["what", "on", "target", "measured", "status"])
