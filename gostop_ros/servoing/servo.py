"""The servo's state machine, without ROS: goals, enabling, commands, and a stop on any fault."""

from collections import deque
from collections.abc import Collection

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.goal_matching import GoalSearch
from gostop_ros.servoing.law import Fit, IbvsController
from gostop_ros.servoing.limits import TwistLimiter
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.safety import Now, RunawayGuard, Watchdog, check_fit
from gostop_ros.servoing.settings import ServoSettings, parse_axes
from gostop_ros.streams.calibration.intrinsics import Calibration

_MAX_FRAME_AGE_US = 250_000  # an older frame no longer shows the present
_MAX_FRAME_OFFSET_US = 20_000  # between a frame and the tracks that are taken to lie in it
_KEPT_OBSERVATIONS = _MAX_FRAME_AGE_US // 1000  # enough for tracks at 1 kHz
_SEARCH_INTERVAL_US = 300_000


class Servo:
    """Turns tracks into twists that bring the camera to a goal.

    Attributes:
        settings: The parameters. The caller may replace them to change the live ones.
        goal: The goal, if there is one.
        frame: The newest frame. The caller sets it.
        fit: The fit behind the last command.
        fault: Why the servo stopped itself. It is cleared when the servo is enabled again.
    """

    def __init__(self, settings: ServoSettings) -> None:
        self.settings = settings
        self.goal: Goal | None = None
        self.frame: Frame | None = None
        self.fit: Fit | None = None
        self.fault = ""
        self._no_goal_reason = "there is no goal: teach or load one"
        self._controller: IbvsController | None = None  # exists only while enabled
        self._limiter = TwistLimiter(settings.camera_in_tool)
        self._watchdog = Watchdog()
        self._runaway_guard = RunawayGuard()
        self._camera_twist = np.zeros(6)
        self._observations: deque[Observation] = deque(maxlen=_KEPT_OBSERVATIONS)
        self._last_command_us = 0
        self._last_search_us = 0

    @property
    def enabled(self) -> bool:
        """Whether the servo is commanding the arm."""
        return self._controller is not None

    @property
    def twist(self) -> Array:
        """The command, linear and then angular, in the tool's frame or else the camera's.

        It is zero unless the servo is enabled.
        """
        return np.asarray(self._limiter.to_tool @ self._camera_twist)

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
        check_fit(self._new_controller(goal).fit(observation), self.settings)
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

    def check_ready(self, now: Now) -> Fit:
        """Return the fit that the servo would start from, or raise why it would not start."""
        observation = self._watchdog.fresh_observation(now, self.settings)
        fit = self._new_controller(self.require_goal()).fit(observation)
        check_fit(fit, self.settings)
        return fit

    def enable(self, now: Now) -> None:
        """Start commanding the arm, or raise as `check_ready` does."""
        if self.enabled:
            return
        self.fit = self.check_ready(now)
        self._controller = self._new_controller(self.require_goal())
        self._runaway_guard = RunawayGuard()
        self._last_command_us = now.ros_us
        self.fault = ""

    def stop(self, fault: str = "") -> None:
        """Disable the servo, and command zero with no ramp. Does nothing if already disabled."""
        if self.enabled:
            self._controller = None
            self._camera_twist = np.zeros(6)
            self.fault = fault

    def check_disabled(self) -> None:
        """Raise a `GostopError` if the servo is enabled."""
        if self.enabled:
            raise GostopError("disable the servo first")

    def poll(self, now: Now) -> None:
        """Stop if the watchdog objects. Call this every few milliseconds, even with no tracks."""
        try:
            self._watchdog.fresh_observation(now, self.settings)
        except GostopError as fault:
            self.stop(str(fault))

    def update(self, observation: Observation, now: Now) -> None:
        """Take the next tracks and, if enabled, compute a new `twist` or stop with a fault."""
        if self._observations:
            previous = self._observations[-1]
            if observation.epoch != previous.epoch:
                self._observations.clear()
                self.discard_goal("the tracker began a new epoch")
            elif observation.t_us < previous.t_us:
                self.stop("the tracks' stamps went back")
        if self.enabled:
            # A gap before these tracks is a fault, even if this process was stalled throughout it.
            self.poll(now)
        self._observations.append(observation)
        self._watchdog.receive(observation, now)
        self.poll(now)

        if self._controller:
            try:
                self._compute_twist(self._controller, observation, now)
            except GostopError as fault:
                self.stop(str(fault))
        elif self.goal:
            self.goal.associate(observation)  # keeps its record of missing points up to date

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

    def _compute_twist(
        self, controller: IbvsController, observation: Observation, now: Now
    ) -> None:
        """Command -gain times the displacement, within the limits, or raise a fault."""
        settings = self.settings
        to_si_units = np.repeat([settings.depth_m, 1], 3)  # a translation is in units of the depth
        commanded_rate = self._camera_twist / to_si_units
        self.fit = controller.fit(observation, settings.lead_ms / 1000, commanded_rate)
        check_fit(self.fit, settings)

        desired = -settings.gain_per_s * self.fit.displacement * to_si_units
        elapsed_s = max(now.ros_us - self._last_command_us, 0) / 1e6
        elapsed_s = min(elapsed_s, settings.timeout_ms / 1000)
        twist, at_limit = self._limiter.limit(desired, self._camera_twist, elapsed_s, settings)
        self._runaway_guard.check(self.fit.error_px, at_limit, now.ros_us, settings)
        self._camera_twist = twist
        self._last_command_us = now.ros_us

    def _new_controller(self, goal: Goal) -> IbvsController:
        return IbvsController(goal, parse_axes(self.settings.axes))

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
