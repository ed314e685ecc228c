import functools
import hashlib
import http.server
import shutil
import threading
from dataclasses import replace
from math import inf, nan
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cells import run_cells

import mrcnn
from mrcnn_study import downloads, modelnet
from mrcnn_study.intervals import Estimate, accuracy_draws
from mrcnn_study.records import Record, best_architectures
from mrcnn_study.results import Results
from mrcnn_study.runs import grid
from mrcnn_study.study import Study

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The folder that a loopback server offers as ModelNet's home."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name, (_, checksum) in downloads.ZIPS.items():
            monkeypatch.setitem(downloads.ZIPS, name, (f"http://127.0.0.1:{running.server_port}/{name}.zip", checksum))
        yield folder
        running.shutdown()


def small_modelnet40(folder):
    for i, name in enumerate(modelnet.OFFICIAL_COUNTS["modelnet40"]):
        for split in ("train", "test"):
            (path := folder / "ModelNet40" / name / split / f"{name}.off").parent.mkdir(parents=True)
            path.write_text(f"OFF3 1 0\n0 0 0\n40 0 0\n0 {i + 1} 9\n3 0 1 2\n")
    return folder


def test_modelnet40_is_downloaded_once_and_counted(server, tmp_path):
    shutil.make_archive(server / "modelnet40", "zip", small_modelnet40(tmp_path / "files"))
    with pytest.raises(mrcnn.InputError, match="published checksum"):
        downloads.download("modelnet40")
    checksum = hashlib.sha256((server / "modelnet40.zip").read_bytes()).hexdigest()
    downloads.ZIPS["modelnet40"] = (downloads.ZIPS["modelnet40"][0], checksum)  # the fixture puts it back
    results = Results(study := Study("paper", dataset="modelnet40"))
    results.write_data([study.voxels(grid(8, 4))])
    assert results.counts.sum().tolist() == [40, 40, 9843 - 40, 2468 - 40]
    assert "2428 of the official ones absent" in results.data_note
    (server / "modelnet40.zip").unlink()
    assert Study("paper", dataset="modelnet40").source == study.source


@pytest.mark.parametrize("page", [None, "<html>We have moved</html>"])
@pytest.mark.parametrize("name", ["modelnet10", "mfcad"])
def test_a_failed_download_says_how_to_pass_a_local_copy(server, page, name):
    if page:
        (server / f"{name}.zip").write_text(page)
    with pytest.raises(mrcnn.InputError, match="local folder or zip"):
        downloads.download(name)
    assert not list(Path("cache").rglob("*.zip"))


def test_where_the_outputs_go(tmp_path, parts_folder):
    own = shutil.copytree(parts_folder, tmp_path / "My Parts")
    expected = {
        Study(): "build/quick/results",
        Study(output_dir="."): "results/synthetic",
        Study("paper"): "build/paper/results",
        Study("paper", output_dir="."): "results",
        Study("paper", epochs=2): "build/trial/results",
        Study("paper", epochs=2, output_dir="out"): "out/results",
        Study("paper", str(small_modelnet40(tmp_path / "files"))): "build/paper/results/modelnet40",
        Study("paper", str(own)): "build/paper/results/my-parts",
    }
    assert {study: study.show(study.results) for study in expected} == expected


@pytest.mark.parametrize(
    ("estimate", "accepted", "expected"),
    [
        (Estimate(2, 1, 3), (0, inf), "holds"),
        (Estimate(2, -1, 3), (0, inf), "inconclusive"),
        (Estimate(2, 1, 3), (1.5, 2.5), "inconclusive"),
        (Estimate(2, 1, 3), (4, 5), "does not hold"),
        (Estimate(2, 1, 3), (-inf, 0), "does not hold"),
        (Estimate(2, 1, 3), None, "not testable"),
        (Estimate(nan, nan, nan), (0, inf), "not run"),
    ],
)
def test_the_rule_of_the_verdicts(estimate, accepted, expected):
    assert run_cells("04_tables_and_figures", "verdict")["verdict"](estimate, accepted) == expected


def test_intervals_match_the_binomial_and_are_paired():
    correct = np.arange(900)[None] >= 90
    value, low, high = Estimate.of(accuracy_draws(correct))
    assert value == 90 and (high - low) / 2 == pytest.approx(196 * (0.9 * 0.1 / 900) ** 0.5, rel=0.1)
    gain = Estimate.of(accuracy_draws(np.arange(900)[None] >= 81) - accuracy_draws(correct))
    assert gain.value == 1 and 0 < gain.low < gain.high < 2


def test_architectures_are_chosen_on_validation_data():
    runs = pd.DataFrame({"architecture": ["a", "b"], "val_accuracy": [80, 90], "test_accuracy": [99, 10]})
    runs = runs.assign(status="ok", recipe="paper", stage="sweep", kind="solid", selection="none", coarse=8, fine=1)
    assert best_architectures(runs) == {(8, 1): "b"}


