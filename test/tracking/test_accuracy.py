import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.simulation.motion import MotionProfile
from gostop_ros.simulation.scenes import RECIPES, SceneConfig
from gostop_ros.simulation.sensor import SensorModel


@pytest.mark.parametrize("scene", ["handheld", "whip", "approach", "dim", "flicker"])
def test_the_defaults_follow_each_kind_of_motion(scene):
    scores = Run.seeded(Clip.of(scene, 7, 1.0), frame_delay_ms=0).finished().scores()
    assert scores.efa > 0.9
    assert scores.median_error_px < 0.6


@pytest.mark.parametrize("gate", ["time:5", "count:60"])
def test_fixed_gates_follow_too(clip, gate):
    assert Run.seeded(clip, gate=gate).finished().scores().efa > 0.95


@pytest.mark.parametrize("contrasts", [(0.1, 0.1), (0.6, 0.6), (0.15, 0.4), (0.4, 0.2)])
def test_the_contrast_thresholds_need_not_be_known(monkeypatch, contrasts):
    monkeypatch.setitem(
        RECIPES, "pan", SceneConfig(MotionProfile(), sensor=SensorModel(*contrasts))
    )
    assert Run.seeded(Clip.of("pan", 7, 1.0)).finished().scores().efa > 0.9


def test_velocity_is_the_mean_over_the_last_window(clip):
    run, errors = Run.seeded(clip, gate="time:20"), []
    for t_us in range(150_000, 750_000, 20_000):
        for track in run.to(t_us).engine.report():
            end_us = track["measured_us"]
            true_px_s = (clip.true_xy(end_us) - clip.true_xy(end_us - 20_000))[track["id"]] / 0.02
            error_px_s = np.hypot(*(true_px_s - (track["vx_px_s"], track["vy_px_s"])))
            errors.append(error_px_s / np.hypot(*true_px_s))
    assert np.median(errors) < 0.35  # the clip reverses several times a second
