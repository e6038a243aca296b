"""Replay a recording: `ros2 launch gostop replay.launch.py input:=PATH [output:=FILE]`."""

from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.launching import description, gostop_node
from gostop_ros.settings import REPLAY_ARGUMENTS
from launch import LaunchContext, LaunchDescription


def _nodes(context: LaunchContext) -> list[Any]:
    if not context.launch_configurations["input"]:
        raise GostopError("give the recording, as input:=PATH")
    return [gostop_node(context, "tracker", "tracker", REPLAY_ARGUMENTS)]


def generate_launch_description() -> LaunchDescription:
    """The tracker reads the recording itself, and publishes the camera's topics too."""
    return description(REPLAY_ARGUMENTS, _nodes)
