"""Bring tracks from a past time up to the present, through the remembered events."""

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.tick import Stepper, TrackBatch
from gostop_ros.tracking.tracks import as_rows


class Backfill:
    """Runs side lanes for one main lane, whose budget pays for them."""

    def __init__(self, stepper: Stepper, lane: TrackBatch) -> None:
        self.stepper, self.lane = stepper, lane
        self.events_from_us = LONG_AGO_US  # no track can catch up across a gap before this

    def can_start_at(self, t_us: int) -> bool:
        """Whether all events since a time are at hand."""
        remembered = self.stepper.history.first_from(t_us, self.lane.read) is not None
        return remembered and t_us >= self.events_from_us

    def free_slots(self, count: int) -> Array:
        """The slots that the next new tracks will get."""
        return np.setdiff1d(np.arange(MAX_TRACKS), self.lane.slots, assume_unique=True)[:count]

    def start(self, seeds: Array, grey: Array | None, until_us: int, chosen: bool) -> TrackBatch:
        """Start tracks at `ROW`s of one time, and run them. Only chosen ones' losses are told."""
        slots = self.free_slots(len(seeds))
        self.stepper.start(seeds, slots, grey, chosen)
        return self.run(slots, int(seeds["t_us"][0]), until_us, tell_losses=chosen)

    def run(self, slots: Array, from_us: int, until_us: int, tell_losses: bool) -> TrackBatch:
        """Run slots whose windows start at `from_us`."""
        read = self.stepper.history.first_from(from_us, self.lane.read)
        assert read is not None, "callers check that the events are remembered"
        side = TrackBatch.starting_at(slots, read, from_us)
        side.on_lost = self.lane.on_lost if tell_losses else None
        side.budget = self.lane.budget and Budget(self.lane.budget.cost)
        side.others = self.lane.slots
        self.stepper.run(side, until_us)
        if side.budget and self.lane.budget:
            self.lane.budget.charge(side.budget.spent_us)
        return side

    def join(self, side: TrackBatch, newer_than_us: int) -> None:
        """The steps of catching up give no rows, because they were made after their time."""
        tracks = self.stepper.table.tracks[side.slots]
        self.emit(as_rows(tracks[tracks["known_us"] > newer_than_us], self.lane.now_us))
        self.lane.slots = np.concatenate([self.lane.slots, side.slots])

    def emit(self, rows: Array) -> None:
        """Give rows to whoever listens to the main lane."""
        if self.lane.on_rows:
            self.lane.on_rows(rows)
