"""`gostop bench servo`: the figures of each kind of trial, all by the simulator's truth."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gostop_ros.benchmarks.servo.trials import FOLLOWING, Outcome, Trials
from gostop_ros.core.records import Array
from gostop_ros.servoing.settings import ServoSettings
from gostop_ros.simulation.rig import PERIOD_US

Figures = dict[str, Any]

_PERIODS_PER_S = 1_000_000 // PERIOD_US
_CONVERGED_PX = 1.0  # throughout the last half second
_FOLLOW_S = 3.0
_GAINS_PER_S = tuple(round(8 * 1.2**rung, 1) for rung in range(15))
_LEADS_MS = tuple(10.0 * rung for rung in range(9))


def _faults(outcomes: Sequence[Outcome]) -> list[str]:
    return [outcome.fault for outcome in outcomes if outcome.fault]


def _root_mean_square(errors_px: Array) -> float:
    return float(np.sqrt(np.mean(np.square(errors_px))))


def returns(trial: Callable[[int], Outcome], seeds: range) -> Figures:
    """Trials that fail count in the median too."""
    outcomes = [trial(seed) for seed in seeds]
    errors_px = np.array([outcome.errors_px for outcome in outcomes])
    last_px = errors_px[:, -_PERIODS_PER_S // 2 :]
    converged = (last_px.max(axis=1) <= _CONVERGED_PX) & [not o.fault for o in outcomes]
    unsettled = np.logical_or.accumulate(errors_px[:, ::-1] > _CONVERGED_PX, axis=1)
    return {
        "trials": len(outcomes),
        "converged": int(converged.sum()),
        "median_error_px": float(np.median(last_px.mean(axis=1))),
        "worst_error_px": float(last_px.max()),
        "median_start_px": float(np.median(errors_px[:, 0])),
        "median_settling_s": float(np.median(unsettled.sum(axis=1)) / _PERIODS_PER_S),
        "faults": _faults(outcomes),
    }


def hold(trials: Trials, seed: int, seconds: float) -> Figures:
    """Come back, and then stay."""
    outcome = trials.come_back(seed, seconds)
    held_px = outcome.errors_px[-round(seconds * _PERIODS_PER_S) :]
    return {
        "seconds": seconds,
        "worst_error_px": float(held_px.max()),
        "faults": _faults([outcome]),
    }


def hands(trials: Trials, seeds: range) -> Figures:
    """How much the arm moves while a hand passes."""
    outcomes = [trials.pass_hand(seed) for seed in seeds]
    velocities = np.concatenate([outcome.velocities for outcome in outcomes])
    return {
        "trials": len(outcomes),
        "least_hidden_share": min(outcome.hidden_share for outcome in outcomes),
        "worst_error_px": max(float(outcome.errors_px.max()) for outcome in outcomes),
        "top_speed_mm_s": float(1000 * np.linalg.norm(velocities[:, :3], axis=1).max()),
        "top_turn_deg_s": float(np.degrees(np.linalg.norm(velocities[:, 3:], axis=1).max())),
        "faults": _faults(outcomes),
    }


def following(trials: Trials, seeds: range, limits: ServoSettings = FOLLOWING) -> Figures:
    """Tune the gain and the lead on these very trials, by descent, and give the best."""

    @functools.cache
    def figures(gain: int, lead: int) -> Figures:
        tuning: Figures = {"gain_per_s": _GAINS_PER_S[gain], "lead_ms": _LEADS_MS[lead]}
        settings = dataclasses.replace(limits, **tuning)
        outcomes = [trials.follow(seed, settings, _FOLLOW_S) for seed in seeds]
        error_px = _root_mean_square(np.array([outcome.errors_px for outcome in outcomes]))
        return {"trials": len(seeds), "error_px": error_px, **tuning, "faults": _faults(outcomes)}

    def cost(rungs: tuple[int, int]) -> tuple[int, float]:
        return len(figures(*rungs)["faults"]), figures(*rungs)["error_px"]

    best, former = (10, 4) if trials.parts else (6, 2), None
    while best != former:
        former = best
        around = itertools.product(range(len(_GAINS_PER_S)), range(len(_LEADS_MS)))
        best = min((r for r in around if np.abs(np.subtract(r, former)).sum() <= 1), key=cost)
    return figures(*best)
