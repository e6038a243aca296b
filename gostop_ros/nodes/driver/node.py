"""The `davis` node: a camera's or a recording's streams, all on the host's clock."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.srv import SetCameraInfo

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame, ImuBatch
from gostop_ros.driver.capture import Capture
from gostop_ros.driver.davis import UsbBus
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.nodes.common.diagnostics import (
    ERROR,
    OK,
    PERIOD_US,
    WARN,
    DiagnosticsPublisher,
    Status,
)
from gostop_ros.nodes.common.logs import forward_logs
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.packets import Packet

_SERVICE_PERIOD_US = 20_000  # rclpy's executor costs too much to run at every packet
_DISCOVERY_US = 300_000  # for a subscriber to match all streams, once it has matched one


def _host_us() -> int:
    return time.time_ns() // 1000


class DriverNode(Node):  # type: ignore[misc]
    """A recording stands in for the camera: it keeps real time, whoever falls behind."""

    def __init__(self, bus: UsbBus | None = None) -> None:
        super().__init__("davis")
        forward_logs(self)
        self._settings = settings = DriverSettings(**given_parameters(self, DriverSettings))
        libcaer_cmp.encode(EventBatch(NO_EVENTS, 0), 0)  # compile before the camera streams
        self._capture = Capture(settings, bus or UsbBus())
        self._topics = CameraPublishers(self, "~", settings)
        self._diagnostics = DiagnosticsPublisher(self)
        self.create_service(SetCameraInfo, "~/set_camera_info", self._set_camera_info)
        declare_settings(self, settings, self._capture.configure)
        self._sent: Counter[str] = Counter()
        self._reported_at_us = steady_us()
        self._play_from_us: int | None = None if self._capture.recording else 0

    def run(self, going: Callable[[], bool]) -> None:
        """Poll the source once a packet, until a signal comes or a recording ends."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        period_us, served_at_us = round(self._settings.packet_ms * 1000), 0
        while going() and not self._capture.ended:
            now_us = steady_us()
            if self._playing(now_us):
                self._publish(self._capture.poll(_host_us))
            if now_us - served_at_us >= _SERVICE_PERIOD_US:
                served_at_us = now_us
                executor.spin_once(timeout_sec=0)
            if now_us - self._reported_at_us >= PERIOD_US:
                self._report(now_us)
            time.sleep((period_us - steady_us() % period_us) / 1e6)
        if self._capture.ended:
            self.get_logger().info("the recording has ended")
            time.sleep(0.2)  # for the last packets to be delivered

    def _playing(self, now_us: int) -> bool:
        """A recording waits for its first subscriber, so that its start is not lost."""
        if self._play_from_us is None and self._topics.heard:
            self._play_from_us = now_us + _DISCOVERY_US
        return self._play_from_us is not None and now_us >= self._play_from_us

    def _publish(self, items: list[Frame | ImuBatch | Packet]) -> None:
        if not (source := self._capture.source):
            return
        for item in items:
            self._topics.publish(item, source.size, self._capture.calibration)
            if isinstance(item, Frame):
                self._sent["frames"] += 1
            elif isinstance(item, ImuBatch):
                self._sent["IMU samples"] += len(item.samples)
            else:
                self._sent["packets"] += 1
                self._sent["events"] += len(item.batch.events)

    def _set_camera_info(self, request: Any, response: Any) -> Any:
        try:
            calibration = messages.read_camera_info(request.camera_info)
            if not calibration:
                raise GostopError("the camera matrix is zero")
            response.status_message = f"saved to {self._capture.calibrate(calibration)}"
            response.success = True
            if self._settings.calibration:
                response.status_message += "; start without the calibration parameter to load it"
        except (GostopError, OSError) as error:
            response.status_message = one_line(error)
        self.get_logger().info(f"calibration: {response.status_message}")
        return response

    def _report(self, now_us: int) -> None:
        capture, seconds = self._capture, (now_us - self._reported_at_us) / 1e6
        source, clock = capture.source, capture.stamper.clock
        if source and not self._sent["frames"]:
            self._topics.publish_info(_host_us(), source.size, capture.calibration)
        kinds = ("events", "packets", "frames", "IMU samples")
        values = {
            **(source.details if source else {}),
            **{f"{kind} a second": self._sent[kind] / seconds for kind in kinds},
            "clock drift ms": clock.drift_us / 1000 if clock else 0,
            "reconnects": capture.reconnects,
            "calibrated": capture.calibration is not None,
        }
        if capture.problem:
            level, message = ERROR, capture.problem
        elif self._sent["packets"]:
            level, message = OK, "streaming"
        elif capture.recording:
            level, message = (
                WARN,
                f"waiting for a subscriber to {self._topics.events.topic_name}",
            )
        else:
            level, message = WARN, "the camera is open, but silent. Try another USB 3 port or cable"
        self._diagnostics.publish(
            source.name if source else self._settings.serial or "none",
            [Status("camera", level, message, values)],
        )
        self._sent.clear()
        self._reported_at_us = now_us
