"""A camera's topics, as the driver and a replay publish them."""

import math
from typing import Any

from event_camera_msgs.msg import EventPacket
from sensor_msgs.msg import CameraInfo, Image, Imu

from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.live.load_shedding import MAX_BACKLOG_US
from gostop_ros.nodes.common import messages
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.packets import Packet


class CameraPublishers:
    """Publishes events, frames, camera info and IMU samples under one prefix.

    The publishers are reliable, which suits reliable and best-effort subscribers alike. Packets
    are kept for as long as a tracker can fall behind, to be sent again if it has missed them.
    """

    def __init__(self, node: Any, prefix: str, settings: DriverSettings) -> None:
        self._frame_id = settings.frame_id
        self._imu_frame_id = settings.imu_frame_id
        queued_packets = math.ceil(MAX_BACKLOG_US / 1000 / settings.packet_ms)
        self.events = node.create_publisher(EventPacket, f"{prefix}/events", queued_packets)
        self.images = node.create_publisher(Image, f"{prefix}/image_raw", 5)
        self._infos = node.create_publisher(CameraInfo, f"{prefix}/camera_info", 5)
        self._imu = node.create_publisher(Imu, f"{prefix}/imu", 100)

    @property
    def has_subscriber(self) -> bool:
        """Whether any of the topics has a subscriber."""
        publishers = (self.events, self.images, self._infos, self._imu)
        return any(publisher.get_subscription_count() for publisher in publishers)

    def publish(
        self,
        item: Frame | ImuBatch | Packet,
        size: tuple[int, int],
        calibration: Calibration | None,
    ) -> None:
        """Publish one item. A frame goes with the camera's info."""
        if isinstance(item, Packet):
            self.events.publish(messages.packet_message(item, size, self._frame_id))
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
