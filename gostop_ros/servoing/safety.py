"""The rules that decide whether tracks may be steered by. Each raises an error that says why."""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.servoing.consensus import MIN_INLIER_SHARE
from gostop_ros.servoing.law import Fit
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.settings import ServoSettings

_MAX_CLOCK_SKEW_US = 20_000  # what two synchronised clocks may differ by


class UnusableTracksError(GostopError):
    """A fault that the next tracks may not have, such as after a lost packet. It is a pause."""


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
            UnusableTracksError: It is stale.
            GostopError: There is none, it is in the future or uncalibrated, or the clock is frozen.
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
            raise UnusableTracksError(
                f"the tracks are stale: {age_us / 1000:.0f} ms old,"
                f" and timeout_ms is {settings.timeout_ms:g}"
            )
        if not self._observation.calibrated:
            raise GostopError("the camera is uncalibrated")
        return self._observation


def check_fit(fit: Fit, settings: ServoSettings) -> None:
    """Raise unless a fit has enough inliers, is well conditioned, and has a small enough error."""
    if fit.tracking < settings.min_features:
        raise UnusableTracksError(
            f"too few features: {fit.tracking} of the goal's are TRACKING, within"
            f" max_uncertainty_px and max_age_ms, and min_features is {settings.min_features}"
        )
    needed = max(settings.min_features, math.ceil(MIN_INLIER_SHARE * fit.tracking))
    if fit.inliers < needed:
        raise UnusableTracksError(
            f"the features disagree: one rigid motion explains {fit.inliers} of {fit.tracking},"
            f" and {needed} are needed. max_residual_px is {settings.max_residual_px:g}"
        )
    # These comparisons are negated so that a NaN fails them.
    if not (fit.condition <= settings.max_condition and np.isfinite(fit.displacement).all()):
        raise UnusableTracksError(
            f"the features are badly conditioned: {fit.condition:.0f}, and max_condition is"
            f" {settings.max_condition:g}. Spread them over the image, or set fewer axes"
        )
    if not fit.error_px <= settings.max_error_px:
        raise GostopError(
            f"the error is too large: {fit.error_px:.0f} px,"
            f" and max_error_px is {settings.max_error_px:g}"
        )
