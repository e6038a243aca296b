"""Print the position of every feature that can be trusted."""

import rclpy
from gostop.msg import FeatureTracks


def on_tracks(tracks):
    age = node.get_clock().now() - rclpy.time.Time.from_msg(tracks.header.stamp)
    for id_, x, y, state in zip(tracks.id, tracks.x, tracks.y, tracks.state, strict=True):
        if state == FeatureTracks.TRACKING and age.nanoseconds < 50e6:
            print(f"epoch {tracks.epoch} feature {id_} at ({x:.1f}, {y:.1f})")


rclpy.init()
node = rclpy.create_node("print_tracks")
node.create_subscription(FeatureTracks, "tracker/tracks", on_tracks, 1)
rclpy.spin(node)
