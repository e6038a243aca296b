"""Find the events, packets and frames whose time or position is wrong."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, EventBatch, StreamItem, ends_with_event
from gostop_ros.streams.monitor import RECORDING
from gostop_ros.streams.read_report import ReadReport

MAX_TIME_US = 1 << 54  # centuries; sums of smaller times cannot overflow
_MAX_LEAD_US = 1000  # anything further ahead of its successor is an outlier
_STEP_US = RECORDING.max_step_back_us
_MAX_EXCURSION_EVENTS = 8192
_MAX_EXCURSION_BATCHES = 32


def typical_us(item: StreamItem) -> int:
    """Return an item's time. For events it is the median of the first, middle and last."""
    if isinstance(item, EventBatch) and len(item.events):
        times_us = item.events["t_us"]
        return int(sorted([times_us[0], times_us[len(times_us) // 2], times_us[-1]])[1])
    return item.t_us


def is_outlier(t_us: int, last_us: int | None, next_us: int | None) -> bool:
    """Return whether a recorded item's time disagrees with the items on both sides of it.

    Args:
        t_us: The item's typical time.
        last_us: The time that its stream had reached, or None at the start.
        next_us: The next item's typical time, or None at the end.
    """
    if abs(t_us) > MAX_TIME_US:
        return True
    if last_us is None:
        return False
    stepped_back = t_us < last_us - RECORDING.max_step_back_us
    if next_us is None:  # nothing is left to confirm a jump of the clock
        return stepped_back or t_us > last_us + RECORDING.max_silence_us
    if stepped_back:
        return next_us >= last_us
    return last_us <= next_us < t_us - _MAX_LEAD_US


def starts_with_outlier(items: Sequence[StreamItem]) -> bool:
    """Return whether neither the second nor the third item follows on from the first."""
    if len(items) < 3:
        return False
    steps_us = [typical_us(item) - typical_us(items[0]) for item in items[1:3]]
    return not any(
        -RECORDING.max_step_back_us < step_us <= RECORDING.max_silence_us for step_us in steps_us
    )


def without_outliers(
    batch: EventBatch, size: tuple[int, int], newest_us: int, next_us: int, latest_us: int
) -> EventBatch:
    """Drop the events that lie outside the sensor, go back in time or leap ahead alone.

    Args:
        batch: The events. Its array is compacted in place.
        size: The sensor's width and height.
        newest_us: The time that the stream had reached before this batch.
        next_us: Stands for the time of the event after the batch's last.
        latest_us: A time that the batch cannot reach. It catches several outliers in a row.
    """
    has_end_mark = not ends_with_event(batch)
    count = _compact_inliers(batch.events, *size, newest_us, next_us, latest_us)
    events = batch.events[:count]
    end_us = int(events["t_us"][-1]) if count else newest_us
    return EventBatch(events, max(batch.t_us, end_us) if has_end_mark else end_us)


@kernel
def _compact_inliers(
    events: Array, width: int, height: int, newest_us: int, next_us: int, latest_us: int
) -> int:
    """Move the events that are kept to the front, and return their number."""
    count = 0
    for index in range(len(events)):
        event = events[index]
        after_us = min(events[index + 1].t_us, latest_us) if index + 1 < len(events) else next_us
        leaps = (event.t_us > after_us + _MAX_LEAD_US) & (after_us >= newest_us)
        inside = (np.uint64(event.x) < width) & (np.uint64(event.y) < height)
        if inside & (event.t_us >= newest_us) & (event.t_us < MAX_TIME_US) & (not leaps):
            newest_us = event.t_us
            events[count] = event
            count += 1
    return count


def split_at_time_steps(batches: Iterable[EventBatch]) -> Iterator[EventBatch]:
    """Cut long batches, so that each piece is on one clock and `typical_us` can stand for it."""
    for batch in batches:
        events = batch.events
        after_gap = batch.after_gap
        while (count := _count_before_step(events)) < len(events):
            yield EventBatch(events[:count], int(events["t_us"][count - 1]), after_gap)
            events = events[count:]
            after_gap = False
        yield EventBatch(events, batch.t_us, after_gap)


@kernel
def _count_before_step(events: Array) -> int:
    """Count the events before two in a row are far from the first two. One alone is an outlier."""
    for index in range(2, len(events) - 1):
        if _is_far_from_start(events, index) and _is_far_from_start(events, index + 1):
            return index
    return len(events)


@kernel
def _is_far_from_start(events: Array, index: int) -> bool:
    t_us = events[index].t_us
    return bool(abs(t_us - events[0].t_us) > _STEP_US and abs(t_us - events[1].t_us) > _STEP_US)


def without_excursions(batches: Iterable[EventBatch], report: ReadReport) -> Iterator[EventBatch]:
    """Drop short runs of events whose times leave the clock, and then return to it.

    Damage that no checksum catches gives dozens of wrong times in a row. Judged only by their
    neighbours, two of them would confirm a jump of the clock, and all later events would seem
    stale. A run of more than one event leaves a gap.
    """
    unread = iter(batches)
    waiting: deque[EventBatch] = deque()
    last_us = None
    while (batch := waiting.popleft() if waiting else next(unread, None)) is not None:
        times_us = batch.events["t_us"]
        if not len(times_us):
            yield batch
            continue
        index = _next_leap(batch.events, 0, int(times_us[0]) if last_us is None else last_us)
        while index < len(times_us):
            last_us = int(times_us[index - 1]) if index else last_us
            assert last_us is not None
            count = _count_until_return(_times_ahead(times_us[index:], waiting, unread), last_us)
            if count:
                report.stray_events += count
                waiting.appendleft(EventBatch(batch.events[index:], batch.t_us))
                _drop_events(waiting, count, is_gap=count > 1 or (batch.after_gap and not index))
                if index:
                    yield EventBatch(batch.events[:index], last_us, batch.after_gap)
                break
            index = _next_leap(batch.events, index + 1, int(times_us[index]))
        else:
            last_us = int(times_us[-1])
            yield batch


@kernel
def _next_leap(events: Array, start: int, last_us: int) -> int:
    """Return the first event from `start` on that is far from the one before, or the end."""
    for index in range(start, len(events)):
        t_us = events[index].t_us
        if abs(t_us - last_us) > _STEP_US:
            return index
        last_us = t_us
    return len(events)


def _times_ahead(
    times_us: Array, waiting: deque[EventBatch], unread: Iterator[EventBatch]
) -> Array:
    """Return these times and the next. Batches are read into `waiting` as they are needed."""
    parts = [times_us[:_MAX_EXCURSION_EVENTS]]
    count = len(parts[0])
    for index in range(_MAX_EXCURSION_BATCHES):
        if count < _MAX_EXCURSION_EVENTS and index == len(waiting):
            waiting.extend(itertools.islice(unread, 1))
        if count == _MAX_EXCURSION_EVENTS or index == len(waiting):
            break
        parts.append(waiting[index].events["t_us"][: _MAX_EXCURSION_EVENTS - count])
        count += len(parts[-1])
    return np.concatenate(parts)


def _count_until_return(times_us: Array, clock_us: int) -> int:
    """Count the times before one leaps back to `clock_us` and the next stays there; or return 0."""
    is_back = (clock_us <= times_us) & (times_us <= clock_us + _STEP_US)
    has_leapt = np.abs(np.diff(times_us)) > _STEP_US
    returns = np.flatnonzero(has_leapt[:-1] & is_back[1:-1] & is_back[2:])
    return int(returns[0]) + 1 if len(returns) else 0


def _drop_events(waiting: deque[EventBatch], count: int, is_gap: bool) -> None:
    """Remove the first events from some batches, which hold more than `count`."""
    batch = waiting.popleft()
    while len(batch.events) <= count:
        count -= len(batch.events)
        batch = waiting.popleft()
        is_gap |= batch.after_gap
    waiting.appendleft(EventBatch(batch.events[count:], batch.t_us, is_gap))
