import dataclasses
from types import SimpleNamespace

import cv2
import dv_processing as dv
import numpy as np
import pytest
from support.commands import outside_data

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.calibration.intrinsics import (
    Calibration,
    from_camera_info,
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


@pytest.mark.parametrize(
    ("name", "size", "fx", "k1"),
    [
        ("calibration/camera_info.yaml", SIZE, 263.796, -0.386589),
        ("calibration/dv.xml", SIZE, 325.7423, -0.509882),
        ("calibration/kalibr_camchain.yaml", SIZE, 249.6934, -0.379479),
        ("ec_text/calib.txt", (240, 180), 199.0924, -0.368436),
    ],
)
def test_real_files_are_read_and_refused_for_another_sensor(name, size, fx, k1):
    found = read_calibration(outside_data(name), size)
    assert (found.k[0], found.d[0]) == pytest.approx((fx, k1), rel=1e-5)
    with pytest.raises(GostopError, match="but the sensor has"):
        read_calibration(outside_data(name), (240, 180) if size == SIZE else SIZE)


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
def test_bad_files_are_refused_with_the_cause(tmp_path, old, new, message):
    write_calibration(path := tmp_path / "a.yaml", "a", lens())
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(GostopError, match=message):
        read_calibration(path, SIZE)


CAMCHAIN = """
cam0: {camera_model: pinhole, distortion_model: radtan, distortion_coeffs: [-0.3, 0.1, 0, 0],
  intrinsics: [900, 900, 320, 240], resolution: [640, 480], rostopic: /rgb/image}
cam1: {camera_model: pinhole, distortion_model: equidistant, distortion_coeffs: [0.1, 0, 0, 0],
  intrinsics: [251, 252, 170, 130], resolution: [346, 260], rostopic: /left/image_raw}
cam2: {camera_model: pinhole, distortion_model: radtan, distortion_coeffs: [-0.2, 0, 0, 0],
  intrinsics: [261, 262, 171, 131], resolution: [346, 260], rostopic: /right/image_raw}
"""


def test_a_camchains_camera_is_chosen_by_name_by_namespace_or_by_size(tmp_path, caplog):
    (path := tmp_path / "camchain.yaml").write_text(CAMCHAIN)
    first = read_calibration(path, SIZE)
    assert (first.model, first.k[:5]) == ("equidistant", (251, 0, 170, 0, 252))
    assert "taking cam1" in caplog.messages[0]
    assert read_calibration(path, SIZE, ["/right"]).k[0] == 261
    assert read_calibration(tmp_path / "camchain.yaml#cam2", SIZE).model == "plumb_bob"
    with pytest.raises(GostopError, match="for 640 x 480 px"):
        read_calibration(tmp_path / "camchain.yaml#cam0", SIZE)
    path.write_text(CAMCHAIN.replace("pinhole", "omni"))
    with pytest.raises(GostopError, match="'omni', not pinhole"):
        read_calibration(path, SIZE)


@pytest.mark.parametrize(("fisheye", "model"), [(0, "plumb_bob"), (1, "equidistant")])
def test_dvs_xml_and_json(tmp_path, fisheye, model):
    file = cv2.FileStorage(str(xml := tmp_path / "a.xml"), cv2.FILE_STORAGE_WRITE)
    file.startWriteStruct("DAVIS346_1", cv2.FILE_NODE_MAP)
    file.write("camera_matrix", np.reshape(K, (3, 3)))
    file.write("distortion_coefficients", np.array([[-0.25], [0.125], [0], [0]]))
    file.write("image_width", 346)
    file.write("image_height", 260)
    file.endWriteStruct()
    file.write("use_fisheye_model", fisheye)
    file.write("type", "camera")
    file.release()
    dv.camera.CalibrationSet.LoadFromFile(str(xml)).writeToFile(str(tmp_path / "a.json"))
    for path in (xml, tmp_path / "a.json"):
        found = read_calibration(path, SIZE)
        assert (found.model, found.k, found.d[:2]) == (model, K, (-0.25, 0.125))
        path.write_text(path.read_text()[:200])
        with pytest.raises(GostopError, match="not a calibration of DV's"):
            read_calibration(path, SIZE)


def test_the_calibration_that_dv_ros2_makes_up_is_none(tmp_path):
    made_up = dataclasses.replace(lens(d=(0.0,) * 5), k=(346.0, 0, 173, 0, 346, 130, 0, 0, 1))

    def from_message(calibration):
        fields = dataclasses.asdict(calibration) | {"distortion_model": calibration.model}
        return from_camera_info(SimpleNamespace(width=346, height=260, **fields))

    assert from_message(made_up) is None
    for real in (dataclasses.replace(made_up, d=lens().d), dataclasses.replace(made_up, k=K)):
        assert from_message(real) == real
    write_calibration(tmp_path / "lens.yaml", "davis", made_up)
    with pytest.raises(GostopError, match=r"lens\.yaml.*dv-ros2 makes up"):
        read_calibration(tmp_path / "lens.yaml", SIZE)


_SIZE = "%YAML:1.0\n---\nimage_width: 346\nimage_height: 260\n"


@pytest.mark.parametrize(
    ("name", "text", "model", "d"),
    [
        ("a.txt", "250 251 170 131", "plumb_bob", (0,) * 5),
        ("a.txt", "250 251 170 131 1 2 3 4\n\n", "plumb_bob", (1, 2, 3, 4)),
        (
            "a.yaml",
            _SIZE + "model_type: PINHOLE\ndistortion_parameters: {k1: 1, k2: 2, p1: 3, p2: 4}\n"
            "projection_parameters: {fx: 250, fy: 251, cx: 170, cy: 131}",
            "plumb_bob",
            (1, 2, 3, 4),
        ),
        (
            "a.yaml",
            _SIZE + "model_type: KANNALA_BRANDT\nprojection_parameters:"
            " {k2: 1, k3: 2, k4: 3, k5: 4, mu: 250, mv: 251, u0: 170, v0: 131}",
            "equidistant",
            (1, 2, 3, 4),
        ),
        (
            "a.yml",
            _SIZE + "camera_matrix: !!opencv-matrix\n  data: [250., 0, 170, 0, 251, 131, 0, 0, 1]\n"
            "distortion_coefficients: !!opencv-matrix\n  data: [1, 2, 3, 4, 5]",
            "plumb_bob",
            (1, 2, 3, 4, 5),
        ),
    ],
)
def test_short_rows_and_opencvs_yaml(tmp_path, name, text, model, d):
    (tmp_path / name).write_text(text)
    calibration = read_calibration(tmp_path / name, (346, 260))
    assert calibration.k == (250, 0, 170, 0, 251, 131, 0, 0, 1)
    assert (calibration.model, calibration.d) == (model, d)
