"""Correct tracks by later frames, for a tracker that can find its features in one.

A frame comes late. So it measures where a track was, and the correction is then carried along the
way that the track has gone since. A blurred or dark frame gives a wide measurement, which
changes little.
"""

import numpy as np

from gostop_ros.core.records import Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.tick import Cohort, Stepper
from gostop_ros.tracking.trackers import FrameReader
from gostop_ros.tracking.tracks import positions

_MOST_READS = 12  # in one frame
# A track is read once the time since its last reading, times its sigma and its way, is this much.
_DUE_PX_US = 40_000
_FULL_WAY_PX = 4.0
_RESTING_SHARE = 0.05  # of the urgency, for a track that has not moved
_BUSY_WINDOW_US = 100_000


class FrameCorrector:
    """Has the tracks that most need it measured in each frame."""

    def __init__(self, stepper: Stepper, cohort: Cohort, reader: FrameReader) -> None:
        self._stepper = stepper
        self._cohort = cohort
        self._reader = reader
        self._read_us = np.full(MAX_TRACKS, LONG_AGO_US)
        self._read_xy = np.zeros((MAX_TRACKS, 2))

    def correct(self, frame: Frame) -> None:
        """Use a frame that has just taken effect."""
        table = self._stepper.table
        slots = self._cohort.slots
        tracks = table.tracks.take(slots)
        waited_us = frame.t_us - np.maximum(self._read_us[slots], tracks["born_us"])
        way_px = np.linalg.norm(positions(tracks) - self._read_xy[slots], axis=1)
        # A short window at rest is full of events, which may be those of a cover.
        is_busy = (tracks["stops"] > 0) & (tracks["window_us"] < _BUSY_WINDOW_US)
        share = np.clip(way_px / _FULL_WAY_PX + is_busy, _RESTING_SHARE, 1)
        urgency = waited_us * tracks["sigma_px"] * share
        due = np.argsort(-urgency, kind="stable")[: min(_MOST_READS, np.sum(urgency > _DUE_PX_US))]
        budget = self._cohort.budget
        if len(due) == 0 or (budget and budget.is_low):
            return
        slots = slots[due]
        self._read_us[slots] = frame.t_us
        self._read_xy[slots] = positions(tracks)[due]
        past = table.poses_at(slots, frame.t_us)
        measured = self._reader.read_frame(slots, past, frame)
        if budget:
            budget.charge(budget.cost.call_us + budget.cost.track_us * len(slots))
        changed, present = table.correct_past(slots, past, measured, frame.t_us)
        for slot, estimate in zip(slots[changed, None], present[changed, None], strict=True):
            self._stepper.tracker.place(
                slot, estimate, int(table.tracks["last_update_us"][slot[0]])
            )
