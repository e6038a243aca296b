"""Track, truth and seed files: text rows of `id seconds x y`.

These files are often typed by hand or saved from a spreadsheet, so each line is parsed on its own,
and an error names the line. A seed file may also have rows of `object NAME seconds CORNERS`.
"""

import array
import csv
import itertools
import logging
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ROW, Array
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.excerpt import Excerpt
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables.text_table import ends_within_number

logger = logging.getLogger(__name__)

_ID, _SECONDS, _X, _Y, _VISIBLE, _LINE = range(6)  # the columns that `_read_rows` returns
NORMALIZED_COLUMNS = ("x_normalized", "y_normalized")  # as the FeatureTracks message has them
_HEADER_PATTERNS = (
    r"(track|feature)?[ _]?id|track|feature",
    r"t|ts|time.*|sec.*|stamp",
    r"x|x[ _(](?!norm).*",
    r"y|y[ _(](?!norm).*",
)
_OBJECT_WORD = "object"
_OBJECT_START = re.compile(rf'[\s"]*{_OBJECT_WORD}[\s",;]', re.IGNORECASE)
_STATUSES = (1, 0, -1, -2)  # the values of MultiTrack's fifth column; 1 is visible
_MAX_LINE_LENGTH = 10_000
_RECENT_ROWS = 20
_MAX_ID = 2**32 - 1
_MAX_SECONDS = 1e11
_MAX_COORDINATE_PX = 1e6
_SEED_TIME_TOLERANCE_US = 100_000  # a frame may be exposed before a recording's first event


class ObjectRow(NamedTuple):
    """An object of a seed file. `corners` holds the 4 numbers of a box, or the 8 of an outline."""

    name: str
    t_us: int
    corners: Sequence[float]


def read_table(path: Path) -> Array:
    """Read a file as an (N, 4) float array of id, seconds, x and y.

    Titles, comments and a header that names the columns may come before the rows.

    Raises:
        GostopError: A row is malformed, or there are none.
    """
    return _read_rows(path)[:, :_VISIBLE]


def read_truth(path: Path) -> Array:
    """Read `read_table`'s columns and a fifth, which is 0 where the point is hidden and else 1."""
    return _read_rows(path)[:, :_LINE]


def read_seeds(path: Path, recording: Recording | None = None, may_be_empty: bool = False) -> Array:
    """Read the earliest row of each id as `ROW` records, so that a truth file serves as seeds.

    For an `Excerpt`, it is the earliest row within that.

    Raises:
        GostopError: An id has two positions at its earliest time, or a seed lies outside
            `recording`.
    """
    table = _read_rows(path, may_be_empty)
    return _earliest_rows(table, f"{path} line", recording) if len(table) else from_table(table)


def read_objects(path: Path) -> list[ObjectRow]:
    """Read a seed file's objects.

    Raises:
        GostopError: One's row is malformed.
    """
    objects = []
    for line_number, line, _ in _read_lines(path):
        if _is_object(line):
            cells = _split_cells(line)
            parsed = map(_parse_number, cells[2:])
            numbers = [n for n in parsed if n is not None and abs(n) <= _MAX_SECONDS]
            if len(numbers) not in (5, 9) or len(numbers) != len(cells) - 2:
                raise GostopError(
                    f"{path} line {line_number}: expected {_OBJECT_WORD}, a name, seconds, and a"
                    f" box or four corners, but found {line[:80]!r}"
                )
            objects.append(ObjectRow(cells[1], round(numbers[0] * 1e6), numbers[1:]))
    return objects


def write_objects(file: TextIO, objects: Iterable[ObjectRow]) -> None:
    """Append objects to an open seed file."""
    for name, t_us, corners in objects:
        cells = [_OBJECT_WORD, name, f"{t_us / 1e6:.6f}", *(f"{value:.3f}" for value in corners)]
        file.write(("," if _is_csv(file) else " ").join(cells) + "\n")


def seeds_of_table(table: Array, name: str, recording: Recording | None = None) -> Array:
    """Like `read_seeds`, for an (N, 4) float array of id, seconds, x and y."""
    for index, row in enumerate(table.tolist()):
        if problem := _row_problem(row):
            raise GostopError(f"{name} row {index}: {problem}, but found {row}")
    numbered = np.column_stack([table, np.ones(len(table)), np.arange(len(table))])
    return _earliest_rows(numbered, f"{name} row", recording)


