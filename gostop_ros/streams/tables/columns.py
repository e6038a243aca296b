"""Recordings of bare columns, which may not say their unit of time or their sensor's size."""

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
from gostop_ros.streams.tables.array_files import EventColumns

logger = logging.getLogger(__name__)


_US_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UNIT_NAMES = {"s": "s|sec.*", "ms": "ms|milli.*", "us": "[uµμ]s|micro.*", "ns": "ns|nano.*"}
_UNIX_TIME_US = (1e15, 4e15)  # the years 2001 to 2096
_SENSORS = (
    (128, 128), (240, 180), (304, 240), (320, 240), (320, 320), (346, 260), (480, 360), (512, 384),
    (640, 480), (1280, 720), (1280, 800), (1280, 960),
)  # fmt: skip
_EDGE = 0.95  # events must reach this far across a known sensor, both ways, to be taken for its
_SLOWEST_HZ, _FASTEST_HZ_PER_PX = 2000, 300  # event rates that a real recording lies between
_SHORT_US = 10_000_000  # a recording this short may be made up, and as sparse as it likes
_LATEST_US = 1 << 61


def _stated_unit(facts: dict[str, Any]) -> str | None:
    for key in ("time_unit", "t_unit", "unit", "units"):
        value = np.ravel(facts.get(key, ""))[0]
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for unit, pattern in _UNIT_NAMES.items():
            if re.fullmatch(pattern, text.strip().lower()):
                return unit
    return None


def _likely_unit(times: Array, size: tuple[int, int]) -> str | None:
    """The one unit that makes Unix times of them, or else a usual one that gives a real rate."""
    times = times[np.isfinite(times)]
    if not len(times):
        return "us"
    low, middle, high = np.percentile(times.astype(float), [1, 50, 99])
    whole = times.dtype.kind != "f" or bool((times % 1 == 0).all())
    for unit in ("us", "ns") if whole else ("s", "us"):
        if _UNIX_TIME_US[0] < middle * _US_PER_UNIT[unit] < _UNIX_TIME_US[1]:
            return unit
    units = ["us" if whole else "s"]
    if whole and _UNIX_TIME_US[0] < 1000 * middle < _UNIX_TIME_US[1]:
        units = ["ms", "ns"]  # as µs, it would be a sensor that had run for weeks
    elif whole and np.mean(np.diff(times) % 1000 == 0) > 0.9:  # as from a sensor that counts µs
        units.append("ns")
    fitting = []
    for unit in units:
        span_us = max((high - low) * _US_PER_UNIT[unit], 1)
        rate_hz = 1e6 * len(times) / span_us
        sparse = rate_hz < _SLOWEST_HZ and span_us > _SHORT_US
        if not sparse and rate_hz <= _FASTEST_HZ_PER_PX * size[0] * size[1]:
            fitting.append(unit)
    return fitting[0] if len(fitting) == 1 else None


def _stated_size(facts: dict[str, Any]) -> tuple[int, ...]:
    """Only named sides count: a pair of numbers may stand in either order."""
    try:
        return tuple(int(np.ravel(facts[side])[0]) for side in ("width", "height"))
    except (KeyError, ValueError, TypeError, OverflowError):
        return ()


def _likely_size(path: Path, columns: EventColumns, facts: dict[str, Any]) -> tuple[int, int]:
    """The stated or known sensor whose edges the events reach."""
    pairs = (np.ravel(facts.get(key, ())) for key in ("resolution", "sensor_size", "size", "shape"))
    sides = next((p[:2].tolist() for p in pairs if len(p) >= 2 and p.dtype.kind in "iu"), None)
    reach = np.zeros(2)
    for _, *xy, _ in columns.blocks(ReadReport()):
        found = [np.rint(axis[axis < MAX_SIDE_PX].max(initial=0).item()) + 1 for axis in xy]
        reach = np.maximum(reach, found)
        if sides and (reach > min(sides)).any():
            return (max(sides), min(sides)) if reach[0] > reach[1] else (min(sides), max(sides))
        if not sides and tuple(reach.tolist()) in _SENSORS:
            break
    if sides:
        return max(sides), min(sides)
    for size in _SENSORS:
        if (_EDGE * np.array(size) <= reach).all() and (reach <= size).all():
            return size
    raise GostopError(
        f"{path} does not say its sensor's size; its events span {reach[0]:.0f} x {reach[1]:.0f}"
        f" px. Give {flag_for('size')}, as WIDTHxHEIGHT"
    )


def _whole_us(times: Array, unit: str) -> Array:
    if times.dtype.kind == "f":
        times_us = np.nan_to_num(times.astype(float) * _US_PER_UNIT[unit], nan=-_LATEST_US)
        return np.asarray(np.rint(times_us))
    times = times.astype(np.int64)
    return (times + 500) // 1000 if unit == "ns" else times * int(_US_PER_UNIT[unit])


class ColumnRecording(Recording):
    """Flags come first; then what the file states; then what can be inferred, which is logged."""

    def __init__(
        self,
        path: Path,
        columns: EventColumns,
        settings: InputSettings,
        has_frames: bool = False,
    ) -> None:
        self._columns, facts = columns, columns.facts
        first = next(columns.blocks(damage := ReadReport()), None)
        if first is None or not len(first[0]):
            raise GostopError("; ".join([f"{path} has no events", *damage.warnings()]))
        size = parse_size(settings.size) or _stated_size(facts)
        if not size:
            size = _likely_size(path, columns, facts)
            logger.info("{} is taken to be {} x {} px, by its events' reach".format(path, *size))
        size = (size[0], size[1])
        unit = _stated_unit(facts) if settings.time_unit == "auto" else settings.time_unit
        if not (unit := unit or _likely_unit(first[0], size)):
            raise GostopError(
                f"{path} does not say its unit of time; its first {len(first[0])} events run from"
                f" {first[0][0]} to {first[0][-1]}. Give {flag_for('time_unit')}: s, ms, us or ns"
            )
        self._unit = unit
        self._offset_us = int(_whole_us(np.ravel(facts.get("t_offset", 0)), unit)[0])
        super().__init__(path, path.resolve().stem, size, has_frames)

    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        for t, x, y, polarity in self._columns.blocks(damage):
            events = np.empty(len(t), EVENT)
            events["t_us"] = np.clip(_whole_us(t, self._unit), -_LATEST_US, _LATEST_US)
            events["t_us"] += self._offset_us
            for name, axis in (("x", x), ("y", y)):
                whole = np.rint(axis) if axis.dtype.kind == "f" else axis.astype(np.int64)
                events[name] = np.where((whole >= 0) & (whole < MAX_SIDE_PX), whole, -1)
            events["on"] = polarity > 0
            if len(events):
                yield batch_of(events)
