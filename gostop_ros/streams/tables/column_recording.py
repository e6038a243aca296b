"""Recordings of bare columns, whose unit of time and sensor size may have to be inferred."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EVENT, MAX_SIDE_PX, Array, EventBatch, batch_of
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording, flag_for
from gostop_ros.streams.tables.columns import EventColumns

logger = logging.getLogger(__name__)

_US_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UNIT_PATTERNS = {"s": "s|sec.*", "ms": "ms|milli.*", "us": "[uµμ]s|micro.*", "ns": "ns|nano.*"}
_MAX_TIME_US = 1 << 61  # leaves room to add an offset without overflow

# What real recordings are like.
_MIN_UNIX_TIME_US = 1e15  # the year 2001
_MAX_UNIX_TIME_US = 4e15  # the year 2096
_MIN_RATE_HZ = 2000
_MAX_RATE_HZ_PER_PIXEL = 300
_MAX_SPARSE_SPAN_US = 10_000_000  # a shorter recording may be synthetic, and of any low rate
_MIN_COVERAGE = 0.95  # the share of a sensor's width and height that its events reach across
_KNOWN_SENSOR_SIZES = (
    (128, 128),
    (240, 180),
    (304, 240),
    (320, 240),
    (320, 320),
    (346, 260),
    (480, 360),
    (512, 384),
    (640, 480),
    (1280, 720),
    (1280, 800),
    (1280, 960),
)


class ColumnRecording(Recording):
    """A recording of `EventColumns`.

    The sensor's size and the unit of time come from the settings, or else from the file's
    metadata, or else are inferred from the events.
    """

    def __init__(
        self,
        path: Path,
        columns: EventColumns,
        settings: InputSettings,
        has_frames: bool = False,
    ) -> None:
        report = ReadReport()
        first_block = next(columns.blocks(report), None)
        if first_block is None or not len(first_block[0]):
            raise GostopError("; ".join([f"{path} has no events", *report.warnings()]))
        times = first_block[0]

        size = _sensor_size(path, columns, settings)
        unit: str | None = settings.time_unit
        if unit == "auto":
            unit = _stated_unit(columns.metadata) or _infer_unit(times, size)
        if not unit:
            raise GostopError(
                f"{path} does not say its unit of time; its first {len(times)} events run from"
                f" {times[0]} to {times[-1]}. Give {flag_for('time_unit')}: s, ms, us or ns"
            )

        self._columns = columns
        self._unit = unit
        offset = np.ravel(columns.metadata.get("t_offset", 0))
        self._offset_us = int(_to_microseconds(offset, unit)[0])
        super().__init__(path, path.resolve().stem, size, has_frames)

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        for t, x, y, polarity in self._columns.blocks(report):
            events = np.empty(len(t), EVENT)
            events["t_us"] = np.clip(_to_microseconds(t, self._unit), -_MAX_TIME_US, _MAX_TIME_US)
            events["t_us"] += self._offset_us
            events["x"] = _to_pixels(x)
            events["y"] = _to_pixels(y)
            events["on"] = polarity > 0
            if len(events):
                yield batch_of(events)


def _to_microseconds(times: Array, unit: str) -> Array:
    """Round times to whole microseconds. NaN becomes a time so early that it is dropped later."""
    if times.dtype.kind == "f":
        times_us = np.nan_to_num(times.astype(float) * _US_PER_UNIT[unit], nan=-_MAX_TIME_US)
        return np.asarray(np.rint(times_us))
    times = times.astype(np.int64)
    if unit == "ns":
        return np.asarray((times + 500) // 1000)
    return np.asarray(times * int(_US_PER_UNIT[unit]))


def _to_pixels(coordinates: Array) -> Array:
    """Round coordinates. One that is on no sensor becomes -1, so that it cannot wrap onto one."""
    is_float = coordinates.dtype.kind == "f"
    pixels = np.rint(coordinates) if is_float else coordinates.astype(np.int64)
    return np.where((pixels >= 0) & (pixels < MAX_SIDE_PX), pixels, -1)


def _stated_unit(metadata: dict[str, Any]) -> str | None:
    for key in ("time_unit", "t_unit", "unit", "units"):
        value = np.ravel(metadata.get(key, ""))[0]
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for unit, pattern in _UNIT_PATTERNS.items():
            if re.fullmatch(pattern, text.strip().lower()):
                return unit
    return None


def _infer_unit(times: Array, size: tuple[int, int]) -> str | None:
    """Return the unit that makes these Unix times, or else the usual one that gives a real rate.

    Return None if no unit fits, or if two do.
    """
    times = times[np.isfinite(times)]
    if not len(times):
        return "us"
    early, median, late = np.percentile(times.astype(float), [1, 50, 99])
    are_integers = times.dtype.kind != "f" or bool((times % 1 == 0).all())

    def gives_unix_times(unit: str) -> bool:
        return bool(_MIN_UNIX_TIME_US < median * _US_PER_UNIT[unit] < _MAX_UNIX_TIME_US)

    def gives_real_rate(unit: str) -> bool:
        span_us = max((late - early) * _US_PER_UNIT[unit], 1)
        rate_hz = 1e6 * len(times) / span_us
        if rate_hz < _MIN_RATE_HZ and span_us > _MAX_SPARSE_SPAN_US:
            return False
        return bool(rate_hz <= _MAX_RATE_HZ_PER_PIXEL * size[0] * size[1])

    for unit in ("us", "ns") if are_integers else ("s", "us"):
        if gives_unix_times(unit):
            return unit

    if not are_integers:
        candidates = ["s"]
    elif gives_unix_times("ms"):
        candidates = ["ms", "ns"]  # in microseconds, the sensor would have run for weeks
    elif np.mean(np.diff(times) % 1000 == 0) > 0.9:
        candidates = ["us", "ns"]  # nanoseconds from a microsecond clock come in steps of 1000
    else:
        candidates = ["us"]
    plausible = [unit for unit in candidates if gives_real_rate(unit)]
    return plausible[0] if len(plausible) == 1 else None


def _sensor_size(path: Path, columns: EventColumns, settings: InputSettings) -> tuple[int, int]:
    stated = parse_size(settings.size) or _stated_size(columns.metadata)
    if stated:
        width, height = stated
    else:
        width, height = _infer_size(path, columns)
        logger.info(f"{path} is taken to be {width} x {height} px, from its events' extent")
    return width, height


def _stated_size(metadata: dict[str, Any]) -> tuple[int, int] | None:
    """Return the size if the metadata names both `width` and `height`."""
    try:
        return int(np.ravel(metadata["width"])[0]), int(np.ravel(metadata["height"])[0])
    except (KeyError, ValueError, TypeError, OverflowError):
        return None


def _stated_sides(metadata: dict[str, Any]) -> list[int] | None:
    """Return the shorter and the longer side of a stated pair, which may be in either order."""
    for key in ("resolution", "sensor_size", "size", "shape"):
        values = np.ravel(metadata.get(key, ()))
        if len(values) >= 2 and values.dtype.kind in "iu":
            return sorted(values[:2].tolist())
    return None


def _infer_size(path: Path, columns: EventColumns) -> tuple[int, int]:
    """Return the stated sides in the order that fits the events, or the known sensor they fill."""
    sides = _stated_sides(columns.metadata)
    if sides:
        short, long = sides
        for width, height in _growing_extents(columns):
            if max(width, height) > short:
                return (long, short) if width > height else (short, long)
        return long, short

    width = 0
    height = 0
    for width, height in _growing_extents(columns):
        if (width, height) in _KNOWN_SENSOR_SIZES:
            break
    for sensor_width, sensor_height in _KNOWN_SENSOR_SIZES:
        fills_width = _MIN_COVERAGE * sensor_width <= width <= sensor_width
        fills_height = _MIN_COVERAGE * sensor_height <= height <= sensor_height
        if fills_width and fills_height:
            return sensor_width, sensor_height
    raise GostopError(
        f"{path} does not say its sensor's size; its events span {width} x {height}"
        f" px. Give {flag_for('size')}, as WIDTHxHEIGHT"
    )


def _growing_extents(columns: EventColumns) -> Iterator[tuple[int, int]]:
    """After each block, yield the width and height that all events so far need."""
    width = 0
    height = 0
    for _, x, y, _ in columns.blocks(ReadReport()):
        width = max(width, _extent(x))
        height = max(height, _extent(y))
        yield width, height


def _extent(coordinates: Array) -> int:
    largest = coordinates[coordinates < MAX_SIDE_PX].max(initial=0)
    return round(float(largest)) + 1
