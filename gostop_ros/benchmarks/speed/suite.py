"""The measurements that `gostop bench` takes, and how they are shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.benchmarks.speed import clips, offline
from gostop_ros.streams.conversion import convert

# As in config/economy.yaml.
ECONOMY: dict[str, Any] = {"tracker": "align", "gate": "count:640", "tick_ms": 2.0}
_DAVIS346_MAX_RATE_HZ = 12e6
_WIDE_SIZE = (1280, 720)
_LARGE_CLIP_S = 0.6
_LIVE_BUSY_CLIP_S = 3

# The tracking parameters of each configuration that is timed, by its name.
_CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "default": {},
    "economy": ECONOMY,
    "1 kHz": {"publish_rate_hz": 1000.0},
    "0.4 ms tick": {"tick_ms": 0.4},
    "128 tracks": {"max_tracks": 128},
    "320 tracks": {"max_tracks": 320},
    "12 M events/s": {},
}
# The configurations that the library runs on each clip.
_OFFLINE_RUNS = {
    "small": ("default", "economy", "0.4 ms tick", "128 tracks", "320 tracks"),
    "busy": ("default",),
    "wide": ("default", "320 tracks"),
}
# The configurations that the nodes run on each clip.
_LIVE_RUNS = {
    "small": ("default", "1 kHz", "0.4 ms tick", "128 tracks"),
    "busy": ("12 M events/s",),
}
# The description and the unit of each metric that is reported for a run of the nodes.
_LIVE_METRICS = {
    "latency_p50_ms": ("latency, median", "ms"),
    "latency_p99_ms": ("latency, 99th percentile", "ms"),
    "tracking": ("TRACKING, median", "tracks"),
    "events_per_s": ("events received by the tracker", "a second"),
    "lost_packets": ("lost", "packets"),
    "shed_tracks": ("shed under overload", "tracks"),
    "longest_tick_ms": ("longest tick", "ms"),
    "tracker_cpu": ("tracker node's CPU load", "cores"),
    "tracker_memory_mb": ("tracker node's memory", "MB"),
}


@dataclass(frozen=True)
class Measurement:
    """One row of the benchmark's output.

    Attributes:
        key: A unique name, for programs that read the JSON.
        what: A description, indented if it belongs under the row before.
        value: The measured value.
        unit: Its unit.
        baseline_ratio: The value divided by the baseline's on the same clip, where that applies.
    """

    key: str
    what: str
    value: float
    unit: str
    baseline_ratio: float | None = None

    def cells(self) -> list[str]:
        """Return the row's cells in the printed table."""
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        ratio = "" if self.baseline_ratio is None else f"{self.baseline_ratio:.2f} x the baseline"
        return [self.what, f"{value} {self.unit}", ratio]


@dataclass(frozen=True)
class LiveRun:
    """The measurements of one run of the nodes, with the latency of each of its messages."""

    name: str
    measurements: list[Measurement]
    latencies_ms: list[float]


def measure_offline(small: clips.Clip, folder: Path) -> Iterator[list[Measurement]]:
    """Time the library and `gostop track`. Yield each clip's measurements, then the policy's.

    Args:
        small: The clip from which the larger ones are made.
        folder: Where to write temporary files.
    """
    yield _measure_clip("small", small, folder)
    yield _measure_clip(
        "busy", clips.busy_clip(small, _DAVIS346_MAX_RATE_HZ, _LARGE_CLIP_S), folder
    )
    yield _measure_clip("wide", clips.wide_clip(small, _WIDE_SIZE, _LARGE_CLIP_S), folder)
    what = f"policy decisions, in batches of {offline.DECISION_BATCH}"
    yield [Measurement("decisions", what, offline.decisions_per_s(), "a second")]


def _measure_clip(clip_name: str, clip: clips.Clip, folder: Path) -> list[Measurement]:
    """Time the baseline, the library and `gostop track` on one clip."""
    width, height = clip.size
    rate_hz = len(clip.events) / clip.seconds
    baseline_cpu = offline.baseline_cpu(clip)
    what = f"the baseline: {width} x {height}, {rate_hz / 1e6:.1f} M events/s"
    measurements = [Measurement(f"{clip_name}/baseline", what, baseline_cpu, "cores")]

    for name in _OFFLINE_RUNS[clip_name]:
        cpu, tracks = offline.library_cpu(clip, **_CONFIGURATIONS[name])
        what = f"  library, {name}: {tracks:.0f} tracks held"
        ratio = cpu / baseline_cpu
        measurements.append(Measurement(f"{clip_name}/{name}", what, cpu, "cores", ratio))

    bag = folder / f"{clip_name}.mcap"
    convert(clip, bag)
    what = f"  gostop track on its {clip.seconds:.1f} s bag, start to end"
    measurements.append(Measurement(f"{clip_name}/command", what, offline.command_time_s(bag), "s"))
    return measurements


def measure_live(small: clips.Clip, folder: Path, seconds: float) -> Iterator[LiveRun]:
    """Time the driver and tracker nodes in each configuration.

    Args:
        small: The clip that the driver plays, and from which the busy one is made.
        folder: Where to write temporary files.
        seconds: The duration of each run.
    """
    # Imported here because they need ROS, and the offline measurements do not.
    from gostop_ros.benchmarks.speed.live import running_nodes
    from gostop_ros.nodes.bench_probe import isolated_ros

    bags = {clip_name: folder / f"live_{clip_name}.mcap" for clip_name in _LIVE_RUNS}
    convert(small, bags["small"])
    convert(clips.busy_clip(small, _DAVIS346_MAX_RATE_HZ, _LIVE_BUSY_CLIP_S), bags["busy"])
    with isolated_ros():
        for clip_name, names in _LIVE_RUNS.items():
            # A second subscriber to the busy clip's packets would add to the load being measured.
            from_packets = clip_name == "small"
            for name in names:
                parameters = _CONFIGURATIONS[name]
                with running_nodes(bags[clip_name], parameters, from_packets) as nodes:
                    metrics, latencies_ms = nodes.measure(seconds)
                measurements = _live_measurements(name, nodes.startup_s, metrics)
                yield LiveRun(name, measurements, latencies_ms)


def _live_measurements(name: str, startup_s: float, metrics: dict[str, float]) -> list[Measurement]:
    what = f"ROS, {name}: from launch to first tracks"
    measurements = [Measurement(f"ros/{name}/start_s", what, startup_s, "s")]
    for key, (what, unit) in _LIVE_METRICS.items():
        measurements.append(Measurement(f"ros/{name}/{key}", f"  {what}", metrics[key], unit))
    return measurements


def draw_latencies(path: Path, latencies_ms: dict[str, list[float]]) -> None:
    """Plot, for each named run, the percentage of messages whose latency was above each value."""
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, values in latencies_ms.items():
        percent_later = np.linspace(100, 0, len(values), endpoint=False)
        axes.loglog(np.sort(values), percent_later, label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="latency, ms", ylabel="percent of messages that were later")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=100)
