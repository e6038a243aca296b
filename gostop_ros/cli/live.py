"""`gostop live` and `gostop replay`, which run the ROS nodes without `ros2 launch`."""

import importlib.util
import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import InputArgument, with_flags
from gostop_ros.cli.flags.video import VideoOption
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_new, check_outputs, replacing
from gostop_ros.core.parameters import Settings
from gostop_ros.settings import (
    REPLAY_ARGUMENTS,
    DriverSettings,
    RecorderSettings,
    TrackerNodeSettings,
)

_ROS_MODULES = ("rclpy", "event_camera_msgs", "gostop")

_LIVE_FLAGS = (
    DriverSettings.declared() | TrackerNodeSettings.declared() | RecorderSettings.declared()
)
_REPLAY_FLAGS = {name: parameter for name, parameter in REPLAY_ARGUMENTS.items() if name != "input"}


@with_flags(_LIVE_FLAGS)
def live(
    seconds: Annotated[
        float | None,
        typer.Option(
            help="Stop this long after the first tracks arrive. A shorter recording is looped."
        ),
    ] = None,
    video: VideoOption = None,
    **given: Any,
) -> None:
    """Run the driver and tracker nodes without ros2 launch.

    The tracker's diagnostics are printed once a second.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise GostopError(f"seconds must be above 0, not {seconds:g}")
    check_ros()
    if seconds:
        given.setdefault("loop", True)
    source = DriverSettings.picked_from(given).source
    record = given.get("record")
    if record:
        check_new(Path(record).expanduser())
    check_outputs([video], [source, record])
    _prepare_source(source)

    parameters = {"tracker": _parameters_of(TrackerNodeSettings, given)}
    if source != "none":
        listeners = {"wait_for": "tracker,recorder" if record else "tracker"}
        parameters["driver"] = listeners | _parameters_of(DriverSettings, given)
    if record:
        parameters["recorder"] = _parameters_of(RecorderSettings, given)
    _run_nodes(parameters, seconds, video)


@with_flags(_REPLAY_FLAGS)
def replay(recording_path: InputArgument, video: VideoOption = None, **given: Any) -> None:
    """Replay a recording through the tracker node.

    It does not need ros2 launch. The node reads the file itself, so no packet is lost.
    """
    check_ros()
    check_outputs([video], [recording_path, given.get("seeds"), given.get("output")])
    _run_nodes({"tracker": given | {"input": str(recording_path)}}, None, video)


def missing_ros_modules() -> list[str]:
    """Return the ROS packages that the nodes need and that cannot be imported here."""
    return [name for name in _ROS_MODULES if not importlib.util.find_spec(name)]


def check_ros() -> None:
    """Raise `GostopError` unless the nodes' ROS packages can be imported."""
    missing = missing_ros_modules()
    if missing:
        raise GostopError(
            f"ROS 2 is not set up here (no {', '.join(missing)}): source your workspace,"
            " or run `make setup` and `source .venv/bin/activate` in the checkout"
        )


def _parameters_of(settings: type[Settings], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the given flags that belong to one node."""
    return {name: given[name] for name in settings.declared() if name in given}


def _prepare_source(source: str) -> None:
    """Refuse a bad recording, or render the simulator's, before any node is started."""
    from gostop_ros.simulation.sim_source import sim_source_recording
    from gostop_ros.streams.inputs import open_recording

    if source == "sim":
        sim_source_recording()
    elif source not in ("camera", "none"):
        open_recording(source)


def _run_nodes(
    parameters: Mapping[str, Mapping[str, Any]], seconds: float | None, video_path: Path | None
) -> None:
    """Run nodes until one of them ends, a signal arrives or the time is up.

    Args:
        parameters: The parameters of each node to run, by the node's name.
        seconds: How long to run after the first tracks, or None for no limit.
        video_path: Where to record the tracker's overlay, if anywhere.
    """
    from gostop_ros.drawing.video import Video
    from gostop_ros.nodes.console import ConsoleNode
    from gostop_ros.nodes.process import node_process, running_ros, stop_on_signals

    with ExitStack() as stack:
        video = None
        if video_path:
            scratch = stack.enter_context(replacing(video_path))
            video = stack.enter_context(Video(scratch))
        not_interrupted = stop_on_signals()
        nodes = [stack.enter_context(node_process(name, parameters[name])) for name in parameters]

        def keep_running() -> bool:
            return not_interrupted() and all(node.poll() is None for node in nodes)

        stack.enter_context(running_ros())
        monitor = ConsoleNode(lambda line: print(line, flush=True), video)
        monitor.watch(keep_running, seconds)
        if any(node.returncode for node in nodes):
            raise typer.Exit(1)  # the node has already printed its error
    if video_path:
        print(f"wrote {video_path}")
