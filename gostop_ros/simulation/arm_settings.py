"""The simulated arm's parameters. Launch files import this, so it needs no outside library."""

from dataclasses import dataclass

from gostop_ros.core.parameters import Settings, Value, parameter
from gostop_ros.core.pose_text import parse_pose

ON_SIMULATED_TIME: dict[str, Value] = {"use_sim_time": True}
# A simulator may stall where a camera would not, and the servo's watchdog runs on the steady clock.
SERVO_TIMEOUT: dict[str, Value] = {"timeout_ms": 500.0}
# What it takes to keep up with the moving box. A small object shows its depth and turn too noisily
# for this gain: the arm would shake along those axes.
FOLLOWING: dict[str, Value] = {
    "axes": "x,y",
    "gain_per_s": 15.0,
    "lead_ms": 20.0,
    "grace_ms": 5000.0,
}
# The object takes 24 tracks. The rest show the background, which confirms the arm's motion.
FOLLOWING_TRACKS: dict[str, Value] = {"max_tracks": 44}


def _parse_mount(text: str) -> tuple[float, ...]:
    pose = parse_pose(text)
    if not pose:
        raise ValueError("x y z qx qy qz qw")
    return pose


@dataclass(frozen=True)
class SimArmSettings(Settings):
    """The sim_arm node's parameters."""

    seed: int = parameter(0, "Picks the scene and the starts.", bounds=(0, 1_000_000))
    operator: bool = parameter(
        True, "Teach the servo, and then repeatedly move the arm away and enable the servo."
    )
    moving_box: bool = parameter(
        False,
        "Show one box, which moves from the first twist on, under a passing hand. The operator"
        " adds it as an object, and has the servo follow it.",
    )
    slow_down: float = parameter(
        1.0, "The least real time, in seconds, that a simulated second takes.", bounds=(1, 50)
    )
    tool_frame: str = parameter(
        "", "Also follow twists in this frame, and publish the camera's pose in it on /tf_static."
    )
    true_camera_in_tool: str = parameter(
        "0 0.05 0.03 0 0 0.7071 0.7071",
        "Pose of the optical frame in tool_frame, as x y z qx qy qz qw.",
        syntax=_parse_mount,
    )
