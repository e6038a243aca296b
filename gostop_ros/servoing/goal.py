"""The goal: where the features should be in the image, and which track follows each of them."""

from collections.abc import Collection

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.servoing.observation import Observation

NO_TRACK = -1
_MISSING_AFTER_US = 300_000  # a track that was requested has started by then
_DEFAULT_FOCAL_LENGTH_PX = 300.0  # for a goal of one point, from which none can be measured
_MAX_LISTED_IDS = 20


def rms_radius(points: Array, weights: Array | None = None) -> float:
    """Return the root mean square distance of (N, 2) points from their centroid."""
    shares = np.full(len(points), 1 / len(points)) if weights is None else weights / weights.sum()
    centroid = shares @ points
    return float(np.sqrt(shares @ np.square(points - centroid).sum(axis=1)))


class Goal:
    """The desired positions of N points. It is valid for one epoch of the tracker.

    Attributes:
        epoch: That epoch.
        xy: (N, 2) desired positions, in raw pixels.
        normalised: (N, 2) the same, in normalised coordinates.
        image: The frame that shows the points at those positions, if there was one.
        ids: (N,) the track that follows each point, or `NO_TRACK`.
        focal_length_px: The scale from normalised coordinates to pixels.
        depth_m: The points' depth at the goal, if it is known. It replaces that parameter.
        may_tilt: Whether the points tell a tilt from a slide, so that `axes` may include tilts.
    """

    def __init__(
        self, observation: Observation, xy: Array, normalised: Array, image: Array | None
    ) -> None:
        self.epoch = observation.epoch
        self.xy = xy
        self.normalised = normalised
        self.image = image
        self.depth_m: float | None = None
        self.may_tilt = True
        self.ids = np.full(len(xy), NO_TRACK)
        self._last_seen_us = np.full(len(xy), observation.t_us - _MISSING_AFTER_US)
        self._removed_by_user = np.zeros(len(xy), bool)
        self._chosen_by_user = np.zeros(len(xy), bool)

        radius_px = rms_radius(xy)
        radius_normalised = rms_radius(normalised)
        if radius_px > 1 and radius_normalised > 1e-6:
            self.focal_length_px = radius_px / radius_normalised
        else:
            self.focal_length_px = _DEFAULT_FOCAL_LENGTH_PX

    @classmethod
    def from_tracks(
        cls, observation: Observation, ids: Collection[int], previous: "Goal | None"
    ) -> "Goal":
        """Make a goal of the tracks' present positions.

        It takes the given `ids`. With none, it takes the tracks that a user chose, or else all.

        Raises:
            GostopError: One of `ids` is not TRACKING, or there is no track to take.
        """
        absent = sorted(set(ids) - set(observation.id[observation.usable].tolist()))
        if absent:
            listed = ", ".join(map(str, absent[:_MAX_LISTED_IDS]))
            raise GostopError(f"these ids are not TRACKING: {listed}")

        chosen_by_user = observation.chosen & ~observation.removed
        if previous:
            # The tracker also marks as chosen the tracks that the servo requested for a goal.
            chosen_by_user &= ~np.isin(observation.id, previous.ids[~previous._chosen_by_user])

        if ids:
            selected = np.isin(observation.id, list(ids))
        elif chosen_by_user.any():
            selected = chosen_by_user
        else:
            selected = observation.usable
        rows = np.flatnonzero(selected & observation.usable)
        if not len(rows):
            kind = "chosen feature" if chosen_by_user.any() else "feature"
            raise GostopError(f"no {kind} is TRACKING")

        goal = cls(observation, observation.xy[rows], observation.normalised[rows], image=None)
        goal.assign_tracks(np.arange(len(rows)), observation.id[rows], observation.t_us)
        goal._chosen_by_user = chosen_by_user[rows]
        return goal

    def assign_tracks(self, indices: Array, ids: Array, t_us: int) -> None:
        """Record that the tracks `ids` follow the points at `indices`, from `t_us` on."""
        self.ids[indices] = ids
        self._last_seen_us[indices] = t_us

    def associate(self, observation: Observation) -> tuple[Array, Array]:
        """Note which points still have tracks, and return those whose tracks are usable.

        Returns:
            Their indices in the goal, and their rows in the observation.
        """
        indices, rows = observation.find(self.ids)
        self._last_seen_us[indices] = np.maximum(self._last_seen_us[indices], observation.t_us)
        self._removed_by_user[indices[observation.removed[rows]]] = True
        usable = observation.usable[rows]
        return indices[usable], rows[usable]

    def missing(self, t_us: int) -> Array:
        """Return the indices of the points that have no track, except those that a user removed."""
        untracked = t_us - self._last_seen_us >= _MISSING_AFTER_US
        return np.flatnonzero(untracked & ~self._removed_by_user)
