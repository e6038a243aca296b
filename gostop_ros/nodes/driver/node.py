"""The `davis` node: a camera's or a recording's streams, all on the host's clock."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from typing import Any

from rclpy.node import Node
from sensor_msgs.srv import SetCameraInfo

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame, ImuBatch
from gostop_ros.driver.capture import Capture
from gostop_ros.driver.usb import UsbBus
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
from gostop_ros.nodes.common.spinning import Spinner
from gostop_ros.nodes.common.subscriptions import subscriber_names
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.packets import Packet

logger = logging.getLogger(__name__)

_SERVICE_PERIOD_US = 50_000
_DISCOVERY_US = 300_000  # for a subscriber to match all topics, once it has matched one
_DELIVERY_S = 0.2  # for the last messages to be used, since a launch ends when the driver does
_COUNTED = ("events", "packets", "frames", "IMU samples")


def _host_us() -> int:
    return time.time_ns() // 1000


class DriverNode(Node):  # type: ignore[misc]
    """Publishes a camera, or a recording in its place. Neither waits for a slow subscriber."""

    def __init__(self, bus: UsbBus | None = None) -> None:
        super().__init__("davis")
        forward_logs(self)
        settings = DriverSettings(**given_parameters(self, DriverSettings))
        self._settings = settings
        libcaer_cmp.encode(EventBatch(NO_EVENTS, 0), 0)  # compile before the camera streams
        self._capture = Capture(settings, bus or UsbBus())
        self._camera_publishers = CameraPublishers(self, "~", settings)
        self._diagnostics_publisher = DiagnosticsPublisher(self)
        self.create_service(SetCameraInfo, "~/set_camera_info", self._set_camera_info)
        declare_settings(self, settings, self._capture.configure)
        self._sent: Counter[str] = Counter()  # since the last diagnostics
        self._reported_gaps = 0
        self._diagnostics_at_us = steady_us()
        self._start_at_us: int | None = None if self._capture.recording else 0

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Poll the source every `packet_ms`, until told to stop or a recording ends."""
        period_us = round(self._settings.packet_ms * 1000)
        serve_at_us = 0
        with closing(Spinner(self)) as spinner:
            while keep_running() and not self._capture.ended:
                now_us = steady_us()
                if self._start_at_us is not None and now_us >= self._start_at_us:
                    self._publish(self._capture.poll(_host_us))
                if now_us >= serve_at_us:
                    serve_at_us = now_us + _SERVICE_PERIOD_US
                    self._serve(spinner, now_us)
                # The tracker's ticks end at multiples on the host's clock. So, then, do packets.
                time.sleep((period_us - _host_us() % period_us) / 1e6)
        if self._capture.ended:
            logger.info("the recording has ended")
            self._camera_publishers.wait_until_delivered()
            time.sleep(_DELIVERY_S)

    def _serve(self, spinner: Spinner, now_us: int) -> None:
        """Do the work that need not be done for every packet."""
        spinner.serve_waiting()
        if self._start_at_us is None and self._has_listeners():
            self._start_at_us = now_us + _DISCOVERY_US
        if now_us - self._diagnostics_at_us >= PERIOD_US:
            self._publish_diagnostics(now_us)

    def _has_listeners(self) -> bool:
        """Return whether a recording may start: those for whom it is played have subscribed."""
        awaited = set(self._settings.wait_for.replace(",", " ").split())
        subscribers = subscriber_names(self, self._camera_publishers.events.topic_name)
        return self._camera_publishers.has_subscriber and awaited <= subscribers

    def _publish(self, items: list[Frame | ImuBatch | Packet]) -> None:
        source = self._capture.source
        if not source:
            return
        for item in items:
            self._camera_publishers.publish(item, source.size, self._capture.calibration)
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
            path = self._capture.calibrate(calibration)
            response.success = True
            response.status_message = f"saved to {path}"
            if self._settings.calibration:
                response.status_message += "; start without the calibration parameter to load it"
        except (GostopError, OSError) as error:
            response.status_message = one_line(error)
        logger.info(f"calibration: {response.status_message}")
        return response

    def _publish_diagnostics(self, now_us: int) -> None:
        capture = self._capture
        source = capture.source
        if source and not self._sent["frames"]:  # camera info otherwise goes with each frame
            self._camera_publishers.publish_info(_host_us(), source.size, capture.calibration)

        seconds = (now_us - self._diagnostics_at_us) / 1e6
        clock = capture.stamper.clock
        values = {
            **(source.details if source else {}),
            **{f"{kind} a second": self._sent[kind] / seconds for kind in _COUNTED},
            "clock drift ms": clock.drift_us / 1000 if clock else 0,
            "gaps": capture.gaps,
            "reconnects": capture.reconnects,
            "calibrated": capture.calibration is not None,
        }
        level, message = self._level_and_message()
        hardware_id = source.name if source else self._settings.serial or "none"
        self._diagnostics_publisher.publish(hardware_id, [Status("camera", level, message, values)])
        self._sent.clear()
        self._reported_gaps = capture.gaps
        self._diagnostics_at_us = now_us

    def _level_and_message(self) -> tuple[int, str]:
        if self._capture.problem:
            return ERROR, self._capture.problem
        if self._capture.gaps > self._reported_gaps and not self._capture.recording:
            return WARN, "events were lost before the driver read them. Free a CPU core"
        if self._sent["packets"]:
            return OK, "streaming"
        if self._capture.recording:
            awaited = self._settings.wait_for or "a subscriber"
            return WARN, f"waiting for {awaited} on {self._camera_publishers.events.topic_name}"
        return WARN, "the camera is open, but silent. Try another USB 3 port or cable"
