"""The metrics of each part of `gostop bench servo`, all from the simulator's ground truth."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gostop_ros.benchmarks.servo.loop import period_count
from gostop_ros.benchmarks.servo.trials import FOLLOW_SETTINGS, Outcome, Trials
from gostop_ros.servoing.settings import ServoSettings

Metrics = dict[str, Any]

_CONVERGED_PX = 1.0
_CONVERGED_S = 0.5  # the end of a trial, throughout which the error must be that small
_FOLLOW_S = 3.0
_TUNING_SEED_OFFSET = 10_000  # more than the most trials, so that no seed is in both sets

# The grid on which following is tuned, and each tracker's best known place on it: for the default
# flags, on the first tuning seed.
_GRID: dict[str, Sequence[float]] = {
    "gain_per_s": [round(8 * 1.25**step, 1) for step in range(13)],
    "lead_ms": [10.0 * step for step in range(9)],
    "integral_ms": [0.0, *(round(400 / 1.5**step, 0) for step in range(8))],
}
_ENGINE_CELL = (4, 4, 4)
_KLT_CELL = (4, 5, 4)

_Cell = tuple[int, ...]  # an index into each of the grid's axes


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
    trials: Trials, seeds: range, settings: ServoSettings = FOLLOW_SETTINGS, tune: bool = False
) -> Metrics:
    """Measure how closely the arm follows a moving target. `tune` uses half as many other seeds."""
    cell: _Cell = _ENGINE_CELL if trials.components else _KLT_CELL
    if tune:
        first = seeds.start + _TUNING_SEED_OFFSET
        cell = _descend(cell, trials, range(first, first + math.ceil(len(seeds) / 2)), settings)
    gains = _gains_at(cell)
    return _following(trials, seeds, dataclasses.replace(settings, **gains)) | gains


def _following(trials: Trials, seeds: range, settings: ServoSettings) -> Metrics:
    outcomes = [trials.follow_target(seed, settings, _FOLLOW_S) for seed in seeds]
    errors_px = np.array([outcome.errors_px for outcome in outcomes])
    return {
        "trials": len(seeds),
        "error_px": float(np.sqrt(np.mean(np.square(errors_px)))),
        "faults": _faults(outcomes),
    }


def _descend(cell: _Cell, trials: Trials, seeds: range, settings: ServoSettings) -> _Cell:
    """Descend on the grid: first to the fewest faults, and then to the least error."""

    @functools.cache
    def cost(cell: _Cell) -> tuple[int, float]:
        metrics = _following(trials, seeds, dataclasses.replace(settings, **_gains_at(cell)))
        return len(metrics["faults"]), metrics["error_px"]

    while (best := min([cell, *_neighbours(cell)], key=cost)) != cell:
        cell = best
    return cell


def _gains_at(cell: _Cell) -> dict[str, Any]:
    return {name: values[i] for (name, values), i in zip(_GRID.items(), cell, strict=True)}


def _neighbours(cell: _Cell) -> Iterator[_Cell]:
    """Yield the cells of the grid that are one step from a cell."""
    for axis, values in enumerate(_GRID.values()):
        for index in (cell[axis] - 1, cell[axis] + 1):
            if 0 <= index < len(values):
                yield (*cell[:axis], index, *cell[axis + 1 :])
