"""Time the library and the command, and the peer that they are measured against."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import dv_processing as dv
import numpy as np

from gostop_ros.benchmarks.speed.clips import Clip
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EventBatch
from gostop_ros.live.step_cost import Probe, least_time_us
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.offline import Watcher, track_recording

_RULER_HZ, _RULER_TRACKS = 200, 30
_DECISION_BATCH = 32
_REPEATS = 3  # the quickest counts: other programs can only add to the time
_COMMAND_TIMEOUT_S = 600


def ruler_cpu(clip: Clip) -> float:
    """Core-seconds a second of dv-processing's EventFeatureLKTracker, less its input's making."""
    stores = []
    for item in clip.items():
        if isinstance(item, EventBatch):
            stores.append(store := dv.EventStore())
            for event in item.events.tolist():
                store.push_back(*event)
    costs_s = []
    for _ in range(_REPEATS):
        tracker = dv.features.EventFeatureLKTracker.RegularTracker(clip.size)
        tracker.setFramerate(_RULER_HZ)
        tracker.setMaxTracks(_RULER_TRACKS)
        started_s = time.process_time()
        for store in stores:
            tracker.accept(store)
            while tracker.runTracking() is not None:
                pass
        costs_s.append(time.process_time() - started_s)
    return min(costs_s) / clip.seconds


def library_cpu(clip: Clip, **given: Any) -> tuple[float, float]:
    """Core-seconds a second of `track_recording`, and the median number of tracks that it held."""
    counts: list[int] = []
    watcher = Watcher(100_000, lambda engine: counts.append(len(engine.living_tracks())))
    settings = TrackingSettings(device="cpu", **given)
    runs = [
        track_recording(clip, settings, lambda _: None, watchers=[watcher]) for _ in range(_REPEATS)
    ]
    return min(run.tracking_cpu_s for run in runs) / clip.seconds, float(np.median(counts))


def decisions_per_s() -> float:
    """The shipped policy's, in batches, with the making of their states."""
    parts = make_components(TrackingSettings(device="cpu"))
    probe = Probe(parts.gate, parts.tracker, _DECISION_BATCH)
    probe.step()

    def decide_often() -> None:
        for _ in range(1000):
            probe.decide()

    return 1000 * _DECISION_BATCH * 1e6 / least_time_us(decide_often, 10, 1)


def command_s(recording: Path) -> float:
    """The wall time of `gostop track`, with its start-up, reading and writing."""
    command = [sys.executable, "-c", "from gostop_ros.cli.main import main; main()", "track"]
    times_s = []
    for _ in range(_REPEATS):
        started_s = time.perf_counter()
        result = subprocess.run(
            [*command, recording, "--output", recording.with_suffix(".txt"), "--device", "cpu"],
            capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_S, check=False,
        )  # fmt: skip
        if result.returncode:
            raise GostopError(f"gostop track failed: {result.stderr}")
        times_s.append(time.perf_counter() - started_s)
    return min(times_s)
