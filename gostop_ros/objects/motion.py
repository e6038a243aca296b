"""An object's place and velocity over time: a filter whose measurements are robust fits."""

import bisect
import math
from collections import deque

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.fit import Fit, Sightings, corner_sigma, fit, fit_velocity
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.plane import CORNERS, HalfSize, projected, stepped, typical_step
from gostop_ros.objects.poses import anchors_of, through_corners

_WANDER_PER_ROOT_S = 0.7  # typical steps by which the object may leave its prediction
_SPEED_PER_S = 20.0  # typical steps, as the prior of a velocity
_VELOCITY_NOISE_PER_S = 30.0  # a track's velocity is this much less sure than its position
_LARGEST_STEP = 1.0  # typical steps, of one prediction
_GLIDE_S = 0.05  # the time constant with which an unseen object is taken to come to rest
_HISTORY = 128


class Motion:
    """Where an object's plane is, and how it moves.

    Attributes:
        homography: See `plane`.
        velocity: The step for each second.
        covariance: Of a step, as it is reported.
    """

    def __init__(self, corners: Array, t_us: int, half_size: HalfSize, lens: Lens) -> None:
        self.half_size = half_size
        self.lens = lens
        self.t_us = t_us
        self.homography = through_corners(lens.normalised(corners), half_size)
        self.velocity = np.zeros_like(self._typical())
        self.covariance = self._wander(0.001)
        self._filter_covariance = self.covariance
        self._history: deque[tuple[int, Array]] = deque([(t_us, self.homography)], _HISTORY)

    @property
    def sigma_px(self) -> float:
        """The standard deviation of a corner's coordinates."""
        return self.lens.focal_px * corner_sigma(self.homography, self.half_size, self.covariance)

    def pixels(self, anchors: Array = CORNERS, homography: Array | None = None) -> Array:
        """Return the raw pixels of (n, 2) anchors: by default, of the corners, and now."""
        homography = self.homography if homography is None else homography
        return self.lens.pixels(projected(homography, anchors))

    def anchors(self, xy: Array, homography: Array) -> Array:
        """Return the anchors of (n, 2) raw pixels."""
        return anchors_of(homography, self.lens.normalised(xy))

    def ahead(self, by_s: float) -> Array:
        """Return the homography after a short time at the present velocity."""
        step = self.velocity * by_s
        step /= max(np.abs(step / self._typical()).max() / _LARGEST_STEP, 1)
        return stepped(self.homography, self.half_size, step)

    def predict(self, t_us: int) -> None:
        """Go on to a later time."""
        elapsed_s = (t_us - self.t_us) / 1e6
        wander = self._wander(elapsed_s)
        self.homography = self.ahead(min(elapsed_s, _GLIDE_S))
        self.velocity = self.velocity * math.exp(-elapsed_s / _GLIDE_S)
        self.covariance = self.covariance + wander
        self._filter_covariance = self._filter_covariance + wander
        self.t_us = t_us

    def fitted(self, seen: Sightings) -> Fit:
        """Return the fit of present sightings, from the prediction."""
        return fit(self.homography, self._filter_covariance, self.half_size, seen)

    def fitted_at(self, t_us: int, seen: Sightings) -> Fit:
        """Return the fit of sightings of a recent time, from the plane that was accepted then."""
        index = bisect.bisect_left(self._history, t_us, key=lambda entry: entry[0])
        _, homography = self._history[min(index, len(self._history) - 1)]
        return fit(homography, self._wander(0.01), self.half_size, seen)

    def accept(self, fitted: Fit, seen: Sightings, velocities: Array) -> None:
        """Take a fit as the present place, with its sightings' (n, 2) normalised velocities."""
        self.homography = fitted.homography
        self.covariance = fitted.own_covariance
        self._filter_covariance = fitted.covariance
        self.velocity = fit_velocity(
            self.homography,
            self.half_size,
            seen.anchors,
            velocities,
            fitted.weights / _VELOCITY_NOISE_PER_S**2,
            _SPEED_PER_S * self._typical(),
        )
        self._history.append((self.t_us, self.homography))

    def _typical(self) -> Array:
        return typical_step(self.homography, self.half_size)

    def _wander(self, elapsed_s: float) -> Array:
        return np.diag(elapsed_s * (_WANDER_PER_ROOT_S * self._typical()) ** 2)
