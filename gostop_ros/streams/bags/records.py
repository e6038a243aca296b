"""The topics and messages that every container format yields."""

from collections.abc import Callable
from typing import NamedTuple

from gostop_ros.streams.codecs.event_types import known_type


class Topic(NamedTuple):
    """A topic in a bag. `type` is spelled as in ROS 2, even if ROS 1 serialised the messages."""

    name: str
    type: str
    ros1: bool = False


Message = tuple[Topic, bytes | memoryview]  # the data is still serialised
TopicFilter = Callable[[Topic], bool]  # called for each message, so its answer may change
UNDESCRIBED = "messages were skipped, because the description of their topic is damaged"


def topic_of(name: str, type_name: str, definition: str, ros1: bool = False) -> Topic:
    """Return a topic. Another package's type of events gets the name of the one that it equals."""
    if ros1:
        type_name = type_name.replace("/", "/msg/")
    return Topic(name, known_type(type_name, definition), ros1)
