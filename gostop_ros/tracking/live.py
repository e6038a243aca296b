"""The engine behind a network: packets get lost, clocks jump, and the camera may fall silent."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gostop_ros.errors import GostopError
from gostop_ros.inference.runner import Log
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.streams.clock import Packet
from gostop_ros.streams.data import Array, Frame
from gostop_ros.tracking.budget import Budget
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.presets import LiveSetup
from gostop_ros.tracking.tracks import Loss, State

STALE_US = 50_000  # of silence, after which no track is TRACKING
_GIVE_UP_US = 1_000_000
_CLOCK_JUMP_US = 1_000_000

TracksSink = Callable[[int, int, Array], None]  # the epoch, the stamp in µs, and TRACKs


@dataclass
class Totals:
    """Counts since the start, over all epochs."""

    packets: int = 0
    lost_packets: int = 0
    events: int = 0
    refused_events: int = 0
    frames: int = 0
    late_frames: int = 0
    decisions: int = 0
    stops: int = 0
    stops_put_off: int = 0


class LiveTracking:
    """Runs one engine for each epoch, and reports its tracks at a steady rate of event time."""

    def __init__(self, setup: LiveSetup, on_tracks: TracksSink, log: Log) -> None:
        self.settings, self.parts, self.step_cost = setup.settings, setup.parts, setup.step_cost
        self._on_tracks, self._log, self._budget = on_tracks, log, Budget(setup.step_cost)
        self.engine: Engine | None = None
        self.epoch = 0
        self.totals = Totals()
        self._frames: deque[Frame] = deque(maxlen=8)  # they may overtake an epoch's first packet
        self._seq = self._next_report_us = 0
        self.parts.check_capacity(self.settings)

    def configure(self, settings: TrackerNodeSettings) -> None:
        """Change the gate and `max_tracks`."""
        self.parts.configure(settings)
        if self.engine:
            self.engine.configure(settings)
        self.settings = settings

    def add_frame(self, frame: Frame) -> None:
        """Take a frame."""
        self._frames.append(frame)
        self.totals.frames += 1
        if self.engine:
            if (ahead_us := frame.t_us - self.engine.now_us) > _CLOCK_JUMP_US:
                raise GostopError(f"frames are stamped {ahead_us / 1e6:.0f} s ahead of the events")
            late = self.engine.seeder.frames.late
            self.engine.add_frame(frame)
            self.totals.late_frames += self.engine.seeder.frames.late - late

    def add_packet(self, size: tuple[int, int], packet: Packet) -> bool:
        """Take a packet; return False if it was a repeat, or came out of order."""
        engine = self.engine
        if engine:
            newest_us = engine.stepper.history.newest_us
            jumped = abs(packet.start_us - newest_us) > _CLOCK_JUMP_US or size != engine.size
            if packet.seq <= self._seq and packet.batch.t_us <= newest_us and not jumped:
                return False
            if packet.seq <= self._seq or jumped:
                engine = None
            elif packet.seq > self._seq + 1:
                self.totals.lost_packets += packet.seq - self._seq - 1
                engine.skip(packet.start_us)
        engine = engine or self._start_epoch(size, packet.start_us)
        self._seq = packet.seq
        self._track(engine, packet)
        if engine.now_us >= self._next_report_us:
            period_us = round(1e6 / self.settings.publish_rate_hz)
            self._next_report_us = (engine.now_us // period_us + 1) * period_us
            self._on_tracks(self.epoch, engine.now_us, engine.report())
        return True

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
            self.engine.end_all(loss)
            self._on_tracks(self.epoch, self.engine.now_us, self.engine.report())
        self.engine = None

    def running_engine(self) -> Engine:
        """The engine, for requests that need one."""
        if not self.engine:
            raise GostopError("no events are arriving")
        return self.engine

    def _start_epoch(self, size: tuple[int, int], start_us: int) -> Engine:
        self.end_epoch(Loss.RESET)
        self._budget = Budget(self.step_cost)
        engine = self.engine = Engine(
            size,
            self.settings,
            on_refusal=lambda seed, why: self._log(f"point {seed.id} was not started: {why}"),
            parts=self.parts,
            budget=self._budget,
        )
        self.epoch = max(time.time_ns() // 1000, self.epoch + 1)  # new across restarts too
        self._next_report_us = start_us
        engine.skip(start_us)
        for frame in self._frames:
            if 0 <= frame.t_us - start_us < _CLOCK_JUMP_US and frame.image.shape[1::-1] == size:
                engine.add_frame(frame)
        return engine

    def _track(self, engine: Engine, packet: Packet) -> None:
        stepper, totals = engine.stepper, self.totals
        decisions, stops, refused = stepper.decisions, stepper.stops, stepper.history.refused
        put_off = self._budget.put_off
        engine.add_events(packet.batch)
        totals.stops_put_off += self._budget.put_off - put_off
        totals.packets += 1
        totals.events += len(packet.batch.events)
        totals.refused_events += stepper.history.refused - refused
        totals.decisions += stepper.decisions - decisions
        totals.stops += stepper.stops - stops
