import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

import mrcnn
from mrcnn import storage
from mrcnn.dataset import labelled
from mrcnn.shapes.parts import make_part

from_folder = mrcnn.VoxelDataset.from_folder


def write(root, names, same=()):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        part = make_part("small_holes", np.random.default_rng(999 if name in same else seed))
        trimesh.Trimesh(*part).export(root / name)
    return root


@pytest.fixture
def voxelized(monkeypatch):
    """The names of the files that get voxelized."""
    names, real = [], labelled.voxelize_many

    def spy(files, *settings, **options):
        names.extend(Path(str(file)).name for file in files)
        return real(files, *settings, **options)

    monkeypatch.setattr(labelled, "voxelize_many", spy)
    return names


def test_the_store_holds_what_voxelize_gives(parts, parts_folder, tmp_path):
    parts.save(tmp_path / "set.npz")
    loaded = mrcnn.VoxelDataset.load(tmp_path / "set.npz")
    for name, (voxels, label) in zip(loaded.names, loaded, strict=True):
        expected = mrcnn.voxelize(parts_folder / name, 8, 4)
        assert np.array_equal(voxels.to_dense(), expected.to_dense()) and voxels.pitch == expected.pitch
        assert name.startswith(loaded.classes[label] + "/")
    assert loaded.is_test.tolist() == ["/test/" in name for name in loaded.names]


def test_only_changes_are_voxelized_again(tmp_path, voxelized):
    root = write(tmp_path / "set", ["a/train/1.off", "a/test/2.off", "b/train/3.off", "b/test/4.off", "b/test/5.off"])
    first = from_folder(root)
    voxelized.clear()
    assert from_folder(root).fingerprint == first.fingerprint and not voxelized
    shutil.copy2(root / "b/train/3.off", root / "a/train/1.off")
    changed = from_folder(root)
    assert voxelized == ["1.off"] and changed.fingerprint != first.fingerprint
    (root / "b/test/5.off").unlink()
    assert len(from_folder(root)) == 4 and voxelized == ["1.off"]
    assert from_folder(root, solid=False).kind == "surface" and len(voxelized) == 5


def test_a_damaged_store_is_rebuilt(parts, parts_folder, tmp_path):
    from_folder(parts_folder, 8, 4, cache=tmp_path)
    (store,) = tmp_path.iterdir()
    store.write_bytes(store.read_bytes()[:999])
    assert from_folder(parts_folder, 8, 4, cache=tmp_path).fingerprint == parts.fingerprint


def test_bad_files_are_all_named_and_cost_no_other_work(tmp_path, voxelized):
    root = write(tmp_path / "set", [f"{label}/{i}.off" for label in "ab" for i in range(3)])
    for name in ("a/empty.off", "b/native.sldprt"):
        (root / name).write_text("")
    with pytest.raises(mrcnn.InputError, match=r"(?s)empty\.off.*native\.sldprt"):
        from_folder(root)
    voxelized.clear()
    with pytest.warns(UserWarning, match=r"(?s)empty\.off.*native\.sldprt"):
        assert len(from_folder(root, skip_bad=True)) == 6
    assert voxelized == ["empty.off", "native.sldprt"]


@pytest.mark.parametrize("pattern", ["{c}/{s}/{i}", "{s}/{c}/{i}", "Parts v2/{c}/{s}/more/{i}", "{c}/M8/long/{s}/{i}"])
@pytest.mark.parametrize("zipped", [False, True])
def test_layouts_with_a_split_in_mixed_formats(tmp_path, pattern, zipped):
    names = [
        pattern.format(c=c, s=s, i=i) for c in ("bolt", "écrou") for s in ("Train", "test") for i in ("1.stl", "2.ply")
    ]
    root = write(tmp_path / "set", names)
    data = from_folder(shutil.make_archive(root, "zip", root) if zipped else root, 4, 2)
    assert data.classes == ["bolt", "écrou"] and sorted(data.names) == sorted(names)
    assert data.labels.tolist() == ["écrou" in name for name in data.names]
    assert data.is_test.tolist() == ["test" in name for name in data.names]


@pytest.mark.parametrize("pattern", ["{c}/{s}/{i}.off", "{s}/{c}/{i}.off"])
@pytest.mark.parametrize("classes", [("bolt", "nut"), ("invalid", "valid"), ("bus", "train")])
@pytest.mark.parametrize("splits", [("train", "val"), ("train", "valid", "test"), ("",)])
def test_a_validation_folder_is_obeyed_and_a_class_may_have_a_splits_name(tmp_path, pattern, classes, splits):
    places = {
        pattern.format(c=c, s=s, i=i).replace("//", "/").lstrip("/"): (c, s)
        for c in classes
        for s in splits
        for i in (1, 2)
    }
    data = from_folder(write(tmp_path, places), 4, 2)
    assert [data.classes[label] for label in data.labels] == [places[name][0] for name in data.names]
    if len(splits) > 1:
        assert {places[name][1] for name in data.split("test").names} == {splits[-1]} and data.is_test.sum() == 4
    if len(splits) > 2:
        assert [places[name][1] for name in data.split("validation").names] == ["valid"] * 4


