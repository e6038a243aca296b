"""An object's place and velocity over time: a filter whose measurements are robust fits."""

import bisect
import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.fit import Fit, Sightings, corner_sigma, fit, fit_velocity, refit
from gostop_ros.objects.geometry.mirror import MirrorChoice
from gostop_ros.objects.geometry.plane import (
    CORNERS,
    NO_SIZE,
    advanced,
    corner_velocities,
    projected,
    wander,
)
from gostop_ros.objects.geometry.poses import pose_of, through_corners
from gostop_ros.objects.geometry.view import View
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.report import ObjectReport
from gostop_ros.tracking.tracks import State

INSTANT_S = 1e-3  # over which a velocity is taken through the lens
_GLIDE_S = 0.05  # the time constant with which an unseen object is taken to come to rest
_START_S = 0.0002  # a chosen outline is as unsure as after this long unseen
_CORNER_SIGMA_PX = 0.7
_HISTORY = 128


class _Moment(NamedTuple):
    t_us: int
    homography: Array
    velocity: Array


class Motion:
    """Where an object's plane is, and how it moves. It is rigid if its size can be used."""

    def __init__(
        self, corners: Array, t_us: int, size_m: tuple[float, float] | None, lens: Lens
    ) -> None:
        self.size_m = size_m
        self.t_us = t_us
        self._half_size = (size_m[0] / 2, size_m[1] / 2) if size_m and lens.calibration else NO_SIZE
        self.view = View(lens, through_corners(lens.normalised(corners), self._half_size))
        self._covariance = self._wander(_START_S)  # of a step, as it is reported
        self._filter_covariance = self._covariance
        self._velocity = np.zeros(len(self._covariance))  # the step for each second
        self._history = deque([_Moment(t_us, self.view.homography, self._velocity)], _HISTORY)
        self._mirror = MirrorChoice(self.view.homography, self._half_size)

    @property
    def speed_px_s(self) -> float:
        """The largest speed of a corner's coordinates."""
        velocities = corner_velocities(self.view.homography, self._half_size, self._velocity)
        return float(np.abs(velocities).max() * self.view.lens.focal_px)

    def restarted(self, corners: Array, t_us: int) -> "Motion":
        """Return the motion of the same object, at rest at other corners."""
        motion = Motion(corners, t_us, self.size_m, self.view.lens)
        motion._mirror = self._mirror
        motion.note_state(State.COASTING)
        sigmas = np.full(4, _CORNER_SIGMA_PX / self.view.lens.focal_px)
        xy = self.view.lens.normalised(corners)
        seen = Sightings(CORNERS, xy, sigmas, votes=np.ones(4), drifts=np.zeros(4))
        motion.accept(motion.fitted(seen), seen, np.zeros((4, 2)))  # on the branch that it had
        return motion

    def note_state(self, state: State) -> None:
        """Take the object's verdict on the present place."""
        if state == State.TRACKING:
            self._mirror.hold(self.view.homography)
        else:
            self._mirror.let_go()

    def corner_velocities_at(self, t_us: int) -> Array:
        """Return the corners' (4, 2) velocities at a recent time, in about pixels per second."""
        _, homography, velocity = self._history[self._index(t_us)]
        return corner_velocities(homography, self._half_size, velocity) * self.view.lens.focal_px

    def path_since(self, t_us: int) -> tuple[Array, Array]:
        """Return the (n,) times of the fits since a time, and their (n, 4, 2) raw corners."""
        moments = list(itertools.islice(self._history, self._index(t_us), None))
        corners = np.concatenate([projected(moment.homography, CORNERS) for moment in moments])
        times_us = np.array([moment.t_us for moment in moments])
        return times_us, self.view.lens.pixels(corners).reshape(-1, 4, 2)

    def predict(self, t_us: int) -> None:
        """Go on to a later time."""
        elapsed_s = (t_us - self.t_us) / 1e6
        lens, homography = self.view
        step = self._velocity * min(elapsed_s, _GLIDE_S)
        self.view = View(lens, advanced(homography, self._half_size, step))
        self._velocity = self._velocity * math.exp(-elapsed_s / _GLIDE_S)
        added = self._wander(elapsed_s)
        self._covariance = self._covariance + added
        self._filter_covariance = self._filter_covariance + added
        self.t_us = t_us

    def fitted(self, seen: Sightings) -> Fit:
        """Return the fit of present sightings: from the prediction, or from its mirror image."""
        fitted = fit(self.view.homography, self._filter_covariance, self._half_size, seen)
        if self._half_size == NO_SIZE or not fitted.inliers:
            return fitted
        return self._mirror.chosen(fitted, seen, self.t_us)

    def fitted_at(self, t_us: int, seen: Sightings) -> Fit:
        """Return the fit of sightings of a recent time, from the plane that was accepted then."""
        homography = self._history[self._index(t_us)].homography
        return refit(homography, self._half_size, seen)

    def accept(self, fitted: Fit, seen: Sightings, velocities: Array) -> None:
        """Take a fit as the present place, with its sightings' (n, 2) normalised velocities."""
        self.view = View(self.view.lens, fitted.homography)
        self._covariance = fitted.own_covariance
        self._filter_covariance = fitted.covariance
        self._velocity = fit_velocity(fitted, self._half_size, seen.anchors, velocities)
        if self._history[-1].t_us == self.t_us:
            self._history.pop()
        self._history.append(_Moment(self.t_us, fitted.homography, self._velocity))

    def report(self, name: str, t_us: int, state: State, track_ids: Array) -> ObjectReport:
        """Return the report of the object that has this motion."""
        lens, homography = self.view
        now = projected(homography, CORNERS)
        soon = now + INSTANT_S * corner_velocities(homography, self._half_size, self._velocity)
        xy = lens.pixels(np.concatenate([now, soon]))
        is_rigid = self._half_size != NO_SIZE
        return ObjectReport(
            name=name,
            t_us=t_us,
            state=state,
            corners=xy[:4],
            corner_velocities_px_s=(xy[4:] - xy[:4]) / INSTANT_S,
            sigma_px=lens.focal_px * corner_sigma(homography, self._half_size, self._covariance),
            track_ids=track_ids,
            size_m=self.size_m,
            pose=pose_of(homography, self._half_size) if is_rigid else None,
            twist=self._velocity if is_rigid else None,
            covariance=self._pose_covariance() if is_rigid else None,
        )

    def _pose_covariance(self) -> Array:
        """Return the covariance, widened by the chance that the mirror image is the true pose."""
        covariance = self._covariance.copy()
        covariance[3:, 3:] += self._mirror.rotation_covariance()
        return covariance

    def _index(self, t_us: int) -> int:
        index = bisect.bisect_left(self._history, t_us, key=lambda moment: moment.t_us)
        return min(index, len(self._history) - 1)

    def _wander(self, elapsed_s: float) -> Array:
        return wander(self.view.homography, self._half_size, elapsed_s)
