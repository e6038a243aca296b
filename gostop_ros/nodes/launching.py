"""What the launch files share. Every parameter of a node is a launch argument."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ament_index_python import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from gostop_ros.core.errors import GostopError
from gostop_ros.core.parameters import Parameter, Value
from gostop_ros.nodes.process import starter_environment
from launch import LaunchContext, LaunchDescription

_CONFIG = PathJoinSubstitution([FindPackageShare("gostop"), "config"])
_NAMESPACE = LaunchConfiguration("namespace")
_VIEWER_PACKAGES = ("rqt_image_view", "rqt_robot_monitor", "diagnostic_aggregator")
_SCRATCH = tempfile.TemporaryDirectory(prefix="gostop-launch-")

Declared = Mapping[str, Parameter]


def gostop_node(
    context: LaunchContext,
    executable: str,
    name: str,
    declared: Declared,
    unless_given: Mapping[str, Value] | None = None,
) -> Any:
    """Return the launch action for one of our nodes. The launch ends when the node does.

    Args:
        context: Holds the launch arguments. Only those that the user gave are passed on, so that
            the other parameters come from `params_file`.
        executable: The program to run.
        name: The node's name.
        declared: The node's parameters.
        unless_given: Values that override `params_file`, but not a launch argument.
    """
    arguments = context.launch_configurations
    given = dict(unless_given or {})
    for key, parameter in declared.items():
        if arguments[key]:
            given[key] = parameter.parsed(key, arguments[key])

    params_file = Path(arguments["params_file"]).expanduser().resolve(strict=True)
    ros_arguments = ["--params-file", str(params_file)]
    if given:
        # ROS applies sections in the order that their names first appear, so this name is one
        # that params_file will not have. JSON keeps a serial's leading zeros.
        sections = {"/**/*": {"ros__parameters": given}}
        overrides_file = Path(tempfile.mkdtemp(dir=_SCRATCH.name), f"{name}.yaml")
        overrides_file.write_text(json.dumps(sections, ensure_ascii=False))
        ros_arguments += ["--params-file", str(overrides_file)]
    return Node(
        package="gostop",
        executable=executable,
        name=name,
        namespace=_NAMESPACE,
        ros_arguments=ros_arguments,
        additional_env=starter_environment(),
        output="screen",
        on_exit=Shutdown(),
    )


def description(
    declared: Declared, nodes: Callable[[LaunchContext], list[Any]]
) -> LaunchDescription:
    """Return a launch description: the arguments, the nodes, and the viewers of `rqt:=true`."""
    # In one function, so that whatever can be refused is refused before any process starts.
    processes = OpaqueFunction(function=lambda context: nodes(context) + _viewers(context))
    return LaunchDescription([*_arguments(declared), processes])


def _arguments(declared: Declared) -> list[Any]:
    arguments = [
        DeclareLaunchArgument("namespace", default_value="", description="Namespace of the nodes."),
        DeclareLaunchArgument(
            "params_file",
            default_value=PathJoinSubstitution([_CONFIG, "gostop.yaml"]),
            description="Parameters of the nodes. Launch arguments take precedence.",
        ),
        DeclareLaunchArgument(
            "rqt", default_value="false", description="Open the overlay and the robot monitor."
        ),
    ]
    for key, parameter in declared.items():
        text = f"{parameter.meaning} Unless set: {parameter.default!r}."
        arguments.append(DeclareLaunchArgument(key, default_value="", description=text))
    return arguments


def _viewers(context: LaunchContext) -> list[Any]:
    if not IfCondition(LaunchConfiguration("rqt")).evaluate(context):
        return []
    missing = [name for name in _VIEWER_PACKAGES if name not in get_packages_with_prefixes()]
    if missing:
        raise GostopError(f"rqt:=true needs {', '.join(missing)}: install them with rosdep")
    return [
        Node(
            package="rqt_image_view",
            executable="rqt_image_view",
            arguments=[PathJoinSubstitution(["/", _NAMESPACE, "tracker/overlay"])],
            namespace=_NAMESPACE,
        ),
        Node(package="rqt_robot_monitor", executable="rqt_robot_monitor", namespace=_NAMESPACE),
        Node(
            package="diagnostic_aggregator",
            executable="aggregator_node",
            parameters=[PathJoinSubstitution([_CONFIG, "diagnostics.yaml"])],
            namespace=_NAMESPACE,
        ),
    ]
