"""Find the unit of a column of times, and convert it to microseconds."""

import re
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import MAX_SIDE_PX, Array
from gostop_ros.streams.sensor_size import to_pixels

_US_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_UNIT_PATTERNS = {"s": "s|sec.*", "ms": "ms|milli.*", "us": "[uµμ]s|micro.*", "ns": "ns|nano.*"}
_MAX_TIME_US = 1 << 61  # leaves room to add an offset without overflow

# What real recordings are like.
_MIN_UNIX_TIME_US = 1e15  # the year 2001
_MAX_UNIX_TIME_US = 4e15  # the year 2096
_MIN_RATE_HZ = 2000
_MAX_RATE_HZ_PER_PIXEL = 300
_MAX_SPARSE_SPAN_US = 10_000_000  # a shorter recording may be synthetic, and of any low rate
_BUSY_RATE_HZ_PER_PIXEL = 100  # few sensors can keep this up
_MIN_REFIRE_US = 200  # most events come later than this after their pixel's last one
_MIN_SAMPLE = 100  # events, to judge by
_MIN_FLOAT32_STEPS = 64  # that a block's times must span


def to_microseconds(times: Array, unit: str) -> Array:
    """Round times to whole microseconds. NaN becomes a time so early that it is dropped later."""
    if times.dtype.kind == "f":
        times_us = np.rint(np.nan_to_num(times.astype(float) * _US_PER_UNIT[unit], nan=-np.inf))
    elif unit == "ns":
        times_us = (times.astype(np.int64) + 500) // 1000
    else:
        times_us = times.astype(np.int64) * int(_US_PER_UNIT[unit])
    return np.asarray(np.clip(times_us, -_MAX_TIME_US, _MAX_TIME_US), np.int64)


def check_precision(name: object, times: Array) -> None:
    """Refuse times that float32 has rounded away, even if they have been widened since."""
    times = (
        times[np.abs(times) < np.finfo(np.float32).max] if times.dtype.kind == "f" else times[:0]
    )
    if len(times) < _MIN_SAMPLE or (times.astype(np.float32) != times).any():
        return
    step = float(np.spacing(np.float32(np.abs(times).max())))
    distinct_count = len(np.unique(times))
    if np.ptp(times) < _MIN_FLOAT32_STEPS * step and 2 * distinct_count < len(times):
        outcome = "all equal" if distinct_count == 1 else f"only {distinct_count} different values"
        raise GostopError(
            f"{name} has lost its times: the first {len(times)} are {outcome}, because float32"
            f" has steps of {step:g} at {times[0]:.0f}. Save them again as float64 or int64"
        )


def stated_unit(metadata: dict[str, Any]) -> str | None:
    """Return the unit of time that a file's metadata names, if any."""
    for key in ("time_unit", "t_unit", "unit", "units"):
        value = np.ravel(metadata.get(key, ""))[0]
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for unit, pattern in _UNIT_PATTERNS.items():
            if re.fullmatch(pattern, text.strip().lower()):
                return unit
    return None


def infer_unit(times: Array, x: Array, y: Array, size: tuple[int, int]) -> str | None:
    """Return the unit that makes these Unix times, or else the usual one that gives a real rate.

    Return None if no unit fits, or if two do.
    """
    is_finite = np.isfinite(times)
    times = times[is_finite]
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
    is_doubtful = (
        plausible in (["s"], ["us"])
        and not gives_unix_times("s")
        and _may_be_milliseconds(times.astype(float), x[is_finite], y[is_finite], size)
    )
    return plausible[0] if len(plausible) == 1 and not is_doubtful else None


def _may_be_milliseconds(times: Array, x: Array, y: Array, size: tuple[int, int]) -> bool:
    """Return whether milliseconds fit as well as the usual unit, whose rate is realistic.

    Whole milliseconds, taken as microseconds, make pixels fire again faster than they can.
    Milliseconds with three decimals, taken as seconds, make them implausibly slow.
    """
    if len(times) < _MIN_SAMPLE:
        return False
    early, late = np.percentile(times, [1, 99])
    pixels = to_pixels(y) * MAX_SIDE_PX + to_pixels(x)
    order = np.lexsort((times, pixels))
    intervals = np.diff(times[order])[np.diff(pixels[order]) == 0]
    has_refires = len(intervals) >= _MIN_SAMPLE
    refire = np.median(intervals) if has_refires else np.nan
    if (times % 1 == 0).all():
        rate_hz = 1e6 * len(times) / max(late - early, 1)
        is_busy = rate_hz > _BUSY_RATE_HZ_PER_PIXEL * size[0] * size[1]
        return bool(is_busy or (rate_hz > 1e6 and refire < _MIN_REFIRE_US))
    thousandths = 1000 * times
    has_three_decimals = np.allclose(thousandths, np.rint(thousandths), rtol=0, atol=1e-4)
    return bool(has_three_decimals and 1000 * refire >= _MIN_REFIRE_US)
