"""How the boundary grows with the resolution, and how long a model takes (the paper's section 3)."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from mrcnn.benchmarks.voxelizing import sample_files, seconds
from mrcnn.provenance import current_commit, describe_cpu
from mrcnn.shapes.read import read_shape
from mrcnn.voxels.build import voxelize

SIDES = (16, 32, 64, 128, 256)


def measure_scaling(source: Path, count: int = 100) -> pd.DataFrame:
    """A row for each of a random sample of files, timed from the file to a solid 32×4 grid."""
    files, rows = sample_files(source, count), []
    voxelize(files[0])
    for file in files:
        shape = read_shape(file)
        cells = [len(voxelize(shape, side, 1, solid=False).fine_bits) for side in SIDES]
        rows.append(
            {"file": Path(str(file)).name, "triangles": len(shape.faces)}
            | {f"boundary_{side}": n for side, n in zip(SIDES, cells, strict=True)}
            | {"exponent": round(np.polyfit(np.log(SIDES), np.log(cells), 1)[0], 3)}
            | {"milliseconds": round(1000 * seconds(partial(voxelize, file)), 3)}
        )
    return pd.DataFrame(rows).assign(device=f"{describe_cpu()}, one thread", commit=current_commit())
