"""The tracker's input from topics: our driver's, another driver's, or a bag player's."""

import posixpath
from collections import deque
from typing import Any

from event_camera_msgs.msg import EventPacket
from sensor_msgs.msg import CameraInfo, Image, Imu

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ends_with_event
from gostop_ros.driver.host_clock import HostStamps
from gostop_ros.live.load_shedding import LONGEST_BACKLOG_US
from gostop_ros.live.silence import Witnesses
from gostop_ros.live.supervisor import STALE_US, LiveSupervisor
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.subscriptions import message_class, offered, subscribe, taken
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.codecs.event_messages import (
    EventDecoder,
    EventMessage,
    compile_decoders,
    is_timeless,
)
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, EVENT_TYPES, PACKET_TYPE

_WATCHDOG_S = 0.01
_LONGEST_TURN_US = 20_000  # then services get a turn
_QUEUED_PACKETS = 500
_DISCOVERY_PERIOD_US = 100_000
_IN_FLIGHT_US = 10_000  # events this much older than a frame, plus a packet, may yet come


class TopicFeed:
    """A `Feed`. It takes the events' type from their publisher, and sheds a backlog."""

    stream_offset_us, ended = 0, False

    def __init__(self, node: Any, live: LiveSupervisor) -> None:
        self._node, self._live, settings = node, live, live.settings
        self.frame_id, self.faults = "", dict[str, str]()
        self.calibration: Calibration | None = None
        compile_decoders()  # before packets queue up
        self._beside = posixpath.dirname(settings.image_topic)
        self._reliable = reliable = settings.reliable
        subscribe(node, CameraInfo, posixpath.join(self._beside, "camera_info"), self._on_info, 2)
        self._images = subscribe(
            node, Image, settings.image_topic, self._on_image, 20, reliable=reliable
        )
        self._imu: Any = None
        self._subscribe_events(settings.events_topic, EventPacket, (PACKET_TYPE, reliable))
        self.events_topic: str = self._events.topic_name
        self.image_topic: str = self._images.topic_name
        self._backlog: deque[EventMessage] = deque()
        self._stamps, self._published = HostStamps(), False
        self._heard_at_us = self._looked_at_us = self._passed_at_us = steady_us()
        self._witnesses = Witnesses()
        self._heard_at_ros_us = self._packet_span_us = self._decoded_to_us = 0

    def poll(self) -> float:
        """Track the waiting packets, or else judge the silence."""
        if self._backlog or steady_us() - self._heard_at_us >= STALE_US:
            self._drain()  # it may be we who were away, and not the camera
        if not self._backlog and steady_us() - self._heard_at_us >= STALE_US:
            self._bear_silence()
        return 0 if self._backlog else _WATCHDOG_S

    def stamp_us(self, t_us: int) -> int:
        """The time on the host's clock."""
        return self._stamps.host_us(t_us)

    def lag_us(self, t_us: int) -> int:
        """By the node's clock, which follows `use_sim_time`."""
        return self._ros_us() - self.stamp_us(t_us)

    def drift_us(self) -> int:
        """Our driver has taken it out already."""
        return self._stamps.clock.drift_us if self._stamps.clock else 0

    def waiting_hint(self) -> str:
        """Name the topics that do carry events."""
        others = [
            name
            for name, kinds in self._node.get_topic_names_and_types()
            if name != self.events_topic and set(kinds) & set(EVENT_TYPES)
            if self._node.count_publishers(name)
        ]
        kind, reliable = self._subscribed
        how = f"({kind}, {'reliable' if reliable else 'best effort'})"
        if self._published:
            return f"{how}. It has a publisher, which is silent."
        choices = f" to {' or '.join(others)}" if others else ""
        return f"{how}. Start the driver, or set events_topic{choices}."

    def close(self) -> None:
        """The subscriptions go with the node."""

    def _ros_us(self) -> int:
        return int(self._node.get_clock().now().nanoseconds // 1000)

    def _subscribe_events(self, topic: str, kind: Any, how: tuple[str, bool]) -> None:
        self._events = subscribe(
            self._node, kind, topic, self._drain, _QUEUED_PACKETS, reliable=how[1], raw=True
        )
        self._subscribed, self._decoder = how, EventDecoder(how[0])
        self._marks_time = False  # as our driver does, with or without events

    def _follow_publisher(self) -> None:
        found = offered(self._node, self.events_topic)
        self._published = found is not None
        if not found:
            return
        # Arrays have no sequence number to show a loss, so they are taken reliably if they can be.
        how = (found[0], found[1] and (self._reliable or found[0] in ARRAY_TYPES))
        try:
            if how[0] not in EVENT_TYPES:
                raise GostopError(f"its type is {how[0]}, not one of {', '.join(EVENT_TYPES)}")
            if how != self._subscribed:
                kind = message_class(how[0])
                self._node.destroy_subscription(self._events)
                self._subscribe_events(self.events_topic, kind, how)
        except GostopError as fault:
            self.faults["events"] = str(fault)

    def _drain(self, first: bytes | None = None) -> None:
        began_us = steady_us()
        arrived = [*([first] if first else []), *(data for data, _ in taken(self._events))]
        self._queue(arrived)
        if not self._backlog:
            return
        behind_us = self._backlog[-1].packet.start_us - self._backlog[0].packet.start_us
        if behind_us > LONGEST_BACKLOG_US or len(self._backlog) > 2 * _QUEUED_PACKETS:
            self._backlog = deque([self._backlog[-1]])  # tracking sees the gap in the sequence
        deadline_us = steady_us() + _LONGEST_TURN_US
        while self._backlog and steady_us() < deadline_us:
            for image, _ in taken(self._images):  # first, lest a backlog make it late
                self._on_image(image)
            message = self._backlog.popleft()
            self.frame_id = message.frame_id
            if self._live.add_packet(message.size, message.packet):
                self._heard_at_us = steady_us()
                self._heard_at_ros_us = self._ros_us() if self._follows_sim_time() else 0
        self._live.note_turn(behind_us, began_us, steady_us())

    def _queue(self, arrived: list[bytes]) -> None:
        newest = None
        for data in arrived:
            try:
                message = self._decoder.decode(data)
            except GostopError as fault:
                self.faults["events"] = str(fault)
                self._live.totals.skipped_packets += 1
                continue
            if not is_timeless((packet := message.packet).batch):
                self._backlog.append(newest := message)
                # In a busy scene ours end with an event too, but each begins where the last ended.
                joins_up = message.header_us == packet.start_us == self._decoded_to_us
                self._marks_time = self._marks_time or joins_up or not ends_with_event(packet.batch)
                self._decoded_to_us = packet.batch.t_us
        if not newest:
            return
        packet = newest.packet
        self._witnesses.note_events(packet.batch.t_us)
        self._packet_span_us = min(max(packet.batch.t_us - packet.start_us, 0), STALE_US)
        self._stamps.observe(packet, newest.header_us or self._ros_us())

    def _follows_sim_time(self) -> bool:
        return bool(self._node.get_clock().ros_time_is_active)

    def _bear_silence(self) -> None:
        now_us = steady_us()
        if now_us - self._looked_at_us >= _DISCOVERY_PERIOD_US:
            self._looked_at_us = now_us
            self._follow_publisher()
        may_be_still = self._published and not self._marks_time and "events" not in self.faults
        if may_be_still and self._live.engine and self._time_passes():
            self._heard_at_us = now_us - STALE_US  # and look again at the next poll
            self._passed_at_us = now_us
        if now_us - self._passed_at_us < STALE_US:
            return
        silent_us = now_us - self._heard_at_us
        if self._heard_at_ros_us:  # a paused player is stale, but it has missed no events
            silent_us = max(min(silent_us, abs(self._ros_us() - self._heard_at_ros_us)), STALE_US)
        self._live.note_silence(silent_us)

    def _time_passes(self) -> bool:
        """Other drivers send nothing for a still scene, so frames and the IMU tell the time."""
        if not self._imu:
            self._imu = subscribe(self._node, Imu, posixpath.join(self._beside, "imu"), None, 1)
        for sample, _ in taken(self._imu):
            t_us, rates = messages.stamp_us(sample.header.stamp), sample.angular_velocity
            self._witnesses.note_gyroscope(t_us, (rates.x, rates.y, rates.z))
        if (still_until_us := self._witnesses.still_until_us()) is None:
            self.faults["events"] = "none come, although the frames or the IMU show motion"
            return False
        return self._live.advance(still_until_us - self._packet_span_us - _IN_FLIGHT_US)

    def _on_image(self, message: Any) -> None:
        try:
            self._live.add_frame(frame := messages.read_frame(message))
            self._witnesses.note_frame(frame)
        except GostopError as fault:
            self.faults["frames"] = str(fault)

    def _on_info(self, message: Any) -> None:
        try:
            self.calibration = messages.read_camera_info(message)
            if self.calibration and self._live.engine:
                self.calibration.check_fits(self._live.engine.size)
        except GostopError as fault:
            self.calibration = None
            self.faults["frames"] = f"its camera_info is not used: {fault}"
