"""What the launch files share. Every parameter of a node is a launch argument."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from gostop_ros.core.parameters import Parameter, Value
from launch import LaunchContext, LaunchDescription

_CONFIG = PathJoinSubstitution([FindPackageShare("gostop"), "config"])
_NAMESPACE = LaunchConfiguration("namespace")
_SCRATCH = tempfile.TemporaryDirectory(prefix="gostop-launch-")

Declared = Mapping[str, Parameter]


def gostop_node(
    context: LaunchContext,
    executable: str,
    name: str,
    declared: Declared,
    unless_given: Mapping[str, Value] | None = None,
) -> Any:
    """Only the arguments that were given are passed on, so that the rest come from params_file."""
    typed = context.launch_configurations
    given = {key: p.parsed(key, typed[key]) for key, p in declared.items() if typed[key]}
    given = {**(unless_given or {}), **given}
    files = [Path(typed["params_file"]).expanduser().resolve(strict=True)]
    if given:
        # ROS applies sections in the order that their names first appear, so this name is one
        # that params_file will not have. JSON keeps a serial's leading zeros.
        files.append(Path(tempfile.mkdtemp(dir=_SCRATCH.name), f"{name}.yaml"))
        files[-1].write_text(json.dumps({"/**/*": {"ros__parameters": given}}, ensure_ascii=False))
    return Node(
        package="gostop",
        executable=executable,
        name=name,
        namespace=_NAMESPACE,
        ros_arguments=[word for file in files for word in ("--params-file", str(file))],
        output="screen",
        on_exit=Shutdown(),
    )


def description(
    declared: Declared, nodes: Callable[[LaunchContext], list[Any]]
) -> LaunchDescription:
    """The arguments, the nodes, and the viewers that `rqt:=true` adds."""
    rqt = {"namespace": _NAMESPACE, "condition": IfCondition(LaunchConfiguration("rqt"))}
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "namespace", default_value="", description="Namespace of the nodes."
            ),
            DeclareLaunchArgument(
                "params_file",
                default_value=PathJoinSubstitution([_CONFIG, "gostop.yaml"]),
                description="Parameters of the nodes. Launch arguments take precedence.",
            ),
            DeclareLaunchArgument(
                "rqt", default_value="false", description="Open the overlay and the robot monitor."
            ),
            *(
                DeclareLaunchArgument(
                    key, default_value="", description=f"{p.meaning} Unless set: {p.default!r}."
                )
                for key, p in declared.items()
            ),
            OpaqueFunction(function=nodes),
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
