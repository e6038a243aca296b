import cv2
import numpy as np
import pytest
from support.commands import outside_data

from gostop_ros.errors import GostopError
from gostop_ros.streams.calibration import (
    Calibration,
    read_calibration,
    saved_path,
    write_calibration,
)

K = (260.0, 0.0, 175.0, 0.0, 262.0, 128.0, 0.0, 0.0, 1.0)
SIZE = (346, 260)


def lens(model="plumb_bob", d=(-0.39, 0.16, 0.001, -0.002, 0.0)):
    return Calibration(SIZE, model, K, d, tuple(np.eye(3).ravel().tolist()), (0.0,) * 12)


@pytest.mark.parametrize(
    ("calibration", "project"),
    [
        (lens(), cv2.projectPoints),
        (lens("equidistant", (-0.05, 0.01, 0, 0)), cv2.fisheye.projectPoints),
    ],
)
def test_undistorts_to_the_corners(calibration, project):
    rays = np.array([[[0.0, 0, 1]], [[0.8, 0.6, 1]], [[-0.8, 0.3, 1]]])
    pixels, _ = project(
        rays, np.zeros(3), np.zeros(3), np.reshape(K, (3, 3)), np.array(calibration.d)
    )
    assert calibration.normalised(pixels[:, 0]) == pytest.approx(rays[:, 0, :2], abs=1e-5)


def test_saving_keeps_the_calibration_that_it_replaces(tmp_path):
    path, first, second = tmp_path / "new/a.yaml", lens(), lens(d=(0.1, 0, 0, 0))
    write_calibration(path, "a", first)
    write_calibration(path, "a", second)
    assert read_calibration(path, SIZE) == second
    assert read_calibration(path.with_suffix(".previous"), SIZE) == first


def test_a_recordings_camera_name_cannot_leave_the_folder():
    assert saved_path("../../x").parent == saved_path("x").parent


def test_reads_a_real_file():
    assert read_calibration(outside_data("calibration/camera_info.yaml"), SIZE).k[0] == 263.796


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("346", "640", "for 640 x 260 px, but the sensor has 346 x 260"),
        ("plumb_bob", "fov", "distortion model is 'fov'"),
        ("camera_matrix", "matrix", "has no 'camera_matrix'"),
        ("260.0", ".nan", "finite"),
        ("image_width", "[", "not a camera_info YAML file"),
    ],
)
def test_bad_files_name_their_fault(tmp_path, old, new, message):
    write_calibration(path := tmp_path / "a.yaml", "a", lens())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(GostopError, match=message):
        read_calibration(path, SIZE)
