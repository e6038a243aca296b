"""The servo's loop in simulated time, closed through the engine or through KLT on frames."""

from collections import deque
from typing import Any, Protocol

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, Frame
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.servoing.view import FIELDS, View
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.rig import PERIOD_US, Rig
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.corners import Detector
from gostop_ros.tracking.tracks import figures

_KLT: dict[str, Any] = {"winSize": (15, 15), "maxLevel": 2}
_KLT_ROUND_TRIP_PX = 0.5


class TrackSource(Protocol):
    """A tracker, as the loop needs it."""

    def look(self, batch: EventBatch, frame: Frame | None) -> View | None:
        """Take a period's stream; return the tracks, if there are new ones."""

    def add(self, x: float, y: float, t_us: int) -> int:
        """Track a point of the newest frame, and return its id."""


def _view(t_us: int, fields: dict[str, Array]) -> View:
    x, y = CALIBRATION.normalised(np.column_stack([fields["x"], fields["y"]])).T
    return View.of(1, t_us, fields | {"x_normalized": x, "y_normalized": y})


class EventEyes:
    """The engine that the tracker node runs."""

    def __init__(self, parts: Components, detect: bool) -> None:
        self.engine = Engine(SIZE, TrackingSettings(detect=detect), parts=parts)

    def look(self, batch: EventBatch, frame: Frame | None) -> View:
        """The tracks at the batch's end."""
        if frame:
            self.engine.add_frame(frame)
        self.engine.add_events(batch)
        tracks, t_us = self.engine.report(), self.engine.now_us
        labels = {name: tracks[name] for name in ("id", "state", "chosen")}
        return _view(t_us, figures(tracks, t_us) | labels | {"loss_reason": tracks["loss"]})

    def add(self, x: float, y: float, t_us: int) -> int:
        """As `~/add_features` does."""
        return self.engine.add_point_now(x, y, t_us)


class KltEyes:
    """OpenCV's pyramidal Lucas-Kanade from frame to frame, checked by tracking back."""

    def __init__(self, detect: bool) -> None:
        self._detect = detect
        self._frame: Frame | None = None
        self._xy, self._ids, self._next_id = np.empty((0, 2), np.float32), np.empty(0, int), 0

    def look(self, batch: EventBatch, frame: Frame | None) -> View | None:
        """The tracks at the frame's mid-exposure."""
        if not frame:
            return None
        velocity_px_s = np.zeros((len(self._xy), 2))
        if self._frame and len(self._xy):
            there, found = _flow(self._frame.image, frame.image, self._xy)
            back, returned = _flow(frame.image, self._frame.image, there)
            kept = found & returned & (np.hypot(*(back - self._xy).T) < _KLT_ROUND_TRIP_PX)
            kept &= ((there > 3) & (there < np.array(SIZE) - 4)).all(axis=1)
            velocity_px_s = (there - self._xy)[kept] * 1e6 / (frame.t_us - self._frame.t_us)
            self._xy, self._ids = there[kept], self._ids[kept]
        elif self._detect and not self._frame:
            for x, y in Detector(SIZE).corners(frame.image, self._xy, TrackingSettings.max_tracks):
                self.add(x, y, frame.t_us)
            velocity_px_s = np.zeros_like(self._xy)
        self._frame, fields = frame, dict.fromkeys(FIELDS, np.zeros(len(self._ids)))
        names, columns = ("x", "y", "vx_px_s", "vy_px_s"), (*self._xy.T, *velocity_px_s.T)
        return _view(
            frame.t_us, fields | dict(zip(names, columns, strict=True)) | {"id": self._ids}
        )

    def add(self, x: float, y: float, t_us: int) -> int:
        """Track a point of the newest frame."""
        self._xy = np.vstack([self._xy, np.array([x, y], np.float32)])
        self._ids, self._next_id = np.append(self._ids, self._next_id), self._next_id + 1
        return self._next_id - 1


def _flow(before: Array, after: Array, xy: Array) -> tuple[Array, Array]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, xy, xy.copy(), **_KLT)
    return moved, found.ravel() == 1


class Loop:
    """A twist reaches the arm `latency_us` after the camera gave what it was made from.

    The camera gives a frame `readout_us` after its exposure ends.
    """

    def __init__(
        self, rig: Rig, eyes: TrackSource, settings: ServoSettings, latency_us: int, readout_us: int
    ) -> None:
        self.rig, self.eyes, self.servo = rig, eyes, Servo(settings)
        self._latency_us, self._readout_us = latency_us, readout_us
        self._reading: deque[tuple[int, Frame]] = deque()

    @property
    def now(self) -> Now:
        """When the servo hears of what the camera has just given."""
        return Now(*(self.rig.now_us + self._latency_us,) * 2)

    def run(self, seconds: float) -> Array:
        """Go on; return the true error at the end of each period."""
        return np.array([self.step() for _ in range(round(seconds * 1e6 / PERIOD_US))])

    def step(self) -> float:
        """Run one period, as the nodes do; return the true error."""
        servo, was_enabled = self.servo, self.servo.enabled
        batch, frame = self.rig.advance()
        if frame:
            self._reading.append((batch.t_us + self._readout_us, frame))
        is_read = self._reading and self._reading[0][0] <= batch.t_us
        frame = self._reading.popleft()[1] if is_read else None
        servo.frame = frame or servo.frame
        if view := self.eyes.look(batch, frame):
            servo.see(view, self.now)
        servo.watch(self.now)
        if was_enabled:
            self.rig.arm.command(servo.twist, self.now.ros_us)
        if search := servo.search():
            for place, (x, y) in zip(*search.run(), strict=True):
                try:
                    track_id = self.eyes.add(x, y, search.frame.t_us)
                except GostopError:
                    continue  # as the node does: it is looked for again later
                search.goal.bind(place, np.array(track_id), self.rig.now_us)
        return self.rig.error_px()
