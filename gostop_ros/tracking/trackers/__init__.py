"""A tracker estimates a feature's new pose from the events of a window that has ended."""

from enum import IntEnum
from typing import Protocol

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing

SEED_SIGMA_PX = 0.1


class Template(IntEnum):
    """Where a tracker's knowledge of a feature's appearance comes from.

    `FROM_FRAME` is the default, so only a tracker that can start without a frame sets another.
    """

    FROM_FRAME = 0
    MISSING = 1  # the feature has not yet moved far enough to learn one from its events
    FROM_EVENTS = 2  # so it fits whatever made those events, which may not be the chosen point
    OFF_CENTRE = 3  # from events, and its corner lies beside the point


ESTIMATE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("warp", "f8", (2, 2)),  # from offsets in the patch as it was seeded to offsets now
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("sigma_px", "f8"),  # standard deviation along the worst direction
        ("fit_score", "f8"),  # 1 while the feature explains its patch's events, 0 when it does not
        ("visibility", "f8"),  # the same for the patch's centre: the rest may be occluded
        ("is_inlier", "?"),  # the last informative events agreed with this pose
        ("template", "u1"),  # a `Template`
    ],
    align=True,
)


class Tracker(Protocol):
    """Keeps its own state for each feature, by slot. The engine decides a track's `State`.

    A slot is reused without notice: `seed` must overwrite all that the tracker holds for it.
    """

    description: str
    capacity: int  # the number of slots

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Start the slots at (n, 2) points of an 8-bit frame, or with none from events alone."""

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Return an `ESTIMATE` for each of the slots, whose windows end now.

        `windows` is indexed by slot. A window starts later than the slot's last step if events
        were lost in between.
        """

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Reinitialise the slots at `ESTIMATE`s. Their next windows start at `t_us`."""


def require_frame(grey: Array | None) -> Array:
    """Return the frame, or refuse to start a network without one."""
    if grey is None:
        raise GostopError("a learned tracker needs frames, or its referee")
    return grey


def at_rest(xy: Array) -> Array:
    """Return the `ESTIMATE`s of features that were just seeded at (n, 2) points."""
    estimates = np.zeros(len(xy), ESTIMATE)
    estimates["x"], estimates["y"] = xy.T
    estimates["warp"] = np.eye(2)
    estimates["sigma_px"] = SEED_SIGMA_PX
    estimates["fit_score"] = 1
    estimates["visibility"] = 1
    estimates["is_inlier"] = True
    return estimates
