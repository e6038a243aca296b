"""Decide when to detect features, and where: in frames while they show any, else in the events."""

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.event_ring import LONG_AGO_US, NEVER_US, RingView, serials_between
from gostop_ros.tracking.seeding.corners import Detector, corner_strength, event_corner_strength
from gostop_ros.tracking.tick import Cohort, Stepper

_INTERVAL_US = 100_000  # between detections
# How long to wait for a frame that shows corners, before detecting in the events.
_FIRST_FRAME_WAIT_US = 100_000
_NEXT_FRAME_WAIT_US = 300_000
_FRAMELESS_US = 1_000_000  # after this long without a frame, the camera is taken to have none
# Corners are detected in the first part of the latest events, and then tested on the rest.
_SPAN_US = 400_000
_SPAN_EVENTS_PER_PIXEL = 2.0
_DETECTION_FRACTION = 0.3
_NO_CORNERS = np.empty((0, 2))


class DetectionScheduler:
    """Detects corners that bring a cohort's tracks up to a number.

    Attributes:
        events_due_us: When `detect_in_events` should next be called.
    """

    def __init__(self, stepper: Stepper, cohort: Cohort, settings: TrackingSettings) -> None:
        self._stepper = stepper
        self._cohort = cohort
        self._settings = settings
        self._detector = Detector(stepper.size, settings.detect_region, settings.detect_mask)
        self._frame_due_us = LONG_AGO_US if settings.detect else NEVER_US
        self._stream_start_us: int | None = None
        self._last_frame_us = LONG_AGO_US
        self.events_due_us = NEVER_US

    def note_stream_start(self, t_us: int) -> None:
        """Start waiting for a first frame. Only the first call counts."""
        if self._stream_start_us is not None:
            return
        self._stream_start_us = t_us
        if self._settings.frames == "none":
            wait_us = 0
        else:
            wait_us = _FIRST_FRAME_WAIT_US + round(1000 * self._settings.frame_delay_ms)
        self._schedule_event_detection(t_us + max(wait_us, _INTERVAL_US))

    def frames_may_come(self, t_us: int) -> bool:
        """Return whether, at a time, the stream had only just begun or had lately had a frame."""
        start_us = self._stream_start_us
        return start_us is None or t_us - max(start_us, self._last_frame_us) < _FRAMELESS_US

    def detect_in_frame(self, frame: Frame, total: int) -> Array:
        """Return (n, 2) new corners in a frame that has just taken effect, if any are due."""
        self._last_frame_us = frame.t_us
        if len(self._cohort.slots) >= total:
            self._schedule_event_detection(frame.t_us + _NEXT_FRAME_WAIT_US)
            return _NO_CORNERS
        if frame.t_us < self._frame_due_us:
            return _NO_CORNERS
        self._frame_due_us = frame.t_us + _INTERVAL_US
        if self._settings.frames == "first":
            self._frame_due_us = NEVER_US
            self.events_due_us = NEVER_US
        taken_xy = self._stepper.table.positions_at(self._cohort.slots, frame.t_us)
        strength = corner_strength(frame.grey())
        corners = self._detector.select(strength, taken_xy, total)
        # A frame that shows no corner at all, such as a black one, does not hold off the events.
        if len(corners) or len(self._detector.select(strength, _NO_CORNERS, 1)):
            self._schedule_event_detection(frame.t_us + _NEXT_FRAME_WAIT_US)
        return corners

    def detect_in_events(self, total: int) -> tuple[Array, int]:
        """Return (n, 2) new corners in the latest events, and the time at which they were there."""
        ring = self._stepper.ring
        now_us = self._cohort.now_us
        self._schedule_event_detection(now_us + _INTERVAL_US)
        already_read = RingView(ring.ring, self._cohort.read)
        first, last = serials_between(already_read, now_us - _SPAN_US, now_us)
        first = max(first, last - round(_SPAN_EVENTS_PER_PIXEL * np.prod(ring.size)))
        count = round(_DETECTION_FRACTION * (last - first))
        if len(self._cohort.slots) >= total or count == 0:
            return _NO_CORNERS, now_us
        events = ring.take(first, first + count)
        t_us = int(events["t_us"][count // 2])
        taken_xy = self._stepper.table.positions_at(self._cohort.slots, t_us)
        strength = event_corner_strength(events, ring.size)
        return self._detector.select(strength, taken_xy, total), t_us

    def _schedule_event_detection(self, due_us: int) -> None:
        if self._frame_due_us != NEVER_US:  # or detection is off
            self.events_due_us = due_us - 1  # so that the tick which ends then does it
