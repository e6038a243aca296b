"""Tracks that start in the past catch up over many ticks, and the others do not wait for them."""

import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.tracking.budget import Budget, StepCost
from gostop_ros.tracking.tracks import Loss, State, positions

CHOSEN_US = 162_500  # a frame's stamp
ADDED_US = 1_960_000


@pytest.fixture(scope="module")
def long_clip():
    return Clip.of("handheld", 1, 2.2, (160, 120), tracks=8)


def add_past_points(run, chosen_us, count=None):
    xy = run.clip.true_xy(chosen_us)
    xy = xy[np.arange(count or len(xy)) % len(xy)]
    return [run.engine.add_point_now(x, y, chosen_us) for x, y in xy.tolist()]


@pytest.mark.slow
@pytest.mark.parametrize("count", [32, 100])
def test_many_old_points_neither_starve_the_running_tracks_nor_come_in_a_burst(long_clip, count):
    budget = Budget(StepCost(call_us=20, track_us=30))
    run = Run.seeded(long_clip, budget=budget, max_tracks=8 + count).to(ADDED_US)
    ids = add_past_points(run, CHOSEN_US, count)
    steps = []
    for t_us in range(ADDED_US + 1000, ADDED_US + 200_000, 1000):
        stops_before = run.engine.counters.stops
        tracks = run.to(t_us).engine.report()
        steps.append(run.engine.counters.stops - stops_before)
        running = tracks[~np.isin(tracks["id"], ids) & (tracks["state"] == State.TRACKING)]
        errors_px = np.hypot(*(positions(running) - long_clip.true_xy(t_us)[running["id"]]).T)
        assert len(running) >= 6
        assert errors_px.max() < 3
        assert tracks["state"][np.isin(tracks["id"], ids)].tolist() == [State.COASTING] * count
    assert budget.deferred == 0
    assert max(steps) <= 3 * count


def test_a_track_that_is_behind_is_coasting_and_can_be_removed(clip):
    run = Run(clip, detect=False).to(600_000)
    ids = add_past_points(run, CHOSEN_US)
    tracks = run.to(605_000).engine.report()
    assert tracks["state"].tolist() == [State.COASTING] * len(ids)
    errors_px = np.hypot(*(positions(tracks) - clip.true_xy(605_000)).T)
    assert (errors_px < 2.45 * tracks["sigma_px"]).all()
    assert len(run.engine.groups()) == len(run.engine.trails()) == len(ids)

    assert run.engine.remove(ids[0])
    tracks = run.to(790_000).engine.report()
    assert tracks["id"][tracks["loss"] == Loss.REMOVED].tolist() == ids[:1]
    assert tracks["id"][tracks["state"] == State.TRACKING].tolist() == ids[1:]


@pytest.mark.parametrize("chosen_us", [CHOSEN_US, 175_000], ids=["in a frame", "between frames"])
@pytest.mark.parametrize(("gap_us", "loss"), [(3000, Loss.NOT_LOST), (30_000, Loss.EVENTS_MISSED)])
def test_tracks_that_are_behind_cross_a_short_gap_but_not_a_long_one(clip, chosen_us, gap_us, loss):
    run = Run(clip, detect=False).to(400_000)
    ids = add_past_points(run, chosen_us)
    run.to(420_300).engine.skip(420_300 + gap_us)
    run.now_us += gap_us
    tracks = run.to(790_000).engine.report()
    assert tracks["loss"].tolist() == [loss] * len(ids)
    if not loss:
        errors_px = np.hypot(*(positions(tracks) - clip.true_xy(790_000)[tracks["id"]]).T)
        assert np.median(errors_px) < 1.5


def test_tracks_that_are_behind_at_the_end_get_their_last_rows(clip):
    run = Run(clip, detect=False).to(600_500)
    ids = add_past_points(run, CHOSEN_US)
    run.engine.finish(602_300)
    assert sorted(run.rows["id"][run.rows["t_us"] == 602_300]) == ids
