"""The `recorder` node: a bag of what the tracker hears and says. A slow disk holds up only it."""

import posixpath
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from rclpy.node import Node, NodeNameNonExistentError
from rosbags.typesys import get_types_from_msg

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.outputs import check_new
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.subscriptions import message_class, offered, subscribe, taken
from gostop_ros.settings import RecorderSettings
from gostop_ros.streams.bags import types
from gostop_ros.streams.bags.writer import BagWriter
from gostop_ros.streams.codecs.event_types import EVENT_TYPES

_TRACKS = "gostop/msg/FeatureTracks"
_KEPT = (*EVENT_TYPES, types.IMAGE, types.CAMERA_INFO, types.IMU, _TRACKS)
_QUEUED_MESSAGES = 2000  # two seconds of packets
_DRAIN_PERIOD_S = 0.02
_FLUSH_PERIOD_US = 200_000  # the most that a kill loses


class RecorderNode(Node):  # type: ignore[misc]
    """It finds its topics by asking the graph what the node `tracker` subscribes to."""

    def __init__(self) -> None:
        super().__init__("recorder", start_parameter_services=False)
        settings = RecorderSettings(**given_parameters(self, RecorderSettings))
        declare_settings(self, settings, lambda _: None)
        if not settings.record:
            raise GostopError("record must name the bag to write")
        check_new(path := Path(settings.record).expanduser())
        definition = Path(get_package_share_directory("gostop"), "msg/FeatureTracks.msg")
        types.typestore().register(get_types_from_msg(definition.read_text(), _TRACKS))
        self._path, self._recorded = path, dict[tuple[str, str], Any]()

    def run(self, going: Callable[[], bool]) -> None:
        """Record until a signal comes. A full disk ends the bag, but not the launch."""
        try:
            with BagWriter(self._path, compressed=False) as bag:
                self.get_logger().info(f"recording to {self._path}")
                self._record(bag, going)
            self.get_logger().info(f"wrote {self._path}")
        except OSError as error:
            self.get_logger().error(f"recording to {self._path} has stopped: {one_line(error)}")
            for subscription in self._recorded.values():
                self.destroy_subscription(subscription)
            while going():
                time.sleep(_DRAIN_PERIOD_S)

    def _record(self, bag: BagWriter, going: Callable[[], bool]) -> None:
        flushed_at_us = steady_us()
        while going():
            self._follow_tracker()
            time.sleep(_DRAIN_PERIOD_S)
            now_ns = time.time_ns()
            arrived = [
                (metadata.get("received_timestamp") or now_ns, topic, kind, data)
                for (topic, kind), subscription in self._recorded.items()
                for data, metadata in taken(subscription)
            ]
            for t_ns, topic, kind, data in sorted(arrived, key=lambda message: message[0]):
                bag.write(topic, kind, t_ns, data)
            if steady_us() - flushed_at_us >= _FLUSH_PERIOD_US:
                flushed_at_us = steady_us()
                bag.flush()

    def _follow_tracker(self) -> None:
        """Waiting for the tracker also keeps a played recording from starting without it."""
        try:
            heard = self.get_subscriber_names_and_types_by_node("tracker", self.get_namespace())
        except NodeNameNonExistentError:
            return
        topics = {name for name, kinds in heard if set(kinds) & set(_KEPT)}
        topics |= {posixpath.join(posixpath.dirname(name), "imu") for name in topics}
        topics.add(posixpath.join(self.get_namespace(), "tracker/tracks"))
        for topic in topics - {topic for topic, _ in self._recorded}:
            if (found := offered(self, topic)) and found[0] in _KEPT:
                kind, reliable = found
                self._recorded[topic, kind] = subscribe(
                    self, message_class(kind), topic, None, _QUEUED_MESSAGES,
                    reliable=reliable, raw=True,
                )  # fmt: skip
