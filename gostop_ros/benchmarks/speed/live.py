"""Time the real driver and tracker nodes, from a subscriber in a third process."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.nodes.bench_probe import ProbeNode
from gostop_ros.nodes.process import node_process

_SETTLING_S = 1.0


@dataclass(frozen=True)
class RunningNodes:
    """A driver that plays a recording in a loop, a tracker, and the probe that listens to them.

    Attributes:
        probe: The subscriber.
        tracker_pid: The process id of the tracker node.
        startup_s: The time from starting the nodes to their first tracks.
    """

    probe: ProbeNode
    tracker_pid: int
    startup_s: float

    def measure(self, seconds: float) -> tuple[dict[str, float], list[float]]:
        """Listen for `seconds`. Return summary metrics, and each message's latency in ms."""
        received = self.probe.listen(seconds)

        def diagnostic(key: str) -> list[float]:
            return [float(values[key]) for values in received.diagnostics] or [np.nan]

        p50_ms, p99_ms = np.percentile(received.latencies_ms or [np.nan], [50, 99]).tolist()
        metrics = {
            "latency_p50_ms": p50_ms,
            "latency_p99_ms": p99_ms,
            "messages_per_s": len(received.latencies_ms) / seconds,
            "tracking": float(np.median(received.tracking_counts or [0])),
            "events_per_s": float(np.median(diagnostic("events a second"))),
            "lost_packets": diagnostic("lost packets")[-1],
            "shed_tracks": diagnostic("tracks shed")[-1],
            "longest_tick_ms": max(diagnostic("tick ms")),
            "tracker_cpu": float(np.median(diagnostic("percent of a core"))) / 100,
            "tracker_memory_mb": _resident_memory_mb(self.tracker_pid),
        }
        return metrics, received.latencies_ms


def _resident_memory_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = int(re.findall(r"VmRSS:\s*(\d+)", status)[0])
    return kibibytes * 1024 / 1e6


@contextmanager
def running_nodes(
    source: Path,
    tracker_parameters: Mapping[str, Any],
    latency_from_packets: bool,
) -> Iterator[RunningNodes]:
    """Start the driver and the tracker, and wait until they have settled.

    Args:
        source: The recording that the driver plays.
        tracker_parameters: What to change from the tracker's `cpu` preset.
        latency_from_packets: See `ProbeNode`.
    """
    with ExitStack() as stack:
        started_s = time.monotonic()
        tracker = stack.enter_context(
            node_process("tracker", {"preset": "cpu", **tracker_parameters})
        )
        driver = stack.enter_context(node_process("driver", {"source": str(source), "loop": True}))

        def both_running() -> bool:
            return tracker.poll() is None and driver.poll() is None

        probe = ProbeNode(both_running, latency_from_packets)
        stack.callback(probe.close)
        probe.wait_for_tracks()
        startup_s = time.monotonic() - started_s
        probe.listen(_SETTLING_S)
        yield RunningNodes(probe, tracker.pid, startup_s)
