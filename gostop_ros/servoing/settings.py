"""Every parameter of the servo. Launch files import this: standard library only."""

import math
import re
from dataclasses import dataclass

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Settings, parameter

AXES = ("x", "y", "z", "rx", "ry", "rz")
_FARTHEST_CAMERA_M = 2.0  # beyond this, the numbers are surely millimetres


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;\[\]]+", text.lower())


def parse_axes(text: str) -> list[int]:
    """The places in a twist of the named axes."""
    names = _words(text)
    if not names or not set(names) <= set(AXES):
        raise ValueError(f"some of {','.join(AXES)}")
    return sorted({AXES.index(name) for name in names})


def parse_pose(text: str) -> tuple[float, ...]:
    """Read `x y z qx qy qz qw`; empty text gives no numbers."""
    expected = f"x y z qx qy qz qw: metres, within {_FARTHEST_CAMERA_M:g}, and a unit quaternion"
    try:
        numbers = tuple(map(float, _words(text)))
    except ValueError:
        raise ValueError(expected) from None
    if numbers and not (
        len(numbers) == 7
        and math.hypot(*numbers[:3]) <= _FARTHEST_CAMERA_M
        and abs(math.hypot(*numbers[3:]) - 1) < 0.01
    ):
        raise ValueError(expected)
    return numbers


@dataclass(frozen=True)
class ServoSettings(Settings):
    """The servo node's parameters."""

    gain_per_s: float = parameter(
        2.0, "The error shrinks by this factor of e a second.", bounds=(0.01, 200), live=True
    )
    lead_ms: float = parameter(
        0.0, "Steer by where the features will be this much later. It offsets the arm's lag.",
        bounds=(0, 200), live=True,
    )  # fmt: skip
    depth_m: float = parameter(
        0.5, "Distance from the camera to the features, at the goal.", bounds=(0.02, 20), live=True
    )
    axes: str = parameter(
        ",".join(AXES), "Axes of the optical frame to move in. A small target fixes only x,y,z,rz.",
        syntax=parse_axes,
    )  # fmt: skip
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
    timeout_ms: float = parameter(50.0, "Stop if the newest tracks are older.", bounds=(5, 1000))
    min_features: int = parameter(
        4, "Stop if fewer of the goal's features are TRACKING and agree.", bounds=(1, 1024)
    )
    max_condition: float = parameter(
        200.0, "Stop if the features fix the best motion this many times better than the worst.",
        bounds=(1, 10_000),
    )  # fmt: skip
    max_error_px: float = parameter(
        200.0, "Stop if the features are farther from the goal, as a root mean square.",
        bounds=(1, 3000),
    )  # fmt: skip
    runaway_ms: float = parameter(
        300.0, "Stop if the error grows for this long at the speed limit.", bounds=(20, 5000)
    )
    twist_topic: str = parameter("~/twist", "Topic of the commands.")
    tool_frame: str = parameter("", "Frame of the commands. Empty is the camera's optical frame.")
    camera_in_tool: str = parameter(
        "", "Pose of the optical frame in tool_frame, as x y z qx qy qz qw.", syntax=parse_pose
    )
    tracker_node: str = parameter("tracker", "Name of the tracker to steer by.")
    image_topic: str = parameter(
        "davis/image_raw", "Topic of the frames. camera_info is read from beside it."
    )
    goal_folder: str = parameter("", "Where goals are saved. Empty is ~/.ros/servo_goals.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.tool_frame) != bool(parse_pose(self.camera_in_tool)):
            raise GostopError("tool_frame and camera_in_tool must be set together")
