"""The `tracker` node: packets and frames in; tracks, an overlay and diagnostics out."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from geometry_msgs.msg import Point
from gostop.msg import FeatureTracks
from gostop.srv import AddFeatures, RemoveFeatures
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ, draw_overlay
from gostop_ros.live.presets import set_up_live
from gostop_ros.live.replay import ReplayPlan
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.diagnostics import PERIOD_US, DiagnosticsPublisher
from gostop_ros.nodes.common.logs import forward_logs
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.subscriptions import subscribe
from gostop_ros.nodes.tracker.diagnostics import TrackerHealth
from gostop_ros.nodes.tracker.feed import Feed
from gostop_ros.nodes.tracker.replay_feed import ReplayFeed
from gostop_ros.nodes.tracker.topic_feed import TopicFeed
from gostop_ros.settings import MAX_TRACKS, ReplaySettings, TrackerNodeSettings
from gostop_ros.tracking.tracks import Loss


class TrackerNode(Node):  # type: ignore[misc]
    """Tracks its topics, or, if the parameter `input` is set, a recording."""

    def __init__(self) -> None:
        super().__init__("tracker")
        forward_logs(self)
        given = given_parameters(self, TrackerNodeSettings)
        replay = ReplaySettings(**given_parameters(self, ReplaySettings))
        if not replay.input and (replay.seeds or replay.output):
            raise GostopError("seeds and output are for a replay: set input")
        plan = ReplayPlan(replay, given) if replay.input else None
        setup = plan.setup if plan else set_up_live(given)
        self._live = live = LiveSupervisor(setup, self._publish_tracks)
        declare_settings(self, setup.settings, live.configure)
        declare_settings(self, replay, lambda _: None)
        self._overlay_frame_us: int | None = None
        self._tracks = self.create_publisher(FeatureTracks, "~/tracks", 10)
        self._overlay = self.create_publisher(Image, "~/overlay", 2)
        self._diagnostics = DiagnosticsPublisher(self)
        self.create_service(AddFeatures, "~/add_features", self._add_features)
        self.create_service(RemoveFeatures, "~/remove_features", self._remove_features)
        self.create_service(Trigger, "~/reset", self._reset)
        subscribe(self, Point, "~/overlay_mouse_left", self._on_click, 10)
        self._feed: Feed = ReplayFeed(self, live, plan) if plan else TopicFeed(self, live)
        self._health = TrackerHealth(live, self._feed)
        self._reported_at_us = self._drawn_at_us = steady_us()
        self._reported_cpu_s, self._complaints = time.thread_time(), dict[str, str]()

    def run(self, going: Callable[[], bool]) -> None:
        """Serve until a signal comes, or a replay ends. Periodic work runs on the steady clock."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        with closing(self._feed) as feed:
            while going() and not feed.ended:
                executor.spin_once(timeout_sec=feed.poll())
                now_us = steady_us()
                if now_us - self._drawn_at_us >= 1e6 / OVERLAY_RATE_HZ:
                    self._drawn_at_us = now_us - now_us % (1_000_000 // OVERLAY_RATE_HZ)
                    self._publish_overlay()
                if now_us - self._reported_at_us >= PERIOD_US:
                    self._report(now_us)
            self._live.end_epoch(Loss.RESET)

    def _on_click(self, point: Any) -> None:
        try:
            self._live.running_engine().add_point_now(point.x, point.y, self._overlay_frame_us)
        except GostopError as reason:
            self._warn(f"the click at ({point.x:g}, {point.y:g}) adds no track: {reason}")

    def _add_features(self, request: Any, response: Any) -> Any:
        response.epoch, stamp_us = self._live.epoch, messages.stamp_us(request.stamp)
        t_us = stamp_us - self._feed.stream_offset_us if stamp_us else None
        if (count := max(len(request.x), len(request.y))) > MAX_TRACKS:
            response.id, response.reason = [-1], [f"a request may hold {MAX_TRACKS} points at most"]
            return response
        for index in range(count):
            try:
                if len(request.x) != len(request.y):
                    raise GostopError("x and y differ in length")
                engine = self._live.running_engine()
                track_id, reason = (
                    engine.add_point_now(request.x[index], request.y[index], t_us),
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
        feed = self._feed
        offset_us = feed.stamp_us(t_us) - t_us
        self._tracks.publish(
            messages.tracks_message(tracks, epoch, t_us, feed.frame_id, feed.calibration, offset_us)
        )
        self._health.note_tracks(tracks, feed.lag_us(t_us))

    def _publish_overlay(self) -> None:
        engine, self._overlay_frame_us = self._live.engine, None
        if engine and self._overlay.get_subscription_count():
            frame = engine.newest_frame
            self._overlay_frame_us = frame.t_us if frame else None
            stamp_us = max(engine.now_us + self._feed.stream_offset_us, 0)
            self._overlay.publish(
                messages.image_message(draw_overlay(engine), stamp_us, self._feed.frame_id)
            )

    def _report(self, now_us: int) -> None:
        cpu_s = time.thread_time()
        statuses = self._health.statuses(
            (now_us - self._reported_at_us) / 1e6, cpu_s - self._reported_cpu_s
        )
        self._reported_at_us, self._reported_cpu_s = now_us, cpu_s
        self._diagnostics.publish(self._feed.frame_id or "none", statuses)
        # Most users watch a terminal, so say there too, once, when an input is missing or bad.
        topics = (self._feed.events_topic, self._feed.image_topic)
        complaints = {s.part: s.message for s in statuses if any(t in s.message for t in topics)}
        for part, message in complaints.items():
            if self._complaints.get(part) != message:
                self._warn(message)
        self._complaints = complaints

    def _warn(self, text: str) -> None:
        self.get_logger().warning(text)
