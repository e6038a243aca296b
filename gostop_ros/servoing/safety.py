"""The rules that stop the arm. Each raises a `GostopError` that says why."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.servoing.law import Fit
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.settings import ServoSettings

_MAX_CLOCK_SKEW_US = 20_000  # what two synchronised clocks may differ by
_MIN_GROWTH_PX = 2.0
_MIN_GROWTH_SHARE = 0.05


class Now(NamedTuple):
    """The present time on two clocks: that of the stamps, and one that neither steps nor stops."""

    ros_us: int
    steady_us: int


class Watchdog:
    """Checks that the tracks are fresh, on both clocks: the ROS clock may be what has failed."""

    def __init__(self) -> None:
        self._observation: Observation | None = None
        self._received_steady_us = 0
        self._last_clock_change = Now(0, 0)

    def receive(self, observation: Observation, now: Now) -> None:
        """Store the newest observation. Only a later stamp or a new epoch restarts the timeout."""
        previous = self._observation
        if not previous or observation.t_us > previous.t_us or observation.epoch != previous.epoch:
            self._received_steady_us = now.steady_us
        self._observation = observation

    def fresh_observation(self, now: Now, settings: ServoSettings) -> Observation:
        """Return the newest observation.

        Raises:
            GostopError: There is none; it is stale, in the future or uncalibrated; or the ROS clock
                is frozen.
        """
        if now.ros_us != self._last_clock_change.ros_us:
            self._last_clock_change = now
        if not self._observation:
            raise GostopError(f"no tracks have come from {settings.tracker_node}")
        timeout_us = 1000 * settings.timeout_ms
        if now.steady_us - self._last_clock_change.steady_us > timeout_us:
            raise GostopError("the clock is frozen. With use_sim_time, is /clock published?")
        stamp_age_us = now.ros_us - self._observation.t_us
        if stamp_age_us < -_MAX_CLOCK_SKEW_US:
            raise GostopError(
                f"the tracks are stamped {-stamp_age_us / 1000:.0f} ms in the future."
                " Synchronise the clocks, and give every node the same use_sim_time"
            )
        age_us = max(stamp_age_us, now.steady_us - self._received_steady_us)
        if age_us > timeout_us:
            raise GostopError(
                f"the tracks are stale: {age_us / 1000:.0f} ms old,"
                f" and timeout_ms is {settings.timeout_ms:g}"
            )
        if not self._observation.calibrated:
            raise GostopError("the camera is uncalibrated")
        return self._observation


def check_fit(fit: Fit, settings: ServoSettings) -> None:
    """Raise unless a fit has enough inliers, is well conditioned, and has a small enough error."""
    if fit.inliers < settings.min_features:
        raise GostopError(
            f"too few features: {fit.tracking} of the goal's are TRACKING, {fit.inliers} agree,"
            f" and min_features is {settings.min_features}"
        )
    # These comparisons are negated so that a NaN fails them.
    if not (fit.condition <= settings.max_condition and np.isfinite(fit.displacement).all()):
        raise GostopError(
            f"the features are badly conditioned: {fit.condition:.0f}, and max_condition is"
            f" {settings.max_condition:g}. Spread them over the image, or set fewer axes"
        )
    if not fit.error_px <= settings.max_error_px:
        raise GostopError(
            f"the error is too large: {fit.error_px:.0f} px,"
            f" and max_error_px is {settings.max_error_px:g}"
        )


class RunawayGuard:
    """Detects an error that grows at the speed limit: a wrong frame, or a target that escapes."""

    def __init__(self) -> None:
        # The smallest error since the command reached the limit, and when it occurred.
        self._min_error_px: float | None = None
        self._min_error_us = 0

    def check(self, error_px: float, at_limit: bool, t_us: int, settings: ServoSettings) -> None:
        """Record the next error, and raise if it has grown at the limit for `runaway_ms`."""
        if not at_limit:
            self._min_error_px = None
            return
        if self._min_error_px is None or error_px <= self._min_error_px:
            self._min_error_px = error_px
            self._min_error_us = t_us
            return
        tolerance_px = max(_MIN_GROWTH_PX, _MIN_GROWTH_SHARE * self._min_error_px)
        has_grown = error_px - self._min_error_px > tolerance_px
        if has_grown and t_us - self._min_error_us >= 1000 * settings.runaway_ms:
            raise GostopError(
                f"the error keeps growing at full command: from {self._min_error_px:.0f} to"
                f" {error_px:.0f} px. Check the twist's frame and camera_in_tool"
            )
