"""The tracker's input from topics: our driver's, another driver's, or a bag player's."""

import posixpath
from collections import deque
from typing import Any

from sensor_msgs.msg import CameraInfo, Image

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.driver.host_clock import TopicClock
from gostop_ros.live.load_shedding import MAX_BACKLOG_US
from gostop_ros.live.mixing import MixingDetector
from gostop_ros.live.silence import StillSceneDetector
from gostop_ros.live.supervisor import LiveSupervisor, times_of
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.spinning import WaitSet
from gostop_ros.nodes.common.subscriptions import subscribe, take_waiting
from gostop_ros.nodes.tracker.event_subscription import QUEUED_PACKETS, EventSubscription
from gostop_ros.nodes.tracker.feed import MAX_POLL_US, MAX_WAIT_US
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.codecs.event_messages import EventMessage
from gostop_ros.streams.monitor import STALE_US, Arrival
from gostop_ros.tracking.tracks import Loss

_DISCOVERY_PERIOD_US = 100_000
_IN_FLIGHT_US = 10_000  # events this much older than a frame, plus a packet, may yet come


class TopicFeed:
    """A `Feed` from topics. It keeps the backlog of packets, and notices their absence."""

    image_offset_us = 0
    ended = False

    def __init__(self, node: Any, supervisor: LiveSupervisor) -> None:
        settings = supervisor.settings
        self.frame_id = ""
        self.calibration: Calibration | None = None
        self.errors: dict[str, str] = {}
        self._node = node
        self._supervisor = supervisor
        self._backlog: deque[EventMessage] = deque()
        self._topic_clock = TopicClock()
        self._still_scene = StillSceneDetector()
        self._mixing = MixingDetector()
        self._packet_span_us = 0

        info_topic = posixpath.join(posixpath.dirname(settings.image_topic), "camera_info")
        self._infos = subscribe(node, CameraInfo, info_topic, None, 2)
        self._images = subscribe(
            node, Image, settings.image_topic, None, 20, reliable=settings.reliable
        )
        self._events = EventSubscription(node, settings.events_topic)
        self._wait_set = WaitSet(node, subscriptions=3)
        self.events_topic = self._events.topic
        self.image_topic: str = self._images.topic_name

        now_us = steady_us()
        self._polled_at_us = now_us
        self._silent_since_us = now_us
        self._silent_since_sim_us = 0  # 0 unless the node runs on simulated time
        self._still_scene_advanced_at_us = now_us
        self._publisher_checked_at_us = now_us

    def poll(self) -> None:
        """Wait for packets and frames and track them, or deal with their absence."""
        subscriptions = (self._infos, self._images, self._events.subscription)
        self._wait_set.wait(0 if self._backlog else MAX_WAIT_US, subscriptions)
        self._discount_own_stall()
        if self._wait_set.is_ready(0):
            for info, _ in take_waiting(self._infos):
                self._on_info(info)
        if self._wait_set.is_ready(1):  # before the packets, or a backlog would make frames late
            for image, _ in take_waiting(self._images):
                self._on_image(image)
        self._take_packets()
        if not self._backlog and self._is_silent():
            self._handle_silence()

    def stamp_us(self, t_us: int) -> int:
        """Return an engine time on the host's clock."""
        return self._topic_clock.host_us(t_us)

    def lag_us(self, t_us: int) -> int:
        """Return an engine time's age by the node's clock, which follows `use_sim_time`."""
        return self._ros_us() - self.stamp_us(t_us)

    def drift_us(self) -> int:
        """Return another driver's clock drift. Our own driver has removed its drift already."""
        clock = self._topic_clock.clock
        return clock.drift_us if clock else 0

    def waiting_hint(self) -> str:
        """Describe the subscription, and name any other topics that carry events."""
        return self._events.waiting_hint()

    def close(self) -> None:
        """Do nothing: the subscriptions are destroyed with the node."""

    def _ros_us(self) -> int:
        return int(self._node.get_clock().now().nanoseconds // 1000)

    def _match_publisher(self) -> bool:
        """Follow the events' publisher. Return whether that took a new subscription."""
        self._publisher_checked_at_us = steady_us()
        try:
            return self._events.match_publisher()
        except GostopError as error:
            self.errors["events"] = str(error)
            return False

    def _discount_own_stall(self) -> None:
        """Do not take a pause of this process for a silence: the packets may be on their way."""
        now_us = steady_us()
        away_us = now_us - self._polled_at_us
        self._polled_at_us = now_us
        if away_us >= STALE_US:
            self._silent_since_us = min(self._silent_since_us + away_us - MAX_WAIT_US, now_us)

    def _take_packets(self) -> None:
        """Queue all waiting packets, and track as many as one poll has time for."""
        began_us = steady_us()
        arrived = self._events.take_waiting()
        if arrived and not self._supervisor.engine and self._match_publisher():
            return  # in a running epoch, the change would leave a gap
        self._decode_into_backlog(arrived)
        if not self._backlog:
            return
        # A driver that was killed stays listed for a while, so the count alone proves nothing.
        if self._mixing.looks_mixed and self._node.count_publishers(self.events_topic) > 1:
            self.errors["events"] = "several drivers' packets are mixed, so none is tracked"
            self._supervisor.end_epoch(Loss.RESET)
            self._backlog.clear()
            return
        backlog_us = self._backlog[-1].packet.start_us - self._backlog[0].packet.start_us
        if backlog_us > MAX_BACKLOG_US or len(self._backlog) > 2 * QUEUED_PACKETS:
            self._backlog = deque([self._backlog[-1]])  # the monitor sees the gap in the sequence
        self._track_backlog()
        self._supervisor.note_load(backlog_us, began_us, steady_us())

    def _decode_into_backlog(self, arrived: list[bytes]) -> None:
        newest = None
        for data in arrived:
            try:
                message = self._events.decode(data)
            except GostopError as error:
                self.errors["events"] = str(error)
                self._supervisor.totals.skipped_packets += 1
                continue
            if message:
                self._backlog.append(message)
                self._mixing.note(Arrival(message.packet.seq, times_of(message.packet)))
                newest = message
        if newest:
            packet = newest.packet
            self._still_scene.note_events(packet.batch.t_us)
            self._packet_span_us = min(max(packet.batch.t_us - packet.start_us, 0), STALE_US)
            self._topic_clock.observe(packet, newest.header_us or self._ros_us())

    def _track_backlog(self) -> None:
        deadline_us = steady_us() + MAX_POLL_US
        while self._backlog and steady_us() < deadline_us:
            message = self._backlog.popleft()
            self.frame_id = message.frame_id
            if self._supervisor.add_packet(message.size, message.packet):
                self._silent_since_us = steady_us()
                on_sim_time = self._node.get_clock().ros_time_is_active
                self._silent_since_sim_us = self._ros_us() if on_sim_time else 0

    def _is_silent(self) -> bool:
        return steady_us() - self._silent_since_us >= STALE_US

    def _handle_silence(self) -> None:
        """Move time on if the scene is only still. Otherwise report the silence."""
        now_us = steady_us()
        if now_us - self._publisher_checked_at_us >= _DISCOVERY_PERIOD_US:
            self._match_publisher()

        may_be_still = (
            self._events.has_publisher
            and not self._events.marks_time
            and "events" not in self.errors
        )
        if may_be_still and self._supervisor.engine and self._advance_through_still_scene():
            self._silent_since_us = now_us - STALE_US  # so that the next poll comes here again
            self._still_scene_advanced_at_us = now_us
        if now_us - self._still_scene_advanced_at_us < STALE_US:
            return

        silent_us = now_us - self._silent_since_us
        if self._silent_since_sim_us:
            # While a bag player is paused, the tracks are stale, but they have missed no events.
            sim_silent_us = abs(self._ros_us() - self._silent_since_sim_us)
            silent_us = max(min(silent_us, sim_silent_us), STALE_US)
        self._supervisor.note_silence(silent_us)

    def _advance_through_still_scene(self) -> bool:
        """Take the time from the frames, and return whether it moved on.

        Other drivers send no packets while nothing fires.
        """
        still_until_us = self._still_scene.still_until_us()
        if still_until_us is None:
            self.errors["events"] = "no events come, although the frames show motion"
            return False
        return self._supervisor.advance(still_until_us - self._packet_span_us - _IN_FLIGHT_US)

    def _on_image(self, message: Any) -> None:
        try:
            frame = messages.read_frame(message)
            self._supervisor.add_frame(frame)
            self._still_scene.note_frame(frame)
        except GostopError as error:
            self.errors["frames"] = str(error)

    def _on_info(self, message: Any) -> None:
        try:
            self.calibration = messages.read_camera_info(message)
            if self.calibration and self._supervisor.engine:
                self.calibration.check_fits(self._supervisor.engine.size)
        except GostopError as error:
            self.calibration = None
            self.errors["frames"] = f"its camera_info is not used: {error}"
