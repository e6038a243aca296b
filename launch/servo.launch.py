"""Servo an arm: `ros2 launch gostop servo.launch.py [source:=sim] [join:=true]`."""

from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Parameter
from gostop_ros.nodes.launching import description, gostop_node
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.settings import DriverSettings, TrackerNodeSettings
from gostop_ros.simulation.arm_settings import (
    FOLLOWING,
    FOLLOWING_TRACKS,
    ON_SIMULATED_TIME,
    SERVO_TIMEOUT,
    SimArmSettings,
)
from launch import LaunchContext, LaunchDescription

_JOIN = Parameter(False, "Start only the servo, and steer by a tracker that is running.")
_DRIVER = DriverSettings.declared()
_TRACKER = TrackerNodeSettings.declared()
_SERVO = ServoSettings.declared()
_ARM = SimArmSettings.declared()
# A params_file that was made for a real arm must not lead the simulator's twists to it.
_TOPICS = ("twist_topic", "tracker_node", "events_topic", "image_topic")
_WIRING = (*_TOPICS, "tool_frame", "camera_in_tool")


def _simulated(context: LaunchContext) -> list[Any]:
    typed = context.launch_configurations
    if given := [name for name in _TOPICS if typed[name]]:
        raise GostopError(f"{given[0]} cannot be set with source:=sim, which has its own arm")
    arm, tracker, servo = (
        {name: declared[name].default for name in _WIRING if name in declared}
        for declared in (_ARM, _TRACKER, _SERVO)
    )
    if typed["camera_in_tool"]:
        arm["true_camera_in_tool"] = typed["camera_in_tool"]
    if typed["moving_box"] and _ARM["moving_box"].parsed("moving_box", typed["moving_box"]):
        servo |= FOLLOWING
        tracker |= FOLLOWING_TRACKS
    return [
        gostop_node(context, "sim_arm", "sim_arm", _ARM, arm),
        gostop_node(context, "tracker", "tracker", _TRACKER, tracker | ON_SIMULATED_TIME),
        gostop_node(context, "servo", "servo", _SERVO, servo | ON_SIMULATED_TIME | SERVO_TIMEOUT),
    ]


def _nodes(context: LaunchContext) -> list[Any]:
    typed = context.launch_configurations
    if typed["join"] and _JOIN.parsed("join", typed["join"]):
        if typed["source"]:
            raise GostopError("join:=true starts no camera, so it takes no source")
        return [gostop_node(context, "servo", "servo", _SERVO)]
    if typed["source"] == "sim":
        return _simulated(context)
    nodes = [
        gostop_node(context, "tracker", "tracker", _TRACKER),
        gostop_node(context, "servo", "servo", _SERVO),
    ]
    if typed["source"] != "none":
        nodes.append(gostop_node(context, "driver", "davis", _DRIVER, {"wait_for": "tracker"}))
    return nodes


def generate_launch_description() -> LaunchDescription:
    """The servo, and whatever it needs that is not running yet."""
    return description({"join": _JOIN} | _DRIVER | _TRACKER | _ARM | _SERVO, _nodes)
