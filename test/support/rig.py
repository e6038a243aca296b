"""A driver that fails on command, a tracker behind it, and a check of all that it publishes."""

import subprocess
import sys
import time
from pathlib import Path

from gostop.msg import FeatureTracks

from gostop_ros.core.parameters import ros_arguments
from gostop_ros.nodes.common.messages import stamp_us
from support import endless, fake_davis
from support.endless import tracking

TRACKS = 12
_FRESH_US = 100_000


class Rig:
    def __init__(self, graph, lap, folder, namespace=""):
        self.graph, self._lap, self._folder = graph, lap, folder
        self._remap = ("-r", f"__ns:=/{namespace}")
        self.port, self.step_us = fake_davis.Port(folder), 0
        self.received = graph.hear(FeatureTracks, f"{namespace}/tracker/tracks")

    def start_driver(self, **parameters):
        program = Path(__file__).with_name("faulty_driver.py")
        self.driver = self.graph.spawn(
            sys.executable, program, self._lap, self._folder, "--ros-args", *self._remap,
            *ros_arguments({"packet_ms": 2} | parameters), stdin=subprocess.PIPE,
        )  # fmt: skip

    def start_tracker(self):
        self.tracker = self.graph.start("tracker", *self._remap, max_tracks=TRACKS)

    def order(self, fault, number=1):
        self.driver.stdin.write(f"{fault} {number}\n".encode())
        self.driver.stdin.flush()

    def age_us(self, message):
        return time.time_ns() // 1000 + self.step_us - stamp_us(message.header.stamp)

    def until(self, condition):
        """The first message from now on that meets the condition. All are kept to be checked."""
        unread = len(self.received)

        def found():
            nonlocal unread
            new, unread = self.received[unread:], len(self.received)
            return next(filter(condition, new), None)

        return self.graph.until(found)

    def steerable(self, condition=lambda message: True):
        """Wait for a fresh message that a servo could steer by."""
        return self.until(
            lambda m: len(tracking(m)) >= 4 and 0 <= self.age_us(m) < _FRESH_US and condition(m)
        )

    def run_for(self, seconds):
        end_s = time.monotonic() + seconds
        self.graph.until(lambda: time.monotonic() > end_s)

    def assert_recovers_with_true_positions(self):
        self.steerable()
        self.run_for(0.4)
        self.steerable()
        worst_px = endless.errors_px(self.received, self.step_us).max()
        print(f"the worst TRACKING position was {worst_px:.2f} px out")
        assert worst_px < endless.WRONG_PX, worst_px

    def losses(self):
        return {reason for message in self.received for reason in message.loss_reason if reason}
