"""Between a rigid plane's homography and its pose."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.plane import CORNERS, HalfSize


def through_corners(corners: Array, half_size: HalfSize) -> Array:
    """Return the homography that best puts the outline at (4, 2) normalised corners."""
    if not half_size[0]:
        return np.asarray(cv2.findHomography(CORNERS, corners)[0])
    model = np.column_stack([CORNERS * half_size, np.zeros(4)])
    # SQPnP finds the global minimum; IPPE fails for a rectangle that squarely faces the camera.
    _, turn, shift = cv2.solvePnP(model, corners, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
    turn, shift = cv2.solvePnPRefineLM(model, corners, np.eye(3), np.zeros(4), turn, shift)
    return np.column_stack([cv2.Rodrigues(turn)[0][:, :2] * half_size, shift])


def pose_of(homography: Array, half_size: HalfSize) -> Array:
    """Return a rigid plane's 4 x 4 pose."""
    pose = np.eye(4)
    pose[:3, :2] = homography[:, :2] / half_size
    (a, d), (b, e), (c, f) = pose[:3, :2].tolist()
    pose[:3, 2] = b * f - c * e, c * d - a * f, a * e - b * d  # np.cross takes ten times as long
    pose[:3, 3] = homography[:, 2]
    return pose


def turn_between(homography: Array, other: Array, half_size: HalfSize) -> Array:
    """Return the rotation vector, in the camera's axes, from one rigid plane to another."""
    turn = pose_of(other, half_size)[:3, :3] @ pose_of(homography, half_size)[:3, :3].T
    return np.asarray(cv2.Rodrigues(turn)[0].ravel())


def quaternion_of(pose: Array) -> Array:
    """Return a pose's rotation as x, y, z and w, with w at least 0."""
    vector = cv2.Rodrigues(pose[:3, :3])[0].ravel()
    half_angle = np.linalg.norm(vector) / 2
    return np.append(vector * np.sinc(half_angle / np.pi) / 2, np.cos(half_angle))
