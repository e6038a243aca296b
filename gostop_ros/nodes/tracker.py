"""The `tracker` node: packets and frames in; tracks, an overlay and diagnostics out."""

import posixpath
import time
from collections.abc import Callable
from typing import Any

from event_camera_msgs.msg import EventPacket
from geometry_msgs.msg import Point
from gostop.msg import FeatureTracks
from gostop.srv import AddFeatures, RemoveFeatures
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import Trigger

from gostop_ros.errors import GostopError
from gostop_ros.nodes import messages
from gostop_ros.nodes.diagnostics import ERROR, PERIOD_US, DiagnosticsPublisher
from gostop_ros.nodes.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.tracker_health import TrackerHealth
from gostop_ros.settings import MAX_TRACKS, TrackerNodeSettings
from gostop_ros.streams import libcaer_cmp
from gostop_ros.streams.calibration import Calibration
from gostop_ros.streams.data import Array
from gostop_ros.streams.source import steady_us
from gostop_ros.tracking.live import STALE_US, LiveTracking
from gostop_ros.tracking.overlay import OVERLAY_RATE_HZ, draw_overlay
from gostop_ros.tracking.presets import set_up_live
from gostop_ros.tracking.tracks import Loss

_WATCHDOG_S = 0.01
_LONGEST_DRAIN_US = 20_000  # then services get a turn
_QUEUED_PACKETS = 500


