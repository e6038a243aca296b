"""The tracker behind publishers that behave as other drivers, and as a bag player, do."""

import itertools
import signal
import sys
import time

import numpy as np
import pytest
from dv_ros2_msgs.msg import EventArray
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, Imu
from support import wire
from support.clips import detected_truth
from support.graph import values

from gostop_ros.core.parameters import ros_arguments
from gostop_ros.nodes.common.messages import header, stamp_us

pytestmark = pytest.mark.slow

BEST_EFFORT = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
PACKET_US = 10_000


def host_us():
    return time.time_ns() // 1000


class Driver:
    """Plays a clip in real time, or as fast as a busy machine tracks it, from `start_us` on."""

    def __init__(self, graph, clip, encoding, **parameters):
        self.graph, self.clip, self.encoding, self.seq = graph, clip, encoding, 0
        kind, qos = (EventArray, 10) if encoding == "array" else (EventPacket, BEST_EFFORT)
        self.events = graph.node.create_publisher(kind, "/cam/events", qos)
        self.images = graph.node.create_publisher(Image, "/cam/image_raw", 10)
        self.tracks = graph.hear(FeatureTracks, "tracker/tracks")
        topics = {"events_topic": "/cam/events", "image_topic": "/cam/image_raw"}
        self.tracker = graph.start("tracker", **topics | parameters)
        graph.until(
            lambda: self.events.get_subscription_count() and self.images.get_subscription_count()
        )
        graph.status("tracker: event rate")

    def play(
        self,
        start_us,
        stamp=lambda t_us: host_us(),
        frame_start_us=None,
        lost=(),
        rate=1,
        empties=False,
        awaits_tracks=True,
    ):
        size, began_s = self.clip.scene.size, time.monotonic()
        for index, part in enumerate(wire.in_periods(self.clip.events, PACKET_US)):
            events = part.copy()
            events["t_us"] += start_us
            self.graph.until(
                lambda i=index: time.monotonic() - began_s > (i + 1) * PACKET_US / 1e6 / rate
            )
            for frame in self.clip.frames:
                if frame.t_us // PACKET_US == index:
                    t_us = frame.t_us + (frame_start_us or start_us)
                    self.images.publish(wire.image(frame.image.astype("<u2") << 8, t_us, "mono16"))
            if self.encoding == "array":
                data = wire.array(events, "dv_ros2_msgs/msg/EventArray", size)
            else:
                data = wire.packet(
                    events, self.encoding, self.seq, size, stamp(int(events["t_us"][-1]))
                )
            self.seq += 1
            stamp_before = self._newest_stamp()
            if index not in lost:
                self.events.publish(data)
            if empties and self.encoding == "array":
                self.events.publish(wire.array(events[:0], "dv_ros2_msgs/msg/EventArray", size))
            elif empties:
                fields = {"width": size[0], "height": size[1], "encoding": self.encoding}
                self.events.publish(EventPacket(seq=self.seq, **fields))
                self.seq += 1
            if awaits_tracks and index not in lost:  # DDS drops what a slow reader leaves waiting
                self._await_stamp_after(stamp_before)
        self.end_us = int(events["t_us"][-1])

    def _newest_stamp(self):
        return self.tracks[-1].header.stamp if self.tracks else None

    def _await_stamp_after(self, stamp):
        end_s = time.monotonic() + 0.3  # a packet may give no tracks, as after a step of the clock
        self.graph.until(lambda: self._newest_stamp() != stamp or time.monotonic() > end_s)

    def last_tracked(self):
        """The last message with steerable tracks, once the driver has fallen silent."""
        self.graph.until(
            lambda: (
                self.tracks and set(self.tracks[-1].loss_reason) == {FeatureTracks.EVENTS_MISSED}
            )
        )
        return next(m for m in reversed(self.tracks) if FeatureTracks.TRACKING in m.state)

    def assert_true_at_the_end(self, message):
        found = np.column_stack([message.x, message.y])
        clip = self.clip
        true_xy = detected_truth(clip.scene, clip.frames[0], clip.truth.xy[:, 0]).xy[:, -3]
        assert np.sort(np.linalg.norm(found[:, None] - true_xy, axis=2).min(axis=0))[2] < 2


@pytest.mark.parametrize("encoding", ["libcaer_cmp", "libcaer", "evt3", "array"])
def test_its_topics_are_tracked_with_their_qos_and_stamped_on_the_hosts_clock(
    graph, clip, encoding
):
    driver = Driver(graph, clip, encoding)
    began_us = host_us()
    if encoding == "evt3":  # its clock starts anywhere, and frames would come on the host's
        driver.play(16_500_000, lambda t_us: began_us + t_us - 16_510_000, began_us)
    else:
        driver.play(began_us - 30_000_000)  # a sensor's clock that has drifted
    last = driver.last_tracked()
    assert began_us + 700_000 < stamp_us(last.header.stamp) < host_us()
    assert len({message.epoch for message in driver.tracks}) == 1
    driver.assert_true_at_the_end(last)


