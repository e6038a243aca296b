"""The servo's parameters. Launch files import this module, so it needs no outside library."""

from dataclasses import dataclass

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Settings, parameter
from gostop_ros.core.pose_text import parse_pose, words

AXES = ("x", "y", "z", "rx", "ry", "rz")


def parse_axes(text: str) -> list[int]:
    """Return the indices of the named axes in a twist, in ascending order."""
    names = words(text)
    if not names or not set(names) <= set(AXES):
        raise ValueError(f"some of {','.join(AXES)}")
    return sorted({AXES.index(name) for name in names})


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
    integral_ms: float = parameter(
        0.0,
        "Take up a moving target's velocity, with this time constant. 0 is off.",
        bounds=(0, 10_000),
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
    max_travel_m: float = parameter(
        0.3,
        "Stop this far from where the servo was enabled, at the camera or at the tool.",
        bounds=(0.001, 100),
        live=True,
    )
    max_rotation_rad: float = parameter(
        0.8,
        "Stop at this angle from where the servo was enabled. Over 3.15 is no limit.",
        bounds=(0.001, 4),
        live=True,
    )
    max_unconfirmed_m: float = parameter(
        0.035,
        "Stop after this much commanded travel that the tracks do not confirm.",
        bounds=(0.005, 100),
        live=True,
    )
    timeout_ms: float = parameter(
        50.0, "Pause if the newest tracks are older than this.", bounds=(5, 1000)
    )
    grace_ms: float = parameter(
        500.0, "Stop if a pause lasts this long. 0 makes every pause a stop.", bounds=(0, 5000)
    )
    min_features: int = parameter(
        5,
        "Pause if fewer of the goal's features agree. Fewer than 5 can hide an outlier.",
        bounds=(1, 1024),
    )
    max_residual_px: float = parameter(
        2.0,
        "A feature agrees if one rigid motion explains it to within this.",
        bounds=(0.1, 100),
    )
    max_uncertainty_px: float = parameter(
        3.0, "Ignore a track whose uncertainty_px is larger.", bounds=(0.1, 100)
    )
    max_age_ms: float = parameter(
        500.0,
        "Ignore a track that has not been measured for this long. At rest, 250 is usual.",
        bounds=(5, 10_000),
    )
    max_condition: float = parameter(
        200.0,
        "Pause if the interaction matrix has a larger condition number.",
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
    converged_px: float = parameter(
        1.0, "The status says converged within this error.", bounds=(0.01, 100), live=True
    )
    dry_run: bool = parameter(False, "Show the twist in the status, and send none to the arm.")
    twist_topic: str = parameter("~/twist", "Topic of the commands.")
    tool_frame: str = parameter("", "Frame of the commands. Empty is the camera's optical frame.")
    camera_in_tool: str = parameter(
        "",
        "Pose of the optical frame in tool_frame, as x y z qx qy qz qw. Empty reads /tf_static.",
        syntax=parse_pose,
    )
    tracker_node: str = parameter("tracker", "Name of the tracker node whose tracks are used.")
    image_topic: str = parameter(
        "davis/image_raw", "Topic of the frames. camera_info is read from the same namespace."
    )
    goal_folder: str = parameter("", "Where goals are saved. Empty is ~/.ros/servo_goals.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if parse_pose(self.camera_in_tool) and not self.tool_frame:
            raise GostopError("camera_in_tool needs a tool_frame")
