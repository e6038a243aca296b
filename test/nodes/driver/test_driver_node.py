import os
import sys

import numpy as np
import pytest
from event_camera_msgs.msg import EventPacket
from sensor_msgs.msg import CameraInfo, Image, Imu
from support import fake_davis
from support.graph import values

from gostop_ros.core.records import EventBatch, Frame
from gostop_ros.nodes.common.messages import read_packet, stamp_us
from gostop_ros.streams.aedat import Recording

pytestmark = pytest.mark.slow


def test_a_recording_arrives_whole_in_one_clock_and_the_node_ends(graph, recording):
    packets, images = graph.hear(EventPacket, "davis/events"), graph.hear(Image, "davis/image_raw")
    infos, imu = graph.hear(CameraInfo, "davis/camera_info"), graph.hear(Imu, "davis/imu")
    driver = graph.start("driver", source=str(recording), packet_ms=5)
    graph.until(lambda: driver.poll() is not None)
    items = list(Recording(recording).items())
    recorded = np.concatenate([item.events for item in items if isinstance(item, EventBatch)])
    recorded_frames = [item for item in items if isinstance(item, Frame)]

    def received_events():
        return [read_packet(packet)[1].batch.events for packet in packets]

    # Each topic is delivered by itself, so wait for the end of every one that is checked.
    graph.until(lambda: len(images) == len(recorded_frames))
    graph.until(lambda: any(info.header.stamp == images[-1].header.stamp for info in infos))
    graph.until(lambda: imu)
    graph.until(lambda: sum(map(len, received_events())) == len(recorded))

    received = np.concatenate(received_events())
    assert driver.returncode == 0
    assert [packet.seq for packet in packets] == list(range(len(packets)))
    assert received[["x", "y", "on"]].tolist() == recorded[["x", "y", "on"]].tolist()
    (offset_us,) = set((received["t_us"] - recorded["t_us"]).tolist())
    frames = {frame.t_us + offset_us: frame.image.tobytes() for frame in recorded_frames}
    assert {stamp_us(image.header.stamp): bytes(image.data) for image in images} == frames
    assert {stamp_us(info.header.stamp) for info in infos} >= set(frames)
    assert {(stamp_us(sample.header.stamp) - offset_us) % 1000 for sample in imu} == {0}
    assert (packets[0].header.frame_id, images[0].encoding) == ("davis_optical_frame", "mono8")


def test_a_camera_is_awaited_set_and_reconnected(graph, tmp_path):
    port, images = fake_davis.Port(tmp_path), graph.hear(Image, "davis/image_raw")
    driver = graph.spawn(
        sys.executable, fake_davis.__file__, env=os.environ | {"FAKE_USB_FOLDER": str(tmp_path)}
    )
    assert graph.status("davis: camera", lambda status: "absent" in status.message).level == b"\2"
    port.plug()
    assert graph.next(images).encoding == "bgr8"
    for name, value in (("exposure_ms", 5), ("bias_on", "5,200"), ("noise_filter_ms", 2.5)):
        assert graph.set_parameter("davis", name, value).successful
    assert "coarse,fine" in graph.set_parameter("davis", "bias_on", "9,9").reason
    assert "read-only" in graph.set_parameter("davis", "serial", "1").reason
    port.unplug()
    graph.status("davis: camera", lambda status: "absent" in status.message)
    port.plug()
    status = graph.status("davis: camera", lambda status: status.message == "streaming")
    assert (status.hardware_id, values(status)["reconnects"]) == ("DAVIS346_00000089", "1")
    assert driver.interrupt() == 0


def test_a_bad_parameter_ends_the_node_with_one_line(graph):
    driver = graph.start("driver", packet_ms=0)
    assert driver.wait(60) == 1
    assert driver.output == "error: packet_ms must be 0.2 to 50, not 0.0\n"
