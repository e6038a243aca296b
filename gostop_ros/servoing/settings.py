"""The servo's parameters. Launch files import this module, so it needs no outside library."""

import math
import re
from dataclasses import dataclass

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Settings, parameter

AXES = ("x", "y", "z", "rx", "ry", "rz")
_MAX_CAMERA_OFFSET_M = 2.0  # a larger offset was surely typed in millimetres


def _words(text: str) -> list[str]:
    """Split text at spaces, commas, semicolons and square brackets, in lower case."""
    return re.findall(r"[^\s,;\[\]]+", text.lower())


def parse_axes(text: str) -> list[int]:
    """Return the indices of the named axes in a twist, in ascending order."""
    names = _words(text)
    if not names or not set(names) <= set(AXES):
        raise ValueError(f"some of {','.join(AXES)}")
    return sorted({AXES.index(name) for name in names})


def parse_pose(text: str) -> tuple[float, ...]:
    """Return the seven numbers of `x y z qx qy qz qw`, or none for empty text."""
    expected = f"x y z qx qy qz qw: metres, within {_MAX_CAMERA_OFFSET_M:g}, and a unit quaternion"
    try:
        numbers = tuple(map(float, _words(text)))
    except ValueError:
        raise ValueError(expected) from None
    if not numbers:
        return ()
    is_near = math.hypot(*numbers[:3]) <= _MAX_CAMERA_OFFSET_M
    is_unit_quaternion = abs(math.hypot(*numbers[3:]) - 1) < 0.01
    if not (len(numbers) == 7 and is_near and is_unit_quaternion):
        raise ValueError(expected)
    return numbers


@dataclass(frozen=True)
class ServoSettings(Settings):
    """The servo node's parameters."""

    gain_per_s: float = parameter(
        2.0,
        "Proportional gain. The error decays as exp(-gain_per_s * t).",
        bounds=(0.01, 200),
        live=True,
    )
    lead_ms: float = parameter(
        0.0,
        "Extrapolate the features this far ahead, to offset the arm's lag.",
        bounds=(0, 200),
        live=True,
    )
    depth_m: float = parameter(
        0.5, "Distance from the camera to the features, at the goal.", bounds=(0.02, 20), live=True
    )
    axes: str = parameter(
        ",".join(AXES),
        "Axes of the optical frame to move in. A small target constrains only x,y,z,rz.",
        syntax=parse_axes,
    )
    max_speed_m_s: float = parameter(
        0.25, "Limit of linear speed, at the camera and at the tool.", bounds=(0.001, 2), live=True
    )
    max_turn_rad_s: float = parameter(0.5, "Limit of angular speed.", bounds=(0.001, 6), live=True)
    max_acceleration_m_s2: float = parameter(
        2.0, "Limit of linear acceleration. A stop is not ramped.", bounds=(0.01, 50), live=True
    )
    max_turn_acceleration_rad_s2: float = parameter(
        4.0, "Limit of angular acceleration.", bounds=(0.01, 200), live=True
    )
    timeout_ms: float = parameter(
        50.0, "Stop if the newest tracks are older than this.", bounds=(5, 1000)
    )
    min_features: int = parameter(
        4, "Stop if fewer of the goal's features are TRACKING and inliers.", bounds=(1, 1024)
    )
    max_condition: float = parameter(
        200.0,
        "Stop if the interaction matrix has a larger condition number.",
        bounds=(1, 10_000),
    )
    max_error_px: float = parameter(
        200.0,
        "Stop if the features' root mean square distance from the goal is larger.",
        bounds=(1, 3000),
    )
    runaway_ms: float = parameter(
        300.0, "Stop if the error grows for this long at the speed limit.", bounds=(20, 5000)
    )
    twist_topic: str = parameter("~/twist", "Topic of the commands.")
    tool_frame: str = parameter("", "Frame of the commands. Empty is the camera's optical frame.")
    camera_in_tool: str = parameter(
        "", "Pose of the optical frame in tool_frame, as x y z qx qy qz qw.", syntax=parse_pose
    )
    tracker_node: str = parameter("tracker", "Name of the tracker node whose tracks are used.")
    image_topic: str = parameter(
        "davis/image_raw", "Topic of the frames. camera_info is read from the same namespace."
    )
    goal_folder: str = parameter("", "Where goals are saved. Empty is ~/.ros/servo_goals.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.tool_frame) != bool(parse_pose(self.camera_in_tool)):
            raise GostopError("tool_frame and camera_in_tool must be set together")
