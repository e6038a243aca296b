"""What the driver reads from: a camera, or a recording played at its own pace."""

import bisect
from collections import deque
from collections.abc import Callable
from typing import Protocol

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, StreamItem, joined, start_of
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.recording import Recording


class SourceEndedError(GostopError):
    """The recording is over, or the camera is gone."""


class Source(Protocol):
    """A stream on the sensor's own clock."""

    name: str  # the model and the serial
    size: tuple[int, int]
    details: dict[str, str]
    read_at_us: int  # on the steady clock: by when all of the last read had happened

    def read(self) -> list[StreamItem]:
        """All that has come, without waiting. Time passes in event batches, empty if need be."""

    def apply(self, settings: DriverSettings) -> None:
        """Change the sensor's settings, where it has any."""


class Playback:
    """Gives a recording's items as their times come, counted from the first read."""

    def __init__(self, recording: Recording, clock_us: Callable[[], int] = steady_us) -> None:
        self.name, self.size = recording.camera_name, recording.size
        self.details = {"recording": str(recording.path)}
        self._items, self._start_us, self._clock_us = (
            recording.items(),
            recording.start_us,
            clock_us,
        )
        self._offset_us: int | None = None
        self.read_at_us = 0
        self._ahead: list[StreamItem] = []  # frames and IMU samples
        self._events: deque[Array] = deque()
        self._read_to_us, self._exhausted = recording.start_us, False
        self._gaps_us: deque[tuple[int, int]] = deque()  # where events were lost
        self._in_gap = False

    def read(self) -> list[StreamItem]:
        """All that is due."""
        if self._exhausted and not self._ahead and not self._events:
            raise SourceEndedError("the recording has ended")
        self.read_at_us = self._clock_us()
        if self._offset_us is None:
            self._offset_us = self._start_us - self.read_at_us
        now_us = self.read_at_us + self._offset_us
        self._read_past(now_us)
        if self._in_gap and now_us <= self._gaps_us[0][1]:
            return []  # empty packets would claim that nothing moved
        if after_gap := self._in_gap:
            self._gaps_us.popleft()
        self._in_gap = bool(self._gaps_us) and self._gaps_us[0][0] < now_us
        due = [item for item in self._ahead if item.t_us <= now_us]
        self._ahead = [item for item in self._ahead if item.t_us > now_us]
        return [*due, EventBatch(self._events_before(now_us), now_us, after_gap)]

    def apply(self, settings: DriverSettings) -> None:
        """A recording has nothing to set."""

    def _events_before(self, t_us: int) -> Array:
        parts = []
        while self._events and self._events[0]["t_us"][-1] < t_us:
            parts.append(self._events.popleft())
        if self._events:
            events = self._events[0]
            split = bisect.bisect_left(events["t_us"], t_us)  # searchsorted would copy the column
            self._events[0] = events[split:]
            parts.append(events[:split])
        return joined(parts)

    def _read_past(self, now_us: int) -> None:
        """Read until the events reach past now, because a batch is filed under its last one."""
        while self._read_to_us <= now_us and not self._exhausted:
            item = next(self._items, None)
            if item is None:
                self._exhausted = True
            elif isinstance(item, EventBatch):
                if len(item.events):
                    self._events.append(item.events)
                if item.after_gap:
                    self._gaps_us.append((self._read_to_us, start_of(item)))
                self._read_to_us = item.t_us
            else:
                self._ahead.append(item)
