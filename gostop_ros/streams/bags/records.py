"""The topics and messages that every container format yields."""

from collections.abc import Callable
from typing import NamedTuple


class Topic(NamedTuple):
    """A topic in a bag. `type` is spelled as in ROS 2, even if ROS 1 serialised the messages."""

    name: str
    type: str
    ros1: bool = False


Message = tuple[Topic, bytes | memoryview]  # the data is still serialised
TopicFilter = Callable[[Topic], bool]  # called for each message, so its answer may change


def ros1_topic(name: str, ros1_type: str) -> Topic:
    """Return the topic for a ROS 1 type name, such as `sensor_msgs/Image`."""
    return Topic(name, ros1_type.replace("/", "/msg/"), ros1=True)
