"""Decide which detected tracks give up their slots to new corners. Chosen tracks never do."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.event_sums import activity
from gostop_ros.tracking.seeding.corners import Detector
from gostop_ros.tracking.tracks import State

_COASTING_US = 120_000  # a track that has been in doubt for this long gives way to any corner
_MOVING_SHARE = 0.5  # of the slots, that moving corners may take from still ones
_STILL_PX = 1.0  # the most that a still track has moved,
_STILL_US = 500_000  # in this time
_MOST_REPLACED = 8  # still tracks, at one detection
_CELL_PX = 8
_ACTIVITY_US = 50_000
_MOVING_EVENTS = 40  # in 3 x 3 cells, above the image's median


class Turnover:
    """The room for new tracks at one detection, in a picture of the time `t_us`."""

    def __init__(self, backfill: Backfill, t_us: int, total: int) -> None:
        self._backfill = backfill
        self._t_us = t_us
        self._total = total
        table = backfill.stepper.table
        self._slots = backfill.all_slots()
        self._xy = table.positions_at(self._slots, t_us)
        tracks = table.tracks.take(self._slots)
        now_us = backfill.main.now_us
        may_go = ~tracks["chosen"] & (np.arange(len(tracks)) < len(backfill.main.slots))
        self._doubted_us = np.maximum(now_us - tracks["measured_us"], tracks["doubted_us"])
        self._is_stale = may_go & (tracks["state"] == State.COASTING)
        self._is_stale &= self._doubted_us >= _COASTING_US
        self._free = max(total - len(tracks), 0)

        moved = table.positions_at(self._slots, now_us)
        moved -= table.positions_at(self._slots, now_us - _STILL_US)
        self._is_still = np.hypot(*moved.T) < _STILL_PX
        self._is_moving_at: Array | None = None  # by cell, if tracks may be replaced for motion
        if self._places_for_motion() > 0 and (self._is_still & may_go).any():
            self._find_motion()
        self._may_go = may_go

    @property
    def has_room(self) -> bool:
        """Whether a corner could get a slot."""
        return bool(self._free or self._is_stale.any() or self._is_moving_at is not None)

    def take_corners(self, detector: Detector, strength: Array) -> Array:
        """Return the (n, 2) corners to start, and end the tracks whose slots they take."""
        room = self._free + int(self._is_stale.sum())
        taken_xy = self._xy[~self._is_stale]
        stale = np.flatnonzero(self._is_stale)
        leaving = stale[np.argsort(-self._doubted_us[stale], kind="stable")]
        moving = np.empty((0, 2))
        if self._is_moving_at is not None:
            still = self._still_tracks_by_crowding()[:_MOST_REPLACED]
            leaving = np.concatenate([leaving, still])
            height, width = strength.shape
            is_moving = self._is_moving_at.repeat(_CELL_PX, 0).repeat(_CELL_PX, 1)[:height, :width]
            count = min(self._places_for_motion(), room + len(still))
            moving = detector.select_lasting(strength * is_moving, taken_xy, self._total, count)
        others = detector.select_lasting(
            strength, np.concatenate([taken_xy, moving]), self._total, room - len(moving)
        )
        corners = np.concatenate([moving, others])
        self._backfill.evict(self._slots[leaving[: max(len(corners) - self._free, 0)]])
        return corners

    def _places_for_motion(self) -> int:
        return int(_MOVING_SHARE * self._total) - int(np.sum(~self._is_still & ~self._is_stale))

    def _find_motion(self) -> None:
        """Find the cells where something moves. No track in them is still."""
        main = self._backfill.main
        start_us = self._t_us - _ACTIVITY_US // 2
        counts = activity(
            self._backfill.stepper.ring, main.read, start_us, start_us + _ACTIVITY_US, _CELL_PX
        )
        counts = cv2.boxFilter(counts, -1, (3, 3), normalize=False)
        is_moving = counts > _MOVING_EVENTS + 2 * np.median(counts)
        last_cell = np.array(counts.shape[::-1]) - 1
        columns, rows = np.clip(self._xy // _CELL_PX, 0, last_cell).astype(int).T
        self._is_still &= ~is_moving[rows, columns]
        if is_moving.any() and self._places_for_motion() > 0:
            self._is_moving_at = is_moving

    def _still_tracks_by_crowding(self) -> Array:
        """Return the indices of the still tracks that may go, the most redundant first."""
        still = np.flatnonzero(self._is_still & self._may_go & ~self._is_stale)
        distances_px = np.linalg.norm(self._xy[still, None] - self._xy, axis=2)
        # Only older tracks count, so that of two close ones the younger goes and the older stays.
        distances_px[still[:, None] <= np.arange(len(self._xy))] = np.inf
        return np.asarray(still[np.argsort(distances_px.min(axis=1), kind="stable")])
