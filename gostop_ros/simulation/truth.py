"""The exact tracks of a simulated scene's points."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import ROW, Array
from gostop_ros.simulation.motion import STEP_US

_BORDER_PX = 8  # a true track ends this close to the image's edge


@dataclass(frozen=True)
class Truth:
    """N exact tracks, at S steps of `STEP_US`.

    Attributes:
        start_us: The time of the first step.
        xy: (N, S, 2) positions.
        warps: (N, S, 2, 2) from offsets in each patch at the first step to offsets at each step.
        visible: (N, S) whether the point is inside the image, with nothing over it.
        in_view: (N, S) true until the track first reaches the image's border.
        bodies: (N,) the body or layer that each point is on.
    """

    start_us: int
    xy: Array
    warps: Array
    visible: Array
    in_view: Array
    bodies: Array

    @classmethod
    def of(
        cls,
        start_us: int,
        xy: Array,
        warps: Array,
        uncovered: Array,
        size: tuple[int, int],
        bodies: Array,
    ) -> "Truth":
        """Return the truth of tracks on a sensor of a size, given where nothing covers them."""
        x, y = np.moveaxis(xy, 2, 0)
        margin_px = np.minimum(np.minimum(x, size[0] - 1 - x), np.minimum(y, size[1] - 1 - y))
        in_view = np.logical_and.accumulate(margin_px >= _BORDER_PX, axis=1)
        visible = uncovered & (margin_px >= 0)
        return cls(
            start_us,
            np.asarray(xy, np.float32),
            np.asarray(warps, np.float32),
            visible,
            in_view,
            bodies,
        )

    def select(self, tracks: Array) -> "Truth":
        """Return some of the tracks, by their indices or by a mask."""
        columns = (self.xy, self.warps, self.visible, self.in_view, self.bodies)
        return Truth(self.start_us, *(column[tracks] for column in columns))

    def angle_and_log_scale(self, track: int) -> Array:
        """Return the rotation and the scaling nearest to one track's warps: (S, 2)."""
        a, b, c, d = self.warps[track].reshape(-1, 4).T
        angle = np.unwrap(np.arctan2(c - b, a + d))
        return np.column_stack([angle, np.log(np.hypot(c - b, a + d) / 2)])

    def rows(self, interval_us: int = 10_000) -> Array:
        """Return the tracks as `ROW`s of a track file, in time order."""
        sampled = np.arange(self.xy.shape[1]) % (interval_us // STEP_US) == 0
        steps, ids = np.nonzero((self.in_view & sampled).T)
        rows = np.empty(len(ids), ROW)
        rows["id"] = ids
        rows["t_us"] = self.start_us + steps * STEP_US
        rows["x"], rows["y"] = self.xy[ids, steps].T
        return rows
