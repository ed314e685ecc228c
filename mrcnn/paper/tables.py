"""Tables 1 and 2."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mrcnn.paper.intervals import Estimate, accuracy_draws, hits, seed_of
from mrcnn.paper.plan import REPRESENTATIONS, best_architectures, main_sweep
from mrcnn.paper.results import Results
from mrcnn.storage import write_text
from mrcnn.voxels.grid import representation

_TABLE_2 = "as listed in Table 2 of Ghadai et al. (2021)"
PUBLISHED = {
    "modelnet10": [
        ("MRCNN (Ghadai et al., 2021)", "multi-level voxels", 91.3, _TABLE_2),
        ("OctNet (Riegler et al., 2017)", "octree voxels", 91.0, f"{_TABLE_2}, read from a plot"),
        ("3D ShapeNets (Wu et al., 2015)", "voxels", 83.5, _TABLE_2),
        ("VoxNet (Maturana and Scherer, 2015)", "voxels", 92.0, _TABLE_2),
        ("Beam Search (Xu and Todorovic, 2016)", "voxels", 88.0, _TABLE_2),
        ("3DGAN (Wu et al., 2016)", "voxels", 91.0, _TABLE_2),
        ("binVoxNetPlus (Ma et al., 2018)", "voxels", 92.3, _TABLE_2),
        ("LightNet (Zhi et al., 2018)", "voxels", 93.9, _TABLE_2),
    ],
    "featurenet": [("FeatureNet (Zhang et al., 2018)", "dense 64³", 96.7, "on another split than ours")],
}
_COLUMNS = ["method", "representation", "accuracy", "std", "low", "high", "seeds", "source", "protocol"]


def table1() -> pd.DataFrame:
    """The paper's qualitative comparison, as published."""
    rows = [
        ("VoxNet", "voxels", "structured", "no", "no"),
        ("PointNet++", "point cloud", "unstructured", "no", "no"),
        ("OctNet", "octree", "structured", "yes", "no"),
        ("MRCNN", "multi-level voxels", "structured, flexible", "yes", "yes"),
    ]
    columns = ["method", "representation", "structure", "memory efficient", "multi-scale learning"]
    return pd.DataFrame(rows, columns=columns).assign(source="published")


def headline_runs(results: Results, name: str) -> pd.DataFrame:
    """The `paper` recipe's architecture that won on validation data: its refits, if there are any."""
    sweep = main_sweep(results.runs)
    winners = {representation(*where): winner for where, winner in best_architectures(sweep).items()}
    finals = results.runs.query("status == 'ok' and stage == 'final' and recipe == 'paper'")
    for runs in (finals, sweep):
        chosen = runs[(runs.representation == name) & (runs.architecture == winners.get(name))]
        if len(chosen):
            break
    return chosen


def table2(results: Results) -> pd.DataFrame:
    published = [
        {"method": method, "representation": grid, "accuracy": accuracy, "source": "published", "protocol": how}
        for method, grid, accuracy, how in PUBLISHED.get(results.study.name, [])
    ]
    table = pd.DataFrame([*published, *_measured_rows(results)], columns=_COLUMNS)
    return table.astype({"seeds": "Int64"}).round(2)


def _measured_rows(results: Results) -> Iterator[dict[str, Any]]:
    def row(method: str, runs: pd.DataFrame, correct: np.ndarray, how: str) -> dict[str, Any]:
        first, estimate = runs.iloc[0], Estimate.of(accuracy_draws(correct, seed_of(runs)))
        trained = "the training split" if first.stage == "final" else "85 % of the training split"
        return {
            "method": method,
            "representation": f"{first.representation} {first.kind}",
            "std": pd.Series(100 * correct.mean(1)).std(),
            **dict(zip(("accuracy", "low", "high"), estimate, strict=True)),
            "seeds": len(runs),
            "source": "measured",
            "protocol": f"{first.architecture}, {first.epochs} epochs on {trained}, {how}; {results.data_note}",
        }

    for grid in reversed(REPRESENTATIONS):
        if len(runs := headline_runs(results, representation(grid.coarse, grid.fine))):
            method = "MRCNN" if grid.fine > 1 else "Coarse CNN"
            yield row(f"{method}, paper recipe", runs, hits(results, runs), "one view")
    finals = results.runs.query("status == 'ok' and stage == 'final'")
    if len(runs := finals[finals.architecture == "voxnet"]):
        yield row("VoxNet retrained, paper recipe", runs, hits(results, runs), "one view")
    if len(runs := finals[finals.recipe == "shipped"]):
        yield row("MRCNN, pretrained model's recipe", runs, hits(results, runs), "one view")
    for fine, method in ((4, "MRCNN, best recipe"), (1, "Coarse CNN, best recipe")):
        if not len(runs := finals[(finals.recipe == "best") & (finals.fine == fine)]):
            continue
        records = results.records(runs)
        views = f"{records[0]['settings']['views']} views"
        yield row(method, runs, hits(results, runs), "one view")
        yield row(f"{method}, voting", runs, hits(results, runs, "voted_predictions"), views)
        if len(runs) > 1:
            together = np.sum([record["voted_per_mille"] for record in records], axis=0).argmax(1)
            yield row(f"{method}, ensemble", runs, together[None] == results.labels, f"all seeds together, {views}")


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Table 2 with its numbers joined into text, and without the long protocol column."""

    def text(values: pd.Series, pattern: str) -> pd.Series:
        return values.astype(float).map(lambda value: "" if pd.isna(value) else pattern.format(value))

    return pd.DataFrame(
        {
            "Method": table.method,
            "Representation": table.representation,
            "Accuracy %": text(table.accuracy, "{:.1f}") + text(table["std"], " ± {:.1f}"),
            "95 % interval": text(table.low, "{:.1f}") + text(table.high, " to {:.1f}"),
            "Seeds": text(table.seeds, "{:.0f}"),
            "Source": table.source,
        }
    )


def write_formats(results: Results, name: str, table: pd.DataFrame, shown: pd.DataFrame, caption: str) -> None:
    """`table` as CSV, and `shown` as Markdown and LaTeX."""
    results.write_table(name, table)
    markdown = shown.to_markdown(index=False, disable_numparse=True)
    write_text(results.study.results / f"{name}.md", f"{markdown}\n\n{caption}\n")
    escaped = caption.replace("%", r"\%").replace("_", r"\_")
    latex = shown.to_latex(index=False, escape=True, caption=escaped)
    for symbol, command in (("×", r"$\times$"), ("³", "$^3$"), ("±", r"$\pm$")):
        latex = latex.replace(symbol, command)
    write_text(results.study.results / f"{name}.tex", latex)


def write_tables(results: Results) -> pd.DataFrame:
    """Write both tables in every format, and return Table 2."""
    write_formats(results, "table1", table1(), table1(), "Table 1 of Ghadai et al. (2021), as published.")
    table = table2(results)
    caption = f"Measured rows: {results.data_note}; {results.sweep_note}. Mean ± deviation over seeds."
    protocols = table.protocol.str.partition("; ")[0]
    write_formats(results, "table2", table, readable(table).assign(Protocol=protocols), caption)
    return table
