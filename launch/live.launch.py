"""Track features live: `ros2 launch gostop live.launch.py [source:=sim] [rqt:=true]`."""

from typing import Any

from gostop_ros.nodes.launching import description, gostop_node
from gostop_ros.settings import DriverSettings, RecorderSettings, TrackerNodeSettings
from launch import LaunchContext, LaunchDescription


def _nodes(context: LaunchContext) -> list[Any]:
    typed, nodes = context.launch_configurations, []
    if typed["source"] != "none":
        listeners = {"wait_for": "tracker,recorder" if typed["record"] else "tracker"}
        nodes.append(gostop_node(context, "driver", "davis", DriverSettings.declared(), listeners))
    nodes.append(gostop_node(context, "tracker", "tracker", TrackerNodeSettings.declared()))
    if typed["record"]:
        nodes.append(gostop_node(context, "recorder", "recorder", RecorderSettings.declared()))
    return nodes


def generate_launch_description() -> LaunchDescription:
    """The driver, the tracker and, with `record`, the recorder."""
    declared = DriverSettings.declared() | TrackerNodeSettings.declared()
    return description(declared | RecorderSettings.declared(), _nodes)
