"""Track features live: `ros2 launch gostop live.launch.py [source:=sim] [rqt:=true]`."""

import json
import tempfile
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from gostop_ros.settings import DriverSettings, TrackerNodeSettings
from launch import LaunchContext, LaunchDescription

_NODES = {
    ("driver", "davis"): DriverSettings.declared(),
    ("tracker", "tracker"): TrackerNodeSettings.declared(),
}
_CONFIG = PathJoinSubstitution([FindPackageShare("gostop"), "config"])
_NAMESPACE = LaunchConfiguration("namespace")
_SCRATCH = tempfile.TemporaryDirectory(prefix="gostop-launch-")


def _nodes(context: LaunchContext) -> list[Any]:
    """Only the arguments that were given are passed on, so that the rest come from params_file."""
    typed, nodes = context.launch_configurations, []
    for (executable, name), declared in _NODES.items():
        given = {key: p.parsed(key, typed[key]) for key, p in declared.items() if typed[key]}
        # ROS applies sections in the order that their names first appear, so this name is one
        # that params_file will not have. JSON keeps a serial's leading zeros.
        overrides = Path(_SCRATCH.name, f"{name}.yaml")
        overrides.write_text(json.dumps({"/**/*": {"ros__parameters": given}}, ensure_ascii=False))
        files = [
            str(Path(typed["params_file"]).expanduser().resolve(strict=True)),
            *([str(overrides)] if given else []),
        ]
        nodes.append(
            Node(
                package="gostop",
                executable=executable,
                name=name,
                namespace=_NAMESPACE,
                ros_arguments=[word for file in files for word in ("--params-file", file)],
                output="screen",
                on_exit=Shutdown(),
            )
        )
    return nodes


def generate_launch_description() -> LaunchDescription:
    """Every parameter of either node is a launch argument."""
    rqt = {"namespace": _NAMESPACE, "condition": IfCondition(LaunchConfiguration("rqt"))}
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "namespace", default_value="", description="Namespace of the nodes."
            ),
            DeclareLaunchArgument(
                "params_file",
                default_value=PathJoinSubstitution([_CONFIG, "gostop.yaml"]),
                description="Parameters of both nodes. Launch arguments take precedence.",
            ),
            DeclareLaunchArgument(
                "rqt", default_value="false", description="Open the overlay and the robot monitor."
            ),
            *(
                DeclareLaunchArgument(
                    key, default_value="", description=f"{p.meaning} Unless set: {p.default!r}."
                )
                for declared in _NODES.values()
                for key, p in declared.items()
            ),
            OpaqueFunction(function=_nodes),
            Node(
                package="rqt_image_view",
                executable="rqt_image_view",
                arguments=[PathJoinSubstitution(["/", _NAMESPACE, "tracker/overlay"])],
                **rqt,
            ),
            Node(package="rqt_robot_monitor", executable="rqt_robot_monitor", **rqt),
            Node(
                package="diagnostic_aggregator",
                executable="aggregator_node",
                parameters=[PathJoinSubstitution([_CONFIG, "diagnostics.yaml"])],
                **rqt,
            ),
        ]
    )
