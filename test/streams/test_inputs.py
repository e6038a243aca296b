"""Files as people have them: each opens rightly, or is named for what it is."""

import struct
import zlib

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import wire
from support.commands import outside_data
from support.recordings import events_in, frames_in, packets, same, write_bag

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import InputSettings
from gostop_ros.streams.bags.types import COMPRESSED_IMAGE
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, DEFINITIONS
from gostop_ros.streams.compression import ZstdFile
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.packets import in_packets

CONTROL = ((112, 88), 161_318, 76_722)
SHORT = ((240, 180), 12_855, 4811)


@pytest.mark.parametrize(
    ("name", "contents", "frames"),
    [
        ("frames_larger/seq", CONTROL, 0),
        ("unsorted_events/seq", CONTROL, 12),
        ("polarity_one_two/seq", CONTROL, 12),
        ("../stored/bag", CONTROL, 12),
        ("unsorted_text/in.txt", SHORT, 0),
        ("text_five_columns/in.txt", SHORT, 0),
        ("e2vid_zip/in.zip", SHORT, 0),
        ("bag_dv_ros_msgs/in.bag", SHORT, 1),
        ("bag_size_zero/in.bag", SHORT, 1),
        ("csv_true_false/in.csv", ((240, 180), 10_000, 4338), 0),
        ("hdf5_frames_ignored/mvsec_like.hdf5", ((112, 88), 62_145, 31_925), 7),
        ("formats/jaer.aedat", ((240, 180), 162_771, 82_944), 0),
        ("formats/evt3.raw", ((1280, 720), 219_596, 115_532), 0),
        ("formats/ncars.dat", ((304, 240), 2009, 1350), 0),
    ],
)
def test_other_peoples_files(name, contents, frames):
    recording = open_recording(outside_data(f"cases/{name}"))
    items = list(recording.items())
    events = events_in(items)
    assert (recording.size, len(events), events["on"].sum()) == contents
    assert (len(frames_in(items)), recording.warnings()) == (frames, [])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("whole_milliseconds/in.npz", "--time-unit"),
        ("float32_unix_time/in.npy", "all equal, because float32"),
        ("metavision_ecf/in.hdf5", "filter 36559.*Convert"),
    ],
)
def test_other_peoples_files_that_are_refused(name, cause):
    with pytest.raises(GostopError, match=cause):
        open_recording(outside_data(f"cases/{name}"))


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("a.aedat", b"#!AER-DAT3.1\r\n", "AEDAT 3. Convert"),
        ("a.aedat4", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.bag", b"\n<!DOCTYPE html>", "web page"),
        ("a.mp4", b"\0\0\0\x20ftypisom", "a video"),
        ("a.mat", b"MATLAB 5.0 MAT-file", "-v7.3"),
        ("a.txt", "0.1 2 3 1\n".encode("utf-16"), "UTF-16"),
        ("a.bin", b"\x07\x0f\x80\x03\x7d", "N-MNIST"),
        ("a.zip", b"PK\3\4", "zip archive that is damaged"),
        ("a.raw", b"% evt 2.1\n% end\n", "EVT 2.1. Convert"),
    ],
)
def test_a_file_that_cannot_be_opened_is_named_for_what_it_is(tmp_path, name, start, cause):
    (tmp_path / name).write_bytes(start + bytes(64))
    with pytest.raises(GostopError, match=cause):
        open_recording(tmp_path / name)


@pytest.mark.parametrize("container", ["ROS1", "MCAP", "SQLITE3"])
def test_an_array_of_events_is_known_by_its_fields(tmp_path, container):
    ros1 = container == "ROS1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    array = DEFINITIONS[ARRAY_TYPES[0]]
    for name, text in {
        "lab/msg/Spike": "# One event\n" + DEFINITIONS["dvs_msgs/msg/Event"],
        "lab/msg/Spikes": array.replace("Event[]", "Spike[]"),
        "other/msg/Event": "string what",
        "other/msg/EventArray": array,
    }.items():
        store.register(get_types_from_msg(text, name))
    path = tmp_path / "bag"
    if ros1:
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[container])
    events = wire.random_events(300)
    with writer:
        for topic, kind in (("/spikes", "lab/msg/Spikes"), ("/log", "other/msg/EventArray")):
            connection = writer.add_connection(topic, kind, typestore=store)
            writer.write(connection, 1, wire.array(events, ARRAY_TYPES[0], ros1=ros1))
    assert same(events_in(open_recording(path).items()), events)


def test_a_bag_that_states_no_size_gets_it_from_its_events_or_the_flag(tmp_path):
    events = wire.random_events(5000, 10_000)
    path = write_bag(tmp_path / "bag", "mcap", packets(events, "evt3", size=(0, 0)))
    recording = open_recording(path)
    assert (recording.size, same(events_in(recording.items()), events)) == (wire.SIZE, True)
    assert open_recording(path, InputSettings(size="400x300")).size == (400, 300)


@pytest.mark.parametrize("side", [3000, 30_000])
def test_a_huge_frame_is_refused_by_its_header(tmp_path, side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    png = np.frombuffer(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"), np.uint8)
    image = wire.serialised(COMPRESSED_IMAGE, wire.START_US, "png", png)
    messages = [*packets(wire.random_events(100)), ("/cam/image", COMPRESSED_IMAGE, 1, image)]
    recording = open_recording(write_bag(tmp_path / "bag", "mcap", messages))
    assert frames_in(recording.items()) == []
    assert "limit" in recording.report.first_fault


def test_a_bag_that_decompresses_beyond_reason_is_refused(tmp_path):
    with ZstdFile(tmp_path / "a.mcap.zstd", "w") as file:
        file.write(b"\x89MCAP0\r\n" + bytes(20_000_000))
    with pytest.raises(GostopError, match="1000 times its size"):
        open_recording(tmp_path / "a.mcap.zstd")


@pytest.mark.parametrize("step_s", [0.9, 50])
def test_hours_with_hardly_any_events_are_not_played_millisecond_by_millisecond(tmp_path, step_s):
    rows = (f"{1 + step_s * index:.6f} 1 2 1\n" for index in range(100))
    (tmp_path / "a.txt").write_text("40 40\n" + "".join(rows))
    recording = open_recording(tmp_path / "a.txt", InputSettings(time_unit="s"))
    assert sum(1 for _ in in_packets(recording, 10_000)) < 1300
    assert recording.report.skipped_silences > 80
