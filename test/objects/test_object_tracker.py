import numpy as np
import pytest
from support.object_clips import FOCAL_PX, SIDE_PX, ObjectRun, card_texture, clip_of_cards

from gostop_ros.core.errors import GostopError
from gostop_ros.tracking.tracks import State

pytestmark = pytest.mark.slow

CARD = card_texture(3)
WRONG_PX = 5


@pytest.fixture(scope="module")
def turning():
    """One card turns and moves, while another rests."""
    path = [(0.05, 55, 70, 0), (0.55, 70, 85, 0.8)]
    return clip_of_cards(0.6, (CARD, path), (card_texture(5), [(0, 160, 50, 0)]))


def test_two_objects_have_outlines_poses_and_twists(turning):
    depth_m = 0.5
    side_m = SIDE_PX * depth_m / FOCAL_PX
    run = ObjectRun(turning, cards=(0, 1), size_m=(side_m, side_m), max_tracks=40).to(300_000)
    moving, resting = run.objects.reports
    assert (moving.state, resting.state) == (State.TRACKING, State.TRACKING)
    assert not set(moving.track_ids) & set(resting.track_ids)
    centre_px = np.array([62.5 - 99.5, 77.5 - 74.5, FOCAL_PX])
    assert moving.pose[:3, 3] == pytest.approx(centre_px * depth_m / FOCAL_PX, abs=0.015)
    assert moving.quaternion == pytest.approx([0, 0, np.sin(0.2), np.cos(0.2)], abs=0.12)
    assert moving.twist[[0, 1, 5]] == pytest.approx([0.12, 0.12, 3.2], rel=0.4)
    assert np.linalg.eigvalsh(moving.covariance).min() > 0
    assert run.to(600_000).worst_error_px() < 2

    assert run.objects.remove("card0")
    assert set(run.run.engine.living_tracks()["id"]).isdisjoint(moving.track_ids)
    assert [report.state for report in run.objects.interrupt()] == [State.COASTING]


@pytest.mark.parametrize("frames", ["all", "none"])
def test_a_loose_box_follows_the_card_and_not_the_background(turning, frames):
    run = ObjectRun(turning, side_px=SIDE_PX + 14, frames=frames).to(600_000)
    assert run.states()[-1] == State.TRACKING
    assert run.worst_error_px() < WRONG_PX


@pytest.mark.parametrize(("frames", "least_share"), [("all", 0.8), ("none", 0.5)])
def test_a_box_with_texture_in_only_a_part_of_it_is_tracked(frames, least_share):
    card = np.full_like(CARD, 0.3)
    card[8:40, 8:40] = CARD[:32, :32]
    clip = clip_of_cards(0.7, (card, [(0.02, 60, 70, 0), (0.65, 100, 85, 0.3)]))
    run = ObjectRun(clip, side_px=SIDE_PX - 4, frames=frames).to(700_000)
    assert np.mean(np.equal(run.states()[-60:], State.TRACKING)) > least_share
    assert run.worst_error_px() < WRONG_PX


def test_a_box_that_shows_no_corner_is_lost():
    ramp = np.exp(np.linspace(-3, 0, 140, dtype=np.float32))[None].repeat(140, axis=0) ** 2
    clip = clip_of_cards(0.6, (ramp, [(0, 60, 75, 0), (0.6, 120, 75, 0)]))
    run = ObjectRun(clip, side_px=20, frames="none").to(600_000)
    assert State.TRACKING not in run.states()


def test_it_is_found_again_by_a_new_engine_in_another_place(turning):
    clip = clip_of_cards(1.2, (CARD, [(0.3, 55, 70, 0), (0.4, 140, 85, 2)]))
    run = ObjectRun(clip).to(300_000)
    run.restart_at(400_000)
    assert run.to(405_000).states()[-1] == State.LOST
    assert run.to(1_200_000).states()[-1] == State.TRACKING
    assert run.worst_error_px() < 2


def test_it_keeps_its_name_through_a_trip_out_of_view():
    path = [(0.05, 150, 70, 0), (0.35, 245, 70, 0), (0.4, 245, 70, 1), (0.65, 130, 80, 1)]
    run = ObjectRun(clip_of_cards(1.6, (CARD, path))).to(400_000)
    assert run.states()[-1] != State.TRACKING
    assert run.to(1_600_000).states()[-1] == State.TRACKING
    assert run.worst_error_px() < WRONG_PX


def test_it_keeps_its_name_through_cover():
    hand = np.full((90, 90), 0.5, np.float32)
    sweep = [(0.05, -10, 75, 0), (0.3, 100, 75, 0), (0.4, 100, 75, 0), (0.65, 210, 75, 0)]
    run = ObjectRun(clip_of_cards(1.1, (CARD, [(0, 100, 75, 0)]), (hand, sweep))).to(1_100_000)
    assert run.states()[-1] == State.TRACKING
    assert run.worst_error_px() < WRONG_PX


def test_a_twin_is_not_taken_for_it():
    leaves = [(0.3, 55, 70, 0), (0.35, -60, 70, 0)]
    run = ObjectRun(clip_of_cards(1.0, (CARD, leaves), (CARD, [(0, 150, 80, 0.5)]))).to(300_000)
    run.restart_at(400_000)
    assert set(run.to(1_000_000).states()[-100:]) == {State.LOST}


@pytest.mark.parametrize(
    ("name", "corners", "size_m", "message"),
    [
        ("a b", [20, 20, 50, 50], None, "cannot be named"),
        ("a", [20, 20, 50], None, "not 3 numbers"),
        ("a", [20, 20, -5, 50], None, "above 0"),
        ("a", [170, 20, 50, 50], None, "outside the 200 x 150"),
        ("a", [20, 20, 20, 70, 70, 70, 70, 20], None, "clockwise"),
        ("a", [20, 20, 8, 50], None, "16 px across"),
        ("a", [20, 20, 50, np.nan], None, "finite"),
        ("a", [20, 20, 50, 50], [160, 200], "in metres"),
    ],
)
def test_a_bad_object_is_refused_and_changes_nothing(turning, name, corners, size_m, message):
    run = ObjectRun(turning, size_m=(0.1, 0.1), tracker="align")
    with pytest.raises(GostopError, match=message):
        run.objects.add(run.run.engine, name, corners, size_m)
    assert run.objects.names == ["card0"]
