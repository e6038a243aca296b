"""What the containers have in common."""

from collections.abc import Callable
from typing import NamedTuple


class Topic(NamedTuple):
    """`type` is spelled as in ROS 2, whichever ROS wrote it."""

    name: str
    type: str
    ros1: bool = False


Message = tuple[Topic, bytes | memoryview]
Wanted = Callable[[Topic], bool]
