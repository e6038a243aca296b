"""Trackers move a feature when its window ends."""

from typing import Protocol

import numpy as np

from gostop_ros.streams.data import Array
from gostop_ros.tracking.history import EventHistory

ESTIMATE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("angle_rad", "f8"),
        ("log_scale", "f8"),
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("covariance_px2", "f8", (2, 2)),
        ("health", "f8"),  # 1 while the feature explains its patch's events, 0 when it does not
    ]
)


class Tracker(Protocol):
    """Holds what it knows of each feature by slot. The engine decides what a track's state is."""

    description: str
    most_tracks: int

    def seed(self, slots: Array, xy: Array, grey: Array, t_us: int) -> None:
        """Start the slots at points of an 8-bit frame."""

    def step(self, slots: Array, windows: Array, history: EventHistory, now_us: int) -> Array:
        """Use the slots' windows, which end now; return one `ESTIMATE` for each.

        A window starts later than the slot's last step if events were lost in between.
        """

    def release(self, slots: Array) -> None:
        """Forget the slots."""
