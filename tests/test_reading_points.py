import io

import numpy as np
import pandas as pd
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud
from test_reading import saved

import mrcnn
from mrcnn.shapes.read import read_shape

POINTS = np.array([[0.5, 1200.25, -3.5], [32.5, 1216.75, 8.125], [4.25, 1210.5, 0.75], [16.5, 1203.125, 2.5]])
FRAME = pd.DataFrame(POINTS, columns=list("xyz"))


def rows(pattern):
    return "".join(pattern.format(x=x, y=y, z=z, i=i, j=i * i) + "\n" for i, (x, y, z) in enumerate(POINTS, 1))


PLAIN = rows("{x} {y} {z}")
TABLES = {
    "colours": rows("{x} {y} {z} 255 0 {j}"),
    "aligned": rows("  {x:8}  {y:10} \t{z:8} "),
    "commas and spaces": rows("{x}, {y}, {z},"),
    "colours after a tab": rows("{x} {y} {z}\t1\t2\t3"),
    "titles": "Scan 1 of 3, taken 2021\n\n4\n" + PLAIN + "\nEnd\n",
    "a title that names axes": "# Columns: x y z r g b\n" + rows("{x} {y} {z} 1 2 3"),
    "comments": "# 1 2 3\n" + PLAIN.replace("\n", " // 4 5\n#6 7 8\n"),
    "any order": "Intensity;Z;normal_x;X [mm];Y [mm]\n" + rows("{j};{z};1;{x};{y}"),
    "prefixes": "NormalX,PosZ,PosX,PosY\n" + rows("1,{z},{x},{y}"),
    "CloudCompare": "//X Y Z R\n4\n" + rows("{x} {y} {z} 9"),
    "ParaView": '"Normals:0","Points:0","Points:1","Points:2"\n' + rows("1,{x},{y},{z}"),
    "survey": "Point,Northing,Easting,Elevation,Code\n,m,m,m,\n" + rows("{j},{y},{x},{z},top of kerb"),
    "R": '"z" "y" "x"\n' + rows('"{i}" {z} {y} {x}'),
    "index": rows("{i} {x} {y} {z}"),
    "point names": rows("P{j}\t{x}\t{y}\t{z}"),
    "pandas": FRAME.to_csv(),
    "pandas, unnamed": pd.DataFrame(POINTS).to_csv(),
    "pandas, unnamed, no index": pd.DataFrame(POINTS).to_csv(index=False),
    "pandas, missing rows": FRAME.reindex([*range(9, 99), 0, 1, 8, 2, 3]).to_csv(),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "decimal commas and spaces": PLAIN.replace(".", ","),
    "depth camera": "nan nan nan\n" + PLAIN + "1 2 NaN\n-nan(ind) -nan(ind) -nan(ind)\n",
    "Excel's Unicode text": FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "Windows title": ("Pièce\r" + PLAIN.replace("\n", "\r")).encode("cp1252"),
}
BAD_TABLES = {
    "1,234;2;3\n4;5,678;6\n": "line 1: '1,234' may have a decimal comma or a thousands separator",
    "1.5;2.5;3.5\n4.5;5,5;6.5\n": "line 2: '5,5' is among both",
    "x,y,z\n1,5,2,5,3,5\n4,5,5,5,6,5\n": "too many values",
    "1,2,3\n1,200.5,2,3\n4,5,6\n": "too many values",
    "0,0,0,9\n1,,1,200\n": "line 2: '' is an empty coordinate",
    "0 0 0\n\n1 1 1\n2 2": "line 4: '' is an empty coordinate",
    "#N/A,1,2\n1,2,3\n": "line 1: '#N/A' is not a number",
    "10 0 0 0\n20 1 2 3\n35 4 5 6\n": "name the columns",
    "1;?;3;4\n1;?;6;7\n": "name the columns",
    "id,x,y,z\n1,1,2,3\n2,4,5,6\nTotal,5,7,9\n": "last row begins with 'Total'",
    "name,label\na.stl,3\n": "no rows of three numbers",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_they_are_saved(tmp_path, name):
    assert np.array_equal(read_shape(saved(tmp_path, "scan.csv", TABLES[name])).vertices, POINTS)


@pytest.mark.parametrize("text", BAD_TABLES)
def test_ambiguous_tables_get_a_message(tmp_path, text):
    with pytest.raises(mrcnn.InputError, match=BAD_TABLES[text]):
        read_shape(saved(tmp_path, "scan.txt", text))


def test_pixel_columns_are_not_taken_for_an_index(tmp_path):
    image = "".join(f"{x} {y} 2.5 9\n" for y in range(3) for x in range(80))
    with pytest.raises(mrcnn.InputError, match="name the columns"):
        read_shape(saved(tmp_path, "depth.txt", image))


def test_pts_holds_several_counted_scans(tmp_path):
    scan = "4\r\n" + rows("{x} {y} {z} -1024 9 9 9\r")
    assert np.array_equal(read_shape(saved(tmp_path, "a.pts", scan * 2)).vertices, np.tile(POINTS, (2, 1)))
    with pytest.raises(mrcnn.InputError, match="truncated: it holds 8 of its 9"):
        read_shape(saved(tmp_path, "a.pts", scan + "5" + scan[1:]))


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
def test_pcd_with_other_fields_and_missing_points(tmp_path, encoding):
    table = np.tile(np.vstack([np.column_stack([np.ones(4), POINTS]), np.full(4, np.nan)]), (20, 1))
    PointCloud.from_points(table, ("intensity", "x", "y", "z"), [np.float32] * 4).save(file := io.BytesIO(), encoding)
    assert np.array_equal(read_shape(saved(tmp_path, "a.pcd", file.getvalue())).vertices, np.tile(POINTS, (20, 1)))
    with pytest.raises(mrcnn.InputError, match="truncated"):
        read_shape(saved(tmp_path, "a.pcd", file.getvalue()[:-30]))


@pytest.mark.parametrize("kind", ["ply", "glb"])
def test_clouds_in_mesh_formats(tmp_path, kind):
    shape = read_shape(saved(tmp_path, f"a.{kind}", trimesh.PointCloud(POINTS).export(file_type=kind)))
    assert np.array_equal(shape.vertices, POINTS) and not len(shape.faces)
