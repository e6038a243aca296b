"""`gostop doctor`."""

import platform
from pathlib import Path
from typing import Any

import typer

from gostop_ros.cli.common import hide_engine_logs, with_flags
from gostop_ros.cli.live import missing_ros_modules
from gostop_ros.settings import DriverSettings

_CAMERA_FLAGS = {
    name: parameter
    for name, parameter in DriverSettings.declared().items()
    if name not in ("source", "loop", "frame_id", "imu_frame_id")
}


def _note_offline_cores() -> None:
    """Explain in advance the abort that some Jetson power modes cause in ONNX Runtime."""
    if platform.machine() != "aarch64":
        return
    online = Path("/sys/devices/system/cpu/online").read_text().strip()
    if "," in online:  # the cores' numbers have a hole, and ONNX Runtime indexes by them
        print(
            f"note cores: only {online} are online. If this command aborts, turn all of them on"
            " with nvpmodel: see docs/install.md",
            flush=True,
        )


@with_flags(_CAMERA_FLAGS)
def doctor(**given: Any) -> None:
    """Check the tracker, ROS, the udev rule, the GPU and the camera.

    The exit status is 1 if a check fails.
    """
    _note_offline_cores()  # before the import that they can abort
    from gostop_ros.cli import checks
    from gostop_ros.driver.usb import UsbBus

    hide_engine_logs()
    failed = False
    for result in checks.check_all(DriverSettings(**given), UsbBus(), missing_ros_modules()):
        print(f"{result.verdict:5}{result.subject}: {result.detail}", flush=True)
        if result.verdict == checks.FAIL:
            failed = True
    if failed:
        raise typer.Exit(1)
