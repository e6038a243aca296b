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
from gostop_ros.core.records import (
    NO_EVENTS,
    Array,
    EventBatch,
    Frame,
    StreamItem,
    joined,
    start_of,
)
from gostop_ros.settings import MAX_TRACKS, TrackingSettings
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.track_files import misplaced_seed, read_seeds
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.event_ring import NEVER_US
from gostop_ros.tracking.frames.registration import registered
from gostop_ros.tracking.seeding.seeder import RefusalSink
from gostop_ros.tracking.tracks import Sink


@dataclass(frozen=True)
class Watcher:
    """A function to call with the engine at every multiple of `interval_us` of event time."""

    interval_us: int
    callback: Callable[[Engine], object]


@dataclass(frozen=True)
class Stats:
    """What a run cost. `tracking_cpu_s` leaves out start-up, reading and writing."""

    recording_s: float
    tracking_cpu_s: float
    decisions: int
    stops: int
    tracks: int
    refused_events: int


class EngineRun:
    """An engine that pauses for its watchers. Its CPU time is measured apart from theirs.

    The arguments are those of `Engine`.
    """

    def __init__(
        self,
        size: tuple[int, int],
        settings: TrackingSettings,
        on_rows: Sink,
        on_refusal: RefusalSink | None,
        gives_states: bool = False,
    ) -> None:
        self._new_rows: list[Array] = []
        self.engine = Engine(
            size, settings, self._new_rows.append, on_refusal, gives_states=gives_states
        )
        self.cpu_s = 0.0
        self._on_rows = on_rows
        self._watchers: list[Watcher] = []
        self._next_pause_us = NEVER_US

    def watch(self, watcher: Watcher) -> None:
        """Call a watcher from now on. The engine must have been given its first time."""
        self._watchers.append(watcher)
        self._pause_interval_us = math.gcd(*(each.interval_us for each in self._watchers))
        self._next_pause_us = self._pause_after(self.engine.received_us)

    def add(self, item: StreamItem) -> None:
        """Feed the engine the next item of its stream."""
        if isinstance(item, EventBatch):
            self._add_events(item)
        elif isinstance(item, Frame):
            with self._timed():
                self.engine.add_frame(item)

    def finish(self, end_us: int) -> None:
        """End the stream."""
        self._add_events(EventBatch(NO_EVENTS, end_us))
        with self._timed():
            self.engine.finish(end_us)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """Add the block's CPU time to `cpu_s`, and then pass on the rows that it made."""
        started_s = time.process_time()
        yield
        self.cpu_s += time.process_time() - started_s
        if self._new_rows:
            rows = joined(self._new_rows, self._new_rows[0].dtype)
            self._new_rows.clear()
            self._on_rows(rows)

    def _add_events(self, batch: EventBatch) -> None:
        """Feed a batch to the engine, pausing whenever a watcher may be due."""
        events = batch.events
        if batch.after_gap:
            resumed_us = start_of(batch)
            with self._timed():
                self.engine.skip(resumed_us)
            self._next_pause_us = self._pause_after(resumed_us)
        while self._next_pause_us <= batch.t_us:
            pause_us = self._next_pause_us
            self._next_pause_us = self._pause_after(pause_us)
            count = np.searchsorted(events["t_us"], pause_us)
            with self._timed():
                self.engine.add_events(EventBatch(events[:count], pause_us))
            events = events[count:]
            for watcher in self._watchers:
                if pause_us % watcher.interval_us == 0:
                    watcher.callback(self.engine)
        with self._timed():
            self.engine.add_events(EventBatch(events, batch.t_us))

    def _pause_after(self, t_us: int) -> int:
        if not self._watchers:
            return NEVER_US
        return int(t_us // self._pause_interval_us + 1) * self._pause_interval_us


def track_recording(
    recording: Recording,
    settings: TrackingSettings,
    on_rows: Sink,
    seeds: Array | None = None,
    on_refusal: RefusalSink | None = None,
    watchers: Sequence[Watcher] = (),
    gives_states: bool = False,
) -> Stats:
    """Track a whole recording, and return what that cost.

    Args:
        recording: An open recording.
        settings: The tracking parameters.
        on_rows: Gets the tracks' `ROW`s as they are made.
        seeds: `ROW`s of points to track. If given, nothing else is detected.
        on_refusal: Gets each seed that could not be started, and why.
        watchers: Functions to call at regular times.
        gives_states: Whether `on_rows` gets `STATED_ROW`s instead.

    Raises:
        GostopError: A seed lies outside the recording.
    """
    if seeds is not None:
        settings = dataclasses.replace(settings, detect=False)
        if misplaced := misplaced_seed(seeds, recording):
            _, reason = misplaced
            raise GostopError(reason)
    track_ids: set[int] = set()

    def count_and_pass_on(rows: Array) -> None:
        track_ids.update(rows["id"].tolist())
        on_rows(rows)

    end_us = recording.start_us
    run = EngineRun(recording.size, settings, count_and_pass_on, on_refusal, gives_states)
    run.engine.advance(recording.start_us)  # the same start, however the events are batched
    for watcher in watchers:
        run.watch(watcher)
    if seeds is not None:
        add_seeds(run.engine, seeds)
    for item in registered(recording, settings, seeds).items():
        end_us = item.t_us
        run.add(item)
    run.finish(end_us)
    counters = run.engine.counters
    return Stats(
        recording_s=(end_us - recording.start_us) / 1e6,
        tracking_cpu_s=run.cpu_s,
        decisions=counters.decisions,
        stops=counters.stops,
        tracks=len(track_ids),
        refused_events=counters.refused_events,
    )


def add_seeds(engine: Engine, seeds: Array) -> None:
    """Give an engine `ROW`s to track, each from its own time and under its own id."""
    for track_id, t_us, x, y in seeds.tolist():
        engine.add_point(x, y, t_us, track_id)


def seeds_for(recording: Recording, path: Path, given: dict[str, Any]) -> Array:
    """Read a recording's seeds. Unless `given` has `max_tracks`, it is set to their number."""
    seeds = read_seeds(path, recording)
    make_room(seeds, path, given)
    return seeds


def make_room(seeds: Array, name: object, given: dict[str, Any]) -> None:
    """Set `max_tracks` in `given` to the number of seeds, or check the one that it has."""
    max_tracks = given.setdefault("max_tracks", min(len(seeds), MAX_TRACKS))
    if len(seeds) > max_tracks:
        raise GostopError(f"{name} has {len(seeds)} points, but max_tracks is {max_tracks}")


def first_picture_us(recording: Recording) -> int:
    """Return the time of the first frame, or the start if there are no frames."""
    items = recording.items() if recording.has_frames else ()
    return next((item.t_us for item in items if isinstance(item, Frame)), recording.start_us)


def files_read(given: Mapping[str, Any]) -> list[str]:
    """Return the input files that the given parameters name."""
    names = ("policy", "weights", "judge", "detect_mask", "calibration")
    return [given.get(name, "") for name in names]
