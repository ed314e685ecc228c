"""Tables of points, as scanners, scripts and spreadsheets save them."""

import csv
import io
import re
from itertools import islice, pairwise
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from mrcnn.errors import InputError
from mrcnn.shapes.limits import check_triangles
from mrcnn.shapes.polygons import NO_FACES, Arrays
from mrcnn.shapes.text import plain_text

SAMPLE_ROWS, SAMPLE_BYTES = 50, 2**20
_SEPARATORS = (";", "\t", ",", "|", " ")  # the first of equals is taken; a space is any white space
_NANS = ("nan", "NaN", "NAN", "-nan", "nan(ind)", "-nan(ind)", "NA", "1.#QNAN", "-1.#QNAN", "-1.#IND")
_NUMBER = re.compile(r"[-+−]?(?:\d[\d.,]*(?<!,)|\.\d+)(?:[eE][-+]?\d+)?|" + "|".join(map(re.escape, _NANS)))
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_COMMENT = re.compile(r"(?://|#(?<!\.#)(?![A-Z][A-Z/0]+[!?]?[,;\t]))[^\n]*")  # but not a spreadsheet's #N/A
_AXIS_NAMES = ("x|e|east|easting|points.0", "y|n|north|northing|points.1", "z|h|elev|elevation|height|points.2")
_UNCLEAR = "it is unclear which columns are coordinates; name the columns in a first row, as in id x y z"


class Layout(NamedTuple):
    separator: str
    decimal: str
    start: int  # the first line of points, from 0
    columns: list[int]  # of x, y and z, then of an unnamed index if there seems to be one


def parse_table(data: bytes) -> Arrays:
    source = io.TextIOWrapper(io.BytesIO(plain_text(data)), "utf-8", "replace").read().rstrip("\0\x1a \t\n")
    text = _COMMENT.sub("", source) if "#" in source or "//" in source else source
    separator, decimal, start, columns = _find_layout(source, text)
    check_triangles(text.count("\n") + 1 - start)
    body = text.split("\n", start)[-1].encode()
    options = {"sep": r"\s+" if separator == " " else separator, "skipinitialspace": True, "low_memory": False}
    options |= {"names": range(max(columns) + 1), "usecols": columns, "index_col": False, "keep_default_na": False}
    table = pd.read_csv(io.BytesIO(body), decimal=decimal, na_values=_NANS, **options)
    if not all(dtype.kind in "iuf" for dtype in table.dtypes):  # again, slowly, and with the lines' numbers
        table = pd.read_csv(io.BytesIO(body), dtype=str, skip_blank_lines=False, **options)
        table = _to_numbers(table.set_axis(table.index + start + 1))
    values = table[columns].to_numpy(np.float64)
    # The columns of an image count up as an index does, and then start again.
    if (np.diff(values[:, 3:], axis=0) < 0).any():
        raise InputError(_UNCLEAR)
    return values[:, :3], NO_FACES


def parse_pts(data: bytes) -> Arrays:
    """Leica's tables, in which the count of each scan's points stands on a line before them."""
    data, count_line = plain_text(data), re.compile(rb"(?m)^[ \t]*(\d+)[ \t]*(?=\r?\n)")
    points, _ = parse_table(count_line.sub(b"", data))
    if len(points) < (expected := sum(map(int, count_line.findall(data)))):
        raise InputError(f"truncated: it holds {len(points):,} of its {expected:,} points")
    return points, NO_FACES


def _find_layout(source: str, text: str) -> Layout:
    """From the first rows. The names of the columns may be in a comment, which only `source` still has."""
    lines = text[:SAMPLE_BYTES].split("\n")
    separator, usual = _find_separator(lines)
    # A row with one bad value is a damaged point, to be reported, and not a title to pass over.
    start = next(i for i, line in enumerate(lines) if _is_point(_cells(line, separator), usual))
    rows = [_cells(line, separator) for line in lines[start : start + SAMPLE_ROWS]]
    rows = [cells for cells in rows if len(cells) > usual[2]]
    if separator == "," and _are_column_numbers(rows):
        start, rows = start + 1, rows[1:]
    narrowest, widest = min(rows, key=len), max(rows, key=len)
    if separator == "," and _numeric(widest[len(narrowest) :]):
        _refuse_stray_commas(widest)
    headings = (_named_columns(line, separator, rows) for line in reversed(source.split("\n", start)[:start]))
    columns = next(filter(None, headings), None) or _unnamed_columns(usual, rows)
    last = _cells(text[text.rfind("\n") + 1 :], separator)
    if usual[0] < min(columns[:3]) and usual[0] not in _numeric(last) and set(columns[:3]) <= set(_numeric(last)):
        raise InputError(f"its last row begins with {last[usual[0]]!r}, not a number; remove it if it is a total")
    commas = [cell for row in rows for cell in row[: max(columns) + 1] if "," in cell and _NUMBER.fullmatch(cell)]
    return Layout(separator, "." if all(map(_THOUSANDS.fullmatch, commas)) else ",", start, columns)


