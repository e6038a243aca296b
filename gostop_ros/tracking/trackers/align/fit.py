"""Fit the template's change to a window's counts, with or without the parts that it cannot."""

import math

import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import sweep
from gostop_ros.tracking.trackers.align import samples
from gostop_ros.tracking.trackers.align.feature import GAIN, ON_EXCESS, POSE, SAMPLES, SOLVED, TILT

FIT = np.dtype(
    [
        ("solved", "f8", SOLVED),
        ("system", "f8", (SOLVED, SOLVED + 1)),  # the covariance, and the last Newton step
        ("noise", "f8"),  # one sample's variance
        ("explained", "f8"),  # the energy of the counts that the move explains
        ("unexplained", "f8"),  # and of the edges that it leaves
        ("rows", "f4", (SOLVED + 1, SAMPLES)),  # the Jacobian, then the residual
        ("trust", "f4", SAMPLES),  # 0 where something else makes the events
    ],
    align=True,
)

_MOST_ITERATIONS = 8
_CONVERGED_PX = 0.07
_VARIANCE_FLOOR = 0.01
_CHANCE_SHARED_ENERGY = 4.0  # in units of the noise

# The residual's energy in a neighbourhood that fits: a floor, and a share of each of these.
_FITTING_FLOOR = 0.03
_FITTING_PER_COUNT = 0.3  # events are whole
_FITTING_PER_ENERGY = 0.15  # the template is not exact
_FITTING_PER_NOISE_EVENT = 0.0005


@kernel
def _predict(feature: Record, window: Record, counts: Array, fit: Record, weights: Array) -> None:
    """Fill the rows. The predicted change is its own derivative by the log gain."""
    rows, solved = fit.rows, fit.solved
    change, size, residual = rows[POSE + GAIN], rows[POSE + ON_EXCESS], rows[SOLVED]
    gain, tilt, by_tilt = math.exp(solved[POSE + GAIN]), solved[POSE + TILT :], rows[POSE + TILT :]
    for i in range(SAMPLES):
        by_tilt[0, i] = by_tilt[1, i] = 0
    samples.look(feature, window, solved, tilt, -gain, residual, rows, by_tilt, weights)
    samples.look(feature, window, solved[POSE:], tilt, gain, change, rows[POSE:], by_tilt, weights)
    excess = f32(solved[POSE + ON_EXCESS])
    for i in range(SAMPLES):
        size[i] = abs(change[i] + residual[i])
        change[i] += residual[i] + excess * size[i]
        residual[i] = counts[i] - change[i]


@kernel
def _distrust(fit: Record, weights: Array, noise_events: float) -> None:
    """Take the weight from each neighbourhood whose residual is too large to be our own."""
    change, residual = fit.rows[POSE + GAIN], fit.rows[SOLVED]
    total = offset = f32(1e-6)
    for i in range(SAMPLES):
        total += weights[i] * fit.trust[i]
        offset += weights[i] * fit.trust[i] * residual[i]
    found, fitting = fit.trust, np.empty(SAMPLES, f32)
    for i in range(SAMPLES):
        used, size = f32(weights[i] > 0), abs(change[i])
        found[i] = used * (residual[i] - offset / total) ** 2
        fitting[i] = used * size * (f32(_FITTING_PER_COUNT) + f32(_FITTING_PER_ENERGY) * size)
    samples.blur(found)
    samples.blur(fitting)
    floor = f32(_FITTING_FLOOR + _FITTING_PER_NOISE_EVENT * noise_events)
    for i in range(SAMPLES):
        excess = (found[i] / (fitting[i] + floor)) ** 2
        fit.trust[i] = f32(1) / (f32(1) + excess * excess)
        weights[i] *= fit.trust[i]


@kernel
def solve(
    feature: Record, window: Record, counts: Array, taper: Array,
    prior: Array, swept: Array, robust: bool, fit: Record,
) -> None:  # fmt: skip
    """Gauss-Newton from the prior, over both poses, the thresholds and the tilt."""
    solved, system, weights = fit.solved, fit.system, np.empty(SAMPLES, f32)
    for i in range(SOLVED):
        solved[i] = prior[i]
    fit.trust[:] = 1
    for iteration in range(_MOST_ITERATIONS):
        for i in range(SAMPLES):
            weights[i] = taper[i]
        _predict(feature, window, counts, fit, weights)
        if robust:
            _distrust(fit, weights, window.events - window.supported)
        products = samples.gram(fit.rows, weights)
        fit.noise = products[SOLVED, SOLVED] / (weights.sum() + 1)
        explained = products[POSE + GAIN, POSE + GAIN] + 2 * products[POSE + GAIN, SOLVED]
        fit.explained = max(explained, 0.0)
        variance = 2 * fit.noise + _VARIANCE_FLOOR  # neighbouring samples are not independent
        for i in range(SOLVED):
            system[i, SOLVED] = products[i, SOLVED] / variance
            for j in range(SOLVED):
                system[i, j] = swept[i, j] + products[i, j] / variance
                system[i, SOLVED] += swept[i, j] * (prior[j] - solved[j])
        sweep(system, SOLVED)
        for i in range(SOLVED):
            solved[i] += system[i, SOLVED]
        if iteration and math.hypot(system[POSE, SOLVED], system[POSE + 1, SOLVED]) < _CONVERGED_PX:
            break
    shared = samples.shared_energy(fit.rows[SOLVED], weights if robust else taper)
    fit.unexplained = max(shared - _CHANCE_SHARED_ENERGY * fit.noise, 0.0)
