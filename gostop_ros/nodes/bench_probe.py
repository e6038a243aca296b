"""The subscriber with which `gostop bench` times the driver and the tracker."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.nodes.common.subscriptions import subscribe, taken
from gostop_ros.streams.codecs.event_messages import serialised_stamp_us

_PATIENCE_S = 150  # a first start compiles the kernels


@dataclass
class Heard:
    """What one spell of listening gave. `figures` are the tracker's diagnostics, once a second."""

    latencies_ms: list[float] = field(default_factory=list)
    tracking: list[int] = field(default_factory=list)
    figures: list[dict[str, str]] = field(default_factory=list)


class ProbeNode(Node):  # type: ignore[misc]
    """With `packets`, latency is from the last packet's publication; else from the stamp."""

    def __init__(self, running: Callable[[], bool], packets: bool) -> None:
        super().__init__("gostop_bench")
        self._running, self._heard = running, Heard()
        self._published: deque[tuple[int, int]] = deque(maxlen=2000)  # packets' starts, and when
        self._packets = packets and subscribe(
            self, EventPacket, "davis/events", None, 200, raw=True
        )
        self.create_subscription(FeatureTracks, "tracker/tracks", self._on_tracks, 100)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self)

    def wait_for_tracks(self) -> None:
        """Return once some track is TRACKING."""
        if not any(self.listen(_PATIENCE_S, lambda heard: any(heard.tracking[-1:])).tracking):
            raise GostopError(f"the nodes gave no track in {_PATIENCE_S} s")

    def listen(self, seconds: float, enough: Callable[[Heard], bool] = lambda _: False) -> Heard:
        """Gather for a while."""
        self._heard, end_s = Heard(), time.monotonic() + seconds
        while time.monotonic() < end_s and not enough(self._heard):
            if not self._running():
                raise GostopError("a node has ended")
            self._executor.spin_once(timeout_sec=0.1)
        return self._heard

    def _on_tracks(self, tracks: Any) -> None:
        now_us, since_us = time.time_ns() // 1000, stamp_us(tracks.header.stamp)
        if self._packets:
            for data, info in taken(self._packets):
                self._published.append(
                    (serialised_stamp_us(data), info["source_timestamp"] // 1000)
                )
            while len(self._published) > 1 and self._published[1][0] < since_us:
                self._published.popleft()
            since_us = self._published[0][1] if self._published else since_us
        self._heard.latencies_ms.append((now_us - since_us) / 1000)
        self._heard.tracking.append(tracks.state.count(FeatureTracks.TRACKING))

    def _on_diagnostics(self, array: Any) -> None:
        if ours := [status for status in array.status if status.name.startswith("tracker: ")]:
            self._heard.figures.append({v.key: v.value for status in ours for v in status.values})
