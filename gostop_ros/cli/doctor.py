"""`gostop doctor`."""

from typing import Any

import typer

from gostop_ros.cli.common import with_flags
from gostop_ros.cli.live import missing_ros_modules
from gostop_ros.settings import DriverSettings

_NOT_THE_CAMERAS = ("source", "loop", "frame_id", "imu_frame_id")


@with_flags({k: v for k, v in DriverSettings.declared().items() if k not in _NOT_THE_CAMERAS})
def doctor(**given: Any) -> None:
    """Check the tracker, ROS, the udev rule, the GPU and the camera. Exit 1 if a check fails."""
    from gostop_ros.cli import checks
    from gostop_ros.driver.davis import UsbBus

    failed = False
    for finding in checks.check_all(DriverSettings(**given), UsbBus(), missing_ros_modules()):
        print(f"{finding.verdict:5}{finding.subject}: {finding.detail}", flush=True)
        failed |= finding.verdict == checks.FAIL
    raise typer.Exit(int(failed))