def _earliest_rows(table: Array, place: str, recording: Recording | None) -> Array:
    """Return the seeds of a table like `_read_rows`'. `place` is what precedes a row's number."""
    if isinstance(recording, Excerpt):
        table = _rows_within(table, recording)
    table = table[np.lexsort((table[:, _SECONDS], table[:, _ID]))]  # stable, so ties go by line
    _, first_rows, id_indices = np.unique(table[:, _ID], return_index=True, return_inverse=True)
    seed_table = table[first_rows]

    seed_of_row = seed_table[id_indices]
    same_time = table[:, _SECONDS] == seed_of_row[:, _SECONDS]
    same_position = (table[:, [_X, _Y]] == seed_of_row[:, [_X, _Y]]).all(axis=1)
    conflicts = np.flatnonzero(same_time & ~same_position)
    if len(conflicts):
        row = conflicts[0]
        raise GostopError(
            f"{place} {table[row, _LINE]:.0f} gives id {table[row, _ID]:.0f} two positions at"
            f" one time; the other is on {place.split()[-1]} {seed_of_row[row, _LINE]:.0f}"
        )

    seeds = from_table(seed_table)
    misplaced = misplaced_seed(seeds, recording) if recording else None
    if misplaced:
        index, problem = misplaced
        raise GostopError(f"{place} {seed_table[index, _LINE]:.0f}: {problem}")
    return seeds


def _rows_within(table: Array, excerpt: Excerpt) -> Array:
    is_within = excerpt.holds(np.rint(table[:, _SECONDS] * 1e6))
    if not is_within.any():
        raise GostopError(f"no seed has a row {excerpt.span_text}")
    if missing := len(np.setdiff1d(table[:, _ID], table[is_within, _ID])):
        logger.warning(f"{missing} seeds are left out, as they have no row {excerpt.span_text}")
    return np.asarray(table[is_within])


def misplaced_seed(seeds: Array, recording: Recording) -> tuple[int, str] | None:
    """Find a seed outside the image or the recording's time span.

    Returns:
        Its index and a message, or None if all seeds are inside.
    """
    width, height = recording.size
    for index, (track_id, _, x, y) in enumerate(seeds.tolist()):
        if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
            problem = f"seed {track_id} at ({x:g}, {y:g}) is outside the {width} x {height} image"
            return index, problem
    extremes = {int(seeds["t_us"].argmin()), int(seeds["t_us"].argmax())} if len(seeds) else ()
    for index in sorted(extremes):
        if problem := misplaced_time(int(seeds["t_us"][index]), recording):
            return index, f"seed {seeds['id'][index]} {problem}"
    return None


def misplaced_time(t_us: int, recording: Recording) -> str:
    """Return the end of a sentence that says why nothing can start at a time, if that is so."""
    # `end_us` reads the whole recording, so read only as far as the time.
    if t_us >= recording.start_us - _SEED_TIME_TOLERANCE_US and any(
        item.t_us >= t_us - _SEED_TIME_TOLERANCE_US for item in recording.items()
    ):
        return ""
    return (
        f"is at {t_us / 1e6:.6f} s, but the recording runs from"
        f" {recording.start_us / 1e6:.6f} to {recording.end_us / 1e6:.6f} s"
    )


def write_rows(file: TextIO, rows: Array, calibration: Calibration | None = None) -> None:
    """Append `ROW` records to an open track file. One named .csv gets commas and a header.

    With a calibration the rows end in normalised coordinates. `write_header` must then come first.
    """
    if not calibration and file.seekable() and file.tell() == 0:
        write_header(file)
    formats = ["{}", "{:.6f}", "{:.3f}", "{:.3f}"]
    columns = [rows["id"], rows["t_us"] / 1e6, rows["x"], rows["y"]]
    if calibration:
        formats += ["{:.6f}"] * 2
        columns += list(calibration.normalised(np.column_stack(columns[2:])).T)
    line = ("," if _is_csv(file) else " ").join(formats) + "\n"
    file.writelines(map(line.format, *(column.tolist() for column in columns)))


def write_header(file: TextIO, calibration: Calibration | None = None) -> None:
    """Name the columns of a .csv file, and those of any file that has more than the usual four."""
    names = ["id", "seconds", "x", "y", *(NORMALIZED_COLUMNS if calibration else ())]
    if _is_csv(file):
        file.write(",".join(names) + "\n")
    elif calibration:
        file.write(f"# {' '.join(names)}\n")


def _is_csv(file: TextIO) -> bool:
    return str(getattr(file, "name", "")).lower().endswith(".csv")


def from_table(table: Array) -> Array:
    """Convert a table whose first columns are id, seconds, x and y to `ROW` records."""
    rows = np.empty(len(table), ROW)
    rows["id"] = table[:, _ID]
    rows["t_us"] = np.rint(table[:, _SECONDS] * 1e6)
    rows["x"] = table[:, _X]
    rows["y"] = table[:, _Y]
    return rows


