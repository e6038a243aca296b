"""Play a recording: cut its items at chosen times, and pace those times against a clock.

The driver, a replay and `gostop convert` all read through a `Player`. The first two keep to a
`Pace`. Offline tracking needs neither, and takes the same `Recording.items` as they come.
"""

import bisect
from collections import deque
from dataclasses import dataclass

from gostop_ros.core.records import Array, EventBatch, Frame, ImuBatch, StreamItem, joined, start_of
from gostop_ros.streams.recording import Recording

LONGEST_WAITED_GAP_US = 1_000_000  # a longer gap in a recording is jumped over in real time


@dataclass(frozen=True)
class Pace:
    """Ties a recording's time to a clock: t = recording_us + rate * (clock - clock_us)."""

    recording_us: int
    clock_us: int
    rate: float = 1.0

    def reached_us(self, clock_us: int) -> int:
        """Return the recording's time that is due when the clock reads `clock_us`."""
        return self.recording_us + round((clock_us - self.clock_us) * self.rate)

    def due_at_us(self, t_us: int) -> int:
        """Return what the clock reads when the recording's time `t_us` is due."""
        return self.clock_us + round((t_us - self.recording_us) / self.rate)


class Player:
    """Gives each item of a recording once, up to times that the caller chooses.

    Attributes:
        position_us: Every event before this time has been given. In a gap it is the gap's end.
        last_us: The time of the newest item read. Once `ended`, it is the recording's end.
    """

    def __init__(self, recording: Recording) -> None:
        self.position_us = recording.start_us
        self.last_us = recording.start_us
        self._items = recording.items()
        self._exhausted = False
        # What has been read ahead. Reading stops at a gap until all before it has been given.
        self._events: deque[Array] = deque()
        self._events_end_us = recording.start_us
        self._frames_and_imu: deque[Frame | ImuBatch] = deque()
        self._batch_after_gap: EventBatch | None = None
        self._in_gap = False

    @property
    def ended(self) -> bool:
        """Whether everything has been given."""
        return self._exhausted and self.position_us > self.last_us

    def read_until(self, t_us: int) -> list[StreamItem]:
        """Return the frames and IMU samples up to `t_us`, then a batch of the events before it.

        The batch ends at `t_us`, and may be empty. Where the recording has lost events, a batch
        ends at the gap's start, and the next is marked `after_gap`. Nothing is returned from
        within a gap, because an empty batch would claim that nothing moved.
        """
        due: list[StreamItem] = []
        while not self._in_gap or t_us > self.position_us:
            self._read_past(t_us)
            resumed = self._batch_after_gap
            if resumed is None or t_us <= self._events_end_us:
                due += self._take(self._events_before(t_us), t_us)
                break
            due += self._take(self._events_before(self._events_end_us + 1), self._events_end_us)
            self._batch_after_gap = None
            self._queue_events(resumed)
            self.position_us = start_of(resumed)
            self._in_gap = True
        return due

    def _read_past(self, t_us: int) -> None:
        """Read until a batch ends after `t_us`, since only then are all earlier events known."""
        while self._events_end_us <= t_us and not self._batch_after_gap:
            item = next(self._items, None)
            if item is None:
                self._exhausted = True
                return
            self.last_us = item.t_us
            if not isinstance(item, EventBatch):
                self._frames_and_imu.append(item)
            elif item.after_gap:
                self._batch_after_gap = item
            else:
                self._queue_events(item)

    def _queue_events(self, batch: EventBatch) -> None:
        if len(batch.events):
            self._events.append(batch.events)
        self._events_end_us = batch.t_us

    def _events_before(self, t_us: int) -> Array:
        """Remove the events before a time from the queue, and return them."""
        parts = []
        while self._events and self._events[0]["t_us"][-1] < t_us:
            parts.append(self._events.popleft())
        if self._events:
            events = self._events[0]
            count = bisect.bisect_left(events["t_us"], t_us)  # searchsorted would copy the column
            self._events[0] = events[count:]
            parts.append(events[:count])
        return parts[0] if len(parts) == 1 else joined(parts)

    def _take(self, events: Array, end_us: int) -> list[StreamItem]:
        """Move on to `end_us`. Return the frames and IMU samples passed, then the events."""
        due: list[StreamItem] = []
        while self._frames_and_imu and self._frames_and_imu[0].t_us <= end_us:
            due.append(self._frames_and_imu.popleft())
        due.append(EventBatch(events, end_us, after_gap=self._in_gap))
        self.position_us = end_us
        self._in_gap = False
        return due
