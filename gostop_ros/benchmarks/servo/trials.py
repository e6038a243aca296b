"""The trials of `gostop bench servo`. A seed fixes the scene and the motion for both trackers."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gostop_ros.benchmarks.servo.loop import EventEyes, KltEyes, Loop, TrackSource
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation import tabletop
from gostop_ros.simulation.arm import CARRY_S, HOME, random_start
from gostop_ros.simulation.motion import STEP_US, MotionProfile, path
from gostop_ros.simulation.rig import PERIOD_US, Rig
from gostop_ros.simulation.sensor import SensorModel
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE, Tabletop
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.seeding.corners import Detector

RETURN_S = 5.0
_FIRST_TRACKS_S = 0.2
_KLT_TIMEOUT_MS = 200.0
_FINDING_S = 1.0
_HAND_M_S, _HAND_S = 0.4, 2.5
_TARGET_SIDE_M, _TARGET_HEIGHT_M, _TARGET_POINTS = 0.1, 0.05, 8
_TARGET_CORE_PX = 40  # the square in which its points are chosen; it is 67 px across
_TARGET_GAIT = MotionProfile(
    reach=(40, 30, 0, 0), move_s=(0.4, 0.9), rest_s=(0.1, 0.5)
)  # millimetres
FOLLOWING = ServoSettings(
    axes="x,y",
    depth_m=tabletop.TABLE_DEPTH_M - _TARGET_HEIGHT_M,
    max_speed_m_s=0.6,
    max_acceleration_m_s2=10.0,
)


@dataclass(frozen=True)
class Outcome:
    """The true error in each period, and why the servo stopped or would not start, if so."""

    errors_px: Array
    fault: str


@dataclass(frozen=True)
class HandOutcome(Outcome):
    """Also the most features that were hidden at once, as a share, and the camera's velocities."""

    hidden_share: float
    velocities: Array


@dataclass(frozen=True)
class Trials:
    """With `parts` the engine tracks, and without them KLT does."""

    parts: Components | None
    latency_us: int
    readout_us: int
    sensor: SensorModel = dataclasses.field(default_factory=SensorModel)

    def come_back(self, seed: int, hold_s: float = 0.0) -> Outcome:
        """Teach, be carried away, and servo back."""
        rng = np.random.default_rng(seed)
        scene, start = Tabletop(rng), random_start(rng)
        loop = _taught(self._loop(scene, rng, ServoSettings()))
        loop.rig.arm.carry(start, CARRY_S)
        loop.run(CARRY_S + _FIRST_TRACKS_S)
        return _servoed(loop, RETURN_S + hold_s)

    def find_again(self, seed: int) -> Outcome:
        """The same start, but with a new tracker and a new servo, which loads the saved goal."""
        rng = np.random.default_rng(seed)
        scene, start = Tabletop(rng), random_start(rng)
        goal = _taught(self._loop(scene, rng, ServoSettings())).servo.goal
        assert goal
        assert goal.image is not None
        loop = self._loop(scene, rng, ServoSettings(), start=start)
        loop.rig.mark_goal(goal.xy)
        loop.run(_FIRST_TRACKS_S)
        loop.servo.load(loop.now, goal.xy, goal.image, CALIBRATION)
        loop.run(_FINDING_S)
        return _servoed(loop, RETURN_S)

    def pass_hand(self, seed: int) -> HandOutcome:
        """Hold the goal while a hand and forearm sweep in over half of the features, and out."""
        rng = np.random.default_rng(seed)
        loop = _taught(self._loop(Tabletop(rng), rng, ServoSettings()))
        rig, start_us = loop.rig, loop.rig.now_us

        def travel(t_us: int) -> Array:
            since_s = (t_us - start_us) / 1e6
            return np.array([0, -_HAND_M_S * max(min(since_s, 0.7, 1.9 - since_s), 0), 0])

        still = len(rig.scene.boxes)
        rig.scene.boxes += tabletop.hand(rng, np.median(rig.true_xy()[:, 0]), travel)
        loop.servo.enable(loop.now)
        errors_px, velocities, hidden = [], [], 0.0
        for period in range(round(_HAND_S * 1e6 / PERIOD_US)):
            errors_px.append(loop.step())
            velocities.append(rig.arm.velocity)
            if period % 20 == 0:
                owners = rig.scene.marks_at(rig.true_xy(), rig.arm.pose, rig.now_us).owners
                hidden = max(hidden, float(np.mean(owners >= still)))
        return HandOutcome(np.array(errors_px), loop.servo.fault, hidden, np.array(velocities))

    def follow(self, seed: int, settings: ServoSettings, seconds: float) -> Outcome:
        """Follow a small box that stops and goes over the still table."""
        rng = np.random.default_rng(seed)
        scene, start_us = Tabletop(rng, box_count=0), round(2 * _FIRST_TRACKS_S * 1e6)
        route_m = path(rng, _TARGET_GAIT, round(seconds * 1e6 / STEP_US) + 1)[:, :3] / 1000
        points = _put_target(scene, rng)
        scene.boxes[0] = dataclasses.replace(
            scene.boxes[0], travel=lambda t_us: route_m[max(t_us - start_us, 0) // STEP_US]
        )
        loop = self._loop(scene, rng, settings, detect=False)
        loop.run(_FIRST_TRACKS_S)
        assert loop.servo.frame
        for x, y in points:
            loop.eyes.add(x, y, loop.servo.frame.t_us)
        return _servoed(_taught(loop), seconds)

    def _loop(
        self,
        scene: Tabletop,
        rng: np.random.Generator,
        settings: ServoSettings,
        detect: bool = True,
        start: Array = HOME,
    ) -> Loop:
        rig = Rig(scene, rng, start, events=self.parts is not None, model=self.sensor)
        if not self.parts:  # its tracks are older, and come less often
            settings = dataclasses.replace(settings, timeout_ms=_KLT_TIMEOUT_MS)
        eyes: TrackSource = EventEyes(self.parts, detect) if self.parts else KltEyes(detect)
        return Loop(rig, eyes, settings, self.latency_us, self.readout_us)


def _put_target(scene: Tabletop, rng: np.random.Generator) -> Array:
    """Put a box with enough corners in the middle of the view, and return those."""
    left, top = (np.array(SIZE) - _TARGET_CORE_PX) // 2
    detector = Detector(SIZE, f"{left},{top},{_TARGET_CORE_PX},{_TARGET_CORE_PX}")
    while True:
        scene.boxes = [tabletop.printed_box(rng, np.zeros(2), _TARGET_SIDE_M, _TARGET_HEIGHT_M)]
        grey = (255 * scene.light(HOME, 0)).astype(np.uint8)
        if (
            len(points := detector.corners(grey, np.empty((0, 2)), _TARGET_POINTS))
            == _TARGET_POINTS
        ):
            return points


def _taught(loop: Loop) -> Loop:
    loop.run(_FIRST_TRACKS_S)
    loop.rig.mark_goal(loop.servo.teach(loop.now).xy)
    return loop


def _servoed(loop: Loop, seconds: float) -> Outcome:
    try:
        loop.servo.enable(loop.now)
    except GostopError as refusal:
        return Outcome(np.full(round(seconds * 1e6 / PERIOD_US), loop.rig.error_px()), str(refusal))
    return Outcome(loop.run(seconds), loop.servo.fault)
