"""Give the tracker a 10 cm square in the middle of the image, and print its pose."""

import rclpy
from geometry_msgs.msg import PoseStamped
from gostop.srv import AddObject


def on_pose(message):
    age = node.get_clock().now() - rclpy.time.Time.from_msg(message.header.stamp)
    at = message.pose.position
    print(f"{age.nanoseconds / 1e6:.0f} ms ago the lid was at {at.x:.3f} {at.y:.3f} {at.z:.3f} m")


rclpy.init()
node = rclpy.create_node("print_object_pose")
client = node.create_client(AddObject, "tracker/add_object")
client.wait_for_service()
request = AddObject.Request(name="lid", corners=[139.0, 96.0, 67.0, 67.0], size_m=[0.1, 0.1])
reply = client.call_async(request)
rclpy.spin_until_future_complete(node, reply)
print(reply.result().message)
if reply.result().success:
    node.create_subscription(PoseStamped, "tracker/objects/lid/pose", on_pose, 1)
    rclpy.spin(node)
