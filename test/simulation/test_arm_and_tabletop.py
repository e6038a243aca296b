import cv2
import numpy as np
import pytest

from gostop_ros.core.poses import pose_from_vector
from gostop_ros.simulation.arm import HOME, Arm
from gostop_ros.simulation.tabletop import Tabletop


def test_the_arm_is_late_lags_keeps_its_limits_and_halts_without_commands():
    arm = Arm()
    speeds = {}
    arm.command(np.array([0.05, 0, 0, 0, 0, 0]), 0)
    for t_ms in range(1, 700):
        if t_ms >= 300:
            arm.command(np.array([9.0, 0, 0, 0, 0, 0]), arm.now_us)
        arm.advance(1000 * t_ms)
        speeds[t_ms] = arm.velocity[0]
    assert speeds[5] == 0
    assert speeds[25] == pytest.approx(0.05 * (1 - 1 / np.e))
    assert speeds[299] < 1e-5
    assert speeds[400] - speeds[350] == pytest.approx(5 * 0.05)
    assert speeds[699] == pytest.approx(1, abs=1e-3)


def test_the_pictures_move_as_the_truth_says_with_parallax():
    scene = Tabletop(np.random.default_rng(0))
    moved = pose_from_vector(np.array([0.02, 0, 0, 0, 0.02, 0]))
    before, after = ((255 * scene.light(pose, 0)).astype(np.uint8) for pose in (HOME, moved))
    xy = cv2.goodFeaturesToTrack(before[:, 30:], 150, 0.05, 8)[:, 0] + np.float32((30, 0))
    points = scene.back_project(xy, HOME, 0)
    flowed = cv2.calcOpticalFlowPyrLK(before, after, xy, None, winSize=(9, 9))[0]
    errors_px = np.hypot(*(flowed - scene.project(points, moved, 0)).T)
    on_box = points.box_indices >= 0
    assert np.median(errors_px[on_box]) < 0.2
    assert np.median(errors_px[~on_box]) < 0.2
    assert np.ptp(points.positions_m[:, 2]) > 0.05
