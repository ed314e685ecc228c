import warnings
import zipfile

import pytest
from test_reading import CLEAN, saved

import mrcnn
from mrcnn.shapes import files

pytestmark = pytest.mark.filterwarnings("error")
POINTS = "0 0 0\n1.5 -2 3\n"


def test_folders_and_zips_pass_over_clutter_but_not_shapes(tmp_path):
    names = ["a/x.OFF", "a/y.sldprt", "a/._x.off", ".git/z.off", "__MACOSX/a/x.off", "README.txt", "a/x.seg"]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name in names:
            (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            archive.write(saved(tmp_path / "set", name, CLEAN), name)
    for root in ("set", "set.zip"):
        found = files.find_shapes(tmp_path / root)
        assert list(found) == ["a/x.OFF", "a/y.sldprt"] and found["a/x.OFF"].read() == CLEAN.encode()


def test_link_loops_versioned_files_and_windows_zips(tmp_path):
    (folder := tmp_path / "set" / "a").mkdir(parents=True)
    saved(folder, "part.prt.1", "x")
    (folder / "all").symlink_to("..")
    assert list(files.find_shapes(tmp_path / "set")) == ["a/part.prt.1"]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("a\\x.off", CLEAN)
    assert files.find_shapes(tmp_path / "set.zip")["a/x.off"].read() == CLEAN.encode()


def test_tables_are_shapes_only_where_there_are_no_others(tmp_path):
    contents = {"README.txt": "Sizes: 1, 2, 3", "labels.csv": "a,1,2,3", "names.txt": "a 1\nb 2\n", "a.txt": POINTS}
    for name, content in (contents | {"b.csv": 'x;y;z\n"1,5";"2,5";"3"\n4;5;6'.encode("utf-16")}).items():
        saved(tmp_path, name, content)
    assert list(files.find_shapes(tmp_path)) == ["a.txt", "b.csv"]
    saved(tmp_path, "part.off", CLEAN)
    with pytest.warns(UserWarning, match=r"2 file\(s\):\n  a.txt: a table beside other shapes.*\n  b.csv"):
        assert list(files.find_shapes(tmp_path)) == ["part.off"]


def test_notes_and_pictures_beside_parts_give_no_warning(tmp_path):
    for name in ("part.step", "part.seg", "README.txt", "notes.txt", "a.JPG", "a.webp", "a.svg", "Thumbs.db"):
        saved(tmp_path, name, "Plates of 10, 20, 30 mm\n")
    assert list(files.find_shapes(tmp_path)) == ["part.step"]


def test_what_is_passed_over_is_named(tmp_path):
    for name in ("more.zip", "part.stl_old"):
        saved(tmp_path, name, "x")
    (tmp_path / "bolts").symlink_to("gone")
    named = "(?s)bolts: a broken link.*more.zip: an archive.*part.stl_old: an unknown ending"
    with pytest.raises(mrcnn.InputError, match=named):
        files.find_shapes(tmp_path)
    (tmp_path / "part.off").symlink_to("gone.off")
    with pytest.warns(UserWarning, match=named), pytest.raises(mrcnn.InputError, match="broken link to gone.off"):
        files.find_shapes(tmp_path)["part.off"].read()


def test_repeated_and_climbing_zip_members(tmp_path):
    members = [("../../a/up.off", CLEAN), ("./same.off", CLEAN), ("same.off", CLEAN), ("x.off", CLEAN), ("x.off", "y")]
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members:
            archive.writestr(name, content)
    found = files.find_shapes(tmp_path / "set.zip")
    assert list(found) == ["a/up.off", "same.off", "x.off"]
    assert found["a/up.off"].read() == found["same.off"].read() == CLEAN.encode()
    with pytest.raises(mrcnn.InputError, match="2 different files called x.off"):
        found["x.off"].read()
