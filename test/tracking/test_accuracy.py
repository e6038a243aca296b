import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.simulation.motion import Gait
from gostop_ros.simulation.scenes import RECIPES, Recipe
from gostop_ros.simulation.sensor import SensorModel
from gostop_ros.tracking.tracks import Loss, State, positions


@pytest.mark.parametrize("scene", ["handheld", "whip", "approach", "dim", "flicker"])
def test_the_defaults_follow_each_kind_of_motion(scene):
    scores = Run.seeded(Clip.of(scene, 7, 1.0), frame_delay_ms=0).finished().scores()
    assert scores.efa > 0.9
    assert scores.median_error_px < 0.6


@pytest.mark.parametrize("gate", ["time:5", "count:60"])
def test_fixed_gates_follow_too(clip, gate):
    assert Run.seeded(clip, gate=gate).finished().scores().efa > 0.95


@pytest.mark.parametrize("contrast", [0.13, 0.45])
def test_the_contrast_threshold_need_not_be_known(monkeypatch, contrast):
    monkeypatch.setitem(RECIPES, "pan", Recipe(Gait(), sensor=SensorModel(contrast, contrast)))
    assert Run.seeded(Clip.of("pan", 7, 1.0)).finished().scores().efa > 0.9


def test_still_tracks_neither_drift_nor_die():
    clip = Clip.of("still", 7, 10, (120, 90))
    tracks = Run.seeded(clip).finished().engine.report()
    assert (tracks["state"] == State.TRACKING).all()
    assert np.abs(positions(tracks) - clip.truth.xy[:, 0]).max() < 0.3


def test_velocity_is_the_mean_over_the_last_window(clip):
    run, errors = Run.seeded(clip, gate="time:20"), []
    for t_us in range(150_000, 750_000, 20_000):
        for track in run.to(t_us).engine.report():
            end_us = track["measured_us"]
            true_px_s = (clip.true_xy(end_us) - clip.true_xy(end_us - 20_000))[track["id"]] / 0.02
            error_px_s = np.hypot(*(true_px_s - (track["vx_px_s"], track["vy_px_s"])))
            errors.append(error_px_s / np.hypot(*true_px_s))
    assert np.median(errors) < 0.35  # the clip reverses several times a second


def test_a_track_whose_scene_is_replaced_stops_tracking_and_is_announced_lost_once(clip):
    other = Clip.of("handheld", 9, 1.5)
    other.frames, other.truth = clip.frames[:1], clip.truth
    other.events = np.concatenate(
        [clip.between(0, 200_000).events, other.between(200_000, 1_500_000).events],
        dtype=clip.events.dtype,
    )
    run = Run.seeded(other).to(200_000)
    assert (run.engine.report()["state"] == State.TRACKING).all()
    lost, wrongly_tracking = [], []
    for t_us in range(400_000, 1_500_000, 5000):
        tracks = run.to(t_us).engine.report()
        lost += tracks[tracks["state"] == State.LOST][["id", "loss"]].tolist()
        wrongly_tracking.append(np.sum(tracks["state"] == State.TRACKING))
    assert np.mean(wrongly_tracking) < 1  # of ten; a look-alike can hold one for a while
    assert len(lost) == len(dict(lost)) >= 9
    assert Loss.POOR_FIT in dict(lost).values()
