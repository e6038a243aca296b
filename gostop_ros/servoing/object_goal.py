"""A goal that is the view of an object, and so does not depend on any one of its tracks."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.goal import Goal
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.safety import UnusableTracksError
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.tracking.tracks import State

# The features are a grid on the object's plane, on which its outline is the square from -1 to 1.
_OUTLINE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)
_GRID = np.mgrid[-1:1:3j, -1:1:3j].reshape(2, -1).T
_GRID_IDS = -2 - np.arange(len(_GRID))  # which no track has
_INSTANT_S = 0.01
_MARGIN_PX = 8  # a track this near the outline may move with the object


@dataclass(frozen=True)
class ObjectView:
    """An object as the tracker last reported it.

    Attributes:
        id: It changes when another object takes the name.
        epoch: The tracker's epoch.
        t_us: The time at which the corners hold.
        state: Whether they are confirmed.
        xy: (4, 2) the corners, in raw pixels.
        velocity_px_s: (4, 2) their velocities.
        normalised: (4, 2) the corners on the plane z = 1, or none if the camera is uncalibrated.
        uncertainty_px: The standard deviation of a corner.
        depth_m: The depth of its centre, if it has a pose.
    """

    id: int
    epoch: int
    t_us: int
    state: int
    xy: Array
    velocity_px_s: Array
    normalised: Array
    uncertainty_px: float
    depth_m: float | None

    def is_as_recent_as(self, observation: Observation, settings: ServoSettings) -> bool:
        """Return whether it is of the tracks' epoch, and at most half of `timeout_ms` older."""
        behind_us = observation.t_us - self.t_us
        return self.epoch == observation.epoch and behind_us <= 1000 * settings.timeout_ms / 2


class ObjectGoal(Goal):
    """The present view of a named object. Unlike a goal of tracks, it outlasts an epoch.

    Raises:
        GostopError: There is no such object, or it cannot be steered by now.
    """

    def __init__(
        self,
        name: str,
        observation: Observation,
        objects: Mapping[str, ObjectView],
        settings: ServoSettings,
    ) -> None:
        if name not in objects:
            names = ", ".join(objects) or "none"
            raise GostopError(f"there is no object {name[:64]!r}; the objects are: {names}")
        view = objects[name]
        self.name = name
        self._object_id = view.id
        self._check_usable(view, observation, settings)
        super().__init__(observation, _grid_in(view.xy), _grid_in(view.normalised), image=None)
        self.assign_tracks(np.arange(len(_GRID)), _GRID_IDS, observation.t_us)
        self.depth_m = view.depth_m

    def is_among(self, objects: Mapping[str, ObjectView]) -> bool:
        """Return whether the object has been neither removed nor replaced."""
        return self.name in objects and objects[self.name].id == self._object_id

    def observe(
        self, observation: Observation, objects: Mapping[str, ObjectView], settings: ServoSettings
    ) -> Observation:
        """Return the tracks of the background, and the object's grid in place of its own tracks.

        Raises:
            UnusableTracksError: The object is not TRACKING, is too uncertain, or is stale.
        """
        view = objects[self.name]
        self._check_usable(view, observation, settings)
        xy = _grid_in(view.xy)
        soon_xy = _grid_in(view.xy + _INSTANT_S * view.velocity_px_s)
        background = observation.usable & ~_is_near(view.xy, observation.xy)
        count = len(_GRID)
        grid = {
            "id": _GRID_IDS,
            "usable": np.ones(count, bool),
            "removed": np.zeros(count, bool),
            "chosen": np.ones(count, bool),
            "xy": xy,
            "velocity_px_s": (soon_xy - xy) / _INSTANT_S,
            "normalised": _grid_in(view.normalised),
            "uncertainty_px": np.full(count, view.uncertainty_px),
            "since_measurement_s": np.zeros(count),
        }
        rows = {
            name: np.concatenate([values, getattr(observation, name)[background]])
            for name, values in grid.items()
        }
        return Observation(observation.epoch, observation.t_us, observation.calibrated, **rows)

    def _check_usable(
        self, view: ObjectView, observation: Observation, settings: ServoSettings
    ) -> None:
        if not view.is_as_recent_as(observation, settings):
            problem = "has no report as recent as the tracks"
        elif view.state != State.TRACKING:
            problem = "is COASTING" if view.state == State.COASTING else "is LOST"
        elif not view.uncertainty_px <= settings.max_uncertainty_px:
            problem = f"is uncertain by {view.uncertainty_px:.1f} px, over max_uncertainty_px"
        elif not all(map(_are_corners, (view.xy, view.velocity_px_s, view.normalised))):
            problem = "has no valid corners in normalised coordinates"
        else:
            return
        raise UnusableTracksError(f"the object {self.name} {problem}")


def _are_corners(values: Array) -> bool:
    return values.shape == (4, 2) and bool(np.isfinite(values).all())


def _grid_in(corners: Array) -> Array:
    """Return the grid's points, given where the outline's (4, 2) corners are seen."""
    homography = cv2.getPerspectiveTransform(_OUTLINE, corners.astype(np.float32))
    return np.asarray(cv2.perspectiveTransform(_GRID[None], homography)[0])


def _is_near(corners: Array, xy: Array) -> Array:
    """Return a mask of the (n, 2) points that lie in or near a clockwise outline."""
    sides = corners[[1, 2, 3, 0]] - corners
    inward = sides[:, ::-1] * (-1, 1) / (np.hypot(*sides.T)[:, None] + 1e-9)
    return np.asarray((((xy[:, None] - corners) * inward).sum(axis=2) > -_MARGIN_PX).all(axis=1))
