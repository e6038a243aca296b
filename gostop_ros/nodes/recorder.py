"""The `recorder` node: writes the tracker's input and output to a bag.

It is a process of its own, so that a slow disk does not hold up tracking.
"""

import logging
import posixpath
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from rclpy.node import Node, NodeNameNonExistentError
from rosbags.typesys import get_types_from_msg

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.outputs import check_new
from gostop_ros.nodes.common.logs import forward_logs
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.subscriptions import (
    message_class,
    published_kind,
    subscribe,
    take_waiting,
)
from gostop_ros.settings import RecorderSettings
from gostop_ros.streams.bags import types
from gostop_ros.streams.bags.writer import BagWriter
from gostop_ros.streams.codecs.event_messages import serialised_seq
from gostop_ros.streams.codecs.event_types import EVENT_TYPES, PACKET_TYPE

logger = logging.getLogger(__name__)

_TRACKS = "gostop/msg/FeatureTracks"
_RECORDED_TYPES = (*EVENT_TYPES, types.IMAGE, types.CAMERA_INFO, types.IMU, _TRACKS)
_QUEUED_MESSAGES = 2000  # two seconds of packets
_DRAIN_PERIOD_S = 0.02
_FLUSH_PERIOD_US = 200_000  # the most that a kill loses


class RecorderNode(Node):  # type: ignore[misc]
    """Records the topics that the node `tracker` subscribes to, the IMU, and the tracks."""

    def __init__(self) -> None:
        super().__init__("recorder", start_parameter_services=False)
        forward_logs(self)
        settings = RecorderSettings(**given_parameters(self, RecorderSettings))
        declare_settings(self, settings, lambda _: None)
        if not settings.record:
            raise GostopError("record must name the bag to write")
        self._path = Path(settings.record).expanduser()
        check_new(self._path)
        definition = Path(get_package_share_directory("gostop"), "msg/FeatureTracks.msg")
        types.typestore().register(get_types_from_msg(definition.read_text(), _TRACKS))
        self._recorded: dict[tuple[str, str], Any] = {}  # subscriptions, by topic and type
        self._last_numbers: dict[str, int] = {}  # of each topic's newest message
        self._lost: Counter[str] = Counter()  # messages, by topic
        self._reported_lost: Counter[str] = Counter()

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Record until told to stop. A full disk ends the bag, but not the launch."""
        try:
            with BagWriter(self._path, compressed=False) as bag:
                logger.info(f"recording to {self._path}")
                self._record(bag, keep_running)
            if self._lost:
                logger.warning(f"wrote {self._path}, which lacks {_listed(self._lost)}")
            else:
                logger.info(f"wrote {self._path}")
        except OSError as error:
            self.get_logger().error(f"recording to {self._path} has stopped: {one_line(error)}")
            for subscription in self._recorded.values():
                self.destroy_subscription(subscription)
            while keep_running():
                time.sleep(_DRAIN_PERIOD_S)

    def _record(self, bag: BagWriter, keep_running: Callable[[], bool]) -> None:
        flushed_at_us = steady_us()
        while keep_running():
            self._subscribe_to_new_topics()
            time.sleep(_DRAIN_PERIOD_S)
            self._write_waiting_messages(bag)
            if steady_us() - flushed_at_us >= _FLUSH_PERIOD_US:
                flushed_at_us = steady_us()
                bag.flush()
                self._report_losses()
        self._write_waiting_messages(bag)

    def _write_waiting_messages(self, bag: BagWriter) -> None:
        """Write the messages of all topics, in the order in which they arrived."""
        now_ns = time.time_ns()
        arrived = []
        for (topic, type_name), subscription in self._recorded.items():
            for data, metadata in take_waiting(subscription):
                self._count_losses(topic, _message_number(type_name, data, metadata))
                t_ns = metadata.get("received_timestamp") or now_ns
                arrived.append((t_ns, topic, type_name, data))
        for t_ns, topic, type_name, data in sorted(arrived, key=lambda message: message[0]):
            bag.write(topic, type_name, t_ns, data)

    def _count_losses(self, topic: str, number: int | None) -> None:
        if number is None:
            return
        missing = number - self._last_numbers.get(topic, number) - 1
        self._last_numbers[topic] = number
        if missing > 0 and self.count_publishers(topic) <= 1:  # each publisher has its own count
            self._lost[topic] += missing

    def _report_losses(self) -> None:
        unreported = self._lost - self._reported_lost
        if unreported:
            logger.warning(f"the recording has lost {_listed(unreported)}")
            self._reported_lost = self._lost.copy()

    def _subscribe_to_new_topics(self) -> None:
        for topic in self._tracker_topics() - {topic for topic, _ in self._recorded}:
            kind = published_kind(self, topic)
            if kind and kind.type_name in _RECORDED_TYPES:
                self._recorded[topic, kind.type_name] = subscribe(
                    self,
                    message_class(kind.type_name),
                    topic,
                    None,
                    _QUEUED_MESSAGES,
                    reliable=kind.reliable,
                    raw=True,
                )

    def _tracker_topics(self) -> set[str]:
        """Return the topics to record, or none until the tracker is there.

        A played recording starts at its first subscriber, and must not start without the tracker.
        """
        namespace = self.get_namespace()
        try:
            inputs = self.get_subscriber_names_and_types_by_node("tracker", namespace)
        except NodeNameNonExistentError:
            return set()
        topics = {posixpath.join(namespace, "tracker/tracks")}
        for name, type_names in inputs:
            if any(type_name in _RECORDED_TYPES for type_name in type_names):
                topics.add(name)
                topics.add(posixpath.join(posixpath.dirname(name), "imu"))
        return topics


def _message_number(type_name: str, data: bytes, metadata: dict[str, Any]) -> int | None:
    """Return a message's place in its publisher's count. On Humble, only packets have one."""
    number: int | None = metadata.get("publication_sequence_number")
    if number is None and type_name == PACKET_TYPE:
        with suppress(GostopError):
            return serialised_seq(data)
    return number


def _listed(lost: Counter[str]) -> str:
    return ", ".join(f"{count} messages of {topic}" for topic, count in sorted(lost.items()))
