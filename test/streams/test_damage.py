import itertools

import numpy as np
import pytest
from support import wire
from support.fake_davis import ManualClock
from support.recordings import events_in, frames_in, packets, same, write_bag

from gostop_ros.core.records import EventBatch, batch_of, start_of
from gostop_ros.driver.source import Playback
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.aedat import write_recording
from gostop_ros.streams.bags.types import IMAGE
from gostop_ros.streams.codecs.event_types import PACKET_TYPE
from gostop_ros.streams.conversion import convert
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.tracking.offline import track_recording

EVENTS = wire.random_events(20_000, 100_000)
PARTS = wire.in_periods(EVENTS, 1000)


def bag_of(tmp_path, data, others=()):
    messages = [("/cam/events", PACKET_TYPE, index, each) for index, each in enumerate(data)]
    return open_recording(write_bag(tmp_path / "bag", "mcap", [*messages, *others]))


def gaps_us(items):
    return [start_of(item) for item in items if isinstance(item, EventBatch) and item.after_gap]


@pytest.mark.parametrize("step_us", [-300, -5_000_000, 3000, 500_000_000])
@pytest.mark.parametrize("place", [0, 50, -1])
def test_a_lone_outlier_event_is_dropped_and_is_no_reset(tmp_path, step_us, place):
    parts = [part.copy() for part in PARTS]
    parts[40]["t_us"][place] += step_us
    recording = bag_of(tmp_path, [wire.packet(p, "libcaer", seq) for seq, p in enumerate(parts)])
    items = list(recording.items())
    parts[40] = np.delete(parts[40], place)
    assert same(events_in(items), np.concatenate(parts))
    assert (recording.report, gaps_us(items)) == (ReadReport(stray_events=1), [])


@pytest.mark.parametrize("step_us", [-(10**9), 10**9])
@pytest.mark.parametrize("place", [0, 40, 99])
def test_a_packet_from_another_time_is_dropped(tmp_path, step_us, place):
    parts = [part.copy() for part in PARTS]
    parts[place]["t_us"] += step_us
    recording = bag_of(tmp_path, [wire.packet(p, "mono", seq) for seq, p in enumerate(parts)])
    outlier = parts.pop(place)
    assert same(events_in(recording.items()), np.concatenate(parts))
    assert recording.report == ReadReport(stray_events=len(outlier))


def test_bad_and_lost_packets_are_counted_and_stay_gaps_when_converted_or_played(tmp_path):
    data = [wire.packet(part, "evt3", seq) for seq, part in enumerate(PARTS)]
    data[20] = wire.packet(PARTS[20], "evt3", 20, data=b"\0\x90")
    data[30] = b"no message at all"
    del data[50:70]
    recording = bag_of(tmp_path, data)
    items = list(recording.items())
    kept = [part for i, part in enumerate(PARTS) if i not in (20, 30, *range(50, 70))]
    assert same(events_in(items), np.concatenate(kept))
    assert (recording.report.bad_packets, recording.report.lost_packets) == (2, 20)
    assert gaps_us(items) == [PARTS[index]["t_us"][0] for index in (21, 31, 70)]

    convert(recording, tmp_path / "ours")
    assert gaps_us(open_recording(tmp_path / "ours").items()) == gaps_us(items)
    playback, played = Playback(recording, clock := ManualClock()), []
    for _ in range(90):
        played += playback.read()
        clock.now_us += 1000
    assert gaps_us(played)[-1] == gaps_us(items)[-1]
    assert max(np.diff([item.t_us for item in played])) >= 19_000


def test_a_clock_that_starts_again_is_shifted_to_follow_on_with_its_frames(tmp_path):
    events = wire.random_events(20_000, 500_000)
    times_us = [wire.START_US + t_us for t_us in range(20_000, 500_000, 40_000)] * 2
    picture = np.zeros((260, 346), np.uint8)
    frames = [("/cam/image_raw", IMAGE, 1, wire.image(picture, t_us)) for t_us in times_us]
    recording = bag_of(tmp_path, [message[3] for message in packets(events)] * 2, frames)
    items = list(recording.items())
    first, second = np.split(events_in(items), 2)
    (shift_us,) = set((second["t_us"] - first["t_us"]).tolist())
    assert [frame.t_us for frame in frames_in(items)][12:] == [t + shift_us for t in times_us[:12]]
    assert (recording.report, gaps_us(items)) == (ReadReport(clock_jumps=1), [second["t_us"][0]])


