"""Merge a recording's events, frames and IMU samples into one stream in time order.

Each stream first loses its outliers, and the stream monitor finds its clock resets. The stretches
between resets are numbered from 0, and that number is called the `clock`. The streams are merged
by clock and then by time, and each later clock is shifted to follow the one before it.
"""

import dataclasses
import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame, ImuBatch, StreamItem, start_of
from gostop_ros.streams.monitor import RECORDING, Arrival, Continuity, StreamState, Times, classify
from gostop_ros.streams.outliers import (
    MAX_TIME_US,
    is_outlier,
    split_at_time_steps,
    starts_with_outlier,
    typical_us,
    without_excursions,
    without_outliers,
)
from gostop_ros.streams.read_report import ReadReport

Item = TypeVar("Item", bound=StreamItem)

_BETWEEN_CLOCKS_US = 1_000_000  # left between the end of one clock and the start of the next
_MAX_OVERHANG_US = 10_000_000  # a frame further from any event is on some other clock
_BATCH_US = 10_000  # long batches are cut to this length

# The silence that a recording may have: some from the start, and more for all that it holds.
_FREE_SILENCE_US = 10_000_000
_SILENCE_US_PER_EVENT = 10_000
_SILENCE_US_PER_OTHER_ITEM = 1_000_000
_MIN_SKIPPED_US = 100_000


def merged(
    batches: Iterable[EventBatch],
    frames: Iterable[Frame],
    imu: Iterable[ImuBatch],
    size: tuple[int, int],
    report: ReadReport,
) -> Iterator[StreamItem]:
    """Yield one stream whose time never goes back. A frame comes before the batch that spans it.

    Whatever has to be left out is counted in `report`.
    """
    events, events_ahead = itertools.tee(_ordered_events(batches, size, report))
    streams: list[Iterable[tuple[int, StreamItem]]] = [
        _ordered_items(frames, report),
        events,
        _ordered_items(imu, report),
    ]
    surrounding = _SurroundingEvents(events_ahead)
    last_clock = 0
    last_us = 0
    offset_us = 0
    for clock, item in heapq.merge(*streams, key=lambda entry: (entry[0], entry[1].t_us)):
        if isinstance(item, EventBatch):
            surrounding.advance()
        elif not surrounding.are_near(clock, item.t_us):
            if isinstance(item, Frame):
                report.skip_frame(f"a frame at {item.t_us / 1e6:.6f} s is far from any event")
            continue
        if clock != last_clock:
            last_clock = clock
            offset_us = last_us + _BETWEEN_CLOCKS_US - start_of(item)
        last_us = item.t_us + offset_us
        yield shifted(item, offset_us) if offset_us else item
        if not isinstance(item, EventBatch) and surrounding.are_quiet_at(item.t_us):
            # Only batches move the engine's time on. Without one, frames would pile up.
            yield EventBatch(NO_EVENTS, last_us)


def without_long_silences(items: Iterable[StreamItem], report: ReadReport) -> Iterator[StreamItem]:
    """Mark silences as gaps, once a recording has lasted far longer than its contents warrant.

    Tracking and converting cost time for every millisecond, with or without events, so a few
    events that span hours would take that long. A camera's noise alone keeps it clear of this.
    """
    allowed_us = _FREE_SILENCE_US
    last_us = None
    for item in items:
        elapsed_us = 0 if last_us is None else item.t_us - last_us
        last_us = item.t_us
        if not isinstance(item, EventBatch) or not len(item.events):
            allowed_us += _SILENCE_US_PER_OTHER_ITEM
            yield item
            continue
        allowed_us += _SILENCE_US_PER_EVENT * len(item.events)
        if item.after_gap:
            yield item
        elif elapsed_us > max(allowed_us, _MIN_SKIPPED_US):
            report.skipped_silences += 1
            yield dataclasses.replace(item, after_gap=True)
        else:
            allowed_us -= elapsed_us
            yield item


def shifted(item: Item, offset_us: int) -> Item:
    """Return a copy of an item, with `offset_us` added to all of its times."""
    changes: dict[str, object] = {"t_us": item.t_us + offset_us}
    if not isinstance(item, Frame):
        field = "events" if isinstance(item, EventBatch) else "samples"
        rows = getattr(item, field).copy()
        rows["t_us"] += offset_us
        changes[field] = rows
    return dataclasses.replace(item, **changes)  # type: ignore[arg-type]


@dataclass
class _Monitored(Generic[Item]):
    """An item, with what its neighbours and the stream monitor say of it."""

    item: Item
    clock: int
    next_us: int  # the next item's typical time, or a time far ahead if there is no usable one
    is_outlier: bool = False
    restarts: bool = False  # the clock was reset, or leapt ahead, just before this item


