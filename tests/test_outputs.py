"""What the commands write: in the format asked for, and never over what is not theirs."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import trimesh

import mrcnn
from mrcnn import cli
from mrcnn.outputs import write_output


def run(*arguments):
    cli.app(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture(autouse=True)
def shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mesh in {
        "a/part.stl": trimesh.creation.box((4, 2, 1)),
        "b/part.stl": trimesh.creation.icosphere(1),
    }.items():
        Path(name).parent.mkdir()
        mesh.export(name)


@pytest.mark.parametrize("output", ["grids.npy", "grids/*.npy"])
def test_a_folder_takes_its_format_from_the_ending(output):
    run("voxelize", "a", "-o", output, "--pitch", 0.5, "--bounds", -4, -4, -4, 4, 4, 4, "--crop")
    assert np.load("grids/part.stl.npy").shape == (8, 4, 2)


def test_a_saved_grid_converts_as_it_is():
    run("voxelize", "a/part.stl", "--coarse", 4)
    run("voxelize", "part.stl.npz", "-o", "part.npy")
    assert np.array_equal(np.load("part.npy"), mrcnn.voxelize("a/part.stl", 4).to_dense())


@pytest.mark.parametrize(
    "command",
    [("voxelize", "{}/part.stl"), ("voxelize", "{}", "-o", "."), ("explain", "{}/part.stl", "-o", "part.html")],
    ids=["file", "folder", "explain"],
)
def test_only_what_was_made_from_the_same_input_is_replaced(command):
    def of(folder, *options):
        run(*(word.format(folder) for word in command), *options)
        (output,) = Path().glob("part.*")
        return output

    first = of("a").read_bytes()
    with pytest.raises(mrcnn.InputError, match="exists, and was not made from b"):
        of("b")
    assert next(Path().glob("part.*")).read_bytes() == first
    trimesh.creation.box((1, 2, 3)).export("a/part.stl")
    assert of("a").read_bytes() != first
    of("a").write_text("edited by hand")
    with pytest.raises(mrcnn.InputError, match="--overwrite"):
        of("a")
    assert of("b", "--overwrite").stat().st_size > 99 and not list(Path().glob(".*"))


def test_a_shape_is_not_replaced_by_its_own_voxels():
    before = Path("a/part.stl").read_bytes()
    with pytest.raises(mrcnn.InputError, match="exists"):
        run("voxelize", "a/part.stl", "-o", "a/part.stl")
    assert Path("a/part.stl").read_bytes() == before


def test_of_many_writers_at_once_one_wins():
    def attempt(number):
        try:
            write_output(Path("out.bin"), bytes([number]) * 99_999, f"input {number}")
        except mrcnn.InputError:
            return None
        return number

    with ThreadPoolExecutor(8) as pool:
        (winner,) = set(pool.map(attempt, range(16))) - {None}
    assert Path("out.bin").read_bytes() == bytes([winner]) * 99_999


def test_a_model_whose_name_was_taken_during_training_is_saved_beside_it(parts_folder, model, monkeypatch, capsys):
    def train(*_, **__):
        Path("model.safetensors").write_text("another run's")
        return model

    monkeypatch.setattr(mrcnn, "train", train, raising=False)
    run("train", parts_folder, "--coarse", 8)
    assert Path("model.safetensors").read_text() == "another run's" and "model-2" in capsys.readouterr().out
    assert mrcnn.load("model-2.safetensors").classes == model.classes


def test_a_full_disk_or_a_cache_that_cannot_be_written_is_named(parts_folder, monkeypatch):
    with pytest.raises(OSError, match=r"cannot write a.part\.stl.*name another folder .* \(--cache\)"):
        run("train", parts_folder, "--cache", "a/part.stl/cache")

    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write grid\.vti: No space left on device; free some space"):
        run("voxelize", "a/part.stl", "-o", "grid.vti")
    with pytest.raises(OSError, match=r"cannot write cache.8x4.*No space left.*cache="):
        mrcnn.VoxelDataset.from_folder(parts_folder, 8, 4, cache="cache")
    assert sorted(path.name for path in Path().rglob("*") if path.is_file()) == ["part.stl"] * 2