@pytest.mark.parametrize("use_sim_time", [False, True])
def test_behind_a_looping_bag_player_it_runs_on_the_bags_time(graph, clip, use_sim_time):
    def stamp(t_us):
        clock.publish(Clock(clock=header(t_us, "").stamp))
        return t_us

    clock = graph.node.create_publisher(Clock, "/clock", 10)
    driver = Driver(graph, clip, "libcaer_cmp", use_sim_time=use_sim_time)
    for _ in range(2):
        driver.play(wire.START_US, stamp)
    later_us = itertools.count(driver.end_us, 50_000)
    graph.node.create_timer(0.02, lambda: stamp(next(later_us)))
    last = driver.last_tracked()
    assert len({message.epoch for message in driver.tracks}) == 2
    assert 0 <= driver.end_us - stamp_us(last.header.stamp) < 5000
    assert values(graph.status("tracker: lost packets"))["lost packets"] == "0"
    driver.assert_true_at_the_end(last)


def test_gaps_are_counted_and_a_backlog_is_skipped(graph, clip):
    driver = Driver(graph, clip, "libcaer")
    driver.play(host_us(), lost=(30, 31, 32))
    graph.status("tracker: lost packets", lambda status: values(status)["lost packets"] == "3")
    driver.last_tracked()
    driver.tracks.clear()

    starts_us = itertools.count(host_us(), 800_000)
    driver.play(next(starts_us), stamp=lambda t_us: t_us)
    driver.tracker.signal_descendant("tracker", signal.SIGSTOP)
    for _ in range(2):
        driver.play(next(starts_us), stamp=lambda t_us: t_us, rate=8, awaits_tracks=False)
    driver.tracker.signal_descendant("tracker", signal.SIGCONT)
    driver.play(next(starts_us), stamp=lambda t_us: t_us)
    graph.until(lambda: stamp_us(driver.tracks[-1].header.stamp) > driver.end_us - 20_000)
    assert np.diff([stamp_us(message.header.stamp) for message in driver.tracks]).max() > 500_000


@pytest.mark.parametrize("encoding", ["libcaer_cmp", "array"])
def test_an_empty_message_is_no_lost_packet(graph, clip, encoding):
    driver = Driver(graph, clip, encoding)
    driver.play(host_us(), empties=True)
    driver.assert_true_at_the_end(driver.last_tracked())
    assert values(graph.status("tracker: lost packets"))["lost packets"] == "0"


def test_frames_move_time_on_while_a_still_scene_gives_no_packets(graph, clip):
    driver = Driver(graph, clip, "libcaer")
    driver.play(start_us := host_us())
    image = clip.frames[-1].image
    times_us = itertools.count(driver.end_us, 40_000)
    graph.node.create_timer(0.04, lambda: driver.images.publish(wire.image(image, next(times_us))))
    epoch = driver.tracks[0].epoch
    later = graph.next(driver.tracks, lambda m: stamp_us(m.header.stamp) > start_us + 2_500_000)
    assert later.epoch == epoch


def test_the_imu_alone_keeps_no_track_alive(graph, clip):
    driver = Driver(graph, clip, "libcaer")
    imu = graph.node.create_publisher(Imu, "/cam/imu", BEST_EFFORT)
    driver.play(host_us())
    ended_us = host_us()
    graph.node.create_timer(0.005, lambda: imu.publish(Imu(header=header(host_us(), ""))))
    assert stamp_us(driver.last_tracked().header.stamp) < ended_us


def test_a_second_tracker_is_named(graph):
    graph.start("tracker")
    graph.start("tracker")
    status = graph.status("tracker: publishers", lambda status: "2 publishers" in status.message)
    assert status.message.startswith("/tracker/tracks has 2 publishers: /tracker, /tracker.")


def test_tracks_end_if_only_the_events_stop_while_the_frames_go_on_moving(graph, clip):
    driver = Driver(graph, clip, "libcaer")
    driver.play(start_us := host_us(), stamp=lambda t_us: t_us)
    driver.play(start_us + 800_000, lost=range(100))
    assert stamp_us(driver.last_tracked().header.stamp) < start_us + 900_000
    graph.until(lambda: "show motion" in driver.tracker.output)


def test_frames_on_another_clock_are_reported(graph, clip):
    driver = Driver(graph, clip, "libcaer")
    driver.play(start_us := host_us(), frame_start_us=start_us + 50_000_000)
    graph.until(lambda: "frames are stamped 50 s ahead of the events" in driver.tracker.output)


def test_it_names_its_topic_its_qos_and_the_topic_that_has_events(graph):
    graph.node.create_publisher(EventPacket, "/event_camera/events", BEST_EFFORT)
    graph.start("tracker")
    message = graph.status(
        "tracker: event rate", lambda s: "/event_camera/events" in s.message
    ).message
    assert message == (
        "waiting for events on /davis/events (event_camera_msgs/msg/EventPacket, best effort)."
        " Start the driver, or set events_topic to /event_camera/events."
    )


def test_the_overlay_is_drawn_only_while_it_has_a_subscriber(graph, recording, tmp_path):
    drawn = tmp_path / "drawn"
    program = (
        "import pathlib; from gostop_ros.nodes import process;"
        "from gostop_ros.nodes.tracker import node; draw = node.draw_overlay;"
        f"node.draw_overlay = lambda e, **_: pathlib.Path({str(drawn)!r}).touch() or draw(e);"
        "process.main('tracker')"
    )
    tracks = graph.hear(FeatureTracks, "tracker/tracks")
    parameters = ros_arguments({"input": str(recording), "loop": True, "device": "cpu"})
    graph.spawn(sys.executable, "-c", program, "--ros-args", *parameters)
    graph.until(lambda: len(tracks) > 100)
    assert not drawn.exists()
    graph.next(graph.hear(Image, "tracker/overlay"))
    assert drawn.exists()
