"""The limits of speed and acceleration, at the camera and at the tool."""

import math

from gostop_ros.core.poses import adjoint
from gostop_ros.core.records import Array
from gostop_ros.servoing.settings import ServoSettings


class TwistLimiter:
    """Keeps the camera's twist within the speed and acceleration limits.

    It scales a twist as a whole. Clipping its components would bend the features' paths.
    """

    def __init__(self, camera_in_tool: Array) -> None:
        self.to_tool = adjoint(camera_in_tool)

    def limit(
        self,
        desired: Array,
        previous: Array,
        elapsed_s: float,
        settings: ServoSettings,
        target: Array | float = 0.0,
    ) -> tuple[Array, bool]:
        """Return the camera's next twist, and whether `desired` reached a speed limit.

        Args:
            desired: (6,) the twist that the control law asks for, relative to the target.
            previous: (6,) the last twist that was commanded.
            elapsed_s: The time since that command.
            settings: The limits and the gain.
            target: (6,) the twist that keeps up with the target.
        """
        max_speeds = (settings.max_speed_m_s, settings.max_turn_rad_s)
        max_accelerations = (settings.max_acceleration_m_s2, settings.max_turn_acceleration_rad_s2)

        # Go no faster than half of the acceleration limit a can brake from, in the distance d that
        # is left: v <= sqrt(a d), where d = desired / gain. Otherwise a high gain would swing the
        # arm about the goal for ever.
        braking_ratio = math.sqrt(settings.gain_per_s * self._ratio(desired, *max_accelerations))
        desired = target + desired / max(braking_ratio, 1)

        speed_ratio = self._ratio(desired, *max_speeds)
        change = desired / max(speed_ratio, 1) - previous
        ramp_s = self._ratio(change, *max_accelerations)
        if ramp_s > elapsed_s:
            change = change * (elapsed_s / ramp_s)
        twist = previous + change

        # A speed limit that has just been lowered applies at once, with no ramp.
        twist = twist / max(self._ratio(twist, *max_speeds), 1)
        return twist, speed_ratio >= 1

    def _ratio(self, twist: Array, linear_limit: float, angular_limit: float) -> float:
        """Return the largest ratio of a twist to its limits, at the camera or at the tool."""
        at_camera = math.hypot(*twist[:3])
        at_tool = math.hypot(*(self.to_tool[:3] @ twist))
        angular = math.hypot(*twist[3:])
        return max(max(at_camera, at_tool) / linear_limit, angular / angular_limit)
