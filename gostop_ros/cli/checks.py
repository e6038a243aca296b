"""The checks that `gostop doctor` runs."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.records import Array, EventBatch, Frame
from gostop_ros.driver.davis import Camera
from gostop_ros.driver.usb import INSTALL_UDEV_RULE, USB_VENDOR, CameraUnavailableError, UsbBus
from gostop_ros.evaluation.metrics import score
from gostop_ros.inference.back_ends import GPU_DEVICES, open_back_end
from gostop_ros.inference.runner import BackEndError
from gostop_ros.settings import DriverSettings
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import render_all, true_tracks
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.calibration.intrinsics import read_calibration, saved_path
from gostop_ros.streams.track_files import as_table
from gostop_ros.tracking.engine import Engine

OK = "ok"
NOTE = "note"  # something optional is missing
FAIL = "FAIL"

_UDEV_FOLDERS = ("/etc/udev/rules.d", "/usr/lib/udev/rules.d", "/lib/udev/rules.d")
_MAX_TRACKING_ERROR_PX = 1.0
_STREAM_S = 2.0
_READ_BACK_TOLERANCE = 0.15  # the camera rounds durations to the steps of its own clocks


class CheckResult(NamedTuple):
    """One line of the report. `verdict` is `OK`, `NOTE` or `FAIL`."""

    verdict: str
    subject: str
    detail: str


def check_all(
    settings: DriverSettings, bus: UsbBus, missing_ros_modules: list[str]
) -> Iterator[CheckResult]:
    """Run every check, and yield each result as soon as it is known."""
    yield _check_tracking()
    yield _check_ros(missing_ros_modules)
    yield _check_udev_rule()
    for device in GPU_DEVICES:
        yield _check_gpu(device)
    yield from check_camera(settings, bus)


def _check_tracking() -> CheckResult:
    """Track a short simulated clip with the default settings, and score the result."""
    scene = Scene("handheld", 0, 0.5, (160, 120))
    events, frames = render_all(scene)
    first_frame = frames[0]
    truth = true_tracks(scene, first_frame, 8).rows()
    seeds = truth[truth["t_us"] == first_frame.t_us]

    rows: list[Array] = []
    engine = Engine(scene.size, on_rows=rows.append)
    for track_id, t_us, x, y in seeds.tolist():
        engine.add_point(x, y, t_us, track_id)
    engine.add_frame(first_frame)
    engine.add_events(EventBatch(events, (scene.steps - 1) * STEP_US))

    error_px = score(as_table(truth), as_table(*rows)).median_error_px or float("inf")
    detail = f"align and {engine.gate_description}; {error_px:.2f} px on a simulated clip"
    return CheckResult(OK if error_px < _MAX_TRACKING_ERROR_PX else FAIL, "tracking", detail)


def _check_ros(missing_modules: list[str]) -> CheckResult:
    if missing_modules:
        detail = f"no {', '.join(missing_modules)}; only the offline commands will work"
        return CheckResult(NOTE, "ROS 2", detail)
    distribution = os.environ.get("ROS_DISTRO", "rclpy from PyPI")
    return CheckResult(OK, "ROS 2", f"{distribution}, with both message packages")


def _check_udev_rule() -> CheckResult:
    """Look for any udev rule that names the camera's USB vendor."""
    for folder in _UDEV_FOLDERS:
        for rule in Path(folder).glob("*.rules"):
            if os.access(rule, os.R_OK) and USB_VENDOR.encode() in rule.read_bytes():
                return CheckResult(OK, "udev rule", str(rule))
    return CheckResult(NOTE, "udev rule", f"not installed. Run `{INSTALL_UDEV_RULE}`")


def _check_gpu(device: str) -> CheckResult:
    subject = f"device {device}"
    try:
        back_end = open_back_end(device)
    except BackEndError as reason:
        return CheckResult(NOTE, subject, str(reason))
    return CheckResult(OK, subject, f"{back_end.description}; `gostop bench gpu` checks it")


def check_camera(settings: DriverSettings, bus: UsbBus) -> Iterator[CheckResult]:
    """Open the camera, read each setting back, stream briefly, and read its calibration."""
    try:
        camera = Camera(settings, bus)
        details = ", ".join(f"{name} {value}" for name, value in camera.details.items())
        yield CheckResult(OK, "camera", f"{camera.name}, {details}")
        for name, (requested, actual) in camera.read_back(settings).items():
            yield _check_setting(name, requested, actual)
        yield from _check_streams(camera, settings)
        yield _check_calibration(camera, settings)
    except CameraUnavailableError as error:
        # Having no camera is a failure only if the user asked for a particular one.
        optional = error.cause == "absent" and not settings.serial
        yield CheckResult(NOTE if optional else FAIL, "camera", str(error).removeprefix("camera "))
    except (GostopError, OSError) as error:
        yield CheckResult(FAIL, "camera", one_line(error))


def _check_setting(name: str, requested: Any, actual: Any) -> CheckResult:
    """Compare the value that was sent to the camera with the one that it reports."""
    if isinstance(requested, timedelta):
        matches = abs(actual - requested) <= _READ_BACK_TOLERANCE * requested
    else:
        matches = actual == requested
    detail = f"set {_format_setting(requested)}, read {_format_setting(actual)}"
    return CheckResult(OK if matches else FAIL, name, detail)


def _format_setting(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds() * 1000:g} ms"
    return str(value)


def _check_streams(camera: Camera, settings: DriverSettings) -> Iterator[CheckResult]:
    """Read from the camera for a while, and check that each enabled stream delivers."""
    counts: Counter[str] = Counter()
    end_s = time.monotonic() + _STREAM_S
    while time.monotonic() < end_s:
        for item in camera.read():
            if isinstance(item, EventBatch):
                counts["events"] += len(item.events)
            elif isinstance(item, Frame):
                counts["frames"] += 1
            else:
                counts["IMU samples"] += len(item.samples)
        time.sleep(0.002)
    streams = ["events", "IMU samples"]
    if settings.frame_rate_hz * _STREAM_S >= 2:  # at a lower rate, none need have come
        streams.append("frames")
    for stream in streams:
        rate_hz = counts[stream] / _STREAM_S
        yield CheckResult(OK if rate_hz else FAIL, stream, f"{rate_hz:.0f} a second")


def _check_calibration(camera: Camera, settings: DriverSettings) -> CheckResult:
    """Read the calibration that the driver would use. A bad file raises."""
    path = Path(settings.calibration or saved_path(camera.name)).expanduser()
    if not settings.calibration and not path.exists():
        return CheckResult(NOTE, "calibration", f"none at {path}; tracks will be in pixels only")
    read_calibration(path, camera.size, [camera.name])
    return CheckResult(OK, "calibration", str(path))
