"""Read the hand-eye transform from /tf_static."""

from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from gostop_ros.core.errors import GostopError
from gostop_ros.nodes.common.subscriptions import message_class
from gostop_ros.servoing.hand_eye import StaticTransforms
from gostop_ros.servoing.servo import Servo

_ALL_LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class HandEyeListener:
    """Keeps a servo's hand-eye transform up to date.

    It does not read /tf: the camera must be fixed to the tool, and decoding an arm's joints
    hundreds of times a second would delay the twists.
    """

    def __init__(self, node: Any, servo: Servo) -> None:
        self._servo = servo
        self._transforms = StaticTransforms()
        self._camera_frame = ""
        message_type = message_class("tf2_msgs/msg/TFMessage")
        node.create_subscription(message_type, "/tf_static", self._on_transforms, _ALL_LATCHED)

    def set_camera_frame(self, frame_id: str) -> None:
        """Name the camera's optical frame."""
        self._camera_frame = frame_id
        self._look_up()

    def _on_transforms(self, message: Any) -> None:
        for link in message.transforms:
            offset = link.transform.translation
            rotation = link.transform.rotation
            pose = (offset.x, offset.y, offset.z, rotation.x, rotation.y, rotation.z, rotation.w)
            self._transforms.add(link.header.frame_id, link.child_frame_id, pose)
        self._look_up()

    def _look_up(self) -> None:
        tool_frame = self._servo.settings.tool_frame
        try:
            pose = self._transforms.camera_in_tool(self._camera_frame, tool_frame)
        except GostopError as reason:
            self._servo.set_hand_eye(None, str(reason))
        else:
            self._servo.set_hand_eye(pose)
