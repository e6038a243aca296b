import dataclasses

import numpy as np
import pytest
from support.commands import gostop_json, refusal

from gostop_ros.benchmarks.servo import suite
from gostop_ros.benchmarks.servo.trials import FOLLOW_SETTINGS, Outcome, Trials
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components


def trials():
    return Trials(make_components(TrackingSettings(device="cpu")), 2000, 20_000)


@pytest.mark.slow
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
    metrics = suite.measure_returns(outcomes.__getitem__, range(3))
    assert (metrics["converged"], metrics["median_error_px"]) == (1, pytest.approx(0.3))


@pytest.mark.slow
def test_a_new_tracker_and_servo_come_back_to_a_saved_goal_and_stay():
    outcome = trials().return_to_saved_goal(1)
    assert not outcome.fault
    assert outcome.errors_px[0] > 50
    assert outcome.errors_px[-200:].max() < 1


@pytest.mark.slow
def test_integral_action_follows_a_small_target_more_closely():
    with_integral = suite.measure_following(trials(), range(1, 2))
    proportional = dataclasses.replace(FOLLOW_SETTINGS, gain_per_s=19.5, lead_ms=40)
    without = trials().follow_target(1, proportional, 3)
    assert not with_integral["faults"]
    assert with_integral["error_px"] < np.sqrt(np.mean(without.errors_px**2))


def test_gains_are_tuned_on_other_seeds_than_those_that_are_reported():
    class Bowl:
        components = None

        def follow_target(self, seed, settings, seconds):
            best_lead_ms = 70 if seed < 4 else 20
            return Outcome(np.array([1 + abs(settings.lead_ms - best_lead_ms)]), "")

    metrics = suite.measure_following(Bowl(), range(4), tune=True)
    assert (metrics["lead_ms"], metrics["error_px"]) == (20, 51)