def _find_separator(lines: list[str]) -> tuple[str, list[int]]:
    """The separator that gives the most numbers, and the columns that they are in."""
    sample = list(islice((line for line in lines if len(_NUMBER.findall(line.replace(",", " "))) >= 3), SAMPLE_ROWS))
    found = {}
    for separator in (separator for separator in _SEPARATORS if separator in "".join(sample)):
        rows = (_cells(line, separator) for line in reversed(sample))  # so that a title loses a tie
        found[separator] = [(len(cells), numeric) for cells in rows if len(numeric := _numeric(cells)) >= 3]
    if not any(found.values()):
        raise InputError("holds no rows of three numbers, separated by spaces, tabs, commas or semicolons")
    separator = max(found, key=lambda key: sum(len(numeric) for _, numeric in found[key]))
    usual_width = mode(width for width, _ in found[separator])
    return separator, sorted({i for width, numeric in found[separator] if width == usual_width for i in numeric})


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _numeric(cells: list[str]) -> tuple[int, ...]:
    return tuple(i for i, cell in enumerate(cells) if _NUMBER.fullmatch(cell))


def _is_point(cells: list[str], usual: list[int]) -> bool:
    found = set(_numeric(cells)) & set(usual[:3])
    return len(found) == 3 or (len(found) == 2 and len(cells) == usual[-1] + 1)


def _are_column_numbers(rows: list[list[str]]) -> bool:
    """pandas calls unnamed columns 0, 1, 2, which is no point if an index or fractions follow."""
    names = [cell for cell in rows[0] if cell]
    is_counting = len(rows) > 1 and names == [str(i) for i in range(len(names))]
    return is_counting and (not rows[0][0] or all("." in cell for cell in rows[1][:3]))


def _named_columns(line: str, separator: str, rows: list[list[str]]) -> list[int]:
    line = re.sub(r"^[#/%\s]*[#/%]|\(.*?\)|\[.*?\]", "", line)  # without a comment mark, or units
    names = [re.sub("(?<=[a-z])(?=[XYZ]$)", "_", name).lower() for name in _cells(line, separator)]
    columns = []
    for axis, synonyms in zip("xyz", _AXIS_NAMES, strict=True):
        tests = (axis, synonyms, rf"(?!.*normal)(.*[\W_])?{axis}([\W_].*)?")  # the last finds pos_x and x_mm
        columns += [i for test in tests for i, name in enumerate(names) if re.fullmatch(test, name)][:1]
    if len(set(columns)) < 3 or max(columns) >= len(rows[0]):
        return []
    unnamed = len(rows[0]) - len(names)
    if unnamed == 1 and _steps(rows, 0) == {1}:  # R does not name its index
        return [column + 1 for column in columns]
    if separator == "," and unnamed == len(names):
        _refuse_stray_commas(rows[0])
    # Otherwise the line is a title that happens to mention the axes.
    return columns if unnamed == 0 or max(columns) == 2 or separator != " " else []


def _unnamed_columns(numeric: list[int], rows: list[list[str]]) -> list[int]:
    steps = _steps(rows, numeric[0]) if len(numeric) > 3 else set()
    columns = [*numeric[1:4], numeric[0]] if steps == {1} else numeric[:3]
    if (steps - {1} and min(steps) > 0) or columns[2] != columns[0] + 2:
        raise InputError(_UNCLEAR)
    return columns


def _steps(rows: list[list[str]], column: int) -> set[int]:
    """The differences down a column, if it is all whole numbers."""
    cells = [row[column] for row in rows if row[column]]
    return {int(b) - int(a) for a, b in pairwise(cells)} if all(map(str.isdecimal, cells)) else set()


def _to_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """For a table, indexed by line, that holds decimal commas, empty cells or words."""
    cells = table.fillna("").stack().str.strip().str.replace("−", "-")
    # Empty rows, repeated headings and closing remarks hold no point.
    cells = cells[(cells.str.contains(r"[\d#]") | cells.isin(_NANS)).groupby(level=0).transform("any")]
    with_comma = cells[cells.str.contains(",")]
    if len(with_comma) and with_comma.str.fullmatch(_THOUSANDS.pattern).all():
        _refuse(with_comma, "may have a decimal comma or a thousands separator; save it with decimal points only")
    if len(with_comma) and (with_point := cells.str.contains(".", regex=False) & ~cells.isin(_NANS)).any():
        _refuse(min(with_comma, cells[with_point], key=len), "is among both decimal commas and points; use points only")
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if len(bad := cells[numbers.isna() & ~cells.isin(_NANS)]):
        _refuse(bad, "is not a number" if bad.iloc[0] else "is an empty coordinate")
    return numbers.unstack()


def _refuse_stray_commas(cells: list[str]) -> None:
    raise InputError(f"the row {','.join(cells)[:80]!r} has too many values; save numbers without commas in them")


def _refuse(cells: pd.Series, cause: str) -> None:
    raise InputError(f"line {cells.index[0][0]}: {cells.iloc[0][:40]!r} {cause}")
