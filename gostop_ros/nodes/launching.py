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
_VIEWER_PACKAGES = {
    "rqt": ("rqt_image_view", "rqt_robot_monitor", "diagnostic_aggregator"),
    "rviz": ("rviz2",),
}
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
    """Return a launch description: the arguments, the nodes, and any viewers."""
    # In one function, so that whatever can be refused is refused before any process starts.
    processes = OpaqueFunction(
        function=lambda context: nodes(context) + _rqt(context) + _rviz(context)
    )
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
        DeclareLaunchArgument(
            "rviz", default_value="false", description="Open the overlay and the objects in RViz."
        ),
    ]
    for key, parameter in declared.items():
        text = f"{parameter.meaning} Unless set: {parameter.default!r}."
        arguments.append(DeclareLaunchArgument(key, default_value="", description=text))
    return arguments


def _is_wanted(context: LaunchContext, viewer: str) -> bool:
    """Return whether a viewer's argument is true. Refuse one that is not installed."""
    if not IfCondition(LaunchConfiguration(viewer)).evaluate(context):
        return False
    installed = get_packages_with_prefixes()
    missing = [name for name in _VIEWER_PACKAGES[viewer] if name not in installed]
    if missing:
        raise GostopError(f"{viewer}:=true needs {', '.join(missing)}: install it with rosdep")
    return True


def _rviz(context: LaunchContext) -> list[Any]:
    if not _is_wanted(context, "rviz"):
        return []
    typed = context.launch_configurations
    arguments = ["--display-config", PathJoinSubstitution([_CONFIG, "gostop.rviz"])]
    if typed.get("frame_id"):
        arguments += ["--fixed-frame", typed["frame_id"]]
    return [Node(package="rviz2", executable="rviz2", arguments=arguments, namespace=_NAMESPACE)]


def _rqt(context: LaunchContext) -> list[Any]:
    if not _is_wanted(context, "rqt"):
        return []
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
