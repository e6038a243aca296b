import dataclasses

import cv2
import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.tracks import Loss, State, positions


def seeds_of(run):
    return run.rows[np.unique(run.rows["id"], return_index=True)[1]]


def test_detection_fills_max_tracks_spread_over_the_image(clip):
    xy = positions(seeds_of(Run(clip, max_tracks=16).to(70_000)))
    distances = np.linalg.norm(xy[:, None] - xy, axis=2)
    assert len(xy) == 16
    assert distances[distances > 0].min() > 10
    assert np.histogram2d(*xy.T, bins=2, range=[(0, 200), (0, 150)])[0].min() >= 2


@pytest.mark.parametrize(("frames", "replaced"), [("all", True), ("first", False)])
def test_tracks_that_leave_are_replaced_under_new_ids(frames, replaced):
    run = Run(Clip.of("pan", 3, 1.2), max_tracks=20, frames=frames).finished()
    tracks = run.engine.report()
    assert Loss.LEFT_IMAGE in tracks["loss"]
    assert len(set(tracks["id"])) == len(tracks)
    assert (len(run.engine.living_tracks()) >= 19) == replaced
    assert (len(seeds_of(run)) > 20) == replaced


def test_detection_can_be_off_or_held_to_a_region_or_a_mask(clip, tmp_path):
    mask = np.zeros((150, 200), np.uint8)
    mask[75:] = 1
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    assert len(Run(clip, detect=False).finished().rows) == 0
    in_region = seeds_of(Run(clip, detect_region="100,0,80,150").finished())
    assert 100 <= in_region["x"].min() < in_region["x"].max() < 180
    assert seeds_of(Run(clip, detect_mask=str(tmp_path / "mask.png")).finished())["y"].min() >= 75


def test_a_detected_corner_lies_where_its_edges_meet(clip):
    image = np.full((150, 200), 200, np.uint8)
    image[50:100, 70:130] = 30
    frames = [Frame(cv2.GaussianBlur(image, (3, 3), 0), 2500)]
    run = Run(dataclasses.replace(clip, events=clip.events[:0], frames=frames)).to(100_000)
    apexes = [(x, y) for x in (69.5, 129.5) for y in (49.5, 99.5)]
    distances_px = np.linalg.norm(positions(seeds_of(run))[:, None] - apexes, axis=2)
    assert len(distances_px) == 4
    assert distances_px.min(axis=0).max() < 1


def test_a_noisy_blank_wall_has_nothing_to_track(clip):
    wall = np.random.default_rng(0).normal(60, 2, (150, 200)).astype(np.uint8)
    run = Run(dataclasses.replace(clip, frames=[Frame(wall, 2500)])).to(100_000)
    assert len(run.engine.living_tracks()) == 0
    with pytest.raises(GostopError, match="no corner or texture"):
        run.engine.add_point_now(100, 75)


@pytest.mark.parametrize("chosen_at_us", [202_500, 235_000], ids=["in a frame", "between frames"])
def test_a_point_chosen_in_the_past_catches_up(clip, chosen_at_us):
    run = Run(clip, detect=False).to(600_000)
    for x, y in clip.true_xy(chosen_at_us).tolist():
        run.engine.add_point_now(x, y, chosen_at_us)
    tracks = run.to(790_000).engine.report()
    assert np.median(np.hypot(*(clip.true_xy(600_000) - clip.true_xy(chosen_at_us)).T)) > 5
    assert (tracks["state"] == State.TRACKING).all()
    assert np.hypot(*(positions(tracks) - clip.true_xy(790_000)[tracks["id"]]).T).max() < 2
    assert set(run.rows["t_us"][run.rows["t_us"] <= 600_000].tolist()) == {chosen_at_us}


@pytest.mark.parametrize("first_frame", [8, 100], ids=["a late frame", "no frame"])
def test_a_moving_point_with_no_frame_starts_from_events_without_waiting(clip, first_frame):
    run = Run(dataclasses.replace(clip, frames=clip.frames[first_frame:]), detect=False)
    run.engine.add_point(*clip.true_xy(150_000)[0].tolist(), 150_000)
    assert run.to(260_000).rows["t_us"][-1] > 210_000
    tracks = run.to(500_000).engine.report()
    assert not run.refusals
    assert np.hypot(*(positions(tracks)[0] - clip.true_xy(500_000)[0])) < 3


def test_a_still_point_waits_for_the_first_frame(clip):
    late = Frame(clip.frames[0].image, 300_000)
    run = Run(dataclasses.replace(clip, events=clip.events[:0], frames=[late]), detect=False)
    run.to(1000).engine.add_point(*clip.truth.xy[0, 0].tolist(), 2000)
    assert len(run.to(350_000).engine.report()) == 0
    assert run.to(370_000).engine.report()["state"].tolist() == [State.TRACKING]


def test_chosen_points_displace_detected_ones_but_not_each_other(clip):
    run = Run(clip, max_tracks=3).to(300_000)
    points = clip.true_xy(282_500).tolist()
    ids = [run.engine.add_point_now(*point) for point in points[:3]]
    with pytest.raises(GostopError, match="max_tracks"):
        run.engine.add_point_now(*points[3])
    tracks = run.to(400_000).engine.report()
    assert tracks["id"][tracks["state"] != State.LOST].tolist() == ids


def test_lowering_max_tracks_keeps_the_chosen_points(clip):
    run = Run(clip, max_tracks=10).to(300_000)
    chosen = run.engine.add_point_now(*clip.true_xy(282_500)[0].tolist())
    run.to(400_000).engine.configure(TrackingSettings(max_tracks=1))
    tracks = run.engine.report()
    assert tracks["id"][tracks["state"] != State.LOST].tolist() == [chosen]


@pytest.mark.parametrize(
    ("point", "reason"),
    [((200, 5), "outside"), ((float("nan"), 5), "outside"), ((50, 50, -3_000_000), "last 2 s")],
)
def test_bad_points_are_refused_at_once(clip, point, reason):
    with pytest.raises(GostopError, match=reason):
        Run(clip).to(100_000).engine.add_point_now(*point)


def test_a_frame_that_comes_too_late_is_dropped_and_counted(clip):
    run = Run(dataclasses.replace(clip, frames=[])).to(63_000)
    run.engine.add_frame(clip.frames[0])
    assert (run.to(200_000).engine.counters.late_frames, len(run.rows)) == (1, 0)


def test_each_track_runs_from_its_seed_to_the_end_in_time_order(clip):
    run = Run.seeded(clip).finished()
    for track_id, seed_xy in enumerate(clip.truth.xy[:, 0].tolist()):
        rows = run.rows[run.rows["id"] == track_id]
        assert rows[0].item() == (track_id, clip.truth.start_us, *seed_xy)
        assert (np.diff(rows["t_us"]) > 0).all()
        assert rows["t_us"][-1] == run.now_us
