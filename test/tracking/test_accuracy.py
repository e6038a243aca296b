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


def test_velocity_is_the_features(clip):
    run, errors, speeds = Run.seeded(clip), [], []
    for t_us in range(150_000, 750_000, 20_000):
        tracks = run.to(t_us).engine.report()
        true_px_s = ((clip.true_xy(t_us) - clip.true_xy(t_us - 1000)) * 1000)[tracks["id"]]
        errors += [
            *np.hypot(tracks["vx_px_s"] - true_px_s[:, 0], tracks["vy_px_s"] - true_px_s[:, 1])
        ]
        speeds += [*np.hypot(*true_px_s.T)]
    assert np.median(errors) < 0.3 * np.median(speeds)


def test_a_track_whose_scene_is_replaced_stops_tracking_and_is_announced_lost_once(clip):
    other = Clip.of("handheld", 9, 1.5)
    other.frames, other.truth = clip.frames[:1], clip.truth
    other.events = np.concatenate(
        [clip.between(0, 200_000).events, other.between(200_000, 1_500_000).events],
        dtype=clip.events.dtype,
    )
    run = Run.seeded(other).to(200_000)
    assert (run.engine.report()["state"] == State.TRACKING).all()
    lost = []
    for t_us in range(400_000, 1_500_000, 5000):
        tracks = run.to(t_us).engine.report()
        lost += tracks[tracks["state"] == State.LOST][["id", "loss"]].tolist()
        assert np.sum(tracks["state"] == State.TRACKING) <= 1
    assert len(lost) == len(dict(lost)) >= 9
    assert Loss.POOR_FIT in dict(lost).values()
