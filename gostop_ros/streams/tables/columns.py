"""Columns of t, x, y and polarity, and how to tell which column is which."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import MAX_SIDE_PX, Array
from gostop_ros.streams.read_report import ReadReport

TIME_NAME = re.compile(
    r"(t|ts|time|times|timestamps?|sec|seconds)([ _(\[]+(?P<unit>s|ms|us|ns)[)\]]?)?", re.IGNORECASE
)
_X_NAME = re.compile(r"xs?([ _(\[]+px[)\]]?)?", re.IGNORECASE)
_Y_NAME = re.compile(r"ys?([ _(\[]+px[)\]]?)?", re.IGNORECASE)
_POLARITY_NAME = re.compile(r"ps?|pol|polarity|polarities|on", re.IGNORECASE)

# The indices of t, x, y and p in tables stored as txyp, xytp, xypt and tpxy.
_USUAL_ORDERS = ([0, 1, 2, 3], [2, 0, 1, 3], [3, 0, 1, 2], [0, 2, 3, 1])
_POLARITY_VALUES = (-1, 0, 1, 2, 255)  # 255 is -1 in an unsigned byte
_MIN_POLARITY_SHARE = 0.99

ColumnBlock = list[Array]  # t, x, y and p, of equal length
TableReader = Callable[[ReadReport], Iterator[Array]]  # yields blocks of a table's rows

GAP: ColumnBlock = [np.empty(0)] * 4  # a block with no rows stands for events that are lost


@dataclass(frozen=True)
class StoredFrames:
    """The frames that are stored with a file's events.

    Attributes:
        size: Their width and height.
        times: Their times, in `unit` or else in the events' unit.
        image: Reads the frame of an index, as grey or BGR. It may raise `GostopError`.
        unit: The unit that the times' name states, if any.
    """

    size: tuple[int, int]
    times: Array
    image: Callable[[int], Array]
    unit: str | None = None


@dataclass(frozen=True)
class EventColumns:
    """A file's events, in the file's own units and number types.

    Attributes:
        blocks: Reads the events from the start, a block at a time.
        metadata: Small values stored with the events, such as `width` or `time_unit`.
        frames: The same camera's frames, if any.
        possible_sizes: The sensors that write this format, smallest first, if they are known.
    """

    blocks: Callable[[ReadReport], Iterator[ColumnBlock]]
    metadata: dict[str, Any] = field(default_factory=dict)
    frames: StoredFrames | None = None
    possible_sizes: tuple[tuple[int, int], ...] = ()

    def coordinates(self) -> Iterator[ColumnBlock]:
        """Read x and y alone."""
        return (block[1:3] for block in self.blocks(ReadReport()))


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


def from_unnamed_table(name: object, read_table: TableReader) -> EventColumns:
    """Return the columns of a table of four or more, identified by the values in its first block.

    A first column that numbers the rows is ignored, and so are those after the events' four.

    Args:
        name: What messages call the table.
        read_table: Reads it.

    Raises:
        GostopError: In none of the usual orders does p look like a polarity.
    """
    rows = next(filter(len, read_table(ReadReport())), np.empty((0, 4)))
    return from_table(read_table, column_order(name, rows))


def column_order(name: object, rows: Array) -> list[int]:
    """Return the indices of t, x, y and p in some rows of a table. See `from_unnamed_table`."""
    rows = np.asarray(rows, float)[~np.ma.getmaskarray(rows).any(axis=1)]
    first = int(rows.shape[1] > 4 and len(rows) > 1 and (np.diff(rows[:, 0]) == 1).all())
    orders = [
        [first + index for index in order]
        for order in _USUAL_ORDERS
        if np.isin(rows[:, first + order[3]], _POLARITY_VALUES).sum()
        >= _MIN_POLARITY_SHARE * len(rows)
    ]
    if not orders:
        raise GostopError(f"{name} does not hold t, x, y and a polarity, in any usual order")
    return max(orders, key=lambda order: _likeness(*rows.T[order[:3]]))


def _likeness(t: Array, x: Array, y: Array) -> tuple[bool, bool, float]:
    """Rank how much three columns look like times and pixels. The rows need not be sorted."""
    pixels = np.concatenate([x, y])
    is_on_sensor = np.abs(pixels) < MAX_SIDE_PX
    is_whole = pixels == np.rint(pixels)
    displacement = np.abs(np.argsort(t, kind="stable") - np.arange(len(t))).sum()
    most = 0.9 * len(pixels)
    return bool(is_on_sensor.sum() >= most), bool(is_whole.sum() >= most), -float(displacement)


def find_on_value(name: object, polarities: Iterable[Array]) -> int | None:
    """Return the value that stands for ON, or None if every positive value does.

    Args:
        name: What messages call the events.
        polarities: Their polarities, in blocks. They are read until one is not 1.

    Raises:
        GostopError: The values are none of the usual pairs.
    """
    has_ones = False
    for block in polarities:
        is_one = block == 1
        has_ones |= bool(is_one.any())
        others = block[~is_one]
        if not len(others):
            continue
        for other, on_value in ((2, 2), (255, 1)):
            if has_ones and np.mean(others == other) > _MIN_POLARITY_SHARE:
                return on_value
        is_on = block > 0
        if is_on.all() or not (has_ones or is_on.any()):
            values = np.unique(block)
            if len(values) > 1:
                raise GostopError(
                    f"{name} has polarities of {', '.join(f'{value:g}' for value in values[:5])}:"
                    " make them 0 for OFF and 1 for ON"
                )
            if values[0] == 2:
                return 2
        return None
    return None
