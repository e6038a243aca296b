"""Subscriptions that can be read directly, without the executor."""

import importlib
import posixpath
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import InvalidTopicNameException
from rclpy.qos import QoSProfile, ReliabilityPolicy

from gostop_ros.core.errors import GostopError


class TopicKind(NamedTuple):
    """A topic's message type, such as `sensor_msgs/msg/Image`, and its reliability."""

    type_name: str
    reliable: bool


class _NeverExecuted(ReentrantCallbackGroup):  # type: ignore[misc]
    """A callback group whose subscriptions the executor leaves alone."""

    def can_execute(self, entity: Any) -> bool:
        return False


def subscribe(
    node: Any,
    message_type: Any,
    topic: str,
    callback: Callable[[Any], None] | None,
    depth: int,
    *,
    reliable: bool = False,
    raw: bool = False,
) -> Any:
    """Create a subscription. By default it is best effort, which matches any publisher.

    Without a callback, its messages wait in the queue until `take_waiting` reads them.
    """
    reliability = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
    try:
        return node.create_subscription(
            message_type,
            topic,
            callback or (lambda message: None),
            QoSProfile(depth=depth, reliability=reliability),
            callback_group=None if callback else _NeverExecuted(),
            raw=raw,
        )
    except InvalidTopicNameException:
        raise GostopError(f"{topic!r} is not a valid topic name") from None


def take_waiting(subscription: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the waiting messages, each with its metadata, by the call that the executor makes."""
    for _ in range(subscription.qos_profile.depth):  # bounded, or a flood would never let it end
        with subscription.handle:
            message = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if not message:
            return
        yield message


def published_kind(node: Any, topic: str) -> TopicKind | None:
    """Return a topic's type and whether all its publishers are reliable, or None if it has none."""
    publishers = node.get_publishers_info_by_topic(topic)
    if not publishers:
        return None
    reliable = all(p.qos_profile.reliability == ReliabilityPolicy.RELIABLE for p in publishers)
    return TopicKind(publishers[0].topic_type, reliable)


def publisher_names(node: Any, topic: str) -> list[str]:
    """Return the full name of the node behind each of a topic's publishers."""
    publishers = node.get_publishers_info_by_topic(topic)
    return sorted(posixpath.join(info.node_namespace, info.node_name) for info in publishers)


def subscriber_names(node: Any, topic: str) -> set[str]:
    """Return the names, without namespaces, of the nodes that subscribe to a topic."""
    return {info.node_name for info in node.get_subscriptions_info_by_topic(topic)}


def message_class(name: str) -> Any:
    """Import and return the class of a type such as `dv_ros2_msgs/msg/EventArray`."""
    package, *_, leaf = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), leaf)
    except (ImportError, AttributeError):
        raise GostopError(f"its type is {name}: source a workspace that has {package}") from None
