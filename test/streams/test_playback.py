import contextlib
import itertools

import numpy as np
import pytest
from support import wire
from support.fake_davis import ManualClock
from support.recordings import events_in, packets, same, write_bag

from gostop_ros.driver.host_clock import Stamper
from gostop_ros.driver.source import Playback, SourceEndedError
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.packets import in_packets
from gostop_ros.streams.playback import Pace, Player

EVENTS = wire.random_events(20_000, 100_000)
PARTS = wire.in_periods(EVENTS, 1000)
LOST = {20, 22, *range(50, 70)}
KEPT = np.concatenate([part for index, part in enumerate(PARTS) if index not in LOST])
GAPS_US = [
    (PARTS[before]["t_us"][-1], PARTS[after]["t_us"][0])
    for before, after in ((19, 21), (21, 23), (49, 70))
]


@pytest.fixture
def recording_with_gaps(tmp_path):
    messages = [message for index, message in enumerate(packets(EVENTS)) if index not in LOST]
    return open_recording(write_bag(tmp_path / "bag", "mcap", messages))


def assert_same_events_and_gaps(sent):
    assert same(events_in([packet.batch for packet in sent]), KEPT)
    pairs = list(itertools.pairwise(sent))
    assert [(a.batch.t_us, b.start_us) for a, b in pairs if b.seq != a.seq + 1] == GAPS_US
    assert all(a.batch.t_us == b.start_us for a, b in pairs if b.seq == a.seq + 1)


@pytest.mark.parametrize("period_us", [300, 1000, 40_000])
def test_a_replays_packets_keep_every_event_and_every_gap(recording_with_gaps, period_us):
    sent = list(in_packets(recording_with_gaps, period_us))
    assert_same_events_and_gaps(sent)
    assert sent[-1].batch.t_us == recording_with_gaps.end_us


@pytest.mark.parametrize("period_us", [300, 1000, 40_000])
def test_the_drivers_packets_keep_every_event_and_every_gap(recording_with_gaps, period_us):
    player = Player(recording_with_gaps)
    stamper = Stamper()
    now_us = recording_with_gaps.start_us
    sent = []
    while not player.ended:
        sent += stamper.stamp(player.read_until(now_us), now_us)
        now_us += period_us
    assert_same_events_and_gaps(sent)


def test_the_driver_does_not_wait_out_a_leap_of_the_clock(tmp_path):
    later = wire.random_events(20_000, 100_000, start_us=wire.START_US + 3_600_000_000)
    events = np.concatenate([EVENTS, later], dtype=EVENTS.dtype)
    clock = ManualClock()
    playback = Playback(open_recording(write_bag(tmp_path / "bag", "mcap", packets(events))), clock)
    batches = []
    with contextlib.suppress(SourceEndedError):
        for _ in range(250):
            batches += playback.read()
            clock.now_us += 1000
    assert same(events_in(batches), events)


def test_a_pace_maps_both_ways():
    pace = Pace(recording_us=wire.START_US, clock_us=5000, rate=4)
    assert pace.reached_us(6000) == wire.START_US + 4000
    assert pace.due_at_us(wire.START_US + 4000) == 6000
