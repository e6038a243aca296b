import shutil

import cv2
import mcap.reader
import mcap.writer
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support import wire
from support.commands import outside_data
from support.recordings import CONTAINERS, events_in, frames_in, packets, same, write_bag

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import ImuBatch
from gostop_ros.settings import InputSettings
from gostop_ros.simulation.render import render
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams.aedat import write_recording
from gostop_ros.streams.bags.types import COMPRESSED_IMAGE, IMAGE
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES
from gostop_ros.streams.conversion import convert
from gostop_ros.streams.inputs import is_recording_folder, open_recording
from gostop_ros.streams.read_report import ReadReport

EVENTS = wire.random_events(60_000, 300_000)
GREY = np.tile(np.linspace(0, 255, 346).astype(np.uint8), (260, 1))
FRAME_US = wire.START_US + 50_500


def frame(topic="/cam/image_raw", pixels=GREY, t_us=FRAME_US, **options):
    return topic, IMAGE, t_us, wire.image(pixels, t_us, **options)


def open_bag(tmp_path, messages, container="mcap", **settings):
    write_bag(tmp_path / "bag", container, messages)
    return open_recording(tmp_path / "bag", InputSettings(**settings))


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_as_a_folder_without_metadata_and_as_a_bare_file(tmp_path, container):
    ros1 = "ros1" in container
    file = write_bag(tmp_path / "bag", container, [*packets(EVENTS, ros1=ros1), frame(ros1=ros1)])
    (tmp_path / "copy").mkdir()
    shutil.copy(file, tmp_path / "copy" / ("a.bag" if ros1 else file.name))
    for path in (tmp_path / "bag", tmp_path / "copy", file):
        recording = open_recording(path)
        items = list(recording.items())
        assert same(events_in(items), EVENTS)
        assert (frames_in(items)[0].image == GREY).all()
        assert [item.t_us for item in items] == sorted(item.t_us for item in items)
        assert (recording.start_us, recording.end_us) == tuple(EVENTS["t_us"][[0, -1]])
        assert (recording.size, recording.report) == (wire.SIZE, ReadReport())


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_a_bag_that_is_cut_short_gives_all_up_to_the_cut(tmp_path, container, share):
    events = wire.random_events(200_000, 1_000_000)
    file = write_bag(tmp_path / "bag", container, packets(events, ros1="ros1" in container))
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    recording = open_recording(tmp_path / "bag")
    found = events_in(recording.items())
    assert same(found, events[: len(found)])
    assert len(found) / len(events) == pytest.approx(share, abs=0.08)
    assert recording.report == ReadReport(cut_short=True)


def test_messages_on_overflow_pages_are_recovered_from_a_cut_sqlite_file(tmp_path):
    events = wire.random_events(200_000, 50_000)
    file = write_bag(tmp_path / "bag", "sqlite3", packets(events))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    found = events_in(open_recording(file).items())
    assert same(found, events[: len(found)])
    assert len(found) > 90_000


