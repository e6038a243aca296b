"""Decide when to detect features, and where: in frames while they give any, else in the events."""

import math

from gostop_ros.core.records import Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.event_ring import LONG_AGO_US, NEVER_US, RingView, serials_between
from gostop_ros.tracking.seeding.corners import Detector, corner_strength, event_corner_strength
from gostop_ros.tracking.seeding.starter import Starter
from gostop_ros.tracking.seeding.turnover import Turnover

_INTERVAL_US = 100_000  # between detections
# How long to wait for a frame that gives corners, before detecting in the events.
_FIRST_FRAME_WAIT_US = 100_000
_NEXT_FRAME_WAIT_US = 300_000
# Corners are detected in the first part of the latest events, and then tested on the rest.
_SPAN_US = 400_000
_SPAN_EVENTS_PER_PIXEL = 2.0
_DETECTION_FRACTION = 0.3


class DetectionScheduler:
    """Starts tracks at corners, in the slots that are free or that other tracks should give up."""

    def __init__(self, starter: Starter, settings: TrackingSettings) -> None:
        self._starter = starter
        self._backfill = starter.backfill
        self._settings = settings
        self._delay_us = round(1000 * settings.frame_delay_ms)
        size = self._backfill.stepper.size
        self._detector = Detector(size, settings.detect_region, settings.detect_mask)
        self._is_on = settings.detect
        self._has_events = False
        self._frame_due_us = LONG_AGO_US
        self._events_due_us = LONG_AGO_US

    @property
    def events_due_us(self) -> int:
        """When `detect_in_events` should next be called."""
        return self._events_due_us - 1 if self._is_on and self._has_events else NEVER_US

    def start(self, t_us: int) -> None:
        """Start waiting for a first frame, at the time of the first event."""
        self._has_events = True
        frames_come = self._settings.frames != "none"
        wait_us = _FIRST_FRAME_WAIT_US + self._delay_us if frames_come else _INTERVAL_US
        self._put_off_events(t_us + wait_us)

    def turn_to_events(self) -> None:
        """Detect in the events at once, because the frames have proved wrong."""
        self._is_on = self._settings.detect
        self._events_due_us = LONG_AGO_US

    def detect_in_frame(self, frame: Frame, total: int) -> None:
        """Detect in a frame that has just taken effect, if that is due, up to `total` tracks."""
        is_due = self._is_on and frame.t_us >= self._frame_due_us
        if not is_due or not self._backfill.can_start_at(frame.t_us):
            return
        self._frame_due_us = frame.t_us + _INTERVAL_US
        turnover = Turnover(self._backfill, frame.t_us, total)
        if turnover.has_room:
            grey = frame.grey()
            corners = turnover.take_corners(self._detector, corner_strength(grey))
            if len(corners) == 0:  # such as in a black frame, which must not hold off the events
                return
            self._starter.start_detected(self._detector.at_apexes(grey, corners), frame.t_us, frame)
        self._put_off_events(frame.t_us + self._delay_us + _NEXT_FRAME_WAIT_US)
        self._is_on = self._settings.frames != "first"

    def detect_in_events(self, total: int) -> None:
        """Detect in the latest events, up to `total` tracks."""
        ring = self._backfill.stepper.ring
        main = self._backfill.main
        self._put_off_events(main.now_us + _INTERVAL_US)
        already_read = RingView(ring.ring, main.read)
        first, last = serials_between(already_read, main.now_us - _SPAN_US, main.now_us)
        first = max(first, last - round(_SPAN_EVENTS_PER_PIXEL * math.prod(ring.size)))
        count = round(_DETECTION_FRACTION * (last - first))
        if count == 0:
            return
        middle = first + count // 2
        t_us = int(ring.take(middle, middle + 1)["t_us"][0])
        turnover = Turnover(self._backfill, t_us, total)
        if turnover.has_room and self._backfill.can_start_at(t_us):
            strength = event_corner_strength(ring.take(first, first + count), ring.size)
            corners = turnover.take_corners(self._detector, strength)
            self._starter.start_detected(corners, t_us, None)

    def _put_off_events(self, until_us: int) -> None:
        self._events_due_us = max(self._events_due_us, until_us)
