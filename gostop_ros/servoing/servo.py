"""The servo's state machine, without ROS: goals, enabling, commands, and a stop on any fault."""

from collections import deque
from collections.abc import Collection, Mapping

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.pose_text import parse_pose
from gostop_ros.core.poses import pose_from_quaternion
from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.goal_matching import GoalSearch
from gostop_ros.servoing.law import Fit, IbvsController
from gostop_ros.servoing.object_goal import ObjectGoal, ObjectView
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.run import Run
from gostop_ros.servoing.safety import Now, UnusableTracksError, Watchdog, check_fit
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.streams.calibration.intrinsics import Calibration

_MAX_FRAME_AGE_US = 250_000  # an older frame no longer shows the present
_MAX_FRAME_OFFSET_US = 20_000  # between a frame and the tracks that are taken to lie in it
_KEPT_OBSERVATIONS = _MAX_FRAME_AGE_US // 1000  # enough for tracks at 1 kHz
_SEARCH_INTERVAL_US = 300_000
_TILT_MARGIN = 2  # on max_condition, for when the object is further away than at the goal


class Servo:
    """Turns tracks into twists that bring the camera to a goal.

    Attributes:
        settings: The parameters. The caller may replace them to change the live ones.
        goal: The goal, if there is one.
        frame: The newest frame. The caller sets it.
        objects: The tracker's objects, by name, from `update_objects`.
        run: The present run. It exists only while the servo is enabled.
        fault: Why the servo stopped itself. It is cleared when the servo is enabled again.
    """

    def __init__(self, settings: ServoSettings) -> None:
        self.settings = settings
        self.goal: Goal | None = None
        self.frame: Frame | None = None
        self.objects: Mapping[str, ObjectView] = {}
        self.run: Run | None = None
        self.fault = ""
        self._no_goal_reason = "there is no goal: teach or load one"
        self._camera_in_tool: Array | None = None
        self._no_hand_eye_reason = "the hand-eye transform is not known yet"
        if pose := parse_pose(settings.camera_in_tool):
            self._camera_in_tool = pose_from_quaternion(pose)
        elif not settings.tool_frame:
            self._camera_in_tool = np.eye(4)
        self._watchdog = Watchdog()
        self._observations: deque[Observation] = deque(maxlen=_KEPT_OBSERVATIONS)
        self._last_search_us = 0

    @property
    def enabled(self) -> bool:
        """Whether the servo is commanding the arm, if only with the zero of a pause."""
        return self.run is not None

    @property
    def twist(self) -> Array:
        """The command, linear and then angular, in the tool's frame or else the camera's.

        It is zero unless the servo is enabled and not paused.
        """
        return self.run.twist if self.run else np.zeros(6)

    def teach(self, now: Now, ids: Collection[int] = ()) -> Goal:
        """Make the present view the goal, and return it. See `Goal.from_tracks` for `ids`.

        If a recent frame shows all the points, the goal takes that frame and their positions in it.

        Raises:
            GostopError: The servo is enabled, or could not start with this goal. The old one stays.
        """
        self.check_disabled()
        observation = self._watchdog.fresh_observation(now, self.settings)
        goal = Goal.from_tracks(observation, ids, self.goal)
        at_frame = self._observation_at_frame()
        if self.frame and at_frame:
            indices, rows = goal.associate(at_frame)
            if len(indices) == len(goal.ids):
                goal.xy = at_frame.xy[rows]
                goal.normalised = at_frame.normalised[rows]
                goal.image = self.frame.image
        self._checked_fit(goal, observation)
        self.goal = goal
        return goal

    def only_object(self) -> str:
        """Return the name of the tracker's object, or "" if it has none.

        Raises:
            GostopError: It has several.
        """
        # A tracker with no objects is silent about them, so the last reports may be outdated.
        names = [
            name
            for name, view in self.objects.items()
            if self._observations and view.is_as_recent_as(self._observations[-1], self.settings)
        ]
        if len(names) > 1:
            raise GostopError(f"give ids, or one of the objects {', '.join(names)}")
        return names[0] if names else ""

    def teach_object(self, now: Now, name: str) -> ObjectGoal:
        """Make the present view of an object the goal, and return it. It raises as `teach` does."""
        self.check_disabled()
        observation = self._watchdog.fresh_observation(now, self.settings)
        goal = ObjectGoal(name, observation, self.objects, self.settings)
        fit = IbvsController(goal, self.settings).fit(self._for_goal(goal, observation))
        goal.may_tilt = _TILT_MARGIN * fit.condition <= self.settings.max_condition
        self._checked_fit(goal, observation)
        self.goal = goal
        return goal

    def load(self, now: Now, xy: Array, image: Array, calibration: Calibration) -> Goal:
        """Use a saved goal, and return it. Its points have no tracks until a search finds them.

        Raises:
            GostopError: The servo is enabled, the tracks are not fresh, or the sizes differ.
        """
        self.check_disabled()
        observation = self._watchdog.fresh_observation(now, self.settings)
        goal_height, goal_width = image.shape
        width, height = calibration.size
        if (goal_width, goal_height) != (width, height):
            raise GostopError(
                f"the goal was taught at {goal_width} x {goal_height} px,"
                f" but the camera has {width} x {height}"
            )
        self.goal = Goal(observation, xy, calibration.normalised(xy), image)
        self._last_search_us = 0
        return self.goal

    def require_goal(self) -> Goal:
        """Return the goal, or raise a `GostopError` that says why there is none."""
        if not self.goal:
            raise GostopError(self._no_goal_reason)
        return self.goal

    def discard_goal(self, reason: str) -> None:
        """Forget the goal, and stop with a fault if enabled."""
        if self.goal:
            self.goal = None
            self._no_goal_reason = f"the goal is void, because {reason}"
            self.stop(self._no_goal_reason)

    def set_hand_eye(self, camera_in_tool: Array | None, reason_if_none: str = "") -> None:
        """Set the camera's 4 x 4 pose in the tool's frame. A change stops the servo."""
        previous = self._camera_in_tool
        if camera_in_tool is None or previous is None or not np.allclose(camera_in_tool, previous):
            self.stop("the hand-eye transform changed")
        self._camera_in_tool = camera_in_tool
        self._no_hand_eye_reason = reason_if_none

    def check_ready(self, now: Now) -> Fit:
        """Return the fit that the servo would start from, or raise why it would not start."""
        observation = self._watchdog.fresh_observation(now, self.settings)
        self._require_hand_eye()
        return self._checked_fit(self.require_goal(), observation)

    def enable(self, now: Now) -> None:
        """Start commanding the arm, or raise as `check_ready` does."""
        if self.enabled:
            return
        self.check_ready(now)
        goal = self.require_goal()
        observation = self._for_goal(goal, self._observations[-1])
        self.run = Run(goal, self._require_hand_eye(), observation, now)
        self.fault = ""

    def stop(self, fault: str = "") -> None:
        """Disable the servo, and command zero with no ramp. Does nothing if already disabled."""
        if self.enabled:
            self.run = None
            self.fault = fault

    def check_disabled(self) -> None:
        """Raise a `GostopError` if the servo is enabled."""
        if self.enabled:
            raise GostopError("disable the servo first")

    def poll(self, now: Now) -> None:
        """Apply the watchdog and the grace. Call this every few milliseconds, tracks or none."""
        self._supervise(now, steer=False)

    def update_objects(self, objects: Mapping[str, ObjectView]) -> None:
        """Take the tracker's objects, before the tracks of their time."""
        self.objects = objects
        if isinstance(self.goal, ObjectGoal) and not self.goal.is_among(objects):
            self.discard_goal(f"the object {self.goal.name} was removed or replaced")

    def update(self, observation: Observation, now: Now) -> None:
        """Take the next tracks and, if enabled, compute a new `twist`, or pause, or stop."""
        settings = self.settings
        observation = observation.within(settings.max_uncertainty_px, settings.max_age_ms / 1000)
        if self._observations:
            previous = self._observations[-1]
            if observation.epoch != previous.epoch:
                self._observations.clear()
                end = self.stop if isinstance(self.goal, ObjectGoal) else self.discard_goal
                end("the tracker began a new epoch")
            elif observation.t_us < previous.t_us:
                self.stop("the tracks' stamps went back")
        if self.enabled:
            # A gap before these tracks is a pause, even if this process was stalled throughout it.
            self.poll(now)
        self._observations.append(observation)
        self._watchdog.receive(observation, now)
        self._supervise(now, steer=True)
        if self.goal and not (self.run and self.run.fit):
            self.goal.associate(observation)  # as a fit does, to keep its record of missing points

    def next_search(self) -> GoalSearch | None:
        """Return a search of the newest frame for the goal's untracked points, if one is due."""
        goal = self.goal
        frame = self.frame
        if goal is None or goal.image is None or frame is None:
            return None
        if 0 <= frame.t_us - self._last_search_us < _SEARCH_INTERVAL_US:
            return None
        missing = goal.missing(frame.t_us)
        if not len(missing):
            return None
        observation = self._observation_at_frame()
        if observation is None:
            return None
        self._last_search_us = frame.t_us
        indices, rows = goal.associate(observation)
        return GoalSearch(goal, frame, missing, indices, observation.xy[rows])

    def _supervise(self, now: Now, steer: bool) -> None:
        """Check the newest tracks, and steer by them if asked. Pause or stop on a fault."""
        run = self.run
        try:
            try:
                observation = self._watchdog.fresh_observation(now, self.settings)
                if run and steer:
                    run.steer(self._for_goal(self.require_goal(), observation), now, self.settings)
                elif run and run.pause_reason:
                    run.pause(run.pause_reason, now, self.settings)
            except UnusableTracksError as reason:
                if run:
                    run.pause(str(reason), now, self.settings)
        except GostopError as fault:
            self.stop(str(fault))

    def _for_goal(self, goal: Goal, observation: Observation) -> Observation:
        """Return an observation with the goal's features, which for an object are not tracks."""
        if isinstance(goal, ObjectGoal):
            return goal.observe(observation, self.objects, self.settings)
        return observation

    def _checked_fit(self, goal: Goal, observation: Observation) -> Fit:
        fit = IbvsController(goal, self.settings).fit(self._for_goal(goal, observation))
        check_fit(fit, self.settings)
        return fit

    def _require_hand_eye(self) -> Array:
        if self._camera_in_tool is None:
            raise GostopError(self._no_hand_eye_reason)
        return self._camera_in_tool

    def _observation_at_frame(self) -> Observation | None:
        """Return the tracks at the newest frame's time, if that frame is recent and they exist."""
        if not (self.frame and self._observations):
            return None
        frame_us = self.frame.t_us
        if abs(self._observations[-1].t_us - frame_us) > _MAX_FRAME_AGE_US:
            return None
        nearest = min(self._observations, key=lambda observation: abs(observation.t_us - frame_us))
        if abs(nearest.t_us - frame_us) > _MAX_FRAME_OFFSET_US:
            return None
        return nearest
