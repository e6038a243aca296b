"""A ring buffer of recent events, behind a background-activity filter and a hot-pixel filter.

Each kept event has a serial number, which counts up for ever. An event is `supported` if one of
its pixel's four neighbours fired within `SUPPORT_US` before it. Unsupported events are probably
noise, but they are kept, because a faint edge makes them too. Hot pixels' events are dropped.
"""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

KEPT_EVENT = np.dtype(
    [("t_us", "i8"), ("x", "i2"), ("y", "i2"), ("on", "i1"), ("supported", "i1")], align=True
)
CAPACITY = 1 << 22  # 64 MB: a third of a second at the DAVIS346's highest rate
LOOKAHEAD = 1 << 18  # most events in one append, and in one microsecond
REMEMBERED = CAPACITY - 2 * LOOKAHEAD  # events behind a reader that are safe from being overwritten
SUPPORT_US = 15_000
LONG_AGO_US = -(1 << 62)
NEVER_US = 1 << 62
_HOT_STREAK = 4

_COUNTERS = np.dtype(
    [
        ("newest_us", "i8"),
        ("refused", "i8"),
        ("tied", "i8"),  # events that are stamped `newest_us`
    ]
)


class RingView(NamedTuple):
    """The ring as kernels read it. The event with serial s < `head` is `events[ring_index(s)]`."""

    events: Array
    head: int


@kernel
def ring_index(serial: int) -> np.uint64:
    """Return an event's place in the ring. It is unsigned, so Numba omits its test for < 0."""
    return np.uint64(serial & (CAPACITY - 1))


@kernel
def _append(events: Array, ring: RingView, counters: Array, fired_us: Array, streaks: Array) -> int:
    """Filter events into the ring, and return its new head.

    Args:
        events: `EVENT`s.
        ring: The ring to write to.
        counters: One `_COUNTERS` record.
        fired_us: (height + 2, width + 2). When each pixel last fired, with a border of one pixel.
        streaks: (height, width). How often each pixel has lately fired while no neighbour did.
    """
    kept_events, head = ring
    newest_us = counters[0].newest_us
    tied = counters[0].tied
    height, width = streaks.shape
    one = np.uint64(1)
    two = np.uint64(2)
    for event in events:
        t_us = event.t_us
        x = np.uint64(event.x)  # unsigned, so that one comparison tests both bounds
        y = np.uint64(event.y)
        microsecond_is_full = tied == LOOKAHEAD and t_us == newest_us
        if t_us < newest_us or x >= width or y >= height or microsecond_is_full:
            counters[0].refused += 1
            continue
        tied = tied * (t_us == newest_us) + 1
        newest_us = t_us
        neighbour_us = max(
            fired_us[y, x + one],
            fired_us[y + two, x + one],
            fired_us[y + one, x],
            fired_us[y + one, x + two],
        )
        # A hot pixel fires again and again while its neighbours do not.
        alone = fired_us[y + one, x + one] > neighbour_us
        streak = min(max(streaks[y, x] + (1 if alone else -2), 0), 2 * _HOT_STREAK)
        fired_us[y + one, x + one] = t_us
        streaks[y, x] = streak
        kept = kept_events[ring_index(head)]
        kept.t_us = t_us
        kept.x = event.x
        kept.y = event.y
        kept.on = event.on > 0  # OFF may be 0 or -1
        kept.supported = t_us - neighbour_us <= SUPPORT_US
        head += streak < _HOT_STREAK  # or the next event overwrites this one
    counters[0].newest_us = newest_us
    counters[0].tied = tied
    return head


@kernel
def _bisect(events: Array, low: int, high: int, t_us: int) -> int:
    """Return the first serial in [low, high) whose event is not before `t_us`, or else `high`."""
    while low < high:
        middle = (low + high) // 2
        if events[ring_index(middle)].t_us < t_us:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def serials_between(ring: RingView, start_us: int, end_us: int) -> tuple[int, int]:
    """Return the half-open range of serials of the remembered events in [start_us, end_us)."""
    end = _bisect(ring.events, max(ring.head - CAPACITY, 0), ring.head, end_us)
    start = _bisect(ring.events, max(end - REMEMBERED, 0), end, start_us)
    return start, end


def resident_ring() -> Array:
    """Return memory for a ring, with every page touched: a first touch can take milliseconds."""
    return np.ones(CAPACITY * KEPT_EVENT.itemsize, np.uint8).view(KEPT_EVENT)


class EventRing:
    """The recent `KEPT_EVENT`s of one sensor. `ring` is memory to reuse, from `resident_ring`."""

    def __init__(self, size: tuple[int, int], ring: Array | None = None) -> None:
        width, height = size
        self.size = (int(width), int(height))
        self.ring = np.zeros(CAPACITY, KEPT_EVENT) if ring is None else ring
        self.view = RingView(self.ring, 0)
        self._counters = np.array([(LONG_AGO_US, 0, 0)], _COUNTERS)
        self._fired_us = np.full((height + 2, width + 2), LONG_AGO_US)
        self._streaks = np.zeros((height, width), np.uint8)

    @property
    def head(self) -> int:
        """The serial that the next event will get."""
        return self.view.head

    @property
    def newest_us(self) -> int:
        """The time before which events are now refused."""
        newest_us, _, _ = self._counters.item()  # much quicker than reading a field by name
        return int(newest_us)

    @property
    def refused(self) -> int:
        """How many events lay outside the sensor, went back in time or overfilled a microsecond."""
        _, refused, _ = self._counters.item()
        return int(refused)

    def append(self, events: Array) -> None:
        """Add at most `LOOKAHEAD` events, leaving out those of hot pixels."""
        head = _append(events, self.view, self._counters, self._fired_us, self._streaks)
        self.view = RingView(self.ring, head)

    def close_before(self, t_us: int) -> None:
        """Declare that all events from before `t_us` have come."""
        if t_us > self.newest_us:
            self._counters["newest_us"] = t_us
            self._counters["tied"] = 0

    def first_from(self, t_us: int, read: int) -> int | None:
        """Return the serial of the first event at or after `t_us`, or None if it is forgotten.

        Memory is counted back from `read`, the reader's next serial, and not from the newest event:
        how many events wait unread depends on the packets, and tracks must not.
        """
        oldest = max(read - REMEMBERED, 0)
        serial = _bisect(self.ring, oldest, read, t_us)
        return None if serial == oldest and oldest > 0 else serial

    def between(self, start_us: int, end_us: int, read: int) -> Array:
        """Return a copy of the remembered events in [start_us, end_us), up to serial `read`."""
        oldest = max(read - REMEMBERED, 0)
        start = _bisect(self.ring, oldest, read, start_us)
        end = _bisect(self.ring, oldest, read, end_us)
        return self.take(start, end)

    def take(self, start: int, end: int) -> Array:
        """Return a copy of the events whose serials are in [start, end)."""
        return self.ring.take(np.arange(start, end) % CAPACITY)
