"""Time the library, `gostop track`, and the baseline tracker that they are compared with."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.benchmarks import dv_tracker
from gostop_ros.benchmarks.speed.clips import Clip
from gostop_ros.core.errors import GostopError
from gostop_ros.live.step_cost import Probe, least_time_us
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.offline import Watcher, track_recording

DECISION_BATCH = 32
_DECISION_CALLS = 1000  # timed together, since a single call is too short to time well
_COUNT_INTERVAL_US = 100_000
_REPEATS = 3  # the fastest is reported, since other programs can only add to the time
_COMMAND_TIMEOUT_S = 600


def baseline_cpu(clip: Clip) -> float:
    """Return the CPU seconds per second of clip that dv-processing's event LK tracker takes.

    Converting the events to its input format is not timed.
    """
    stores = dv_tracker.event_stores(clip)
    times_s = []
    for _ in range(_REPEATS):
        tracker = dv_tracker.new_tracker(clip.size)
        started_s = time.process_time()
        for store in stores:
            tracker.accept(store)
            while tracker.runTracking() is not None:
                pass
        times_s.append(time.process_time() - started_s)
    return min(times_s) / clip.seconds


def library_cpu(clip: Clip, **parameters: Any) -> tuple[float, float]:
    """Return `track_recording`'s CPU seconds per second of clip, and its median track count."""
    counts: list[int] = []
    counter = Watcher(_COUNT_INTERVAL_US, lambda engine: counts.append(len(engine.living_tracks())))
    settings = TrackingSettings(device="cpu", **parameters)
    times_s = []
    for _ in range(_REPEATS):
        stats = track_recording(clip, settings, lambda rows: None, watchers=[counter])
        times_s.append(stats.tracking_cpu_s)
    return min(times_s) / clip.seconds, float(np.median(counts))


def decisions_per_s() -> float:
    """Return the shipped policy's decision rate in batches, including building its inputs."""
    components = make_components(TrackingSettings(device="cpu"))
    probe = Probe(components.gate, components.tracker, DECISION_BATCH)
    probe.step()

    def decide_repeatedly() -> None:
        for _ in range(_DECISION_CALLS):
            probe.decide()

    time_s = least_time_us(decide_repeatedly, 10, 1) / 1e6
    return _DECISION_CALLS * DECISION_BATCH / time_s


def command_time_s(recording: Path) -> float:
    """Return the wall time of `gostop track`, including its start-up, reading and writing."""
    command = [sys.executable, "-c", "from gostop_ros.cli.main import main; main()", "track"]
    command += [str(recording), "--output", str(recording.with_suffix(".txt")), "--device", "cpu"]
    times_s = []
    for _ in range(_REPEATS):
        started_s = time.perf_counter()
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_S, check=False
        )
        if result.returncode:
            raise GostopError(f"gostop track failed: {result.stderr}")
        times_s.append(time.perf_counter() - started_s)
    return min(times_s)
