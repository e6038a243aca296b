"""The ROS message types that carry events.

tools/set_up_venv.py runs this file before the package is installed, so it must import no package.
"""

import re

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


def known_type(type_name: str, definition: str) -> str:
    """Return the one of `EVENT_TYPES` that has a type's fields, or else the type's own name.

    Args:
        type_name: A type, such as `prophesee_event_msgs/msg/EventArray`.
        definition: Its .msg text, followed by those of its parts. If a bag does not have that,
            the last part of the name decides, and a wrong guess fails to decode.
    """
    if type_name in EVENT_TYPES:
        return type_name
    if not definition:
        by_name = {"EventArray": ARRAY_TYPES[0], "EventPacket": PACKET_TYPE}
        return by_name.get(type_name.rpartition("/")[2], type_name)
    own, *parts = (_fields(text) for text in re.split(r"\n=+\s*\n", definition))
    if own == _fields(_PACKET):
        return PACKET_TYPE
    is_array = own[:-1] == _fields(_ARRAY)[:-1] and own[-1][0].endswith("[]")
    event = [kind for kind, _ in _fields(_EVENT)]
    for part in parts if is_array else ():
        if [kind for kind, _ in part] == event and (part[0][1], part[1][1]) == ("x", "y"):
            return ARRAY_TYPES[0]
    return type_name


def _fields(definition: str) -> list[tuple[str, str]]:
    """Return each field's type and name, spelled alike for ROS 1 and 2. Constants are left out."""
    field = r"^[ \t]*(?:\w+/)*(\w+(?:\[\d*\])?)[ \t]+(\w+)\b(?![ \t]*=)"
    return re.findall(field, definition.lower(), re.MULTILINE)
