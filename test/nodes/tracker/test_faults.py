"""One driver and one tracker live through all of these. No TRACKING position may be wrong."""

import math
import re
import resource
import signal
import sys

import pytest
from gostop.msg import FeatureTracks
from support.endless import WRONG_PX, errors_px, tracking
from support.graph import Graph, values
from support.rig import Rig

from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.streams.inputs import open_recording

pytestmark = pytest.mark.slow

STALLING_SUBSCRIBER = """
import os, signal, rclpy
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from sensor_msgs.msg import Image

rclpy.init()
node, received = rclpy.create_node("stalling"), set()
topics = {"davis/events": EventPacket, "davis/image_raw": Image,
          "tracker/tracks": FeatureTracks, "tracker/overlay": Image}
for topic, kind in topics.items():
    node.create_subscription(kind, topic, lambda _, topic=topic: received.add(topic), 10)
while received != set(topics):
    rclpy.spin_once(node)
print("stalled", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture(scope="module")
def shared_rig(lap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_HOME", str(folder))
        patch.setenv("XDG_CACHE_HOME", str(folder))
        with Graph(folder, lifetime_s=900) as graph:
            rig = Rig(graph, lap, folder)
            rig.start_driver()
            rig.start_tracker()
            graph.status("davis: camera", lambda status: "absent" in status.message)
            graph.status("tracker: event rate", lambda status: "is silent" in status.message)
            assert not rig.received
            rig.port.plug()
            yield rig


@pytest.fixture
def rig(shared_rig):
    shared_rig.steerable()
    del shared_rig.received[:-1]
    return shared_rig


def total(rig, status, metric, at_least):
    return int(
        values(rig.graph.status(status, lambda s: int(values(s)[metric]) >= at_least))[metric]
    )


def test_a_camera_that_was_absent_at_the_start_is_tracked_once_it_comes(rig):
    rig.assert_recovers_with_true_positions()


def test_an_unplugged_camera_ends_the_tracks_and_comes_back_as_a_new_epoch(rig):
    rig.port.unplug()
    last = rig.until(lambda message: FeatureTracks.EVENTS_MISSED in message.loss_reason)
    assert not tracking(last)
    rig.port.plug()
    rig.steerable(lambda message: message.epoch > last.epoch)
    rig.assert_recovers_with_true_positions()


@pytest.mark.parametrize("node", ["driver", "tracker"])
def test_a_killed_node_is_started_again_as_a_new_epoch(rig, node):
    process, epoch = getattr(rig, node), rig.received[-1].epoch
    process.signal_program(signal.SIGKILL)
    process.wait(20)
    getattr(rig, f"start_{node}")()
    rig.steerable(lambda message: message.epoch > epoch)
    ended = {FeatureTracks.EVENTS_MISSED, FeatureTracks.RESET}  # if it was back within a second
    assert node == "tracker" or rig.losses() & ended
    rig.assert_recovers_with_true_positions()


def test_lost_packets_are_counted_and_end_the_tracks_if_many(rig):
    lost = total(rig, "tracker: lost packets", "lost packets", 0)
    rig.order("lose", 2)
    total(rig, "tracker: lost packets", "lost packets", lost + 2)
    rig.steerable()
    rig.order("lose", 60)
    rig.graph.until(lambda: FeatureTracks.EVENTS_MISSED in rig.losses())
    rig.assert_recovers_with_true_positions()


def test_a_second_driver_is_named_and_ends_the_tracks(rig):
    first = rig.driver
    rig.start_driver()
    second, rig.driver = rig.driver, first
    rig.graph.status("tracker: event rate", lambda status: "are mixed" in status.message)
    rig.graph.until(
        lambda: re.search("/davis/events has . publishers: /davis, /davis", rig.tracker.output)
    )
    rig.graph.until(lambda: FeatureTracks.RESET in rig.losses())
    second.interrupt()
    rig.assert_recovers_with_true_positions()


@pytest.mark.parametrize("fault", ["repeat", "reorder", "malform"])
def test_bad_packets_are_skipped_and_counted(rig, fault):
    epoch, skipped = rig.received[-1].epoch, total(rig, "tracker: event rate", "skipped packets", 0)
    rig.order(fault, 10)
    total(rig, "tracker: event rate", "skipped packets", skipped + 5)
    rig.assert_recovers_with_true_positions()
    assert rig.received[-1].epoch == epoch


def test_a_reset_of_the_sensors_clock_is_a_new_epoch_on_the_same_host_clock(rig):
    epoch = rig.received[-1].epoch
    rig.order("reset_sensor_clock")
    rig.steerable(lambda message: message.epoch > epoch)
    rig.assert_recovers_with_true_positions()


@pytest.mark.parametrize("step_us", [150_000, -150_000, 3_600_300_000, -3_600_300_000])
def test_a_step_of_the_hosts_clock_is_a_new_epoch_with_true_stamps(rig, step_us):
    epoch, before_us = rig.received[-1].epoch, rig.step_us
    rig.step_us += step_us
    rig.order("host_step_us", rig.step_us)
    rig.steerable(lambda message: message.epoch > epoch)
    assert f"the host's clock stepped by {step_us / 1e6:+.1f}"[:-1] in rig.driver.output
    assert errors_px([m for m in rig.received if m.epoch == epoch], before_us).max() < WRONG_PX
    rig.received[:] = [message for message in rig.received if message.epoch > epoch]
    rig.assert_recovers_with_true_positions()


def test_a_flash_that_fires_every_pixel_misleads_no_track(rig):
    for fault in ("flash_on", "flash_off"):
        rig.order(fault, 4)
        rig.run_for(0.1)
    rig.assert_recovers_with_true_positions()


def test_a_stalled_subscriber_holds_up_neither_node(rig):
    stalled = rig.graph.spawn(sys.executable, "-c", STALLING_SUBSCRIBER)
    rig.graph.until(lambda: "stalled" in stalled.output)
    try:
        rig.run_for(1.5)  # every queue on the way to it is full by now
        first = len(rig.received)
        rig.graph.until(lambda: len({stamp_us(m.header.stamp) for m in rig.received[first:]}) > 200)
        rig.assert_recovers_with_true_positions()
    finally:
        stalled.signal_program(signal.SIGCONT)
    stalled.wait(20)


def test_a_full_disk_ends_the_bag_with_one_error_and_tracking_goes_on(rig, tmp_path):
    recorder = rig.graph.spawn(
        sys.executable, "-m", "gostop_ros.nodes.process", "recorder",
        "--ros-args", "-p", f"record:={tmp_path / 'bag'}",
    )  # fmt: skip
    rig.graph.until(lambda: "recording to" in recorder.output)
    resource.prlimit(recorder.program_pid, resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))
    rig.graph.until(lambda: "has stopped: " in recorder.output)
    rig.assert_recovers_with_true_positions()
    assert (recorder.interrupt(), recorder.output.count("ERROR")) == (0, 1)
    assert "File too large" in recorder.output
    bag = open_recording(tmp_path / "bag")
    assert len(list(bag.items())) > 10
    assert bag.report.cut_short


def test_a_bad_value_is_refused_with_its_reason_and_changes_nothing(rig):
    epoch = rig.received[-1].epoch
    for node, name, value, reason in [
        ("tracker", "max_tracks", 0, "max_tracks must be 1 to 1024, not 0"),
        ("tracker", "max_tracks", [3, 4], "max_tracks must be a whole number"),
        ("tracker", "gate", None, "gate must be text"),
        ("davis", "exposure_ms", math.nan, "exposure_ms must be 0 to 1000, not nan"),
    ]:
        result = rig.graph.set_parameter(node, name, value)
        assert (result.successful, reason in result.reason) == (False, True), result.reason
    rig.assert_recovers_with_true_positions()
    assert rig.received[-1].epoch == epoch
