"""Run the engine on a live stream, in which packets get lost, clocks jump and cameras fall silent.

An epoch is one unbroken stream, tracked by one engine. Track ids mean nothing outside their epoch.
"""

import bisect
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame
from gostop_ros.live.first_object import FirstObject
from gostop_ros.live.load_shedding import LoadShedder
from gostop_ros.live.presets import LiveSetup
from gostop_ros.objects.offline import REPORT_INTERVAL_US
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.streams.monitor import (
    RECORDING,
    TOPIC,
    Arrival,
    Continuity,
    Silence,
    StreamState,
    Times,
    classify,
)
from gostop_ros.streams.outliers import typical_us, without_outliers
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.seeder import RefusalSink, Seed
from gostop_ros.tracking.tracks import Loss, Sink, State

logger = logging.getLogger(__name__)

_MAX_FRAME_OFFSET_US = 1_000_000  # a frame further from the events is on another clock
_MAX_FRAME_LEAD_US = 250_000  # how far a frame may overtake the first packet of its epoch
_RECENT_FRAMES = 8
_MISTIMED_FRAMES = 3  # in a row, with events between them, show that clock

TracksSink = Callable[[int, int, Array], None]  # takes the epoch, the time in µs, and `TRACK`s


@dataclass
class Totals:
    """Counts since the node started, over all epochs."""

    packets: int = 0
    lost_packets: int = 0
    events: int = 0
    skipped_packets: int = 0
    refused_events: int = 0
    advances_without_packets: int = 0
    frames: int = 0
    late_frames: int = 0
    decisions: int = 0
    stops: int = 0
    deferred_stops: int = 0


