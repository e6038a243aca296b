"""The `sim_arm` node: a simulated arm and its camera, which also replaces the driver."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, TwistStamped, Vector3
from gostop.msg import FeatureTracks, ServoStatus
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from gostop_ros.core.clock import steady_us
from gostop_ros.core.pose_text import parse_pose
from gostop_ros.core.poses import adjoint, pose_from_quaternion
from gostop_ros.core.records import NO_EVENTS, EventBatch
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.common.spinning import Spinner
from gostop_ros.nodes.sim.operator import Operator
from gostop_ros.settings import DriverSettings
from gostop_ros.simulation.arm import PLANNED_MOVE_S, random_start
from gostop_ros.simulation.arm_settings import SimArmSettings
from gostop_ros.simulation.moving_box import TOP_BOX_PX, MovingBox
from gostop_ros.simulation.rig import PERIOD_US, Rig
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE, Tabletop
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.packets import Packet

_FRAME_ID = DriverSettings.frame_id
_MAX_CLOCK_LEAD_US = 10_000  # how far the clock may run ahead of the tracks and of the servo
_MAX_WAIT_US = 200_000  # a tracker may publish seldom, or be restarting
_SERVO_GONE_US = 50_000  # of simulated time without a status
# While it waits, it sends empty packets, so that the tracker does not take the camera for silent.
_HEARTBEAT_US = 10_000
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_ERROR_GRID_XY = np.mgrid[23:346:60, 30:260:50].reshape(2, -1).T  # where the true error is measured
_BOX_GRID_XY = TOP_BOX_PX[:2] + np.mgrid[0.1:0.9:3j, 0.1:0.9:3j].reshape(2, -1).T * TOP_BOX_PX[2:]


class SimArmNode(Node):  # type: ignore[misc]
    """Simulates a `Rig` and publishes /clock, which it holds back for the tracker and the servo.

    Attributes:
        rig: The scene, the arm and the camera.
        operator: The scripted operator. It acts only if the `operator` parameter is true.
        real_time_us: The real time that the simulation has taken so far.
    """

    def __init__(self, settings: SimArmSettings | None = None) -> None:
        super().__init__("sim_arm")
        self._settings = settings or SimArmSettings(**given_parameters(self, SimArmSettings))
        declare_settings(self, self._settings, lambda _: None)
        rng = np.random.default_rng(self._settings.seed)
        self._box = MovingBox(rng) if self._settings.moving_box else None
        scene = self._box.scene if self._box else Tabletop(rng)
        self._start_rng = rng.spawn(1)[0]
        self.rig = Rig(scene, rng)
        self.rig.set_goal(_BOX_GRID_XY if self._box else _ERROR_GRID_XY)
        self.real_time_us = 0
        self._packet_seq = 0
        self._last_packet_steady_us = 0
        self._tracks_stamp_us = 0
        self._servo_stamp_us = math.inf  # finite only while the servo steers

        # Compile the simulator's and the encoder's kernels before the clock runs.
        batch, _ = self.rig.advance()
        libcaer_cmp.encode(batch, 0)

        self._clock_publisher = self.create_publisher(Clock, "/clock", 1)
        self._camera = CameraPublishers(self, "davis", DriverSettings())
        self._error_publisher = self.create_publisher(Float64, "~/true_error_px", 10)
        self.create_subscription(TwistStamped, "servo/twist", self._on_twist, 1)
        self.create_subscription(FeatureTracks, "tracker/tracks", self._on_tracks, 1)
        self.create_subscription(ServoStatus, "servo/status", self._on_servo_status, 1)
        self.create_service(Trigger, "~/carry_away", self._carry_away)
        self.operator = Operator(self, self.rig.arm, self._start_rng, self._settings.moving_box)
        self._to_camera = {_FRAME_ID: np.eye(6)}  # for the twists of each frame that it follows
        if self._settings.tool_frame not in ("", _FRAME_ID):
            self._mount_on_tool()

    def run(self, keep_running: Callable[[], bool]) -> None:
        """Simulate until `keep_running` returns false, pausing while the events have no reader."""
        with closing(Spinner(self)) as spinner:
            while keep_running():
                if self._camera.events.get_subscription_count():
                    self._run_period(spinner)
                else:
                    spinner.spin_once(0.05)

    def _run_period(self, spinner: Spinner) -> None:
        start_us = steady_us()
        self._simulate_period()
        if self._settings.operator:
            self.operator.step()
        for _ in range(4):  # tracks, a twist, a status and a service, even with no time to spare
            spinner.spin_once(0)
        self._wait_for_next_period(spinner, start_us)
        self.real_time_us += steady_us() - start_us

    def _mount_on_tool(self) -> None:
        """Follow twists in the tool's frame too, and publish the camera's pose in it."""
        tool_frame = self._settings.tool_frame
        pose = parse_pose(self._settings.true_camera_in_tool)
        self._to_camera[tool_frame] = np.linalg.inv(adjoint(pose_from_quaternion(pose)))
        x, y, z, qx, qy, qz, qw = pose
        link = TransformStamped(
            header=messages.header(0, tool_frame),
            child_frame_id=_FRAME_ID,
            transform=Transform(
                translation=Vector3(x=x, y=y, z=z), rotation=Quaternion(x=qx, y=qy, z=qz, w=qw)
            ),
        )
        publisher = self.create_publisher(TFMessage, "/tf_static", _LATCHED)
        publisher.publish(TFMessage(transforms=[link]))

    def _simulate_period(self) -> None:
        start_us = self.rig.now_us
        batch, frame = self.rig.advance()
        self._clock_publisher.publish(Clock(clock=messages.header(batch.t_us, "").stamp))
        if frame:
            self._camera.publish(frame, SIZE, CALIBRATION)
            self._error_publisher.publish(Float64(data=self.rig.error_px()))
        self._publish_events(start_us, batch)

    def _wait_for_next_period(self, spinner: Spinner, start_steady_us: int) -> None:
        """Serve callbacks until the period has taken its real time and the nodes are near."""
        while True:
            duration_us = round(self._settings.slow_down * PERIOD_US)
            slowest_us = min(self._tracks_stamp_us, self._servo_stamp_us)
            if self.rig.now_us - slowest_us >= _MAX_CLOCK_LEAD_US:
                duration_us = max(duration_us, _MAX_WAIT_US)
            remaining_us = start_steady_us + duration_us - steady_us()
            if remaining_us <= 0:
                if self.rig.now_us - self._servo_stamp_us >= _SERVO_GONE_US:
                    self._servo_stamp_us = math.inf
                return
            spinner.spin_once(min(remaining_us, _HEARTBEAT_US) / 1e6)
            if steady_us() - self._last_packet_steady_us >= _HEARTBEAT_US:
                self._publish_events(self.rig.now_us, EventBatch(NO_EVENTS, self.rig.now_us))

    def _publish_events(self, start_us: int, batch: EventBatch) -> None:
        self._camera.publish(Packet(self._packet_seq, start_us, batch), SIZE, CALIBRATION)
        self._packet_seq += 1
        self._last_packet_steady_us = steady_us()

    def _on_tracks(self, tracks: Any) -> None:
        self._tracks_stamp_us = messages.stamp_us(tracks.header.stamp)

    def _on_servo_status(self, status: Any) -> None:
        is_steering = status.state == ServoStatus.SERVOING
        self._servo_stamp_us = messages.stamp_us(status.header.stamp) if is_steering else math.inf

    def _on_twist(self, message: Any) -> None:
        linear = message.twist.linear
        angular = message.twist.angular
        twist = np.array([linear.x, linear.y, linear.z, angular.x, angular.y, angular.z])
        to_camera = self._to_camera.get(message.header.frame_id)
        if to_camera is not None and np.isfinite(twist).all():
            self.rig.arm.command(to_camera @ twist, self.rig.now_us)
            if self._box and self._box.start_us is None:
                self._box.start_us = self.rig.now_us
        else:
            frames = " or ".join(self._to_camera)
            self.get_logger().warning(f"twists must be finite, and in {frames}", once=True)

    def _carry_away(self, request: Any, response: Any) -> Any:
        self.rig.arm.move_to(random_start(self._start_rng), PLANNED_MOVE_S)
        response.success = True
        response.message = f"it takes {PLANNED_MOVE_S:g} simulated seconds"
        return response