def test_no_track_is_carried_across_a_long_gap(tmp_path, clip):
    start_us, size, rows = wire.START_US, clip.scene.size, []
    events = clip.events.copy()
    events["t_us"] += start_us
    messages = packets(events, size=size)
    first = clip.frames[0]
    frame = ("/cam/image_raw", IMAGE, 1, wire.image(first.image, start_us + first.t_us))
    bag = write_bag(tmp_path / "bag", "mcap", [frame, *messages[:300], *messages[400:]])
    track_recording(open_recording(bag), TrackingSettings(device="cpu"), rows.append)
    rows = np.concatenate(rows)
    before = set(rows["id"][rows["t_us"] < start_us + 300_000].tolist())
    assert before
    assert before.isdisjoint(rows["id"][rows["t_us"] > start_us + 400_000].tolist())


def test_a_damaged_aedat4_file(tmp_path):
    events = wire.random_events(200_000, 1_000_000)
    write_recording(
        path := tmp_path / "a.aedat4", "a", wire.SIZE, map(batch_of, np.split(events, 100))
    )
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    found = events_in((recording := open_recording(path)).items())
    assert same(found, events[: len(found)])
    assert (len(found) >= 90_000, recording.report) == (True, ReadReport(cut_short=True))

    at = whole.index(b"\x04\x22\x4d\x18", len(whole) // 2)  # the start of an LZ4 frame
    path.write_bytes(whole[:at] + b"oops" + whole[at + 4 :])
    items = list((recording := open_recording(path)).items())
    assert (recording.report.bad_packets, len(gaps_us(items))) == (1, 1)
    assert same(events_in(items)[-50_000:], events[-50_000:])


def test_time_passes_between_frames_where_there_are_no_events(tmp_path):
    events = wire.random_events(10, 1000)
    picture = np.zeros((260, 346), np.uint8)
    times_us = range(wire.START_US + 40_000, wire.START_US + 1_000_000, 40_000)
    frames = [("/cam/image_raw", IMAGE, 1, wire.image(picture, t_us)) for t_us in times_us]
    items = list(bag_of(tmp_path, [wire.packet(events, "mono", 0)], frames).items())
    assert len(frames_in(items)) == len(times_us)
    assert all(type(a) is not type(b) for a, b in itertools.pairwise(items))


def test_outliers_in_a_row_and_a_reset_within_one_block_of_a_file(tmp_path):
    events = np.concatenate([wire.random_events(10_000, 900_000)] * 2)
    events["t_us"][700:705] += 10**9
    np.save(tmp_path / "a.npy", events)
    recording = open_recording(tmp_path / "a.npy")
    assert (
        events_in(recording.items())["x"].tolist()
        == np.delete(events, range(700, 705))["x"].tolist()
    )
    assert recording.report == ReadReport(stray_events=5, clock_jumps=1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["bag", "npy"])
def test_a_run_of_random_times_costs_only_itself(tmp_path, kind, seed):
    damaged = EVENTS.copy()
    damaged["t_us"][7990:8110] += np.random.default_rng(seed).integers(-(10**8), 10**8, 120)
    if kind == "bag":
        parts = enumerate(np.split(damaged, 100))
        recording = bag_of(tmp_path, [wire.packet(p, "libcaer", seq) for seq, p in parts])
    else:
        np.save(tmp_path / "a.npy", damaged)
        recording = open_recording(tmp_path / "a.npy")
    items = list(recording.items())
    assert np.array_equal(events_in(items), np.delete(EVENTS, range(7990, 8110)))
    assert recording.report == ReadReport(stray_events=120)
    assert gaps_us(items) == [EVENTS["t_us"][8110]]
