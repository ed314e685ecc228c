import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jupytext
import nbformat
import pytest

import mrcnn
from mrcnn.paper.parameters import read_parameters
from mrcnn.paper.reproduce import run_notebook

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_in_sync_with_its_text_file_and_has_been_run(path):
    notebook, text = nbformat.read(path, 4), jupytext.read(path.with_suffix(".py"))
    assert [(c.source, c.metadata.get("tags")) for c in notebook.cells] == [
        (c.source, c.metadata.get("tags")) for c in text.cells
    ]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert code[0].metadata.tags == ["parameters"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))  # else nbval compares nothing


def test_nbval_fails_on_a_changed_output(tmp_path):
    notebook = nbformat.read(NOTEBOOKS[0], 4)
    last = next(i for i, cell in enumerate(notebook.cells) if "cells set" in cell.source)
    del notebook.cells[last + 1 :]
    output = notebook.cells[last].outputs[0]
    output.text = f"1{output.text}"
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    shutil.copy(ROOT / "notebooks" / "conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and "1 failed" in result.stdout and "mismatch 'stdout'" in result.stdout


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


def test_parameters_can_be_edited_and_run_again():
    cells = ['data: str = ""\nepoch = 3', "other = 1", 'data: str = ""\nepochs: int = 3']
    namespace = {"data": "", "epoch": 3, "epochs": 3, "other": 1}
    with pytest.raises(mrcnn.InputError, match="unknown parameter 'epoch'"):
        read_parameters(namespace | {"In": cells[:2]})
    assert read_parameters(namespace | {"In": cells}) == {"data": "", "epochs": 3}


def test_a_wheel_carries_the_notebooks_and_the_model(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    assert {f"mrcnn/paper/notebooks/{path.name}" for path in NOTEBOOKS} <= names and len(NOTEBOOKS) == 6
    assert {"mrcnn/py.typed", "mrcnn/modelnet10.safetensors"} <= names
