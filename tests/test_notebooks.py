import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import jupytext
import nbformat
import numpy as np
import pandas as pd
import pytest
from cells import run_cells
from matplotlib.image import imread

import mrcnn
from mrcnn_study.examples import example_indices
from mrcnn_study.parameters import check_parameters
from mrcnn_study.reproduce import SERIES, check_weights, run_notebook
from mrcnn_study.study import Study
from mrcnn_study.sweep import run_sweep

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_in_sync_with_its_text_file_and_has_been_run(path):
    notebook, text = nbformat.read(path, 4), jupytext.read(path.with_suffix(".py"))
    assert [(c.source, c.metadata.get("tags")) for c in notebook.cells] == [
        (c.source, c.metadata.get("tags")) for c in text.cells
    ]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [out for cell in code for out in cell.outputs if "BLANK" in out.get("data", {}).get("text/plain", "")]
    assert code[0].metadata.tags == ["parameters"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))  # else nbval compares nothing


def test_nbval_fails_on_a_changed_number_and_on_a_blank_figure(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/01_voxelize.ipynb", 4)
    last = next(i for i, cell in enumerate(notebook.cells) if "cells set" in cell.source)
    notebook.cells = [cell for cell in notebook.cells[: last + 1] if "figure_1" not in cell.source]
    notebook.cells[-1].outputs[0].text += "1"
    drawing = next(cell for cell in notebook.cells if "render(fast, ORANGE)" in cell.source)
    drawing.source = drawing.source.replace("render(fast, ORANGE)", "np.ones((9, 9, 3))")
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    shutil.copy(ROOT / "notebooks" / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 failed" in result.stdout and "mismatch 'stdout'" in result.stdout and "BLANK" in result.stdout


@pytest.mark.parametrize(("dataset", "folder"), [("modelnet10", ""), ("featurenet", "featurenet")])
def test_notebook_04_rewrites_the_committed_tables_and_figures(tmp_path, dataset, folder):
    committed, made = ROOT / "results" / folder, tmp_path / "results" / folder
    patterns = ("table*", "claims.csv", "candidates.csv", "salient_shares.csv")
    tables = [path.name for pattern in patterns for path in committed.glob(pattern)]
    run_notebook("04_tables_and_figures", tmp_path / "out.ipynb", dataset=dataset, output_dir=str(tmp_path))
    assert len(tables) == 8 + bool(folder)
    for name in tables:
        assert (made / name).read_bytes() == (committed / name).read_bytes(), name
    figures = list((tmp_path / "figures" / folder).glob("*.png"))
    assert len(figures) == 13
    for path in figures:
        drawn, expected = imread(path), imread(ROOT / "figures" / folder / path.name)
        differing = (np.abs(drawn - expected).max(2) > 0.25).sum()
        assert differing < 0.02 * (expected.min(2) < 0.75).sum(), path.name  # of its ink


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("01_voxelize", {"profil": "paper"}, "unknown parameter 'profil'. Did you mean 'profile'"),
        ("02_train_sweeps", {"dry_run": "false"}, "'dry_run' must be of type bool"),
        ("02_train_sweeps", {}, "run notebooks/01_voxelize.ipynb first"),
    ],
)
def test_papermill_stops_with_a_clear_message(tmp_path, monkeypatch, name, parameters, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mrcnn.InputError, match=message):
        run_notebook(name, tmp_path / "out.ipynb", **parameters)


def test_the_documented_experiment_of_ones_own_trains_by_its_rule(parts, tmp_path):
    example = re.search(r"(?s)```python\n(def highest_cells.*?)```", (ROOT / "docs/reproducing.md").read_text("utf-8"))[
        1
    ]
    (tmp_path / "example.py").write_text(f"import torch\nfrom mrcnn import Architecture\n{example}")
    given = {"study": Study(epochs=2), "grids": "", "fractions": "", "runs": []}
    thin, ruled = run_cells("02_train_sweeps", "own", OWN=runpy.run_path(tmp_path / "example.py")["OWN"], **given)[
        "runs"
    ]
    records = run_sweep([thin, replace(ruled, probed=True)], {thin.grid: parts}, tmp_path, device="cpu", jobs=1)
    assert [(r.architecture, r.selection, r.fraction) for r in records] == [
        ("thin", "gradcam-refined", 0.4),
        ("base-max", "highest_cells", 0.2),
    ]
    heights = np.flatnonzero(parts.voxels(example_indices(parts)[0]).boundary) // 64
    refined = np.array(records[1].embeddings["2"][0]["cells"]) // 64
    assert sorted(refined) == sorted(heights)[-len(refined) :]


def test_parameters_can_be_mended_and_later_variables_are_not_parameters():
    namespace = {"In": [], "__annotations__": {"data": str, "epochs": int, "limit": float}, "data": "", "_i": "text"}
    namespace |= {"epochs": 3, "limit": 1, "epoch": 3, "np": np, "accuracy": 93.0}
    with pytest.raises(mrcnn.InputError, match="unknown parameter 'epoch'. Did you mean 'epochs'"):
        check_parameters(namespace)
    check_parameters(namespace)
    with pytest.raises(mrcnn.InputError, match="'epochs' must be of type int"):
        check_parameters(namespace | {"epochs": True})


def test_mrcnn_reproduce_runs_from_a_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(installed := tmp_path / "installed")
    assert (installed / "mrcnn/py.typed").exists() and (installed / "mrcnn/modelnet10.safetensors").exists()
    assert sorted(path.stem for path in installed.rglob("*.ipynb")) == list(SERIES)
    mrcnn.write_parts(tmp_path / "parts", train=2, test=1)
    for name in ("large_pocket", "large_slot", "small_pockets", "small_slots"):
        shutil.rmtree(tmp_path / "parts" / name)

    program = "import mrcnn.cli, mrcnn_study; print(mrcnn.__file__, mrcnn_study.__file__); mrcnn.cli.main()"
    options = "--profile paper --data parts --epochs 2 --seeds 1 --architectures shallow-max --parts sweep,finals"
    options += " --grids 4x2 --fractions 0.1 --device cpu"
    command = [sys.executable, "-c", program, "reproduce", *options.split()]
    environment = os.environ | {"PYTHONPATH": str(installed)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(str(installed)) == 2
    table = pd.read_csv(tmp_path / "build/trial/results/parts/table2.csv")
    assert table.representation.tolist() == [
        f"{name} solid" for name in ("32×4", "dense 32³", "8×4", "dense 8³", "4×2", "32×4")
    ]
    assert table.method.iloc[-1] == "Your own: shallow-max, gradcam-refined 10 %" and table.seeds.max() == 1
    assert len(pd.read_csv(tmp_path / "build/trial/results/parts/memory.csv").query("coarse == 4")) == 1
    assert result.stdout.count("paper recipe") == 4 and (tmp_path / "build/trial/figures/parts/fig6.png").exists()


def test_the_check_names_the_test_meshes_that_a_folder_lacks(parts_folder, tmp_path):
    with pytest.raises(mrcnn.InputError, match="lacks 899 of ModelNet10's test meshes"):
        check_weights(Study("paper", str(parts_folder), "modelnet10", str(tmp_path)))
