"""The servo on noisy projections of points, with the simulated arm, and any of them faulty."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.poses import adjoint, pose_from_vector
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation.arm import Arm
from support.points import observation_of

PERIOD_US = 10_000
NOISE_PX = 0.2


def direction(rng, dimensions=3):
    vector = rng.normal(size=dimensions)
    return vector / np.linalg.norm(vector)


class Trial:
    """Teaches at home, and enables at `start`.

    The camera's twist is `response` times the command, `delay_s` later than the arm's own lag.
    `corrupt` takes the normalised points, and returns those that the servo is given.
    """

    def __init__(self, rng, start, count=24, depths_m=(0.38, 0.5), **settings):
        self.rng = rng
        rays = np.column_stack([rng.uniform(-1, 1, (count, 2)) * (0.5, 0.38), np.ones(count)])
        self.world = rays * rng.uniform(*depths_m, (count, 1))
        self.home = rays[:, :2]
        self.arm = Arm()
        self.servo = Servo(ServoSettings(**settings))
        self.response = np.eye(6)
        self.delay_s = 0.0
        self.corrupt = lambda points: points
        self.commanded_m = 0.0  # the length of the commanded path
        self.farthest_m = 0.0  # from the start
        self.observe()
        self.servo.teach(self.now)
        self.start = pose_from_vector(np.asarray(start, float))
        self.arm.pose = self.start

    @property
    def now(self):
        return Now(self.arm.now_us, self.arm.now_us)

    def mount_wrongly(self, rotation, offset_m=(0, 0, 0)):
        self.response = adjoint(pose_from_vector(np.concatenate([offset_m, rotation])))

    def normalised(self):
        seen = (self.world - self.arm.pose[:3, 3]) @ self.arm.pose[:3, :3]
        return seen[:, :2] / seen[:, 2:]

    def error_px(self):
        return 300 * np.median(np.hypot(*(self.normalised() - self.home).T))

    def observe(self):
        points = self.normalised() + self.rng.normal(0, NOISE_PX / 300, self.home.shape)
        points = self.corrupt(points)
        out_of_view = (np.abs(points) > (0.57, 0.43)).any(axis=1)
        self.servo.update(observation_of(points, self.arm.now_us, state=out_of_view), self.now)

    def enable(self):
        """Return the reason if the servo refuses."""
        self.observe()
        try:
            self.servo.enable(self.now)
        except GostopError as refusal:
            return str(refusal)
        return ""

    def run(self, seconds, each_period=lambda: None):
        """Run until the servo stops or the time is up, and return its fault."""
        for _ in range(round(seconds * 1e6 / PERIOD_US)):
            twist = self.servo.twist
            self.commanded_m += np.linalg.norm(twist[:3]) * PERIOD_US / 1e6
            self.arm.command(self.response @ twist, self.arm.now_us + round(1e6 * self.delay_s))
            self.arm.advance(self.arm.now_us + PERIOD_US)
            distance_m = np.linalg.norm(self.arm.pose[:3, 3] - self.start[:3, 3])
            self.farthest_m = max(self.farthest_m, distance_m)
            each_period()
            self.observe()
            if not self.servo.enabled:
                break
        return self.servo.fault
