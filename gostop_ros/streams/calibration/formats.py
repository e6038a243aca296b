"""The cameras in a calibration file: camera_info YAML, Kalibr, DV's XML and JSON, and calib.txt."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.text_table import TextTable

MATRICES = {  # each CameraInfo field's name in a camera_info file, and its number of rows
    "k": ("camera_matrix", 3),
    "d": ("distortion_coefficients", 1),
    "r": ("rectification_matrix", 3),
    "p": ("projection_matrix", 3),
}
_MODELS = {
    **dict.fromkeys(("radtan", "radial_tangential", "radial-tangential", "none"), "plumb_bob"),
    **dict.fromkeys(("equi", "fisheye"), "equidistant"),
}
_LARGEST_FILE_BYTES = 1 << 16
_USUAL_SIZES = ((240, 180), (346, 260), (640, 480), (1280, 720))

Fields = dict[str, Any]  # of a `Calibration`
Cameras = list[tuple[tuple[str, ...], Fields]]  # each with the names that it goes by


def read_cameras(path: Path, size: tuple[int, int]) -> Cameras:
    """Every camera in the file. `size` is the sensor's, for a format that states none."""
    if path.stat().st_size > _LARGEST_FILE_BYTES:
        raise GostopError("it is too large for a calibration")
    if path.suffix.lower() in (".xml", ".json"):
        return _dv(path)
    if path.suffix.lower() in (".txt", ".csv"):
        return [(("calib",), _row_of_numbers(path, size))]
    try:
        tree = yaml.safe_load(path.read_bytes()) or {}
        if "cam0" in tree:
            return [_kalibr(key, camera) for key, camera in tree.items() if "intrinsics" in camera]
        matrices = {name: _numbers(tree[key]["data"]) for name, (key, _) in MATRICES.items()}
        model = _model(tree.get("distortion_model", "plumb_bob"))
        stated = (int(tree["image_width"]), int(tree["image_height"]))
        return [(("camera",), {"size": stated, "model": model, **matrices})]
    except KeyError as missing:
        cause = f"it has no {missing}"
    except (yaml.YAMLError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = " ".join(str(error).split())[:120]
    raise GostopError(f"it is not a camera_info YAML file, nor a Kalibr camchain: {cause}")


def _numbers(values: Iterable[Any]) -> tuple[float, ...]:
    return tuple(map(float, values))


def _model(name: str) -> str:
    name = str.lower(name).strip()
    return _MODELS.get(name, name)


def _pinhole(size: Iterable[Any], model: str, intrinsics: Iterable[Any], d: Any) -> Fields:
    (fx, fy, cx, cy), (width, height), d = _numbers(intrinsics), map(int, size), _numbers(d)
    model = _model(model)
    return {
        "size": (width, height),
        "model": "rational_polynomial" if (model, len(d)) == ("plumb_bob", 8) else model,
        "k": (fx, 0.0, cx, 0.0, fy, cy, 0.0, 0.0, 1.0),
        "d": d,
        "r": (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0),
        "p": (fx, 0.0, cx, 0.0, 0.0, fy, cy, 0.0, 0.0, 0.0, 1.0, 0.0),
    }


def _kalibr(key: str, camera: dict[str, Any]) -> tuple[tuple[str, ...], Fields]:
    if (projection := _model(camera["camera_model"])) != "pinhole":
        raise GostopError(f"the camera model is {projection!r}, not pinhole")
    fields = _pinhole(
        camera["resolution"],
        camera["distortion_model"],
        camera["intrinsics"],
        camera.get("distortion_coeffs") or (),
    )
    return (str(key), str.strip(camera.get("rostopic") or "", "/")), fields


def _dv(path: Path) -> Cameras:
    import dv_processing as dv

    from gostop_ros.streams import dv_data

    try:
        cameras = dv.camera.CalibrationSet.LoadFromFile(str(path)).getCameraCalibrations()
    except dv_data.DV_ERRORS as error:
        cause = re.sub(
            r"^.*(\)\(\)\s.*?: |error: )", "", str(error).split("Stacktrace")[0], flags=re.S
        )
        raise GostopError(f"it is not a calibration of DV's: {cause[:200]}") from None
    return [
        (
            (key, camera.name),
            _pinhole(
                camera.resolution,
                camera.distortionModel.name,
                (*camera.focalLength, *camera.principalPoint),
                camera.distortion,
            ),
        )
        for key, camera in cameras.items()
    ]


def _row_of_numbers(path: Path, size: tuple[int, int]) -> Fields:
    """The Event Camera Dataset's form. Its size is the one whose middle is nearest cx and cy."""
    try:
        (row,), *_ = TextTable(path, 9).blocks(ReadReport())
    except (GostopError, ValueError):
        raise GostopError("it is not one row of fx fy cx cy k1 k2 p1 p2 k3") from None
    likely = min(
        (size, *_USUAL_SIZES), key=lambda s: (s[0] / 2 - row[2]) ** 2 + (s[1] / 2 - row[3]) ** 2
    )
    return _pinhole(likely, "plumb_bob", row[:4], row[4:])
