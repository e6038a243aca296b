"""The engine: a pure function from a stream of events, frames and chosen points to tracks."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame, check_sensor_size
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.components import Components, make_components
from gostop_ros.tracking.event_ring import LONG_AGO_US, LOOKAHEAD
from gostop_ros.tracking.seeding.seeder import RefusalSink, Seeder
from gostop_ros.tracking.tick import NO_SLOTS, Stepper, TrackBatch
from gostop_ros.tracking.tracks import Loss, Sink, State, as_rows

_BRIDGED_GAP_US = 10_000  # after a longer gap in the events, a feature could be anywhere
_BRIDGED_SHARE = 0.03  # of the time; more, and the errors of short gaps add up
_CREEP_PX_S = 3.0  # a feature can move this fast and fire too few events to be stopped


class Counters(NamedTuple):
    """What an engine has done since it was made."""

    decisions: int
    stops: int
    refused_events: int
    late_frames: int


class Engine:
    """Runs on event time alone: the same stream gives the same tracks, however it is cut up.

    `on_rows` gets the rows of a track file as they are made. `on_refusal` hears of each chosen
    point that could not be started when its time came. `parts` are built from the settings
    unless given. Without a `budget`, the engine waits for every step of the tracker.
    """

    def __init__(
        self,
        size: tuple[int, int],
        settings: TrackingSettings | None = None,
        on_rows: Sink | None = None,
        on_refusal: RefusalSink | None = None,
        parts: Components | None = None,
        budget: Budget | None = None,
    ) -> None:
        check_sensor_size(*size)
        settings = settings or TrackingSettings()
        self._parts = parts = parts or make_components(settings)
        parts.check_capacity(settings)
        self.size = size
        self.stepper = Stepper(
            size,
            round(settings.tick_ms * 1000),
            parts.gate,
            parts.tracker,
            settings.referee,
            parts.ring,
        )
        self._next_tick_us, self._missed_us = self.stepper.tick_us, 0.0
        self._lost: deque[Array] = deque(maxlen=MAX_TRACKS)  # bounded, in case nobody asks
        self._lane = TrackBatch.starting_at(NO_SLOTS, 0, LONG_AGO_US)
        self._lane.on_rows, self._lane.on_lost = on_rows, self._lost.append
        self._lane.budget = budget
        self._catching_up = Backfill(self.stepper, self._lane)
        self.seeder = Seeder(self._catching_up, settings, on_refusal)

    @property
    def now_us(self) -> int:
        """The end of the last tick."""
        return self._lane.now_us

    @property
    def slots(self) -> Array:
        """The slots of the living tracks, oldest first."""
        return self._lane.slots

    @property
    def received_us(self) -> int:
        """The time up to which events have been received. Earlier ones are now refused."""
        return self.stepper.history.newest_us

    @property
    def counters(self) -> Counters:
        """The counts of decisions, stops and rejected input."""
        return Counters(
            self.stepper.decisions,
            self.stepper.stops,
            self.stepper.history.refused,
            self.seeder.frames.late,
        )

    @property
    def newest_frame(self) -> Frame | None:
        """The newest frame that was received, whether or not it has taken effect."""
        return self.seeder.frames.newest

    @property
    def gate_description(self) -> str:
        """The gate in use, in words."""
        return self.stepper.gate.description

    def living_tracks(self) -> Array:
        """Return a copy of the living `TRACK`s as of their last stops, oldest first."""
        return self.stepper.table.tracks.take(self.slots)

    def trails(self) -> Array:
        """Return the living tracks' past `TRAIL_POINT`s: (tracks, TRAIL_LENGTH), in no order."""
        return self.stepper.table.trails[self.slots]

    def add_point(self, x: float, y: float, t_us: int, track_id: int | None = None) -> int:
        """Track the point that is at (x, y) at `t_us`, which may be yet to come; return its id."""
        return self.seeder.add_point(x, y, t_us, track_id)

    def add_point_now(self, x: float, y: float, t_us: int | None = None) -> int:
        """Like `add_point`, for a time that has come: by default, the newest frame's, or now.

        Raises:
            GostopError: The point cannot be started.
        """
        return self.seeder.add_point_now(x, y, t_us)

    def configure(self, settings: TrackingSettings) -> None:
        """Change the gate and `max_tracks`."""
        self._parts.configure(settings)
        self.stepper.gate = self._parts.gate
        self.seeder.settings = settings
        self.seeder.make_room(0)

    def set_tick(self, tick_us: int) -> None:
        """Change the tick, from the end of the one that has begun: its events are already read."""
        self._next_tick_us = tick_us

    def shed(self, most_tracks: int, chosen_too: bool = False) -> None:
        """End the least useful tracks above a number, and detect no more than that from now on."""
        self.seeder.most_detected = most_tracks
        tracks = self.stepper.table.tracks.take(self.slots)
        # A stable sort, so the oldest lead among equals.
        order = np.lexsort((tracks["state"] != State.TRACKING, ~tracks["chosen"]))
        spared = most_tracks if chosen_too else max(most_tracks, int(tracks["chosen"].sum()))
        self.stepper.end(self._lane, self.slots[order[spared:]], Loss.REMOVED)

    def add_frame(self, frame: Frame) -> None:
        """Take a frame. It must come before the events of `frame_delay_ms` after its stamp."""
        height, width = frame.image.shape[:2]
        if (width, height) != self.size:
            sizes = "frames are {} x {} px, but events are {} x {}"
            raise GostopError(sizes.format(width, height, *self.size))
        self.seeder.frames.add(frame, self.stepper.history.newest_us)

    def add_events(self, batch: EventBatch) -> None:
        """Take events, and run every tick that ends by the batch's time or its last event's."""
        history, events = self.stepper.history, batch.events
        self.seeder.note_start(int(events["t_us"][0]) if len(events) else batch.t_us)
        while len(events) > LOOKAHEAD:
            history.append(events[:LOOKAHEAD])
            self._run(history.newest_us)
            events = events[LOOKAHEAD:]
        history.append(events)
        history.close_before(batch.t_us)
        self._run(history.newest_us)

    def advance(self, t_us: int) -> None:
        """Let time pass with no events."""
        self.add_events(EventBatch(NO_EVENTS, t_us))

    def skip(self, t_us: int) -> None:
        """Go on at `t_us` after events were lost. Tracks coast over rare, short gaps, or end."""
        history, lane = self.stepper.history, self._lane
        self.stepper.finish(lane, history.newest_us)
        forgiven_us = _BRIDGED_SHARE * (history.newest_us - self._catching_up.events_from_us)
        self._missed_us = max(self._missed_us - forgiven_us, 0) + max(t_us - history.newest_us, 0)
        if self._missed_us > _BRIDGED_GAP_US:
            self.stepper.end(lane, lane.slots, Loss.EVENTS_MISSED)
            self._missed_us = 0
        history.close_before(t_us)
        self._catching_up.events_from_us = history.newest_us
        slots, lane.slots = lane.slots, NO_SLOTS
        self.stepper.run(lane, history.newest_us)
        lane.slots = slots
        self.stepper.flush(slots, history.newest_us)
        self.stepper.table.tracks["state"][slots] = State.COASTING

    def remove(self, track_id: int) -> bool:
        """End a track, or a point that waits to start; return whether there was one."""
        slots = self.slots[self.stepper.table.tracks["id"][self.slots] == track_id]
        self.stepper.end(self._lane, slots, Loss.REMOVED)
        return self.seeder.cancel(Loss.REMOVED, track_id) or len(slots) > 0

    def end_all(self, loss: Loss) -> None:
        """End every track, and every point that waits to start."""
        self.stepper.end(self._lane, self.slots, loss)
        self.seeder.cancel(loss)

    def finish(self, end_us: int) -> None:
        """End the stream. Every track that is alive at `end_us` gets a last row there."""
        self.advance(end_us)
        self.seeder.start_remaining(end_us)
        self.stepper.finish(self._lane, end_us)
        tracks = self.stepper.table.tracks[self.slots]
        if self._lane.on_rows:
            self._lane.on_rows(as_rows(tracks[tracks["known_us"] < end_us], end_us))

    def report(self) -> Array:
        """The living `TRACK`s as of now, then, once each, those lost since the last report."""
        tracks = self.stepper.table.tracks.take(self.slots)
        speed_px_s = np.hypot(tracks["vx_px_s"], tracks["vy_px_s"]) + _CREEP_PX_S
        unseen_px = speed_px_s * (self.now_us - tracks["known_us"]) / 1e6
        tracks["sigma_px"] = np.hypot(tracks["sigma_px"], unseen_px / 1.6)
        if self._lost:
            tracks = np.concatenate([tracks, *self._lost], dtype=tracks.dtype)
            self._lost.clear()
        return tracks

    def recent_events(self, span_us: int) -> Array:
        """The events of the last `span_us`, as `KEPT_EVENT`s."""
        return self.stepper.history.between(self.now_us - span_us, self.now_us, self._lane.read)

    def _run(self, until_us: int) -> None:
        tick_us = self.stepper.tick_us
        if (
            self._next_tick_us != tick_us
            and (tick_end_us := (self.now_us // tick_us + 1) * tick_us) <= until_us
        ):
            self._tick(tick_end_us)
            self.stepper.tick_us = self._next_tick_us
        self._tick(until_us)

    def _tick(self, until_us: int) -> None:
        tick_us = self.stepper.tick_us
        while True:
            # Strictly after the due time, so that any frame that is not late has come by then.
            tick_end_us = (max(self.seeder.next_due_us, self.now_us) // tick_us + 1) * tick_us
            self.stepper.run(self._lane, min(tick_end_us, until_us))
            if tick_end_us > until_us:
                return
            self.seeder.start_due(tick_end_us - 1, tick_end_us)
