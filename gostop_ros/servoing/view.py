"""What the servo knows of the tracks at one time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.tracking.tracks import Loss, State

_PAIRS = (("x", "y"), ("vx_px_s", "vy_px_s"), ("x_normalized", "y_normalized"))
_FLOATS = (*(name for pair in _PAIRS for name in pair), "uncertainty_px")
FIELDS = ("id", "state", "loss_reason", "chosen", *_FLOATS)  # of the FeatureTracks message
_LARGEST = 1e5  # of any figure that is believed, so that no product of them overflows


@dataclass(frozen=True)
class View:
    """Parallel arrays. A feature is `usable` if it is TRACKING and its figures are numbers."""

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

    @classmethod
    def of(cls, epoch: int, t_us: int, fields: Mapping[str, Any]) -> "View":
        """Take the `FIELDS` of a FeatureTracks message."""
        count = len(fields["id"])
        calibrated = not count or bool(len(fields["x_normalized"]))
        if not calibrated:
            fields = {**fields, **dict.fromkeys(_PAIRS[2], np.zeros(count))}
        if any(len(fields[name]) != count for name in FIELDS):
            raise GostopError("the arrays of the tracks differ in length")
        floats = np.array([fields[name] for name in _FLOATS], float).T
        believable = (np.abs(floats) < _LARGEST).all(axis=1)  # a NaN fails
        return cls(
            epoch,
            t_us,
            calibrated,
            id=np.asarray(fields["id"], np.int64),
            usable=believable & (np.asarray(fields["state"]) == State.TRACKING),
            removed=np.asarray(fields["loss_reason"]) == Loss.REMOVED,
            chosen=np.asarray(fields["chosen"], bool),
            xy=floats[:, 0:2],
            velocity_px_s=floats[:, 2:4],
            normalised=floats[:, 4:6],
            uncertainty_px=floats[:, 6],
        )

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        """The places in `ids` of those that are in this view, and their rows here."""
        if not len(self.id):
            return self.id, self.id
        order = self.id.argsort()
        rows = order.take(self.id.searchsorted(ids, sorter=order), mode="clip")
        places = np.flatnonzero(self.id[rows] == ids)
        return places, rows[places]
