"""A minimal controller: hold the first view that it sees, by sliding the camera sideways.

If that view's tracks end, as when the tracker restarts, it holds the next view that it sees.
Try it on the simulated arm, as docs/servo.md shows. It has few of the servo node's safety rules.
"""

import time

import numpy as np
import rclpy
from geometry_msgs.msg import TwistStamped
from gostop.msg import FeatureTracks
from rclpy.node import Node
from rclpy.time import Time

GAIN_PER_S = 2.0
DEPTH_M = 0.5
MAX_SPEED_M_S = 0.1
TIMEOUT_S = 0.05
MIN_FEATURES = 4


class Controller(Node):
    """Steers by TRACKING features of one epoch, and only while the tracks are fresh."""

    def __init__(self):
        super().__init__("own_controller")
        self.goal = {}  # normalised coordinates, by epoch and id
        self.frame_id = ""
        self.received_s = 0.0
        self.twists = self.create_publisher(TwistStamped, "servo/twist", 10)
        self.create_subscription(FeatureTracks, "tracker/tracks", self.on_tracks, 1)

    def on_tracks(self, tracks):
        """Send one twist for each message."""
        self.frame_id = tracks.header.frame_id
        self.received_s = time.monotonic()
        age_s = (self.get_clock().now() - Time.from_msg(tracks.header.stamp)).nanoseconds / 1e9
        # The normalised coordinates are empty until the camera is calibrated.
        rows = zip(tracks.id, tracks.state, tracks.x_normalized, tracks.y_normalized, strict=False)
        seen = {}
        for id_, state, x, y in rows:
            if state == FeatureTracks.TRACKING and abs(age_s) < TIMEOUT_S:
                seen[tracks.epoch, id_] = np.array([x, y])
        # A coasting track may come back, but one that is no longer in the message never does.
        remaining = self.goal.keys() & {(tracks.epoch, id_) for id_ in tracks.id}
        if len(remaining) < MIN_FEATURES <= len(seen):
            self.goal = seen
            print(f"holding {len(seen)} features", flush=True)
        errors = [seen[key] - self.goal[key] for key in seen.keys() & self.goal.keys()]
        if len(errors) < MIN_FEATURES:
            self.send(0.0, 0.0)
            return
        velocity = GAIN_PER_S * DEPTH_M * np.median(errors, axis=0)
        speed = np.linalg.norm(velocity)
        if speed > MAX_SPEED_M_S:
            velocity *= MAX_SPEED_M_S / speed
        self.send(*velocity)

    def send(self, x_m_s, y_m_s):
        """Publish a twist. It is stamped by this node's clock, which the arm's time-out uses."""
        command = TwistStamped()
        command.header.stamp = self.get_clock().now().to_msg()
        command.header.frame_id = self.frame_id
        command.twist.linear.x = float(x_m_s)
        command.twist.linear.y = float(y_m_s)
        self.twists.publish(command)


rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)  # so that the last zero is sent
controller = Controller()
try:
    while True:
        rclpy.spin_once(controller, timeout_sec=0.01)
        if controller.goal and time.monotonic() - controller.received_s > TIMEOUT_S:
            controller.send(0.0, 0.0)
except KeyboardInterrupt:
    pass
finally:
    controller.send(0.0, 0.0)
    time.sleep(0.1)
