"""The node behind `gostop live`: it hears the other two, and tells the terminal."""

from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from gostop.msg import FeatureTracks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image

from gostop_ros.core.clock import steady_us
from gostop_ros.drawing.video import Video
from gostop_ros.nodes.common import messages

_LINE = (
    "{tracking:>3} tracking  {coasting:>2} coasting  {messages a second:>3} Hz"
    "  {events a second:>8} events/s  {decisions a second:>6} decisions/s"
    "  {stops a second:>6} stops/s"
    "  window {median ms:>4} ms  lag {median lag ms:>4} ms  {lost packets} packets lost"
)


class MonitorNode(Node):  # type: ignore[misc]
    """Prints the tracker's figures once a second, and records its overlay."""

    def __init__(self, show: Callable[[str], object], video: Video | None) -> None:
        super().__init__("gostop_live")
        self._show = show
        self._started_us: int | None = None
        self._first_tracks = self.create_subscription(
            FeatureTracks, "tracker/tracks", self._on_tracks, 1
        )
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        if video:
            self.create_subscription(
                Image, "tracker/overlay", lambda image: video.write(messages.read_pixels(image)), 10
            )

    def watch(self, going: Callable[[], bool], seconds: float | None) -> None:
        """Return when told to, or `seconds` after the first tracks."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        while going():
            executor.spin_once(timeout_sec=0.05)
            if seconds and self._started_us and steady_us() - self._started_us >= seconds * 1e6:
                return

    def _on_tracks(self, tracks: Any) -> None:
        self._started_us = self._started_us or steady_us()
        self.destroy_subscription(self._first_tracks)  # the rest would only cost time

    def _on_diagnostics(self, array: Any) -> None:
        ours = [status for status in array.status if status.name.startswith("tracker: ")]
        if ours and self._started_us:
            self._show(
                _LINE.format_map(
                    {pair.key: pair.value for status in ours for pair in status.values}
                )
            )
            for status in ours:
                if status.level != b"\0":
                    self._show(f"    {status.name}: {status.message}")
