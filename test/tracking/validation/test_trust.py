"""Occlusion, stillness, and what `TRACKING` and the uncertainty promise."""

import dataclasses
from itertools import product

import cv2
import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.records import EventBatch
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.sensor import Sensor, SensorModel
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import Loss, State, positions


@pytest.fixture(scope="module")
def occluded():
    return Clip.of("occluder", 12, 2.0, (260, 200), tracks=24)


each_own_tracker = pytest.mark.parametrize("tracker", ["patchnet", "align"])


@pytest.mark.parametrize(
    ("tracker", "frames"),
    [*product(("patchnet", "align"), ("first", "all")), ("blinktrack-compact", "first")],
)
@pytest.mark.slow
def test_tracking_is_right_and_the_uncertainty_calibrated(occluded, tracker, frames):
    reports = Run.seeded(occluded, tracker=tracker, frames=frames).reports_with_truth()
    tracking = reports[reports["state"] == State.TRACKING]
    assert np.mean(~reports["visible"]) > 0.05
    assert np.mean(tracking["error_px"] > 5) < 0.005
    assert np.mean(~tracking["visible"]) < 0.02
    assert np.mean(reports["state"][reports["visible"]] == State.TRACKING) > 0.85
    assert np.mean(tracking["error_px"] < 2.45 * tracking["sigma_px"]) > 0.9


@each_own_tracker
@pytest.mark.slow
def test_a_covered_track_coasts_with_its_neighbours_and_is_found_again(occluded, tracker):
    reports = Run.seeded(occluded, tracker=tracker, frames="first").reports_with_truth()
    hidden = reports[~reports["visible"]]
    assert np.mean(hidden["state"] == State.COASTING) > 0.8
    assert np.median(hidden["error_px"]) < 1.5
    found_again = []
    for track_id in np.unique(hidden["id"]):
        own = reports[reports["id"] == track_id]
        last_tracking_us = own["t_us"][own["state"] == State.TRACKING].max()
        first_coasting_us = own["t_us"][own["state"] == State.COASTING].min(initial=1 << 62)
        if last_tracking_us > first_coasting_us:
            found_again.append(track_id)
    assert len(found_again) >= 0.7 * len(np.unique(hidden["id"])) > 3


@pytest.mark.parametrize("tracker", ["patchnet", "align", "blinktrack-compact"])
@pytest.mark.slow
def test_a_track_whose_scene_is_replaced_is_given_up_once_and_its_rows_end(clip, tracker):
    other = Clip.of("handheld", 9, 3.3)
    events = [clip.between(0, 500_000).events, other.between(500_000, 3_300_000).events]
    swapped = dataclasses.replace(
        clip, events=np.concatenate(events, dtype=clip.events.dtype), frames=clip.frames[:1]
    )
    run = Run.seeded(swapped, tracker=tracker).to(500_000)
    assert np.mean(run.engine.report()["state"] == State.TRACKING) >= 0.9
    lost_us = {}
    wrongly_tracking = []
    for t_us in range(600_000, 3_300_000, 10_000):
        tracks = run.to(t_us).engine.report()
        for track in tracks[tracks["state"] == State.LOST]:
            assert track["id"] not in lost_us
            assert track["loss"] in (Loss.POOR_FIT, Loss.LEFT_IMAGE)
            lost_us[track["id"]] = t_us
        wrongly_tracking.append(np.sum(tracks["state"] == State.TRACKING))
    assert np.mean(wrongly_tracking) < 0.3  # of ten: the swap itself makes no events
    assert np.sum(np.array(list(lost_us.values())) < 2_800_000) >= 8  # 2 s and a window
    for track_id, t_us in lost_us.items():
        assert run.rows["t_us"][run.rows["id"] == track_id].max() < t_us


@each_own_tracker
def test_a_flash_does_not_teach_the_policy_to_leave_tracks_stale(clip, tracker):
    def longest_wait_us(clip):
        run = Run.seeded(clip, tracker=tracker).to(410_000)
        longest_us = max(
            np.median(t_us - run.to(t_us).engine.report()["last_update_us"])
            for t_us in range(411_000, 500_000, 1000)
        )
        assert np.mean(run.engine.report()["state"] == State.TRACKING) >= 0.9
        return longest_us

    width, height = clip.scene.size
    flash = np.zeros(4 * width * height, clip.events.dtype)
    flash["y"], flash["x"] = np.divmod(np.arange(len(flash)) % (width * height), width)
    flash["t_us"] = np.linspace(400_000, 408_000, len(flash))
    flash["on"] = True
    events = np.concatenate([clip.events, flash], dtype=flash.dtype)
    flashed = dataclasses.replace(clip, events=events[np.argsort(events["t_us"], kind="stable")])
    assert longest_wait_us(flashed) < (1.5 if tracker == "align" else 2) * longest_wait_us(clip)


@pytest.mark.parametrize(("x", "is_on_board"), [(52, True), (32, False)])
@each_own_tracker
def test_without_frames_a_point_beside_a_moving_board_is_not_taken_for_a_part_of_it(
    tracker, x, is_on_board
):
    board = np.full((90, 120), 0.3, np.float32)
    squares = np.random.default_rng(1).uniform(0.05, 1, (8, 8))
    squares[2:4, 1:3] = [[0.1, 0.9], [0.9, 0.1]]  # a clear corner at (52, 42)
    board[24:72, 40:88] = np.kron(squares, np.ones((6, 6)))
    sensor = Sensor(SensorModel(), board, np.random.default_rng(0))
    engine = Engine((120, 90), TrackingSettings(tracker=tracker, detect=False, frames="none"))
    engine.add_point(x, 42, 0)
    for t_us in range(500, 300_001, 500):
        shift = np.array([[1, 0, 80e-6 * t_us], [0, 1, 30e-6 * t_us]])
        light = cv2.warpAffine(board, shift, (120, 90), borderValue=0.3)
        engine.add_events(EventBatch(sensor.events(light, t_us), t_us))
    (track,) = engine.report()
    assert (track["state"] == State.TRACKING) == is_on_board
    if is_on_board:
        assert (track["x"], track["y"]) == pytest.approx((x + 24, 42 + 9), abs=1.5)


@pytest.mark.parametrize("frames", ["first", "none"])
@each_own_tracker
@pytest.mark.slow
def test_tracks_neither_drift_nor_die_in_five_still_minutes(tracker, frames):
    clip = Clip.of("still", 7, 0.01, (120, 90))
    run = Run.seeded(clip, tracker=tracker, frames=frames)
    light = clip.scene.light(0)
    sensor = Sensor(SensorModel(noise_hz=1, hot_pixel_share=1e-3), light, np.random.default_rng(0))
    run.engine.add_frame(clip.frames[0])
    for t_us in range(500_000, 300_000_001, 500_000):
        run.engine.add_events(EventBatch(sensor.events(light, t_us), t_us))
    tracks = run.engine.report()
    assert (tracks["state"] == (State.TRACKING if frames == "first" else State.COASTING)).all()
    assert np.abs(positions(tracks) - clip.truth.xy[:, 0]).max() < 0.5
    assert run.engine.counters.stops < 300 * 20 * len(tracks)
