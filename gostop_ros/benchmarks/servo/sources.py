"""The two trackers that the benchmark compares: the engine on events, and KLT on frames."""

from typing import Protocol

import cv2
import numpy as np

from gostop_ros.core.records import Array, EventBatch, Frame
from gostop_ros.servoing.observation import MESSAGE_FIELDS, Observation
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.corners import Detector
from gostop_ros.tracking.tracks import message_fields

_EPOCH = 1
_KLT_ROUND_TRIP_PX = 0.5  # the largest forward-backward error
_KLT_BORDER_PX = 3


class TrackSource(Protocol):
    """A tracker, as the closed loop needs it."""

    def update(self, batch: EventBatch, frame: Frame | None) -> Observation | None:
        """Take one period's events and frame. Return the tracks, if there are new ones."""

    def add_point(self, x: float, y: float, t_us: int) -> int:
        """Track a point of the newest frame, whose time is `t_us`, and return its id."""


def _observation(t_us: int, fields: dict[str, Array]) -> Observation:
    """Build an observation from all the `MESSAGE_FIELDS` but the normalised coordinates."""
    x, y = CALIBRATION.normalised(np.column_stack([fields["x"], fields["y"]])).T
    return Observation.from_fields(_EPOCH, t_us, fields | {"x_normalized": x, "y_normalized": y})


class EngineSource:
    """The engine that the tracker node runs."""

    def __init__(self, components: Components, detect: bool) -> None:
        self._engine = Engine(SIZE, TrackingSettings(detect=detect), components=components)

    def update(self, batch: EventBatch, frame: Frame | None) -> Observation:
        """Return the tracks at the end of the batch."""
        if frame:
            self._engine.add_frame(frame)
        self._engine.add_events(batch)
        tracks = self._engine.report()
        fields = message_fields(tracks, self._engine.now_us)
        fields["id"] = tracks["id"]
        fields["state"] = tracks["state"]
        fields["chosen"] = tracks["chosen"]
        fields["loss_reason"] = tracks["loss"]
        return _observation(self._engine.now_us, fields)

    def add_point(self, x: float, y: float, t_us: int) -> int:
        """Track a point, as the tracker node's `~/add_features` does, and return its id."""
        return self._engine.add_point_now(x, y, t_us)


class KltSource:
    """OpenCV's pyramidal Lucas-Kanade from frame to frame, with a forward-backward check."""

    def __init__(self, detect: bool) -> None:
        self._detect = detect
        self._previous_frame: Frame | None = None
        self._xy = np.empty((0, 2), np.float32)
        self._ids = np.empty(0, int)
        self._next_id = 0

    def update(self, batch: EventBatch, frame: Frame | None) -> Observation | None:
        """Return the tracks at the frame's mid-exposure, or None if there is no frame."""
        if not frame:
            return None
        if self._detect and not self._previous_frame:
            for x, y in Detector(SIZE).corners(frame.image, self._xy, TrackingSettings.max_tracks):
                self.add_point(x, y, frame.t_us)
        if self._previous_frame and len(self._xy):
            velocity_px_s = self._track(self._previous_frame, frame)
        else:
            velocity_px_s = np.zeros((len(self._xy), 2))
        self._previous_frame = frame

        # Zero means TRACKING, not lost, not chosen, and no uncertainty.
        fields: dict[str, Array] = dict.fromkeys(MESSAGE_FIELDS, np.zeros(len(self._ids)))
        fields["id"] = self._ids
        fields["x"], fields["y"] = self._xy.T
        fields["vx_px_s"], fields["vy_px_s"] = velocity_px_s.T
        return _observation(frame.t_us, fields)

    def add_point(self, x: float, y: float, t_us: int) -> int:
        """Track a point of the newest frame, and return its id."""
        track_id = self._next_id
        self._next_id += 1
        self._xy = np.vstack([self._xy, np.array([x, y], np.float32)])
        self._ids = np.append(self._ids, track_id)
        return track_id

    def _track(self, previous: Frame, frame: Frame) -> Array:
        """Move the points into a frame, drop those that fail, and return the rest's velocities."""
        moved, found_forward = _optical_flow(previous.image, frame.image, self._xy)
        returned, found_backward = _optical_flow(frame.image, previous.image, moved)
        round_trip_px = np.hypot(*(returned - self._xy).T)
        inside = (moved > _KLT_BORDER_PX) & (moved < np.array(SIZE) - 1 - _KLT_BORDER_PX)
        kept = found_forward & found_backward & (round_trip_px < _KLT_ROUND_TRIP_PX)
        kept &= inside.all(axis=1)
        velocity_px_s = (moved - self._xy)[kept] * 1e6 / (frame.t_us - previous.t_us)
        self._xy = moved[kept]
        self._ids = self._ids[kept]
        return np.asarray(velocity_px_s)


def _optical_flow(before: Array, after: Array, xy: Array) -> tuple[Array, Array]:
    """Return where (N, 2) points of one image are in another, and which of them were found."""
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, xy, xy.copy(), winSize=(15, 15), maxLevel=2
    )
    return moved, status.ravel() == 1
