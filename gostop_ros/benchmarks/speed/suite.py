"""Which measures `gostop bench` takes, and how they are shown."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gostop_ros.benchmarks.speed import clips, offline
from gostop_ros.streams.conversion import convert

if TYPE_CHECKING:
    from gostop_ros.benchmarks.speed.live import StartNode

ECONOMY: dict[str, Any] = {"gate": "count:640", "tick_ms": 2.0}  # as in config/economy.yaml
_SENSOR_LIMIT_HZ = 12e6
_WIDE_SIZE = (1280, 720)


@dataclass(frozen=True)
class Measure:
    """One row. `rulers` is its cost over the peer's on the same clip."""

    key: str
    what: str
    value: float
    unit: str
    rulers: float | None = None

    def line(self) -> str:
        """As a row of the printed table."""
        ratio = "" if self.rulers is None else f"{self.rulers:6.2f} x the ruler"
        value = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f"{self.what:66}{value:>11} {self.unit:9}{ratio}".rstrip()


def _described(clip: clips.Clip) -> str:
    return "{} x {}, {:.1f} M events/s".format(*clip.size, len(clip.events) / clip.seconds / 1e6)


def offline_measures(small: clips.Clip, folder: Path) -> Iterator[Measure]:
    """The library and the command, each on small and large inputs."""
    runs: dict[str, dict[str, dict[str, Any]]] = {
        "small": {
            "default": {},
            "economy": ECONOMY,
            "0.4 ms tick": {"tick_ms": 0.4},
            "128 tracks": {"max_tracks": 128},
            "320 tracks": {"max_tracks": 320},
        },
        "busy": {"default": {}},
        "wide": {"default": {}, "320 tracks": {"max_tracks": 320}},
    }
    makers = {
        "small": lambda: small,
        "busy": lambda: clips.busy_clip(small, _SENSOR_LIMIT_HZ, 0.6),
        "wide": lambda: clips.wide_clip(small, _WIDE_SIZE, 0.6),
    }
    for size, configurations in runs.items():
        clip = makers[size]()
        ruler = offline.ruler_cpu(clip)
        yield Measure(f"{size}/ruler", f"the ruler: {_described(clip)}", ruler, "cores")
        for name, given in configurations.items():
            cpu, tracks = offline.library_cpu(clip, **given)
            what = f"  library, {name}: {tracks:.0f} tracks held"
            yield Measure(f"{size}/{name}", what, cpu, "cores", cpu / ruler)
        convert(clip, bag := folder / f"{size}.mcap")
        what = f"  gostop track on its {clip.seconds:.1f} s bag, start to end"
        yield Measure(f"{size}/command", what, offline.command_s(bag), "s")
    yield Measure(
        "decisions", "policy decisions, in batches of 32", offline.decisions_per_s(), "a second"
    )


def live_measures(
    small: clips.Clip,
    folder: Path,
    start: "StartNode",
    seconds: float,
    latencies_ms: dict[str, list[float]],
) -> Iterator[Measure]:
    """The ROS graph. Each run's latencies are put in `latencies_ms`."""
    from gostop_ros.benchmarks.speed.live import private_ros, running_graph

    convert(small, folder / "small.mcap")
    convert(clips.busy_clip(small, _SENSOR_LIMIT_HZ, 3), folder / "limit.mcap")
    runs: dict[str, tuple[str, dict[str, Any]]] = {
        "default": ("small", {}),
        "1 kHz": ("small", {"publish_rate_hz": 1000.0}),
        "0.4 ms tick": ("small", {"tick_ms": 0.4}),
        "128 tracks": ("small", {"max_tracks": 128}),
        "12 M events/s": ("limit", {}),
    }
    rows = {
        "latency_p50_ms": ("latency, median", "ms"),
        "latency_p99_ms": ("latency, 99th percentile", "ms"),
        "tracking": ("TRACKING, median", "tracks"),
        "events_per_s": ("events heard by the tracker", "a second"),
        "lost_packets": ("lost", "packets"),
        "shed_tracks": ("shed under overload", "tracks"),
        "longest_tick_ms": ("the tick, at its longest", "ms"),
        "tracker_cpu": ("the tracker node's load", "cores"),
        "tracker_memory_mb": ("its memory", "MB"),
    }
    with private_ros():
        for name, (bag, parameters) in runs.items():
            with running_graph(
                start, folder / f"{bag}.mcap", bag == "small", **parameters
            ) as graph:
                figures, heard = graph.measure(seconds)
            latencies_ms[name] = heard.latencies_ms
            yield Measure(
                f"ros/{name}/start_s",
                f"ROS, {name}: from launch to first tracks",
                graph.start_s,
                "s",
            )
            for key, (what, unit) in rows.items():
                yield Measure(f"ros/{name}/{key}", f"  {what}", figures[key], unit)


def draw_latencies(path: Path, latencies_ms: dict[str, list[float]]) -> None:
    """For each run, the share of messages that were later than each time."""
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, values in latencies_ms.items():
        axes.loglog(np.sort(values), np.linspace(100, 0, len(values), endpoint=False), label=name)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="latency, ms", ylabel="percent of messages that were later")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
    figure.savefig(path, dpi=100)
