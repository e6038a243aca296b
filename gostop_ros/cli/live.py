"""`gostop live` and `gostop replay`."""

import ctypes
import importlib.util
import math
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import InputArgument, with_flags
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_new, check_outputs, replacing
from gostop_ros.core.parameters import ros_arguments
from gostop_ros.settings import (
    REPLAY_ARGUMENTS,
    DriverSettings,
    RecorderSettings,
    TrackerNodeSettings,
)

_PR_SET_PDEATHSIG = 1
_SHUTDOWN_S = 5


def missing_ros_modules() -> list[str]:
    """Which of the nodes' ROS packages cannot be imported here."""
    return [
        name
        for name in ("rclpy", "event_camera_msgs", "gostop")
        if not importlib.util.find_spec(name)
    ]


VideoOption = Annotated[
    Path | None, typer.Option(help="Write the overlay to an .mp4 or .avi file.")
]


@with_flags(
    DriverSettings.declared() | TrackerNodeSettings.declared() | RecorderSettings.declared()
)
def live(
    seconds: Annotated[
        float | None,
        typer.Option(help="Stop this long after the first tracks. A shorter recording loops."),
    ] = None,
    video: VideoOption = None,
    **given: Any,
) -> None:
    """Run the driver and tracker nodes without `ros2 launch`, and print live figures."""
    if seconds is not None and not 0 < seconds < math.inf:
        raise GostopError(f"seconds must be above 0, not {seconds:g}")
    check_ros()
    if seconds:
        given.setdefault("loop", True)
    source, record = DriverSettings.picked_from(given).source, given.get("record")
    if record:
        check_new(Path(record).expanduser())
    _check_video(video, source, given)
    _prepare_source(source)
    nodes = {"tracker": TrackerNodeSettings.declared()}
    nodes |= {"driver": DriverSettings.declared()} if source != "none" else {}
    nodes |= {"recorder": RecorderSettings.declared()} if record else {}
    _run(
        {name: {k: given[k] for k in own if k in given} for name, own in nodes.items()},
        seconds,
        video,
    )


@with_flags({name: declared for name, declared in REPLAY_ARGUMENTS.items() if name != "input"})
def replay(recording_path: InputArgument, video: VideoOption = None, **given: Any) -> None:
    """Replay a recording through the tracker node without `ros2 launch`. No packet is lost."""
    check_ros()
    _check_video(video, str(recording_path), given)
    _run({"tracker": given | {"input": str(recording_path)}}, None, video)


def check_ros() -> None:
    """Refuse to go on without ROS."""
    if missing := missing_ros_modules():
        raise GostopError(
            f"ROS 2 is not set up here (no {', '.join(missing)}): source your workspace,"
            " or run `make setup` and `source .venv/bin/activate` in the checkout"
        )


def _check_video(video: Path | None, source: str, given: Mapping[str, Any]) -> None:
    check_outputs([video], [source, given.get("seeds"), given.get("output"), given.get("record")])


def _run(
    parameters: Mapping[str, Mapping[str, Any]], seconds: float | None, video: Path | None
) -> None:
    """Run nodes, by name, until one of them ends."""
    from gostop_ros.drawing.video import Video
    from gostop_ros.nodes.monitor import MonitorNode
    from gostop_ros.nodes.process import start_ros, stop_on_signals

    with ExitStack() as stack:
        overlays = (
            stack.enter_context(Video(stack.enter_context(replacing(video)))) if video else None
        )
        print(
            "Starting the nodes. The first start compiles their kernels, and takes longest.",
            flush=True,
        )
        going = stop_on_signals()
        nodes = [stack.enter_context(node_process(name, own)) for name, own in parameters.items()]
        start_ros()
        monitor = MonitorNode(lambda line: print(line, flush=True), overlays)
        stack.callback(monitor.context.shutdown)
        monitor.watch(lambda: going() and all(node.poll() is None for node in nodes), seconds)
        if any(node.returncode for node in nodes):
            raise typer.Exit(1)  # the node has said why
    if video:
        print(f"wrote {video}")


def _prepare_source(source: str) -> None:
    """Refuse a bad recording, and render the simulator's, before any node is started."""
    from gostop_ros.simulation.recordings import stand_in_recording
    from gostop_ros.streams.inputs import open_recording

    if source == "sim":
        stand_in_recording()
    elif source not in ("camera", "none"):
        open_recording(source)


@contextmanager
def node_process(name: str, own: Mapping[str, Any]) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a node, with its parameters, for the length of a block."""
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        [sys.executable, "-m", "gostop_ros.nodes.process", name, "--ros-args", *ros_arguments(own)],
        start_new_session=True,  # Ctrl-C comes to us, and we pass it on
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # noqa: PLW1509 - no orphans if we are killed
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SHUTDOWN_S)
        except subprocess.TimeoutExpired:
            process.kill()
