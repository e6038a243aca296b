import sys

import numpy as np
import pytest
from gostop.msg import FeatureTracks
from gostop.srv import AddFeatures
from sensor_msgs.msg import Image
from support.endless import tracking
from support.graph import values
from support.rig import TRACKS, Rig

from gostop_ros.core.parameters import ros_arguments
from gostop_ros.nodes.common.messages import read_pixels
from gostop_ros.tracking.seeding.corners import Detector

pytestmark = pytest.mark.slow

# While the file exists, a step takes 1.2 ms more for each track: too long for 12, on any machine.
SLOW_TRACKER = """
import os, sys, time
from gostop_ros.nodes import process
from gostop_ros.tracking.trackers.align import AlignTracker

def slow_step(self, slots, *rest, step=AlignTracker.step):
    time.sleep(0.0012 * len(slots) * os.path.exists(sys.argv[1]))
    return step(self, slots, *rest)

AlignTracker.step = slow_step
process.main("tracker")
"""


def choose_a_point(rig):
    images = rig.graph.hear(Image, "davis/image_raw")
    while True:  # a busy machine may lose the events since an image
        image = rig.graph.next(images)
        detector = Detector((image.width, image.height), "50,40,100,70")
        ((x, y),) = detector.corners(read_pixels(image), np.empty((0, 2)), 1).tolist()
        added = rig.graph.call(
            AddFeatures, "tracker/add_features", stamp=image.header.stamp, x=[x], y=[y]
        )
        if (track_id := added.id[0]) >= 0:
            message = rig.until(lambda message, i=track_id: i in message.id)
            if track_id in tracking(message):
                return track_id


def test_a_tracker_that_falls_behind_sheds_detected_tracks_says_so_and_recovers(
    graph, lap, tmp_path
):
    rig, slow = Rig(graph, lap, tmp_path), tmp_path / "slow"
    rig.port.plug()
    rig.start_driver()
    parameters = ros_arguments({"tracker": "align", "max_tracks": TRACKS, "gate": "time:12"})
    tracker = graph.spawn(sys.executable, "-c", SLOW_TRACKER, slow, "--ros-args", *parameters)
    rig.steerable(lambda message: len(message.id) == TRACKS)
    chosen = choose_a_point(rig)
    del rig.received[:-1]

    slow.touch()
    status = graph.status("tracker: overload", lambda status: values(status)["stage"] == "2")
    assert values(status)["tick ms"] == "4"
    rig.steerable(lambda message: chosen in tracking(message) and len(message.id) < TRACKS)
    assert FeatureTracks.EVICTED in rig.losses()
    assert FeatureTracks.EVENTS_MISSED not in rig.losses()

    slow.unlink()
    graph.status("tracker: overload", lambda status: status.level == b"\0")
    rig.steerable(lambda message: chosen in tracking(message) and len(message.id) == TRACKS)
    rig.assert_recovers_with_true_positions()
    assert all(text in tracker.output for text in ("stretching", "shedding", "overload is over"))
