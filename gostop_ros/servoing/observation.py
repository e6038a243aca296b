"""The tracks at one time, in the form that the servo uses."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.tracking.tracks import Loss, State

_FLOAT_FIELDS = (
    "x",
    "y",
    "vx_px_s",
    "vy_px_s",
    "x_normalized",
    "y_normalized",
    "uncertainty_px",
    "since_measurement_s",
)
# The arrays of the FeatureTracks message that the servo reads.
MESSAGE_FIELDS = ("id", "state", "loss_reason", "chosen", *_FLOAT_FIELDS)
_MAX_MAGNITUDE = 1e5  # larger values are rejected, so that no product of them overflows


@dataclass(frozen=True)
class Observation:
    """One message of N tracks, as arrays with one row for each track.

    Attributes:
        epoch: The tracker's epoch. Ids mean nothing outside their epoch.
        t_us: The time at which the positions hold.
        calibrated: Whether the message had normalised coordinates.
        id: (N,) track ids.
        usable: (N,) whether the track is TRACKING and all its values are valid numbers.
        removed: (N,) whether the track was removed by a user.
        chosen: (N,) whether the track was requested, and not detected.
        xy: (N, 2) raw pixels.
        velocity_px_s: (N, 2) image velocities.
        normalised: (N, 2) undistorted coordinates on the plane z = 1.
        uncertainty_px: (N,) standard deviations of the positions.
        since_measurement_s: (N,) the time since each position was last measured.
    """

    epoch: int
    t_us: int
    calibrated: bool
    id: Array
    usable: Array
    removed: Array
    chosen: Array
    xy: Array
    velocity_px_s: Array
    normalised: Array
    uncertainty_px: Array
    since_measurement_s: Array

    @classmethod
    def from_fields(cls, epoch: int, t_us: int, fields: Mapping[str, Any]) -> "Observation":
        """Build an observation from the `MESSAGE_FIELDS` of a FeatureTracks message.

        Raises:
            GostopError: The arrays differ in length.
        """
        count = len(fields["id"])
        calibrated = count == 0 or len(fields["x_normalized"]) > 0
        if not calibrated:
            fields = {**fields, "x_normalized": np.zeros(count), "y_normalized": np.zeros(count)}
        if any(len(fields[name]) != count for name in MESSAGE_FIELDS):
            raise GostopError("the arrays of the tracks differ in length")
        floats = np.array([fields[name] for name in _FLOAT_FIELDS], float).T
        valid = (np.abs(floats) < _MAX_MAGNITUDE).all(axis=1)  # false for a NaN too
        return cls(
            epoch,
            t_us,
            calibrated,
            id=np.asarray(fields["id"], np.int64),
            usable=valid & (np.asarray(fields["state"]) == State.TRACKING),
            removed=np.asarray(fields["loss_reason"]) == Loss.REMOVED,
            chosen=np.asarray(fields["chosen"], bool),
            xy=floats[:, 0:2],
            velocity_px_s=floats[:, 2:4],
            normalised=floats[:, 4:6],
            uncertainty_px=floats[:, 6],
            since_measurement_s=floats[:, 7],
        )

    def within(self, max_uncertainty_px: float, max_age_s: float) -> "Observation":
        """Return a copy in which the tracks that are too uncertain or too old are not usable."""
        is_sharp = self.uncertainty_px <= max_uncertainty_px
        is_recent = self.since_measurement_s <= max_age_s
        return dataclasses.replace(self, usable=self.usable & is_sharp & is_recent)

    def find(self, ids: Array) -> tuple[Array, Array]:
        """Return the indices into `ids` of the tracks that are present, and their rows here."""
        if not len(self.id):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        order = self.id.argsort()
        rows = order.take(self.id.searchsorted(ids, sorter=order), mode="clip")
        indices = np.flatnonzero(self.id[rows] == ids)
        return indices, rows[indices]
