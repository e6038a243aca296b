"""Whether a camera that sends no events sees a still scene, by its frames and its gyroscope."""

import math

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame

_TURNING_RAD_S = 0.2  # twice an uncalibrated gyroscope's bias
_DARK_LEVEL = 20  # added to every pixel, so that noise in shadows is no change
_SATURATED_LEVEL = 245
_CHANGED_CONTRAST = 0.2
_CHANGED_PIXELS = 20


def _has_changed(before: Array, after: Array) -> bool:
    """A change of exposure makes no events, so the two are first made as bright as each other."""
    if before.shape != after.shape:
        return True
    saturated = cv2.dilate(np.maximum(before, after), np.ones((5, 5))) >= _SATURATED_LEVEL
    old, new = (
        cv2.GaussianBlur(x.astype(np.float32), (5, 5), 1) * ~saturated for x in (before, after)
    )
    new *= (old.sum() + 1) / (new.sum() + 1)
    contrast = np.abs(np.log((new + _DARK_LEVEL) / (old + _DARK_LEVEL)))
    return bool((contrast > _CHANGED_CONTRAST).sum() >= _CHANGED_PIXELS)


class Witnesses:
    """Frames and IMU samples tell the time, until they show a motion that no events came for."""

    def __init__(self) -> None:
        self._events_to_us = self._newest_us = 0
        self._first: Frame | None = None  # of those after the last event
        self._unchecked: Frame | None = None
        self._saw_motion = False

    def note_events(self, to_us: int) -> None:
        """Events have come, up to a time. Whatever was seen before is explained."""
        went_back, self._events_to_us, self._saw_motion = to_us < self._events_to_us, to_us, False
        if went_back or (self._first and self._first.t_us - self._first.exposure_us < to_us):
            self._first = self._unchecked = None

    def note_frame(self, frame: Frame) -> None:
        """Take a frame. It is looked at only if events stay away."""
        self._newest_us = frame.t_us
        if self._first:
            self._unchecked = frame
        elif frame.t_us - frame.exposure_us >= self._events_to_us:
            self._first = frame

    def note_gyroscope(self, t_us: int, rates_rad_s: tuple[float, float, float]) -> None:
        """Take an IMU sample."""
        self._newest_us = t_us
        self._saw_motion |= t_us > self._events_to_us and math.hypot(*rates_rad_s) > _TURNING_RAD_S

    def still_until_us(self) -> int | None:
        """The latest time that they tell of, or None if events are missing."""
        if self._first and self._unchecked and not self._saw_motion:
            self._saw_motion = _has_changed(self._first.grey(), self._unchecked.grey())
            self._unchecked = None
        return None if self._saw_motion else self._newest_us
