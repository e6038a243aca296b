"""The servo, less ROS: it is taught, enabled, shown tracks, and stops for any fault."""

from collections import deque
from collections.abc import Collection

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.goal_matching import Search
from gostop_ros.servoing.law import Fit, IbvsController
from gostop_ros.servoing.limits import Limiter
from gostop_ros.servoing.safety import Now, RunawayGuard, Watchdog, check_fit
from gostop_ros.servoing.settings import ServoSettings, parse_axes
from gostop_ros.servoing.view import View
from gostop_ros.streams.calibration.intrinsics import Calibration

_FRAME_AGE_US = 250_000  # an older frame does not show the present
_SAME_TIME_US = 20_000
_SEARCH_INTERVAL_US = 300_000


class Servo:
    """`twist` is zero unless `enabled`. `fault` says why it stopped, until it is enabled again."""

    def __init__(self, settings: ServoSettings) -> None:
        self.settings = settings
        self.goal: Goal | None = None
        self.frame: Frame | None = None  # the newest
        self.fit: Fit | None = None  # the last that was steered by
        self.fault = ""
        self._no_goal = "there is no goal: teach or load one"
        self._law: IbvsController | None = None
        self._limiter = Limiter(settings.camera_in_tool)
        self._watchdog, self._runaway = Watchdog(), RunawayGuard()
        self._camera_twist = np.zeros(6)
        self._views: deque[View] = deque(maxlen=_FRAME_AGE_US // 1000)
        self._steered_at_us = self._searched_at_us = 0

    @property
    def enabled(self) -> bool:
        """Whether it steers."""
        return self._law is not None

    @property
    def twist(self) -> Array:
        """The command, linear and then angular, in the tool's frame or else the camera's."""
        return np.asarray(self._limiter.to_tool @ self._camera_twist)

    def teach(self, now: Now, ids: Collection[int] = ()) -> Goal:
        """Make the present view the goal: that of the newest frame, if it is recent."""
        self.check_disabled()
        view = self._watchdog.fresh_view(now, self.settings)
        goal = Goal.taught(view, ids, self.goal)
        if self.frame and (framed := self._view_of(self.frame)):
            places, rows = goal.match(framed)
            if len(places) == len(goal.ids):
                goal.xy, goal.normalised = framed.xy[rows], framed.normalised[rows]
                goal.image = self.frame.image
        check_fit(self._new_law(goal).fit(view), self.settings)
        self.goal = goal
        return goal

    def load(self, now: Now, xy: Array, image: Array, calibration: Calibration) -> Goal:
        """Take a saved goal. It has no tracks until a `search` has found its points."""
        self.check_disabled()
        view = self._watchdog.fresh_view(now, self.settings)
        if image.shape[::-1] != calibration.size:
            sizes = "the goal was taught at {} x {} px, but the camera has {} x {}"
            raise GostopError(sizes.format(*image.shape[::-1], *calibration.size))
        self.goal, self._searched_at_us = Goal(view, xy, calibration.normalised(xy), image), 0
        return self.goal

    def present_goal(self) -> Goal:
        """The goal, or else the reason why there is none."""
        if not self.goal:
            raise GostopError(self._no_goal)
        return self.goal

    def void_goal(self, reason: str) -> None:
        """Forget the goal, and stop if it was being steered to."""
        if self.goal:
            self.goal, self._no_goal = None, f"the goal is void, because {reason}"
            self.stop(self._no_goal)

    def appraise(self, now: Now) -> Fit:
        """The fit that the servo would start from, or else the reason why it would not start."""
        view = self._watchdog.fresh_view(now, self.settings)
        check_fit(fit := self._new_law(self.present_goal()).fit(view), self.settings)
        return fit

    def enable(self, now: Now) -> None:
        """Start, unless a rule forbids it."""
        if not self.enabled:
            self.fit = self.appraise(now)
            self._law, self._runaway = self._new_law(self.present_goal()), RunawayGuard()
            self._steered_at_us, self.fault = now.ros_us, ""

    def stop(self, fault: str = "") -> None:
        """Command zero, at once."""
        if self.enabled:
            self._law, self._camera_twist, self.fault = None, np.zeros(6), fault

    def check_disabled(self) -> None:
        """Refuse what must not happen while the arm moves."""
        if self.enabled:
            raise GostopError("disable the servo first")

    def watch(self, now: Now) -> None:
        """Call this every few milliseconds, whether or not tracks come."""
        try:
            self._watchdog.fresh_view(now, self.settings)
        except GostopError as fault:
            self.stop(str(fault))

    def see(self, view: View, now: Now) -> None:
        """Take the next tracks."""
        if self._views and view.epoch != self._views[-1].epoch:
            self._views.clear()
            self.void_goal("the tracker began a new epoch")
        elif self._views and view.t_us < self._views[-1].t_us:
            self.stop("the tracks' stamps went back")
        if self.enabled:  # the gap before these tracks counts, even if we slept through it
            self.watch(now)
        self._views.append(view)
        self._watchdog.hear(view, now)
        self.watch(now)
        if self._law:
            try:
                self._steer(self._law, view, now)
            except GostopError as fault:
                self.stop(str(fault))
        elif self.goal:
            self.goal.match(view)

    def search(self) -> Search | None:
        """Now and then, a job that looks in the newest frame for the points that have no track."""
        goal, frame = self.goal, self.frame
        if not (goal and frame and goal.image is not None):
            return None
        if 0 <= frame.t_us - self._searched_at_us < _SEARCH_INTERVAL_US:
            return None
        if not ((missing := goal.missing(frame.t_us)).size and (view := self._view_of(frame))):
            return None
        self._searched_at_us = frame.t_us
        places, rows = goal.match(view)
        return Search(goal, frame, missing, places, view.xy[rows])

    def _steer(self, law: IbvsController, view: View, now: Now) -> None:
        settings, units = self.settings, np.repeat([self.settings.depth_m, 1], 3)
        self.fit = fit = law.fit(view, settings.lead_ms / 1000, self._camera_twist / units)
        check_fit(fit, settings)
        wanted = -settings.gain_per_s * fit.displacement * units
        elapsed_s = min(max(now.ros_us - self._steered_at_us, 0) / 1e6, settings.timeout_ms / 1000)
        twist, at_limit = self._limiter.limited(wanted, self._camera_twist, elapsed_s, settings)
        self._runaway.check(fit.error_px, at_limit, now.ros_us, settings)
        self._camera_twist, self._steered_at_us = twist, now.ros_us

    def _new_law(self, goal: Goal) -> IbvsController:
        return IbvsController(goal, parse_axes(self.settings.axes))

    def _view_of(self, frame: Frame) -> View | None:
        """The tracks at a recent frame's time."""
        views = self._views
        if not (views and abs(views[-1].t_us - frame.t_us) <= _FRAME_AGE_US):
            return None
        nearest = min(views, key=lambda view: abs(view.t_us - frame.t_us))
        return nearest if abs(nearest.t_us - frame.t_us) <= _SAME_TIME_US else None