def test_a_cut_sqlite_file_is_read_although_its_interior_pages_are_lost(tmp_path):
    events = wire.random_events(200_000, 1_000_000)
    file = write_bag(tmp_path / "bag", "sqlite3", packets(events))
    data = file.read_bytes()
    pages = [data[start : start + 4096] for start in range(0, len(data) * 9 // 10, 4096)]
    interior_page_type = 5
    file.write_bytes(b"".join(bytes(4096) if p[0] == interior_page_type else p for p in pages))
    found = events_in(open_recording(file).items())
    assert same(found, events[: len(found)])
    assert len(found) > 170_000


@pytest.mark.parametrize("compression", mcap.writer.CompressionType)
def test_an_mcap_chunk_that_fails_its_checksum_costs_only_itself(tmp_path, compression):
    path = tmp_path / "a.mcap"
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, chunk_size=50_000, compression=compression)
        writer.start()
        schema = writer.register_schema("event_camera_msgs/EventPacket", "ros1msg", b"")
        channel = writer.register_channel("/cam/events", "ros1", schema)
        for _, _, t_us, data in packets(EVENTS, ros1=True):
            writer.add_message(channel, 1000 * t_us, data, 1000 * t_us)
        writer.finish()
    assert same(events_in(open_recording(path).items()), EVENTS)

    with path.open("r+b") as file:
        chunk = mcap.reader.make_reader(file).get_summary().chunk_indexes[3]
        file.seek(chunk.chunk_start_offset + chunk.chunk_length // 2)
        file.write(b"damage")
    recording = open_recording(path)
    times_us = EVENTS["t_us"]
    before = EVENTS[times_us // 1000 < chunk.message_start_time // 10**6]
    after = EVENTS[times_us // 1000 > chunk.message_end_time // 10**6]
    assert same(events_in(recording.items()), np.concatenate([before, after]))
    assert (recording.report.bad_packets, recording.report.cut_short) == (1, False)


def test_an_mcap_chunk_whose_lengths_were_never_filled_in(tmp_path):
    file = write_bag(tmp_path / "bag", "mcap", packets(EVENTS))
    with file.open("rb") as stream:
        (chunk,) = mcap.reader.make_reader(stream).get_summary().chunk_indexes
    data = bytearray(file.read_bytes()[: chunk.chunk_start_offset + chunk.chunk_length])
    for length_offset in (1, 41):  # of the record, and of its data
        start = chunk.chunk_start_offset + length_offset
        data[start : start + 8] = b"\xff" * 8
    file.write_bytes(data)
    recording = open_recording(file)
    assert same(events_in(recording.items()), EVENTS)
    assert recording.report == ReadReport(cut_short=True)


def test_a_malformed_ros1_header_costs_only_its_message(tmp_path):
    file = write_bag(tmp_path / "bag", "ros1", packets(EVENTS, ros1=True))
    data = file.read_bytes()
    start = data.index(b"\0time=")
    file.write_bytes(data[:start] + data[start:].replace(b"time=", b"time?", 1))
    recording = open_recording(file)
    assert same(events_in(recording.items()), np.concatenate(wire.in_periods(EVENTS, 1000)[1:]))
    assert (recording.report.bad_packets, recording.report.cut_short) == (1, False)


def test_split_bags_are_joined_in_the_order_of_their_numbers(tmp_path):
    (folder := tmp_path / "run").mkdir()
    messages = packets(EVENTS)
    for part in range(12):
        file = write_bag(tmp_path / str(part), "mcap", messages[25 * part : 25 * part + 25])
        file.rename(folder / f"run_{part}.mcap")
    assert same(events_in(open_recording(folder).items()), EVENTS)
    assert (is_recording_folder(folder), is_recording_folder(tmp_path)) == (True, False)
    (folder / "run_0.mcap").rename(folder / "other.mcap")
    with pytest.raises(GostopError, match="several bags"):
        open_recording(folder)


@pytest.mark.parametrize("ros1", [False, True])
@pytest.mark.parametrize("kind", [*ARRAY_TYPES, *wire.ENCODERS])
def test_every_type_and_encoding(tmp_path, kind, ros1):
    events = EVENTS[:3000]
    if kind in ARRAY_TYPES:
        parts = [events[:0], *wire.in_periods(events, 5000)]
        messages = [("/dvs/events", kind, 1, wire.array(part, kind, ros1=ros1)) for part in parts]
    else:
        messages = packets(events, kind, kind="event_array_msgs/msg/EventArray", ros1=ros1)
    assert same(events_in(open_bag(tmp_path, messages, "ros1" if ros1 else "mcap").items()), events)


ORANGE = np.broadcast_to(np.array([20, 120, 240], np.uint8), (260, 346, 3)).copy()
MOSAIC = np.tile(np.array([[240, 120], [120, 20]], np.uint8), (130, 173))


@pytest.mark.parametrize(
    ("encoding", "pixels", "options", "expected"),
    [
        ("mono8", GREY, {"padding": 6}, GREY),
        ("8UC1", GREY, {}, GREY),
        ("mono16", GREY.astype("<u2") << 8, {}, GREY),
        ("mono16", (GREY.astype("u2") << 8).astype(">u2"), {"big_endian": True}, GREY),
        ("16UC1", GREY.astype("<u2") << 2, {}, GREY),
        ("bgr8", ORANGE, {}, ORANGE),
        ("rgba8", cv2.cvtColor(ORANGE, cv2.COLOR_BGR2RGBA), {}, ORANGE),
        ("rgb16", ORANGE[:, :, ::-1].astype("<u2") << 8, {}, ORANGE),
        ("bayer_rggb8", MOSAIC, {}, ORANGE),
        ("bayer_bggr16", MOSAIC[::-1, ::-1].astype("<u2") << 8, {}, ORANGE),
    ],
)
def test_frame_encodings(tmp_path, encoding, pixels, options, expected):
    messages = [*packets(EVENTS[:100]), frame(pixels=pixels, encoding=encoding, **options)]
    (found,) = frames_in(open_bag(tmp_path, messages).items())
    assert np.array_equal(found.image, expected)


def test_compressed_frames(tmp_path):
    data = wire.serialised(
        COMPRESSED_IMAGE, FRAME_US, "png", cv2.imencode(".png", ORANGE)[1].ravel()
    )
    messages = [*packets(EVENTS[:100]), ("/cam/image_raw/compressed", COMPRESSED_IMAGE, 1, data)]
    assert np.array_equal(frames_in(open_bag(tmp_path, messages).items())[0].image, ORANGE)


def test_two_cameras_are_listed_and_each_keeps_its_own_frames(tmp_path):
    messages = [
        *packets(EVENTS[:100], topic="/left/events"),
        *packets(EVENTS[:200], topic="/right/events"),
        *packets(EVENTS[:9], "trigger", topic="/left/trigger", data=bytes(8)),
        frame("/left/image_raw"),
        frame("/left/rendering", ORANGE, encoding="bgr8"),
    ]
    with pytest.raises(GostopError, match=r"--events-topic .*: /left/events, /right/events$"):
        open_bag(tmp_path, messages)
    for topic, events, frames in (("left/events", 100, 1), ("/right/events", 200, 0)):
        items = list(open_recording(tmp_path / "bag", InputSettings(events_topic=topic)).items())
        assert (len(events_in(items)), len(frames_in(items))) == (events, frames)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (frame(t_us=5), "far from any event"),
        (frame(pixels=GREY[:100]), "346 x 100 px"),
        (frame(pixels=GREY.astype("f4"), encoding="32FC1"), "'32FC1' cannot be read"),
    ],
)
def test_frames_that_cannot_be_used_are_counted_and_explained(tmp_path, bad, cause):
    recording = open_bag(tmp_path, [*packets(EVENTS), bad])
    assert (frames_in(recording.items()), recording.report.stray_frames) == ([], 1)
    assert cause in recording.warnings()[-1]
    assert recording.start_us == EVENTS["t_us"][0]


def test_a_bag_without_events_says_which_types_are_read(tmp_path):
    with pytest.raises(GostopError, match="no messages of event_camera_msgs/msg/EventPacket"):
        open_bag(tmp_path, [frame()])


@pytest.mark.parametrize("name", ["bag", "bag.mcap", "copy.aedat4"])
def test_conversion_keeps_every_stream(tmp_path, name):
    def contents(recording):
        items = list(recording.items())
        frames = [(f.t_us, f.exposure_us, f.image.tobytes()) for f in frames_in(items)]
        imu = np.concatenate([item.samples for item in items if isinstance(item, ImuBatch)])
        span_us = recording.start_us, recording.end_us
        return span_us, events_in(items).tolist(), frames, imu["t_us"].tolist()

    source = tmp_path / "a.aedat4"
    write_recording(source, "a", (64, 48), render(Scene("handheld", 0, 0.2, (64, 48))))
    convert(open_recording(source), tmp_path / name)
    assert contents(open_recording(tmp_path / name)) == contents(open_recording(source))
    assert {path.name for path in tmp_path.iterdir()} == {name, source.name}


def test_rosbags_reads_a_converted_bag_and_its_calibration(tmp_path):
    (lens := tmp_path / "calib.txt").write_text("250 251 170 131 -0.3 0.1 0 0 0")
    recording = open_bag(tmp_path, [*packets(EVENTS), frame()], calibration=str(lens))
    convert(recording, tmp_path / "ours")
    assert open_recording(tmp_path / "ours").calibration == recording.calibration
    with AnyReader([tmp_path / "ours"]) as reader:
        last = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    assert last["/davis/events"].encoding == "libcaer_cmp"
    assert last["/davis/image_raw"].data.tobytes() == GREY.tobytes()
    assert last["/davis/camera_info"].k[4] == 251


@pytest.mark.slow
def test_a_flood_of_tiny_messages_becomes_a_packet_a_millisecond(tmp_path):
    events = wire.random_events(15_000, 100_000)
    tiny = [wire.packet(events[seq : seq + 1], "mono", seq) for seq in range(len(events))]
    flood = [(*packets(events[:1])[0][:3], data) for data in tiny]
    convert(open_bag(tmp_path, flood), tmp_path / "ours")
    with AnyReader([tmp_path / "ours"]) as reader:
        assert reader.message_count == 100
    assert same(events_in(open_recording(tmp_path / "ours").items()), events)


@pytest.mark.parametrize(
    ("name", "size", "counts", "sums"),
    [
        ("shake.aedat4", (240, 180), (2_014_520, 980_941, 34), None),
        ("traffic.aedat4", (346, 260), (78_830, 41_257, 59), None),
        ("bags/board_libcaer_cmp", (346, 260), (571_266, 211_043, 0), None),
        ("bags/ros1_evt3.bag", (640, 480), (343_474, 125_183, 0), None),
        ("bags/libcaer_rollover", (640, 480), (334_331, 181_908, 0), (111_651_612, 82_801_007)),
        ("bags/legacy_mono", (640, 480), (100, 50, 0), (34_450, 26_450)),
        ("ec_text", (240, 180), (30_000, 12_603, 0), None),
    ],
)
def test_real_recordings_have_their_known_contents(name, size, counts, sums):
    recording = open_recording(outside_data(name))
    items = list(recording.items())
    events = events_in(items)
    assert (recording.size, recording.report) == (size, ReadReport())
    assert (len(events), events["on"].sum(), len(frames_in(items))) == counts
    assert sums in (None, (events["x"].sum(), events["y"].sum()))
    assert recording.end_us - recording.start_us < 5_000_000
