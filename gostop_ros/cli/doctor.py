"""`gostop doctor`."""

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


@with_flags(_CAMERA_FLAGS)
def doctor(**given: Any) -> None:
    """Check the tracker, ROS, the udev rule, the GPU and the camera.

    The exit status is 1 if a check fails.
    """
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
