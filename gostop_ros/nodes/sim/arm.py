"""The `sim_arm` node: a simulated arm and its camera, which stand in for the driver too."""

from collections.abc import Callable
from typing import Any

import numpy as np
from geometry_msgs.msg import TwistStamped
from gostop.msg import FeatureTracks
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Float64
from std_srvs.srv import Trigger

from gostop_ros.core.clock import steady_us
from gostop_ros.core.records import NO_EVENTS, EventBatch
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.nodes.common.ros_parameters import declare_settings, given_parameters
from gostop_ros.nodes.sim.operator import Operator
from gostop_ros.settings import DriverSettings
from gostop_ros.simulation.arm import CARRY_S, random_start
from gostop_ros.simulation.arm_settings import SimArmSettings
from gostop_ros.simulation.rig import PERIOD_US, Rig
from gostop_ros.simulation.tabletop import CALIBRATION, SIZE, Tabletop
from gostop_ros.streams.codecs import libcaer_cmp
from gostop_ros.streams.packets import Packet

_FRAME_ID = DriverSettings.frame_id
_LEAD_US = 10_000  # how far the clock may run ahead of the tracks
_LONGEST_WAIT_US = 200_000  # for them: a tracker may publish seldom, or be restarting
_HEARTBEAT_US = 10_000  # of empty packets meanwhile, lest the tracker take the camera for silent
_HOME_POINTS = np.mgrid[23:346:60, 30:260:50].reshape(2, -1).T


class SimArmNode(Node):  # type: ignore[misc]
    """Drives /clock, and holds it back until the tracker has caught up."""

    def __init__(self, settings: SimArmSettings | None = None) -> None:
        super().__init__("sim_arm")
        self._settings = settings or SimArmSettings(**given_parameters(self, SimArmSettings))
        declare_settings(self, self._settings, lambda _: None)
        rng = np.random.default_rng(self._settings.seed)
        scene, (self._starts,) = Tabletop(rng), rng.spawn(1)
        self.rig = Rig(scene, rng)
        self.rig.mark_goal(_HOME_POINTS)
        libcaer_cmp.encode(self.rig.advance()[0], 0)  # compile before the clock runs
        self._seq = self._tracked_to_us = self._sent_at_us = 0

        self._clocks = self.create_publisher(Clock, "/clock", 1)
        self._camera = CameraPublishers(self, "davis", DriverSettings())
        self._errors = self.create_publisher(Float64, "~/true_error_px", 10)
        self.create_subscription(TwistStamped, "servo/twist", self._on_twist, 1)
        self.create_subscription(FeatureTracks, "tracker/tracks", self._on_tracks, 1)
        self.create_service(Trigger, "~/carry_away", self._carry_away)
        self.operator = Operator(self, self.rig.arm, self._starts)
        self.real_us = 0  # that its periods have taken

    def run(self, going: Callable[[], bool]) -> None:
        """Simulate until a signal comes. Time stands still while nothing hears the events."""
        executor = SingleThreadedExecutor()
        executor.add_node(self)
        while going():
            if not self._camera.events.get_subscription_count():
                executor.spin_once(timeout_sec=0.05)
                continue
            began_us = steady_us()
            self._advance()
            if self._settings.operator:
                self.operator.act()
            for _ in range(3):  # tracks, a twist and a service, even when there is no time to spare
                executor.spin_once(timeout_sec=0)
            while (left_us := self._due_us(began_us) - steady_us()) > 0:
                executor.spin_once(timeout_sec=min(left_us, _HEARTBEAT_US) / 1e6)
                if steady_us() - self._sent_at_us >= _HEARTBEAT_US:
                    self._send(self.rig.now_us, EventBatch(NO_EVENTS, self.rig.now_us))
            self.real_us += steady_us() - began_us

    def _due_us(self, began_us: int) -> int:
        behind = self.rig.now_us - self._tracked_to_us >= _LEAD_US
        return began_us + max(
            round(self._settings.slow_down * PERIOD_US), behind * _LONGEST_WAIT_US
        )

    def _advance(self) -> None:
        start_us, (batch, frame) = self.rig.now_us, self.rig.advance()
        self._clocks.publish(Clock(clock=messages.header(batch.t_us, "").stamp))
        if frame:
            self._camera.publish(frame, SIZE, CALIBRATION)
            self._errors.publish(Float64(data=self.rig.error_px()))
        self._send(start_us, batch)

    def _send(self, start_us: int, batch: EventBatch) -> None:
        self._camera.publish(Packet(self._seq, start_us, batch), SIZE, CALIBRATION)
        self._seq, self._sent_at_us = self._seq + 1, steady_us()

    def _on_tracks(self, tracks: Any) -> None:
        self._tracked_to_us = messages.stamp_us(tracks.header.stamp)

    def _on_twist(self, message: Any) -> None:
        parts = (message.twist.linear, message.twist.angular)
        twist = np.array([getattr(part, axis) for part in parts for axis in "xyz"])
        if message.header.frame_id == _FRAME_ID and np.isfinite(twist).all():
            self.rig.arm.command(twist, self.rig.now_us)
        else:
            self.get_logger().warning(f"twists must be finite, and in {_FRAME_ID}", once=True)

    def _carry_away(self, request: Any, response: Any) -> Any:
        self.rig.arm.carry(random_start(self._starts), CARRY_S)
        response.success, response.message = True, f"it takes {CARRY_S:g} simulated seconds"
        return response
