"""Read the tracker's overlay through cv_bridge, and save one picture as overlay.png."""

import cv2
import rclpy
from cv_bridge import CvBridge
from sensor_msgs.msg import Image

rclpy.init()
node = rclpy.create_node("save_overlay")
received = []
node.create_subscription(Image, "tracker/overlay", received.append, 1)
while not received:
    rclpy.spin_once(node)
cv2.imwrite("overlay.png", CvBridge().imgmsg_to_cv2(received[0]))  # it is bgr8 already
