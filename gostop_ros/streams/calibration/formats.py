"""Parse calibration files: camera_info YAML, Kalibr camchains, DV's XML and JSON, and calib.txt."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.text_table import TextTable

MATRICES = {  # for each CameraInfo field, its key in a camera_info file and its number of rows
    "k": ("camera_matrix", 3),
    "d": ("distortion_coefficients", 1),
    "r": ("rectification_matrix", 3),
    "p": ("projection_matrix", 3),
}
_ROS_MODEL_NAMES = {
    "radtan": "plumb_bob",
    "radial_tangential": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "none": "plumb_bob",
    "equi": "equidistant",
    "fisheye": "equidistant",
}
_MAX_FILE_BYTES = 1 << 16
_USUAL_SIZES = ((240, 180), (346, 260), (640, 480), (1280, 720))


class CameraEntry(NamedTuple):
    """One camera in a file. It is not yet validated, since it may not be the one that is used.

    Attributes:
        names: Its key in the file, and then any other name that it has there.
        fields: The keyword arguments of a `Calibration`.
    """

    names: tuple[str, ...]
    fields: dict[str, Any]


def read_cameras(path: Path, size: tuple[int, int]) -> list[CameraEntry]:
    """Read every camera in a file. `size` is the sensor's, for a format that states none.

    Raises:
        GostopError: The file is malformed. The message does not name it.
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise GostopError("it is too large for a calibration")
    suffix = path.suffix.lower()
    if suffix in (".xml", ".json"):
        return _read_dv(path)
    if suffix in (".txt", ".csv"):
        return [_read_calib_txt(path, size)]
    return _read_yaml(path)


def _read_yaml(path: Path) -> list[CameraEntry]:
    try:
        document = yaml.safe_load(path.read_bytes()) or {}
        if "cam0" not in document:
            return [_parse_camera_info(document)]
        return [
            _parse_kalibr(key, camera) for key, camera in document.items() if "intrinsics" in camera
        ]
    except KeyError as missing:
        cause = f"it has no {missing}"
    except (yaml.YAMLError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).split())[:120]
    raise GostopError(f"it is not a camera_info YAML file, nor a Kalibr camchain: {cause}")


def _parse_camera_info(document: dict[str, Any]) -> CameraEntry:
    fields: dict[str, Any] = {}
    for name, (key, _) in MATRICES.items():
        fields[name] = _floats(document[key]["data"])
    fields["model"] = _ros_model_name(document.get("distortion_model", "plumb_bob"))
    fields["size"] = (int(document["image_width"]), int(document["image_height"]))
    return CameraEntry(("camera",), fields)


def _parse_kalibr(key: str, camera: dict[str, Any]) -> CameraEntry:
    projection = _ros_model_name(camera["camera_model"])
    if projection != "pinhole":
        raise GostopError(f"the camera model is {projection!r}, not pinhole")
    fields = _pinhole_fields(
        camera["resolution"],
        camera["distortion_model"],
        camera["intrinsics"],
        camera.get("distortion_coeffs") or (),
    )
    topic = str.strip(camera.get("rostopic") or "", "/")  # a TypeError if it is not text
    return CameraEntry((str(key), topic), fields)


def _read_dv(path: Path) -> list[CameraEntry]:
    import dv_processing as dv

    from gostop_ros.streams.dv_data import DV_ERRORS

    try:
        cameras = dv.camera.CalibrationSet.LoadFromFile(str(path)).getCameraCalibrations()
    except DV_ERRORS as error:
        # The cause stands between the C++ function's name and the stack trace.
        message = str(error).split("Stacktrace")[0]
        cause = re.sub(r"^.*(\)\(\)\s.*?: |error: )", "", message, flags=re.DOTALL)
        raise GostopError(f"it is not a calibration of DV's: {cause[:200]}") from None
    entries = []
    for key, camera in cameras.items():
        fields = _pinhole_fields(
            camera.resolution,
            camera.distortionModel.name,
            (*camera.focalLength, *camera.principalPoint),
            camera.distortion,
        )
        entries.append(CameraEntry((key, camera.name), fields))
    return entries


def _read_calib_txt(path: Path, size: tuple[int, int]) -> CameraEntry:
    """Read the Event Camera Dataset's format, which is one row of numbers."""
    try:
        rows, *_ = TextTable(path, 9).blocks(ReadReport())
        (row,) = rows
    except (GostopError, ValueError):
        raise GostopError("it is not one row of fx fy cx cy k1 k2 p1 p2 k3") from None

    # The format states no size, so take the one whose centre is nearest the principal point.
    def distance_px(candidate: tuple[int, int]) -> float:
        width, height = candidate
        return math.dist((width / 2, height / 2), row[2:4])

    likely_size = min((size, *_USUAL_SIZES), key=distance_px)
    return CameraEntry(("calib",), _pinhole_fields(likely_size, "plumb_bob", row[:4], row[4:]))


def _pinhole_fields(
    size: Iterable[Any], model: str, intrinsics: Iterable[Any], distortion: Iterable[Any]
) -> dict[str, Any]:
    """Return the fields of a monocular camera whose `intrinsics` are fx, fy, cx and cy."""
    fx, fy, cx, cy = _floats(intrinsics)
    width, height = map(int, size)
    d = _floats(distortion)
    model = _ros_model_name(model)
    if model == "plumb_bob" and len(d) == 8:
        model = "rational_polynomial"
    return {
        "size": (width, height),
        "model": model,
        "k": (fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0),
        "d": d,
        "r": (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0),
        "p": (fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0),
    }


def _floats(values: Iterable[Any]) -> tuple[float, ...]:
    return tuple(map(float, values))


def _ros_model_name(name: str) -> str:
    name = str.lower(name).strip()  # a TypeError if it is not text
    return _ROS_MODEL_NAMES.get(name, name)
