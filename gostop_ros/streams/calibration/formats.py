"""Parse calibration files: the YAML of ROS, Kalibr, CamOdoCal and OpenCV; DV's; and calib.txt."""

import logging
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.text_table import TextTable

logger = logging.getLogger(__name__)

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
_CAMODOCAL_MODELS = {  # for each, the model in ROS, and the keys of the intrinsics and distortion
    "PINHOLE": ("plumb_bob", ("fx", "fy", "cx", "cy"), ("k1", "k2", "p1", "p2")),
    "KANNALA_BRANDT": ("equidistant", ("mu", "mv", "u0", "v0"), ("k2", "k3", "k4", "k5")),
}
_OPENCV_SYNTAX = re.compile(rb"%YAML:1\.0|!!opencv-matrix")  # which is not valid YAML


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
        document = yaml.safe_load(_OPENCV_SYNTAX.sub(b"", path.read_bytes())) or {}
        if "projection_parameters" in document:
            return [_parse_camodocal(document)]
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
    """Parse ROS's file, or OpenCV's, which has no rectification and no projection."""
    k = _floats(document["camera_matrix"]["data"])
    fields = _pinhole_fields(
        (document["image_width"], document["image_height"]),
        document.get("distortion_model", "plumb_bob"),
        (k[0], k[4], k[2], k[5]) if len(k) == 9 else (0,) * 4,  # a wrong length is refused later
        document["distortion_coefficients"]["data"],
    )
    for name, (key, _) in MATRICES.items():
        if key in document:
            fields[name] = _floats(document[key]["data"])
    return CameraEntry(("camera",), fields)


def _parse_camodocal(document: dict[str, Any]) -> CameraEntry:
    """Parse the file that VINS-Mono and its descendants use."""
    model_type = str.upper(document.get("model_type", "PINHOLE"))
    if model_type not in _CAMODOCAL_MODELS:
        raise GostopError(f"the camera model is {model_type}, not {' or '.join(_CAMODOCAL_MODELS)}")
    model, intrinsics, distortion = _CAMODOCAL_MODELS[model_type]
    values = {**document["projection_parameters"], **document.get("distortion_parameters", {})}
    fields = _pinhole_fields(
        (document["image_width"], document["image_height"]),
        model,
        [values[key] for key in intrinsics],
        [values[key] for key in distortion],
    )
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
    """Read the Event Camera Dataset's format, which is one row of numbers, or its start."""
    try:
        rows, *_ = TextTable(path, 9, 8, 4).blocks(ReadReport())
        (row,) = rows
    except (GostopError, ValueError):
        raise GostopError("it is not one row of fx fy cx cy [k1 k2 p1 p2 [k3]]") from None
    if len(row) == 8:  # a fisheye lens has four coefficients too
        logger.info(f"{path} is taken to have radial-tangential distortion: k1 k2 p1 p2")

    # The format states no size, so take the one whose centre is nearest the principal point.
    def distance_px(candidate: tuple[int, int]) -> float:
        width, height = candidate
        return math.dist((width / 2, height / 2), row[2:4])

    distortion = row[4:] if len(row) > 4 else [0] * 5
    likely_size = min((size, *_USUAL_SIZES), key=distance_px)
    return CameraEntry(("calib",), _pinhole_fields(likely_size, "plumb_bob", row[:4], distortion))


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
