"""The `servo` node: tracks in; twists and diagnostics out."""

import statistics
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import TwistStamped
from gostop.msg import FeatureTracks
from rclpy.duration import Duration
from rclpy.exceptions import InvalidServiceNameException, InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_srvs.srv import SetBool

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.diagnostics import (
    ERROR,
    OK,
    PERIOD_US,
    WARN,
    DiagnosticsPublisher,
    Status,
)
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.servo.goals import GoalServices, service_callback
from gostop_ros.servoing.observation import MESSAGE_FIELDS, Observation
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings

_POLL_INTERVAL_S = 0.005
# After a stop, zero is repeated for this long. Then the topic is left free, as for a joystick.
_ZERO_DURATION_US = 1_000_000
_ZERO_INTERVAL_US = 10_000
_NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


class ServoNode(Node):  # type: ignore[misc]
    """Connects a `Servo` to ROS. While the arm moves, nothing slow runs in this node's thread."""

    def __init__(self) -> None:
        super().__init__("servo")
        settings = ServoSettings(**given_parameters(self, ServoSettings))
        self._servo = Servo(settings)
        declare_settings(self, settings, self._on_settings)
        try:
            self._twist_publisher = self.create_publisher(TwistStamped, settings.twist_topic, 10)
            tracks_topic = f"{settings.tracker_node}/tracks"
            self.create_subscription(FeatureTracks, tracks_topic, self._on_tracks, _NEWEST_ONLY)
            self._goals = GoalServices(self, self._servo, self._now)
        except (InvalidTopicNameException, InvalidServiceNameException) as error:
            raise GostopError(f"twist_topic, tracker_node or image_topic: {error}") from None
        self.create_service(SetBool, "~/enable", service_callback(self._enable))
        self._diagnostics = DiagnosticsPublisher(self)
        self._camera_frame_id = ""
        self._was_enabled = False
        self._lags_us: list[int] = []  # from each stamp to its twist, since the last diagnostics
        # These three are on the steady clock.
        self._last_twist_us = 0
        self._zeros_until_us = 0
        self._last_diagnostics_us = 0
        # rclpy's first log call takes longer than the watchdog allows, so it is made here.
        topic = self._twist_publisher.topic_name
        self.get_logger().info(f"disabled; once enabled, it sends to {topic}")

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Serve until `keep_running` returns false. However this ends, the last twist is zero."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        try:
            while keep_running():
                executor.spin_once(timeout_sec=_POLL_INTERVAL_S)
                now = self._now()
                self._servo.poll(now)
                self._publish_state(now)
                self._goals.poll()
                if now.steady_us - self._last_diagnostics_us >= PERIOD_US:
                    self._publish_diagnostics(now)
        finally:
            self._servo.stop("the node was shut down")
            self._publish_state(self._now())
            self._twist_publisher.wait_for_all_acked(Duration(seconds=0.5))
            self._goals.close()

    def _now(self) -> Now:
        return Now(self.get_clock().now().nanoseconds // 1000, steady_us())

    def _twist_frame_id(self) -> str:
        return self._servo.settings.tool_frame or self._camera_frame_id

    def _on_settings(self, settings: ServoSettings) -> None:
        self._servo.settings = settings

    def _on_tracks(self, tracks: Any) -> None:
        t_us = messages.stamp_us(tracks.header.stamp)
        fields = {name: getattr(tracks, name) for name in MESSAGE_FIELDS}
        if self._camera_frame_id and tracks.header.frame_id != self._camera_frame_id:
            self._servo.discard_goal("the tracks' frame changed")
        self._camera_frame_id = tracks.header.frame_id
        try:
            self._servo.update(Observation.from_fields(tracks.epoch, t_us, fields), self._now())
        except GostopError as fault:
            self._servo.stop(str(fault))
        if self._servo.enabled:
            now = self._now()
            self._publish_twist(now)
            self._lags_us.append(now.ros_us - t_us)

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
        """Send zeros after a stop, and report a start or a stop. The first zero goes out first."""
        enabled = self._servo.enabled
        has_changed = enabled != self._was_enabled
        if has_changed:
            self._was_enabled = enabled
            self._last_twist_us = 0
            self._zeros_until_us = 0 if enabled else now.steady_us + _ZERO_DURATION_US
        if self._last_twist_us + _ZERO_INTERVAL_US <= now.steady_us < self._zeros_until_us:
            self._publish_twist(now)
        if has_changed:
            self._publish_diagnostics(now)
            if self._servo.fault:
                self.get_logger().error(f"stopped: {self._servo.fault}")
            else:
                self.get_logger().info("enabled" if enabled else "disabled")

    def _publish_twist(self, now: Now) -> None:
        message = TwistStamped(header=messages.header(now.ros_us, self._twist_frame_id()))
        linear = message.twist.linear
        angular = message.twist.angular
        linear.x, linear.y, linear.z, angular.x, angular.y, angular.z = self._servo.twist.tolist()
        self._twist_publisher.publish(message)
        self._last_twist_us = now.steady_us

    def _publish_diagnostics(self, now: Now) -> None:
        self._diagnostics.publish(self._camera_frame_id or "none", [self._status(now)])
        self._lags_us = []
        self._last_diagnostics_us = now.steady_us

    def _status(self, now: Now) -> Status:
        """Return the servo's state, with its reason and its measurements."""
        servo = self._servo
        fit = servo.fit
        level = OK
        message = "servoing"
        if not servo.enabled:
            try:
                fit = servo.check_ready(now)
                message = "disabled, and ready"
            except GostopError as reason:
                fit = None
                level = WARN
                message = f"disabled, and not ready: {reason}"
        elif not self._twist_publisher.get_subscription_count():
            level = WARN
            message = f"servoing, but nothing listens to {self._twist_publisher.topic_name}"

        values: dict[str, object] = {"enabled": servo.enabled}
        if servo.fault:
            values["now"] = message
            level = ERROR
            message = f"stopped: {servo.fault}"
        if servo.goal:
            values["goal features"] = len(servo.goal.xy)
        if fit:
            values["tracking"] = fit.tracking
            values["agreeing"] = fit.inliers
            values["error px"] = fit.error_px
            values["condition"] = fit.condition
        if self._lags_us:
            values["median lag ms"] = statistics.median(self._lags_us) / 1000
        return Status("control", level, message, values)
