"""Keep recent frames. Each takes effect a fixed delay of event time after its stamp.

The delay makes tracks independent of when a frame really arrived, so long as it was in time.
"""

import bisect
from collections import deque

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame
from gostop_ros.tracking.event_ring import NEVER_US

MEMORY_US = 2_000_000  # how old a frame may be that a point is chosen in
_MOST_FRAMES = 256
_FRAMELESS_US = 1_000_000  # after this long without a frame, the camera is taken to have none
STAMP_TOLERANCE_US = 1000


class FrameStore:
    """The frames that wait to take effect, and the recent ones that have.

    Attributes:
        is_used: Whether tracks may start in frames.
        displacement: In words, a fault that puts the frames' points elsewhere in the events.
        stream_start_us: When the stream began, once it has.
    """

    def __init__(self, delay_us: int) -> None:
        self.delay_us = delay_us
        self.is_used = True
        self.displacement = ""
        self.stream_start_us: int | None = None
        self.late = 0  # frames that were dropped
        self._waiting: deque[Frame] = deque(maxlen=_MOST_FRAMES)
        self._in_effect: deque[Frame] = deque(maxlen=_MOST_FRAMES)

    @property
    def next_due_us(self) -> int:
        """When the next waiting frame takes effect."""
        return self._waiting[0].t_us + self.delay_us if self._waiting else NEVER_US

    @property
    def newest(self) -> Frame | None:
        """The newest frame, in effect or not."""
        frames = self._waiting or self._in_effect
        return frames[-1] if frames else None

    def add(self, frame: Frame, now_us: int) -> None:
        """Keep a frame, unless it should have taken effect already or is out of order."""
        if frame.t_us + self.delay_us < now_us or (self.newest and frame.t_us <= self.newest.t_us):
            self.late += 1
        else:
            self._waiting.append(frame)

    def take_due(self, now_us: int) -> list[Frame]:
        """Put the due frames in effect, and return them."""
        while self._in_effect and self._in_effect[0].t_us < now_us - MEMORY_US:
            self._in_effect.popleft()
        due = []
        while self.next_due_us <= now_us:
            due.append(self._waiting.popleft())
        self._in_effect.extend(due)
        return due

    def check_points_hold(self) -> None:
        """Refuse to track a chosen point while it would be another point in the events."""
        if self.displacement:
            raise GostopError(
                f"{self.displacement}, unlike the frames: mend that, or set frames to none"
            )

    def may_come(self, t_us: int) -> bool:
        """Return whether, at a time, the stream had only just begun or had lately had a frame."""
        last_us = self._in_effect[-1].t_us if self._in_effect else self.stream_start_us
        return last_us is None or t_us - last_us < _FRAMELESS_US

    def has_reached(self, t_us: int) -> bool:
        """Return whether a frame in effect covers a time or follows it, so no better will come."""
        if not self._in_effect:
            return False
        newest = self._in_effect[-1]
        return newest.t_us >= t_us or exposure_covers(newest, t_us)

    def frame_for(self, t_us: int, waiting_too: bool = False) -> Frame | None:
        """Return the frame that covers a time; else the last before it; else the first after it."""
        frames = list(self._in_effect)
        if waiting_too:
            frames += self._waiting
        if not frames:
            return None
        after = bisect.bisect_left(frames, t_us, key=lambda frame: frame.t_us)
        adjacent = frames[max(after - 1, 0) : after + 1]
        nearest = min(adjacent, key=lambda frame: abs(frame.t_us - t_us))
        return nearest if exposure_covers(nearest, t_us) else adjacent[0]


def exposure_covers(frame: Frame, t_us: int) -> bool:
    """Return whether a time lies in the frame's exposure."""
    return abs(frame.t_us - t_us) <= frame.exposure_us // 2 + STAMP_TOLERANCE_US
