"""The trials of `gostop bench servo`. A seed fixes the scene and the motion for both trackers."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from gostop_ros.benchmarks.servo.loop import ClosedLoop, period_count
from gostop_ros.benchmarks.servo.sources import EngineSource, KltSource, TrackSource
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation import tabletop
from gostop_ros.simulation.arm import HOME, MAX_ACCELERATIONS, PLANNED_MOVE_S, random_start
from gostop_ros.simulation.motion import STEP_US, MotionProfile, random_path
from gostop_ros.simulation.rig import Rig
from gostop_ros.simulation.sensor import SensorModel
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE, Tabletop
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.seeding.corners import Detector

_RETURN_S = 5.0
_SETTLING_S = 0.2  # for tracks to start, or to come to rest
_GOAL_SEARCH_S = 1.0
_KLT_TIMEOUT_MS = 200.0  # its tracks are older than the engine's, and come less often

_HAND_SPEED_M_S = 0.4
_HAND_SWEEP_S = 0.7  # in, and again out
_HAND_GONE_S = 1.9
_HAND_TRIAL_S = 2.5
_PERIODS_PER_OCCLUSION_CHECK = 20

_TARGET_SIDE_M = 0.1
_TARGET_HEIGHT_M = 0.05
_TARGET_POINT_COUNT = 8
_TARGET_CORE_PX = 40  # the square in which its points are chosen; the target is 67 px across
_TARGET_MOTION_MM = MotionProfile(reach=(40, 30, 0, 0), move_s=(0.4, 0.9), rest_s=(0.1, 0.5))
FOLLOW_SETTINGS = ServoSettings(
    axes="x,y",
    depth_m=tabletop.TABLE_DEPTH_M - _TARGET_HEIGHT_M,
    max_speed_m_s=0.6,
    max_acceleration_m_s2=MAX_ACCELERATIONS[0],
    max_unconfirmed_m=100.0,  # every track is on the target, so none can confirm the arm's motion
)


@dataclass(frozen=True)
class Outcome:
    """The result of one trial.

    Attributes:
        errors_px: (periods,) the true error.
        fault: Why the servo stopped or would not start, or else empty.
    """

    errors_px: Array
    fault: str


@dataclass(frozen=True)
class HandOutcome(Outcome):
    """The result of a trial with a hand.

    Attributes:
        hidden_share: The largest share of the features that was hidden at one time.
        velocities: (periods, 6) the camera's twists.
    """

    hidden_share: float
    velocities: Array


@dataclass(frozen=True)
class Trials:
    """Runs trials with one tracker.

    Attributes:
        components: The engine's gate and tracker, or None to track with KLT.
        latency_us: See `ClosedLoop`.
        readout_us: See `ClosedLoop`.
        sensor: The camera.
    """

    components: Components | None
    latency_us: int
    readout_us: int
    sensor: SensorModel = dataclasses.field(default_factory=SensorModel)

    def return_to_goal(self, seed: int, hold_s: float = 0.0) -> Outcome:
        """Teach a goal, move the arm away, servo back, and stay for `hold_s`."""
        rng = np.random.default_rng(seed)
        scene = Tabletop(rng)
        start = random_start(rng)
        loop = self._new_loop(scene, rng, ServoSettings())
        _teach(loop)
        loop.rig.arm.move_to(start, PLANNED_MOVE_S)
        loop.run(PLANNED_MOVE_S + _SETTLING_S)
        return _servo_for(loop, _RETURN_S + hold_s)

    def return_to_saved_goal(self, seed: int) -> Outcome:
        """Servo back from the same start, with a new tracker, and a servo that loads the goal."""
        rng = np.random.default_rng(seed)
        scene = Tabletop(rng)
        start = random_start(rng)
        goal = _teach(self._new_loop(scene, rng, ServoSettings()))
        assert goal.image is not None
        loop = self._new_loop(scene, rng, ServoSettings(), start=start)
        loop.rig.set_goal(goal.xy)
        loop.run(_SETTLING_S)
        loop.servo.load(loop.now, goal.xy, goal.image, CALIBRATION)
        loop.run(_GOAL_SEARCH_S)
        return _servo_for(loop, _RETURN_S)

    def hold_under_hand(self, seed: int) -> HandOutcome:
        """Hold the goal while a hand and forearm sweep in over half of the features, and out."""
        rng = np.random.default_rng(seed)
        scene = Tabletop(rng)
        loop = self._new_loop(scene, rng, ServoSettings())
        _teach(loop)
        rig = loop.rig
        start_us = rig.now_us

        def hand_offset_m(t_us: int) -> Array:
            elapsed_s = (t_us - start_us) / 1e6
            swept_s = max(min(elapsed_s, _HAND_SWEEP_S, _HAND_GONE_S - elapsed_s), 0)
            return np.array([0, -_HAND_SPEED_M_S * swept_s, 0])

        first_hand_box = len(scene.boxes)
        scene.boxes += tabletop.hand(rng, np.median(rig.true_xy()[:, 0]), hand_offset_m)
        loop.servo.enable(loop.now)
        errors_px = []
        velocities = []
        hidden_share = 0.0
        for period in range(period_count(_HAND_TRIAL_S)):
            errors_px.append(loop.step())
            velocities.append(rig.arm.velocity)
            if period % _PERIODS_PER_OCCLUSION_CHECK == 0:
                in_front = scene.back_project(rig.true_xy(), rig.arm.pose, rig.now_us)
                is_hidden = in_front.box_indices >= first_hand_box
                hidden_share = max(hidden_share, float(np.mean(is_hidden)))
        return HandOutcome(
            np.array(errors_px), loop.servo.fault, hidden_share, np.array(velocities)
        )

    def follow_target(self, seed: int, settings: ServoSettings, seconds: float) -> Outcome:
        """Follow a small box that stops and goes over the still table."""
        rng = np.random.default_rng(seed)
        scene = Tabletop(rng, box_count=0)
        steps = round(seconds * 1e6 / STEP_US) + 1
        offsets_m = random_path(rng, _TARGET_MOTION_MM, steps)[:, :3] / 1000
        start_us = round(2 * _SETTLING_S * 1e6)  # when the goal has been taught

        def target_offset_m(t_us: int) -> Array:
            return np.asarray(offsets_m[max(t_us - start_us, 0) // STEP_US])

        points = _place_target(scene, rng)
        scene.boxes[0] = dataclasses.replace(scene.boxes[0], trajectory=target_offset_m)
        loop = self._new_loop(scene, rng, settings, detect=False)
        loop.run(_SETTLING_S)
        assert loop.servo.frame
        for x, y in points:
            loop.source.add_point(x, y, loop.servo.frame.t_us)
        _teach(loop)
        return _servo_for(loop, seconds)

    def _new_loop(
        self,
        scene: Tabletop,
        rng: np.random.Generator,
        settings: ServoSettings,
        detect: bool = True,
        start: Array = HOME,
    ) -> ClosedLoop:
        rig = Rig(scene, rng, start, with_events=self.components is not None, model=self.sensor)
        source: TrackSource
        if self.components:
            source = EngineSource(self.components, detect)
        else:
            source = KltSource(detect)
            settings = dataclasses.replace(settings, timeout_ms=_KLT_TIMEOUT_MS)
        return ClosedLoop(rig, source, settings, self.latency_us, self.readout_us)


def _place_target(scene: Tabletop, rng: np.random.Generator) -> Array:
    """Put one box with enough corners in the middle of the view, and return those corners."""
    left, top = (np.array(SIZE) - _TARGET_CORE_PX) // 2
    detector = Detector(SIZE, f"{left},{top},{_TARGET_CORE_PX},{_TARGET_CORE_PX}")
    while True:
        scene.boxes = [tabletop.printed_box(rng, np.zeros(2), _TARGET_SIDE_M, _TARGET_HEIGHT_M)]
        grey = (255 * scene.light(HOME, 0)).astype(np.uint8)
        corners = detector.corners(grey, np.empty((0, 2)), _TARGET_POINT_COUNT)
        if len(corners) == _TARGET_POINT_COUNT:
            return corners


def _teach(loop: ClosedLoop) -> Goal:
    """Let the tracks start, teach the servo their positions, and return that goal."""
    loop.run(_SETTLING_S)
    goal = loop.servo.teach(loop.now)
    loop.rig.set_goal(goal.xy)
    return goal


def _servo_for(loop: ClosedLoop, seconds: float) -> Outcome:
    """Enable the servo and run. If it refuses, the present error counts for the whole duration."""
    try:
        loop.servo.enable(loop.now)
    except GostopError as refusal:
        return Outcome(np.full(period_count(seconds), loop.rig.error_px()), str(refusal))
    errors_px = loop.run(seconds)
    return Outcome(errors_px, loop.servo.fault)
