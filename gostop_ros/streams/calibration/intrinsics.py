"""A camera's intrinsic calibration: using it, reading it and saving it."""

import functools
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
from gostop_ros.streams.calibration.formats import MATRICES, CameraEntry, read_cameras

logger = logging.getLogger(__name__)

_COEFFICIENT_COUNTS = {"plumb_bob": (0, 4, 5), "rational_polynomial": (8,), "equidistant": (4,)}
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-4)
_PLACEHOLDER_REASON = (
    "the calibration is the one that dv-ros2 makes up for an uncalibrated camera: a focal length"
    " equal to the width, the exact centre, and no distortion. Calibrate the camera"
)


@dataclass(frozen=True)
class Calibration:
    """The fields of sensor_msgs/CameraInfo, with each matrix flattened by rows.

    Attributes:
        size: The image's width and height in pixels.
        model: The distortion model's name in ROS.
        k: The 3 x 3 camera matrix.
        d: The distortion coefficients.
        r: The 3 x 3 rectification matrix.
        p: The 3 x 4 projection matrix.
    """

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
        all_finite = all(map(math.isfinite, self.k + self.d + self.r + self.p))
        fx = self.k[0]
        fy = self.k[4]
        if not all_finite or fx <= 0 or fy <= 0:
            raise GostopError("a calibration needs finite numbers and focal lengths above 0")

    @property
    def is_placeholder(self) -> bool:
        """Whether this is what dv-ros2 publishes and saves for a camera with no calibration."""
        width, height = self.size
        made_up_k = (width, 0, width / 2, 0, width, height / 2, 0, 0, 1)
        return self.k == made_up_k and not any(self.d)

    def check_fits(self, size: tuple[int, int]) -> None:
        """Raise `GostopError` if the calibration was made for another sensor size."""
        if self.size != size:
            raise GostopError(
                f"the calibration is for {self.size[0]} x {self.size[1]} px,"
                f" but the sensor has {size[0]} x {size[1]}"
            )

    def normalised(self, xy: Array) -> Array:
        """Convert (N, 2) raw pixels to (N, 2) normalised image coordinates, on the plane z = 1.

        With (u, v) the undistorted pixel, the result is ((u - cx) / fx, (v - cy) / fy).
        """
        if len(xy) == 0:
            return xy
        k = np.reshape(self.k, (3, 3))
        d = np.array(self.d) if self.d else np.zeros(4)
        points = xy[:, None]
        if self.model == "equidistant":
            return np.reshape(cv2.fisheye.undistortPoints(points, k, d), (-1, 2))
        # Not undistortPoints: its five iterations leave pixels of error at a wide lens's corners.
        undistorted = cv2.undistortImagePoints(points, k, d, None, _UNDISTORT_CRITERIA)
        principal_point = k[:2, 2]
        focal_lengths = k.diagonal()[:2]
        return np.asarray((undistorted.reshape(-1, 2) - principal_point) / focal_lengths)


def saved_path(camera_name: str) -> Path:
    """Return where a camera's calibration is saved, in the folder that other ROS drivers use."""
    ros_home = Path(os.environ.get("ROS_HOME") or Path.home() / ".ros")
    safe_name = re.sub(r"[^\w-]", "_", camera_name)
    return ros_home / "camera_info" / f"{safe_name}.yaml"


def from_camera_info(message: Any) -> Calibration | None:
    """Return a CameraInfo message's calibration, or None if the camera is not calibrated."""
    field_names = "kdrp" if hasattr(message, "k") else "KDRP"  # ROS 1 uses capitals
    k, d, r, p = (tuple(map(float, getattr(message, name))) for name in field_names)
    if k[0] == 0:
        return None
    model = message.distortion_model or "plumb_bob"
    calibration = Calibration((message.width, message.height), model, k, d, r, p)
    if calibration.is_placeholder:
        _warn_of_placeholder()
        return None
    return calibration


@functools.cache  # once, because camera_info comes with every frame
def _warn_of_placeholder() -> None:
    logger.warning(f"camera_info is ignored, because {_PLACEHOLDER_REASON}")


def split_camera(path: Path) -> tuple[Path, str]:
    """Split `FILE#CAMERA` into the file and the camera's name, which is empty if not given."""
    file_name, _, camera = path.name.rpartition("#")
    if file_name and not path.exists():
        return path.with_name(file_name), camera
    return path, ""


def read_calibration(
    path: Path, size: tuple[int, int], sensor_names: Iterable[str] = ()
) -> Calibration:
    """Read a sensor's calibration from a file.

    If the file has several cameras, take the one that `FILE#CAMERA` names; or else the one that has
    the sensor's name or namespace; or else the first that has the sensor's size.

    Args:
        path: `FILE` or `FILE#CAMERA`.
        size: The sensor's width and height.
        sensor_names: Names and topics by which the sensor is known.

    Raises:
        GostopError: The file is malformed, or has no real calibration of the sensor's size.
    """
    path, wanted = split_camera(path)
    try:
        cameras = read_cameras(path, size)
        chosen, *alternatives = _best_matches(cameras, wanted, size, sensor_names)
        calibration = Calibration(**chosen.fields)
        calibration.check_fits(size)
        if calibration.is_placeholder:
            raise GostopError(_PLACEHOLDER_REASON)
    except GostopError as error:
        raise GostopError(f"{path}: {error}") from None
    if alternatives:
        logger.info(
            f"{path} has {_list_keys(cameras)}: taking {chosen.names[0]}."
            f" Name another as {path}#{alternatives[0].names[0]}"
        )
    return calibration


def _best_matches(
    cameras: list[CameraEntry], wanted: str, size: tuple[int, int], sensor_names: Iterable[str]
) -> list[CameraEntry]:
    """Return the cameras that match the sensor equally well. There is at least one."""
    matches = [camera for camera in cameras if not wanted or wanted in camera.names]
    if not matches:
        raise GostopError(f"it has no camera {wanted}; it has {_list_keys(cameras) or 'none'}")

    known_as = {name.strip("/") for name in sensor_names} - {""}
    same_name = []
    for camera in matches:
        namespaces = [name.rpartition("/")[0] for name in camera.names]
        if known_as.intersection([*camera.names, *namespaces]):
            same_name.append(camera)
    matches = same_name or matches

    same_size = [camera for camera in matches if camera.fields["size"] == size]
    return same_size or matches[:1]


def _list_keys(cameras: list[CameraEntry]) -> str:
    return ", ".join(camera.names[0] for camera in cameras)


def write_calibration(path: Path, camera_name: str, calibration: Calibration) -> None:
    """Write a camera_info YAML file. A file that it replaces is kept as `.previous`."""
    document: dict[str, Any] = {
        "image_width": calibration.size[0],
        "image_height": calibration.size[1],
        "camera_name": camera_name,
        "distortion_model": calibration.model,
    }
    for name, (key, rows) in MATRICES.items():
        data = list(getattr(calibration, name))
        document[key] = {"rows": rows, "cols": len(data) // rows, "data": data}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.with_suffix(".previous").write_bytes(path.read_bytes())
    with replacing(path) as scratch:
        scratch.write_text(yaml.safe_dump(document, sort_keys=False, default_flow_style=None))
