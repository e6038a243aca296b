"""From the camera's twist to the arm's: the hand-eye transform, and the limits of motion."""

import math

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.servoing.settings import ServoSettings, parse_pose


def _cross_matrix(vector: Array) -> Array:
    return np.asarray(np.cross(np.eye(3), vector))


def camera_to_tool(camera_in_tool: str) -> Array:
    """The 6 x 6 matrix from the camera's twist to that of the tool's origin, in the tool's axes."""
    if not (pose := np.array(parse_pose(camera_in_tool))).size:
        return np.eye(6)
    quaternion = pose[3:] / np.linalg.norm(pose[3:])
    half = _cross_matrix(quaternion[:3])
    rotation = np.eye(3) + 2 * quaternion[3] * half + 2 * half @ half
    return np.block([[rotation, _cross_matrix(pose[:3]) @ rotation], [np.zeros((3, 3)), rotation]])


class Limiter:
    """Shortens a twist as a whole. Clipping its parts would bend the features' paths."""

    def __init__(self, camera_in_tool: str) -> None:
        self.to_tool = camera_to_tool(camera_in_tool)

    def limited(
        self, wanted: Array, last: Array, elapsed_s: float, settings: ServoSettings
    ) -> tuple[Array, bool]:
        """The camera's next twist, and whether `wanted` was past a speed limit."""
        speeds = settings.max_speed_m_s, settings.max_turn_rad_s
        accelerations = settings.max_acceleration_m_s2, settings.max_turn_acceleration_rad_s2
        # No faster than it can brake from, at half the limit, in the distance that is left.
        # Else a high gain would swing the arm about the goal for ever.
        braking = math.sqrt(settings.gain_per_s * self._share(wanted, *accelerations))
        wanted = wanted / max(braking, 1)
        speed = self._share(wanted, *speeds)
        change = wanted / max(speed, 1) - last
        needed_s = self._share(change, *accelerations)
        twist = last + change * (elapsed_s / needed_s if needed_s > elapsed_s else 1)
        # A limit that has just been lowered holds at once.
        excess = self._share(twist, *speeds)
        return twist / max(excess, 1), speed >= 1

    def _share(self, twist: Array, linear_limit: float, angular_limit: float) -> float:
        linear = max(math.hypot(*twist[:3]), math.hypot(*self.to_tool[:3] @ twist))
        return max(linear / linear_limit, math.hypot(*twist[3:]) / angular_limit)
