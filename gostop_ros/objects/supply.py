"""Keep an object supplied with points, from frames or from the events."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.detection import Region
from gostop_ros.objects.geometry.view import View
from gostop_ros.tracking.engine import Engine

FEWEST_POINTS = 4
_EVENTS_PER_PX2 = 0.5  # make a picture in which to detect
_LEAST_EVENTS_PER_PX2 = 0.1  # make one of an object with few edges, given time
_STILL_EVENTS_PER_PX2 = 0.03
_LONGEST_PICTURE_US = 300_000
_MOST_FOUNDING_EVENTS_PER_PX2 = 4.0
_AMPLE_SHARE = 0.5  # of the points that an object may have
_MOST_EVENTS = 200_000  # of the whole image, to look through
_NO_POINTS = np.empty((0, 2))


class Picture(NamedTuple):
    """What to detect in: a frame, or else `KEPT_EVENT`s. Its points start at `t_us`."""

    t_us: int
    frame: Frame | None = None
    events: Array | None = None

    def corners(self, region: Region, total: int, taken_xy: Array = _NO_POINTS) -> Array:
        """Return the corners that, with `taken_xy`, make up to `total` points in a region."""
        count = total - len(taken_xy)
        if count <= 0 or not region.is_in_view:
            return _NO_POINTS
        if self.frame:
            return region.corners_in_frame(self.frame, taken_xy, total, count)
        assert self.events is not None
        return region.corners_in_events(region.events_within(self.events), taken_xy, total, count)


def latest_event_picture(engine: Engine, view: View) -> Picture | None:
    """Return the latest events, if enough of them have fired on an object."""
    region = Region(view.pixels(), engine.size)
    events = engine.recent_events(_LONGEST_PICTURE_US, _MOST_EVENTS)
    times_us = region.events_within(events)["t_us"][-int(_EVENTS_PER_PX2 * region.area_px2) :]
    if not region.is_in_view or len(times_us) < _LEAST_EVENTS_PER_PX2 * region.area_px2:
        return None
    first = np.searchsorted(events["t_us"], times_us[0])
    return Picture(int(times_us[len(times_us) // 2]), events=events[first:])


class Founding:
    """Waits for a picture that shows an object where it was chosen.

    That is the frame of its time; or a later frame, if it has not moved; or its first events.
    While those show few corners, twice as many are taken.

    Attributes:
        has_failed: The object has moved far, and has shown too few corners.
    """

    def __init__(self, region: Region, t_us: int) -> None:
        self.has_failed = False
        self._region = region
        self._wanted = _EVENTS_PER_PX2 * region.area_px2
        self._t_us = t_us  # moved on while the object is still, so that the ring remembers it
        self._waited_us = t_us  # since when it has waited for more events
        self._read_us = t_us
        self._events: list[Array] = []
        self._count = 0
        self._tried_us: int | None = None  # the last frame's time

    def founders(self, engine: Engine, total: int) -> tuple[Picture, Array] | None:
        """Return such a picture and up to `total` corners in it, once there are enough."""
        if engine.now_us < self._t_us or self.has_failed:
            return None
        frame = engine.frame_at(self._t_us) if self._tried_us is None else None
        if not frame:
            self._read_events(engine)
            is_still = self._count < _STILL_EVENTS_PER_PX2 * self._region.area_px2
            frame = engine.frame_since(self._t_us) if is_still else None
        if frame and frame.t_us != self._tried_us:
            self._tried_us = frame.t_us
            picture = Picture(frame.t_us, frame)
            corners = picture.corners(self._region, total)
            return (picture, corners) if len(corners) >= FEWEST_POINTS else None
        return self._founders_in_events(engine.now_us, total)

    def _founders_in_events(self, now_us: int, total: int) -> tuple[Picture, Array] | None:
        area_px2 = self._region.area_px2
        is_due = now_us - self._waited_us >= _LONGEST_PICTURE_US
        if not self._events or (self._count < self._wanted and not is_due):
            return None
        self._waited_us = now_us if is_due else self._waited_us
        events = np.concatenate(self._events, dtype=self._events[0].dtype)
        if self._count < _LEAST_EVENTS_PER_PX2 * area_px2:  # it is still, so begin again
            self._t_us = now_us - _LONGEST_PICTURE_US // 2
            self._waited_us = self._t_us
            self._events = [events[events["t_us"] >= self._t_us]]
            self._count = len(self._events[0])
            return None
        picture = Picture(self._t_us, events=events[: int(self._wanted)])
        corners = picture.corners(self._region, total)
        is_last = self._wanted >= _MOST_FOUNDING_EVENTS_PER_PX2 * area_px2
        if len(corners) >= max(FEWEST_POINTS, 0 if is_due or is_last else _AMPLE_SHARE * total):
            return picture, corners
        if self._count >= self._wanted:
            self.has_failed = is_last
            self._wanted *= 2
        return None

    def _read_events(self, engine: Engine) -> None:
        events = engine.recent_events(engine.now_us - self._read_us)
        self._read_us = engine.now_us
        self._events.append(events.compress(self._region.holds(events)))
        self._count += len(self._events[-1])
