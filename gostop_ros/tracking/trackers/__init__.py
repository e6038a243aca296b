"""A tracker estimates a feature's new pose from the events of a window that has ended."""

from typing import Protocol, runtime_checkable

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.tracking.event_ring import EventRing

SEED_SIGMA_PX = 0.1
HINTS = 8

ESTIMATE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("warp", "f8", (2, 2)),  # from offsets in the patch as it was seeded to offsets now
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("covariance", "f8", (2, 2)),  # of the position, in px², as this window gives it
        ("sigma_px", "f8"),  # standard deviation along the worst direction, with any drift
        ("doubt", "f8"),  # the probability that this is not the point at all
        ("visibility", "f8"),  # the probability that nothing covers the point
        (
            "hints",
            "f4",
            HINTS,
        ),  # any other signs of a good fit, for a judge that was trained on them
        ("is_from_frame", "?"),  # a later frame showed the point here
        ("is_predicted", "?"),  # the measurement was rejected, and this is the group's prediction
    ],
    align=True,
)


class Tracker(Protocol):
    """Keeps its own state for each feature, by slot. The engine decides a track's `State`.

    A slot is reused without notice: `seed` must overwrite all that the tracker holds for it.
    """

    description: str
    capacity: int  # the number of slots

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Start the slots at (n, 2) points of a frame, or with none from events alone."""

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Return an `ESTIMATE` for each of the slots, whose windows end now.

        `windows` is indexed by slot. A window starts later than the slot's last step if events
        were lost in between.
        """

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from `ESTIMATE`s. The slots' next windows start at `t_us`.

        One that `is_predicted` replaces a rejected measurement. One with no doubt at all was found
        in a frame. Any other is the tracker's own, nudged by the group.
        """


@runtime_checkable
class FrameReader(Protocol):
    """A tracker that can also find its features in a later frame."""

    def read_frame(self, slots: Array, poses: Array, frame: Frame) -> Array:
        """Return an `ESTIMATE` for each slot at the frame's time, given the `ESTIMATE`s `poses`."""


def at_rest(xy: Array) -> Array:
    """Return the `ESTIMATE`s of features that were just seeded at (n, 2) points."""
    estimates = np.zeros(len(xy), ESTIMATE)
    estimates["x"], estimates["y"] = xy.T
    estimates["warp"] = np.eye(2)
    estimates["sigma_px"] = SEED_SIGMA_PX
    estimates["covariance"] = SEED_SIGMA_PX**2 * np.eye(2)
    estimates["visibility"] = 1
    return estimates
