"""Films the simulated arm for `gostop demo-servo`."""

from typing import Any

from sensor_msgs.msg import Image

from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ
from gostop_ros.drawing.servo_demo import Moment, captioned
from gostop_ros.drawing.video import Video
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.sim.arm import SimArmNode


class Film:
    """The video runs at the simulated speed, however slowly it was made."""

    def __init__(self, arm: SimArmNode, video: Video) -> None:
        self._arm, self._video, self._pictures = arm, video, 0
        self.moments: list[Moment] = []
        arm.create_subscription(Image, "tracker/overlay", self._on_overlay, 2)

    def _on_overlay(self, overlay: Any) -> None:
        rig, operator = self._arm.rig, self._arm.operator
        self.moments.append(moment := Moment(rig.now_us / 1e6, rig.error_px(), operator.doing))
        while self._pictures < moment.seconds * OVERLAY_RATE_HZ:
            self._video.write(captioned(messages.read_pixels(overlay), operator.goal_xy, moment))
            self._pictures += 1
