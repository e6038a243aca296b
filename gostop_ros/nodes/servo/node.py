"""The `servo` node: tracks in; twists, a status and diagnostics out."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from gostop.msg import FeatureTracks, ServoStatus, TrackedObjects
from rclpy.duration import Duration
from rclpy.exceptions import InvalidServiceNameException, InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_srvs.srv import SetBool

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.pose_text import parse_pose
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.diagnostics import PERIOD_US, DiagnosticsPublisher
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.services import service_callback
from gostop_ros.nodes.common.spinning import Spinner
from gostop_ros.nodes.common.subscriptions import subscribe, take_waiting
from gostop_ros.nodes.servo.goals import GoalServices
from gostop_ros.nodes.servo.hand_eye import HandEyeListener
from gostop_ros.nodes.servo.status import ServoReport, state_of
from gostop_ros.servoing.object_goal import ObjectView
from gostop_ros.servoing.observation import MESSAGE_FIELDS, Observation
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings

_POLL_INTERVAL_S = 0.005
# After a stop, zero is repeated for this long. Then the topic is left free, as for a joystick.
_ZERO_DURATION_US = 1_000_000
_ZERO_INTERVAL_US = 10_000
_STATUS_INTERVAL_US = 40_000  # while there are no twists to go with
_NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


class ServoNode(Node):  # type: ignore[misc]
    """Connects a `Servo` to ROS. While the arm moves, nothing slow runs in this node's thread."""

    def __init__(self) -> None:
        super().__init__("servo")
        settings = ServoSettings(**given_parameters(self, ServoSettings))
        self._servo = Servo(settings)
        declare_settings(self, settings, self._on_settings)
        self._twist_publisher: Any = None  # a dry run has none, so that it cannot move the arm
        try:
            if not settings.dry_run:
                self._twist_publisher = self.create_publisher(
                    TwistStamped, settings.twist_topic, 10
                )
            tracks_topic = f"{settings.tracker_node}/tracks"
            self.create_subscription(FeatureTracks, tracks_topic, self._on_tracks, _NEWEST_ONLY)
            objects_topic = f"{settings.tracker_node}/objects"
            self._objects = subscribe(self, TrackedObjects, objects_topic, None, 1)
            self._goals = GoalServices(self, self._servo, self._now)
        except (InvalidTopicNameException, InvalidServiceNameException) as error:
            raise GostopError(f"twist_topic, tracker_node or image_topic: {error}") from None
        reads_tf = settings.tool_frame and not parse_pose(settings.camera_in_tool)
        self._hand_eye = HandEyeListener(self, self._servo) if reads_tf else None
        self._status_publisher = self.create_publisher(ServoStatus, "~/status", 10)
        self.create_service(SetBool, "~/enable", service_callback(self._enable))
        self._diagnostics = DiagnosticsPublisher(self)
        self._camera_frame_id = ""
        self._state = state_of(self._servo)
        self._lags_us: list[int] = []  # from each stamp to its twist, since the last diagnostics
        # These four are on the steady clock.
        self._last_twist_us = 0
        self._zeros_until_us = 0
        self._last_status_us = 0
        self._last_diagnostics_us = 0
        # rclpy's first log call takes longer than the watchdog allows, so it is made here.
        topic = self._twist_publisher.topic_name if self._twist_publisher else "no arm: a dry run"
        self.get_logger().info(f"disabled; once enabled, it sends to {topic}")

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Serve until `keep_running` returns false. However this ends, the last twist is zero."""
        spinner = Spinner(self)
        try:
            while keep_running():
                spinner.spin_once(_POLL_INTERVAL_S)
                now = self._now()
                self._servo.poll(now)
                self._publish_state(now)
                self._goals.poll()
        finally:
            self._servo.stop("the node was shut down")
            self._publish_state(self._now())
            if self._twist_publisher:
                self._twist_publisher.wait_for_all_acked(Duration(seconds=0.5))
            self._goals.close()
            spinner.close()

    def _now(self) -> Now:
        return Now(self.get_clock().now().nanoseconds // 1000, steady_us())

    def _twist_frame_id(self) -> str:
        return self._servo.settings.tool_frame or self._camera_frame_id

    def _on_settings(self, settings: ServoSettings) -> None:
        self._servo.settings = settings

    def _on_tracks(self, tracks: Any) -> None:
        t_us = messages.stamp_us(tracks.header.stamp)
        fields = {name: getattr(tracks, name) for name in MESSAGE_FIELDS}
        if tracks.header.frame_id != self._camera_frame_id:
            self._set_camera_frame(tracks.header.frame_id)
        for objects, _ in take_waiting(self._objects):
            self._servo.update_objects(
                {each.name: _view(objects, each) for each in objects.objects}
            )
        try:
            self._servo.update(Observation.from_fields(tracks.epoch, t_us, fields), self._now())
        except GostopError as fault:
            self._servo.stop(str(fault))
        if state_of(self._servo) == ServoStatus.SERVOING:
            now = self._now()
            self._publish_twist(now)
            self._publish_status(now)
            self._lags_us.append(now.ros_us - t_us)

    def _set_camera_frame(self, frame_id: str) -> None:
        if self._camera_frame_id:
            self._servo.discard_goal("the tracks' frame changed")
        self._camera_frame_id = frame_id
        if self._hand_eye:
            self._hand_eye.set_camera_frame(frame_id)

    def _enable(self, request: Any, response: Any) -> str:
        if not request.data:
            self._servo.stop()
            return "disabled"
        if not self._servo.enabled:
            # First, because with no tracks at all, a missing frame id would be the wrong reason.
            self._servo.check_ready(self._now())
            if not self._twist_frame_id():
                raise GostopError("the tracks have no frame_id, so the twists would have none")
            self._servo.enable(self._now())
        return "enabled"

    def _publish_state(self, now: Now) -> None:
        """Send zeros in a pause and after a stop, and report a change. The zero goes out first."""
        state = state_of(self._servo)
        has_changed = state != self._state
        if has_changed:
            self._state = state
            self._last_twist_us = 0
            self._zeros_until_us = 0
        if state == ServoStatus.PAUSED or (has_changed and not self._servo.enabled):
            self._zeros_until_us = now.steady_us + _ZERO_DURATION_US
        if self._last_twist_us + _ZERO_INTERVAL_US <= now.steady_us < self._zeros_until_us:
            self._publish_twist(now)
        if has_changed or now.steady_us - self._last_status_us >= _STATUS_INTERVAL_US:
            self._publish_status(now)
        if has_changed or now.steady_us - self._last_diagnostics_us >= PERIOD_US:
            self._publish_diagnostics(now)
        if has_changed:
            self._log_state()

    def _log_state(self) -> None:
        run = self._servo.run
        if self._servo.fault:
            self.get_logger().error(f"stopped: {self._servo.fault}")
        elif run and run.pause_reason:
            self.get_logger().warning(f"paused: {run.pause_reason}")
        else:
            self.get_logger().info("enabled" if run else "disabled")

    def _header(self, now: Now) -> Any:
        return messages.header(now.ros_us, self._twist_frame_id())

    def _publish_twist(self, now: Now) -> None:
        if self._twist_publisher:
            twist = messages.twist_message(self._servo.twist)
            self._twist_publisher.publish(TwistStamped(header=self._header(now), twist=twist))
        self._last_twist_us = now.steady_us

    def _publish_status(self, now: Now) -> None:
        if self._status_publisher.get_subscription_count():
            report = ServoReport.of(self._servo, now)
            self._status_publisher.publish(report.message(self._header(now)))
        self._last_status_us = now.steady_us

    def _publish_diagnostics(self, now: Now) -> None:
        twists = self._twist_publisher
        unheard_topic = twists.topic_name if twists and not twists.get_subscription_count() else ""
        median_lag_ms = statistics.median(self._lags_us) / 1000 if self._lags_us else None
        status = ServoReport.of(self._servo, now).diagnostics(unheard_topic, median_lag_ms)
        self._diagnostics.publish(self._camera_frame_id or "none", [status])
        self._lags_us = []
        self._last_diagnostics_us = now.steady_us


def _view(objects: Any, tracked: Any) -> ObjectView:
    """Return one of the objects of a TrackedObjects. Arrays of unequal length give no corners."""

    def pairs(x: Any, y: Any) -> Any:
        return np.array([x, y], float).T if len(x) == len(y) else np.empty((0, 2))

    depth_m = tracked.pose.pose.position.z
    return ObjectView(
        tracked.id,
        objects.epoch,
        messages.stamp_us(objects.header.stamp),
        tracked.state,
        pairs(tracked.x, tracked.y),
        pairs(tracked.vx_px_s, tracked.vy_px_s),
        pairs(tracked.x_normalized, tracked.y_normalized),
        tracked.uncertainty_px,
        depth_m if tracked.has_pose and 0 < depth_m < np.inf else None,
    )
