"""The message types that rosbags reads and writes for us."""

import functools

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from gostop_ros.streams.codecs.event_types import DEFINITIONS

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, IMU = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/Imu"
EXPOSURE = "sensor_msgs/msg/TimeReference"  # stamped like its frame; time_ref is when it began
EXPOSURE_TOPIC = "exposure_start"  # beside the frames' topic


@functools.cache
def typestore(ros1: bool = False) -> Typestore:
    """The standard types, and those of events."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for name, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store
