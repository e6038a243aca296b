"""Choose between a rigid plane and its mirror image, which tilts the other way and looks the same.

Only perspective tells them apart, and for a small object that is less than the tracks' bias. So
the pose keeps to its branch, and changes only once the other has been clearly better for some time.
"""

import math

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.fit import Fit, Sightings, refit
from gostop_ros.objects.geometry.plane import HalfSize
from gostop_ros.objects.geometry.poses import turn_between

_INTERVAL_US = 25_000
_LEAST_TURN = 0.15  # radians; nearer than this, the two are one minimum
_ERROR_LIFE_US = 200_000  # a track's error lasts, so evidence is new only after this long
_BIAS_CHI2 = 3.0  # a smaller difference may be bias, which never averages out
_MOST_CHI2 = 8.0
_SWITCH_CHI2 = 8.0
_SETTLED_CHI2 = 100.0


class MirrorChoice:
    """Weighs the evidence for the mirror image of one object's pose."""

    def __init__(self, homography: Array, half_size: HalfSize) -> None:
        self._half_size = half_size
        self._held = homography  # the last pose that was TRACKING
        self._is_adrift = False
        self._checked_us = 0
        self._chi2 = 0.0  # the evidence, since the two branches parted
        self._turn = np.zeros(3)  # to the mirror image

    def rotation_covariance(self) -> Array:
        """Return the 3 x 3 covariance that the chance of the wrong branch adds."""
        chance = 1 / (1 + math.exp(-self._chi2 / 2))
        return chance * self._turn[:, None] * self._turn

    def hold(self, homography: Array) -> None:
        """Note a pose that is sure."""
        self._held = homography
        self._is_adrift = False

    def let_go(self) -> None:
        """Note that the pose is not sure, and so may slip to the other branch."""
        self._is_adrift = True

    def chosen(self, fitted: Fit, seen: Sightings, t_us: int) -> Fit:
        """Return a fit, or that of its mirror image."""
        if self._is_adrift or abs(t_us - self._checked_us) >= _INTERVAL_US:
            self._checked_us = t_us
            other = refit(_mirrored(fitted.homography), self._half_size, seen)
            if self._prefers(other, fitted):
                return other
        return fitted

    def _prefers(self, other: Fit, fitted: Fit) -> bool:
        self._turn = turn_between(fitted.homography, other.homography, self._half_size)
        if math.hypot(*self._turn) < _LEAST_TURN:
            self._chi2 = 0.0
            return False
        if self._is_adrift:  # take the one that has turned less
            angles = [self._angle_from_held(each) for each in (fitted, other)]
            if min(angles) > max(angles) / 2:  # it may be either
                self._chi2 = 0.0
            return angles[1] < angles[0] and other.chi2 < fitted.chi2 + _SWITCH_CHI2
        difference = fitted.chi2 - other.chi2
        evidence = math.copysign(min(max(abs(difference) - _BIAS_CHI2, 0), _MOST_CHI2), difference)
        self._chi2 = max(self._chi2 + evidence * _INTERVAL_US / _ERROR_LIFE_US, -_SETTLED_CHI2)
        if self._chi2 < _SWITCH_CHI2:
            return False
        self._chi2 = -self._chi2
        return True

    def _angle_from_held(self, fitted: Fit) -> float:
        return math.hypot(*turn_between(self._held, fitted.homography, self._half_size))


def _mirrored(homography: Array) -> Array:
    """Return the rigid plane that tilts the other way about the line of sight."""
    sight = homography[:, 2] / np.linalg.norm(homography[:, 2])
    result = homography.copy()
    result[:, :2] -= 2 * np.outer(sight, sight @ homography[:, :2])
    return result
