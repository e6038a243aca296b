"""Rigid poses, as 4 x 4 matrices, and twists, as (6,) vectors: linear and then angular."""

from collections.abc import Sequence

import cv2
import numpy as np

from gostop_ros.core.records import Array


def _skew(vector: Array) -> Array:
    """Return the 3 x 3 matrix [v] for which [v] u = v x u."""
    return np.asarray(np.cross(np.eye(3), vector))


def pose_from_vector(vector: Array) -> Array:
    """Return the pose of a (6,) vector: a translation, and then a rotation vector."""
    pose = np.eye(4)
    pose[:3, :3] = cv2.Rodrigues(vector[3:])[0]
    pose[:3, 3] = vector[:3]
    return pose


def pose_from_quaternion(numbers: Sequence[float]) -> Array:
    """Return the pose of the seven numbers x, y, z, qx, qy, qz and qw."""
    quaternion = np.array(numbers[3:]) / np.linalg.norm(numbers[3:])
    # For a unit quaternion with vector part q and scalar part w, R = I + 2 w [q] + 2 [q]^2.
    skew = _skew(quaternion[:3])
    pose = np.eye(4)
    pose[:3, :3] += 2 * quaternion[3] * skew + 2 * skew @ skew
    pose[:3, 3] = numbers[:3]
    return pose


def adjoint(pose: Array) -> Array:
    """Return the 6 x 6 matrix from a frame's twist to that of its parent, on the same rigid body.

    It is [[R, [t] R], [0, R]], for the frame's pose (R, t) in the parent. Each twist is that of its
    own frame's origin, in that frame's axes.
    """
    rotation = pose[:3, :3]
    return np.block([[rotation, _skew(pose[:3, 3]) @ rotation], [np.zeros((3, 3)), rotation]])
