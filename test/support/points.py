"""A servo on exact projections of points, with no tracker, and an arm that has no lag."""

import numpy as np

from gostop_ros.core.poses import pose_from_vector
from gostop_ros.servoing.observation import MESSAGE_FIELDS, Observation
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings

PERIOD_US = 5000


def observation_of(normalised, t_us, epoch=1, **fields):
    x, y = normalised.T
    given = {"id": np.arange(len(x)), "x": 300 * x + 173, "y": 300 * y + 130}
    given |= {"x_normalized": x, "y_normalized": y}
    return Observation.from_fields(
        epoch, t_us, dict.fromkeys(MESSAGE_FIELDS, np.zeros(len(x))) | given | fields
    )


class Points:
    def __init__(self, count=24, half_width_m=0.2, **settings):
        rng = np.random.default_rng(0)
        self.world = rng.uniform(-1, 1, (count, 3)) * (half_width_m, 0.75 * half_width_m, 0.04)
        self.world[:, 2] += 0.5
        self.pose = np.eye(4)
        self.t_us = 0
        self.servo = Servo(ServoSettings(**settings))
        self.home = self.normalised()
        self.observe()

    @classmethod
    def servoing_from(cls, motion=(0.02, 0, 0, 0, 0, 0), **options):
        points = cls(**options)
        points.servo.teach(points.now)
        points.pose = pose_from_vector(np.array(motion, float))
        points.observe()
        points.servo.enable(points.now)
        return points

    @property
    def now(self):
        return Now(self.t_us, self.t_us)

    def normalised(self):
        seen = (self.world - self.pose[:3, 3]) @ self.pose[:3, :3]
        return seen[:, :2] / seen[:, 2:]

    def error_px(self):
        return 300 * np.hypot(*(self.normalised() - self.home).T).max()

    def observation(self, offsets_px=0.0, **fields):
        return observation_of(self.normalised() + offsets_px / 300, self.t_us, **fields)

    def observe(self, offsets_px=0.0, **fields):
        """Give the servo the next period's tracks, and return its twist."""
        self.t_us += PERIOD_US
        self.servo.update(self.observation(offsets_px, **fields), self.now)
        return self.servo.twist

    def run(self, seconds, arm_gain=1.0, **fields):
        """Close the loop, and return the twists. The arm moves by `arm_gain` times each."""
        twists = []
        for _ in range(round(seconds * 1e6 / PERIOD_US)):
            twists.append(self.observe(**fields))
            self.pose = self.pose @ pose_from_vector(arm_gain * twists[-1] * PERIOD_US / 1e6)
        return np.array(twists)
