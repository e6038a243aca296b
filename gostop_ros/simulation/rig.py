"""A DAVIS on an arm over a table: twists in; events, frames and the true error out."""

import math

import numpy as np

from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame, joined
from gostop_ros.simulation.arm import HOME, Arm
from gostop_ros.simulation.sensor import Sensor, SensorModel
from gostop_ros.simulation.tabletop import Marks, Tabletop

PERIOD_US = 5000  # that of the tracks, by default
_STEP_US = 2500  # under a pixel's travel, at the speeds of an arm


class Rig:
    """Without `events` only the frames are rendered, which is far quicker."""

    def __init__(
        self,
        scene: Tabletop,
        rng: np.random.Generator,
        start: Array = HOME,
        events: bool = True,
        model: SensorModel | None = None,
    ) -> None:
        self.scene, self.arm, self._events = scene, Arm(start), events
        self._model = model or SensorModel()
        self._exposed = [scene.light(self.arm.pose, 0)]
        self._sensor = Sensor(self._model, self._exposed[0], rng)
        self._goal: tuple[Marks, Array] | None = None

    @property
    def now_us(self) -> int:
        """The time up to which it has run."""
        return self.arm.now_us

    def advance(self) -> tuple[EventBatch, Frame | None]:
        """Run for `PERIOD_US`. A frame comes when its exposure ends."""
        model, events, frame = self._model, [NO_EVENTS], None
        for t_us in range(self.now_us + _STEP_US, self.now_us + PERIOD_US + 1, _STEP_US):
            self.arm.advance(t_us)
            exposing = t_us % model.frame_interval_us <= model.exposure_us
            if not (exposing or self._events):
                continue
            light = self.scene.light(self.arm.pose, t_us)
            if self._events:
                events.append(self._sensor.events(light, t_us))
            if exposing:
                self._exposed.append(light)
            if t_us % model.frame_interval_us == model.exposure_us:
                image = self._sensor.frame(np.mean(self._exposed, axis=0))
                frame = Frame(image, t_us - model.exposure_us // 2, model.exposure_us)
                self._exposed = []
        return EventBatch(joined(events), self.now_us), frame

    def mark_goal(self, xy: Array) -> None:
        """The points that these pixels show from home belong there."""
        self._goal = self.scene.marks_at(xy, HOME, self.now_us), xy

    def true_xy(self) -> Array:
        """Where the goal's points truly are."""
        assert self._goal, "a goal is marked first"
        return self.scene.pixels_of(self._goal[0], self.arm.pose, self.now_us)

    def error_px(self) -> float:
        """The root mean square distance of all the goal's points from where they belong."""
        if not self._goal:
            return math.nan
        return math.sqrt(np.square(self.true_xy() - self._goal[1]).sum(axis=1).mean())
