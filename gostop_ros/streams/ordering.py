"""Put streams in time order, whatever strays, gaps and clock resets they hold."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import (
    NO_EVENTS,
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    ends_with_event,
    start_of,
)
from gostop_ros.streams.read_report import ReadReport

Item = TypeVar("Item", bound=StreamItem)

_LEAP_US = 1000  # an event this far ahead of the next one is a stray
_RESET_US = 250_000  # a stream that steps back this far, and stays there, has a new clock
_JUMP_US = 60_000_000  # no sensor is silent for this long
_SPLICE_US = 1_000_000  # put between a clock and the one that replaces it
_OVERHANG_US = 10_000_000  # frames further outside the events' span are on another clock
_LONGEST_BATCH_US = 10_000
_NO_TIME_US = -(1 << 62)
_WILD_US = 1 << 54  # centuries; sums of smaller times cannot overflow


@kernel
def _keep_ordered(
    events: Array, width: int, height: int, newest_us: int, then_us: int, latest_us: int
) -> int:
    count = 0
    for index in range(len(events)):
        event = events[index]
        next_us = min(events[index + 1].t_us, latest_us) if index + 1 < len(events) else then_us
        leaps = (event.t_us > next_us + _LEAP_US) & (next_us >= newest_us)
        inside = (np.uint64(event.x) < width) & (np.uint64(event.y) < height)
        if inside & (event.t_us >= newest_us) & (event.t_us < _WILD_US) & (not leaps):
            newest_us = event.t_us
            events[count] = event
            count += 1
    return count


@kernel
def _is_apart(events: Array, index: int) -> bool:
    t_us = events[index].t_us
    return bool(abs(t_us - events[0].t_us) > _RESET_US and abs(t_us - events[1].t_us) > _RESET_US)


@kernel
def _first_stretch(events: Array) -> int:
    """How many events come before two in a row lie far from the first two. Strays stay put."""
    for index in range(2, len(events) - 1):
        if _is_apart(events, index) and _is_apart(events, index + 1):
            return index
    return len(events)


def without_outliers(
    batch: EventBatch, size: tuple[int, int], newest_us: int, then_us: int, latest_us: int
) -> EventBatch:
    """Drop, in place, the events that lie outside the sensor, go back in time or leap ahead alone.

    `newest_us` is the time reached before the batch. `then_us` stands for the event that follows
    it, and `latest_us` is a time that it cannot reach.
    """
    marks_time = not ends_with_event(batch)
    events = batch.events[: _keep_ordered(batch.events, *size, newest_us, then_us, latest_us)]
    end_us = int(events["t_us"][-1]) if len(events) else newest_us
    return EventBatch(events, max(batch.t_us, end_us) if marks_time else end_us)


def typical_us(item: StreamItem) -> int:
    """An item's time, unmoved by a stray event."""
    if isinstance(item, EventBatch) and (count := len(item.events)):
        times_us = item.events["t_us"]
        return int(sorted([times_us[0], times_us[count // 2], times_us[-1]])[1])
    return item.t_us


def _by_clock(items: Iterable[Item]) -> Iterator[tuple[int | None, Item, int, int]]:
    """Each item's clock, counted by resets (None for a stray); itself; its time; the next's."""
    clock, last_us = 0, None
    timed = itertools.chain(((item, typical_us(item)) for item in items), [None])
    opening = list(itertools.islice(timed, 3))
    opening_us = [entry[1] for entry in opening if entry]
    for this, following in itertools.pairwise(itertools.chain(opening, timed)):
        assert this is not None
        item, t_us = this
        next_us = following[1] if following and abs(following[1]) < _WILD_US else t_us + _JUMP_US
        del opening_us[:1]
        if abs(t_us) > _WILD_US:
            stray = True
        elif last_us is None:  # the first is a stray if neither of the next two follows on from it
            fits = [t_us - _RESET_US < later_us <= t_us + _JUMP_US for later_us in opening_us]
            stray = len(fits) == 2 and not any(fits)
        elif t_us < last_us - _RESET_US:
            stray = next_us >= last_us or not following
            clock += not stray
        else:
            stray = last_us <= next_us < t_us - _LEAP_US
            stray |= not following and t_us > last_us + _JUMP_US
        last_us = last_us if stray else t_us
        yield None if stray else clock, item, t_us, next_us


def _short(batches: Iterable[EventBatch]) -> Iterator[EventBatch]:
    """Cut long batches, so that each is on one clock, and one time can stand for it."""
    for batch in batches:
        events, after_gap = batch.events, batch.after_gap
        while (count := _first_stretch(events)) < len(events):
            yield EventBatch(events[:count], int(events["t_us"][count - 1]), after_gap)
            events, after_gap = events[count:], False
        yield EventBatch(events, batch.t_us, after_gap)


def _ordered_events(
    batches: Iterable[EventBatch], size: tuple[int, int], damage: ReadReport
) -> Iterator[tuple[int, EventBatch]]:
    last_clock, newest_us, gap = 0, _NO_TIME_US, False
    for clock, batch, t_us, next_us in _by_clock(_short(batches)):
        if clock is None:
            damage.stray_events += len(batch.events)
            gap = True
            continue
        started = newest_us != _NO_TIME_US
        if clock != last_clock or (started and t_us > newest_us + _JUMP_US):
            jumped = clock != last_clock or start_of(batch) > newest_us + _JUMP_US
            damage.clock_jumps += jumped
            gap, newest_us = gap or jumped, _NO_TIME_US if jumped else newest_us
        if newest_us == _NO_TIME_US:
            newest_us = _floor_us(batch)
        kept = without_outliers(batch, size, newest_us, next_us, next_us)
        damage.stray_events += len(batch.events) - len(kept.events)
        last_clock, newest_us, gap = clock, kept.t_us, started and (gap or batch.after_gap)
        if len(kept.events) or not gap:  # a gap is dated by the first event after it
            for piece in _pieces(kept):
                yield clock, dataclasses.replace(piece, after_gap=True) if gap else piece
                gap = False


def _floor_us(batch: EventBatch) -> int:
    """A time that only strays come before, at the start of a clock."""
    times_us = batch.events["t_us"][:3].tolist() or [batch.t_us]
    return int(sorted(times_us)[len(times_us) // 2]) - _JUMP_US


def _pieces(batch: EventBatch) -> Iterator[EventBatch]:
    """Short batches, so that no frame comes long before its events."""
    events = batch.events
    if len(events) and events["t_us"][-1] - events["t_us"][0] > 2 * _LONGEST_BATCH_US:
        cuts = np.flatnonzero(np.diff(events["t_us"] // _LONGEST_BATCH_US)) + 1
        *pieces, events = np.split(events, cuts)
        yield from (EventBatch(piece, int(piece["t_us"][-1])) for piece in pieces)
    yield EventBatch(events, batch.t_us)


def _ordered(items: Iterable[Item], damage: ReadReport) -> Iterator[tuple[int, Item]]:
    last = (0, _NO_TIME_US)
    for clock, item, t_us, _ in _by_clock(items):
        if clock is not None and (clock, t_us) > last and 0 <= t_us - start_of(item) < _JUMP_US:
            last = (clock, t_us)
            yield clock, item
        elif isinstance(item, Frame):
            damage.skip_frame(f"a frame at {t_us / 1e6:.6f} s is out of time order")


def shifted(item: Item, offset_us: int) -> Item:
    """A copy at a later time."""
    changes: dict[str, object] = {"t_us": item.t_us + offset_us}
    if not isinstance(item, Frame):
        field = "events" if isinstance(item, EventBatch) else "samples"
        rows = changes[field] = getattr(item, field).copy()
        rows["t_us"] += offset_us
    return dataclasses.replace(item, **changes)  # type: ignore[arg-type]


def merged(
    batches: Iterable[EventBatch],
    frames: Iterable[Frame],
    imu: Iterable[ImuBatch],
    size: tuple[int, int],
    damage: ReadReport,
) -> Iterator[StreamItem]:
    """One stream, whose time never goes back. A frame comes before the batch that spans it."""
    events, ahead = itertools.tee(_ordered_events(batches, size, damage))
    streams: list[Iterable[tuple[int, StreamItem]]] = [
        _ordered(frames, damage),
        events,
        _ordered(imu, damage),
    ]
    before, after = None, next(ahead, None)
    last_clock, last_us, offset_us = 0, 0, 0
    for clock, item in heapq.merge(*streams, key=lambda entry: (entry[0], entry[1].t_us)):
        if isinstance(item, EventBatch):
            before, after = after, next(ahead, None)
        elif not _among_events(clock, item.t_us, before, after):
            if isinstance(item, Frame):
                damage.skip_frame(f"a frame at {item.t_us / 1e6:.6f} s is far from any event")
            continue
        if clock != last_clock:
            last_clock, offset_us = clock, last_us + _SPLICE_US - start_of(item)
        last_us = item.t_us + offset_us
        yield shifted(item, offset_us) if offset_us else item
        if not isinstance(item, EventBatch) and _is_quiet(item.t_us, before, after):
            yield EventBatch(NO_EVENTS, last_us)


def _is_quiet(t_us: int, *around: tuple[int, EventBatch] | None) -> bool:
    """Whether time must be passed on without events, lest frames pile up in wait for it."""
    before, after = (entry[1] if entry else None for entry in around)
    return (not before or t_us > before.t_us + _LONGEST_BATCH_US) and (
        not after or (t_us <= start_of(after) and not after.after_gap)
    )


def _among_events(clock: int, t_us: int, *around: tuple[int, EventBatch] | None) -> bool:
    batches = [entry[1] for entry in around if entry and entry[0] == clock]
    if len(batches) == len(around) and not batches[-1].after_gap:
        return True
    return not any(around) or any(abs(t_us - batch.t_us) < _OVERHANG_US for batch in batches)
