"""Accuracy on the simulator's scenes stays close to the measured figures."""

import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.simulation.motion import MotionProfile
from gostop_ros.simulation.scenes import SCENE_CONFIGS, SceneConfig
from gostop_ros.simulation.sensor import SensorModel


def assert_as_measured(run, efa, median_error_px):
    """Raise the figures when the tracker improves. The margins allow for other CPUs' rounding."""
    scores = run.finished().scores()
    assert scores.efa >= efa - 0.01
    assert scores.median_error_px <= median_error_px + 0.05


@pytest.mark.parametrize(
    ("tracker", "scene", "efa", "median_error_px"),
    [
        ("align", "handheld", 1.0, 0.14),
        ("align", "whip", 0.979, 0.33),
        ("align", "approach", 0.998, 0.16),
        ("align", "dim", 0.971, 0.38),
        ("align", "flicker", 0.997, 0.22),
        ("blinktrack-compact", "handheld", 1.0, 0.14),
        ("blinktrack-compact", "whip", 0.979, 0.30),
        ("blinktrack-compact", "approach", 0.998, 0.18),
    ],
)
def test_each_kind_of_motion_is_followed(tracker, scene, efa, median_error_px):
    run = Run.seeded(Clip.of(scene, 7, 1.0), tracker=tracker, frame_delay_ms=0)
    assert_as_measured(run, efa, median_error_px)


@pytest.mark.parametrize(
    ("gate", "efa", "median_error_px"), [("time:5", 0.981, 0.37), ("count:60", 0.972, 0.35)]
)
def test_fixed_gates_follow_too(clip, gate, efa, median_error_px):
    assert_as_measured(Run.seeded(clip, tracker="align", gate=gate), efa, median_error_px)


@pytest.mark.parametrize(
    ("contrasts", "efa", "median_error_px"),
    [
        ((0.1, 0.1), 1.0, 0.20),
        ((0.6, 0.6), 0.936, 0.72),
        ((0.15, 0.4), 1.0, 0.15),
        ((0.4, 0.2), 1.0, 0.17),
    ],
)
def test_the_contrast_thresholds_need_not_be_known(monkeypatch, contrasts, efa, median_error_px):
    monkeypatch.setitem(
        SCENE_CONFIGS, "pan", SceneConfig(MotionProfile(), sensor=SensorModel(*contrasts))
    )
    assert_as_measured(Run.seeded(Clip.of("pan", 7, 1.0), tracker="align"), efa, median_error_px)


def test_aligns_velocity_is_the_mean_over_the_last_window(clip):
    run = Run.seeded(clip, tracker="align", gate="time:20")
    errors = []
    for t_us in range(150_000, 750_000, 20_000):
        for track in run.to(t_us).engine.report():
            end_us = track["measured_us"]
            true_px_s = (clip.true_xy(end_us) - clip.true_xy(end_us - 20_000))[track["id"]] / 0.02
            error_px_s = np.hypot(*(true_px_s - (track["vx_px_s"], track["vy_px_s"])))
            errors.append(error_px_s / np.hypot(*true_px_s))
    assert np.median(errors) < 0.35  # the clip reverses several times a second