def _monitored(items: Iterable[Item]) -> Iterator[_Monitored[Item]]:
    """Pass one stream through the monitor, looking one item ahead to leave outliers out."""
    items = iter(items)
    opening = list(itertools.islice(items, 3))
    first_is_outlier = starts_with_outlier(opening)
    timed = ((item, typical_us(item)) for item in itertools.chain(opening, items))
    last_us: int | None = None
    clock = 0
    pairs = itertools.pairwise(itertools.chain(timed, [None]))
    for index, (current, following) in enumerate(pairs):
        assert current is not None
        item, t_us = current
        next_us = t_us + RECORDING.max_silence_us
        if following and abs(following[1]) < MAX_TIME_US:
            next_us = following[1]

        is_lone = is_outlier(t_us, last_us, next_us if following else None)
        if is_lone or (index == 0 and first_is_outlier):
            yield _Monitored(item, clock, next_us, is_outlier=True)
            continue

        # The item's first or last event may still be an outlier, but its typical time is right.
        times = Times(min(start_of(item), t_us), t_us, t_us)
        state = StreamState(newest_us=last_us)
        continuity = classify(state, Arrival(times=times, confirmed=True), RECORDING).continuity
        restarts = continuity is Continuity.RESTART
        if restarts and last_us is not None and t_us < last_us:  # a leap ahead needs no shift
            clock += 1
        last_us = t_us
        yield _Monitored(item, clock, next_us, restarts=restarts)


def _ordered_events(
    batches: Iterable[EventBatch], size: tuple[int, int], report: ReadReport
) -> Iterator[tuple[int, EventBatch]]:
    """Yield short batches of ordered events, each with its clock."""
    newest_us: int | None = None
    gap = False
    for entry in _monitored(split_at_time_steps(without_excursions(batches, report))):
        batch = entry.item
        if entry.is_outlier:
            report.stray_events += len(batch.events)
            gap = True
            continue
        if newest_us is None:
            newest_us = _earliest_plausible_us(batch)
            gap = False
        elif entry.restarts:
            report.clock_jumps += 1
            newest_us = _earliest_plausible_us(batch)
            gap = True
        elif batch.after_gap:
            gap = True

        # This also drops the events of a repeated packet, which are older than `newest_us`.
        kept = without_outliers(batch, size, newest_us, entry.next_us, entry.next_us)
        report.stray_events += len(batch.events) - len(kept.events)
        newest_us = kept.t_us
        if gap and not len(kept.events):
            continue  # a gap ends at the first event after it, so wait for one
        for piece in _short_batches(kept):
            yield entry.clock, dataclasses.replace(piece, after_gap=True) if gap else piece
            gap = False


def _earliest_plausible_us(batch: EventBatch) -> int:
    """Return a time that only outliers can precede, given the first batch of a clock."""
    times_us = batch.events["t_us"][:3].tolist() or [batch.t_us]
    return int(sorted(times_us)[len(times_us) // 2]) - RECORDING.max_silence_us


def _short_batches(batch: EventBatch) -> Iterator[EventBatch]:
    """Cut a long batch up, so that no frame comes long before the events around it."""
    events = batch.events
    if len(events) and events["t_us"][-1] - events["t_us"][0] > 2 * _BATCH_US:
        cuts = np.flatnonzero(np.diff(events["t_us"] // _BATCH_US)) + 1
        *pieces, events = np.split(events, cuts)
        for piece in pieces:
            yield EventBatch(piece, int(piece["t_us"][-1]))
    yield EventBatch(events, batch.t_us)


def _ordered_items(items: Iterable[Item], report: ReadReport) -> Iterator[tuple[int, Item]]:
    """Yield frames or IMU batches in strict time order, each with its clock."""
    last = (0, -MAX_TIME_US - 1)
    for entry in _monitored(items):
        item = entry.item
        is_later = (entry.clock, item.t_us) > last
        has_plausible_span = 0 <= item.t_us - start_of(item) < RECORDING.max_silence_us
        if is_later and has_plausible_span and not entry.is_outlier:
            last = (entry.clock, item.t_us)
            yield entry.clock, item
        elif isinstance(item, Frame):
            report.skip_frame(f"a frame at {item.t_us / 1e6:.6f} s is out of time order")


class _SurroundingEvents:
    """The batches of events just before and just after the merge's position."""

    def __init__(self, batches: Iterator[tuple[int, EventBatch]]) -> None:
        self._batches = batches
        self._before: tuple[int, EventBatch] | None = None
        self._after = next(batches, None)

    def advance(self) -> None:
        """Move on by one batch."""
        self._before = self._after
        self._after = next(self._batches, None)

    def are_near(self, clock: int, t_us: int) -> bool:
        """Return whether a time belongs with the events. Any does, if there are no events."""
        neighbours = [entry for entry in (self._before, self._after) if entry]
        if not neighbours:
            return True
        on_clock = [batch for batch_clock, batch in neighbours if batch_clock == clock]
        if len(on_clock) == 2 and not on_clock[1].after_gap:
            return True
        return any(abs(t_us - batch.t_us) < _MAX_OVERHANG_US for batch in on_clock)

    def are_quiet_at(self, t_us: int) -> bool:
        """Return whether no event has fired for a while before a time, and none was lost."""
        if self._before and t_us <= self._before[1].t_us + _BATCH_US:
            return False
        if not self._after:
            return True
        following = self._after[1]
        return t_us <= start_of(following) and not following.after_gap
