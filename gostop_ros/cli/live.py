"""`gostop live`."""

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

from gostop_ros.cli.common import with_flags
from gostop_ros.errors import GostopError
from gostop_ros.outputs import replacing
from gostop_ros.parameters import Settings, ros_arguments
from gostop_ros.settings import DriverSettings, TrackerNodeSettings

_PR_SET_PDEATHSIG = 1
_SHUTDOWN_S = 5


def missing_ros_modules() -> list[str]:
    """Which of the nodes' ROS packages cannot be imported here."""
    return [
        name
        for name in ("rclpy", "event_camera_msgs", "gostop")
        if not importlib.util.find_spec(name)
    ]


@with_flags(DriverSettings.declared() | TrackerNodeSettings.declared())
def live(
    seconds: Annotated[
        float | None,
        typer.Option(help="Stop this long after the first tracks. A shorter recording loops."),
    ] = None,
    video: Annotated[
        Path | None, typer.Option(help="Write the overlay to an .mp4 or .avi file.")
    ] = None,
    **given: Any,
) -> None:
    """Run the driver and tracker nodes without `ros2 launch`, and print live figures."""
    if seconds is not None and not 0 < seconds < math.inf:
        raise GostopError(f"seconds must be above 0, not {seconds:g}")
    if missing := missing_ros_modules():
        raise GostopError(
            f"ROS 2 is not set up here (no {', '.join(missing)}): source your workspace,"
            " or run `make setup` and `source .venv/bin/activate` in the checkout"
        )
    if seconds:
        given.setdefault("loop", True)
    _prepare_source(DriverSettings.picked_from(given).source)

    from gostop_ros.nodes.monitor import MonitorNode
    from gostop_ros.nodes.process import start_ros, stop_on_signals
    from gostop_ros.tracking.overlay import Video

    with ExitStack() as stack:
        overlays = (
            stack.enter_context(Video(stack.enter_context(replacing(video)))) if video else None
        )
        print(
            "Starting the nodes. The first start compiles their kernels, and takes longest.",
            flush=True,
        )
        going = stop_on_signals()
        nodes = [
            stack.enter_context(_node("driver", DriverSettings, given)),
            stack.enter_context(_node("tracker", TrackerNodeSettings, given)),
        ]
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
        stand_in_recording(lambda text: print(text, flush=True))
    elif source != "camera":
        open_recording(source)


@contextmanager
def _node(
    name: str, settings: type[Settings], given: Mapping[str, Any]
) -> Iterator["subprocess.Popen[bytes]"]:
    own = {key: value for key, value in given.items() if key in settings.declared()}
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
