"""The engine: a pure function from a stream of events, frames and chosen points to tracks."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame, check_sensor_size
from gostop_ros.inference.network import Feeds
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.components import Components, make_components
from gostop_ros.tracking.event_ring import LONG_AGO_US, LOOKAHEAD
from gostop_ros.tracking.gates.states import PolicyState
from gostop_ros.tracking.seeding.seeder import RefusalSink, Seeder
from gostop_ros.tracking.tick import NO_SLOTS, Cohort, Stepper
from gostop_ros.tracking.tracks import Loss, Sink, State, as_rows, make_rows, positions

_LONGEST_GAP_US = 10_000  # after a longer gap in the events, a feature could be anywhere
_TOLERATED_GAP_SHARE = 0.03  # of the time; with more, the errors of short gaps add up
_CREEP_PX_S = 3.0  # a feature can move this fast and fire too few events to be stopped


class Counters(NamedTuple):
    """What an engine has done since it was made."""

    decisions: int
    stops: int
    refused_events: int
    late_frames: int


class Engine:
    """Tracks features on event time: a stream gives the same tracks however it is cut up.

    Feed it with `add_frame` and `add_events`, and read `report`. To take the gate's place, as
    training does, use `start_tracks` and the methods that follow it instead.

    Args:
        size: The sensor's width and height.
        settings: The parameters. By default, their defaults.
        on_rows: Gets the `ROW`s of a track file as they are made.
        on_refusal: Gets each chosen point that could not be started when its time came, and why.
        components: The gate and the tracker. By default they are built from the settings.
        budget: Limits the tracker's time. Without one, the engine waits for every step.
    """

    def __init__(
        self,
        size: tuple[int, int],
        settings: TrackingSettings | None = None,
        on_rows: Sink | None = None,
        on_refusal: RefusalSink | None = None,
        components: Components | None = None,
        budget: Budget | None = None,
    ) -> None:
        check_sensor_size(*size)
        settings = settings or TrackingSettings()
        self.size = size
        self._components = components or make_components(settings)
        self._components.check_capacity(settings)
        self._stepper = Stepper(
            size,
            round(settings.tick_ms * 1000),
            self._components.gate,
            self._components.tracker,
            use_neighbours=settings.referee,
            ring_memory=self._components.ring_memory,
        )
        self._ring = self._stepper.ring
        self._table = self._stepper.table
        self._lost: deque[Array] = deque(maxlen=MAX_TRACKS)  # bounded, in case nobody asks
        self._cohort = Cohort.starting_at(NO_SLOTS, 0, LONG_AGO_US)
        self._cohort.on_rows = on_rows
        self._cohort.on_lost = self._lost.append
        self._cohort.budget = budget
        self._backfill = Backfill(self._stepper, self._cohort)
        self._seeder = Seeder(self._backfill, settings, on_refusal)
        self._requested_tick_us = self._stepper.tick_us
        self._missed_us = 0.0  # the gaps so far, less the tolerated share of the time between them
        self._started_slots = NO_SLOTS  # by `start_tracks`
        self._asked_slots = NO_SLOTS  # by `run_to_decision`

    # Reading.

    @property
    def now_us(self) -> int:
        """The end of the last tick."""
        return self._cohort.now_us

    @property
    def received_us(self) -> int:
        """The time up to which events have been received. Earlier ones are now refused."""
        return self._ring.newest_us

    @property
    def counters(self) -> Counters:
        """The counts of decisions, stops and rejected input."""
        return Counters(
            self._stepper.decisions,
            self._stepper.stops,
            self._ring.refused,
            self._seeder.frames.late,
        )

    @property
    def newest_frame(self) -> Frame | None:
        """The newest frame that was received, whether or not it has taken effect."""
        return self._seeder.frames.newest

    @property
    def gate_description(self) -> str:
        """The gate in use, in words."""
        return self._stepper.gate.description

    def living_tracks(self) -> Array:
        """Return a copy of the living `TRACK`s as of their last stops, oldest first."""
        return self._table.tracks.take(self._cohort.slots)

    def trails(self) -> Array:
        """Return the living tracks' past `TRAIL_POINT`s: (tracks, TRAIL_LENGTH), in no order."""
        return self._table.trails[self._cohort.slots]

    def report(self) -> Array:
        """Return the living `TRACK`s as of now, followed by those lost since the last report.

        `sigma_px` includes the distance that a feature may have moved since its last update.
        """
        tracks = self.living_tracks()
        speed_px_s = np.hypot(tracks["vx_px_s"], tracks["vy_px_s"]) + _CREEP_PX_S
        unobserved_px = speed_px_s * (self.now_us - tracks["last_update_us"]) / 1e6
        tracks["sigma_px"] = np.hypot(tracks["sigma_px"], unobserved_px / 1.6)
        if self._lost:
            tracks = np.concatenate([tracks, *self._lost], dtype=tracks.dtype)
            self._lost.clear()
        return tracks

    def recent_events(self, span_us: int) -> Array:
        """Return the events of the last `span_us`, as `KEPT_EVENT`s."""
        return self._ring.between(self.now_us - span_us, self.now_us, self._cohort.read)

    # Adding and ending tracks, and changing settings.

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Track the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        return self._seeder.add_point(x, y, t_us, track_id)

    def add_point_now(self, x: float, y: float, t_us: int | None = None) -> int:
        """Like `add_point`, for a time that has come: by default, the newest frame's, or now.

        Raises:
            GostopError: The point cannot be started.
        """
        return self._seeder.add_point_now(x, y, t_us)

    def remove(self, track_id: int) -> bool:
        """End a track, or a point that waits to start; return whether there was one."""
        slots = self._cohort.slots
        matching = slots[self._table.tracks["id"][slots] == track_id]
        self._stepper.end(self._cohort, matching, Loss.REMOVED)
        return self._seeder.cancel(Loss.REMOVED, track_id) or len(matching) > 0

    def end_all(self, loss: Loss) -> None:
        """End every track, and every point that waits to start."""
        self._stepper.end(self._cohort, self._cohort.slots, loss)
        self._seeder.cancel(loss)

    def shed(self, most_tracks: int, chosen_too: bool = False) -> None:
        """End tracks until `most_tracks` are left, and detect no more than that from now on.

        Detected tracks go before chosen ones, coasting before tracking, and young before old.
        Chosen tracks go only if `chosen_too`.
        """
        self._seeder.detection_limit = most_tracks
        tracks = self.living_tracks()
        # The sort is stable, so the oldest come first among equals.
        best_first = np.lexsort((tracks["state"] != State.TRACKING, ~tracks["chosen"]))
        kept = most_tracks if chosen_too else max(most_tracks, int(tracks["chosen"].sum()))
        self._stepper.end(self._cohort, self._cohort.slots[best_first[kept:]], Loss.EVICTED)

    def configure(self, settings: TrackingSettings) -> None:
        """Change the gate and `max_tracks`."""
        self._components.configure(settings)
        self._stepper.gate = self._components.gate
        self._seeder.settings = settings
        self._seeder.make_room(0)

    def set_tick(self, tick_us: int) -> None:
        """Change the tick, from the end of the one that has begun: its events are already read."""
        self._requested_tick_us = tick_us

    # Feeding the stream.

    def add_frame(self, frame: Frame) -> None:
        """Take a frame. It must come before the events of `frame_delay_ms` after its stamp."""
        height, width = frame.image.shape[:2]
        if (width, height) != self.size:
            raise GostopError(
                f"frames are {width} x {height} px, but events are {self.size[0]} x {self.size[1]}"
            )
        self._seeder.frames.add(frame, self.received_us)

    def add_events(self, batch: EventBatch) -> None:
        """Take events, and run every tick that ends by the batch's time or its last event's."""
        events = batch.events
        self._seeder.note_stream_start(int(events["t_us"][0]) if len(events) else batch.t_us)
        while len(events) > LOOKAHEAD:
            self._ring.append(events[:LOOKAHEAD])
            self._process_received_events()
            events = events[LOOKAHEAD:]
        self._ring.append(events)
        self._ring.close_before(batch.t_us)
        self._process_received_events()

    def advance(self, t_us: int) -> None:
        """Let time pass with no events."""
        self.add_events(EventBatch(NO_EVENTS, t_us))

    def skip(self, t_us: int) -> None:
        """Go on at `t_us` after events were lost. Tracks coast over rare, short gaps, or end."""
        cohort = self._cohort
        gap_start_us = self.received_us
        self._stepper.stop_all(cohort, gap_start_us)
        tolerated_us = _TOLERATED_GAP_SHARE * (gap_start_us - self._backfill.last_gap_us)
        self._missed_us = max(self._missed_us - tolerated_us, 0) + max(t_us - gap_start_us, 0)
        if self._missed_us > _LONGEST_GAP_US:
            self._stepper.end(cohort, cohort.slots, Loss.EVENTS_MISSED)
            self._missed_us = 0
        self._ring.close_before(t_us)
        gap_end_us = self.received_us
        self._backfill.last_gap_us = gap_end_us
        # The clock crosses the gap without the tracks, so that none of them is stepped in it.
        slots = cohort.slots
        cohort.slots = NO_SLOTS
        self._stepper.track_until(cohort, gap_end_us)
        cohort.slots = slots
        self._stepper.flush(slots, gap_end_us)
        self._table.coast(slots)

    def finish(self, end_us: int) -> None:
        """End the stream. Every track that is alive at `end_us` gets a last row there."""
        self.advance(end_us)
        self._seeder.start_remaining(end_us)
        self._stepper.stop_all(self._cohort, end_us)
        tracks = self.living_tracks()
        self._cohort.emit(as_rows(tracks[tracks["last_update_us"] < end_us], end_us))

    def _process_received_events(self) -> None:
        """Run up to `received_us`, switching to a requested tick once the present one has ended."""
        until_us = self._ring.newest_us
        tick_us = self._stepper.tick_us
        if self._requested_tick_us != tick_us:
            tick_end_us = (self.now_us // tick_us + 1) * tick_us
            if tick_end_us <= until_us:
                self._track_and_seed_until(tick_end_us)
                self._stepper.tick_us = self._requested_tick_us
        self._track_and_seed_until(until_us)

    def _track_and_seed_until(self, until_us: int) -> None:
        """Track up to `until_us`, pausing at each tick at which the seeder has work."""
        tick_us = self._stepper.tick_us
        while True:
            # Strictly after the due time, so that any frame that is not late has come by then.
            pause_us = (max(self._seeder.next_due_us, self.now_us) // tick_us + 1) * tick_us
            self._stepper.track_until(self._cohort, min(pause_us, until_us))
            if pause_us > until_us:
                return
            self._seeder.start_due(pause_us - 1, pause_us)

    # Stepping by hand, in place of `add_frame` and `add_events`: for training and for timing.

    def start_tracks(self, frame: Frame, xy: Array, first_slot: int = 0) -> None:
        """Start a new engine at a grey frame's time, with chosen tracks whose ids count from 0.

        Args:
            frame: The frame. It takes effect at once, and no point is refused.
            xy: The points in it, with shape (n, 2).
            first_slot: The tracks use n of the tracker's slots from this one. Engines whose ranges
                do not overlap can share a tracker.
        """
        ids = np.arange(len(xy))
        self._started_slots = first_slot + ids
        seeds = make_rows(ids, frame.t_us, xy)
        self._stepper.start(seeds, self._started_slots, frame.image, chosen=True)
        self._cohort.slots = self._started_slots
        self._cohort.cursor["now_us"] = frame.t_us

    def started_tracks(self) -> Array:
        """Return a copy of the `TRACK`s of `start_tracks` by id, including the lost ones."""
        return self._table.tracks.take(self._started_slots)

    def run_to_decision(self, events: Array, until_us: int) -> Array:
        """Take at most `LOOKAHEAD` events, and tick until the gate's rule asks for a decision.

        Returns:
            The ids of the tracks to decide on. It is empty if `until_us` was reached with none.
        """
        self._ring.append(events[:LOOKAHEAD])
        self._asked_slots = self._stepper.buffer_until_decision(self._cohort, until_us)
        return np.asarray(self._asked_slots - self._started_slots[0])

    def policy_inputs(self, state: PolicyState) -> Feeds:
        """Return what a policy sees of the tracks that `run_to_decision` returned."""
        return state.read(self._asked_slots, self._stepper.windows, self._ring, self.now_us)

    def apply_stops(self, stop: Array) -> None:
        """Step the tracks that `run_to_decision` returned, where the mask `stop` is true."""
        self._stepper.apply_stops(self._cohort, self._asked_slots, stop, self.now_us)

    def stop_all(self) -> None:
        """Step every track now."""
        self._stepper.stop_all(self._cohort, self.now_us)

    def probe_tracker(self, start_us: int, end_us: int) -> Array:
        """Run the tracker alone on one window of every track, and return its (n, 2) positions.

        The engine must have run up to `start_us`, and have the events up to `end_us`. The tracks
        are not updated, so none is lost, and the windows stay filled for `probe_gate`.
        """
        stepper = self._stepper
        slots = self._cohort.slots
        stepper.flush(slots, start_us)
        while len(stepper.buffer_until_decision(self._cohort, end_us)):
            pass
        return positions(stepper.tracker.step(slots, stepper.windows, self._ring, end_us))

    def probe_gate(self, end_us: int) -> Array:
        """Return the gate's stop mask for every track's window up to `end_us`, and stop none."""
        stepper = self._stepper
        return stepper.gate.decide(self._cohort.slots, stepper.windows, self._ring, end_us)
