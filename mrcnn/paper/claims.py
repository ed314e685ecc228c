"""The paper's claims, each judged by one rule.

A claim names the range of values that would bear it out. It holds when our whole 95 % interval lies
in that range, does not hold when none of it does, and is otherwise inconclusive.
"""

from collections.abc import Iterator
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrcnn.paper.intervals import Estimate, draws_by_architecture, resampling_weights
from mrcnn.paper.plan import DEFAULT_ARCHITECTURE, main_sweep
from mrcnn.paper.results import Results
from mrcnn.paper.tables import headline_runs

VERDICTS = ("holds", "does not hold", "inconclusive", "not testable", "not run")
NOT_RUN = Estimate(nan, nan, nan)
POSITIVE = (1e-9, inf)
SLACK = 1  # points by which an accuracy may fall short and still count as reproduced


class Claim(NamedTuple):
    text: str
    section: str
    paper: str
    ours: Estimate
    unit: str
    accepted: tuple[float, float] | None  # None where the claim cannot be tested


def verdict(ours: Estimate, accepted: tuple[float, float] | None) -> str:
    if accepted is None:
        return "not testable"
    if isnan(ours.value):
        return "not run"
    if accepted[0] <= ours.low and ours.high <= accepted[1]:
        return "holds"
    return "does not hold" if ours.high < accepted[0] or ours.low > accepted[1] else "inconclusive"


def claims_table(results: Results) -> pd.DataFrame:
    rows = []
    for claim in (*_accuracy_claims(results), *_selection_claims(results), *_cost_claims(results)):
        if claim.unit == "%" and results.study.name != "modelnet10" and "ModelNet40" not in claim.text:
            claim = claim._replace(accepted=None)  # an accuracy on ModelNet10 says nothing of other data
        rows.append(
            {"claim": claim.text, "section": claim.section, "paper": claim.paper}
            | dict(zip(("measured", "low", "high"), np.round(claim.ours, 2), strict=True))
            | {
                "unit": claim.unit,
                "accepted": _describe(claim.accepted),
                "verdict": verdict(claim.ours, claim.accepted),
            }
        )
    return pd.DataFrame(rows)


def _describe(accepted: tuple[float, float] | None) -> str:
    if accepted is None:
        return ""
    low, high = (f"{round(end, 3):g}" for end in accepted)
    return f"above {low}" if high == "inf" else f"below {high}" if low == "-inf" else f"from {low} to {high}"


def _mean(draws: pd.DataFrame) -> Estimate:
    """Over the architectures that have a value: a difference has one where both sides were run."""
    return Estimate.of(draws.mean(axis=1).astype(float))


