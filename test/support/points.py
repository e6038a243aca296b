"""Exact points before a camera that obeys at once: the servo with no tracker and no lag."""

import numpy as np

from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.servoing.view import FIELDS, View
from gostop_ros.simulation.arm import displacement

PERIOD_US = 5000


def view_of(normalised, t_us, epoch=1, **fields):
    x, y = normalised.T
    given = {"id": np.arange(len(x)), "x": 300 * x + 173, "y": 300 * y + 130}
    given |= {"x_normalized": x, "y_normalized": y}
    return View.of(epoch, t_us, dict.fromkeys(FIELDS, np.zeros(len(x))) | given | fields)


class Points:
    def __init__(self, count=24, half_width_m=0.2, **settings):
        rng = np.random.default_rng(0)
        self.world = rng.uniform(-1, 1, (count, 3)) * (half_width_m, 0.75 * half_width_m, 0.04)
        self.world[:, 2] += 0.5
        self.pose, self.t_us, self.servo = np.eye(4), 0, Servo(ServoSettings(**settings))
        self.home = self.normalised()
        self.show()

    @classmethod
    def servoing_from(cls, motion=(0.02, 0, 0, 0, 0, 0), **options):
        points = cls(**options)
        points.servo.teach(points.now)
        points.pose = displacement(np.array(motion, float))
        points.show()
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

    def show(self, offsets_px=0.0, **fields):
        self.t_us += PERIOD_US
        self.servo.see(view_of(self.normalised() + offsets_px / 300, self.t_us, **fields), self.now)
        return self.servo.twist

    def run(self, seconds, obeying=1.0, **shown):
        """Return the twists."""
        twists = []
        for _ in range(round(seconds * 1e6 / PERIOD_US)):
            twists.append(self.show(**shown))
            self.pose = self.pose @ displacement(obeying * twists[-1] * PERIOD_US / 1e6)
        return np.array(twists)
