"""The engine behind a network: packets get lost, clocks jump, and the camera may fall silent."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame
from gostop_ros.live.load_shedding import LoadShedder
from gostop_ros.live.presets import LiveSetup, check_live_gate
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.streams.ordering import typical_us, without_outliers
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.seeder import RefusalSink, Seed
from gostop_ros.tracking.tracks import Loss, Sink, State

logger = logging.getLogger(__name__)


STALE_US = 50_000  # of silence, after which no track is TRACKING
_GIVE_UP_US = 1_000_000
_CLOCK_JUMP_US = 1_000_000
_EARLY_FRAME_US = 250_000  # how far a frame may overtake the first packet of its epoch
_REPEAT_US = 50_000  # packets no further back than this are repeats or strays, and no restart

TracksSink = Callable[[int, int, Array], None]  # the epoch, the stamp in µs, and TRACKs


@dataclass
class Totals:
    """Counts since the start, over all epochs."""

    packets: int = 0
    lost_packets: int = 0
    events: int = 0
    skipped_packets: int = 0
    refused_events: int = 0
    quiet_advances: int = 0
    frames: int = 0
    late_frames: int = 0
    decisions: int = 0
    stops: int = 0
    stops_put_off: int = 0


class LiveSupervisor:
    """Runs one engine for each epoch, and reports its tracks at a steady rate of event time."""

    def __init__(self, setup: LiveSetup, on_tracks: TracksSink) -> None:
        self.settings, self.parts, self.step_cost = setup.settings, setup.parts, setup.step_cost
        self._on_tracks, self._budget = on_tracks, Budget(setup.step_cost)
        self.load_shedder = LoadShedder(round(setup.settings.tick_ms * 1000))
        self.engine: Engine | None = None
        self.epoch = 0
        self.totals = Totals()
        self._frames: deque[Frame] = deque(maxlen=8)  # they may overtake an epoch's first packet
        self._seq = self._next_report_us = self._ended_us = 0
        self._went_back = False
        self.parts.check_capacity(self.settings)
        without_outliers(
            EventBatch(NO_EVENTS, 0), (1, 1), 0, 0, 0
        )  # compile before packets queue up

    def configure(self, settings: TrackerNodeSettings) -> None:
        """Change the gate and `max_tracks`."""
        if settings.gate != self.settings.gate:
            check_live_gate(settings.gate)
        self.parts.configure(settings)
        if self.engine:
            self.engine.configure(settings)
        self.settings = settings

    def add_frame(self, frame: Frame) -> None:
        """Take a frame."""
        self._frames.append(frame)
        self.totals.frames += 1
        if self.engine:
            if abs(ahead_us := frame.t_us - self.engine.now_us) > _CLOCK_JUMP_US:
                side = "ahead of" if ahead_us > 0 else "behind"
                raise GostopError(
                    f"frames are stamped {abs(ahead_us) / 1e6:.0f} s {side} the events"
                )
            late = self.engine.counters.late_frames
            self.engine.add_frame(frame)
            self.totals.late_frames += self.engine.counters.late_frames - late

    def add_packet(self, size: tuple[int, int], packet: Packet) -> bool:
        """Take a packet; return False if it was a repeat, or came out of order."""
        engine, t_us = self.engine, typical_us(packet.batch)
        start_us = packet.start_us
        if len(packet.batch.events):  # the first of which may be a stray
            start_us = min(max(start_us, t_us - _CLOCK_JUMP_US), t_us)
        if engine and size == engine.size:
            back_us = engine.received_us - t_us
            is_old = 0 < back_us <= _CLOCK_JUMP_US and packet.batch.t_us <= t_us + back_us
            is_old |= packet.seq < self._seq and back_us == 0
            if is_old and (
                back_us <= _REPEAT_US or not (self._went_back or packet.seq < self._seq)
            ):
                self._went_back = back_us > _REPEAT_US  # if the next one is too, so is the clock
                self._seq += packet.seq == self._seq + 1 and back_us <= _REPEAT_US
                self.totals.skipped_packets += 1
                return False
            if is_old or packet.seq < self._seq or abs(back_us) > _CLOCK_JUMP_US:
                engine = None
            elif packet.seq > self._seq + 1:
                self.totals.lost_packets += packet.seq - self._seq - 1
                engine.skip(start_us)
        if not engine or size != engine.size:
            engine = self._start_epoch(size, start_us)
        self._went_back, newest_us = False, engine.received_us
        then_us, latest_us = 2 * t_us - start_us + _REPEAT_US, t_us + _CLOCK_JUMP_US
        batch = without_outliers(packet.batch, size, newest_us, then_us, latest_us)
        self.totals.refused_events += len(packet.batch.events) - len(batch.events)
        self._track(engine, Packet(packet.seq, start_us, batch))
        return True

    def note_turn(self, behind_us: int, began_us: int, ended_us: int) -> None:
        """A span of wall time went on packets, of which `behind_us` of event time had queued up."""
        if self.load_shedder.note_turn(behind_us, began_us, ended_us) and self.engine:
            self.load_shedder.steer(self.engine, self.settings.max_tracks)

    def advance(self, t_us: int) -> bool:
        """Another stream shows that time has passed without events. Return whether that is news."""
        engine = self.engine
        if not engine or not 0 < t_us - engine.received_us < _CLOCK_JUMP_US:
            return False
        self._run(engine, EventBatch(NO_EVENTS, t_us))
        self.totals.quiet_advances += 1
        return True

    def start_replay(
        self,
        size: tuple[int, int],
        start_us: int,
        on_rows: Sink | None = None,
        on_refusal: RefusalSink | None = None,
    ) -> Engine:
        """Begin an epoch that waits for every step, as `gostop track` does."""
        engine = self._new_engine(size, start_us, on_rows, on_refusal or self._log_refusal, None)
        engine.advance(start_us)
        self._seq = -1
        return engine

    def replay_frame(self, frame: Frame) -> None:
        """Take a recording's frame, which its reader has checked."""
        self.totals.frames += 1
        if self.engine:
            self.engine.add_frame(frame)

    def replay_packet(self, size: tuple[int, int], packet: Packet) -> None:
        """Take a recording's packet, which its reader has put in order."""
        if self.engine and packet.seq > self._seq + 1:
            self.engine.skip(packet.start_us)
        self._track(self.engine or self.start_replay(size, packet.start_us), packet)

    def note_silence(self, silent_us: int) -> None:
        """No packet has come for this long. The stamp stands still: nothing newer is known."""
        if silent_us >= _GIVE_UP_US:
            self.end_epoch(Loss.EVENTS_MISSED)
        elif self.engine and silent_us >= STALE_US:
            tracks = self.engine.report()
            tracks["state"][tracks["state"] == State.TRACKING] = State.COASTING
            self._on_tracks(self.epoch, self.engine.now_us, tracks)

    def end_epoch(self, loss: Loss) -> None:
        """Announce every track as lost. The next packet starts a new epoch."""
        if self.engine:
            self._ended_us = self.engine.now_us
            self.engine.end_all(loss)
            self._on_tracks(self.epoch, self.engine.now_us, self.engine.report())
        self.engine = None

    def running_engine(self) -> Engine:
        """The engine, for requests that need one."""
        if not self.engine:
            raise GostopError("no events are arriving")
        return self.engine

    def _log_refusal(self, seed: Seed, why: str) -> None:
        logger.warning(f"point {seed.id} was not started: {why}")

    def _new_engine(
        self,
        size: tuple[int, int],
        start_us: int,
        on_rows: Sink | None,
        on_refusal: RefusalSink,
        budget: Budget | None,
    ) -> Engine:
        self.end_epoch(Loss.RESET)
        self.engine = Engine(size, self.settings, on_rows, on_refusal, self.parts, budget)
        self.epoch = max(time.time_ns() // 1000, self.epoch + 1)  # new across restarts too
        self._next_report_us = start_us
        return self.engine

    def _start_epoch(self, size: tuple[int, int], start_us: int) -> Engine:
        self._budget = Budget(self.step_cost)
        engine = self._new_engine(size, start_us, None, self._log_refusal, self._budget)
        self.load_shedder.impose(engine)
        engine.skip(start_us)
        frames = list(self._frames)
        # After a step back, those up to the step are from the clock that ended. It may be all.
        steps = [i for i in range(1, len(frames)) if frames[i].t_us < frames[i - 1].t_us]
        first = max(steps, default=len(frames) if start_us < self._ended_us else 0)
        self._frames = deque(frames[first:], self._frames.maxlen)
        for frame in self._frames:
            if 0 <= frame.t_us - start_us < _EARLY_FRAME_US and frame.image.shape[1::-1] == size:
                engine.add_frame(frame)
        return engine

    def _track(self, engine: Engine, packet: Packet) -> None:
        self._seq = packet.seq
        self.totals.packets += 1
        self.totals.events += len(packet.batch.events)
        self._run(engine, packet.batch)

    def _run(self, engine: Engine, batch: EventBatch) -> None:
        totals = self.totals
        before = engine.counters
        put_off = self._budget.put_off
        engine.add_events(batch)
        totals.stops_put_off += self._budget.put_off - put_off
        after = engine.counters
        totals.refused_events += after.refused_events - before.refused_events
        totals.decisions += after.decisions - before.decisions
        totals.stops += after.stops - before.stops
        if engine.now_us >= self._next_report_us:
            period_us = round(1e6 / self.settings.publish_rate_hz)
            self._next_report_us = (engine.now_us // period_us + 1) * period_us
            self._on_tracks(self.epoch, engine.now_us, engine.report())
