"""The ROS message types that carry events. Set-up reads this file too: no imports."""

PACKET_TYPE = "event_camera_msgs/msg/EventPacket"
ARRAY_TYPES = ("dvs_msgs/msg/EventArray", "dv_ros2_msgs/msg/EventArray")
_PACKET_TYPES = (PACKET_TYPE, "event_array_msgs/msg/EventArray")
EVENT_TYPES = _PACKET_TYPES + ARRAY_TYPES

_HEAD = "std_msgs/Header header\nuint32 height\nuint32 width\n"
_PACKET = "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events\n"
_EVENT = "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity\n"
DEFINITIONS = {
    **dict.fromkeys(_PACKET_TYPES, _HEAD + _PACKET),
    **dict.fromkeys(ARRAY_TYPES, _HEAD + "Event[] events\n"),
    **{name.removesuffix("Array"): _EVENT for name in ARRAY_TYPES},
}
