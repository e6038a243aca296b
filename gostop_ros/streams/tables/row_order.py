"""Sort events that are not stored in time order.

Some simulators write each step's events row by row, or all ON events before all OFF. A larger step
back than `_REACH_US` is a reset of the clock or an outlier, so no event is sorted across it.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, joined
from gostop_ros.streams.monitor import RECORDING

_REACH_US = RECORDING.max_step_back_us
_MAX_HELD_EVENTS = 1 << 20  # that wait for later ones to be sorted in among them
_MAX_SCRAMBLED_EVENTS = 1 << 23
_MAX_RESETS = 8  # within one block of a file that is in order


def is_scrambled(times_us: Array) -> bool:
    """Return whether a block goes far back so often that the whole file has to be sorted."""
    early_us, late_us = np.percentile(times_us, [1, 99])
    without_outliers = times_us[(early_us <= times_us) & (times_us <= late_us)]
    return bool(np.sum(np.diff(without_outliers) < -_REACH_US) > _MAX_RESETS)


def wholly_sorted(name: object, blocks: Iterable[Array]) -> Iterator[Array]:
    """Yield all the events as one sorted array. Refuse more than is reasonable to hold."""
    held = []
    count = 0
    for events in blocks:
        held.append(events)
        count += len(events)
        if count > _MAX_SCRAMBLED_EVENTS:
            raise GostopError(f"{name} is not in time order, and is too long to sort: sort it by t")
    events = joined(held)
    yield events[np.argsort(events["t_us"], kind="stable")]


def in_time_order(blocks: Iterable[Array], on_sort: Callable[[], None]) -> Iterator[EventBatch]:
    """Yield the events as batches, sorted within each stretch of their clock.

    Args:
        blocks: Arrays of events. An empty one stands for a gap.
        on_sort: Called whenever events have had to be moved.
    """
    held: list[Array] = []
    held_count = 0
    after_gap = False
    for block in _ending_with_gap(blocks):
        if len(block):
            held.append(block)
            held_count += len(block)
            span_us = abs(int(block["t_us"][-1]) - int(held[0]["t_us"][0]))
            if span_us < 4 * _REACH_US and held_count < 2 * _MAX_HELD_EVENTS:
                continue
        if held:
            events, last_stretch = _sorted(joined(held), on_sort)
            cut = len(events)
            if len(block):  # hold back those that the next block may still come before
                times_us = events["t_us"]
                cut = bisect.bisect_left(times_us, times_us[-1] - _REACH_US, last_stretch)
                cut = max(cut, len(events) - _MAX_HELD_EVENTS)
            held = [events[cut:]] if cut < len(events) else []
            held_count = len(events) - cut
            if cut:
                yield EventBatch(events[:cut], int(events["t_us"][cut - 1]), after_gap)
                after_gap = False
        after_gap |= not len(block)


def _ending_with_gap(blocks: Iterable[Array]) -> Iterator[Array]:
    yield from blocks
    yield np.empty(0)


def _sorted(events: Array, on_sort: Callable[[], None]) -> tuple[Array, int]:
    """Sort each stretch between large steps in time. Also return where the last one starts."""
    times_us = events["t_us"]
    if not (times_us[1:] < times_us[:-1]).any():
        return events, 0
    steps_us = np.diff(times_us, prepend=times_us[0])
    is_large = np.abs(steps_us) > _REACH_US
    stretches = np.cumsum(is_large)
    if (steps_us[~is_large] < 0).any():
        on_sort()
        events = events[np.lexsort((times_us, stretches))]
    return events, int(np.searchsorted(stretches, stretches[-1]))
