"""The servo's closed loop in simulated time, without ROS."""

from collections import deque

import numpy as np

from gostop_ros.benchmarks.servo.sources import TrackSource
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation.rig import PERIOD_US, Rig


def period_count(seconds: float) -> int:
    """Return how many of the rig's periods make a duration."""
    return round(seconds * 1e6 / PERIOD_US)


class ClosedLoop:
    """A rig, a tracker and a servo, connected as the nodes connect them.

    Args:
        rig: The simulated arm and camera.
        source: The tracker.
        settings: The servo's parameters.
        latency_us: The delay from the camera's data to the twist that is computed from it.
        readout_us: The delay from the end of an exposure to its frame.
    """

    def __init__(
        self,
        rig: Rig,
        source: TrackSource,
        settings: ServoSettings,
        latency_us: int,
        readout_us: int,
    ) -> None:
        self.rig = rig
        self.source = source
        self.servo = Servo(settings)
        self._latency_us = latency_us
        self._readout_us = readout_us
        self._in_readout: deque[tuple[int, Frame]] = deque()  # each with the time that it is due

    @property
    def now(self) -> Now:
        """The time at which the servo receives the camera's newest data."""
        t_us = self.rig.now_us + self._latency_us
        return Now(ros_us=t_us, steady_us=t_us)

    def run(self, seconds: float) -> Array:
        """Run for a duration, and return the true error at the end of each period."""
        return np.array([self.step() for _ in range(period_count(seconds))])

    def step(self) -> float:
        """Run one period, and return the true error at its end."""
        was_enabled = self.servo.enabled
        batch, exposed_frame = self.rig.advance()
        frame = self._read_out(exposed_frame)
        if frame:
            self.servo.frame = frame
        observation = self.source.update(batch, frame)
        if observation:
            self.servo.update(observation, self.now)
        self.servo.poll(self.now)
        if was_enabled:  # so that the zero of a stop is sent too
            self.rig.arm.command(self.servo.twist, self.now.ros_us)
        self._find_missing_points()
        return self.rig.error_px()

    def _read_out(self, exposed_frame: Frame | None) -> Frame | None:
        """Queue a frame that has just been exposed, and return one whose readout has ended."""
        if exposed_frame:
            self._in_readout.append((self.rig.now_us + self._readout_us, exposed_frame))
        if not self._in_readout:
            return None
        due_us, frame = self._in_readout[0]
        if due_us > self.rig.now_us:
            return None
        self._in_readout.popleft()
        return frame

    def _find_missing_points(self) -> None:
        """Run the servo's search, if one is due, and start a track on each point that it finds."""
        search = self.servo.next_search()
        if not search:
            return
        indices, found_xy = search.run()
        for index, (x, y) in zip(indices, found_xy, strict=True):
            try:
                track_id = self.source.add_point(x, y, search.frame.t_us)
            except GostopError:
                continue  # as in the node, a later search looks for it again
            search.goal.assign_tracks(index, np.array(track_id), self.rig.now_us)
