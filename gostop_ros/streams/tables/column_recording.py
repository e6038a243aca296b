"""Recordings of bare columns, whose unit of time and sensor size may have to be inferred."""

import itertools
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EVENT, NO_EVENTS, Array, EventBatch, Frame
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams.images import to_8_bit
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording, flag_for
from gostop_ros.streams.sensor_size import Size, infer_size, orient_sides, to_pixels
from gostop_ros.streams.tables import row_order
from gostop_ros.streams.tables.columns import ColumnBlock, EventColumns, find_on_value
from gostop_ros.streams.tables.time_units import (
    check_precision,
    infer_unit,
    stated_unit,
    to_microseconds,
)

logger = logging.getLogger(__name__)

_SIDES_KEYS = ("resolution", "sensor_resolution", "sensor_size", "size", "shape")
_MIN_EVENTS_OUTSIDE = 100  # and a tenth of all, to show that a stated size is wrong


@dataclass(frozen=True)
class Conventions:
    """What the numbers in a recording's columns mean.

    Attributes:
        size: The sensor's width and height.
        unit: The unit of time: "s", "ms", "us" or "ns".
        offset_us: What is added to every time.
        on_value: The polarity that stands for ON, or None if every positive one does.
    """

    size: Size
    unit: str
    offset_us: int
    on_value: int | None

    @classmethod
    def of(
        cls,
        name: object,
        columns: EventColumns,
        settings: InputSettings,
        frame_size: Size | None = None,
    ) -> "Conventions":
        """Take each from the settings, or else from the metadata, or else infer and log it.

        Raises:
            GostopError: There are no events, or they leave something ambiguous.
        """
        first_block = _first_block(name, columns)
        times, x, y, polarities = first_block
        check_precision(name, times)
        size = _sensor_size(name, columns, first_block, settings, frame_size)

        unit = stated_unit(columns.metadata) if settings.time_unit == "auto" else settings.time_unit
        if not unit:
            unit = infer_unit(times, x, y, size)
            if not unit:
                raise GostopError(
                    f"{name} does not say its unit of time; its first {len(times)} events run from"
                    f" {times[0]} to {times[-1]}. Give {flag_for('time_unit')}: s, ms, us or ns"
                )
            logger.info(f"{name} is taken to have its times in {unit}, from their values")

        later_polarities = (block[3] for block in columns.blocks(ReadReport()))
        on_value = find_on_value(name, itertools.chain([polarities], later_polarities))
        if on_value is not None:
            logger.info(f"{name} is taken to have the polarity {on_value} for ON")
        offset = np.ravel(columns.metadata.get("t_offset", 0))
        return cls(size, unit, int(to_microseconds(offset, unit)[0]), on_value)

    def times_us(self, times: Array) -> Array:
        """Convert times on the events' clock."""
        return to_microseconds(times, self.unit) + self.offset_us

    def events(self, block: ColumnBlock) -> Array:
        """Convert columns of t, x, y and polarity to `EVENT` records, in the same order."""
        t, x, y, polarity = block
        events = np.empty(len(t), EVENT)
        events["t_us"] = self.times_us(t)
        events["x"] = to_pixels(x)
        events["y"] = to_pixels(y)
        events["on"] = polarity > 0 if self.on_value is None else polarity == self.on_value
        return events


