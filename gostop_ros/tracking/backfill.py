"""Bring tracks from a past time up to the present, through the events in the ring.

The work is spread over ticks, so that the running tracks never wait for it. It is counted by a
cost model and not by a clock, so the tick at which a track arrives depends on the stream alone.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.budget import Budget, StepCost
from gostop_ros.tracking.event_ring import LONG_AGO_US, NEVER_US
from gostop_ros.tracking.extrapolation import bring_to_present
from gostop_ros.tracking.tick import NO_SLOTS, Cohort, Gap, Stepper
from gostop_ros.tracking.tracks import Loss, State, as_rows
from gostop_ros.tracking.validation import thresholds

_SHARE = 0.8  # of real time, for the running tracks' steps and for catching up together
_LARGEST_BURST_US = 1000
_LARGEST_DEBT_US = 10_000
_LEAST_PACE = 1.5  # of the cohort that has waited longest, against the stream, whatever that costs
_TYPICAL_COST = StepCost(call_us=40, track_us=60)  # where none was measured
_DECISION_US = 20
_EVENT_US = 0.005
_STRIDE_US = 10_000  # of events to read at once
_UNSEEN_SPEED_PX_S = 100.0  # the standard deviation of a motion that is still to be tracked
_MOST_GAPS = 64

Arrival = Callable[[Cohort], None]


@dataclass
class _CatchUp:
    """A cohort that is behind the main one."""

    cohort: Cohort
    from_us: int
    end_us: int  # it stops here if the main cohort is further on
    on_arrival: Arrival | None  # if there is one, the tracks are on trial and are not reported
    gaps: deque[Gap]  # those ahead of it
    least_us: float  # how far `_LEAST_PACE` requires it to have come
    stopped: Array = field(default_factory=NO_SLOTS.copy)  # slots that wait for their step

    def is_at(self, t_us: int) -> bool:
        """Return whether it has done all of the ticks up to a time."""
        return self.cohort.now_us >= t_us and len(self.stopped) == 0


class Backfill:
    """Holds every track that is not yet in the main cohort, and runs them until they are."""

    def __init__(self, stepper: Stepper, main: Cohort) -> None:
        self.stepper = stepper
        self.main = main
        self._behind: list[_CatchUp] = []  # in the order of their coming
        self._gaps: deque[Gap] = deque()
        self._earliest_us = LONG_AGO_US  # no track can catch up from before this
        self._cost = main.budget.cost if main.budget else _TYPICAL_COST
        self._credit_us = 0.0
        self._counted_stops = 0

    @property
    def is_busy(self) -> bool:
        """Whether `advance` has work."""
        return bool(self._behind)

    def all_slots(self) -> Array:
        """Return the slots in use: the main cohort's, and then the others'."""
        return np.concatenate([self.main.slots, *(each.cohort.slots for each in self._behind)])

    def reported_slots(self) -> Array:
        """Return `all_slots` without the tracks on trial."""
        behind = [each.cohort.slots for each in self._behind if not each.on_arrival]
        return np.concatenate([self.main.slots, *behind]) if behind else self.main.slots

    def reported_tracks(self) -> Array:
        """Return copies of the `TRACK`s in `reported_slots`. Those that are behind are COASTING."""
        tracks = self.stepper.table.tracks.take(self.reported_slots())
        if len(behind := tracks[len(self.main.slots) :]):
            behind["state"] = State.COASTING
            unseen_px = _UNSEEN_SPEED_PX_S * (self.main.now_us - behind["last_update_us"]) / 1e6
            behind["sigma_px"] = np.hypot(behind["sigma_px"], unseen_px)
        return tracks

    def free_slots(self, count: int) -> Array:
        """Return the lowest `count` slots that are not in use."""
        is_free = np.ones(MAX_TRACKS, bool)
        is_free[self.all_slots()] = False
        return np.flatnonzero(is_free)[:count]

    def can_start_at(self, t_us: int) -> bool:
        """Return whether the ring holds the events since a time, with no long gap."""
        remembered = self.stepper.ring.first_from(t_us, self.main.read) is not None
        return remembered and t_us >= self._earliest_us

    def note_gap(self, gap: Gap, is_short: bool) -> None:
        """Take a gap in the events. Tracks cross a short one, and any other ends them all."""
        if not is_short:
            self.end(self.all_slots(), Loss.EVENTS_MISSED)
            self._gaps.clear()
            self._earliest_us = gap.end_us
            return
        self._gaps.append(gap)
        if len(self._gaps) > _MOST_GAPS:
            self._earliest_us = self._gaps.popleft().end_us
        for catch_up in self._behind:
            catch_up.gaps.append(gap)

    def end(self, slots: Array, loss: Loss) -> None:
        """End tracks, in whichever cohorts they are."""
        self.stepper.table.set_loss(slots, loss)
        for cohort in self._cohorts():
            self.stepper.drop_lost(cohort)

    def keep_best(self, count: int) -> None:
        """End all but `count` tracks. Detected ones go first, then the coasting, then the young."""
        slots = self.all_slots()
        tracks = self.stepper.table.tracks.take(slots)
        is_unsure = tracks["state"] != State.TRACKING
        is_unsure[len(self.main.slots) :] = True
        # The sort is stable, so the oldest come first among equals.
        self.evict(slots[np.lexsort((is_unsure, ~tracks["chosen"]))[count:]])

    def evict(self, slots: Array) -> None:
        """End tracks whose slots are needed."""
        self.end(slots, Loss.EVICTED)

    def start(
        self,
        slots: Array,
        seeds: Array,
        frame: Frame | None,
        chosen: bool,
        on_arrival: Arrival | None = None,
        end_us: int = NEVER_US,
    ) -> None:
        """Start tracks in the slots, at `ROW`s of one time. See `catch_up`."""
        self.stepper.start(seeds, slots, frame, chosen)
        self.catch_up(slots, int(seeds["t_us"][0]), on_arrival, end_us)

    def catch_up(
        self, slots: Array, from_us: int, on_arrival: Arrival | None = None, end_us: int = NEVER_US
    ) -> None:
        """Take slots out of any cohort, and track them over the next ticks from a past time.

        Args:
            slots: Slots whose windows start at `from_us`.
            from_us: A time that `can_start_at` allows.
            on_arrival: Makes this a trial, of which nothing is reported. It gets the cohort at the
                end, and the tracks that it leaves there join the main cohort.
            end_us: Ends a trial at a past time. `on_arrival` must then end all of its tracks.
        """
        for cohort in self._cohorts():
            cohort.slots = cohort.slots[~np.isin(cohort.slots, slots)]
        if not self._behind:
            self._credit_us = 0
            self._counted_stops = self.stepper.stops
        read = self.stepper.ring.first_from(from_us, self.main.read)
        assert read is not None, "callers check that the events are remembered"
        for other in self._behind:
            # Points that are added one by one share the tracker's calls, and check each other.
            is_level = (other.cohort.read, other.cohort.now_us) == (read, from_us)
            if is_level and other.from_us == from_us and not (on_arrival or other.on_arrival):
                other.cohort.slots = np.concatenate([other.cohort.slots, slots])
                return
        cohort = Cohort.starting_at(slots, read, from_us)
        cohort.on_lost = None if on_arrival else self.main.on_lost
        cohort.budget = Budget(self._cost) if self.main.budget else None
        gaps = deque(gap for gap in self._gaps if gap.end_us > from_us)
        self._behind.append(_CatchUp(cohort, from_us, end_us, on_arrival, gaps, from_us))

    def advance(self) -> None:
        """Do one tick's share of the work. The main cohort must be at the end of that tick."""
        tick_us = self.stepper.tick_us
        main_us = self._cost.track_us * (self.stepper.stops - self._counted_stops)
        self._credit_us += _SHARE * tick_us - main_us
        self._credit_us = min(self._credit_us, max(_LARGEST_BURST_US, _SHARE * tick_us))
        self._credit_us = max(self._credit_us, -_LARGEST_DEBT_US)
        oldest = self._behind[0]
        oldest.least_us = max(oldest.least_us, oldest.cohort.now_us - tick_us)
        oldest.least_us += _LEAST_PACE * tick_us
        # Those nearest to the present go first, so that a long way holds up no short one.
        for catch_up in sorted(self._behind, key=lambda each: -each.cohort.now_us):
            least_us = int(oldest.least_us) - tick_us if catch_up is oldest else LONG_AGO_US
            if self._credit_us > 0 or catch_up is oldest:
                self._run(catch_up, self.main.now_us, least_us)
        self._counted_stops = self.stepper.stops

    def close(self) -> None:
        """Forget the cohorts that are behind."""
        self._behind.clear()

    def finish(self, end_us: int) -> None:
        """Bring every track up to `end_us` now, which is as far as the main cohort has read."""
        while self._behind:
            self._run(self._behind[0], end_us, NEVER_US)

    def _cohorts(self) -> list[Cohort]:
        return [self.main, *(each.cohort for each in self._behind)]

    def _run(self, catch_up: _CatchUp, main_us: int, least_us: int) -> None:
        """Run a cohort up to `least_us`, and on while there is credit. Merge it at `main_us`."""
        stepper = self.stepper
        cohort = catch_up.cohort
        cohort.other_neighbours = self.main.slots
        if len(catch_up.stopped):  # some may have ended since
            catch_up.stopped = catch_up.stopped[np.isin(catch_up.stopped, cohort.slots)]
        needed_us = int(stepper.windows["start_us"][cohort.slots].min(initial=cohort.now_us))
        if not self.can_start_at(needed_us):
            self.end(cohort.slots, Loss.EVENTS_MISSED)
        end_us = min(catch_up.end_us, main_us)
        last_tick_us = end_us - end_us % stepper.tick_us
        while len(cohort.slots) and not catch_up.is_at(last_tick_us):
            if self._credit_us <= 0 and catch_up.is_at(least_us):
                return
            self._credit_us -= self._do_some(catch_up, end_us)
        self._behind = [each for each in self._behind if each is not catch_up]
        if len(cohort.slots):
            stepper.track_until(cohort, end_us)  # the end may lie between two ticks
        if catch_up.on_arrival:
            catch_up.on_arrival(cohort)
        if least_us != NEVER_US:  # or the stream has ended, and the last rows follow
            self._emit_rows(cohort.slots, catch_up.from_us)
        slots = np.concatenate([self.main.slots, cohort.slots])
        self.main.slots = slots[np.argsort(stepper.table.tracks["born_us"][slots], kind="stable")]

    def _do_some(self, catch_up: _CatchUp, end_us: int) -> float:
        """Step some stopped tracks, or else tick until one stops. Return the cost of that."""
        stepper = self.stepper
        cohort = catch_up.cohort
        if len(catch_up.stopped):
            count = max(int(_LARGEST_BURST_US / 2 / self._cost.track_us), 1)
            stops_before = stepper.stops
            stepper.step(cohort, catch_up.stopped[:count], cohort.now_us)
            catch_up.stopped = catch_up.stopped[count:]
            steps = stepper.stops - stops_before
            return self._cost.call_us * bool(steps) + self._cost.track_us * steps
        gap_us = catch_up.gaps[0].start_us if catch_up.gaps else NEVER_US
        read_before = cohort.read
        next_tick_us = (cohort.now_us // stepper.tick_us + 1) * stepper.tick_us
        if gap_us < next_tick_us:
            stepper.cross_gap(cohort, catch_up.gaps.popleft())
        else:
            until_us = min(end_us, gap_us, next_tick_us + _STRIDE_US)
            catch_up.stopped = stepper.next_stops(cohort, until_us)
        return _DECISION_US + _EVENT_US * (cohort.read - read_before)

    def _emit_rows(self, slots: Array, from_us: int) -> None:
        """Give one row for each track that has just arrived, if it was stepped and is located.

        The steps on the way give no rows, because they were made after their time.
        """
        tracks = self.stepper.table.tracks.take(slots)
        bring_to_present(tracks, self.stepper.windows, slots, self.main.now_us)
        is_located = tracks["sigma_px"] <= thresholds.LOCATED_SIGMA_PX
        is_new = tracks["last_update_us"] > from_us
        self.main.emit(as_rows(tracks[is_located & is_new], self.main.now_us), tracks)
