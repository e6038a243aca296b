import numpy as np
import pytest
from support.clips import Run

from gostop_ros.live.load_shedding import LoadShedder, Stage
from gostop_ros.tracking.tracks import TRACK, Loss, State


class Loaded:
    """Twelve tracks, of which a user chose the youngest `chosen`, shed on a fake clock."""

    def __init__(self, clip, chosen=2, kept=0):
        self.kept = kept
        self.run = Run(clip, max_tracks=12).to(100_000)
        self.engine = self.run.engine
        self.shedder = LoadShedder(1000)
        self.now_us = 0
        for x, y in clip.truth.xy[:chosen, 0].tolist():  # each displaces a detected track
            self.engine.add_point(x, y, clip.truth.start_us)
        self.run.to(101_000)  # they start at the next tick
        self.engine.report()  # so that a later report has only the tracks that were shed
        assert self.engine.living_tracks()["chosen"].sum() == chosen

    def make_a_few_coast(self):
        """After a short gap, each track coasts until its next stop. Return the last ones' ids."""
        self.run.now_us += 1000
        self.engine.skip(self.run.now_us)
        while True:
            tracks = self.run.to(self.run.now_us + 1000).engine.living_tracks()
            coasting = tracks["id"][(tracks["state"] == State.COASTING) & ~tracks["chosen"]]
            if len(coasting) < 5:
                return coasting.tolist()

    def periods(self, *backlogs_ms, busy_ms=100, unsent_ms=0):
        for ms in backlogs_ms:
            self.shedder.observe(1000 * ms, self.now_us, self.now_us, self.now_us)
            self.now_us += 100_000
            tracked_us = self.now_us - 1000 * (ms + unsent_ms)
            began_us = self.now_us - 1000 * busy_ms
            if self.shedder.observe(1000 * ms, tracked_us, began_us, self.now_us):
                self.shedder.adjust(self.engine, 12, self.kept)
        return self.shedder.stage, self.shedder.tick_us, len(self.engine.living_tracks())


def test_the_tick_goes_first_then_coasting_then_young_tracks_and_all_comes_back(clip, caplog):
    loaded = Loaded(clip)
    coasting = loaded.make_a_few_coast()
    youngest_first = [track_id for track_id in range(9, -1, -1) if track_id not in coasting]
    assert min(coasting) < 5  # or its age alone would have it shed
    assert loaded.periods(0, 30, 35) == (Stage.STRETCHED, 4000, 12)
    assert loaded.periods(40) == (Stage.SHEDDING, 4000, 7)
    report = loaded.engine.report()
    shed = report["id"][report["loss"] == Loss.EVICTED]
    assert sorted(shed) == sorted((coasting + youngest_first)[:5])
    loaded.run.to(400_000)
    assert len(loaded.engine.living_tracks()) == 7
    loaded.periods(*[0] * 35, busy_ms=90)  # with little time to spare, it tries only one step
    assert loaded.shedder.track_limit == 9
    assert loaded.periods(*[0] * 40, busy_ms=30)[:2] == (Stage.KEEPING_UP, 1000)
    loaded.run.to(600_000)
    assert len(loaded.engine.living_tracks()) > 9
    assert caplog.messages[-3:] == [
        "overloaded, 30 ms behind: stretching the tick",
        "overloaded, 40 ms behind: shedding tracks",
        "the overload is over: the tick and max_tracks are as set",
    ]


@pytest.mark.parametrize(("kept", "left"), [(0, 4), (8, 8)])
def test_it_leaves_the_tracks_that_objects_need(clip, kept, left):
    assert Loaded(clip, kept=kept).periods(*[200] * 8) == (Stage.SHEDDING, 4000, left)


@pytest.mark.parametrize(("events_share", "track_share"), [(0.2, 0.09), (0.7, 0.04)])
def test_past_its_capacity_it_settles(clip, events_share, track_share):
    loaded = Loaded(clip)
    backlog_ms = 0
    limits = []
    for _ in range(3000):  # five minutes
        tracks = min(loaded.shedder.track_limit, 12)
        loaded.engine.living_tracks = lambda n=tracks: np.zeros(n, TRACK)
        work_ms = 100 * (events_share + track_share * tracks)
        busy_ms = min(backlog_ms + work_ms, 100)
        backlog_ms += work_ms - busy_ms
        loaded.periods(backlog_ms, busy_ms=busy_ms)
        limits.append(tracks)
    sheddings = np.diff(limits) < 0
    assert sheddings[:100].any()
    assert np.count_nonzero(sheddings[1200:]) <= 2
    assert np.mean(limits) > 0.6 * (1 - events_share) / track_share


def test_a_stall_that_is_being_caught_up_costs_no_track(clip):
    assert Loaded(clip).periods(0, 400, 300, 200, 100, 0)[2] == 12


def test_a_backlog_that_grows_only_as_missed_packets_are_sent_again_costs_no_track(clip):
    loaded = Loaded(clip)
    for backlog_ms, unsent_ms in [(0, 0), (110, 290), (200, 150), (300, 0), (200, 0)]:
        assert loaded.periods(backlog_ms, unsent_ms=unsent_ms)[2] == 12


def test_a_backlog_that_grows_fast_or_is_dropped_lowers_the_tracks_at_once(clip):
    assert Loaded(clip).periods(60, 150) == (Stage.SHEDDING, 4000, 7)
    dropped = Loaded(clip)
    assert dropped.shedder.observe(800_000, 0, 0, 1000)
    dropped.shedder.adjust(dropped.engine, 12)
    assert (dropped.shedder.track_limit, dropped.shedder.tick_us) == (7, 4000)


def test_chosen_tracks_go_last_and_only_if_the_backlog_would_end_them_all(clip):
    loaded = Loaded(clip, chosen=8)
    assert loaded.periods(40, 80, 120, 160, 200, 240)[2] == 8
    assert loaded.engine.living_tracks()["chosen"].all()
    assert loaded.periods(300, 400, 490)[2] == 4


@pytest.mark.parametrize("packet_us", [700, 5000])
def test_tick_changes_are_inputs_in_event_time_and_no_step_sees_past_its_stamp(clip, packet_us):
    def rows(packet_us):
        run = Run.seeded(clip)
        for end_us, tick_us in ((203_500, 4000), (402_500, 400), (600_000, 1000)):
            for t_us in [*range(run.now_us + packet_us, end_us, packet_us), end_us]:
                run.to(t_us)
            run.engine.set_tick(tick_us)
        return run.rows

    whole = rows(1_000_000)
    assert rows(packet_us).tolist() == whole.tolist()
    t_us = whole["t_us"]
    assert set(t_us[(t_us > 204_000) & (t_us <= 404_000)] % 4000) == {0}
    assert np.any(t_us[t_us > 404_000] % 1000)
