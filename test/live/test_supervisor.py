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


class Sender:
    """Sends a clip in 1 ms packets, and keeps what is published."""

    def __init__(self, clip, cost=FAST):
        settings = TrackerNodeSettings(max_tracks=12)
        self.clip, self.reports = clip, []
        self.supervisor = LiveSupervisor(
            LiveSetup(settings, make_components(settings), cost),
            lambda *report: self.reports.append(report),
        )

    def send(self, start_ms, end_ms, first_seq=None):
        accepted = []
        for ms in range(start_ms, end_ms):
            for frame in self.clip.frames:
                if frame.t_us // 1000 == ms:
                    self.supervisor.add_frame(frame)
            seq = ms if first_seq is None else first_seq + ms - start_ms
            packet = Packet(seq, 1000 * ms, self.clip.between(1000 * ms, 1000 * ms + 1000))
            accepted.append(self.supervisor.add_packet(self.clip.scene.size, packet))
        return accepted

    def tracking_ids(self):
        tracks = self.reports[-1][2]
        return set(tracks["id"][tracks["state"] == State.TRACKING].tolist())

    def losses(self):
        return [loss for _, _, tracks in self.reports for loss in tracks["loss"].tolist() if loss]

    def epochs(self):
        return len({epoch for epoch, _, _ in self.reports})


@pytest.fixture
def sender(clip):
    sender = Sender(clip)
    sender.send(0, 200)
    assert len(sender.tracking_ids()) == 12
    return sender


@pytest.mark.parametrize("packet_us", [700, 3000, 12_000])
def test_reports_come_on_an_even_grid_however_the_packets_are_cut(sender, clip, packet_us):
    for seq, t_us in enumerate(range(200_000, 284_000, packet_us), 200):
        packet = Packet(seq, t_us, clip.between(t_us, t_us + packet_us))
        sender.supervisor.add_packet(clip.scene.size, packet)
    assert [t_us for _, t_us, _ in sender.reports] == list(range(5000, 284_000, 5000))


def test_tracks_coast_over_a_short_gap(sender):
    before = sender.tracking_ids()
    sender.send(204, 205)
    assert (sender.reports[-1][2]["state"] == State.COASTING).any()
    sender.send(205, 260)
    assert (sender.tracking_ids(), sender.supervisor.totals.lost_packets) == (before, 4)


def test_short_gaps_end_the_tracks_if_they_come_often(sender):
    sender.send(206, 414)
    sender.send(420, 440)
    assert Loss.EVENTS_MISSED not in sender.losses()
    sender.send(446, 450)
    assert Loss.EVENTS_MISSED in sender.losses()


def test_a_long_gap_ends_the_tracks(sender):
    before = sender.tracking_ids()
    sender.send(260, 500)
    assert sender.losses()[:12] == [Loss.EVENTS_MISSED] * 12
    assert sender.tracking_ids()
    assert sender.tracking_ids().isdisjoint(before)


def test_repeated_packets_are_ignored(sender):
    assert sender.send(190, 201) == [False] * 10 + [True]
    assert (sender.epochs(), sender.losses()) == (1, [])


def test_a_restarted_stream_is_a_new_epoch(sender):
    sender.send(200, 210, first_seq=0)
    assert (sender.epochs(), sender.losses()) == (2, [Loss.RESET] * 12)


@pytest.mark.parametrize("t_us", [-5_000_000, 5_000_000])
def test_a_clock_jump_is_a_new_epoch(sender, clip, t_us):
    sender.supervisor.add_packet(
        clip.scene.size, Packet(200, t_us, EventBatch(clip.events[:0], t_us + 5000))
    )
    assert (sender.epochs(), sender.losses()) == (2, [Loss.RESET] * 12)


def test_frames_are_taken_again_after_the_clock_jumps_back(sender, clip):
    sender.supervisor.add_packet(
        clip.scene.size, Packet(200, 5_000_000, EventBatch(clip.events[:0], 5_001_000))
    )
    sender.send(0, 70)
    assert len(sender.tracking_ids()) == 12


def test_frames_of_a_clock_that_stepped_back_seed_nothing(sender, clip):
    for ms in range(50, 250):
        batch = EventBatch(clip.events[:0], 1000 * ms + 1000)
        sender.supervisor.add_packet(clip.scene.size, Packet(ms - 50, 1000 * ms, batch))
    assert (sender.epochs(), len(sender.reports[-1][2])) == (2, 0)


def test_silence_freezes_the_stamp_and_then_ends_the_tracks(sender):
    before = sender.tracking_ids()
    sender.supervisor.note_silence(60_000)
    assert (sender.reports[-1][1], sender.tracking_ids()) == (200_000, set())
    sender.send(200, 210)
    assert sender.tracking_ids() == before
    sender.supervisor.note_silence(1_000_000)
    assert sender.losses() == [Loss.EVENTS_MISSED] * 12


@pytest.mark.parametrize("step_us", [-3_000_000, -2000, 300_000, 3_000_000])
@pytest.mark.parametrize("place", [0, 5, -1])
def test_a_lone_outlier_event_is_counted_and_is_no_reset(sender, clip, step_us, place):
    before, events = sender.tracking_ids(), clip.between(200_000, 201_000).events.copy()
    events["t_us"][place] += step_us
    first_us, last_us = events["t_us"][[0, -1]].tolist()
    sender.supervisor.add_packet(
        clip.scene.size, Packet(200, first_us, EventBatch(events, last_us))
    )
    assert all(sender.send(201, 230))
    assert (sender.epochs(), sender.tracking_ids(), sender.supervisor.totals.refused_events) == (
        1,
        before,
        1,
    )


def test_an_outlier_packet_is_skipped_but_a_clock_that_stays_back_is_a_new_epoch(sender):
    assert sender.send(20, 21, first_seq=200) + sender.send(201, 203) == [False, True, True]
    assert sender.epochs() == 1
    assert sender.send(22, 25, first_seq=203) == [False, True, True]
    assert sender.epochs() == 2


def test_a_short_bag_that_loops_is_a_new_epoch(sender):
    assert all(sender.send(0, 100))
    assert (sender.epochs(), len(sender.tracking_ids())) == (2, 12)


@pytest.mark.parametrize(
    ("t_us", "cause"), [(3_200_000, "3 s ahead of"), (-2_800_000, "3 s behind")]
)
def test_frames_on_another_clock_are_refused(sender, clip, t_us, cause):
    frame = Frame(clip.frames[0].image, t_us)
    for ms in (200, 201):
        sender.supervisor.add_frame(frame)
        sender.send(ms, ms + 1)
    with pytest.raises(GostopError, match=cause):
        sender.supervisor.add_frame(frame)


def test_frames_that_piled_up_while_the_tracker_stalled_are_not_called_mistimed(sender, clip):
    before = sender.tracking_ids()
    for t_us in range(1_300_000, 2_000_000, 40_000):
        sender.supervisor.add_frame(Frame(clip.frames[0].image, t_us))
    sender.send(200, 300)
    assert (sender.tracking_ids(), sender.supervisor.totals.late_frames) == (before, 0)
