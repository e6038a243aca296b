"""A DAVIS on an arm over a table: twists in; events, frames and the true error out."""

import math

import numpy as np

from gostop_ros.core.records import Array, EventBatch, Frame, joined
from gostop_ros.simulation.arm import HOME, Arm
from gostop_ros.simulation.sensor import Sensor, SensorModel
from gostop_ros.simulation.tabletop import ScenePoints, Tabletop

PERIOD_US = 5000  # the tracker's default interval between messages
_STEP_US = 2500  # at the speeds of an arm, the image moves by under a pixel in this time


class Rig:
    """A scene, an arm and its camera, simulated together one period at a time.

    Args:
        scene: What the camera looks at.
        rng: The source of the sensor's noise.
        start: The camera's first pose.
        with_events: If false, only the frames are rendered, which is far quicker.
        model: The sensor's parameters.
    """

    def __init__(
        self,
        scene: Tabletop,
        rng: np.random.Generator,
        start: Array = HOME,
        with_events: bool = True,
        model: SensorModel | None = None,
    ) -> None:
        self.scene = scene
        self.arm = Arm(start)
        self._with_events = with_events
        self._sensor = Sensor(model or SensorModel(), scene.light(start, 0), rng)
        self._goal_points: ScenePoints | None = None
        self._goal_xy = np.empty((0, 2))

    @property
    def now_us(self) -> int:
        """The time up to which the rig has been simulated."""
        return self.arm.now_us

    def advance(self) -> tuple[EventBatch, Frame | None]:
        """Simulate `PERIOD_US`. Return its events, and the frame whose exposure ended in it."""
        events = []
        frame = None
        for t_us in range(self.now_us + _STEP_US, self.now_us + PERIOD_US + 1, _STEP_US):
            self.arm.advance(t_us)
            if not (self._with_events or self._sensor.is_exposing(t_us)):
                continue
            light = self.scene.light(self.arm.pose, t_us)
            if self._with_events:
                events.append(self._sensor.events(light, t_us))
            frame = self._sensor.expose(light, t_us) or frame
        return EventBatch(joined(events), self.now_us), frame

    def set_goal(self, xy: Array) -> None:
        """Measure the true error by the scene's points that (N, 2) pixels show from home."""
        self._goal_points = self.scene.back_project(xy, HOME, self.now_us)
        self._goal_xy = xy

    def true_xy(self) -> Array:
        """Return where the goal's points are in the image now: (N, 2)."""
        assert self._goal_points, "set_goal comes first"
        return self.scene.project(self._goal_points, self.arm.pose, self.now_us)

    def error_px(self) -> float:
        """Return the root mean square distance of the points from their goals, or NaN with none."""
        if not self._goal_points:
            return math.nan
        return math.sqrt(np.square(self.true_xy() - self._goal_xy).sum(axis=1).mean())
