"""Find corners inside an outline, in a frame or in the events."""

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.tracking.seeding.corners import (
    CornerPicker,
    corner_strength,
    event_corner_strength,
    inner_area,
)

_CONTEXT_PX = 10  # around the outline, for the filters
_LEAST_AREA_PX2 = 100
# An object needs points all over it more than it needs strong ones, and events show few corners.
_FAINT_GAIN = 1.7
_FAR_PX = 10_000


class Region:
    """The part of the image that lies inside an outline, and clear of the image's border."""

    def __init__(self, corners: Array, size: tuple[int, int]) -> None:
        self._origin = np.clip(corners.min(axis=0) - _CONTEXT_PX, 0, size).astype(int)
        end = np.clip(corners.max(axis=0) + _CONTEXT_PX, 0, size).astype(int)
        (left, top), (right, bottom) = np.array([self._origin, end]).tolist()
        self._crop = np.s_[top:bottom, left:right]
        inside = np.zeros(size[::-1], np.uint8)
        cv2.fillConvexPoly(inside, np.rint(corners.clip(-_FAR_PX, _FAR_PX)).astype(np.int32), 1)
        self._inside = inner_area(inside.view(bool))[self._crop]
        self.area_px2 = int(self._inside.sum())

    @property
    def is_in_view(self) -> bool:
        """Whether enough of it is in the image to hold a corner."""
        return self.area_px2 >= _LEAST_AREA_PX2

    def holds(self, events: Array) -> Array:
        """Return a mask of the supported `KEPT_EVENT`s in its bounding box."""
        rows, columns = self._crop
        keep = (events["x"] >= columns.start) & (events["x"] < columns.stop)
        keep &= (events["y"] >= rows.start) & (events["y"] < rows.stop)
        return np.asarray(keep & (events["supported"] != 0))

    def events_within(self, events: Array) -> Array:
        """Return those events, in that box's coordinates."""
        within = events.compress(self.holds(events))
        within["x"] -= self._crop[1].start
        within["y"] -= self._crop[0].start
        return within

    def corners_in_frame(self, frame: Frame, taken_xy: Array, total: int, count: int) -> Array:
        """Return up to `count` corners, spaced for `total` points together with `taken_xy`."""
        image = frame.grey()[self._crop]
        picker = CornerPicker(self._inside)
        taken_xy = taken_xy - self._origin
        corners = picker.select_lasting(corner_strength(image), taken_xy, total, count)
        return np.asarray(picker.at_apexes(image, corners) + self._origin)

    def corners_in_events(self, events: Array, taken_xy: Array, total: int, count: int) -> Array:
        """Like `corners_in_frame`, in what `events_within` returned."""
        height, width = self._inside.shape
        strength = _FAINT_GAIN * event_corner_strength(events, (width, height))
        taken_xy = taken_xy - self._origin
        corners = CornerPicker(self._inside).select_lasting(strength, taken_xy, total, count)
        return np.asarray(corners + self._origin)
