"""A camera's topics, as the driver and a replay publish them."""

import math
from typing import Any

from event_camera_msgs.msg import EventPacket
from rclpy.duration import Duration
from sensor_msgs.msg import CameraInfo, Image, Imu

from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.live.load_shedding import MAX_BACKLOG_US
from gostop_ros.nodes.common import messages, serialised
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.packets import Packet

_MOST_FRAMES_HZ = 100
_IMU_HZ = 1000
_DELIVERY_TIMEOUT = Duration(seconds=2)


class CameraPublishers:
    """Publishes events, frames, camera info and IMU samples under one prefix.

    The publishers are reliable, which suits reliable and best-effort subscribers alike. Every
    topic keeps its messages for as long as a tracker can fall behind, to send them again to a
    tracker or a recorder that was held up and missed them.
    """

    def __init__(self, node: Any, prefix: str, settings: DriverSettings) -> None:
        self._frame_id = settings.frame_id
        self._imu_frame_id = settings.imu_frame_id

        def publisher(message_type: Any, name: str, rate_hz: float) -> Any:
            depth = math.ceil(rate_hz * MAX_BACKLOG_US / 1e6)
            return node.create_publisher(message_type, f"{prefix}/{name}", depth)

        self.events = publisher(EventPacket, "events", 1000 / settings.packet_ms)
        self.images = publisher(Image, "image_raw", _MOST_FRAMES_HZ)
        self._infos = publisher(CameraInfo, "camera_info", _MOST_FRAMES_HZ)
        self._imu = publisher(Imu, "imu", _IMU_HZ)
        self._publishers = (self.events, self.images, self._infos, self._imu)

    @property
    def has_subscriber(self) -> bool:
        """Whether any of the topics has a subscriber."""
        return any(publisher.get_subscription_count() for publisher in self._publishers)

    def wait_until_delivered(self) -> bool:
        """Wait a while for the reliable subscribers to have everything. Return whether they do."""
        return all(each.wait_for_all_acked(_DELIVERY_TIMEOUT) for each in self._publishers)

    def publish(
        self,
        item: Frame | ImuBatch | Packet,
        size: tuple[int, int],
        calibration: Calibration | None,
    ) -> None:
        """Publish one item. A frame goes with the camera's info."""
        if isinstance(item, Packet):
            self.events.publish(serialised.event_packet(item, size, self._frame_id))
        elif isinstance(item, Frame):
            self.publish_info(item.t_us, size, calibration)
            self.images.publish(messages.image_message(item.image, item.t_us, self._frame_id))
        elif self._imu.get_subscription_count():
            for t_us, accel, gyro in item.samples.tolist():
                self._imu.publish(messages.imu_message(t_us, accel, gyro, self._imu_frame_id))

    def publish_info(
        self, t_us: int, size: tuple[int, int], calibration: Calibration | None
    ) -> None:
        """Publish the camera's info alone."""
        self._infos.publish(messages.camera_info_message(calibration, size, t_us, self._frame_id))
