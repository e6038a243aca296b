"""The tick: observe, then apply a stop mask."""

from dataclasses import dataclass, field

import numpy as np

from gostop_ros.core.records import NO_EVENTS, ROW, Array
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.event_ring import EventRing, serials_between
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.track_table import TrackTable
from gostop_ros.tracking.trackers import Tracker, at_rest
from gostop_ros.tracking.tracks import Loss, Sink, State, positions
from gostop_ros.tracking.windows import (
    CURSOR,
    PATCH_PX,
    new_windows,
    open_windows,
    run_ticks,
    stopping,
)

NO_SLOTS = np.empty(0, np.int64)


@dataclass
class TrackBatch:
    """Tracks that read the history together. New tracks catch up in a lane of their own."""

    slots: Array
    cursor: Array
    on_rows: Sink | None = None  # gets ROWs
    on_lost: Sink | None = None  # gets TRACKs
    budget: Budget | None = None  # with none, every stop is served
    others: Array = field(default_factory=NO_SLOTS.copy)  # tracks elsewhere, to serve as neighbours

    @classmethod
    def starting_at(cls, slots: Array, read: int, now_us: int) -> "TrackBatch":
        """A lane whose next event is the one with serial `read`."""
        return cls(slots, np.array([(read, now_us)], CURSOR))

    @property
    def read(self) -> int:
        """The serial of the next event."""
        return int(self.cursor.item()[0])

    @property
    def now_us(self) -> int:
        """The end of the last tick."""
        return int(self.cursor.item()[1])


class Stepper:
    """Runs lanes through the buffers, the gate and the tracker."""

    def __init__(
        self,
        size: tuple[int, int],
        tick_us: int,
        gate: Gate,
        tracker: Tracker,
        referee: bool = True,
        ring: Array | None = None,
    ) -> None:
        self._referee = referee  # without, tracks have no neighbours
        self.size, self.tick_us, self.gate, self.tracker = size, tick_us, gate, tracker
        self.history = EventRing(size, ring)
        self.table = TrackTable(size)
        self.windows = new_windows()
        self.decisions = self.stops = 0

    def start(self, seeds: Array, slots: Array, grey: Array | None, chosen: bool) -> None:
        """Seed slots from `ROW`s, which all bear the time of the frame `grey`, if there is one."""
        t_us = int(seeds["t_us"][0])
        self.table.start(slots, seeds, chosen, blind=grey is None)
        self.tracker.seed(slots, positions(seeds), grey, t_us)
        self.windows[slots] = 0
        self.windows["health"][slots] = 1
        self.flush(slots, t_us)

    def flush(self, slots: Array, t_us: int) -> None:
        """Empty the slots' windows, and start them again at `t_us`."""
        open_windows(self.windows, slots, self.table.tracks, t_us)

    def observe(self, lane: TrackBatch, until_us: int) -> Array:
        """Tick until the gate must be asked; return those slots, or none at `until_us`."""
        history = self.history
        asked: Array = run_ticks(
            history.ring, history.counters, lane.cursor, until_us, self.tick_us,
            self.windows, lane.slots, *self.size, *self.gate.rule,
        )  # fmt: skip
        self.decisions += len(asked)
        return asked

    def apply(self, lane: TrackBatch, asked: Array, stop: Array) -> None:
        """Stop the masked slots, and any whose window may grow no longer."""
        now_us = lane.now_us
        slots = stopping(self.windows, asked, stop, now_us, self.gate.rule.longest_us)
        self.stop(lane, slots, now_us)

    def stop(self, lane: TrackBatch, slots: Array, now_us: int) -> None:
        """Step the tracker on the slots' windows. Tracks that this loses leave the lane."""
        if lane.budget and len(slots):
            slots, waiting = lane.budget.split(slots, self.windows, self.table.tracks, now_us)
            if len(waiting):  # their windows stay open, and come up again at the next tick
                self.table.tracks["state"][waiting] = State.COASTING
                self.windows["asked_supported"][waiting] = 0
                self.windows["asked_length_us"][waiting] = 0
        if len(slots) == 0:
            return
        estimates = self.tracker.step(slots, self.windows, self.history, now_us)
        all_slots = np.concatenate([lane.slots, lane.others]) if len(lane.others) else lane.slots
        rows, misplaced, any_lost = self.table.record(
            all_slots if self._referee else NO_SLOTS, slots, estimates, self.windows, now_us
        )
        if len(misplaced[0]):
            self.tracker.place(*misplaced, now_us)
        self.stops += len(slots)
        if lane.on_rows:
            lane.on_rows(rows)
        if any_lost:
            self._drop_lost(lane)

    def finish(self, lane: TrackBatch, end_us: int) -> None:
        """Stop every window that is open at `end_us`, up to which the lane has run."""
        self.stop(lane, lane.slots[self.windows["start_us"][lane.slots] < end_us], end_us)

    def end(self, lane: TrackBatch, slots: Array, loss: Loss) -> None:
        """End some of a lane's tracks."""
        self.table.tracks["loss"][slots] = loss
        self._drop_lost(lane)

    def _drop_lost(self, lane: TrackBatch) -> None:
        is_lost = self.table.tracks["loss"][lane.slots] != Loss.NOT_LOST
        lost, lane.slots = lane.slots[is_lost], lane.slots[~is_lost]
        self.table.tracks["state"][lost] = State.LOST
        self.tracker.release(lost)
        if lane.on_lost and len(lost):
            lane.on_lost(self.table.tracks.take(lost))

    def run(self, lane: TrackBatch, until_us: int) -> None:
        """Tick up to `until_us`, with the gate deciding."""
        while len(asked := self.observe(lane, until_us)):
            now_us = lane.now_us
            self.apply(lane, asked, self.gate.decide(asked, self.windows, self.history, now_us))
            if now_us == until_us:
                break


def warm_up(gate: Gate, tracker: Tracker) -> None:
    """Compile or load every kernel now, and not when the first events are waiting."""
    side_px = 2 * PATCH_PX
    stepper, slots = Stepper((side_px, side_px), 1, gate, tracker), np.zeros(1, np.int64)
    seeds = np.array([(0, 0, side_px / 2, side_px / 2)], ROW)
    stepper.start(seeds, slots, np.zeros((side_px, side_px), np.uint8), chosen=False)
    stepper.history.append(NO_EVENTS)
    stepper.history.first_from(0, 0)
    serials_between(stepper.history.ring, 0, 0, 0)
    lane = TrackBatch.starting_at(slots, 0, 0)
    stepper.observe(lane, 1)
    stepper.apply(lane, slots, gate.decide(slots, stepper.windows, stepper.history, 1) | True)
    tracker.place(slots, at_rest(positions(seeds)), 1)
