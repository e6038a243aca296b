"""The checks of `gostop doctor`."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.records import Array, EventBatch, Frame
from gostop_ros.driver.davis import (
    INSTALL_UDEV_RULE,
    USB_VENDOR,
    Camera,
    CameraUnavailableError,
    UsbBus,
)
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

OK, NOTE, FAIL = "ok", "note", "FAIL"
_STREAM_S = 2.0
_READ_BACK_TOLERANCE = 0.15  # the camera rounds durations to its own clocks' steps


class Finding(NamedTuple):
    """One line of the report."""

    verdict: str
    subject: str
    detail: str


def check_all(
    settings: DriverSettings, bus: UsbBus, missing_ros_modules: list[str]
) -> Iterator[Finding]:
    """Run every check."""
    yield _check_tracking()
    if missing_ros_modules:
        detail = f"no {', '.join(missing_ros_modules)}; only the offline commands will work"
        yield Finding(NOTE, "ROS 2", detail)
    else:
        yield Finding(
            OK,
            "ROS 2",
            f"{os.environ.get('ROS_DISTRO', 'rclpy from PyPI')}, with both message packages",
        )
    folders = (Path(root, "udev/rules.d") for root in ("/etc", "/usr/lib", "/lib"))
    rules = [
        rule
        for folder in folders
        for rule in folder.glob("*.rules")
        if os.access(rule, os.R_OK) and USB_VENDOR.encode() in rule.read_bytes()
    ]
    yield (
        Finding(OK, "udev rule", str(rules[0]))
        if rules
        else Finding(NOTE, "udev rule", f"not installed. Run `{INSTALL_UDEV_RULE}`")
    )
    for device in GPU_DEVICES:
        try:
            found = f"{open_back_end(device).description}; `gostop bench gpu` checks it"
            yield Finding(OK, f"device {device}", found)
        except BackEndError as reason:
            yield Finding(NOTE, f"device {device}", str(reason))
    yield from check_camera(settings, bus)


def _check_tracking() -> Finding:
    scene = Scene("handheld", 0, 0.5, (160, 120))
    (events, (frame, *_)), rows = render_all(scene), list[Array]()
    truth = true_tracks(scene, frame, 8).rows()
    engine = Engine(scene.size, on_rows=rows.append)
    for track_id, t_us, x, y in truth[truth["t_us"] == frame.t_us].tolist():
        engine.add_point(x, y, t_us, track_id)
    engine.add_frame(frame)
    engine.add_events(EventBatch(events, (scene.steps - 1) * STEP_US))
    error_px = score(as_table(truth), as_table(*rows)).median_error_px or float("inf")
    detail = f"align and {engine.gate_description}; {error_px:.2f} px on a simulated clip"
    return Finding(OK if error_px < 1 else FAIL, "tracking", detail)


def check_camera(settings: DriverSettings, bus: UsbBus) -> Iterator[Finding]:
    """Open the camera, read each setting back, and stream briefly."""
    try:
        camera = Camera(settings, bus)
        details = ", ".join(f"{name} {value}" for name, value in camera.details.items())
        yield Finding(OK, "camera", f"{camera.name}, {details}")
        for name, (wanted, found) in camera.read_back(settings).items():
            near = (
                isinstance(wanted, timedelta)
                and abs(found - wanted) <= _READ_BACK_TOLERANCE * wanted
            )
            yield Finding(
                OK if near or found == wanted else FAIL,
                name,
                f"set {_shown(wanted)}, read {_shown(found)}",
            )
        yield from _check_streams(camera, settings)
        path = Path(settings.calibration or saved_path(camera.name)).expanduser()
        if settings.calibration or path.exists():
            read_calibration(path, camera.size, [camera.name])
            yield Finding(OK, "calibration", str(path))
        else:
            yield Finding(NOTE, "calibration", f"none at {path}; tracks will be in pixels only")
    except CameraUnavailableError as error:
        optional = error.cause == "absent" and not settings.serial
        yield Finding(NOTE if optional else FAIL, "camera", str(error).removeprefix("camera "))
    except (GostopError, OSError) as error:
        yield Finding(FAIL, "camera", one_line(error))


def _shown(value: object) -> str:
    return f"{value.total_seconds() * 1000:g} ms" if isinstance(value, timedelta) else str(value)


def _check_streams(camera: Camera, settings: DriverSettings) -> Iterator[Finding]:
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
    for kind in ("events", "IMU samples", *(["frames"] if settings.frame_rate_hz else [])):
        yield Finding(
            OK if counts[kind] else FAIL, kind, f"{counts[kind] / _STREAM_S:.0f} a second"
        )
