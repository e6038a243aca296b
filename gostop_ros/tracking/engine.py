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
from gostop_ros.tracking.event_ring import LONG_AGO_US, LOOKAHEAD, REMEMBERED
from gostop_ros.tracking.extrapolation import bring_to_present
from gostop_ros.tracking.gates.states import PolicyState
from gostop_ros.tracking.seeding.agenda import Agenda
from gostop_ros.tracking.seeding.seeder import RefusalSink
from gostop_ros.tracking.tick import NO_SLOTS, Cohort, Gap, Stepper
from gostop_ros.tracking.tracks import Loss, Sink, State, as_rows, make_rows, positions

_LONGEST_GAP_US = 10_000  # after a longer gap in the events, a feature could be anywhere
_TOLERATED_GAP_SHARE = 0.03  # of the time; with more, the errors of short gaps add up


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
        gives_states: Whether `on_rows` gets `STATED_ROW`s instead.
    """

    def __init__(
        self,
        size: tuple[int, int],
        settings: TrackingSettings | None = None,
        on_rows: Sink | None = None,
        on_refusal: RefusalSink | None = None,
        components: Components | None = None,
        budget: Budget | None = None,
        gives_states: bool = False,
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
        self._cohort.gives_states = gives_states
        self._cohort.on_lost = self._lost.append
        self._cohort.budget = budget
        self._backfill = Backfill(self._stepper, self._cohort)
        self._agenda = Agenda(self._backfill, settings, on_refusal)
        self._seeder = self._agenda.seeder
        self._requested_tick_us = self._stepper.tick_us
        self._missed_us = 0.0  # the gaps so far, less the tolerated share of the time between them
        self._last_gap_us = LONG_AGO_US
        self._started_slots = NO_SLOTS  # by `start_tracks`
        self._asked_slots = NO_SLOTS  # by `run_to_decision`

    def __del__(self) -> None:
        # An engine holds 100 MB, which must not wait for the cycle collector.
        if agenda := getattr(self, "_agenda", None):  # there is none if the constructor raised
            agenda.close()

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
            self._agenda.frames.late,
        )

    @property
    def newest_frame(self) -> Frame | None:
        """The newest frame that was received, whether or not it has taken effect."""
        return self._agenda.frames.newest

    @property
    def usable_frame(self) -> Frame | None:
        """The newest frame in effect, while recent frames are used to correct and find tracks."""
        return self._agenda.usable_frame

    @property
    def room(self) -> int:
        """How many more points can be chosen. It is below 0 if load is to be shed."""
        shed = max(self._seeder.max_tracks - self._agenda.detection_limit, 0)
        return self._seeder.room - shed

    @property
    def frame_fault(self) -> str:
        """How the events differ from the frames, in words, while frames are not used for that."""
        fault = self._agenda.monitor.fault
        return fault.words if fault else ""

    @property
    def gate_description(self) -> str:
        """The gate in use, in words."""
        return self._stepper.gate.description

    def living_tracks(self) -> Array:
        """Return a copy of the living `TRACK`s as of their last stops, oldest first.

        Those that are still catching up with the present come last, and are COASTING.
        """
        return self._backfill.reported_tracks()

    def trails(self) -> Array:
        """Return the living tracks' past `TRAIL_POINT`s: (tracks, TRAIL_LENGTH), in no order."""
        return self._table.trails[self._backfill.reported_slots()]

    def groups(self) -> Array:
        """Return, for each living track, the lowest id among those that move as one with it."""
        labels = self._table.tracks["id"][self._backfill.reported_slots()]
        slots = self._cohort.slots  # a track that is still behind is a group of its own
        if len(slots):
            labels[: len(slots)] = self._table.groups(slots, self.now_us)
        return np.asarray(labels)

    def present_tracks(self) -> Array:
        """Return the living `TRACK`s as of now.

        Positions are predicted from each track's last stop, and `sigma_px` allows for that.
        """
        tracks = self.living_tracks()
        bring_to_present(
            tracks, self._stepper.windows, self._backfill.reported_slots(), self.now_us
        )
        return tracks

    def tracks_at(self, t_us: int) -> Array:
        """Return the living `TRACK`s as they were at a recent time. Younger ones are COASTING."""
        tracks = self.living_tracks()
        poses = self._table.poses_at(self._backfill.reported_slots(), t_us)
        for field in ("x", "y", "vx_px_s", "vy_px_s", "sigma_px"):
            tracks[field] = poses[field]
        tracks["state"][tracks["born_us"] > t_us] = State.COASTING
        return tracks

    def report(self) -> Array:
        """Return `present_tracks`, followed by those that were lost since the last report."""
        tracks = self.present_tracks()
        if self._lost:
            tracks = np.concatenate([tracks, *self._lost], dtype=tracks.dtype)
            self._lost.clear()
        return tracks

    def recent_events(self, span_us: int, most: int = REMEMBERED) -> Array:
        """Return the events of the last `span_us` as `KEPT_EVENT`s, or about the `most` latest."""
        start_us = self.now_us - span_us
        first = self._cohort.read - most
        if first > 0:
            start_us = max(start_us, int(self._ring.take(first, first + 1)["t_us"][0]))
        return self._ring.between(start_us, self.now_us, self._cohort.read)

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

    def start_time(self, t_us: int | None = None) -> int:
        """Return the time that `add_point_now` would use, or raise its `GostopError`."""
        return self._seeder.start_time(t_us)

    def frame_at(self, t_us: int) -> Frame | None:
        """Return the frame whose exposure covers a time, if points can start in it."""
        return self._seeder.frame_at(t_us)

    def frame_since(self, t_us: int) -> Frame | None:
        """Return the newest frame in effect, if points can start in it and it is that recent."""
        frame = self._agenda.checked_frame
        return self.frame_at(frame.t_us) if frame and frame.t_us >= t_us else None

    def start_points(self, xy: Array, t_us: int, frame: Frame | None) -> Array:
        """Start (n, 2) chosen points of a past time at once, in its frame or from the events.

        Returns:
            The ids of the first of them, for which there is room. None is checked or refused.
        """
        return self._seeder.start_points(xy, t_us, frame)

    def remove_all(self, track_ids: Array) -> None:
        """End the living tracks that have these ids."""
        slots = self._backfill.reported_slots()
        self._backfill.end(slots[np.isin(self._table.tracks["id"][slots], track_ids)], Loss.REMOVED)

    def remove(self, track_id: int) -> bool:
        """End a track, or a point that waits to start; return whether there was one."""
        is_living = track_id in self.living_tracks()["id"]
        self.remove_all(np.array([track_id]))
        return self._seeder.cancel(Loss.REMOVED, track_id) or is_living

    def end_all(self, loss: Loss) -> None:
        """End every track, and every point that waits to start."""
        self._backfill.end(self._backfill.all_slots(), loss)
        self._seeder.cancel(loss)

    def shed(self, most_tracks: int, chosen_too: bool = False) -> None:
        """End tracks until `most_tracks` are left, and detect no more than that from now on.

        Detected tracks go before chosen ones, coasting before tracking, and young before old.
        Chosen tracks go only if `chosen_too`.
        """
        self._agenda.detection_limit = most_tracks
        chosen = 0 if chosen_too else int(self.living_tracks()["chosen"].sum())
        self._backfill.keep_best(max(most_tracks, chosen))

    def configure(self, settings: TrackingSettings) -> None:
        """Change the gate and `max_tracks`."""
        self._components.configure(settings)
        self._stepper.gate = self._components.gate
        self._seeder.max_tracks = settings.max_tracks
        self._backfill.keep_best(settings.max_tracks)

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
        self._agenda.frames.add(frame, self.received_us)

    def add_events(self, batch: EventBatch) -> None:
        """Take events, and run every tick that ends by the batch's time or its last event's."""
        events = batch.events
        if len(events):  # the time of an empty batch would depend on the packets
            self._agenda.note_stream_start(int(events["t_us"][0]))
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
        start_us = self.received_us
        self._ring.close_before(t_us)
        gap = Gap(start_us, self.received_us)
        tolerated_us = _TOLERATED_GAP_SHARE * (start_us - self._last_gap_us)
        self._missed_us = max(self._missed_us - tolerated_us, 0) + gap.end_us - start_us
        self._last_gap_us = gap.end_us
        is_short = self._missed_us <= _LONGEST_GAP_US
        if not is_short:
            self._missed_us = 0
        self._stepper.cross_gap(self._cohort, gap)
        self._backfill.note_gap(gap, is_short)

    def finish(self, end_us: int) -> None:
        """End the stream. Every track that is alive at `end_us` gets a last row there."""
        self.advance(end_us)
        self._agenda.finish(end_us)
        self._stepper.stop_all(self._cohort, end_us)
        tracks = self.living_tracks()
        self._cohort.emit(as_rows(tracks[tracks["last_update_us"] < end_us], end_us), tracks)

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
        """Track up to `until_us`, pausing at each tick at which the agenda has work."""
        tick_us = self._stepper.tick_us
        while True:
            # Strictly after the due time, so that any frame that is not late has come by then.
            pause_us = (max(self._agenda.next_due_us, self.now_us) // tick_us + 1) * tick_us
            self._stepper.track_until(self._cohort, min(pause_us, until_us))
            if pause_us > until_us:
                return
            self._agenda.do_due(pause_us - 1)

    # Stepping by hand, in place of `add_frame` and `add_events`: for training and for timing.

    def start_tracks(self, frame: Frame, xy: Array, first_slot: int = 0) -> None:
        """Start a new engine at a frame's time, with chosen tracks whose ids count from 0.

        Args:
            frame: The frame. It takes effect at once, and no point is refused.
            xy: The points in it, with shape (n, 2).
            first_slot: The tracks use n of the tracker's slots from this one. Engines whose ranges
                do not overlap can share a tracker.
        """
        ids = np.arange(len(xy))
        self._started_slots = first_slot + ids
        seeds = make_rows(ids, frame.t_us, xy)
        self._stepper.start(seeds, self._started_slots, frame, chosen=True)
        self._cohort.slots = self._started_slots
        self._cohort.cursor["now_us"] = frame.t_us

    def started_tracks(self) -> Array:
        """Return the `TRACK`s of `start_tracks` by id, as of now, including the lost ones."""
        tracks = self._table.tracks.take(self._started_slots)
        bring_to_present(tracks, self._stepper.windows, self._started_slots, self.now_us)
        return tracks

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
