import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from cells import run_cells

import mrcnn
from mrcnn.recipe import RECIPES
from mrcnn.training import Trainer
from mrcnn_study.checkpoints import load_checkpoint, save_checkpoint
from mrcnn_study.cluster import _seats
from mrcnn_study.measuring import peak_bytes, training_peak
from mrcnn_study.records import to_table
from mrcnn_study.results import Results
from mrcnn_study.runs import Run, grid
from mrcnn_study.study import Study
from mrcnn_study.sweep import adoption, dry_run, run_sweep

GRID = grid(8, 4)


def runs(seeds=1, stage="sweep", **settings):
    recipe = mrcnn.Recipe(**{"epochs": 2, "rotate": "none"} | settings)
    return [Run("parts", GRID, stage, "paper", "base-max", recipe, seed, probed=True) for seed in range(seeds)]


def sweep(chosen, data, folder, **options):
    return run_sweep(chosen, {GRID: data}, Path(folder), **{"device": "cpu", "jobs": 1} | options)


def outcome(record):
    return json.dumps(vars(replace(record, seconds=0)))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(stack, *arguments):
    process = stack.enter_context(subprocess.Popen([sys.executable, *map(str, arguments)], cwd=Path(__file__).parent))
    stack.callback(process.kill)
    return process


def start_sweep(stack, parts, folder, chosen, options=""):
    parts.save(store := folder.with_suffix(".npz"))
    call = f"sweep({chosen}, mrcnn.VoxelDataset.load({str(store)!r}), {str(folder)!r}, {options})"
    return start(stack, "-c", f"from test_sweeps import *; {call}")


@pytest.fixture
def epochs_trained(monkeypatch):
    numbers, real = [], Trainer.epochs
    monkeypatch.setattr(Trainer, "epochs", lambda self: (numbers.append(n - 1) or n for n in real(self)))
    return numbers


def test_a_killed_sweep_resumes_to_the_same_result(parts, tmp_path, epochs_trained):
    folder = tmp_path / "killed"
    with ExitStack() as stack:
        process = start_sweep(stack, parts, folder, "runs(epochs=25)")
        wait_for(lambda: any(folder.glob("*.checkpoint")))
        time.sleep(0.4)
        process.kill()
    (resumed,) = sweep(runs(epochs=25), parts, folder)
    assert epochs_trained[0] > 0 and not any(folder.glob("*.checkpoint"))
    assert outcome(resumed) == outcome(*sweep(runs(epochs=25), parts, tmp_path / "whole"))


def test_the_default_recipe_resumes_to_the_same_result(parts, tmp_path):
    recipe = RECIPES["default"].with_settings(epochs=16)
    whole, halted, resumed = (Trainer(parts, recipe, 0, torch.device("cpu")) for _ in range(3))
    list(whole.epochs())
    next(epoch for epoch in halted.epochs() if epoch % 2 and not halted.feed.trial.is_holding_out)
    save_checkpoint(tmp_path / "checkpoint", halted, {})
    load_checkpoint(tmp_path / "checkpoint", resumed)
    assert list(resumed.epochs())[0] > 1 and resumed.recipe == whole.recipe
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


def test_runs_are_reused_only_for_the_same_data_and_settings(parts, tmp_path, epochs_trained):
    first = sweep(runs(), parts, tmp_path)
    assert outcome(*sweep(runs(), parts, tmp_path)) == outcome(*first)
    assert len(epochs_trained) == 2
    sweep(runs(fraction=0.5), parts, tmp_path)
    sweep(runs(), parts.subset(range(1, len(parts))), tmp_path)
    sweep(runs(), replace(parts, labels=parts.labels[::-1].copy()), tmp_path)
    assert len(epochs_trained) == 8


