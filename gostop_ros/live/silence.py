"""Tell a still scene from a dead event stream, by the frames."""

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame

_DARK_LEVEL = 20  # added to every pixel, so that noise in shadows is no change
_SATURATED_LEVEL = 245
_CHANGED_CONTRAST = 0.2
_CHANGED_PIXELS = 20


class StillSceneDetector:
    """Finds how far time may move on while no events come.

    Frames carry the time forward, until they show a motion that should have fired events. An IMU
    cannot: it does not see an object move.
    """

    def __init__(self) -> None:
        self._events_end_us = 0
        self._still_until_us = 0
        self._reference_frame: Frame | None = None  # the first one exposed after the last event
        self._unchecked_frame: Frame | None = None
        self._saw_motion = False

    def note_events(self, end_us: int) -> None:
        """Note that events have come up to a time, which accounts for any motion seen so far."""
        reference = self._reference_frame
        clock_went_back = end_us < self._events_end_us
        if clock_went_back or (reference and reference.t_us - reference.exposure_us < end_us):
            self._reference_frame = None
            self._unchecked_frame = None
        self._events_end_us = end_us
        self._still_until_us = end_us
        self._saw_motion = False

    def note_frame(self, frame: Frame) -> None:
        """Take a frame. It is compared only if the events stay away."""
        if self._reference_frame:
            self._unchecked_frame = frame
        elif frame.t_us - frame.exposure_us >= self._events_end_us:
            self._reference_frame = frame

    def still_until_us(self) -> int | None:
        """Return the time up to which the scene was still, or None if events are missing."""
        reference = self._reference_frame
        if reference and self._unchecked_frame and not self._saw_motion:
            self._saw_motion = _has_changed(reference.grey(), self._unchecked_frame.grey())
            self._still_until_us = self._unchecked_frame.t_us
            self._unchecked_frame = None
        return None if self._saw_motion else self._still_until_us


def _has_changed(before: Array, after: Array) -> bool:
    """Return whether two grey images, (height, width), differ enough to have fired events.

    A pixel has changed if |log((gain * after + dark) / (before + dark))| passes a contrast. A
    change of exposure fires no events, so `gain` makes the images equally bright, and pixels near
    saturation, which do not follow the gain, are left out.
    """
    if before.shape != after.shape:
        return True
    usable = cv2.dilate(np.maximum(before, after), np.ones((5, 5))) < _SATURATED_LEVEL
    old = cv2.GaussianBlur(before.astype(np.float32), (5, 5), 1)[usable]
    new = cv2.GaussianBlur(after.astype(np.float32), (5, 5), 1)[usable]
    gain = (old.sum() + 1) / (new.sum() + 1)
    contrast = np.abs(np.log((gain * new + _DARK_LEVEL) / (old + _DARK_LEVEL)))
    return bool(np.count_nonzero(contrast > _CHANGED_CONTRAST) >= _CHANGED_PIXELS)
