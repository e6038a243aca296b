import numpy as np
import pytest

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EventBatch, Frame
from gostop_ros.live.presets import LiveSetup
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.settings import TrackerNodeSettings
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.budget import StepCost
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.tracks import Loss, State

FAST = StepCost(call_us=5, track_us=10)


class Wire:
    """Sends a clip in 1 ms packets, and keeps what is published."""

    def __init__(self, clip, cost=FAST):
        settings = TrackerNodeSettings(max_tracks=12)
        self.clip, self.heard = clip, []
        self.live = LiveSupervisor(
            LiveSetup(settings, make_components(settings), cost),
            lambda *report: self.heard.append(report),
        )

    def send(self, start_ms, end_ms, first_seq=None):
        accepted = []
        for ms in range(start_ms, end_ms):
            for frame in self.clip.frames:
                if frame.t_us // 1000 == ms:
                    self.live.add_frame(frame)
            seq = ms if first_seq is None else first_seq + ms - start_ms
            packet = Packet(seq, 1000 * ms, self.clip.between(1000 * ms, 1000 * ms + 1000))
            accepted.append(self.live.add_packet(self.clip.scene.size, packet))
        return accepted

    def tracking_ids(self):
        tracks = self.heard[-1][2]
        return set(tracks["id"][tracks["state"] == State.TRACKING].tolist())

    def losses(self):
        return [loss for _, _, tracks in self.heard for loss in tracks["loss"].tolist() if loss]

    def epochs(self):
        return len({epoch for epoch, _, _ in self.heard})


@pytest.fixture
def wire(clip):
    wire = Wire(clip)
    wire.send(0, 200)
    assert len(wire.tracking_ids()) == 12
    return wire


def test_reports_come_at_the_publish_rate(wire):
    assert set(np.diff([stamp_us for _, stamp_us, _ in wire.heard[1:]]).tolist()) == {5000}


def test_tracks_coast_over_a_short_gap(wire):
    before = wire.tracking_ids()
    wire.send(204, 205)
    assert (wire.heard[-1][2]["state"] == State.COASTING).any()
    wire.send(205, 260)
    assert (wire.tracking_ids(), wire.live.totals.lost_packets) == (before, 4)


def test_short_gaps_end_the_tracks_if_they_come_often(wire):
    wire.send(206, 414)
    wire.send(420, 440)
    assert Loss.EVENTS_MISSED not in wire.losses()
    wire.send(446, 450)
    assert Loss.EVENTS_MISSED in wire.losses()


def test_a_long_gap_ends_the_tracks(wire):
    before = wire.tracking_ids()
    wire.send(260, 500)
    assert wire.losses()[:12] == [Loss.EVENTS_MISSED] * 12
    assert wire.tracking_ids()
    assert wire.tracking_ids().isdisjoint(before)


def test_repeated_packets_are_ignored(wire):
    assert wire.send(190, 201) == [False] * 10 + [True]
    assert (wire.epochs(), wire.losses()) == (1, [])


def test_a_restarted_stream_is_a_new_epoch(wire):
    wire.send(200, 210, first_seq=0)
    assert (wire.epochs(), wire.losses()) == (2, [Loss.RESET] * 12)


@pytest.mark.parametrize("t_us", [-5_000_000, 5_000_000])
def test_a_clock_jump_is_a_new_epoch(wire, clip, t_us):
    wire.live.add_packet(
        clip.scene.size, Packet(200, t_us, EventBatch(clip.events[:0], t_us + 1000))
    )
    assert (wire.epochs(), wire.losses()) == (2, [Loss.RESET] * 12)


def test_frames_are_taken_again_after_the_clock_jumps_back(wire, clip):
    wire.live.add_packet(
        clip.scene.size, Packet(200, 5_000_000, EventBatch(clip.events[:0], 5_001_000))
    )
    wire.send(0, 70)
    assert len(wire.tracking_ids()) == 12


def test_frames_of_a_clock_that_stepped_back_seed_nothing(wire, clip):
    for ms in range(50, 250):
        batch = EventBatch(clip.events[:0], 1000 * ms + 1000)
        wire.live.add_packet(clip.scene.size, Packet(ms - 50, 1000 * ms, batch))
    assert (wire.epochs(), len(wire.heard[-1][2])) == (2, 0)


def test_silence_freezes_the_stamp_and_then_ends_the_tracks(wire):
    before = wire.tracking_ids()
    wire.live.note_silence(60_000)
    assert (wire.heard[-1][1], wire.tracking_ids()) == (200_000, set())
    wire.send(200, 210)
    assert wire.tracking_ids() == before
    wire.live.note_silence(1_000_000)
    assert wire.losses() == [Loss.EVENTS_MISSED] * 12


@pytest.mark.parametrize("step_us", [-3_000_000, -2000, 300_000, 3_000_000])
@pytest.mark.parametrize("place", [0, 5, -1])
def test_a_lone_stray_event_is_counted_and_is_no_reset(wire, clip, step_us, place):
    before, events = wire.tracking_ids(), clip.between(200_000, 201_000).events.copy()
    events["t_us"][place] += step_us
    first_us, last_us = events["t_us"][[0, -1]].tolist()
    wire.live.add_packet(clip.scene.size, Packet(200, first_us, EventBatch(events, last_us)))
    assert all(wire.send(201, 230))
    assert (wire.epochs(), wire.tracking_ids(), wire.live.totals.refused_events) == (1, before, 1)


def test_a_stray_packet_is_skipped_but_a_clock_that_stays_back_is_a_new_epoch(wire):
    assert wire.send(20, 21, first_seq=200) + wire.send(201, 203) == [False, True, True]
    assert wire.epochs() == 1
    assert wire.send(20, 23, first_seq=203) == [False, True, True]
    assert wire.epochs() == 2


def test_a_short_bag_that_loops_is_a_new_epoch(wire):
    assert all(wire.send(0, 100))
    assert (wire.epochs(), len(wire.tracking_ids())) == (2, 12)


@pytest.mark.parametrize(
    ("t_us", "cause"), [(3_200_000, "3 s ahead of"), (-2_800_000, "3 s behind")]
)
def test_frames_on_another_clock_are_refused(wire, clip, t_us, cause):
    with pytest.raises(GostopError, match=cause):
        wire.live.add_frame(Frame(clip.frames[0].image, t_us))
