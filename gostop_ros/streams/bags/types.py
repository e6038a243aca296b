"""The message types that rosbags serialises and deserialises for us."""

import functools

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from gostop_ros.streams.codecs.event_types import DEFINITIONS

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
IMU = "sensor_msgs/msg/Imu"
EXPOSURE = "sensor_msgs/msg/TimeReference"  # has its frame's stamp; `time_ref` is when it began
EXPOSURE_TOPIC = "exposure_start"  # in the namespace of the frames' topic


@functools.cache
def typestore(ros1: bool = False) -> Typestore:
    """Return the standard message types of ROS 2 or ROS 1, with the event types added."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    for name, definition in DEFINITIONS.items():
        store.register(get_types_from_msg(definition, name))
    return store