def as_table(*batches: Array) -> Array:
    """Join arrays of `ROW` records into an (N, 4) table of id, seconds, x and y."""
    rows = np.concatenate(batches)
    return np.column_stack([rows["id"], rows["t_us"] / 1e6, rows["x"], rows["y"]])


def _read_rows(path: Path, may_be_empty: bool = False) -> Array:
    """Read an (N, 6) array of id, seconds, x, y, whether the point is visible, and line number."""
    values = array.array("d")
    column_order = [0, 1, 2, 3]
    header_length = 0  # stays 0 unless a header names the columns
    last_cells: deque[str] = deque(maxlen=_RECENT_ROWS)
    for line_number, line, has_newline in _read_lines(path):
        cells = _split_cells(line.lstrip("# "))
        numbers = [_parse_number(cell) for cell in cells]
        if not values:
            named_order = _parse_header(cells)
            if named_order:
                column_order = named_order
                header_length = len(cells)
            if named_order or _is_title(numbers):
                continue
        if not any(cells) or line.lstrip().startswith("#") or _is_object(line):
            continue

        last_cells.append(cells[-1])
        if not has_newline and ends_within_number(last_cells):
            logger.warning(f"{path} is cut short within line {line_number}, which is left out")
            break

        # With commas between the columns, a fifth is more likely half of a decimal number.
        has_status = (
            not header_length and len(cells) == 5 and numbers[4] in _STATUSES and "," not in line
        )
        row = []
        if has_status or len(cells) == (header_length or 4):
            selected = [numbers[column] for column in column_order]
            row = [number for number in selected if number is not None]
        problem = _row_problem(row)
        if problem:
            raise GostopError(f"{path} line {line_number}: {problem}, but found {line[:80]!r}")
        is_visible = not has_status or numbers[4] == 1
        values.extend([*row, is_visible, line_number])
    if not (values or may_be_empty):
        raise GostopError(f"{path} has no rows of: id seconds x y")
    return np.frombuffer(values).reshape(-1, 6)


def _read_lines(path: Path) -> Iterator[tuple[int, str, bool]]:
    """Yield each line's number, its text and whether it is ended. Refuse a binary file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number in itertools.count(1):
                line = file.readline(_MAX_LINE_LENGTH)
                if not line:
                    return
                if len(line) == _MAX_LINE_LENGTH or "\0" in line:
                    raise GostopError(f"{path} line {number} is not a text row of: id seconds x y")
                yield number, line.rstrip("\n"), line.endswith("\n")
    except UnicodeDecodeError:
        raise GostopError(f"{path} is not UTF-8 text; expected rows of: id seconds x y") from None


def _split_cells(line: str) -> list[str]:
    """Split a row. A comma is a decimal comma if it is in quotes or the separator is not one."""
    line = line.strip().rstrip(",;")
    separator = _find_separator(line)
    if separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split()
    return [cell.strip(' "').replace(",", ".") for cell in cells]


def _find_separator(line: str) -> str | None:
    """Return the character between a row's cells, or None if they are separated by spaces."""
    if ";" in line:
        return ";"
    if "\t" in line:
        return "\t"
    if "," in line and not re.search(r"\d +[-+.\d]", line):
        return ","
    return None


def _parse_number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _parse_header(cells: list[str]) -> list[int] | None:
    """Return the indices of id, seconds, x and y, or None unless `cells` names all four."""
    order = []
    for pattern in _HEADER_PATTERNS:
        matches = [i for i, cell in enumerate(cells) if re.fullmatch(pattern, cell, re.IGNORECASE)]
        if not matches:
            return None
        order.append(matches[0])
    return order


def _is_object(line: str) -> bool:
    """Return whether a row is meant as an object's, and is no title that begins with the word."""
    return bool(_OBJECT_START.match(line)) and len(re.findall(r"\d[\d.]*", line)) >= 4


def _is_title(numbers: list[float | None]) -> bool:
    """Return whether a line is mostly words, and has a word where the id or the time would be."""
    return None in numbers[:2] and 2 * numbers.count(None) >= len(numbers)


def _row_problem(row: list[float]) -> str | None:
    """Return what is wrong with a row of id, seconds, x and y, if anything is."""
    if len(row) != 4:
        return "expected four numbers (id seconds x y)"
    if not all(map(math.isfinite, row)):
        return "expected finite numbers"
    track_id, seconds, x, y = row
    if not (track_id.is_integer() and 0 <= track_id <= _MAX_ID):
        return f"expected a whole id from 0 to {_MAX_ID}"
    if abs(seconds) > _MAX_SECONDS or max(abs(x), abs(y)) > _MAX_COORDINATE_PX:
        return "expected a time in seconds and a position in pixels"
    return None
