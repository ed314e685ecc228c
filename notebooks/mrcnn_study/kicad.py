"""KiCad's 3D models (CC-BY-SA 4.0) as a labelled library: a sample of each of its libraries, split by series."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import trimesh
from joblib import Parallel, delayed
from scipy.spatial import KDTree
from trimesh.exchange.ply import export_ply

from mrcnn.errors import InputError
from mrcnn.shapes.read import read_shape
from mrcnn.storage import write_bytes
from mrcnn.voxels.groups import connected

LEAST_PARTS, MOST_PARTS = 20, 40  # of a library
LEFT_OUT = 8  # libraries
HELD_SHARE = 0.25
TWINS_WITHIN = 0.01  # of each side and the volume


def series_of(name: str) -> str:
    """A name less its numbers and what only its footprint has. A connector's count of rows stays."""
    rows = re.search(r"_(\d)x\d\d(?=[_-]|$)", name)
    words = re.findall("[A-Za-z]+", re.sub("_Pin1(Left|Right)|_MountHole", "", name))
    return " ".join(words + ([rows[1]] if rows else []))


def write_sample(source: Path, cache: Path) -> pd.DataFrame:
    """A row for each part. It is meshed once, into known/<library>/<train,val,test>/ or left-out/ in `cache`."""
    parts = _sample(source)
    meshes = [cache / "meshes" / part.library / f"{part.step.stem}.ply" for part in parts.itertuples()]
    measures = Parallel(-1)(delayed(_meshed)(step, mesh) for step, mesh in zip(parts.step, meshes, strict=True))
    parts[["x", "y", "z", "volume"]], parts["mesh"] = measures, meshes
    parts = parts.dropna().reset_index(drop=True)

    # Some names differ only by a colour or a rating. Twins by their measures join their series into one.
    by_name = parts.groupby(["library", parts.step.map(lambda path: series_of(path.stem))]).ngroup().to_numpy()
    measures = np.log(parts[["x", "y", "z", "volume"]].clip(lower=1e-3))
    pairs = KDTree(measures).query_pairs(TWINS_WITHIN, np.inf, output_type="ndarray")
    twins = pairs[np.equal(*parts.library.to_numpy()[pairs.T])]
    parts["series"] = connected(by_name[twins], len(parts))[by_name]

    rng = np.random.default_rng(0)
    left_out = rng.choice(parts.library.unique(), LEFT_OUT, replace=False)
    parts["split"] = np.where(parts.library.isin(left_out), "left-out", "train")
    for split in ("test", "val"):
        for _, library in parts[parts.split == "train"].groupby("library"):
            parts.loc[parts.series.isin(_some_series(library.series, rng)), "split"] = split
    parts["path"] = [
        cache / ("left-out" if part.split == "left-out" else "known") / part.library / part.split / part.mesh.name
        for part in parts.itertuples()
    ]
    for stale in set(cache.glob("known/*/*/*")) - set(parts.path):  # of another sample or split
        stale.unlink()
    for part in parts[~parts.path.map(Path.exists)].itertuples():
        write_bytes(part.path, part.mesh.read_bytes())
    return parts.drop(columns="mesh")


def _sample(source: Path) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    for folder in sorted(source.rglob("*.3dshapes")):
        if len(files := sorted(folder.glob("*.step"))) >= LEAST_PARTS:
            rows += [(folder.stem, files[i]) for i in sorted(rng.permutation(len(files))[:MOST_PARTS])]
    if not rows:
        raise InputError(f"{source}: holds no <library>.3dshapes folder with {LEAST_PARTS} or more STEP files")
    return pd.DataFrame(rows, columns=["library", "step"])


def _meshed(step: Path, target: Path) -> list[float]:
    """The sides of the part's box and its volume, or NaN if it cannot be read."""
    try:
        if not target.exists():
            write_bytes(target, export_ply(trimesh.Trimesh(*read_shape(step), process=False)))
    except InputError:
        return [np.nan] * 4
    mesh = trimesh.Trimesh(*read_shape(target), process=False)
    return [*mesh.extents, abs(mesh.volume)]


def _some_series(series: pd.Series, rng: np.random.Generator) -> list[int]:
    """Whole series with about a quarter of the parts, and never more than half. A library of one series gives none."""
    sizes, chosen = series.value_counts().sort_index(), list[int]()
    for each in rng.permutation(sizes.index):
        if sizes[chosen].sum() < HELD_SHARE * len(series) and sizes[[*chosen, each]].sum() <= len(series) / 2:
            chosen.append(each)
    return chosen
