"""Start tracks, and remember where, so that they can start again if their frame proves wrong."""

import numpy as np

from gostop_ros.core.records import ROW, Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.backfill import Arrival, Backfill
from gostop_ros.tracking.frames.relocalizer import FrameRelocalizer
from gostop_ros.tracking.tick import Cohort
from gostop_ros.tracking.tracks import Loss, State, make_rows
from gostop_ros.tracking.validation import thresholds


class Starter:
    """Gives new tracks their ids and their slots."""

    def __init__(self, backfill: Backfill, relocalizer: FrameRelocalizer | None) -> None:
        self.backfill = backfill
        self.next_id = 0
        self._table = backfill.stepper.table
        self._relocalizer = relocalizer
        # By slot.
        self._seeds = np.zeros(MAX_TRACKS, ROW)
        self._has_frame = np.zeros(MAX_TRACKS, bool)

    def start_chosen(self, seeds: Array, frame: Frame | None) -> None:
        """Start tracks at `ROW`s of one time, which is the frame's if there is one."""
        self._start(self.backfill.free_slots(len(seeds)), seeds, frame, chosen=True)

    def start_detected(self, corners: Array, t_us: int, frame: Frame | None) -> None:
        """Try (n, 2) corners. Those that are not TRACKING once they catch up are never reported."""
        if len(corners) == 0:
            return
        seeds = make_rows(self.next_id + np.arange(len(corners)), t_us, corners)
        self.next_id += len(seeds)
        self._start(self.backfill.free_slots(len(seeds)), seeds, frame, False, self._admit)

    def end_chosen_since(self, t_us: int) -> None:
        """End the chosen tracks whose seeds are later than a time."""
        slots = self.backfill.all_slots()
        is_late = self._table.tracks["chosen"][slots] & (self._seeds["t_us"][slots] > t_us)
        self.backfill.end(slots[is_late], Loss.POOR_FIT)

    def restart_on_events(self, agreed_us: int) -> None:
        """Track again, from events alone, all that started in frames which have proved wrong.

        A chosen track goes back to its seed if the events since then are at hand. Any other goes
        back to `agreed_us`, when frames and events last agreed, or ends if it is younger than that.
        """
        backfill = self.backfill
        backfill.end(np.setdiff1d(backfill.all_slots(), backfill.reported_slots()), Loss.POOR_FIT)
        slots = backfill.all_slots()
        slots = slots[self._has_frame[slots]]
        seeds = self._seeds[slots]
        chosen = self._table.tracks["chosen"][slots]
        poses = self._table.poses_at(slots, agreed_us)
        from_seed = chosen & np.array([backfill.can_start_at(t) for t in seeds["t_us"]], bool)
        trail_start_us = self._table.trails["t_us"][slots].min(axis=1)
        from_trail = ~from_seed & (trail_start_us <= agreed_us) & backfill.can_start_at(agreed_us)
        from_trail &= poses["sigma_px"] <= thresholds.TRACKING_SIGMA_PX
        seeds["t_us"][from_trail] = agreed_us
        for axis in "xy":
            seeds[axis][from_trail] = poses[axis][from_trail]
        restarts = from_seed | from_trail
        backfill.end(slots[~restarts], Loss.POOR_FIT)
        for t_us, is_chosen in sorted(
            set(zip(seeds["t_us"][restarts], chosen[restarts], strict=True))
        ):
            some = restarts & (seeds["t_us"] == t_us) & (chosen == is_chosen)
            self._start(slots[some], seeds[some], None, bool(is_chosen))

    def _start(
        self,
        slots: Array,
        seeds: Array,
        frame: Frame | None,
        chosen: bool,
        on_arrival: Arrival | None = None,
    ) -> None:
        self._seeds[slots] = seeds
        self._has_frame[slots] = frame is not None
        if self._relocalizer:
            self._relocalizer.set_references(slots, seeds, frame)
        self.backfill.start(slots, seeds, frame, chosen, on_arrival)

    def _admit(self, cohort: Cohort) -> None:
        failed = self._table.tracks["state"][cohort.slots] != State.TRACKING
        self.backfill.stepper.end(cohort, cohort.slots[failed], Loss.POOR_FIT)
        self.backfill.main.emit(self._seeds[cohort.slots])