class LiveSupervisor:
    """Runs one engine for each epoch, and reports its tracks on an even grid of event time.

    Attributes:
        objects: They outlast an epoch. Their `reports` hold at the time of the last tracks.
    """

    def __init__(self, setup: LiveSetup, on_tracks: TracksSink) -> None:
        self.settings = setup.settings
        self.components = setup.components
        self.step_cost = setup.step_cost
        self.load_shedder = LoadShedder(round(setup.settings.tick_ms * 1000))
        self.engine: Engine | None = None
        self.objects = ObjectTracker()
        self.epoch = 0
        self.totals = Totals()
        self._on_tracks = on_tracks
        self._budget = Budget(setup.step_cost)
        self._stream = StreamState()
        self._recent_frames: deque[Frame] = deque(maxlen=_RECENT_FRAMES)
        self._mistimed_at_us: deque[int] = deque(maxlen=_MISTIMED_FRAMES)  # the engine's times
        self._first_object = FirstObject(setup.settings)
        self._epoch_start_us = 0
        self._last_epoch_end_us = 0
        self.components.check_capacity(self.settings)

    def configure(self, settings: TrackerNodeSettings) -> None:
        """Change the gate and `max_tracks`."""
        self.components.configure(settings)
        if self.engine:
            self.engine.configure(settings)
        self.settings = settings

    def recent_frame_times_us(self) -> list[int]:
        """Return the stamps of the last few frames, in the order in which they came."""
        return [frame.t_us for frame in self._recent_frames]

    def running_engine(self) -> Engine:
        """Return the engine, or raise a `GostopError` between epochs."""
        if not self.engine:
            raise GostopError("no events are arriving")
        return self.engine

    def end_epoch(self, loss: Loss) -> None:
        """Report every track as lost. The next packet starts a new epoch."""
        if self.engine:
            self._last_epoch_end_us = self.engine.now_us
            self.engine.end_all(loss)
            self.objects.interrupt(State.LOST)
            self._on_tracks(self.epoch, self.engine.now_us, self.engine.report())
        self.engine = None

    def add_frame(self, frame: Frame) -> None:
        """Take a frame from a topic.

        Raises:
            GostopError: Its clock or its size is not that of the events.
        """
        self._note_frame(frame)
        engine = self.engine
        if not engine:
            return
        ahead_us = frame.t_us - engine.now_us
        if abs(ahead_us) > _MAX_FRAME_OFFSET_US:
            self._refuse_mistimed_frame(engine.now_us, ahead_us)
            return
        self._mistimed_at_us.clear()
        late_before = engine.counters.late_frames
        engine.add_frame(frame)
        self.totals.late_frames += engine.counters.late_frames - late_before

    def add_packet(self, size: tuple[int, int], packet: Packet) -> bool:
        """Track a packet from a topic. Return False if it was skipped as a repeat."""
        engine = self.engine if self.engine and self.engine.size == size else None
        # The engine knows best how far the stream has got: `advance` moves it too.
        state = self._stream._replace(newest_us=engine.received_us) if engine else StreamState()
        times = times_of(packet)
        continuity, self._stream, lost = classify(state, Arrival(packet.seq, times), TOPIC)

        if continuity is Continuity.REPEAT:
            self.totals.skipped_packets += 1
            return False
        if continuity is Continuity.RESTART or not engine:
            engine = self._start_live_epoch(size, times.start_us)
        elif continuity is Continuity.GAP:
            self.totals.lost_packets += lost
            engine.skip(times.start_us)

        # The next packet has not come yet, so estimate this one's end from its start and middle.
        next_us = 2 * times.typical_us - times.start_us + TOPIC.max_step_back_us
        latest_us = times.typical_us + TOPIC.max_silence_us
        batch = without_outliers(packet.batch, size, engine.received_us, next_us, latest_us)
        self.totals.refused_events += len(packet.batch.events) - len(batch.events)
        self.totals.packets += 1
        self._step_and_report(engine, batch)
        return True

    def advance(self, t_us: int) -> bool:
        """Let time pass without events, on another stream's evidence. Return whether it moved."""
        engine = self.engine
        if not engine or not 0 < t_us - engine.received_us < TOPIC.max_silence_us:
            return False
        self._step_and_report(engine, EventBatch(NO_EVENTS, t_us))
        self.totals.advances_without_packets += 1
        return True

    def note_silence(self, silent_us: int) -> None:
        """Report the tracks as coasting, or end them, after no packet has come for a time.

        Their stamp stands still, because nothing newer is known.
        """
        continuity, self._stream, _ = classify(self._stream, Silence(silent_us), TOPIC)
        if continuity is Continuity.RESTART:
            self.end_epoch(Loss.EVENTS_MISSED)
        elif continuity is Continuity.GAP and self.engine:
            tracks = self.engine.report()
            tracks["state"][tracks["state"] == State.TRACKING] = State.COASTING
            self.objects.interrupt(State.COASTING)
            self._on_tracks(self.epoch, self.engine.now_us, tracks)

    def note_load(self, backlog_us: int, began_us: int, ended_us: int) -> None:
        """Shed or restore load, given a span of wall time spent on packets and their backlog."""
        engine = self.engine
        if engine and self.load_shedder.observe(backlog_us, engine.now_us, began_us, ended_us):
            self.load_shedder.adjust(engine, self.settings.max_tracks, self.objects.fewest_tracks)

    def start_replay(
        self,
        size: tuple[int, int],
        start_us: int,
        on_rows: Sink | None = None,
        on_refusal: RefusalSink | None = None,
    ) -> Engine:
        """Start an epoch with no step budget and no load shedding, as `gostop track` runs."""
        engine = self._start_epoch(size, start_us, on_rows, on_refusal or _log_refusal, None)
        engine.advance(start_us)
        self._stream = StreamState()
        return engine

    def replay_frame(self, frame: Frame) -> None:
        """Take a recording's frame, which its reader has checked."""
        self._note_frame(frame)
        if self.engine:
            self.engine.add_frame(frame)

    def replay_packet(self, size: tuple[int, int], packet: Packet) -> None:
        """Track a recording's packet. Its reader has checked the times, so only gaps are left."""
        engine = self.engine or self.start_replay(size, packet.start_us)
        continuity, self._stream, _ = classify(self._stream, Arrival(packet.seq), RECORDING)
        if continuity is Continuity.GAP:
            engine.skip(packet.start_us)
        self.totals.packets += 1
        self._step_and_report(engine, packet.batch)

    def _note_frame(self, frame: Frame) -> None:
        self._recent_frames.append(frame)
        self.totals.frames += 1
        self._first_object.note_frame(frame.t_us)

    def _refuse_mistimed_frame(self, now_us: int, ahead_us: int) -> None:
        """Blame the frames' clock, unless it may be the engine that has stalled or is waiting."""
        if now_us not in self._mistimed_at_us:
            self._mistimed_at_us.append(now_us)
        if len(self._mistimed_at_us) == _MISTIMED_FRAMES:
            side = "ahead of" if ahead_us > 0 else "behind"
            raise GostopError(f"frames are stamped {abs(ahead_us) / 1e6:.0f} s {side} the events")

    def _start_epoch(
        self,
        size: tuple[int, int],
        start_us: int,
        on_rows: Sink | None,
        on_refusal: RefusalSink,
        budget: Budget | None,
    ) -> Engine:
        self.end_epoch(Loss.RESET)
        self.engine = Engine(size, self.settings, on_rows, on_refusal, self.components, budget)
        # The host's time makes an epoch's number new even across restarts of the node.
        self.epoch = max(time.time_ns() // 1000, self.epoch + 1)
        self._epoch_start_us = start_us
        return self.engine

    def _start_live_epoch(self, size: tuple[int, int], start_us: int) -> Engine:
        self._budget = Budget(self.step_cost)
        engine = self._start_epoch(size, start_us, None, _log_refusal, self._budget)
        self.load_shedder.apply(engine)
        engine.skip(start_us)
        self._forget_frames_of_earlier_clock(start_us)
        for frame in self._recent_frames:  # those that overtook the first packet
            height, width = frame.image.shape[:2]
            if 0 <= frame.t_us - start_us < _MAX_FRAME_LEAD_US and (width, height) == size:
                engine.add_frame(frame)
        return engine

    def _forget_frames_of_earlier_clock(self, start_us: int) -> None:
        """Drop the frames from before a step back of the clock, which would look like new ones."""
        frames = list(self._recent_frames)
        steps_back = [i for i in range(1, len(frames)) if frames[i].t_us < frames[i - 1].t_us]
        if steps_back:
            self._recent_frames = deque(frames[steps_back[-1] :], _RECENT_FRAMES)
        elif start_us < self._last_epoch_end_us:  # no frame has come since the step
            self._recent_frames.clear()

    def _step_and_report(self, engine: Engine, batch: EventBatch) -> None:
        """Give the engine a batch, report its tracks whenever they are due, and count its work."""
        before = engine.counters
        deferred_before = self._budget.deferred
        events = batch.events
        span_us = (engine.received_us, batch.t_us)
        reports_us = self._grid_us(*span_us, 1e6 / self.settings.publish_rate_hz)
        updates_us = self._grid_us(*span_us, REPORT_INTERVAL_US)
        for due_us in sorted({*reports_us, *updates_us}):
            count = bisect.bisect_left(events["t_us"], due_us)  # searchsorted would copy the column
            engine.add_events(EventBatch(events[:count], due_us))
            events = events[count:]
            self._first_object.add_when_due(self.objects, engine, self._epoch_start_us)
            self.objects.update(engine)
            if due_us in reports_us:
                self._on_tracks(self.epoch, engine.now_us, engine.report())
        engine.add_events(EventBatch(events, batch.t_us))
        after = engine.counters

        totals = self.totals
        totals.events += len(batch.events)
        totals.refused_events += after.refused_events - before.refused_events
        totals.decisions += after.decisions - before.decisions
        totals.stops += after.stops - before.stops
        totals.deferred_stops += self._budget.deferred - deferred_before

    def _grid_us(self, after_us: int, until_us: int, wanted_period_us: float) -> range:
        """Return the times in a span at which every nth tick ends, for about the wanted period."""
        tick_us = self.load_shedder.tick_us
        period_us = tick_us * max(round(wanted_period_us / tick_us), 1)
        return range((after_us // period_us + 1) * period_us, until_us + 1, period_us)


def times_of(packet: Packet) -> Times:
    """Return a packet's times. Its start may be an outlier's, so it is kept near the rest."""
    middle_us = typical_us(packet.batch)
    start_us = min(max(packet.start_us, middle_us - TOPIC.max_silence_us), middle_us)
    return Times(start_us, middle_us, packet.batch.t_us)


def _log_refusal(seed: Seed, reason: str) -> None:
    logger.warning(f"point {seed.id} was not started: {reason}")
