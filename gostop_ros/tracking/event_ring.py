"""A bounded ring of recent events, each marked as signal or as likely noise."""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

KEPT_EVENT = np.dtype(
    [("t_us", "i8"), ("x", "i2"), ("y", "i2"), ("on", "i1"), ("supported", "i1")], align=True
)
CAPACITY = 1 << 22  # 64 MB: a third of a second at the DAVIS346's highest rate
LOOKAHEAD = 1 << 18  # most events in one append, and in one microsecond
REMEMBERED = CAPACITY - 2 * LOOKAHEAD  # counted back from a reader, whatever waits unread
SUPPORT_US = 15_000
LONG_AGO_US = -(1 << 62)
_HOT_STREAK = 4

_COUNTERS = np.dtype([("head", "i8"), ("newest_us", "i8"), ("refused", "i8"), ("tied", "i8")])


@kernel
def _append(events: Array, ring: Array, counters: Array, fired_us: Array, streaks: Array) -> None:
    head, newest_us, tied = counters[0].head, counters[0].newest_us, counters[0].tied
    height, width = streaks.shape
    for event in events:
        t_us = event.t_us
        x, y = np.uint64(event.x), np.uint64(event.y)  # unsigned: one test for both bounds
        full = tied == LOOKAHEAD and t_us == newest_us
        if t_us < newest_us or x >= width or y >= height or full:
            counters[0].refused += 1
            continue
        tied, newest_us = tied * (t_us == newest_us) + 1, t_us
        one, two = np.uint64(1), np.uint64(2)  # fired_us has a border of one pixel
        neighbour_us = max(
            fired_us[y, x + one], fired_us[y + two, x + one],
            fired_us[y + one, x], fired_us[y + one, x + two],
        )  # fmt: skip
        supported = t_us - neighbour_us <= SUPPORT_US
        # A hot pixel fires again and again while its neighbours do not.
        alone = fired_us[y + one, x + one] > neighbour_us
        streak = min(max(streaks[y, x] + (1 if alone else -2), 0), 2 * _HOT_STREAK)
        fired_us[y + one, x + one], streaks[y, x] = t_us, streak
        kept = ring[np.uint64(head & (CAPACITY - 1))]
        kept.t_us, kept.x, kept.y = t_us, event.x, event.y
        kept.on, kept.supported = event.on != 0, supported
        head += streak < _HOT_STREAK
    counters[0].head, counters[0].newest_us, counters[0].tied = head, newest_us, tied


@kernel
def _first_from(ring: Array, oldest: int, newest: int, t_us: int) -> int:
    while oldest < newest:
        middle = (oldest + newest) // 2
        if ring[middle & (CAPACITY - 1)].t_us < t_us:
            oldest = middle + 1
        else:
            newest = middle
    return oldest


@kernel
def serials_between(ring: Array, head: int, start_us: int, end_us: int) -> tuple[int, int]:
    """The range of the remembered events in a span of time."""
    end = _first_from(ring, max(head - CAPACITY, 0), head, end_us)
    return _first_from(ring, max(end - REMEMBERED, 0), end, start_us), end


def resident_ring() -> Array:
    """A ring whose memory has been touched. A page's first touch can stall for milliseconds."""
    return np.ones(CAPACITY * KEPT_EVENT.itemsize, np.uint8).view(KEPT_EVENT)


class EventRing:
    """Events by serial number. An event is `supported` if a 4-neighbour fired just before it."""

    def __init__(self, size: tuple[int, int], ring: Array | None = None) -> None:
        self.size = width, height = size
        self.ring = np.zeros(CAPACITY, KEPT_EVENT) if ring is None else ring
        self.counters = np.array([(0, LONG_AGO_US, 0, 0)], _COUNTERS)
        self._fired_us = np.full((height + 2, width + 2), LONG_AGO_US)
        self._streaks = np.zeros((height, width), np.uint8)

    @property
    def head(self) -> int:
        """The serial that the next event will get."""
        return int(self.counters.item()[0])

    @property
    def newest_us(self) -> int:
        """No event from before this time will be taken any more."""
        return int(self.counters.item()[1])

    @property
    def refused(self) -> int:
        """How many events lay outside the sensor, went back in time or overfilled a microsecond."""
        return int(self.counters.item()[2])

    def append(self, events: Array) -> None:
        """Take at most `LOOKAHEAD` events, leaving out those of hot pixels."""
        _append(events, self.ring, self.counters, self._fired_us, self._streaks)

    def close_before(self, t_us: int) -> None:
        """Declare that all events from before `t_us` have come."""
        if t_us > self.newest_us:
            self.counters["newest_us"], self.counters["tied"] = t_us, 0

    def first_from(self, t_us: int, read: int) -> int | None:
        """The serial of the first event at or after `t_us`, or None if it has been forgotten.

        Memory is counted back from `read`, the reader's serial, and not from the newest event:
        how many events wait unread depends on the packets, and tracks must not.
        """
        oldest, serial = self._search(t_us, read)
        return None if serial == oldest > 0 else serial

    def between(self, start_us: int, end_us: int, read: int) -> Array:
        """A copy of the remembered events in a span of time."""
        serials = np.arange(self._search(start_us, read)[1], self._search(end_us, read)[1])
        return self.ring.take(serials % CAPACITY)

    def _search(self, t_us: int, read: int) -> tuple[int, int]:
        oldest = max(read - REMEMBERED, 0)
        return oldest, _first_from(self.ring, oldest, read, t_us)
