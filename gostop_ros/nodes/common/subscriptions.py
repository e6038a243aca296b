"""Subscriptions that are read directly: a turn of the executor costs more than a packet does."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import InvalidTopicNameException
from rclpy.qos import QoSProfile, ReliabilityPolicy

from gostop_ros.core.errors import GostopError


class _NeverExecuted(ReentrantCallbackGroup):  # type: ignore[misc]
    def can_execute(self, entity: Any) -> bool:
        return False


def subscribe(
    node: Any,
    kind: Any,
    topic: str,
    callback: Callable[[Any], None] | None,
    depth: int,
    *,
    reliable: bool = False,
    raw: bool = False,
) -> Any:
    """Best effort suits any publisher. Without a callback, messages wait for `taken`."""
    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    try:
        return node.create_subscription(
            kind,
            topic,
            callback or (lambda message: None),
            QoSProfile(depth=depth, reliability=reliability),
            callback_group=None if callback else _NeverExecuted(),
            raw=raw,
        )
    except InvalidTopicNameException:
        raise GostopError(f"{topic!r} is not a valid topic name") from None


def taken(subscription: Any) -> Iterator[tuple[Any, Any]]:
    """The waiting messages, each with its metadata. This is the call that the executor makes."""
    for _ in range(subscription.qos_profile.depth):  # or a flood would hold us here
        with subscription.handle:
            message = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if not message:
            return
        yield message


def offered(node: Any, topic: str) -> tuple[str, bool] | None:
    """A topic's type, and whether all its publishers are reliable; None if it has none."""
    if not (publishers := node.get_publishers_info_by_topic(topic)):
        return None
    reliable = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in publishers)
    return publishers[0].topic_type, reliable


def message_class(name: str) -> Any:
    """The class of a type such as `dv_ros2_msgs/msg/EventArray`."""
    package, *_, leaf = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), leaf)
    except (ImportError, AttributeError):
        raise GostopError(f"its type is {name}: source a workspace that has {package}") from None