class TrackerNode(Node):  # type: ignore[misc]
    """Subscribes best effort, which suits reliable and best-effort publishers alike."""

    def __init__(self) -> None:
        super().__init__("tracker")
        given = given_parameters(self, TrackerNodeSettings)
        setup = set_up_live(given, lambda text: self.get_logger().info(text))
        self._live, settings = LiveTracking(setup, self._publish_tracks, self._warn), setup.settings
        libcaer_cmp.decode(b"", 0, (1, 1))  # compile before packets queue up
        declare_settings(self, settings, self._live.configure)
        self._frame_id = ""
        self._calibration: Calibration | None = None
        self._overlay_frame_us: int | None = None
        self._heard_at_us = self._reported_at_us = self._drawn_at_us = steady_us()
        self._reported_cpu_s, self._complaints = time.thread_time(), dict[str, str]()

        self._tracks = self.create_publisher(FeatureTracks, "~/tracks", 10)
        self._overlay = self.create_publisher(Image, "~/overlay", 2)
        self._diagnostics = DiagnosticsPublisher(self)
        self.create_service(AddFeatures, "~/add_features", self._add_features)
        self.create_service(RemoveFeatures, "~/remove_features", self._remove_features)
        self.create_service(Trigger, "~/reset", self._reset)
        info_topic = posixpath.join(posixpath.dirname(settings.image_topic), "camera_info")
        self._subscribe(Point, "~/overlay_mouse_left", self._on_click, 10)
        self._subscribe(CameraInfo, info_topic, self._on_camera_info, 2)
        self._images = self._subscribe(Image, settings.image_topic, self._on_image, 20)
        self._packets = self._subscribe(
            EventPacket, settings.events_topic, self._drain, _QUEUED_PACKETS
        )
        self._health = TrackerHealth(self._live, self._packets.topic_name, self._images.topic_name)

    def run(self, going: Callable[[], bool]) -> None:
        """Serve until a signal comes. The periodic work runs on the steady clock."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        while going():
            executor.spin_once(timeout_sec=_WATCHDOG_S)
            now_us = steady_us()
            if now_us - self._heard_at_us >= STALE_US:
                self._drain(_take(self._packets))  # it may be we who were away, and not the camera
                self._live.note_silence(steady_us() - self._heard_at_us)
            if now_us - self._drawn_at_us >= 1e6 / OVERLAY_RATE_HZ:
                self._drawn_at_us = now_us - now_us % (1_000_000 // OVERLAY_RATE_HZ)
                self._publish_overlay()
            if now_us - self._reported_at_us >= PERIOD_US:
                self._report(now_us)
        self._live.end_epoch(Loss.RESET)

    def _subscribe(self, kind: Any, topic: str, callback: Callable[[Any], None], depth: int) -> Any:
        qos = QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
        try:
            return self.create_subscription(kind, topic, callback, qos)
        except InvalidTopicNameException:
            raise GostopError(f"{topic!r} is not a valid topic name") from None

    def _drain(self, message: Any) -> None:
        """Take all waiting packets: a turn of the executor costs more than a packet does."""
        deadline_us = steady_us() + _LONGEST_DRAIN_US
        while message is not None:
            while (image := _take(self._images)) is not None:  # first, lest a backlog make it late
                self._on_image(image)
            self._on_packet(message)
            message = _take(self._packets) if steady_us() < deadline_us else None

    def _on_packet(self, message: Any) -> None:
        try:
            size, packet = messages.read_packet(message)
        except GostopError as fault:
            self._health.faults["events"] = str(fault)
            return
        self._frame_id = message.header.frame_id
        if self._live.add_packet(size, packet):
            self._heard_at_us = steady_us()

    def _on_image(self, message: Any) -> None:
        try:
            self._live.add_frame(messages.read_frame(message))
        except GostopError as fault:
            self._health.faults["frames"] = str(fault)

    def _on_camera_info(self, message: Any) -> None:
        try:
            self._calibration = messages.read_camera_info(message)
            if self._calibration and self._live.engine:
                self._calibration.check_fits(self._live.engine.size)
        except GostopError as fault:
            self._calibration = None
            self._health.faults["frames"] = f"its camera_info is not used: {fault}"

    def _on_click(self, point: Any) -> None:
        try:
            self._live.running_engine().seeder.add_point_now(
                point.x, point.y, self._overlay_frame_us
            )
        except GostopError as reason:
            self._warn(f"the click at ({point.x:g}, {point.y:g}) adds no track: {reason}")

    def _add_features(self, request: Any, response: Any) -> Any:
        response.epoch, t_us = self._live.epoch, messages.stamp_us(request.stamp) or None
        if (count := max(len(request.x), len(request.y))) > MAX_TRACKS:
            response.id, response.reason = [-1], [f"a request may hold {MAX_TRACKS} points at most"]
            return response
        for index in range(count):
            try:
                if len(request.x) != len(request.y):
                    raise GostopError("x and y differ in length")
                seeder = self._live.running_engine().seeder
                track_id, reason = (
                    seeder.add_point_now(request.x[index], request.y[index], t_us),
                    "",
                )
            except GostopError as refusal:
                track_id, reason = -1, str(refusal)
            response.id.append(track_id)
            response.reason.append(reason)
        return response

    def _remove_features(self, request: Any, response: Any) -> Any:
        engine = self._live.engine if request.epoch in (0, self._live.epoch) else None
        response.removed = [bool(engine and engine.remove(track_id)) for track_id in request.id]
        return response

    def _reset(self, request: Any, response: Any) -> Any:
        self._live.end_epoch(Loss.RESET)
        response.success, response.message = True, "all tracks ended; a new epoch begins"
        return response

    def _publish_tracks(self, epoch: int, t_us: int, tracks: Array) -> None:
        self._tracks.publish(
            messages.tracks_message(tracks, epoch, t_us, self._frame_id, self._calibration)
        )
        self._health.note_tracks(tracks, self.get_clock().now().nanoseconds // 1000 - t_us)

    def _publish_overlay(self) -> None:
        engine, self._overlay_frame_us = self._live.engine, None
        if engine and self._overlay.get_subscription_count():
            frame = engine.seeder.frames.newest
            self._overlay_frame_us = frame.t_us if frame else None
            self._overlay.publish(
                messages.image_message(draw_overlay(engine), engine.now_us, self._frame_id)
            )

    def _report(self, now_us: int) -> None:
        cpu_s = time.thread_time()
        statuses = self._health.statuses(
            (now_us - self._reported_at_us) / 1e6, cpu_s - self._reported_cpu_s
        )
        self._reported_at_us, self._reported_cpu_s = now_us, cpu_s
        self._diagnostics.publish(self._frame_id or "none", statuses)
        # Most users watch a terminal, so say there too, once, when an input is missing or bad.
        topics = (self._packets.topic_name, self._images.topic_name)
        complaints = {
            s.part: s.message
            for s in statuses
            if s.level == ERROR and any(t in s.message for t in topics)
        }
        for part, message in complaints.items():
            if self._complaints.get(part) != message:
                self._warn(message)
        self._complaints = complaints

    def _warn(self, text: str) -> None:
        self.get_logger().warning(text)


def _take(subscription: Any) -> Any:
    """A subscription's next message, or None. This is the call that rclpy's executor makes."""
    with subscription.handle:
        taken = subscription.handle.take_message(subscription.msg_type, False)
    return taken[0] if taken else None
