"""Track a recording from start to end, as fast as the machine allows."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gostop_ros.errors import GostopError
from gostop_ros.inference.runner import Log
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.aedat import Recording
from gostop_ros.streams.data import NO_EVENTS, Array, EventBatch, Frame
from gostop_ros.streams.track_files import ROW
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.parts import make_parts
from gostop_ros.tracking.seeding import RefusalSink
from gostop_ros.tracking.stepping import Sink

_SEED_TIME_SLACK_US = 100_000  # a frame's exposure may begin before a recording's first event


@dataclass(frozen=True)
class Watcher:
    """Looks at the engine at every multiple of `interval_us` of event time."""

    interval_us: int
    look: Callable[[Engine], None]


@dataclass(frozen=True)
class Stats:
    """What a run cost. `tracking_cpu_s` leaves out start-up, reading and writing."""

    recording_s: float
    tracking_cpu_s: float
    decisions: int
    stops: int
    tracks: int
    refused_events: int


class _Run:
    def __init__(
        self,
        recording: Recording,
        settings: TrackingSettings,
        on_rows: Sink,
        on_refusal: RefusalSink | None,
        watchers: Sequence[Watcher],
        log: Log,
    ) -> None:
        self._rows: list[Array] = []
        self.engine = Engine(
            recording.size, settings, self._rows.append, on_refusal, make_parts(settings, log)
        )
        self.cpu_s, self.ids = 0.0, set[int]()
        self._on_rows, self._watchers = on_rows, watchers
        self._look_us = math.gcd(*(watcher.interval_us for watcher in watchers))
        self._next_look_us = (
            (recording.start_us // self._look_us + 1) * self._look_us if watchers else math.inf
        )

    @contextmanager
    def timed(self) -> Iterator[Engine]:
        started_s = time.process_time()
        yield self.engine
        self.cpu_s += time.process_time() - started_s
        if self._rows:
            # np.concatenate is slow on many small structured arrays.
            rows = np.frombuffer(b"".join(part.tobytes() for part in self._rows), ROW)
            self._rows.clear()
            self.ids.update(rows["id"].tolist())
            self._on_rows(rows)

    def add_events(self, batch: EventBatch) -> None:
        events = batch.events
        while self._next_look_us <= batch.t_us:
            look_us, self._next_look_us = (
                int(self._next_look_us),
                self._next_look_us + self._look_us,
            )
            count = np.searchsorted(events["t_us"], look_us)
            with self.timed() as engine:
                engine.add_events(EventBatch(events[:count], look_us))
            events = events[count:]
            for watcher in self._watchers:
                if look_us % watcher.interval_us == 0:
                    watcher.look(self.engine)
        with self.timed() as engine:
            engine.add_events(EventBatch(events, batch.t_us))


def track_recording(
    recording: Recording,
    settings: TrackingSettings,
    on_rows: Sink,
    seeds: Array | None = None,
    on_refusal: RefusalSink | None = None,
    watchers: Sequence[Watcher] = (),
    log: Log = lambda _: None,
) -> Stats:
    """Send a recording's track `ROW`s to `on_rows`. With `seeds`, only those points are tracked."""
    if seeds is not None:
        settings = dataclasses.replace(settings, detect=False)
    run = _Run(recording, settings, on_rows, on_refusal, watchers, log)
    if seeds is not None:
        _add_seeds(run.engine, seeds, recording)
    end_us, frames = recording.end_us, 0
    for item in recording.items() if recording.has_frames else ():
        end_us = max(end_us, item.t_us)
        if isinstance(item, EventBatch):
            run.add_events(item)
        elif isinstance(item, Frame):
            frames += 1
            with run.timed() as engine:
                engine.add_frame(item)
    if not frames:
        raise GostopError(f"{recording.path} has no frames, and every tracker starts from one")
    run.add_events(EventBatch(NO_EVENTS, end_us))
    with run.timed() as engine:
        engine.finish(end_us)
    stepper, recording_s = engine.stepper, (end_us - recording.start_us) / 1e6
    return Stats(
        recording_s,
        run.cpu_s,
        stepper.decisions,
        stepper.stops,
        len(run.ids),
        stepper.history.refused,
    )


def _add_seeds(engine: Engine, seeds: Array, recording: Recording) -> None:
    start_us, end_us = recording.start_us, recording.end_us
    for track_id, t_us, x, y in seeds.tolist():
        if not start_us - _SEED_TIME_SLACK_US <= t_us <= end_us + _SEED_TIME_SLACK_US:
            raise GostopError(
                f"seed {track_id} is at {t_us / 1e6:.6f} s, but the recording runs from"
                f" {start_us / 1e6:.6f} to {end_us / 1e6:.6f} s"
            )
        try:
            engine.seeder.add_point(x, y, t_us, track_id)
        except GostopError as error:
            raise GostopError(f"seed {track_id} at {error}") from None
