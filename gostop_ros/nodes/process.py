"""Run a node as a process: `python -m gostop_ros.nodes.process NODE [ROS arguments]`."""

import ctypes
import gc
import os
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.parameters import ros_arguments

_NODES = {
    "driver": "driver.node:DriverNode",
    "tracker": "tracker.node:TrackerNode",
    "recorder": "recorder:RecorderNode",
    "servo": "servo.node:ServoNode",
    "sim_arm": "sim.arm:SimArmNode",
}
# A closed terminal must stop an arm too, unless nohup says otherwise.
_HANG_UP = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_HANG_UP)
_PR_SET_PDEATHSIG = 1  # from <linux/prctl.h>
_SHUTDOWN_TIMEOUT_S = 15  # a recorder may have seconds of messages to write to a slow disk
_FAST_DDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")
_FAST_DDS_2_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"
_FAST_DDS_3_PROFILE = "FASTDDS_DEFAULT_PROFILES_FILE"
_STARTER_PID = "GOSTOP_STARTER_PID"


def starter_environment() -> dict[str, str]:
    """Return the variables that make a node end when this process does, however it ends."""
    return {_STARTER_PID: str(os.getpid())}


def _end_with_starter() -> None:
    """Have Linux terminate this node when its launch or command is gone, so it is no orphan."""
    starter_pid = os.environ.pop(_STARTER_PID, None)
    if starter_pid:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        # It may have gone already. It need not be the parent: a launch prefix can lie between.
        if not Path("/proc", starter_pid).exists():
            sys.exit()


@contextmanager
def node_process(name: str, parameters: Mapping[str, Any]) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a node in a child process, and stop it when the block ends."""
    command = [sys.executable, "-m", "gostop_ros.nodes.process", name]
    command += ["--ros-args", *ros_arguments(parameters)]
    process = subprocess.Popen(
        command,
        start_new_session=True,  # Ctrl-C reaches only this process, which then stops the node
        env=os.environ | starter_environment(),
    )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SHUTDOWN_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def stop_on_signals() -> Callable[[], bool]:
    """Catch the stop signals, and return a function that is true until one has come.

    A signal may come twice, from the terminal and from the launch, so the second does no more.
    """
    caught: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: caught.append(number))
    return lambda: not caught


def use_quick_discovery() -> None:
    """Use a DDS profile that finds peers and repairs losses at once, unless the user has one."""
    if _FAST_DDS_2_PROFILE in os.environ or _FAST_DDS_3_PROFILE in os.environ:
        return
    folder = Path(__file__).parent
    if os.environ.get("ROS_DISTRO", "jazzy") in _FAST_DDS_2_DISTRIBUTIONS:
        os.environ[_FAST_DDS_2_PROFILE] = str(folder / "quick_discovery.xml")
    else:
        os.environ[_FAST_DDS_3_PROFILE] = str(folder / "quick_discovery_3.xml")


@contextmanager
def running_ros() -> Iterator[None]:
    """Run rclpy for a block, without its signal handlers, which would end it in a callback."""
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    use_quick_discovery()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield
    finally:
        rclpy.shutdown()


def run(make_node: Callable[[], Any]) -> None:
    """Make a node and run it until a signal comes. A user's mistake is shown as one line."""
    with running_ros():
        try:
            node = make_node()
            gc.freeze()  # a full collection of the libraries' objects would stall the node
            node.run(stop_on_signals())
            node.destroy_node()
        except (GostopError, OSError) as error:
            sys.exit(f"error: {one_line(error)}")
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)


def main(name: str) -> None:
    """Run the node that an executable's name stands for."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from a Ctrl-C while it loads
    _end_with_starter()
    # The engine's per-track arrays are sized for the most tracks, and are mostly untouched. Huge
    # pages would commit them whole, and stall the node at each new epoch.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    import cv2

    cv2.setNumThreads(1)  # its thread pool would spin on the cores that the other node needs
    run(pkgutil.resolve_name(f"gostop_ros.nodes.{_NODES[name]}"))


if __name__ == "__main__":
    main(sys.argv[1])
