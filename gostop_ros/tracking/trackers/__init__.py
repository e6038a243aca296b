"""Trackers move a feature when its window ends."""

from typing import Protocol

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing

ESTIMATE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("warp", "f8", (2, 2)),  # from the patch as it was seeded to the patch now
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("sigma_px", "f8"),  # along the worst direction
        ("health", "f8"),  # 1 while the feature explains its patch's events, 0 when it does not
        ("visibility", "f8"),  # the same for the feature's own surroundings: it may be half covered
        ("following", "?"),  # the last events that said anything bore this pose out
        ("blind", "?"),  # it has no frame, and has not yet moved far enough to learn its looks
        ("self_taught", "?"),  # it learned its looks from events, so they fit whatever made those
        ("off_centre", "?"),  # and what it learned lies beside the point, not at it
    ],
    align=True,
)


class Tracker(Protocol):
    """Holds what it knows of each feature by slot. The engine decides what a track's state is."""

    description: str
    most_tracks: int

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Start the slots at points of an 8-bit frame, or with none from events alone."""

    def step(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Use the slots' windows, which end now; return one `ESTIMATE` for each.

        A window starts later than the slot's last step if events were lost in between.
        """

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from `ESTIMATE`s that neighbours or a frame gave, for the next windows' start."""

    def release(self, slots: Array) -> None:
        """Forget the slots."""


def frame_for_network(grey: Array | None) -> Array:
    """A network cannot start from events."""
    if grey is None:
        raise GostopError("a learned tracker needs frames, or its referee")
    return grey


def at_rest(xy: Array) -> Array:
    """The `ESTIMATE`s of features that were just seeded."""
    estimates = np.zeros(len(xy), ESTIMATE)
    estimates["x"], estimates["y"] = xy.T
    estimates["warp"], estimates["sigma_px"] = np.eye(2), 0.1
    estimates["health"] = estimates["visibility"] = estimates["following"] = 1
    return estimates
