"""When to look for new features, and where: in frames while they show any, else in the events."""

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.event_ring import CAPACITY, LONG_AGO_US, serials_between
from gostop_ros.tracking.frames.store import NEVER_US
from gostop_ros.tracking.seeding.corners import Detector, corner_strength, event_corner_strength
from gostop_ros.tracking.tick import Stepper, TrackBatch

_INTERVAL_US = 100_000
_FIRST_FRAME_WAIT_US = 200_000
_NEXT_FRAME_WAIT_US = 1_000_000
# A corner is looked for in the first part of the latest events. The rest let it prove itself.
_SPAN_US = 400_000
_SPAN_EVENTS_PER_PIXEL = 2.0
_FIRST_PART = 0.3
_NO_CORNERS = np.empty((0, 2))


class DetectionScheduler:
    """Finds corners that bring a lane's tracks up to a number."""

    def __init__(self, stepper: Stepper, lane: TrackBatch, settings: TrackingSettings) -> None:
        self._stepper, self._lane, self._settings = stepper, lane, settings
        self._detector = Detector(stepper.size, settings.detect_region, settings.detect_mask)
        self._frame_due_us = LONG_AGO_US if settings.detect else NEVER_US
        self._start_us: int | None = None
        self._last_frame_us = LONG_AGO_US
        self.events_due_us = NEVER_US

    def note_start(self, t_us: int) -> None:
        """Start waiting for a first frame, unless that has been done."""
        if self._start_us is None:
            self._start_us, frames_are_off = t_us, self._settings.frames == "none"
            wait_us = _FIRST_FRAME_WAIT_US + round(1000 * self._settings.frame_delay_ms)
            self._wait_for_frames(t_us + (0 if frames_are_off else wait_us))

    def frames_may_come(self, t_us: int) -> bool:
        """Whether the stream is young, or had a frame not long before a time."""
        young = self._start_us is None or t_us - self._start_us < _FIRST_FRAME_WAIT_US
        return young or t_us - self._last_frame_us < _NEXT_FRAME_WAIT_US

    def in_frame(self, frame: Frame, total: int) -> Array:
        """Corners of a frame that has just taken effect."""
        self._last_frame_us = frame.t_us
        if len(self._lane.slots) >= total:
            self._wait_for_frames(frame.t_us + _NEXT_FRAME_WAIT_US)
        if len(self._lane.slots) >= total or frame.t_us < self._frame_due_us:
            return _NO_CORNERS
        self._frame_due_us = frame.t_us + _INTERVAL_US
        if self._settings.frames == "first":
            self._frame_due_us = self.events_due_us = NEVER_US
        taken_xy = self._stepper.table.positions_at(self._lane.slots, frame.t_us)
        strength = corner_strength(frame.image)
        corners = self._detector.peaks(strength, taken_xy, total)
        if len(corners) or len(self._detector.peaks(strength, _NO_CORNERS, 1)):
            self._wait_for_frames(frame.t_us + _NEXT_FRAME_WAIT_US)  # a black one does not count
        return corners

    def in_events(self, total: int) -> tuple[Array, int]:
        """Corners of the latest events, and the time at which they were there."""
        history, now_us = self._stepper.history, self._lane.now_us
        self._wait_for_frames(now_us)
        first, last = serials_between(history.ring, self._lane.read, now_us - _SPAN_US, now_us)
        first = max(first, last - round(_SPAN_EVENTS_PER_PIXEL * np.prod(history.size)))
        count = round(_FIRST_PART * (last - first))
        if len(self._lane.slots) >= total or count == 0:
            return _NO_CORNERS, now_us
        events = history.ring.take(np.arange(first, first + count) % CAPACITY)
        t_us = int(events["t_us"][count // 2])
        taken_xy = self._stepper.table.positions_at(self._lane.slots, t_us)
        strength = event_corner_strength(events, history.size)
        return self._detector.peaks(strength, taken_xy, total), t_us

    def _wait_for_frames(self, until_us: int) -> None:
        if self._frame_due_us != NEVER_US:
            self.events_due_us = (until_us // _INTERVAL_US + 1) * _INTERVAL_US - 1
