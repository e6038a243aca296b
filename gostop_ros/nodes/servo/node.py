"""The `servo` node: tracks in; twists and diagnostics out."""

import contextlib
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
from gostop_ros.nodes.servo.goals import GoalServices, answering
from gostop_ros.servoing.safety import Now
from gostop_ros.servoing.servo import Servo
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.servoing.view import FIELDS, View

_WATCHDOG_S = 0.005
_ZEROS_US, _ZERO_INTERVAL_US = 1_000_000, 10_000  # then it leaves the topic to a joystick
_NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


class ServoNode(Node):  # type: ignore[misc]
    """Nothing that can take long runs in its thread while the arm moves."""

    def __init__(self) -> None:
        super().__init__("servo")
        settings = ServoSettings(**given_parameters(self, ServoSettings))
        self._servo = Servo(settings)
        declare_settings(self, settings, lambda changed: setattr(self._servo, "settings", changed))
        try:
            self._twists = self.create_publisher(TwistStamped, settings.twist_topic, 10)
            tracks_topic = f"{settings.tracker_node}/tracks"
            self.create_subscription(FeatureTracks, tracks_topic, self._on_tracks, _NEWEST)
            self._goals = GoalServices(self, self._servo, self._now)
        except (InvalidTopicNameException, InvalidServiceNameException) as error:
            raise GostopError(f"twist_topic, tracker_node or image_topic: {error}") from None
        self.create_service(SetBool, "~/enable", answering(self._enable))
        self._diagnostics = DiagnosticsPublisher(self)
        self._camera_frame, self._was_enabled = "", False
        self._lags_us: list[int] = []
        self._sent_at_us = self._zeros_until_us = self._reported_at_us = 0
        # rclpy takes longer over its first line than the watchdog allows, so let this be it.
        self.get_logger().info(f"disabled; once enabled, it sends to {self._twists.topic_name}")

    def run(self, going: Callable[[], bool]) -> None:
        """Serve until a signal comes. However this ends, the last twist is zero."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        try:
            while going():
                executor.spin_once(timeout_sec=_WATCHDOG_S)
                self._servo.watch(now := self._now())
                self._follow_state(now)
                self._goals.tend()
                if now.steady_us - self._reported_at_us >= PERIOD_US:
                    self._report(now)
        finally:
            self._servo.stop("the node was shut down")
            self._follow_state(self._now())
            self._twists.wait_for_all_acked(Duration(seconds=0.5))
            self._goals.close()

    def _now(self) -> Now:
        return Now(self.get_clock().now().nanoseconds // 1000, steady_us())

    def _on_tracks(self, tracks: Any) -> None:
        t_us, fields = (
            messages.stamp_us(tracks.header.stamp),
            {f: getattr(tracks, f) for f in FIELDS},
        )
        if self._camera_frame not in ("", tracks.header.frame_id):
            self._servo.void_goal("the tracks' frame changed")
        self._camera_frame = tracks.header.frame_id
        try:
            self._servo.see(View.of(tracks.epoch, t_us, fields), self._now())
        except GostopError as fault:
            self._servo.stop(str(fault))
        if self._servo.enabled:
            self._send(now := self._now())
            self._lags_us.append(now.ros_us - t_us)

    def _enable(self, request: Any, response: Any) -> str:
        if not request.data:
            self._servo.stop()
        elif not self._servo.enabled:
            self._servo.appraise(self._now())
            if not (self._servo.settings.tool_frame or self._camera_frame):
                raise GostopError("the tracks name no frame, so an arm could mistake the twist's")
            self._servo.enable(self._now())
        return "enabled" if request.data else "disabled"

    def _follow_state(self, now: Now) -> None:
        """Send zeros after a stop, and only then say why."""
        enabled, changed = self._servo.enabled, self._servo.enabled != self._was_enabled
        if changed:
            self._was_enabled, self._sent_at_us = enabled, 0
            self._zeros_until_us = 0 if enabled else now.steady_us + _ZEROS_US
        if self._sent_at_us + _ZERO_INTERVAL_US <= now.steady_us < self._zeros_until_us:
            self._send(now)
        if changed:
            self._report(now)
            if self._servo.fault:
                self.get_logger().error(f"stopped: {self._servo.fault}")
            else:
                self.get_logger().info("enabled" if enabled else "disabled")

    def _send(self, now: Now) -> None:
        frame_id = self._servo.settings.tool_frame or self._camera_frame
        message = TwistStamped(header=messages.header(now.ros_us, frame_id))
        linear, angular, twist = message.twist.linear, message.twist.angular, self._servo.twist
        linear.x, linear.y, linear.z, angular.x, angular.y, angular.z = twist.tolist()
        self._twists.publish(message)
        self._sent_at_us = now.steady_us

    def _report(self, now: Now) -> None:
        servo = self._servo
        fit, level, message = servo.fit, OK, "servoing"
        if not servo.enabled:
            try:
                fit, message = servo.appraise(now), "disabled, and ready"
            except GostopError as reason:
                fit, level, message = None, WARN, f"disabled, and not ready: {reason}"
        elif not self._twists.get_subscription_count():
            level, message = WARN, f"servoing, but nothing listens to {self._twists.topic_name}"
        values: dict[str, object] = {"enabled": servo.enabled}
        if servo.fault:
            values["now"], level, message = message, ERROR, f"stopped: {servo.fault}"
        if servo.goal:
            values["goal features"] = len(servo.goal.xy)
        if fit:
            values |= {"tracking": fit.tracking, "agreeing": fit.agreeing}
            values |= {"error px": fit.error_px, "condition": fit.condition}
        with contextlib.suppress(statistics.StatisticsError):
            values["median lag ms"] = statistics.median(self._lags_us) / 1000
        status = Status("control", level, message, values)
        self._diagnostics.publish(self._camera_frame or "none", [status])
        self._lags_us, self._reported_at_us = [], now.steady_us
