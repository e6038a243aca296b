"""The metrics of each part of `gostop bench servo`, all from the simulator's ground truth."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gostop_ros.benchmarks.servo.loop import period_count
from gostop_ros.benchmarks.servo.trials import FOLLOW_SETTINGS, Outcome, Trials
from gostop_ros.servoing.settings import ServoSettings

Metrics = dict[str, Any]

_CONVERGED_PX = 1.0
_CONVERGED_S = 0.5  # the end of a trial, throughout which the error must be that small
_FOLLOW_S = 3.0

# The grid on which following is tuned, and where on it each tracker starts, as two indices.
_GAINS_PER_S = tuple(round(8 * 1.2**step, 1) for step in range(15))
_LEADS_MS = tuple(10.0 * step for step in range(9))
_ENGINE_START = (10, 4)
_KLT_START = (6, 2)


def _faults(outcomes: Sequence[Outcome]) -> list[str]:
    return [outcome.fault for outcome in outcomes if outcome.fault]


def measure_returns(trial: Callable[[int], Outcome], seeds: range) -> Metrics:
    """Measure how well the arm returns to its goal. Trials that fail count in the medians too."""
    outcomes = [trial(seed) for seed in seeds]
    errors_px = np.array([outcome.errors_px for outcome in outcomes])  # (trials, periods)
    final_px = errors_px[:, -period_count(_CONVERGED_S) :]
    has_no_fault = np.array([not outcome.fault for outcome in outcomes])
    converged = (final_px.max(axis=1) <= _CONVERGED_PX) & has_no_fault
    # A trial has settled after the last period in which its error was too large.
    unsettled = np.logical_or.accumulate(errors_px[:, ::-1] > _CONVERGED_PX, axis=1)
    settling_periods = unsettled.sum(axis=1)
    return {
        "trials": len(outcomes),
        "converged": int(converged.sum()),
        "median_error_px": float(np.median(final_px.mean(axis=1))),
        "worst_error_px": float(final_px.max()),
        "median_start_px": float(np.median(errors_px[:, 0])),
        "median_settling_s": float(np.median(settling_periods) / period_count(1.0)),
        "faults": _faults(outcomes),
    }


def measure_hold(trials: Trials, seed: int, seconds: float) -> Metrics:
    """Measure how still the arm stays for a duration, after one return."""
    outcome = trials.return_to_goal(seed, hold_s=seconds)
    held_px = outcome.errors_px[-period_count(seconds) :]
    return {
        "seconds": seconds,
        "worst_error_px": float(held_px.max()),
        "faults": _faults([outcome]),
    }


def measure_occlusion(trials: Trials, seeds: range) -> Metrics:
    """Measure how much the arm moves while a hand passes in front of the camera."""
    outcomes = [trials.hold_under_hand(seed) for seed in seeds]
    velocities = np.concatenate([outcome.velocities for outcome in outcomes])
    return {
        "trials": len(outcomes),
        "least_hidden_share": min(outcome.hidden_share for outcome in outcomes),
        "worst_error_px": max(float(outcome.errors_px.max()) for outcome in outcomes),
        "top_speed_mm_s": float(1000 * np.linalg.norm(velocities[:, :3], axis=1).max()),
        "top_turn_deg_s": float(np.degrees(np.linalg.norm(velocities[:, 3:], axis=1).max())),
        "faults": _faults(outcomes),
    }


def measure_following(
    trials: Trials, seeds: range, settings: ServoSettings = FOLLOW_SETTINGS
) -> Metrics:
    """Measure how closely the arm follows a moving target, at the best gain and lead.

    Those two are tuned on these same trials, by descent on a grid: first for the fewest faults, and
    then for the least root mean square error.
    """

    @functools.cache
    def metrics_at(cell: tuple[int, int]) -> Metrics:
        gain_per_s = _GAINS_PER_S[cell[0]]
        lead_ms = _LEADS_MS[cell[1]]
        tuned = dataclasses.replace(settings, gain_per_s=gain_per_s, lead_ms=lead_ms)
        outcomes = [trials.follow_target(seed, tuned, _FOLLOW_S) for seed in seeds]
        errors_px = np.array([outcome.errors_px for outcome in outcomes])
        return {
            "trials": len(seeds),
            "error_px": float(np.sqrt(np.mean(np.square(errors_px)))),
            "gain_per_s": gain_per_s,
            "lead_ms": lead_ms,
            "faults": _faults(outcomes),
        }

    def cost(cell: tuple[int, int]) -> tuple[int, float]:
        metrics = metrics_at(cell)
        return len(metrics["faults"]), metrics["error_px"]

    cell = _ENGINE_START if trials.components else _KLT_START
    while True:
        best = min(_neighbourhood(*cell), key=cost)
        if best == cell:
            return metrics_at(best)
        cell = best


def _neighbourhood(gain: int, lead: int) -> list[tuple[int, int]]:
    """Return a cell of the tuning grid, and the cells that are one step from it."""
    cells = [(gain - 1, lead), (gain, lead - 1), (gain, lead), (gain, lead + 1), (gain + 1, lead)]
    return [(i, j) for i, j in cells if 0 <= i < len(_GAINS_PER_S) and 0 <= j < len(_LEADS_MS)]