def test_records_merge_by_copying_or_by_resume_from(parts, tmp_path, epochs_trained):
    for seed, name in enumerate("ab"):
        sweep(runs(2)[seed : seed + 1], parts, tmp_path / name)
    assert len(sweep(runs(3), parts, tmp_path / "a", resume_from=tmp_path / "b", only_finished=True)) == 2
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    assert len(sweep(runs(2), parts, tmp_path / "a")) == 2 and len(epochs_trained) == 4


def test_two_sweeps_share_a_folder(parts, tmp_path):
    with ExitStack() as stack:
        other = start_sweep(stack, parts, tmp_path / "runs", "runs(3, epochs=20)")
        wait_for(lambda: any((tmp_path / "runs").glob("*.checkpoint")))
        records = sweep(runs(3, epochs=20)[:1], parts, tmp_path / "runs")
        assert other.wait(120) == 0
    stored = json.loads((tmp_path / "runs" / f"{records[0].key}.json").read_text())
    assert stored["seconds"] == records[0].seconds and len(list((tmp_path / "runs").glob("*.json"))) == 3


def test_failed_runs_are_recorded_and_the_others_go_on(parts, tmp_path):
    huge = mrcnn.Architecture((16, 32), hidden=8192)
    with pytest.MonkeyPatch.context() as patch:
        real = Trainer.epochs
        patch.setattr(Trainer, "epochs", lambda t: torch.empty(2**58) if t.recipe.architecture == huge else real(t))
        chosen = runs(optimizer="sgd", learning_rate=1e30) + runs(architecture=huge) + runs()
        table = to_table(sweep(chosen, parts, tmp_path))
    assert table.status.tolist() == ["failed: diverged", "failed: out of memory", "ok"]
    assert table.test_accuracy.isna().tolist() == [True, True, False]


def test_search_runs_are_never_scored_on_the_test_split(parts, tmp_path):
    (record,) = sweep(runs(stage="search"), parts, tmp_path)
    saved = json.loads((tmp_path / f"{record.key}.json").read_text())
    assert "val_accuracy" in saved and not [name for name in saved if "test" in name or "predictions" in name]


def test_a_dry_run_lists_what_is_left_and_writes_nothing(parts, tmp_path):
    sweep(runs(1), parts, tmp_path)
    table = dry_run(runs(3) + runs(epochs=200), {GRID: parts}, tmp_path, "cpu")
    assert table.seed.tolist() == [1, 2, 0] and table.estimated_seconds.idxmax() == 2
    assert len(list(tmp_path.glob("*.json"))) == 1


def test_several_runs_at_once_on_this_machine(parts, tmp_path):
    records = sweep(runs(2), parts, tmp_path / "both", jobs=2)
    alone = sweep(runs(2), parts, tmp_path / "alone")
    for found, expected in zip(records, alone, strict=True):
        assert found.key == expected.key and found.loss_curve == pytest.approx(expected.loss_curve, abs=0.1)


def test_a_damaged_record_or_checkpoint_is_set_aside_and_trained_again(parts, tmp_path):
    (first,) = sweep(runs(), parts, tmp_path)
    whole = (record := tmp_path / f"{first.key}.json").read_text()
    for damaged in (whole[:99], re.sub(r'"predictions".*\n', "", whole)):
        record.write_text(damaged)
        record.with_suffix(".checkpoint").write_text("half a checkpoint")
        with pytest.warns(UserWarning, match="is damaged"):
            assert outcome(*sweep(runs(), parts, tmp_path)) == outcome(first)
    assert len(list(tmp_path.glob("*set-aside*"))) == 4


def test_resume_from_says_what_it_adopts_and_why_not_the_rest(parts, tmp_path):
    sweep(runs(2), parts, tmp_path)
    sweep(runs(epochs=1), parts.subset(range(1, len(parts))), tmp_path)
    found = adoption(runs(3) + runs(epochs=1) + runs(weight_decay=0), {GRID: parts}, tmp_path).runs
    causes = {"adopted": 2, "not run": 1, "other data": 1, "other settings": 1}
    assert {cause: found.filter(like=cause).item() for cause in causes} == causes


