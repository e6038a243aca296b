"""Fit the template's change to a window's event counts, by Gauss-Newton.

With T0 and T1 the template sampled at the window's first and last pose, the model of the counts is

    D = exp(log gain) (T1 - T0),    predicted = D + ON excess |D|

The unknowns z are the first SOLVED entries of the joint state. With a prior of mean m and
information matrix L, the fit minimises

    Σ w (counts - predicted - offset)² / variance + (z - m)ᵀ L (z - m)

The offset is free, and the variance is estimated from the residuals. A robust fit also reweights
the samples at each iteration, to leave out the parts of the patch that something else explains.
"""

import math

import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import sweep
from gostop_ros.tracking.trackers.align import samples
from gostop_ros.tracking.trackers.align.feature import GAIN, ON_EXCESS, POSE, SAMPLES, SOLVED, TILT
from gostop_ros.tracking.trackers.align.motion import Prior
from gostop_ros.tracking.trackers.align.samples import Measurement, TemplateSamples

FIT = np.dtype(
    [
        ("solution", "f8", SOLVED),
        ("system", "f8", (SOLVED, SOLVED + 1)),  # its covariance, and the last Gauss-Newton step
        ("noise_variance", "f8"),  # of one sample
        ("explained", "f8"),  # the energy of the counts that the move explains
        ("unexplained", "f8"),  # the energy of the edges in the residual
        ("rows", "f4", (SOLVED + 1, SAMPLES)),  # the Jacobian, then the residual
        ("robust_weights", "f4", SAMPLES),  # 0 where something else makes the events
    ],
    align=True,
)
RESIDUAL = SOLVED  # its row
PREDICTED = POSE + GAIN  # the prediction is its own derivative by the log gain

_MOST_ITERATIONS = 8
_CONVERGED_PX = 0.07
_VARIANCE_FLOOR = 0.01
_CHANCE_CORRELATED_ENERGY = 4.0  # in units of the noise variance

# The squared residual that is expected of an inlier: a floor, and a multiple of each of these.
_INLIER_FLOOR = 0.03
_INLIER_PER_COUNT = 0.3  # events are quantised
_INLIER_PER_SQUARED_COUNT = 0.15  # the template is not exact
_INLIER_PER_NOISE_EVENT = 0.0005


@kernel
def linearise(feature: Record, window: Record, counts: Array, fit: Record, weights: Array) -> None:
    """Write the model's Jacobian and the residual at `fit.solution` into `fit.rows`.

    The derivatives by the poses and the tilt are those of D: they neglect the small ON excess.
    Samples at which the template is not known lose their `weights`.
    """
    rows = fit.rows
    solution = fit.solution
    predicted = rows[PREDICTED]
    by_excess = rows[POSE + ON_EXCESS]
    residual = rows[RESIDUAL]
    gain = math.exp(solution[POSE + GAIN])
    tilt = solution[POSE + TILT :]
    by_tilt = rows[POSE + TILT :]
    for i in range(SAMPLES):
        by_tilt[0, i] = 0
        by_tilt[1, i] = 0
    # Two rows serve as scratch space for the two terms of D.
    start = TemplateSamples(residual, rows[:POSE], by_tilt, weights)
    samples.sample_template(feature, window, solution, tilt, -gain, start)
    end = TemplateSamples(predicted, rows[POSE:], by_tilt, weights)
    samples.sample_template(feature, window, solution[POSE:], tilt, gain, end)
    excess = f32(solution[POSE + ON_EXCESS])
    for i in range(SAMPLES):
        by_excess[i] = abs(predicted[i] + residual[i])
        predicted[i] += residual[i] + excess * by_excess[i]
        residual[i] = counts[i] - predicted[i]


@kernel
def _apply_robust_weights(fit: Record, weights: Array, noise_events: float) -> None:
    """Set `fit.robust_weights` to 1 / (1 + r⁴), and multiply `weights` by them.

    r is the squared residual over that expected of an inlier, both averaged over 3 x 3 samples.
    """
    predicted = fit.rows[PREDICTED]
    residual = fit.rows[RESIDUAL]
    total = f32(1e-6)
    offset = f32(1e-6)
    for i in range(SAMPLES):
        total += weights[i] * fit.robust_weights[i]
        offset += weights[i] * fit.robust_weights[i] * residual[i]
    observed = fit.robust_weights  # the old weights are no longer needed
    expected = np.empty(SAMPLES, f32)
    for i in range(SAMPLES):
        used = f32(weights[i] > 0)
        size = abs(predicted[i])
        observed[i] = used * (residual[i] - offset / total) ** 2
        expected[i] = used * size * (f32(_INLIER_PER_COUNT) + f32(_INLIER_PER_SQUARED_COUNT) * size)
    samples.box_blur(observed)
    samples.box_blur(expected)
    floor = f32(_INLIER_FLOOR + _INLIER_PER_NOISE_EVENT * noise_events)
    for i in range(SAMPLES):
        ratio_squared = (observed[i] / (expected[i] + floor)) ** 2
        fit.robust_weights[i] = f32(1) / (f32(1) + ratio_squared * ratio_squared)
        weights[i] *= fit.robust_weights[i]


@kernel
def solve(
    feature: Record, measurement: Measurement, prior: Prior, robust: bool, fit: Record
) -> None:
    """Fit both poses, the thresholds and the tilt, starting from the prior, and fill the `FIT`."""
    window, counts, taper = measurement
    prior_mean, information = prior
    solution = fit.solution
    system = fit.system
    weights = np.empty(SAMPLES, f32)
    for i in range(SOLVED):
        solution[i] = prior_mean[i]
    fit.robust_weights[:] = 1
    for iteration in range(_MOST_ITERATIONS):
        for i in range(SAMPLES):
            weights[i] = taper[i]
        linearise(feature, window, counts, fit, weights)
        if robust:
            _apply_robust_weights(fit, weights, window.events - window.supported)
        products = samples.centred_gram(fit.rows, weights)
        fit.noise_variance = products[RESIDUAL, RESIDUAL] / (weights.sum() + 1)
        # |counts|² - |residual|²
        explained = products[PREDICTED, PREDICTED] + 2 * products[PREDICTED, RESIDUAL]
        fit.explained = max(explained, 0.0)
        variance = 2 * fit.noise_variance + _VARIANCE_FLOOR  # adjacent samples are not independent
        # The normal equations: (L + JᵀWJ / variance) step = JᵀW residual / variance + L (m - z)
        for i in range(SOLVED):
            system[i, SOLVED] = products[i, RESIDUAL] / variance
            for j in range(SOLVED):
                system[i, j] = information[i, j] + products[i, j] / variance
                system[i, SOLVED] += information[i, j] * (prior_mean[j] - solution[j])
        sweep(system, SOLVED)
        for i in range(SOLVED):
            solution[i] += system[i, SOLVED]
        if iteration and math.hypot(system[POSE, SOLVED], system[POSE + 1, SOLVED]) < _CONVERGED_PX:
            break
    edge_energy = samples.correlated_energy(fit.rows[RESIDUAL], weights if robust else taper)
    fit.unexplained = max(edge_energy - _CHANCE_CORRELATED_ENERGY * fit.noise_variance, 0.0)
