"""A little damage costs only what it touches, in every container."""

import mcap.reader
import numpy as np
import pytest
from support import wire
from support.recordings import events_in, frames_in, packets, same, write_bag

from gostop_ros.core.records import EventBatch, Frame, batch_of
from gostop_ros.core.signatures import ZSTD_MAGIC
from gostop_ros.streams.aedat import write_recording
from gostop_ros.streams.aedat.container import read_header
from gostop_ros.streams.bags.types import IMAGE
from gostop_ros.streams.bags.writer import BagWriter
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES
from gostop_ros.streams.inputs import open_recording

SIZE = (64, 48)
EVENTS = wire.random_events(200_000, 400_000, SIZE)
PICTURE = np.random.default_rng(0).integers(0, 255, SIZE[::-1], np.uint8)
FRAMES_US = range(wire.START_US, wire.START_US + 400_000, 10_000)


def messages(ros1=False):
    frames = [("/cam/image_raw", IMAGE, t, wire.image(PICTURE, t, ros1=ros1)) for t in FRAMES_US]
    return sorted([*frames, *packets(EVENTS, size=SIZE, ros1=ros1)], key=lambda message: message[2])


def write_own_bag(folder, compressed=False):
    with BagWriter(folder, compressed) as bag:
        for topic, kind, t_us, data in messages():
            bag.write(topic, kind, 1000 * t_us, data)
    return folder / f"{folder.name}.mcap"


def write_aedat(path):
    batches = map(batch_of, wire.in_periods(EVENTS, 5000))
    items = [*batches, *(Frame(PICTURE, t_us) for t_us in FRAMES_US)]
    write_recording(path, "a", SIZE, sorted(items, key=lambda item: item.t_us))
    return path


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


def read(path):
    recording = open_recording(path)
    items = list(recording.items())
    return events_in(items), frames_in(items), recording.report


def chunks_of(path):
    with path.open("rb") as file:
        return mcap.reader.make_reader(file).get_summary().chunk_indexes


@pytest.mark.parametrize("position", [0, 100, 1500, 4500])
@pytest.mark.parametrize("writer", ["own", "own, killed", "mcap", "ros1"])
def test_zeros_in_the_first_chunk_do_not_lose_its_topics(tmp_path, writer, position):
    if writer.startswith("own"):
        path = write_own_bag(tmp_path / "bag")
    else:
        path = write_bag(tmp_path / "bag", writer, messages(writer == "ros1"))
    if writer == "own, killed":
        path.write_bytes(path.read_bytes()[: chunks_of(path)[-1].chunk_start_offset])
    if writer in ("own, killed", "ros1"):  # whose magic number is only at the start
        position += 4100 if writer == "ros1" else 8
    overwrite(path, position, bytes(512))
    events, frames, _ = read(path)
    assert len(events) > 0.8 * len(EVENTS)
    assert len(frames) > 0.8 * len(FRAMES_US)


@pytest.mark.parametrize("length", [0, 77, 100_001, 2**31 - 1])
@pytest.mark.parametrize("kind", ["aedat4", "mcap", "compressed mcap", "ros1", "ros1-lz4"])
def test_one_bad_length_loses_nothing_and_is_no_cut(tmp_path, kind, length):
    if kind == "aedat4":
        path = write_aedat(tmp_path / "a.aedat4")
        position = read_header(path).data_start + 4
    elif kind.endswith("mcap"):
        path = write_own_bag(tmp_path / "bag", compressed=kind != "mcap")
        position = chunks_of(path)[1].chunk_start_offset + 1
    else:
        path = write_bag(tmp_path / "bag", kind, messages(ros1=True))
        position = path.read_bytes().index(b"size=") + 9
    overwrite(path, position, length.to_bytes(4, "little"))
    events, frames, report = read(path)
    assert np.array_equal(events, EVENTS)
    assert (len(frames), report.cut_short) == (len(FRAMES_US), False)


@pytest.mark.parametrize("kind", ["aedat4", "mcap", "compressed mcap"])
def test_what_gostop_writes_has_checksums_that_catch_one_wrong_bit(tmp_path, kind):
    if kind == "aedat4":
        path = write_aedat(tmp_path / "a.aedat4")
    else:
        path = write_own_bag(tmp_path / "bag", compressed=kind != "mcap")
        with path.open("rb") as file:
            reader = mcap.reader.make_reader(file, validate_crcs=True)
            assert len(list(reader.iter_messages())) == len(messages())
    data = path.read_bytes()
    overwrite(path, len(data) // 2, bytes([data[len(data) // 2] ^ 1]))
    events, _, report = read(path)
    assert (report.bad_packets, report.cut_short) == (1, False)
    assert len(events) > 0.9 * len(EVENTS)
    kept = np.isin(EVENTS["t_us"], events["t_us"])
    assert np.array_equal(events, EVENTS[kept])


@pytest.mark.parametrize("page_type", [5, 13])  # interior, and leaf
def test_a_wrong_sqlite_page_costs_only_its_rows(tmp_path, page_type):
    events = wire.random_events(100_000, 1_500_000)
    path = write_bag(tmp_path / "bag", "sqlite3", packets(events[:95_000]))
    data = path.read_bytes()
    pages = [start for start in range(4096, len(data), 4096) if data[start] == page_type]
    overwrite(path, pages[len(pages) // 2], bytes(4096))
    found, _, report = read(path)
    assert len(found) > 94_000
    assert same(found[-100:], events[94_900:95_000])
    assert "page of the database is damaged" in report.first_fault
    assert (report.cut_short, report.stray_events) == (False, 0)


def test_damage_is_a_gap_among_arrays_which_have_no_sequence_numbers(tmp_path):
    kind = ARRAY_TYPES[0]
    parts = wire.in_periods(wire.random_events(2000, 100_000), 5000)
    arrays = [("/dvs/events", kind, 1, wire.array(part, kind, ros1=True)) for part in parts]
    path = write_bag(tmp_path / "bag", "ros1", arrays)
    overwrite(path, path.read_bytes().index(arrays[9][3]) - 20, bytes(20))
    batches = [item for item in open_recording(path).items() if isinstance(item, EventBatch)]
    assert [b.events["t_us"][0] for b in batches if b.after_gap] == [parts[10]["t_us"][0]]


def test_a_compressed_chunk_with_no_checksum_gives_what_is_before_its_damage(tmp_path):
    path = write_bag(tmp_path / "bag", "mcap-storage", messages())
    data = path.read_bytes()
    position = data.index(ZSTD_MAGIC) + 4
    position += 5 if data[position] & 0x20 else 6  # the frame's header, with or without a window
    while position < 300_000:  # from block to block, to the middle of the first chunk
        position += 3 + (int.from_bytes(data[position : position + 3], "little") >> 3)
    overwrite(path, position, b"\xff" * 3)
    events, _, report = read(path)
    assert np.array_equal(events[:40_000], EVENTS[:40_000])
    assert np.array_equal(events[-40_000:], EVENTS[-40_000:])
    assert (report.bad_packets, report.cut_short) == (1, False)