def test_results_accumulate_and_are_pooled_only_with_their_like(parts, tmp_path):
    results = Results(Study("paper", dataset="parts", output_dir=str(tmp_path)))
    vars(results)["about"] = {"fingerprints": {}}
    for chosen in (runs(2), runs(fraction=0.2), runs(epochs=1), runs(), []):
        results.write_runs(sweep(chosen, parts, tmp_path))
    assert len(results.table("runs")) == 4
    assert sorted(zip(results.runs.fraction, results.runs.seed, strict=True)) == [(0.2, 0), (0.4, 0), (0.4, 1)]


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler on the loopback, and a function that adds a worker."""
    contact, private = tmp_path / "scheduler.json", ("--host", "127.0.0.1", "--no-dashboard")
    private += ("--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        start(stack, "-m", "dask", "scheduler", "--port", 0, "--scheduler-file", contact, *private)
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        worker = ("-m", "dask", "worker", address, "--no-nanny", "--nthreads", 3, *private, "--local-directory")
        yield address, lambda name: start(stack, *worker, tmp_path / name)


def test_a_run_that_kills_its_workers_fails_alone_and_models_come_home(parts, tmp_path, cluster, monkeypatch):
    def deadly(_network):
        os._exit(1)

    address, add_worker = cluster
    workers, sound = [add_worker(name) for name in "abc"], runs(4, stage="final")
    monkeypatch.setattr("mrcnn_study.cluster.MOST_DEATHS", 2)
    chosen = [replace(sound[0], rule=deadly), *sound]
    failed, *records = sweep(chosen, parts, tmp_path / "runs", scheduler=address)
    assert "killed each time" in failed.status
    for found, expected in zip(records, sweep(sound, parts, tmp_path / "alone"), strict=True):
        assert found.loss_curve == pytest.approx(expected.loss_curve, abs=0.005)  # though workers have threads
    model = mrcnn.load(tmp_path / "runs" / f"{records[0].key}.safetensors")
    assert model.score(parts.split("test")) == records[0].test_accuracy

    for worker in workers:
        worker.kill()
    with pytest.raises(mrcnn.InputError, match="no worker for 0.02 minutes"):
        sweep(runs(), parts, tmp_path / "runs", scheduler=address, wait_minutes=0.02)


def test_workers_that_share_hardware_take_different_seats():
    assert _seats({"a": "node 1", "b": "node 2", "c": "node 1"}) == {"a": (0, 2), "b": (0, 1), "c": (1, 2)}


def test_the_peak_counts_torchs_live_allocations():
    def work():
        first = torch.empty(3_000_000, dtype=torch.uint8)
        second = torch.empty(2_000_000, dtype=torch.uint8)
        del first, second
        torch.empty(4_000_000, dtype=torch.uint8)

    assert peak_bytes(work, torch.device("cpu")) == 5_000_000


def test_what_does_not_fit_is_extrapolated_close_to_the_truth(parts_folder):
    data = mrcnn.VoxelDataset.from_folder(parts_folder, 64, 1).subset(range(0, 120, 10))
    recipe = mrcnn.Recipe(batch_size=12, rotate="none")
    cells = run_cells("03_memory_profile", "measuring", device="cpu", recipe=recipe)
    cells["SURELY_FITS_CELLS"] = 0
    peak, resident, how = cells["measure_or_extrapolate"](data, 12, limit=1e7)
    assert how.startswith("torch CPU allocations, extrapolated") and resident == 64**3 // 8 + 8
    assert peak == pytest.approx(training_peak(data, recipe, torch.device("cpu"))[0], rel=0.2)


def test_the_peak_of_an_epoch_on_a_small_grid_does_not_grow_with_the_data(parts):
    recipe = RECIPES["paper"].with_settings(batch_size=64)
    samples = (parts.subset([i % len(parts) for i in range(count)]) for count in (128, 640))
    few, many = (training_peak(sample, recipe, torch.device("cpu"))[0] for sample in samples)
    assert many < 1.2 * few