def test_saved_grids_stand_for_their_shapes(parts, parts_folder, model, tmp_path):
    for name, (voxels, _) in zip(parts.names, parts, strict=True):
        voxels.save(tmp_path / f"{name}.npz")
    assert from_folder(tmp_path, 8, 4).fingerprint == parts.fingerprint
    with pytest.raises(mrcnn.InputError, match="is a grid of 8×4 solid, not 32×4 solid"):
        from_folder(tmp_path)
    saved, mesh = tmp_path / f"{parts.names[0]}.npz", parts_folder / parts.names[0]
    assert model.predict(saved).probability[0] == model.predict(mesh).probability[0]
    assert np.array_equal(model.explain(saved).saliency, model.explain(mesh).saliency)
    assert np.array_equal(mrcnn.voxelize(saved).to_dense(), parts[0][0].to_dense())
    with pytest.raises(mrcnn.InputError, match="with up=y"):
        model.predict(saved, up="y")


def test_a_grid_beside_its_shape_does_not_count_twice_and_other_arrays_are_named(tmp_path):
    root = write(tmp_path, [f"{label}/{i}.off" for label in "ab" for i in range(3)])
    mrcnn.voxelize(root / "a/0.off").save(root / "a/0.off.npz")
    mrcnn.voxelize(trimesh.creation.box()).save(root / "b/0.off.box.npz")
    np.savez(root / "a/weights.npz", np.arange(3))
    with pytest.warns(UserWarning, match="weights.npz: holds no single voxel grid"):
        assert [name for name in from_folder(root).names if name.endswith("npz")] == ["b/0.off.box.npz"]


def test_a_made_split_is_seeded_stratified_and_keeps_twins_together(tmp_path):
    names = [f"{label}/{i}.off" for label, count in (("a", 20), ("b", 10)) for i in range(count)]
    twins = ["a/0.off", "a/1.off", "b/0.off"]
    root, splits = write(tmp_path / "set", names, twins), set()
    for seed in range(12):
        data = from_folder(root, seed=seed)
        assert len({data.is_test[data.names.index(name)] for name in twins}) == 1
        assert np.bincount(data.labels[data.is_test]).tolist() in ([4, 2], [5, 2])
        assert np.array_equal(data.is_test, from_folder(root, 2, 1, seed=seed).is_test)
        splits.add(data.is_test.tobytes())
    assert len(splits) == 12


def test_validation_is_a_fixed_stratified_part_of_the_training_split(parts, parts_folder):
    validation, fit = parts.split("validation"), parts.split("fit")
    assert sorted(validation.names + fit.names) == parts.split("train").names
    assert np.bincount(validation.labels).tolist() == [2] * 6
    assert validation.names == from_folder(parts_folder, 4, 1).split("validation").names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.off", "a/2.off"], "single class"),
        (["a/train/1.off", "a/test/2.off"], "single class"),
        (["a/1.off", "a/2.off", "b/3.off"], "'b' has one file; add more"),
        (["a/1.off", "a/2.off", "b/3.off", "b/4.off", "c/"], "'c' is empty; add"),
        (["a/1.off", "b/2.off", "3.off"], "3.off is in no class folder"),
        (["a/train/1.off", "a/test/2.off", "b/3.off"], "neither train nor test"),
        (["a/train/1.off", "a/test/2.off", "b/test/3.off", "b/test/4.off"], "only test files"),
        (["a/train/1.off", "a/val/2.off", "b/3.off"], "neither train nor validation"),
        (["a/1.off", "b/2.off", "test/a/3.off", "test/b/4.off"], "neither train nor test"),
        (["train/a/test/1.off", "train/b/2.off", "test/b/3.off"], "in both test and train"),
        (["a/"], "no shape files"),
    ],
)
def test_unusable_folders_say_what_to_do(tmp_path, names, message):
    write(tmp_path, [name for name in names if not name.endswith("/")])
    for name in names:
        if name.endswith("/"):
            (tmp_path / name).mkdir()
    with pytest.raises(mrcnn.InputError, match=message):
        from_folder(tmp_path)


def test_newer_foreign_and_pickled_files_are_refused(parts, tmp_path, monkeypatch):
    path = tmp_path / "file.npz"
    parts[0][0].save(path)
    with pytest.raises(mrcnn.InputError, match="holds a voxel grid, not a voxel data set"):
        mrcnn.VoxelDataset.load(path)
    with monkeypatch.context() as patch:
        patch.setitem(storage.FORMAT_VERSIONS, "voxel data set", 99)
        parts.save(path)
    with pytest.raises(mrcnn.InputError, match="version 99, newer"):
        mrcnn.VoxelDataset.load(path)
    np.savez(path, header=np.array([print], object))
    with pytest.raises(mrcnn.InputError, match="allow_pickle"):
        mrcnn.VoxelDataset.load(path)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    storage.write_text(tmp_path / "table.csv", "old")
    with pytest.raises(KeyboardInterrupt), storage.atomic(tmp_path / "table.csv") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_point_cloud_among_meshes_is_a_bad_file_unless_meshes_are_sampled(tmp_path):
    root = write(tmp_path / "set", [f"{label}/{i}.off" for label in "ab" for i in range(3)])
    (root / "a" / "scan.xyz").write_text("0 0 0\n1 2 3\n")
    with pytest.warns(UserWarning, match="scan.xyz: point clouds and meshes"):
        assert len(from_folder(root, skip_bad=True)) == 6
    assert len(from_folder(root, points=500)) == 7
