"""The node with which `gostop live` shows the tracker's diagnostics in the terminal."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from gostop.msg import FeatureTracks
from rclpy.node import Node
from sensor_msgs.msg import Image

from gostop_ros.core.clock import steady_us
from gostop_ros.drawing.video import Video
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.diagnostics import OK
from gostop_ros.nodes.common.spinning import Spinner

_LINE = (
    "{tracking:>3} tracking  {coasting:>2} coasting  {messages a second:>3} Hz"
    "  {events a second:>8} events/s  {decisions a second:>6} decisions/s"
    "  {stops a second:>6} stops/s"
    "  window {median ms:>4} ms  lag {median lag ms:>4} ms  {lost packets} packets lost"
)


class ConsoleNode(Node):  # type: ignore[misc]
    """Prints the tracker's metrics once a second, and writes its overlay to a video."""

    def __init__(self, show: Callable[[str], object], video: Video | None) -> None:
        super().__init__("gostop_live")
        self._show = show
        self._started_us: int | None = None
        self._tracks_subscription = self.create_subscription(
            FeatureTracks, "tracker/tracks", self._on_tracks, 1
        )
        self.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        if video:
            self.create_subscription(
                Image, "tracker/overlay", lambda image: video.write(messages.read_pixels(image)), 10
            )

    def watch(self, keep_running: Callable[[], bool], seconds: float | None) -> None:
        """Run until told to stop, or until `seconds` after the first tracks."""
        with closing(Spinner(self)) as spinner:
            while keep_running() and not self._has_run_for(seconds):
                spinner.spin_once(0.05)

    def _has_run_for(self, seconds: float | None) -> bool:
        started_us = self._started_us
        return bool(seconds and started_us and steady_us() - started_us >= seconds * 1e6)

    def _on_tracks(self, tracks: Any) -> None:
        self._started_us = self._started_us or steady_us()
        self.destroy_subscription(self._tracks_subscription)  # only the first message matters

    def _on_diagnostics(self, array: Any) -> None:
        statuses = [status for status in array.status if status.name.startswith("tracker: ")]
        if not statuses or not self._started_us:
            return
        metrics = {pair.key: pair.value for status in statuses for pair in status.values}
        self._show(_LINE.format_map(metrics))
        for status in statuses:
            if status.level != bytes([OK]):
                self._show(f"    {status.name}: {status.message}")
