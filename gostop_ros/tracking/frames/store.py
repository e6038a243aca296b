"""Recent frames, each of which takes effect a fixed delay of event time after its stamp."""

import bisect
from collections import deque

from gostop_ros.core.records import Frame

MEMORY_US = 2_000_000  # how old a frame may be that a point is chosen in
NEVER_US = 1 << 62
_MOST_FRAMES = 256
_STAMP_TOLERANCE_US = 1000


class FrameStore:
    """The delay makes tracks independent of when a frame really came, so long as it was in time."""

    def __init__(self, delay_us: int) -> None:
        self.delay_us = delay_us
        self.late = 0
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
        """Take a frame, unless its time has passed."""
        if frame.t_us + self.delay_us < now_us or (self.newest and frame.t_us <= self.newest.t_us):
            self.late += 1
        else:
            self._waiting.append(Frame(frame.grey(), frame.t_us, frame.exposure_us))

    def take_due(self, now_us: int) -> list[Frame]:
        """Put the due frames in effect, and return them."""
        while self._in_effect and self._in_effect[0].t_us < now_us - MEMORY_US:
            self._in_effect.popleft()
        due = []
        while self.next_due_us <= now_us:
            due.append(self._waiting.popleft())
        self._in_effect.extend(due)
        return due

    def reach(self, t_us: int) -> bool:
        """Whether a frame in effect shows a time or follows it, so that no better one will come."""
        if not self._in_effect:
            return False
        return self._in_effect[-1].t_us >= t_us or shows(self._in_effect[-1], t_us)

    def frame_for(self, t_us: int, waiting_too: bool = False) -> Frame | None:
        """The frame that shows a time; else the last one before it; else the first after it."""
        frames = [*self._in_effect, *(self._waiting if waiting_too else ())]
        if not frames:
            return None
        after = bisect.bisect_left(frames, t_us, key=lambda frame: frame.t_us)
        near = frames[max(after - 1, 0) : after + 1]
        nearest = min(near, key=lambda frame: abs(frame.t_us - t_us))
        return nearest if shows(nearest, t_us) else near[0]


def shows(frame: Frame, t_us: int) -> bool:
    """Whether a time lies in the frame's exposure."""
    return abs(frame.t_us - t_us) <= frame.exposure_us // 2 + _STAMP_TOLERANCE_US
