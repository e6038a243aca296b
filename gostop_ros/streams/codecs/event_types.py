"""The ROS message types that carry events.

tools/set_up_venv.py runs this file before the package is installed, so it must import nothing.
"""

PACKET_TYPE = "event_camera_msgs/msg/EventPacket"
_OLD_PACKET_TYPE = "event_array_msgs/msg/EventArray"  # the same fields, under their former name
ARRAY_TYPES = ("dvs_msgs/msg/EventArray", "dv_ros2_msgs/msg/EventArray")
EVENT_TYPES = (PACKET_TYPE, _OLD_PACKET_TYPE, *ARRAY_TYPES)

_PACKET = """\
std_msgs/Header header
uint32 height
uint32 width
uint64 seq
uint64 time_base
string encoding
bool is_bigendian
uint8[] events
"""
_ARRAY = """\
std_msgs/Header header
uint32 height
uint32 width
Event[] events
"""
_EVENT = """\
uint16 x
uint16 y
builtin_interfaces/Time ts
bool polarity
"""
DEFINITIONS = {
    PACKET_TYPE: _PACKET,
    _OLD_PACKET_TYPE: _PACKET,
    "dvs_msgs/msg/EventArray": _ARRAY,
    "dv_ros2_msgs/msg/EventArray": _ARRAY,
    "dvs_msgs/msg/Event": _EVENT,
    "dv_ros2_msgs/msg/Event": _EVENT,
}
