"""The subscriber with which `gostop bench` times the driver and the tracker."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from rclpy.node import Node

from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.nodes.common.spinning import Spinner
from gostop_ros.nodes.common.subscriptions import subscribe, take_waiting
from gostop_ros.nodes.process import running_ros
from gostop_ros.streams.codecs.event_messages import serialised_stamp_us

_STARTUP_TIMEOUT_S = 150  # long, because a first start compiles the kernels


@contextmanager
def isolated_ros() -> Iterator[None]:
    """Run ROS for a block, on this machine only and in a domain that a robot is unlikely to use.

    The settings are environment variables, so nodes that are started later inherit them.
    """
    os.environ.update(ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID="88")
    os.environ.pop("ROS_STATIC_PEERS", None)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    with running_ros():
        yield


@dataclass
class Received:
    """What the probe received over one period.

    Attributes:
        latencies_ms: The latency of each tracks message.
        tracking_counts: The number of TRACKING tracks in each tracks message.
        diagnostics: The keys and values of the tracker's diagnostics, sent once a second.
    """

    latencies_ms: list[float] = field(default_factory=list)
    tracking_counts: list[int] = field(default_factory=list)
    diagnostics: list[dict[str, str]] = field(default_factory=list)


class _PacketTimes(NamedTuple):
    stamp_us: int  # when the packet's events start
    published_us: int


class ProbeNode(Node):  # type: ignore[misc]
    """Subscribes to the tracker's output, and measures its latency.

    Args:
        nodes_running: Returns whether the driver and the tracker are both still running.
        latency_from_packets: Measure latency from the publication of the last event packet that
            a message used. If false, it is measured from the message's stamp.
    """

    def __init__(self, nodes_running: Callable[[], bool], latency_from_packets: bool) -> None:
        super().__init__("gostop_bench")
        self._nodes_running = nodes_running
        self._received = Received()
        self._packets: deque[_PacketTimes] = deque(maxlen=2000)
        self._packet_subscription = None
        if latency_from_packets:
            self._packet_subscription = subscribe(
                self, EventPacket, "davis/events", None, 200, raw=True
            )
        self.create_subscription(FeatureTracks, "tracker/tracks", self._on_tracks, 100)
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._spinner = Spinner(self)

    def close(self) -> None:
        """Stop listening, and destroy the node."""
        self._spinner.close()
        self.destroy_node()

    def wait_for_tracks(self) -> None:
        """Wait until some track is TRACKING, or raise `GostopError` if none is in time."""
        deadline_s = time.monotonic() + _STARTUP_TIMEOUT_S
        while not any(self._received.tracking_counts[-1:]):
            if time.monotonic() >= deadline_s:
                raise GostopError(f"the nodes gave no track in {_STARTUP_TIMEOUT_S} s")
            self._spin_once()

    def listen(self, seconds: float) -> Received:
        """Return what arrives in the next `seconds`."""
        self._received = Received()
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            self._spin_once()
        return self._received

    def _spin_once(self) -> None:
        if not self._nodes_running():
            raise GostopError("a node has ended")
        self._spinner.spin_once(0.1)

    def _on_tracks(self, tracks: Any) -> None:
        now_us = time.time_ns() // 1000
        origin_us = self._latency_origin_us(stamp_us(tracks.header.stamp))
        self._received.latencies_ms.append((now_us - origin_us) / 1000)
        self._received.tracking_counts.append(tracks.state.count(FeatureTracks.TRACKING))

    def _latency_origin_us(self, tracks_stamp_us: int) -> int:
        """Return the time from which the latency of a tracks message is measured."""
        if self._packet_subscription is None:
            return tracks_stamp_us
        for data, info in take_waiting(self._packet_subscription):
            published_us = info["source_timestamp"] // 1000
            self._packets.append(_PacketTimes(serialised_stamp_us(data), published_us))
        # The last packet that the message used is the newest one that starts before its stamp.
        while len(self._packets) > 1 and self._packets[1].stamp_us < tracks_stamp_us:
            self._packets.popleft()
        return self._packets[0].published_us if self._packets else tracks_stamp_us

    def _on_diagnostics(self, array: Any) -> None:
        values = {}
        for status in array.status:
            if status.name.startswith("tracker: "):
                values.update({pair.key: pair.value for pair in status.values})
        if values:
            self._received.diagnostics.append(values)
