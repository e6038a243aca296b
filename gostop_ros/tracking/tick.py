"""The tick: buffer events in each track's window, ask the gate, and step the tracks it stops."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import NO_EVENTS, ROW, Array, Frame
from gostop_ros.tracking import event_sums
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.event_ring import EventRing, serials_between
from gostop_ros.tracking.extrapolation import bring_to_present
from gostop_ros.tracking.gates import Gate
from gostop_ros.tracking.track_table import TrackTable
from gostop_ros.tracking.trackers import FrameReader, Tracker, at_rest
from gostop_ros.tracking.tracks import Loss, Sink, positions, with_states
from gostop_ros.tracking.validation.judge import Judged
from gostop_ros.tracking.windows import (
    CURSOR,
    PATCH_PX,
    new_windows,
    open_windows,
    run_ticks,
    slots_to_stop,
)

NO_SLOTS = np.empty(0, np.int64)
_RECHECK_US = 25_000  # after a gap


class Gap(NamedTuple):
    """A span of time whose events were lost."""

    start_us: int
    end_us: int


@dataclass
class Cohort:
    """Tracks that have read the event ring up to the same point.

    An engine has one main cohort. Tracks that start in the past catch up in a cohort of their own.
    """

    slots: Array
    cursor: Array  # one `CURSOR`
    on_rows: Sink | None = None  # gets `ROW`s
    gives_states: bool = False  # `on_rows` gets `STATED_ROW`s instead
    on_lost: Sink | None = None  # gets `TRACK`s
    budget: Budget | None = None  # with none, every stop is served
    other_neighbours: Array = field(default_factory=NO_SLOTS.copy)  # slots of another cohort

    @classmethod
    def starting_at(cls, slots: Array, read: int, now_us: int) -> "Cohort":
        """Return a cohort whose next event is the one with serial `read`."""
        return cls(slots, np.array([(read, now_us)], CURSOR))

    @property
    def read(self) -> int:
        """The serial of the next event."""
        read, _ = self.cursor.item()  # much quicker than reading a field by name
        return int(read)

    @property
    def now_us(self) -> int:
        """The end of the last tick."""
        _, now_us = self.cursor.item()
        return int(now_us)

    def emit(self, rows: Array, tracks: Array | None = None) -> None:
        """Pass `ROW`s to `on_rows`, if there is one. `tracks` are those of `with_states`."""
        if self.on_rows:
            self.on_rows(with_states(rows, tracks) if self.gives_states else rows)


class Stepper:
    """Owns the event ring, the windows and the track table, and moves cohorts of tracks on."""

    def __init__(
        self,
        size: tuple[int, int],
        tick_us: int,
        gate: Gate,
        tracker: Tracker,
        use_neighbours: bool = True,
        ring_memory: Array | None = None,
    ) -> None:
        self.ring = EventRing(size, ring_memory)
        self.size = self.ring.size
        self.tick_us = tick_us
        self.gate = gate
        self.tracker = tracker
        self.windows = new_windows()
        judge = tracker.judge if isinstance(tracker, Judged) else None
        self.table = TrackTable(self.size, self.windows, judge)
        self.decisions = 0
        self.stops = 0
        self._use_neighbours = use_neighbours

    def start(self, seeds: Array, slots: Array, frame: Frame | None, chosen: bool) -> None:
        """Start tracks at `ROW`s of one time. `frame` is that of the time, if there is one."""
        t_us = int(seeds["t_us"][0])
        self.table.start(slots, seeds, chosen, has_frame=frame is not None)
        self.tracker.seed(slots, positions(seeds), frame, t_us)
        self.windows[slots] = 0
        self.windows["fit_score"][slots] = 1
        self.flush(slots, t_us)

    def flush(self, slots: Array, t_us: int) -> None:
        """Empty the slots' windows, and start them again at `t_us`."""
        open_windows(self.windows, slots, self.table.tracks, t_us)
        if self._use_neighbours:
            self.table.limit_windows(slots)

    def set_deadline(self, slots: Array, t_us: int) -> None:
        """Have the slots stopped at the first tick that reaches `t_us`, whatever the gate says."""
        self.windows["deadline_us"][slots] = t_us

    def track_until(self, cohort: Cohort, until_us: int) -> None:
        """Run every tick that ends by `until_us`, with the gate deciding which tracks stop."""
        while len(asked := self.buffer_until_decision(cohort, until_us)):
            now_us = cohort.now_us
            stop = self.gate.decide(asked, self.windows, self.ring, now_us)
            self.apply_stops(cohort, asked, stop, now_us)
            if now_us == until_us:
                break

    def next_stops(self, cohort: Cohort, until_us: int) -> Array:
        """Tick until the gate is asked, or up to `until_us`. Return the slots to `step`."""
        asked = self.buffer_until_decision(cohort, until_us)
        if len(asked) == 0:
            return asked
        now_us = cohort.now_us
        stop = self.gate.decide(asked, self.windows, self.ring, now_us)
        return slots_to_stop(self.windows, asked, stop, now_us, self.gate.rule.longest_us)

    def cross_gap(self, cohort: Cohort, gap: Gap) -> None:
        """Take a cohort from its last tick before a gap to the gap's end. Its tracks coast."""
        self.track_until(cohort, gap.start_us)
        self.stop_all(cohort, gap.start_us)
        # The clock crosses the gap without the tracks, so that none of them is stepped in it.
        slots = cohort.slots
        cohort.slots = NO_SLOTS
        self.track_until(cohort, gap.end_us)
        cohort.slots = slots
        self.flush(slots, gap.end_us)
        self.table.coast(slots)
        # A resting track would otherwise coast until its gate's longest window ends.
        self.set_deadline(slots, gap.end_us + _RECHECK_US)

    def buffer_until_decision(self, cohort: Cohort, until_us: int) -> Array:
        """Fill windows until the gate must be asked. Return those slots, or none at `until_us`."""
        asked: Array = run_ticks(
            self.ring.view,
            cohort.cursor,
            self.windows,
            cohort.slots,
            self.size,
            self.gate.rule,
            self.tick_us,
            until_us,
        )
        self.decisions += len(asked)
        return asked

    def apply_stops(self, cohort: Cohort, asked: Array, stop: Array, now_us: int) -> None:
        """Step the `asked` slots that the mask `stop` selects, and any whose window must end."""
        slots = slots_to_stop(self.windows, asked, stop, now_us, self.gate.rule.longest_us)
        self.step(cohort, slots, now_us)

    def stop_all(self, cohort: Cohort, end_us: int) -> None:
        """Step every track whose window is open at `end_us`, up to which the cohort has run."""
        is_open = self.windows["start_us"][cohort.slots] < end_us
        self.step(cohort, cohort.slots[is_open], end_us)

    def end(self, cohort: Cohort, slots: Array, loss: Loss) -> None:
        """End some of a cohort's tracks."""
        self.table.set_loss(slots, loss)
        self.drop_lost(cohort)

    def step(self, cohort: Cohort, slots: Array, now_us: int) -> None:
        """Run the tracker on the slots' windows, and update their tracks."""
        if cohort.budget and len(slots):
            slots, deferred = cohort.budget.split(slots, self.windows, self.table.tracks, now_us)
            if len(deferred):  # their windows stay open, and are due again at the next tick
                self.table.coast(deferred)
                self.windows["asked_supported"][deferred] = 0
                self.windows["asked_length_us"][deferred] = 0
        if len(slots) == 0:
            return
        estimates = self.tracker.step(slots, self.windows, self.ring, now_us)
        rows, changed, any_lost = self.table.update(
            slots, estimates, self._neighbour_slots(cohort), now_us
        )
        if changed.any():
            self.tracker.place(slots[changed], estimates.compress(changed), now_us)
        self.stops += len(slots)
        cohort.emit(rows, self.table.tracks.take(slots) if cohort.gives_states else None)
        if any_lost:
            self.drop_lost(cohort)

    def _neighbour_slots(self, cohort: Cohort) -> Array:
        if not self._use_neighbours:
            return NO_SLOTS
        if len(cohort.other_neighbours):
            return np.concatenate([cohort.slots, cohort.other_neighbours])
        return cohort.slots

    def drop_lost(self, cohort: Cohort) -> None:
        """Take the tracks that have a loss out of a cohort, and report them."""
        is_lost = self.table.mark_lost(cohort.slots)
        lost = cohort.slots[is_lost]
        cohort.slots = cohort.slots[~is_lost]
        if cohort.on_lost and len(lost):
            cohort.on_lost(self.table.tracks.take(lost))


