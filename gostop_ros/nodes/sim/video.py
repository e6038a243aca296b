"""Record the simulated arm's run for `gostop demo-servo`."""

from typing import Any

from sensor_msgs.msg import Image

from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ
from gostop_ros.drawing.servo_demo import DemoSample, annotate
from gostop_ros.drawing.video import Video
from gostop_ros.nodes.common import messages
from gostop_ros.nodes.sim.arm import SimArmNode


class DemoRecorder:
    """Writes the tracker's overlays to a video, and keeps the true error at each in `samples`."""

    def __init__(self, arm: SimArmNode, video: Video) -> None:
        self.samples: list[DemoSample] = []
        self._arm = arm
        self._video = video
        self._pictures_written = 0
        arm.create_subscription(Image, "tracker/overlay", self._on_overlay, 2)

    def _on_overlay(self, overlay: Any) -> None:
        rig = self._arm.rig
        operator = self._arm.operator
        sample = DemoSample(rig.now_us / 1e6, rig.error_px(), operator.activity)
        self.samples.append(sample)
        # Repeat or skip pictures, so that the video plays at the simulated speed.
        while self._pictures_written < sample.seconds * OVERLAY_RATE_HZ:
            self._video.write(annotate(messages.read_pixels(overlay), operator.goal_xy, sample))
            self._pictures_written += 1
