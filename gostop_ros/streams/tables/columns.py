"""Columns of t, x, y and polarity, and how to tell which column is which."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.streams.read_report import ReadReport

TIME_NAME = re.compile(
    r"(t|ts|time|times|timestamps?|sec|seconds)([ _(\[]+(?P<unit>s|ms|us|ns)[)\]]?)?", re.IGNORECASE
)
_X_NAME = re.compile(r"xs?([ _(\[]+px[)\]]?)?", re.IGNORECASE)
_Y_NAME = re.compile(r"ys?([ _(\[]+px[)\]]?)?", re.IGNORECASE)
_POLARITY_NAME = re.compile(r"ps?|pol|polarity|polarities|on", re.IGNORECASE)

# The indices of t, x, y and p in tables stored as txyp, xytp, xypt and tpxy.
_USUAL_ORDERS = ([0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2], [0, 2, 3, 1])

ColumnBlock = list[Array]  # t, x, y and p, of equal length
TableReader = Callable[[ReadReport], Iterator[Array]]  # yields blocks of a table's rows


@dataclass(frozen=True)
class EventColumns:
    """A file's events, in the file's own units and number types.

    Attributes:
        blocks: Reads the events from the start, a block at a time.
        metadata: Small values stored with the events, such as `width` or `time_unit`.
    """

    blocks: Callable[[ReadReport], Iterator[ColumnBlock]]
    metadata: dict[str, Any] = field(default_factory=dict)


def match_column_names(names: Collection[str]) -> list[str] | None:
    """Return the names that stand for t, x, y and p, or None unless all four are there."""
    matched = []
    for pattern in (TIME_NAME, _X_NAME, _Y_NAME, _POLARITY_NAME):
        matches = [name for name in names if pattern.fullmatch(name)]
        if not matches:
            return None
        matched.append(matches[0])
    return matched


def time_unit_metadata(time_name: str) -> dict[str, Any]:
    """Return the metadata that a column name such as `t_us` states, which may be none."""
    match = TIME_NAME.fullmatch(time_name.lower())
    if match and match["unit"]:
        return {"time_unit": match["unit"]}
    return {}


def from_table(read_table: TableReader, order: list[int]) -> EventColumns:
    """Return the columns of a table. `order` holds the indices of t, x, y and p."""

    def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
        for rows in read_table(report):
            yield list(rows.T[order])

    return EventColumns(blocks)


def from_unnamed_table(path: Path, read_table: TableReader) -> EventColumns:
    """Return the columns of an (N, 4) table, identified by the values in its first block.

    Raises:
        GostopError: In none of the usual orders does t rise and p look like a polarity.
    """
    rows = next(read_table(ReadReport()), np.empty((0, 4))).astype(float)
    for order in _USUAL_ORDERS:
        t, _, _, polarity = rows.T[order]
        t_rises = np.sum(np.diff(t) < 0) <= len(rows) / 10
        is_polarity = np.sum(np.abs(polarity) > 1) <= len(rows) / 100
        if t_rises and is_polarity:
            return from_table(read_table, order)
    raise GostopError(f"{path} does not hold t, x, y and a polarity of 0, 1 or -1, in time order")