def warm_up(gate: Gate, tracker: Tracker) -> None:
    """Compile or load the kernels of the tick now, and not when the first events are waiting."""
    side_px = 2 * PATCH_PX
    stepper = Stepper((side_px, side_px), 1, gate, tracker)
    slots = np.zeros(1, np.int64)
    seeds = np.array([(0, 0, side_px / 2, side_px / 2)], ROW)
    frame = Frame(np.zeros((side_px, side_px), np.uint8), 0)
    stepper.start(seeds, slots, frame, chosen=False)
    stepper.ring.append(NO_EVENTS)
    stepper.ring.first_from(0, 0)
    serials_between(stepper.ring.view, 0, 0)
    event_sums.warm_up(stepper.ring)
    cohort = Cohort.starting_at(slots, 0, 0)
    stepper.buffer_until_decision(cohort, 1)
    gate.decide(slots, stepper.windows, stepper.ring, 1)
    stepper.apply_stops(cohort, slots, np.ones(1, bool), 1)
    stepper.table.positions_at(slots, 0)
    bring_to_present(stepper.table.tracks[slots], stepper.windows, slots, 1)
    poses = stepper.table.poses_at(slots, 0)
    measured = (
        tracker.read_frame(slots, poses, frame) if isinstance(tracker, FrameReader) else poses
    )
    stepper.table.correct_past(slots, poses, measured.copy(), 0)
    stepper.table.rewind(slots, poses, 0)
    tracker.place(slots, at_rest(positions(seeds)), 1)
    stepper.start(seeds, slots, None, chosen=False)  # without a frame, another tracker may serve
    tracker.step(slots, stepper.windows, stepper.ring, 1)
    tracker.place(slots, at_rest(positions(seeds)), 1)
