import dataclasses
import signal
import time

import cv2
import numpy as np
import pytest
from event_camera_msgs.msg import EventPacket
from gostop.msg import FeatureTracks
from rosbags.highlevel import AnyReader
from sensor_msgs.msg import Image
from support.commands import GOSTOP, gostop, gostop_json, outside_data
from support.recordings import events_in, frames_in

from gostop_ros.core.records import Frame
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.streams.aedat import write_recording
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import read_table

pytestmark = pytest.mark.slow


def replayed(graph, **parameters):
    tracker = graph.start(
        "tracker",
        **{
            name: value if isinstance(value, int | float) else str(value)
            for name, value in parameters.items()
        },
    )
    graph.until(lambda: tracker.poll() is not None)
    assert tracker.returncode == 0
    return tracker


def test_a_stand_in_for_deft_goes_from_colour_frames_and_25_hz_labels_to_a_score(
    graph, recording, tmp_path
):
    def coloured(item):
        if not isinstance(item, Frame):
            return item
        tinted = cv2.cvtColor(item.image, cv2.COLOR_GRAY2BGR) * [0.7, 1.0, 0.9]
        return dataclasses.replace(item, image=tinted.astype(np.uint8))

    grey, colour, bag = open_recording(recording), tmp_path / "colour.aedat4", tmp_path / "bag"
    write_recording(colour, "DAVIS346C", grey.size, map(coloured, grey.items()))
    truth = read_table(recording.with_suffix(".gt.txt"))
    at_25_hz = truth[np.rint((truth[:, 1] - truth[:, 1].min()) * 1e6) % 40_000 == 0]
    np.savetxt(labels := tmp_path / "labels.csv", at_25_hz, "%d,%.6f,%.2f,%.2f", header="id,t,x,y")
    direct, output = tmp_path / "direct.txt", tmp_path / "replayed.txt"
    images = graph.hear(Image, "davis/image_raw")

    gostop("convert", colour, bag)
    replayed(graph, input=bag, seeds=labels, frames="first", output=output)
    assert gostop_json("eval", labels, output)["efa"] > 0.9
    assert images[0].encoding == "bgr8"
    gostop("track", colour, "--seeds", labels, "--frames", "first", "--output", direct)
    assert output.read_text() == direct.read_text()


def test_a_rate_that_cannot_be_kept_loses_nothing(graph, recording, tmp_path):
    gostop("track", recording, "--device", "cpu", "--output", direct := tmp_path / "direct.txt")
    output = tmp_path / "replayed.txt"
    command = graph.spawn(
        GOSTOP, "replay", recording, "--rate", 100, "--device", "cpu", "--output", output
    )
    assert command.wait(120) == 0
    assert output.read_text() == direct.read_text()


def test_the_real_clip_gives_the_same_tracks_directly_converted_and_replayed(graph, tmp_path):
    clip, bag = outside_data("shake.aedat4"), tmp_path / "bag"
    seeds, outputs = clip.with_suffix(".seeds.txt"), [tmp_path / name for name in "abc"]
    gostop("convert", clip, bag)
    for source, output in zip((clip, bag), outputs, strict=False):
        gostop("track", source, "--seeds", seeds, "--device", "cpu", "--output", output)
    replayed(graph, input=bag, seeds=seeds, output=outputs[2], rate=4)
    assert len({output.read_text() for output in outputs}) == 1


def test_it_is_paced_by_sensor_time_and_each_loop_is_an_epoch(graph, recording):
    received = {}

    def note(message):
        received.setdefault(message.epoch, []).append(
            (stamp_us(message.header.stamp), time.time_ns() // 1000)
        )

    graph.node.create_subscription(FeatureTracks, "tracker/tracks", note, 1000)
    packets = graph.hear(EventPacket, "davis/events")
    tracker = graph.start("tracker", input=str(recording), rate=2, loop=True)
    graph.until(lambda: len(received) == 3)
    assert tracker.interrupt() == 0
    epoch = sorted(received)[1]  # received from its start; its number is the host time of that
    stamps_us, received_us = np.array(received[epoch]).T
    assert (received_us - epoch >= (stamps_us - stamps_us[0]) / 2).all()
    assert 1.5e6 < stamps_us[-1] - stamps_us[0] <= 2e6
    assert (np.diff([stamp_us(packet.header.stamp) for packet in packets]) >= 0).all()


def test_an_interrupted_replay_leaves_the_older_output_whole(graph, recording, tmp_path):
    (output := tmp_path / "out" / "tracks.txt").parent.mkdir()
    output.write_text("precious")
    tracks = graph.hear(FeatureTracks, "tracker/tracks")
    tracker = graph.start("tracker", input=str(recording), output=str(output), rate=0.1)
    graph.next(tracks, lambda message: len(message.id))
    assert tracker.interrupt() == 0
    assert (output.read_text(), list(output.parent.iterdir())) == ("precious", [output])


@pytest.mark.parametrize("killed", [False, True])
def test_a_recorded_bag_opens_even_after_a_kill(graph, recording, tmp_path, killed):
    bag, tracks = tmp_path / "bag", graph.hear(FeatureTracks, "tracker/tracks")
    live = graph.spawn(GOSTOP, "live", "--source", recording, "--device", "cpu", "--record", bag)
    source = list(open_recording(recording).items())
    if killed:
        whole_bytes = 4 * len(events_in(source)) + sum(f.image.size for f in frames_in(source))
        graph.until(lambda: sum(f.stat().st_size for f in bag.glob("*.mcap")) > whole_bytes / 3)
        live.signal_descendant("recorder", signal.SIGKILL)
    assert (live.wait(120) != 0) == killed
    recorded = open_recording(bag)
    items = list(recorded.items())
    found, sent = (events_in(each)[["x", "y", "on"]].tolist() for each in (items, source))
    assert (recorded.report.cut_short, recorded.report.lost_packets) == (killed, 0)
    if killed:
        assert len(found) > len(sent) / 10
        assert found == sent[: len(found)]
        return
    assert (found, len(frames_in(items))) == (sent, len(frames_in(source)))
    with AnyReader([bag]) as reader:
        last = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    assert last["/tracker/tracks"].epoch == graph.until(lambda: tracks)[0].epoch
    assert {"/davis/imu", "/davis/camera_info"} < set(last)
    replayed(graph, input=bag, output=tmp_path / "tracks.txt", rate=10)
    assert len(read_table(tmp_path / "tracks.txt")) > 100
    again = graph.spawn(GOSTOP, "live", "--record", bag)
    assert (again.wait(60), "exists already" in again.output) == (1, True)
