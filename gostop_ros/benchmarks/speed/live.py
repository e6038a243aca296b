"""Time the real driver and tracker nodes, from a third process."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.nodes.bench_probe import Heard, ProbeNode
from gostop_ros.nodes.process import start_ros

StartNode = Callable[[str, Mapping[str, Any]], AbstractContextManager[Any]]
_SETTLING_S = 1.0


class Graph:
    """Both nodes, playing a recording in a loop. `start_s` is from their start to first tracks."""

    def __init__(self, probe: ProbeNode, tracker_pid: int, start_s: float) -> None:
        self._probe, self._pid, self.start_s = probe, tracker_pid, start_s

    def measure(self, seconds: float) -> tuple[dict[str, float], Heard]:
        """Listen for a while, and sum it up."""
        heard = self._probe.listen(seconds)

        def figure(key: str) -> list[float]:
            return [float(figures[key]) for figures in heard.figures] or [np.nan]

        p50_ms, p99_ms = np.percentile(heard.latencies_ms or [np.nan], [50, 99]).tolist()
        status = Path(f"/proc/{self._pid}/status").read_text()
        return {
            "latency_p50_ms": p50_ms,
            "latency_p99_ms": p99_ms,
            "messages_per_s": len(heard.latencies_ms) / seconds,
            "tracking": float(np.median(heard.tracking or [0])),
            "events_per_s": float(np.median(figure("events a second"))),
            "lost_packets": figure("lost packets")[-1],
            "shed_tracks": figure("tracks shed")[-1],
            "longest_tick_ms": max(figure("tick ms")),
            "tracker_cpu": float(np.median(figure("percent of a core"))) / 100,
            "tracker_memory_mb": int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6,
        }, heard


@contextmanager
def private_ros() -> Iterator[None]:
    """Stay on this machine, and out of a robot's domain."""
    import rclpy

    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID="88")
    os.environ.pop("ROS_STATIC_PEERS", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    start_ros()
    try:
        yield
    finally:
        rclpy.shutdown()


@contextmanager
def running_graph(start: StartNode, source: Path, packets: bool, **tracker: Any) -> Iterator[Graph]:
    """Start the nodes, and wait until they have settled."""
    with ExitStack() as stack:
        started_s = time.monotonic()
        nodes = [
            stack.enter_context(start("tracker", {"preset": "cpu", **tracker})),
            stack.enter_context(start("driver", {"source": str(source), "loop": True})),
        ]
        probe = ProbeNode(lambda: all(node.poll() is None for node in nodes), packets)
        stack.callback(probe.destroy_node)
        probe.wait_for_tracks()
        graph = Graph(probe, nodes[0].pid, time.monotonic() - started_s)
        probe.listen(_SETTLING_S)
        yield graph
