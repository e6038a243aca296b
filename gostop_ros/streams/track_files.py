"""Track, truth and seed files: text rows of `id seconds x y`."""

import csv
import math
import re
from pathlib import Path
from typing import TextIO

import numpy as np

from gostop_ros.errors import GostopError
from gostop_ros.streams.data import Array

ROW = np.dtype([("id", "i8"), ("t_us", "i8"), ("x", "f8"), ("y", "f8")])
_COLUMN_NAMES = (
    r"(track|feature)?[ _]?id|track|feature",
    r"t|ts|time.*|sec.*|stamp",
    r"x|x[ _(].*",
    r"y|y[ _(].*",
)
_LONGEST_LINE = 10_000
_LARGEST = (2**32 - 1, 1e11, 1e6, 1e6)


def _cells(line: str) -> list[str]:
    """Split a row. In quotes, or beside another separator, a comma is a decimal comma."""
    line = line.strip().rstrip(",;")
    separators = [mark for mark in ";\t" if mark in line]
    if not separators and "," in line and not re.search(r"\d +[-+.\d]", line):
        separators = [","]
    if separators:
        cells = next(csv.reader([line], delimiter=separators[0], skipinitialspace=True))
    else:
        cells = line.split()
    return [cell.strip(' "').replace(",", ".") for cell in cells]


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _column_order(header: list[str]) -> list[int] | None:
    """Where id, seconds, x and y stand, if `header` names all four."""
    order = [
        next((i for i, cell in enumerate(header) if re.fullmatch(name, cell, re.IGNORECASE)), -1)
        for name in _COLUMN_NAMES
    ]
    return None if -1 in order else order


def read_table(path: Path) -> Array:
    """Read float64 columns of id, seconds, x and y. Titles and a header may come first."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise GostopError(f"{path} is not UTF-8 text; expected rows of: id seconds x y") from None
    rows: list[list[float]] = []
    order, width = [0, 1, 2, 3], 4
    for line_number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE or "\0" in line:
            raise GostopError(f"{path} line {line_number} is not a text row of: id seconds x y")
        cells = _cells(line.lstrip("# "))
        numbers = [_number(cell) for cell in cells]
        if not rows and (named := _column_order(cells)):
            order, width = named, len(cells)
            continue
        is_title = not rows and None in numbers[:2] and 2 * numbers.count(None) >= len(numbers)
        if not cells or is_title or line.lstrip().startswith("#"):
            continue
        row = [n for i in order if len(cells) == width and (n := numbers[i]) is not None]
        if problem := _row_problem(row):
            raise GostopError(f"{path} line {line_number}: {problem}, but found {line[:80]!r}")
        rows.append(row)
    if not rows:
        raise GostopError(f"{path} has no rows of: id seconds x y")
    return np.array(rows)


def _row_problem(row: list[float]) -> str:
    if len(row) != 4:
        return "expected four numbers (id seconds x y)"
    if not all(map(math.isfinite, row)):
        return "expected finite numbers"
    if not (row[0].is_integer() and 0 <= row[0] <= _LARGEST[0]):
        return f"expected a whole id from 0 to {_LARGEST[0]}"
    if abs(row[1]) > _LARGEST[1] or max(abs(row[2]), abs(row[3])) > _LARGEST[2]:
        return "expected a time in seconds and a position in pixels"
    return ""


def read_seeds(path: Path) -> Array:
    """Each id's earliest row, as `ROW`s. A truth file therefore serves as seeds."""
    table = np.unique(read_table(path), axis=0)  # sorted by id, then by time
    first = np.unique(table[:, 0], return_index=True)[1]
    for index in first[first + 1 < len(table)]:
        if (table[index, :2] == table[index + 1, :2]).all():
            raise GostopError(f"{path} gives id {table[index, 0]:.0f} two positions at one time")
    seeds = np.empty(len(first), ROW)
    seeds["id"], seconds, seeds["x"], seeds["y"] = table[first].T
    seeds["t_us"] = np.rint(seconds * 1e6)
    return seeds


def write_rows(file: TextIO, rows: Array) -> None:
    """Append `ROW`s to an open track file."""
    file.writelines(
        f"{id_} {t_us / 1e6:.6f} {x:.3f} {y:.3f}\n" for id_, t_us, x, y in rows.tolist()
    )


def as_table(*parts: Array) -> Array:
    """`ROW`s as the columns that `read_table` gives."""
    rows = np.concatenate(parts)
    return np.column_stack([rows["id"], rows["t_us"] / 1e6, rows["x"], rows["y"]])
