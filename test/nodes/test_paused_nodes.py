"""A node is stopped while half a second of the stream is published. It must lose none of it.

The test is the driver, so the stream moves only when the test does, however busy the machine is.
"""

import signal

import pytest
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from sensor_msgs.msg import Image
from support.graph import values
from support.recordings import events_in, frames_in

from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.packets import Packet

pytestmark = pytest.mark.slow

END_US = 700_000


def publish(camera, clip, start_us, end_us):
    for t_us in range(start_us, end_us, 1000):
        frames = [frame for frame in clip.frames if t_us <= frame.t_us < t_us + 1000]
        for item in (*frames, Packet(t_us // 1000, t_us, clip.between(t_us, t_us + 1000))):
            camera.publish(item, clip.scene.size, None)


def publish_with_a_pause(graph, process, camera, clip):
    publish(camera, clip, 0, 200_000)
    graph.until(camera.wait_until_delivered)
    process.signal_program(signal.SIGSTOP)
    try:
        publish(camera, clip, 200_000, END_US)
    finally:
        process.signal_program(signal.SIGCONT)


def test_a_paused_tracker_loses_no_packet_and_ends_no_track(graph, clip):
    camera = CameraPublishers(graph.node, "davis", DriverSettings())
    tracks = graph.hear(FeatureTracks, "tracker/tracks")
    tracker = graph.start("tracker", max_tracks=8)
    graph.status("tracker: event rate", lambda status: "reliable" in status.message)
    graph.until(camera.events.get_subscription_count)
    publish_with_a_pause(graph, tracker, camera, clip)
    last = graph.until(lambda: next((m for m in tracks if stamp_us(m.header.stamp) == END_US), 0))
    assert last.epoch == tracks[0].epoch
    assert max(last.age_s) > 0.6
    assert values(graph.status("tracker: lost packets"))["lost packets"] == "0"


@pytest.mark.parametrize("graph", ["tracker"], indirect=True)
def test_a_paused_recorder_loses_no_frame(graph, clip, tmp_path):
    camera = CameraPublishers(graph.node, "davis", DriverSettings())
    graph.hear(EventPacket, "davis/events")
    graph.hear(Image, "davis/image_raw")
    recorder = graph.start("recorder", record=str(tmp_path / "bag"))
    graph.until(lambda: camera.events.get_subscription_count() == 2)
    graph.until(lambda: camera.images.get_subscription_count() == 2)
    publish_with_a_pause(graph, recorder, camera, clip)
    graph.until(camera.wait_until_delivered)
    assert recorder.interrupt() == 0
    items = list(open_recording(tmp_path / "bag").items())
    assert len(frames_in(items)) == sum(frame.t_us < END_US for frame in clip.frames)
    assert len(events_in(items)) == len(clip.between(0, END_US).events)
