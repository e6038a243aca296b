"""Between a rigid plane's homography and its pose, and the mirror image that looks like it."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.plane import CORNERS, HalfSize, projected


def through_corners(corners: Array, half_size: HalfSize) -> Array:
    """Return the homography that best puts the outline at (4, 2) normalised corners."""
    if not half_size[0]:
        return np.asarray(cv2.findHomography(CORNERS, corners)[0])
    model = np.column_stack([CORNERS * half_size, np.zeros(4)])
    # SQPnP finds the global minimum; IPPE fails for a rectangle that squarely faces the camera.
    _, turn, shift = cv2.solvePnP(model, corners, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
    turn, shift = cv2.solvePnPRefineLM(model, corners, np.eye(3), np.zeros(4), turn, shift)
    return np.column_stack([cv2.Rodrigues(turn)[0][:, :2] * half_size, shift])


def anchors_of(homography: Array, normalised: Array) -> Array:
    """Return the places on the plane of (n, 2) image points."""
    return projected(np.linalg.inv(homography), normalised)


def pose_of(homography: Array, half_size: HalfSize) -> Array:
    """Return a rigid plane's 4 x 4 pose."""
    pose = np.eye(4)
    pose[:3, :2] = homography[:, :2] / half_size
    (a, d), (b, e), (c, f) = pose[:3, :2].tolist()
    pose[:3, 2] = b * f - c * e, c * d - a * f, a * e - b * d  # np.cross takes ten times as long
    pose[:3, 3] = homography[:, 2]
    return pose


def mirrored(homography: Array) -> Array:
    """Return the rigid plane that tilts the other way about the line of sight.

    From far away the two look the same. Only perspective tells them apart.
    """
    sight = homography[:, 2] / np.linalg.norm(homography[:, 2])
    result = homography.copy()
    result[:, :2] -= 2 * np.outer(sight, sight @ homography[:, :2])
    return result


def quaternion_of(pose: Array) -> Array:
    """Return a pose's rotation as x, y, z and w, with w at least 0."""
    vector = cv2.Rodrigues(pose[:3, :3])[0].ravel()
    half_angle = np.linalg.norm(vector) / 2
    return np.append(vector * np.sinc(half_angle / np.pi) / 2, np.cos(half_angle))
