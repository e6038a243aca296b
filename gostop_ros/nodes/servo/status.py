"""The servo's state, as a ServoStatus message and as diagnostics."""

import math
from dataclasses import dataclass
from typing import Any

from gostop.msg import ServoStatus

from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.common.diagnostics import ERROR, OK, WARN, Status
from gostop_ros.nodes.common.messages import twist_message
from gostop_ros.servoing.law import Fit
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo


def state_of(servo: Servo) -> int:
    """Return one of the states of ServoStatus."""
    if servo.run:
        return int(ServoStatus.PAUSED if servo.run.pause_reason else ServoStatus.SERVOING)
    return int(ServoStatus.STOPPED if servo.fault else ServoStatus.DISABLED)


@dataclass(frozen=True)
class ServoReport:
    """A servo, and how its tracks are now.

    Attributes:
        fit: The fit that it steers by, or would start from.
        obstacle: Why it is paused, or would not start.
    """

    servo: Servo
    fit: Fit | None
    obstacle: str

    @classmethod
    def of(cls, servo: Servo, now: Now) -> "ServoReport":
        """Make the report. For a disabled servo, that takes a fit."""
        if servo.run:
            return cls(servo, servo.run.fit, servo.run.pause_reason)
        try:
            return cls(servo, servo.check_ready(now), "")
        except GostopError as reason:
            return cls(servo, None, str(reason))

    def message(self, header: Any) -> Any:
        """Return the ServoStatus."""
        servo = self.servo
        message = ServoStatus(
            header=header,
            state=state_of(servo),
            reason=servo.fault or self.obstacle,
            dry_run=servo.settings.dry_run,
            error_px=self.fit.error_px if self.fit else math.nan,
            remaining_px=self.fit.remaining_px if self.fit else math.nan,
            goal_features=len(servo.goal.xy) if servo.goal else 0,
            agreeing_features=self.fit.inliers if self.fit else 0,
            twist=twist_message(servo.twist),
        )
        if servo.run:
            message.converged = servo.run.converged
            message.travel_m = servo.run.travel.travel_m
            message.rotation_rad = servo.run.travel.rotation_rad
            message.unconfirmed_m = servo.run.progress.unconfirmed_m
        return message

    def diagnostics(self, unheard_topic: str, median_lag_ms: float | None) -> Status:
        """Return the diagnostics. `unheard_topic` is that of the twists, if it has no reader."""
        servo = self.servo
        level, message = self._summary(unheard_topic)
        values: dict[str, object] = {"enabled": servo.enabled}
        if servo.fault:
            values["now"] = message
            level = ERROR
            message = f"stopped: {servo.fault}"
        if servo.goal:
            values["goal features"] = len(servo.goal.xy)
        if self.fit:
            values["tracking"] = self.fit.tracking
            values["agreeing"] = self.fit.inliers
            values["error px"] = self.fit.error_px
            values["condition"] = self.fit.condition
        if median_lag_ms is not None:
            values["median lag ms"] = median_lag_ms
        return Status("control", level, message, values)

    def _summary(self, unheard_topic: str) -> tuple[Any, str]:
        if not self.servo.enabled:
            if self.obstacle:
                return WARN, f"disabled, and not ready: {self.obstacle}"
            return OK, "disabled, and ready"
        if self.obstacle:
            return WARN, f"paused: {self.obstacle}"
        if self.servo.settings.dry_run:
            return OK, "dry run: no twist is sent"
        if unheard_topic:
            return WARN, f"servoing, but nothing listens to {unheard_topic}"
        return OK, "servoing"