def _accuracy_claims(results: Results) -> Iterator[Claim]:
    sweep = main_sweep(results.runs)
    names = ("dense 8³", "8×4", "dense 32³", "32×4")
    by_grid = [draws_by_architecture(results, sweep[sweep.representation == name]) for name in names]
    coarse, small, dense, large = by_grid
    best = {name: _mean(draws_by_architecture(results, headline_runs(results, name))) for name in names[2:]}

    yield Claim("MRCNN 32×4 reaches 91.3 % (best architecture)", "5", "91.3", best["32×4"], "%", (91.3 - SLACK, inf))
    yield Claim("MRCNN is above OctNet's published 91.0 %", "5", "91.3", best["32×4"], "%", (91.0, inf))
    yield Claim(
        "Dense 32³ reaches 92.1 % (best architecture)", "5", "92.1", best["dense 32³"], "%", (92.1 - SLACK, inf)
    )
    yield Claim("Dense 8³ averages 81 % over architectures", "5", "81", _mean(coarse), "%", (79, 83))
    worst = Estimate.of(coarse.min(axis=1))
    yield Claim("The worst architecture at 8³ has 55 % (theirs are lost)", "5", "55", worst, "%", None)
    for i in range(3):
        gain = _mean(by_grid[i + 1] - by_grid[i])
        yield Claim(f"{names[i + 1]} is above {names[i]} on average", "5", "above 0", gain, "points", POSITIVE)
    yield Claim("Dense 32³ gains 5.6 points over 8×4", "5", "5.6", _mean(dense - small), "points", (3.6, 7.6))

    both = coarse.columns.intersection(large.columns)
    narrowing = Estimate.of(coarse[both].std(axis=1) - large[both].std(axis=1))
    yield Claim("Spread over architectures falls from dense 8³ to 32×4", "5", "above 0", narrowing, "points", POSITIVE)
    gains = (small - coarse).dropna(axis=1)
    lift = Estimate.of(small[gains.columns].min(axis=1) - coarse[gains.columns].min(axis=1))
    lift = lift if gains.shape[1] > 1 else NOT_RUN
    yield Claim("8×4 lifts the worst architecture above its 8³ score", "5", "above 0", lift, "points", POSITIVE)
    extra = Estimate.of(gains.filter(like="avg").mean(axis=1) - gains.filter(like="max").mean(axis=1))
    yield Claim("Average pooling gains more from 8×4 than max pooling", "5", "above 0", extra, "points", POSITIVE)

    clouds = draws_by_architecture(results, results.runs.query("status == 'ok' and kind == 'points'"))
    cost = _mean(clouds - small.filter([DEFAULT_ARCHITECTURE]))
    yield Claim("It works on point clouds (8×4, less the meshes' score)", "5", "no number", cost, "points", (-3, inf))
    own = best["32×4"] if results.study.name == "modelnet40" else NOT_RUN
    yield Claim("It classifies ModelNet40 (we ask for 80 %)", "1", "no number", own, "%", (80, inf))


def _selection_claims(results: Results) -> Iterator[Claim]:
    runs = results.runs.query("status == 'ok' and stage == 'sweep' and kind == 'solid' and representation == '32×4'")
    salient, random, every = (
        draws_by_architecture(results, runs[runs.selection == name]) for name in ("gradcam", "random", "all")
    )
    yield Claim(
        "Grad-CAM selection is above random selection", "5", "0.24", _mean(salient - random), "points", POSITIVE
    )
    yield Claim(
        "All boundary voxels add about 0.2 over a random 40 %",
        "4.3",
        "0.2",
        _mean(every - random),
        "points",
        (-0.3, 0.7),
    )
    runs = runs[runs.selection == "gradcam"]
    probed = runs[np.array(["embeddings" in record for record in results.records(runs)], bool)]
    zones, found = (
        draws_by_architecture(results, probed, f"predictions_without_{name}") for name in ("zones", "salient")
    )
    text = "Deleting the salient zones costs more than deleting random zones"
    yield Claim(text, "5", "shown in pictures", _mean(zones - found), "points", POSITIVE)


def _cost_claims(results: Results) -> Iterator[Claim]:
    memory = results.table("memory")
    peak = memory[~memory.how.str.contains("extrapolated")].set_index(["coarse", "fine"]).peak_bytes

    def ratio(above: tuple[int, int], below: tuple[int, int]) -> Estimate:
        return Estimate(*[peak.get(above, nan) / peak.get(below, nan)] * 3)

    yield Claim(
        "Dense 32³ needs at least 300 % more memory than 8×4", "5", "4", ratio((32, 1), (8, 4)), "times", (4, inf)
    )
    for side in (8, 32):
        text = f"{side}×4 needs about the memory of dense {side}³"
        yield Claim(text, "6", "about 1", ratio((side, 4), (side, 1)), "times", (-inf, 1.5))
    gigabytes = Estimate(*[peak.get((64, 4), nan) / 1e9] * 3)
    yield Claim("64×4 reaches 256³ (it trains within a 16 GB device)", "2.1", "no number", gigabytes, "GB", (-inf, 16))

    shapes = results.table("scaling")
    weights = resampling_weights(len(shapes)) / len(shapes)
    milliseconds, exponent = (Estimate.of(weights @ shapes[name].to_numpy()) for name in ("milliseconds", "exponent"))
    yield Claim("A model is voxelized at 128³ in about 180 ms", "3", "180", milliseconds, "ms", (-inf, 180))
    yield Claim("Boundary voxels grow as n²", "3", "2", exponent, "exponent", (1.75, 2.25))
