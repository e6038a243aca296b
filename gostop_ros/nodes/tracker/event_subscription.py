"""The tracker's subscription to events, which follows its publisher's type and reliability."""

import dataclasses
from typing import Any

from event_camera_msgs.msg import EventPacket

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ends_with_event
from gostop_ros.live.load_shedding import MAX_BACKLOG_US
from gostop_ros.nodes.common.subscriptions import (
    TopicKind,
    message_class,
    published_kind,
    subscribe,
    take_waiting,
)
from gostop_ros.streams.codecs.event_messages import EventDecoder, EventMessage
from gostop_ros.streams.codecs.event_types import EVENT_TYPES, PACKET_TYPE

QUEUED_PACKETS = MAX_BACKLOG_US // 200  # in the shortest packets of our driver


class EventSubscription:
    """Gives a topic's packets, decoded, whichever driver sends them.

    Attributes:
        subscription: The present subscription, to wait on.
        has_publisher: Whether the topic had a publisher at the last `match_publisher`.
        marks_time: Whether the driver says how far time has got even when nothing fires.
    """

    def __init__(self, node: Any, topic: str) -> None:
        self.has_publisher = False
        self._node = node
        self._subscribe(topic, EventPacket, TopicKind(PACKET_TYPE, reliable=False))
        self.topic: str = self.subscription.topic_name

    def _subscribe(self, topic: str, message_type: Any, kind: TopicKind) -> None:
        self.subscription = subscribe(
            self._node, message_type, topic, None, QUEUED_PACKETS, reliable=kind.reliable, raw=True
        )
        self._kind = kind
        self._decoder = EventDecoder(kind.type_name)
        self.marks_time = False
        self._decoded_to_us = 0
        self._last_seq: int | None = None
        self._empty_messages = 0

    def match_publisher(self) -> bool:
        """Subscribe again if the publisher has another type or reliability. Return whether so.

        A reliable publisher sends again what was lost, as while this process was paused.

        Raises:
            GostopError: The publisher's type cannot be read.
        """
        published = published_kind(self._node, self.topic)
        self.has_publisher = published is not None
        if not published or published == self._kind:
            return False
        if published.type_name not in EVENT_TYPES:
            known = ", ".join(EVENT_TYPES)
            raise GostopError(f"its type is {published.type_name}, not one of {known}")
        message_type = message_class(published.type_name)
        self._node.destroy_subscription(self.subscription)
        self._subscribe(self.topic, message_type, published)
        return True

    def take_waiting(self) -> list[bytes]:
        """Return the messages that have come, serialised."""
        return [data for data, _ in take_waiting(self.subscription)]

    def decode(self, data: bytes) -> EventMessage | None:
        """Decode the next message. One that has neither an event nor a span of time gives None.

        Later packets are numbered as if it had not been sent, so that it does not look lost.

        Raises:
            GostopError: The message cannot be read.
        """
        message = self._decoder.decode(data)
        packet = message.packet
        follows_on = packet.seq - 1 == self._last_seq
        self._last_seq = packet.seq
        if not len(packet.batch.events) and packet.batch.t_us == packet.start_us:
            self._empty_messages += follows_on
            return None

        # Our driver's packets end with a mark of the time. In a busy scene that may be the last
        # event's time, but each packet still starts where the one before it ended.
        joins_up = message.header_us == packet.start_us == self._decoded_to_us
        if joins_up or not ends_with_event(packet.batch):
            self.marks_time = True
        self._decoded_to_us = packet.batch.t_us
        if self._empty_messages:
            packet = dataclasses.replace(packet, seq=packet.seq - self._empty_messages)
            return dataclasses.replace(message, packet=packet)
        return message

    def waiting_hint(self) -> str:
        """Describe the subscription, and name any other topics that carry events."""
        reliability = "reliable" if self._kind.reliable else "best effort"
        subscription = f"({self._kind.type_name}, {reliability})"
        if self.has_publisher:
            return f"{subscription}. It has a publisher, which is silent."
        others = []
        for name, type_names in self._node.get_topic_names_and_types():
            carries_events = any(type_name in EVENT_TYPES for type_name in type_names)
            if carries_events and name != self.topic and self._node.count_publishers(name):
                others.append(name)
        choices = f" to {' or '.join(others)}" if others else ""
        return f"{subscription}. Start the driver, or set events_topic{choices}."
