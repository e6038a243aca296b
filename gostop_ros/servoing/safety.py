"""The rules that stop the arm. Each raises a `GostopError` that says why."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.servoing.law import Fit
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.servoing.view import View

FUTURE_US = 20_000  # what two synchronised clocks may differ by
_GROWTH_PX, _GROWTH_SHARE = 2.0, 0.05


class Now(NamedTuple):
    """The present, by the clock of the stamps and by one that neither steps nor stops."""

    ros_us: int
    steady_us: int


class Watchdog:
    """Times the tracks on both clocks, because the stamps' own clock may be what has failed."""

    def __init__(self) -> None:
        self._view: View | None = None
        self._heard_at_us = 0
        self._ticked = Now(0, 0)

    def hear(self, view: View, now: Now) -> None:
        """Take a view. Only a new stamp is a sign of life."""
        last = self._view
        if not last or view.t_us > last.t_us or view.epoch != last.epoch:
            self._heard_at_us = now.steady_us
        self._view = view

    def fresh_view(self, now: Now, settings: ServoSettings) -> View:
        """The newest view, if it is fit to steer by."""
        if now.ros_us != self._ticked.ros_us:
            self._ticked = now
        if not self._view:
            raise GostopError(f"no tracks have come from {settings.tracker_node}")
        age_us, timeout_us = now.ros_us - self._view.t_us, 1000 * settings.timeout_ms
        if now.steady_us - self._ticked.steady_us > timeout_us:
            raise GostopError("the clock is frozen. With use_sim_time, is /clock published?")
        if age_us < -FUTURE_US:
            raise GostopError(
                f"the tracks are stamped {-age_us / 1000:.0f} ms in the future."
                " Synchronise the clocks, and give every node the same use_sim_time"
            )
        if (age_us := max(age_us, now.steady_us - self._heard_at_us)) > timeout_us:
            raise GostopError(
                f"the tracks are stale: {age_us / 1000:.0f} ms old,"
                f" and timeout_ms is {settings.timeout_ms:g}"
            )
        if not self._view.calibrated:
            raise GostopError("the camera is uncalibrated")
        return self._view


def check_fit(fit: Fit, settings: ServoSettings) -> None:
    """Refuse a fit that is not to be steered by. Written so that a NaN fails each test."""
    if fit.agreeing < settings.min_features:
        raise GostopError(
            f"too few features: {fit.tracking} of the goal's are TRACKING, {fit.agreeing} agree,"
            f" and min_features is {settings.min_features}"
        )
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
    """Notices an error that grows at full command: a wrong frame, or a target that escapes."""

    def __init__(self) -> None:
        self._least: tuple[float, int] | None = None  # the error, and when

    def check(self, error_px: float, at_limit: bool, t_us: int, settings: ServoSettings) -> None:
        """Take the next error."""
        if not at_limit:
            self._least = None
        elif not self._least or error_px <= self._least[0]:
            self._least = error_px, t_us
        else:
            least_px, since_us = self._least
            grown = error_px - least_px > max(_GROWTH_PX, _GROWTH_SHARE * least_px)
            if grown and t_us - since_us >= 1000 * settings.runaway_ms:
                raise GostopError(
                    f"the error keeps growing at full command: from {least_px:.0f} to"
                    f" {error_px:.0f} px. Check the twist's frame and camera_in_tool"
                )
