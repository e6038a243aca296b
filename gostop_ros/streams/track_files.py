"""Track, truth and seed files: text rows of `id seconds x y`."""

import array
import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array

if TYPE_CHECKING:
    from gostop_ros.streams.recording import Recording

_COLUMN_NAMES = (
    r"(track|feature)?[ _]?id|track|feature",
    r"t|ts|time.*|sec.*|stamp",
    r"x|x[ _(].*",
    r"y|y[ _(].*",
)
_LONGEST_LINE = 10_000
_STATUSES = (1, 0, -1, -2)  # of a fifth column, as in MultiTrack; 1 is visible
_SEED_TIME_SLACK_US = 100_000  # a frame may be exposed before a recording's first event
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


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE or "\0" in line:
                    raise GostopError(f"{path} line {number} is not a text row of: id seconds x y")
                yield number, line.rstrip("\n")
    except UnicodeDecodeError:
        raise GostopError(f"{path} is not UTF-8 text; expected rows of: id seconds x y") from None


def _read(path: Path) -> Array:
    """Columns of id, seconds, x, y, whether it is visible, and the line's number."""
    rows, order, width = array.array("d"), [0, 1, 2, 3], 0
    for line_number, line in _lines(path):
        cells = _cells(line.lstrip("# "))
        numbers = [_number(cell) for cell in cells]
        if not rows and (named := _column_order(cells)):
            order, width = named, len(cells)
            continue
        is_title = not rows and None in numbers[:2] and 2 * numbers.count(None) >= len(numbers)
        if not any(cells) or is_title or line.lstrip().startswith("#"):
            continue
        # With commas between the columns, a fifth is more likely half of a decimal number.
        has_status = not width and len(cells) == 5 and numbers[4] in _STATUSES and "," not in line
        fits = has_status or len(cells) == (width or 4)
        row = [n for i in order if fits and (n := numbers[i]) is not None]
        if problem := _row_problem(row):
            raise GostopError(f"{path} line {line_number}: {problem}, but found {line[:80]!r}")
        rows.extend([*row, not has_status or numbers[4] == 1, line_number])
    if not rows:
        raise GostopError(f"{path} has no rows of: id seconds x y")
    return np.frombuffer(rows).reshape(-1, 6)


def read_table(path: Path) -> Array:
    """Read float64 columns of id, seconds, x and y. Titles and a header may come first."""
    return _read(path)[:, :4]


def read_truth(path: Path) -> Array:
    """`read_table`'s columns, and a fifth: 1 unless the file says that the point is hidden."""
    return _read(path)[:, :5]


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


def read_seeds(path: Path, recording: "Recording | None" = None) -> Array:
    """Each id's earliest row, as `ROW`s, so a truth file serves. They must lie in `recording`."""
    table = _read(path)
    table = table[np.lexsort(table.T[1::-1])]  # by id, then by time, then by line
    _, first, owner = np.unique(table[:, 0], return_index=True, return_inverse=True)
    same = table[:, 1:4] == table[first[owner], 1:4]
    for index in np.flatnonzero(same[:, 0] & ~same.all(axis=1))[:1]:
        raise GostopError(
            f"{path} line {table[index, 5]:.0f} gives id {table[index, 0]:.0f} two positions at"
            f" one time; the other is on line {table[first[owner[index]], 5]:.0f}"
        )
    seeds, line_numbers = from_table(table[first]), table[first, 5]
    if recording and (misplaced := misplaced_seed(seeds, recording)):
        raise GostopError(f"{path} line {line_numbers[misplaced[0]]:.0f}: {misplaced[1]}")
    return seeds


def misplaced_seed(seeds: Array, recording: "Recording") -> tuple[int, str] | None:
    """The index of a seed that lies outside the image or the recording, and what to say of it."""
    (width, height), start_us = recording.size, recording.start_us
    needed_us = int(seeds["t_us"].max(initial=start_us)) - _SEED_TIME_SLACK_US
    reached = any(item.t_us >= needed_us for item in recording.items())
    last_us = math.inf if reached else recording.end_us + _SEED_TIME_SLACK_US
    for index, (track_id, t_us, x, y) in enumerate(seeds.tolist()):
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            return (
                index,
                f"seed {track_id} at ({x:g}, {y:g}) is outside the {width} x {height} image",
            )
        if not start_us - _SEED_TIME_SLACK_US <= t_us <= last_us:
            return index, (
                f"seed {track_id} is at {t_us / 1e6:.6f} s, but the recording runs from"
                f" {start_us / 1e6:.6f} to {recording.end_us / 1e6:.6f} s"
            )
    return None


def write_rows(file: TextIO, rows: Array) -> None:
    """Append `ROW`s to an open track file."""
    file.writelines(
        f"{id_} {t_us / 1e6:.6f} {x:.3f} {y:.3f}\n" for id_, t_us, x, y in rows.tolist()
    )


def from_table(table: Array) -> Array:
    """The `ROW`s of a table's first four columns."""
    rows = np.empty(len(table), ROW)
    rows["id"], seconds, rows["x"], rows["y"] = table.T[:4]
    rows["t_us"] = np.rint(seconds * 1e6)
    return rows


def as_table(*parts: Array) -> Array:
    """`ROW`s as the columns that `read_table` gives."""
    rows = np.concatenate(parts)
    return np.column_stack([rows["id"], rows["t_us"] / 1e6, rows["x"], rows["y"]])
