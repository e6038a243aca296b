import dataclasses

import cv2
import numpy as np
import pytest
from support.commands import gostop_json, refusal

from gostop_ros.benchmarks.servo import suite
from gostop_ros.benchmarks.servo.trials import FOLLOWING, Outcome, Trials
from gostop_ros.settings import TrackingSettings
from gostop_ros.simulation.arm import HOME, Arm, displacement
from gostop_ros.simulation.tabletop import Tabletop
from gostop_ros.tracking.components import make_components


def trials(gate="policy"):
    return Trials(make_components(TrackingSettings(device="cpu", gate=gate)), 2000, 20_000)


def test_the_arm_is_late_lags_keeps_its_limits_and_halts_without_commands():
    arm, speeds = Arm(), {}
    arm.command(np.array([0.05, 0, 0, 0, 0, 0]), 0)
    for t_ms in range(1, 700):
        if t_ms >= 300:
            arm.command(np.array([9.0, 0, 0, 0, 0, 0]), arm.now_us)
        arm.advance(1000 * t_ms)
        speeds[t_ms] = arm.velocity[0]
    assert speeds[5] == 0
    assert speeds[25] == pytest.approx(0.05 * (1 - 1 / np.e))
    assert speeds[299] < 1e-5
    assert speeds[400] - speeds[350] == pytest.approx(5 * 0.05)
    assert speeds[699] == pytest.approx(1, abs=1e-3)


def test_the_pictures_move_as_the_truth_says_with_parallax():
    scene, moved = (
        Tabletop(np.random.default_rng(0)),
        displacement(np.array([0.02, 0, 0, 0, 0.02, 0])),
    )
    before, after = ((255 * scene.light(pose, 0)).astype(np.uint8) for pose in (HOME, moved))
    xy = cv2.goodFeaturesToTrack(before[:, 30:], 150, 0.05, 8)[:, 0] + np.float32((30, 0))
    marks = scene.marks_at(xy, HOME, 0)
    flowed = cv2.calcOpticalFlowPyrLK(before, after, xy, None, winSize=(9, 9))[0]
    errors_px, on_box = np.hypot(*(flowed - scene.pixels_of(marks, moved, 0)).T), marks.owners >= 0
    assert np.median(errors_px[on_box]) < 0.2 > np.median(errors_px[~on_box])
    assert np.ptp(marks.places_m[:, 2]) > 0.05


def test_the_bench_brings_both_loops_back_and_holds_them_under_a_hand():
    report = gostop_json("bench", "servo", "--trials", 1, "--part", "return", "--part", "hand")
    for loop in (report, report["klt"]):
        assert (loop["trials"], loop["converged"]) == (1, 1)
        assert loop["median_start_px"] > 50
        assert loop["median_error_px"] < 0.5
        assert loop["hand"]["least_hidden_share"] >= 0.5
        assert loop["hand"]["worst_error_px"] < 0.5
        assert loop["hand"]["top_speed_mm_s"] < 5
        assert not loop["hand"]["faults"]
    assert "multiple of 5" in refusal("bench", "servo", "--frame-ms", 33)


def test_a_trial_that_faults_or_stays_away_has_not_converged():
    outcomes = [Outcome(np.full(200, px), fault) for px, fault in ((0.1, ""), (0.3, "x"), (9, ""))]
    figures = suite.returns(outcomes.__getitem__, range(3))
    assert (figures["converged"], figures["median_error_px"]) == (1, pytest.approx(0.3))


def test_a_new_tracker_and_servo_come_back_to_a_saved_goal_and_stay():
    outcome = trials().find_again(1)
    assert not outcome.fault
    assert outcome.errors_px[0] > 50
    assert outcome.errors_px[-200:].max() < 1


def test_it_follows_a_small_target_more_closely_than_tuned_klt():
    klt = suite.following(Trials(None, 2000, 20_000), range(1, 2))
    tuned = dataclasses.replace(FOLLOWING, gain_per_s=45, lead_ms=30)
    outcome = trials("time:5").follow(1, tuned, 3)
    assert not outcome.fault
    assert not klt["faults"]
    assert np.sqrt(np.mean(outcome.errors_px**2)) < klt["error_px"]