@pytest.mark.parametrize("dataset", ["modelnet10", "featurenet"])
def test_the_committed_accuracies_follow_from_the_committed_predictions(dataset):
    results = Results(Study("paper", dataset=dataset, output_dir=str(ROOT)))
    for row, record in zip(results.runs.itertuples(), results.records(results.runs), strict=True):
        assert 100 * np.mean(record.predictions == results.labels) == pytest.approx(row.test_accuracy, abs=1e-3)


@pytest.mark.parametrize(
    "study",
    [
        Study("paper", experiments="sweep,ablation,controls,finals,best,search,stored"),
        Study("paper", dataset="featurenet", architectures="base-max", seeds=1, experiments="sweep,best,search,stored"),
    ],
    ids=lambda study: study.name,
)
def test_the_plan_is_exactly_the_committed_runs(study):
    """So `resume_from=results` adopts them all, and trains nothing."""
    results = Results(replace(study, output_dir=str(ROOT)))
    records = [Record.load(path) for path in results.path("runs").glob("*.json")]
    fingerprints = {(record.coarse, record.fine, record.kind): record.data for record in records}
    plan = run_cells("02_train_sweeps", "plan", study=study)
    kept = run_cells("02_train_sweeps", "plan", study=replace(study, experiments="weights"))["finals"]
    winners, keys = best_architectures(results.runs), []
    on_request = kept(winners) if study.name == "modelnet10" else []
    for run in plan["runs"] + plan["finals"](winners) + on_request:
        kind = "points" if run.grid.points else "solid" if run.grid.solid else "surface"
        keys.append(run.key(fingerprints[run.grid.coarse, run.grid.fine, kind]))
    assert sorted(keys) == sorted(record.key for record in records)


def test_the_paper_recipe_is_the_method_as_published():
    runs = [run for run in run_cells("02_train_sweeps", "plan", study=Study("paper"))["runs"] if run.stage == "sweep"]
    main = [run for run in runs if run.recipe.selection == "gradcam-refined" and not run.grid.points]
    assert len(set(main)) == 4 * 6 * 3 and {run.recipe_name for run in runs} == {"paper"}
    for run in runs:
        assert run.grid.solid
        assert (run.recipe.fraction, run.recipe.views, run.recipe.architecture.channels) == (0.4, 1, 1)


def test_a_record_is_saved_as_it_was_read(tmp_path):
    for path in (ROOT / "results" / "runs").glob("*.json"):
        Record.load(path).save(tmp_path)
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_the_readme_shows_rows_of_the_committed_table_2():
    def rows(path):
        cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in path.read_text("utf-8").splitlines()]
        return {tuple(row[:6]) for row in cells if {"measured", "published"} & set(row)}

    shown = rows(ROOT / "README.md")
    assert len(shown) > 6 and shown <= rows(ROOT / "results" / "table2.md")


def test_two_data_folders_of_one_name_keep_their_results_apart(tmp_path):
    first, second = (str(mrcnn.write_parts(tmp_path / side / "parts", n, 1)) for side, n in (("a", 1), ("b", 2)))
    for folder in (first, second):
        Results(study := Study("paper", folder)).write_data([study.voxels(grid(8, 4))])
    assert [Results(Study("paper", folder)).counts.train.sum() for folder in (first, second)] == [6, 12]


def test_the_subset_is_the_data_without_its_large_files(tmp_path):
    small, whole = (mrcnn.write_parts(tmp_path / name, 2, 1) for name in ("small", "whole"))
    mesh = next(whole.glob("large_hole/test/*")).read_text()
    (whole / "large_hole/test/a.off").write_text(mesh + " " * 2**22)
    studies = (Study("paper", str(small)), Study("paper", str(whole), subset=True), Study("paper", str(whole)))
    reference, subset, official = (study.voxels(grid(8, 4)).fingerprint for study in studies)
    assert reference == subset != official


def test_a_run_agrees_only_within_the_interval():
    def table(*rows):
        columns = ["method", "accuracy", "low", "high"]
        return pd.DataFrame(rows, columns=columns).assign(representation="8×4", source="measured")

    yours = table(("a", 90, 88, 92), ("b", 80, 78, 82), ("c", 70, 68, 72))
    reference = table(("b", 83, 81, 85), ("a", 91, 89, 93))
    compared = run_cells("04_tables_and_figures", "comparison")["compared"]
    found = compared(yours, reference, {("a", "8×4"): 93, ("b", "8×4"): 81})
    assert found["agrees with it"].tolist() == ["yes", "NO", ""]
    assert found["agrees with the paper"].tolist() == ["NO", "yes", ""]
