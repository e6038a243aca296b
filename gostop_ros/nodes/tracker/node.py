"""The `tracker` node: packets and frames in; tracks, objects, an overlay and diagnostics out."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from geometry_msgs.msg import Point
from gostop.msg import FeatureTracks
from gostop.srv import AddFeatures, RemoveFeatures
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ, draw_overlay
from gostop_ros.live.presets import set_up_live
from gostop_ros.live.replay import Replay
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.live.warm_up import warm_up
from gostop_ros.nodes.common import messages, serialised
from gostop_ros.nodes.common.diagnostics import PERIOD_US, DiagnosticsPublisher, Status
from gostop_ros.nodes.common.logs import forward_logs
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.spinning import Spinner
from gostop_ros.nodes.common.subscriptions import publisher_names, subscribe
from gostop_ros.nodes.tracker.diagnostics import TrackerDiagnostics, publishers_status
from gostop_ros.nodes.tracker.feed import Feed
from gostop_ros.nodes.tracker.objects import ObjectInterface
from gostop_ros.nodes.tracker.replay_feed import ReplayFeed
from gostop_ros.nodes.tracker.topic_feed import TopicFeed
from gostop_ros.nodes.tracker.vins import VinsPublisher
from gostop_ros.settings import MAX_TRACKS, ReplaySettings, TrackerNodeSettings
from gostop_ros.tracking.tracks import Loss

logger = logging.getLogger(__name__)

_OVERLAY_PERIOD_US = 1_000_000 // OVERLAY_RATE_HZ
_SERVICE_PERIOD_US = 10_000
_REFUSED_ID = -1


class TrackerNode(Node):  # type: ignore[misc]
    """Tracks features in a camera's topics or, if the parameter `input` is set, in a recording."""

    def __init__(self) -> None:
        super().__init__("tracker")
        forward_logs(self)
        given = given_parameters(self, TrackerNodeSettings)
        replay_settings = ReplaySettings(**given_parameters(self, ReplaySettings))
        if not replay_settings.input and (replay_settings.seeds or replay_settings.output):
            raise GostopError("seeds and output are for a replay: set input")
        replay = Replay(replay_settings, given) if replay_settings.input else None
        setup = replay.setup if replay else set_up_live(given)
        if not replay:
            warm_up(setup)
        supervisor = LiveSupervisor(setup, self._publish_tracks)
        self._supervisor = supervisor
        declare_settings(self, setup.settings, supervisor.configure)
        declare_settings(self, replay_settings, lambda _: None)

        self._tracks_publisher = self.create_publisher(FeatureTracks, "~/tracks", 10)
        self._overlay_publisher = self.create_publisher(Image, "~/overlay", 2)
        self._diagnostics_publisher = DiagnosticsPublisher(self)
        self.create_service(AddFeatures, "~/add_features", self._add_features)
        self.create_service(RemoveFeatures, "~/remove_features", self._remove_features)
        self.create_service(Trigger, "~/reset", self._reset)
        subscribe(self, Point, "~/overlay_mouse_left", self._on_click, 10)
        self._feed: Feed = (
            ReplayFeed(self, supervisor, replay) if replay else TopicFeed(self, supervisor)
        )

        self._objects = ObjectInterface(self, supervisor, self._feed)
        self._vins = VinsPublisher(self, supervisor, self._feed)
        self._diagnostics = TrackerDiagnostics(supervisor, self._feed)
        tracks_topic = self._tracks_publisher.topic_name
        self._topics = (self._feed.events_topic, self._feed.image_topic, tracks_topic)
        self._overlay_frame_us: int | None = None  # the frame that a user who clicks is looking at
        self._overlay_at_us = steady_us()
        self._diagnostics_at_us = steady_us()
        self._diagnostics_cpu_s = time.thread_time()
        self._topic_problems: dict[str, str] = {}

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Serve until told to stop, or a replay ends. Periodic work runs on the steady clock."""
        serve_at_us = 0
        with closing(Spinner(self)) as spinner, closing(self._feed) as feed:
            while keep_running() and not feed.ended:
                feed.poll()
                now_us = steady_us()
                if now_us >= serve_at_us:
                    serve_at_us = now_us + _SERVICE_PERIOD_US
                    self._serve(spinner, now_us)
            self._supervisor.end_epoch(Loss.RESET)

    def _serve(self, spinner: Spinner, now_us: int) -> None:
        """Do the work that need not be done for every packet."""
        self._supervisor.objects.calibration = self._feed.calibration
        spinner.serve_waiting()
        if now_us - self._overlay_at_us >= _OVERLAY_PERIOD_US:
            self._overlay_at_us = now_us - now_us % _OVERLAY_PERIOD_US
            self._publish_overlay()
        if now_us - self._diagnostics_at_us >= PERIOD_US:
            self._publish_diagnostics(now_us)

    def _on_click(self, point: Any) -> None:
        try:
            if self._supervisor.settings.clicks == "objects":
                self._objects.click(point.x, point.y, self._overlay_frame_us)
            else:
                engine = self._supervisor.running_engine()
                engine.add_point_now(point.x, point.y, self._overlay_frame_us)
        except GostopError as reason:
            logger.warning(f"the click at ({point.x:g}, {point.y:g}) adds nothing: {reason}")

    def _add_features(self, request: Any, response: Any) -> Any:
        response.epoch = self._supervisor.epoch
        stamp_us = messages.stamp_us(request.stamp)
        t_us = stamp_us - self._feed.image_offset_us if stamp_us else None
        count = max(len(request.x), len(request.y))
        if count > MAX_TRACKS:
            results = [(_REFUSED_ID, f"a request may hold {MAX_TRACKS} points at most")]
        elif len(request.x) != len(request.y):
            results = [(_REFUSED_ID, "x and y differ in length")] * count
        else:
            points = zip(request.x, request.y, strict=True)
            results = [self._add_point(x, y, t_us) for x, y in points]
        response.id = [track_id for track_id, _ in results]
        response.reason = [reason for _, reason in results]
        return response

    def _add_point(self, x: float, y: float, t_us: int | None) -> tuple[int, str]:
        """Start a track. Return its id and "", or -1 and the reason why it was refused."""
        try:
            return self._supervisor.running_engine().add_point_now(x, y, t_us), ""
        except GostopError as reason:
            return _REFUSED_ID, str(reason)

    def _remove_features(self, request: Any, response: Any) -> Any:
        engine = self._supervisor.engine
        if engine and request.epoch in (0, self._supervisor.epoch):
            response.removed = [bool(engine.remove(track_id)) for track_id in request.id]
        else:
            response.removed = [False] * len(request.id)
        return response

    def _reset(self, request: Any, response: Any) -> Any:
        self._supervisor.end_epoch(Loss.RESET)
        response.success = True
        response.message = "all tracks ended; a new epoch begins"
        return response

    def _publish_tracks(self, epoch: int, t_us: int, tracks: Array) -> None:
        feed = self._feed
        offset_us = feed.stamp_us(t_us) - t_us
        self._objects.publish(epoch, t_us + offset_us)  # first, since the tracks wake the servo
        self._tracks_publisher.publish(
            serialised.feature_tracks(
                tracks, epoch, t_us, feed.frame_id, feed.calibration, offset_us
            )
        )
        self._vins.note_tracks(epoch, tracks)
        self._diagnostics.note_tracks(tracks, feed.lag_us(t_us))

    def _publish_overlay(self) -> None:
        engine = self._supervisor.engine
        if not engine or not self._overlay_publisher.get_subscription_count():
            self._overlay_frame_us = None
            return
        frame = engine.newest_frame
        self._overlay_frame_us = frame.t_us if frame else None
        stamp_us = max(engine.now_us + self._feed.image_offset_us, 0)
        overlay = draw_overlay(engine, objects=self._supervisor.objects)
        self._overlay_publisher.publish(
            messages.image_message(overlay, stamp_us, self._feed.frame_id)
        )

    def _publish_diagnostics(self, now_us: int) -> None:
        cpu_s = time.thread_time()
        seconds = (now_us - self._diagnostics_at_us) / 1e6
        statuses = self._diagnostics.end_period(seconds, cpu_s - self._diagnostics_cpu_s)
        publishers = {topic: publisher_names(self, topic) for topic in self._topics}
        statuses.append(publishers_status(publishers))
        self._diagnostics_at_us = now_us
        self._diagnostics_cpu_s = cpu_s
        self._diagnostics_publisher.publish(self._feed.frame_id or "none", statuses)
        self._log_topic_problems(statuses)

    def _log_topic_problems(self, statuses: list[Status]) -> None:
        """Log each new status that names a topic, since most users watch a terminal."""
        problems = {}
        for status in statuses:
            if any(topic in status.message for topic in self._topics):
                problems[status.name] = status.message
                if self._topic_problems.get(status.name) != status.message:
                    logger.warning(status.message)
        self._topic_problems = problems