class ColumnRecording(Recording):
    """A recording of `EventColumns`. `path` only names it, so they may be in memory.

    `frame_size` is for a subclass that reads its own frames.
    """

    def __init__(
        self,
        path: Path,
        columns: EventColumns,
        settings: InputSettings,
        frame_size: Size | None = None,
    ) -> None:
        if columns.frames and not frame_size:
            frame_size = columns.frames.size
        self._columns = columns
        self._conventions = Conventions.of(path, columns, settings, frame_size)
        self._has_logged_sorting = False
        size = self._conventions.size
        if frame_size and frame_size != size:
            logger.warning(
                f"{path}: the frames are left out, because they have {frame_size[0]} x"
                f" {frame_size[1]} px, but the events' sensor has {size[0]} x {size[1]}"
            )
        super().__init__(path, path.resolve().stem, size, has_frames=frame_size == size)

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        stored = (_without_blank_rows(block, report) for block in self._columns.blocks(report))
        converted = map(self._conventions.events, stored)
        first = next(filter(len, converted), NO_EVENTS)
        blocks: Iterator[Array] = itertools.chain([first], converted)
        if len(first) and row_order.is_scrambled(first["t_us"]):
            self._log_sorting()
            blocks = row_order.wholly_sorted(self.path, blocks)
        yield from row_order.in_time_order(blocks, self._log_sorting)

    def _log_sorting(self) -> None:
        if not self._has_logged_sorting:
            self._has_logged_sorting = True
            logger.info(f"{self.path} is not in time order, so its events are sorted")

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        frames = self._columns.frames
        assert frames
        if frames.unit:
            times_us = to_microseconds(frames.times, frames.unit)
        else:
            times_us = self._conventions.times_us(frames.times)
        for index, t_us in enumerate(times_us.tolist()):
            try:
                yield Frame(np.array(to_8_bit(frames.image(index)), order="C"), t_us)
            except GostopError as error:
                report.skip_frame(error)


def _first_block(name: object, columns: EventColumns) -> ColumnBlock:
    report = ReadReport()
    for stored in columns.blocks(report):
        block = _without_blank_rows(stored, report)
        if len(block[0]):
            return block
    raise GostopError("; ".join([f"{name} has no events", *report.warnings()]))


def _without_blank_rows(block: ColumnBlock, report: ReadReport) -> ColumnBlock:
    """Drop rows of zeros, which are damage, or room that was never filled. One may be an event."""
    is_blank = block[0] == 0
    if np.count_nonzero(is_blank) > 1:
        for column in block[1:]:
            is_blank &= column == 0
    count = int(np.count_nonzero(is_blank))
    if count <= 1:
        return block
    report.skip_packet("rows are all zeros", count)
    return [column[~is_blank] for column in block]


def _sensor_size(
    name: object,
    columns: EventColumns,
    first_block: ColumnBlock,
    settings: InputSettings,
    frame_size: Size | None,
) -> Size:
    if settings.size:
        width, height = parse_size(settings.size)
        return width, height
    size = _stated_size(columns.metadata)
    sides = _stated_sides(columns.metadata)
    if sides and not size:
        size = orient_sides(sides, columns.coordinates())
        logger.info(f"{name} is taken to be {size[0]} x {size[1]} px, from its stated sides")
    if size:
        _, x, y, _ = first_block
        outside_count = np.count_nonzero((x >= size[0]) | (y >= size[1]))
        if outside_count < max(_MIN_EVENTS_OUTSIDE, len(x) / 10):
            return size
        logger.warning(f"{name} states {size[0]} x {size[1]} px, but its events do not fit in that")
    return infer_size(name, columns.coordinates(), frame_size, columns.possible_sizes)


def _stated_size(metadata: dict[str, Any]) -> Size | None:
    """Return the size if the metadata has a `width` and a `height`, or a `geometry`."""
    try:
        width, height = (int(np.ravel(metadata[key])[0]) for key in ("width", "height"))
    except (KeyError, IndexError, ValueError, TypeError, OverflowError):
        geometry = re.search(r"(\d+)x(\d+)", str(metadata.get("geometry")))  # as Metavision has
        return (int(geometry[1]), int(geometry[2])) if geometry else None
    return (width, height) if width or height else None


def _stated_sides(metadata: dict[str, Any]) -> list[int] | None:
    """Return a stated pair of sides, which may be in either order."""
    for key in _SIDES_KEYS:
        values = np.ravel(metadata.get(key, ()))[:2]
        if (
            len(values) == 2
            and values.dtype.kind in "iuf"
            and ((values >= 1) & (values < 1e9)).all()
        ):
            return [int(value) for value in values]
    return None
