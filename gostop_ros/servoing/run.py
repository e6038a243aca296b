"""One run of the servo, from when it is enabled until it stops: its commands and its pauses."""

import math

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.law import Fit, IbvsController
from gostop_ros.servoing.limits import TwistLimiter
from gostop_ros.servoing.motion_guards import ProgressGuard, RunawayGuard, TravelGuard
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.safety import Now, check_fit
from gostop_ros.servoing.settings import ServoSettings

_CONVERGED_AFTER_US = 200_000  # longer than an arm takes to swing through its goal


class Run:
    """Computes the commands towards one goal. A method that raises a `GostopError` ends the run.

    Args:
        goal: The goal.
        camera_in_tool: The hand-eye transform, 4 x 4.
        observation: The tracks at the start.
        now: The time of the start.

    Attributes:
        fit: The fit behind the present command, if there is one.
        pause_reason: Why the command is zero for now, or else empty.
        converged: Whether the error has stayed within `converged_px` for a while.
        travel: How far the commands have led.
        progress: How much of that the tracks have not confirmed.
    """

    def __init__(
        self, goal: Goal, camera_in_tool: Array, observation: Observation, now: Now
    ) -> None:
        self._goal = goal
        self._limiter = TwistLimiter(camera_in_tool)
        self._controller: IbvsController | None = None
        self._runaway = RunawayGuard()
        self._camera_twist = np.zeros(6)
        self._target_twist = np.zeros(6)
        self._counted_until_us = now.steady_us
        self._last_command_us = now.ros_us
        self._last_unconverged_us = now.ros_us
        self._paused_us = 0  # the time in pauses, less the time since they ended
        self.fit: Fit | None = None
        self.pause_reason = ""
        self.converged = False
        self.travel = TravelGuard(camera_in_tool)
        self.progress = ProgressGuard(observation, self._limiter.to_tool)

    @property
    def twist(self) -> Array:
        """The command, in the tool's frame."""
        return np.asarray(self._limiter.to_tool @ self._camera_twist)

    def steer(self, observation: Observation, now: Now, settings: ServoSettings) -> None:
        """Command -gain times the displacement, plus the target's twist, within the limits.

        Raises:
            UnusableTracksError: The tracks do not give a displacement. Call `pause`.
            GostopError: A rule ends the run.
        """
        elapsed_s = self._account_for_command(now, settings)
        depth_m = self._goal.depth_m or settings.depth_m
        to_si_units = np.repeat([depth_m, 1], 3)  # a translation is in units of the depth
        commanded_rate = self._sent_twist(settings) / to_si_units
        self._controller = self._controller or IbvsController(self._goal, settings)
        fit = self._controller.fit(observation, settings.lead_ms / 1000, commanded_rate)
        check_fit(fit, settings)

        desired = -settings.gain_per_s * fit.displacement * to_si_units
        ramp_s = min(elapsed_s, settings.timeout_ms / 1000)
        self._estimate_target_twist(ramp_s, settings)
        twist, at_limit = self._limiter.limit(
            desired, self._camera_twist, ramp_s, settings, self._target_twist
        )
        if not settings.dry_run:
            self._runaway.check(fit.error_px, at_limit, now.ros_us, settings)
            self.progress.check(observation, fit, self._goal.focal_length_px, depth_m, settings)
            self.travel.check(settings)

        self._count_time(now)
        self.pause_reason = ""
        self.fit = fit
        self._camera_twist = twist
        if fit.remaining_px > settings.converged_px:
            self._last_unconverged_us = now.ros_us
        self.converged = now.ros_us - self._last_unconverged_us >= _CONVERGED_AFTER_US

    def pause(self, reason: str, now: Now, settings: ServoSettings) -> None:
        """Command zero until the next `steer`, or raise once the pauses have used up `grace_ms`."""
        self._account_for_command(now, settings)
        self.pause_reason = reason
        self.fit = None
        self.converged = False
        self._camera_twist = np.zeros(6)
        self._target_twist = np.zeros(6)
        self._controller = None  # what it remembers may come from the unusable tracks
        self._count_time(now)
        if self._paused_us >= 1000 * settings.grace_ms:
            raise GostopError(reason)

    def _estimate_target_twist(self, elapsed_s: float, settings: ServoSettings) -> None:
        """Low-pass the commands that were sent: integral action that cannot wind past a limit."""
        if not settings.integral_ms:
            self._target_twist = np.zeros(6)
            return
        share = -math.expm1(-1000 * elapsed_s / settings.integral_ms)
        self._target_twist += share * (self._sent_twist(settings) - self._target_twist)

    def _count_time(self, now: Now) -> None:
        """Use up the grace in a pause, and earn it back otherwise, so that flicker ends a run."""
        elapsed_us = now.steady_us - self._counted_until_us
        change_us = elapsed_us if self.pause_reason else -elapsed_us
        self._paused_us = max(self._paused_us + change_us, 0)
        self._counted_until_us = now.steady_us

    def _account_for_command(self, now: Now, settings: ServoSettings) -> float:
        """Give the guards the motion that the last command asked for, and return its duration."""
        elapsed_s = max(now.ros_us - self._last_command_us, 0) / 1e6
        self._last_command_us = now.ros_us
        motion = elapsed_s * self._sent_twist(settings)
        self.travel.add(motion)
        self.progress.add(motion)
        return elapsed_s

    def _sent_twist(self, settings: ServoSettings) -> Array:
        """Return the camera's twist that the arm was last given."""
        return np.zeros(6) if settings.dry_run else self._camera_twist
