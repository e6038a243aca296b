"""The message types that rosbags reads and writes for us."""

import functools

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from gostop_ros.streams.event_messages import ARRAY_TYPES, PACKET_DEFINITION, PACKET_TYPES

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, IMU = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/Imu"
EXPOSURE = "sensor_msgs/msg/TimeReference"  # stamped like its frame; time_ref is when it began
EXPOSURE_TOPIC = "exposure_start"  # beside the frames' topic


@functools.cache
def typestore(ros1: bool = False) -> Typestore:
    """The standard types, and those of events."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    definitions = dict.fromkeys(PACKET_TYPES, PACKET_DEFINITION)
    for name in ARRAY_TYPES:
        time_type = "time" if ros1 else "builtin_interfaces/Time"
        definitions[name] = "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events"
        definitions[name.removesuffix("Array")] = (
            f"uint16 x\nuint16 y\n{time_type} ts\nbool polarity"
        )
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, name))
    return store
