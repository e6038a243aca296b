"""Track a recording from start to end, as fast as the machine allows."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, ROW, Array, EventBatch, Frame, joined, start_of
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.track_files import misplaced_seed, read_seeds
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.seeding.seeder import RefusalSink
from gostop_ros.tracking.tracks import Sink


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
    ) -> None:
        self._rows: list[Array] = []
        self.engine = Engine(
            recording.size, settings, self._rows.append, on_refusal, make_components(settings)
        )
        self.engine.advance(recording.start_us)  # the same start, however the events are batched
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
            rows = joined(self._rows, ROW)
            self._rows.clear()
            self.ids.update(rows["id"].tolist())
            self._on_rows(rows)

    def add_events(self, batch: EventBatch) -> None:
        events = batch.events
        if batch.after_gap:
            with self.timed() as engine:
                engine.skip(resumed_us := start_of(batch))
            if self._watchers:
                self._next_look_us = (resumed_us // self._look_us + 1) * self._look_us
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
) -> Stats:
    """Send a recording's track `ROW`s to `on_rows`. With `seeds`, only those points are tracked."""
    if seeds is not None:
        settings = dataclasses.replace(settings, detect=False)
    run = _Run(recording, settings, on_rows, on_refusal, watchers)
    if seeds is not None:
        if misplaced := misplaced_seed(seeds, recording):
            raise GostopError(misplaced[1])
        add_seeds(run.engine, seeds)
    end_us = recording.start_us
    for item in recording.items():
        end_us = item.t_us
        if isinstance(item, EventBatch):
            run.add_events(item)
        elif isinstance(item, Frame):
            with run.timed() as engine:
                engine.add_frame(item)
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


def add_seeds(engine: Engine, seeds: Array) -> None:
    """Give an engine `ROW`s to track, each from its own time and under its own id."""
    for track_id, t_us, x, y in seeds.tolist():
        engine.add_point(x, y, t_us, track_id)


def seeds_for(recording: Recording, path: Path, given: dict[str, Any]) -> Array:
    """Read a recording's seeds. Unless `given` has `max_tracks`, it is set to their number."""
    seeds = read_seeds(path, recording)
    if len(seeds) > (most := given.setdefault("max_tracks", min(len(seeds), MAX_TRACKS))):
        raise GostopError(f"{path} has {len(seeds)} points, but max_tracks is {most}")
    return seeds


def files_read(given: Mapping[str, Any]) -> list[str]:
    """The files that the given parameters name."""
    return [given.get(name, "") for name in ("policy", "weights", "detect_mask", "calibration")]
