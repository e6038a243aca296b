"""A camera's intrinsics, and the files that hold them."""

import logging
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import Array
from gostop_ros.streams.calibration.formats import MATRICES, read_cameras

logger = logging.getLogger(__name__)


_COEFFICIENT_COUNTS = {"plumb_bob": (0, 4, 5), "rational_polynomial": (8,), "equidistant": (4,)}
_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-4)


@dataclass(frozen=True)
class Calibration:
    """The fields of sensor_msgs/CameraInfo, with matrices flattened by rows."""

    size: tuple[int, int]
    model: str
    k: tuple[float, ...]
    d: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]

    def __post_init__(self) -> None:
        if self.model not in _COEFFICIENT_COUNTS:
            known = ", ".join(_COEFFICIENT_COUNTS)
            raise GostopError(f"the distortion model is {self.model!r}, not one of {known}")
        if len(self.d) not in _COEFFICIENT_COUNTS[self.model]:
            raise GostopError(f"{self.model} cannot have {len(self.d)} coefficients")
        if (len(self.k), len(self.r), len(self.p)) != (9, 9, 12):
            raise GostopError(
                "the camera, rectification and projection matrices need 9, 9 and 12 numbers"
            )
        if (
            not all(map(math.isfinite, self.k + self.d + self.r + self.p))
            or min(self.k[0], self.k[4]) <= 0
        ):
            raise GostopError("a calibration needs finite numbers and focal lengths above 0")

    def check_fits(self, size: tuple[int, int]) -> None:
        """Refuse a calibration that was made for another sensor size."""
        if self.size != size:
            raise GostopError(
                "the calibration is for {} x {} px, but the sensor has {} x {}".format(
                    *self.size, *size
                )
            )

    def normalised(self, xy: Array) -> Array:
        """Undistort raw pixels onto the plane z = 1."""
        if len(xy) == 0:
            return xy
        k, d, points = np.reshape(self.k, (3, 3)), np.array(self.d or (0.0,) * 4), xy[:, None]
        if self.model == "equidistant":
            return np.reshape(cv2.fisheye.undistortPoints(points, k, d), (-1, 2))
        # Not undistortPoints: its five rounds leave pixels of error at a wide lens's corners.
        ideal_px = cv2.undistortImagePoints(points, k, d, None, _CONVERGED).reshape(-1, 2)
        return np.asarray((ideal_px - k[:2, 2]) / k.diagonal()[:2])


def saved_path(camera_name: str) -> Path:
    """Where a camera's calibration is kept: the folder that ROS's other drivers use."""
    ros_home = Path(os.environ.get("ROS_HOME") or Path.home() / ".ros")
    return ros_home / "camera_info" / (re.sub(r"[^\w-]", "_", camera_name) + ".yaml")


def from_camera_info(message: Any) -> Calibration | None:
    """A CameraInfo's calibration, if it has one. ROS 1 names its matrices in capitals."""
    names = "kdrp" if hasattr(message, "k") else "KDRP"
    k, *others = (tuple(map(float, getattr(message, name))) for name in names)
    size, model = (message.width, message.height), message.distortion_model or "plumb_bob"
    return Calibration(size, model, k, *others) if k[0] else None


def split_camera(path: Path) -> tuple[Path, str]:
    """The file and the camera of `FILE#CAMERA`."""
    name, _, camera = path.name.rpartition("#")
    return (path.with_name(name), camera) if name and not path.exists() else (path, "")


def read_calibration(
    path: Path,
    size: tuple[int, int],
    sensor_names: Iterable[str] = (),
) -> Calibration:
    """Read a calibration that must fit a sensor.

    Of several cameras, take the one that `FILE#CAMERA` names; else the one that has the sensor's
    name or namespace; else the first of its size.
    """
    path, wanted = split_camera(path)
    try:
        cameras = read_cameras(path, size)
        listed = ", ".join(names[0] for names, _ in cameras)
        if not (cameras := [(names, f) for names, f in cameras if wanted in ("", *names)]):
            raise GostopError(f"it has no camera {wanted}; it has {listed or 'none'}")
        own = {name.strip("/") for name in sensor_names} - {""}
        cameras = [
            (names, fields)
            for names, fields in cameras
            if own & {*names, *(name.rpartition("/")[0] for name in names)}
        ] or cameras
        (names, fields), *others = [c for c in cameras if c[1]["size"] == size] or cameras[:1]
        calibration = Calibration(**fields)
        calibration.check_fits(size)
    except GostopError as error:
        raise GostopError(f"{path}: {error}") from None
    if others:
        logger.info(
            f"{path} has {listed}: taking {names[0]}. Name another as {path}#{others[0][0][0]}"
        )
    return calibration


def write_calibration(path: Path, camera_name: str, calibration: Calibration) -> None:
    """Write a camera_info YAML file. The one that it replaces is kept, as `.previous`."""
    fields: dict[str, Any] = {
        "image_width": calibration.size[0],
        "image_height": calibration.size[1],
        "camera_name": camera_name,
        "distortion_model": calibration.model,
    }
    for name, (key, rows) in MATRICES.items():
        data = list(getattr(calibration, name))
        fields[key] = {"rows": rows, "cols": len(data) // rows, "data": data}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.with_suffix(".previous").write_bytes(path.read_bytes())
    with replacing(path) as scratch:
        scratch.write_text(yaml.safe_dump(fields, sort_keys=False, default_flow_style=None))
