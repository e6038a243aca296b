"""A light arm under Cartesian velocity control: a camera that follows twists late, within limits.

A pose is the 4 x 4 matrix from the camera's optical frame to the world. A twist is (6,): linear and
then angular, in the camera's frame.
"""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.poses import pose_from_vector
from gostop_ros.core.records import Array

HOME = np.eye(4)
PLANNED_MOVE_S = 1.5  # the time to allow for a move between home and a `random_start`
_START_DISTANCE_M = 0.1
_START_ANGLE_RAD = math.radians(20)

_DEAD_TIME_US = 5000
_LAG_S = 0.02  # the time constant of the velocity
_MAX_SPEEDS = (1.0, 2.0)  # m/s and rad/s
MAX_ACCELERATIONS = (5.0, 15.0)  # m/s^2 and rad/s^2
_COMMAND_TIMEOUT_US = 100_000  # the arm halts when its last command is this old


def random_start(rng: np.random.Generator) -> Array:
    """Return a pose 10 cm and 20° from home, in a random direction and about a random axis."""
    unit_vectors = rng.normal(size=(2, 3))
    unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True)
    translation = _START_DISTANCE_M * unit_vectors[0]
    rotation = _START_ANGLE_RAD * unit_vectors[1]
    return pose_from_vector(np.concatenate([translation, rotation]))


def _limited(twist: Array, limits: tuple[float, float], scale: float = 1.0) -> Array:
    """Scale a twist down, if need be, to within `scale` times its linear and angular limits."""
    linear_ratio = math.hypot(*twist[:3]) / limits[0]
    angular_ratio = math.hypot(*twist[3:]) / limits[1]
    return twist * scale / max(scale, linear_ratio, angular_ratio)


class _Command(NamedTuple):
    due_us: int
    twist: Array


class _PlannedMove(NamedTuple):
    start_us: int
    duration_us: int
    start_pose: Array
    vector: Array  # from the start to the end, as `pose_from_vector` takes it


class Arm:
    """The camera's motion. The arm has no joints, and so no singularities.

    Attributes:
        pose: The camera's pose.
        velocity: The camera's twist.
        now_us: The time up to which the arm has been simulated.
    """

    def __init__(self, pose: Array = HOME) -> None:
        self.pose = pose
        self.velocity = np.zeros(6)
        self.now_us = 0
        self._pending: deque[_Command] = deque()
        self._active = _Command(0, np.zeros(6))
        self._planned_move: _PlannedMove | None = None

    def command(self, twist: Array, sent_us: int) -> None:
        """Queue a twist, to take effect after the dead time. Commands must come in time order."""
        self._pending.append(_Command(sent_us + _DEAD_TIME_US, _limited(twist, _MAX_SPEEDS)))

    def move_to(self, pose: Array, seconds: float) -> None:
        """Start a smooth move to a pose, as a planner would. Twists are ignored until it ends."""
        relative = np.linalg.solve(self.pose, pose)
        vector = np.append(relative[:3, 3], cv2.Rodrigues(relative[:3, :3])[0])
        self._planned_move = _PlannedMove(self.now_us, round(seconds * 1e6), self.pose, vector)

    def advance(self, t_us: int) -> None:
        """Simulate up to `t_us`, which should be at most a few milliseconds ahead."""
        while self._pending and self._pending[0].due_us < t_us:
            self._integrate(self._pending[0].due_us)
            self._active = self._pending.popleft()
        self._integrate(t_us)

        move = self._planned_move
        if move:
            phase = min((t_us - move.start_us) / move.duration_us, 1)
            travelled = move.vector * (1 - math.cos(math.pi * phase)) / 2
            self.pose = move.start_pose @ pose_from_vector(travelled)
            self.velocity = np.zeros(6)
            if phase >= 1:
                self._planned_move = None

    def _integrate(self, t_us: int) -> None:
        """Follow the active command up to `t_us`: dv/dt = (command - v) / lag, within limits."""
        if t_us <= self.now_us:
            return
        elapsed_s = (t_us - self.now_us) / 1e6
        has_timed_out = t_us - self._active.due_us > _COMMAND_TIMEOUT_US
        commanded = np.zeros(6) if has_timed_out else self._active.twist
        change = (commanded - self.velocity) * -math.expm1(-elapsed_s / _LAG_S)
        change = _limited(change, MAX_ACCELERATIONS, elapsed_s)
        mean_velocity = self.velocity + change / 2
        self.pose = self.pose @ pose_from_vector(mean_velocity * elapsed_s)
        self.velocity = self.velocity + change
        self.now_us = t_us
