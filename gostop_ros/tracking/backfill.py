"""Bring tracks from a past time up to the present, through the events in the ring."""

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.tick import Cohort, Stepper
from gostop_ros.tracking.tracks import as_rows


class Backfill:
    """Runs tracks in a temporary cohort until they reach the main one, whose budget pays for it."""

    def __init__(self, stepper: Stepper, main: Cohort) -> None:
        self.stepper = stepper
        self.main = main
        self.last_gap_us = LONG_AGO_US  # the end of the last gap, which no track can catch up over

    def can_start_at(self, t_us: int) -> bool:
        """Return whether the ring holds all events since a time."""
        remembered = self.stepper.ring.first_from(t_us, self.main.read) is not None
        return remembered and t_us >= self.last_gap_us

    def free_slots(self, count: int) -> Array:
        """Return the slots that the next `count` new tracks will get."""
        return np.setdiff1d(np.arange(MAX_TRACKS), self.main.slots, assume_unique=True)[:count]

    def start(self, seeds: Array, frame: Frame | None, until_us: int, chosen: bool) -> Cohort:
        """Start tracks at `ROW`s of one time, and return their cohort once it is at `until_us`.

        A track that is lost on the way is reported only if it was chosen.
        """
        slots = self.free_slots(len(seeds))
        self.stepper.start(seeds, slots, frame, chosen)
        return self.catch_up(slots, int(seeds["t_us"][0]), until_us, report_losses=chosen)

    def catch_up(self, slots: Array, from_us: int, until_us: int, report_losses: bool) -> Cohort:
        """Track slots whose windows start at `from_us` up to `until_us`, and return them."""
        read = self.stepper.ring.first_from(from_us, self.main.read)
        assert read is not None, "callers check that the events are remembered"
        cohort = Cohort.starting_at(slots, read, from_us)
        cohort.other_neighbours = self.main.slots
        if report_losses:
            cohort.on_lost = self.main.on_lost
        if self.main.budget:
            cohort.budget = Budget(self.main.budget.cost)
        self.stepper.track_until(cohort, until_us)
        if self.main.budget and cohort.budget:
            self.main.budget.charge(cohort.budget.spent_us)
        return cohort

    def merge(self, cohort: Cohort, seeded_us: int) -> None:
        """Add a cohort to the main one, with a row for each track updated since `seeded_us`.

        The steps on the way give no rows, because they were made after their time.
        """
        tracks = self.stepper.table.tracks[cohort.slots]
        updated = tracks[tracks["last_update_us"] > seeded_us]
        self.main.emit(as_rows(updated, self.main.now_us))
        self.main.slots = np.concatenate([self.main.slots, cohort.slots])
