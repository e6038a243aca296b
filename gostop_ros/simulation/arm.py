"""An arm as a servo sees it: a camera that follows twists late, and within limits.

A pose is the 4 x 4 matrix from the camera's optical frame to the world.
"""

import math
from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.records import Array

HOME = np.eye(4)
CARRY_S = 1.5  # for a start's distance
_START_M, _START_RAD = 0.1, math.radians(20)


@dataclass(frozen=True)
class ArmModel:
    """A light arm under Cartesian velocity control. Each pair is linear, then angular."""

    dead_time_us: int = 5000
    lag_s: float = 0.02  # the time constant of its velocity
    top_speeds: tuple[float, float] = (1.0, 2.0)
    top_accelerations: tuple[float, float] = (5.0, 15.0)
    timeout_us: int = 100_000  # it halts when its last command is this old


def displacement(motion: Array) -> Array:
    """The pose of a translation and a rotation vector."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(motion[3:])[0], motion[:3]
    return pose


def random_start(rng: np.random.Generator) -> Array:
    """A pose 10 cm and 20° from home, in any direction and about any axis."""
    directions = rng.normal(size=(2, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return displacement(np.concatenate([_START_M * directions[0], _START_RAD * directions[1]]))


def _within(twist: Array, limits: tuple[float, float], scale: float = 1.0) -> Array:
    shares = (math.hypot(*twist[:3]) / limits[0], math.hypot(*twist[3:]) / limits[1])
    return twist * scale / max(scale, *shares)


class Arm:
    """It has no joints, so no singularities. `velocity` is the camera's, in its own frame."""

    def __init__(self, pose: Array = HOME, model: ArmModel | None = None) -> None:
        self._model = model or ArmModel()
        self.pose, self.velocity, self.now_us = pose, np.zeros(6), 0
        self._commands: deque[tuple[int, Array]] = deque()
        self._obeyed = (0, np.zeros(6))
        self._carry: tuple[int, int, Array, Array] | None = None

    def command(self, twist: Array, sent_us: int) -> None:
        """Take a twist. Commands come in time order."""
        due_us = sent_us + self._model.dead_time_us
        self._commands.append((due_us, _within(twist, self._model.top_speeds)))

    def carry(self, pose: Array, seconds: float) -> None:
        """Move to a pose, deaf to twists, as a planner would."""
        step = np.linalg.solve(self.pose, pose)
        motion = np.append(step[:3, 3], cv2.Rodrigues(step[:3, :3])[0])
        self._carry = (self.now_us, round(seconds * 1e6), self.pose, motion)

    def advance(self, t_us: int) -> None:
        """Move on by a few milliseconds at most."""
        while self._commands and self._commands[0][0] < t_us:
            self._move(self._commands[0][0])
            self._obeyed = self._commands.popleft()
        self._move(t_us)
        if self._carry:
            start_us, length_us, start, motion = self._carry
            phase = min((t_us - start_us) / length_us, 1)
            self.pose = start @ displacement(motion * (1 - math.cos(math.pi * phase)) / 2)
            self.velocity, self._carry = np.zeros(6), self._carry if phase < 1 else None

    def _move(self, t_us: int) -> None:
        if t_us <= self.now_us:
            return
        model, elapsed_s, (since_us, twist) = self._model, (t_us - self.now_us) / 1e6, self._obeyed
        wanted = twist * (t_us - since_us <= model.timeout_us)
        change = (wanted - self.velocity) * -math.expm1(-elapsed_s / model.lag_s)
        change = _within(change, model.top_accelerations, elapsed_s)
        self.pose = self.pose @ displacement((self.velocity + change / 2) * elapsed_s)
        self.velocity, self.now_us = self.velocity + change, t_us
