"""One step of `align`: fit the window, judge the fit, and take it or leave it."""

import math

import numpy as np

from gostop_ros.compiled import Record, kernel
from gostop_ros.streams.data import Array
from gostop_ros.tracking.trackers.align import motion, samples
from gostop_ros.tracking.trackers.align.feature import GAIN, POSE, SAMPLES, SOLVED
from gostop_ros.tracking.trackers.align.small_matrices import sweep

_MOST_ITERATIONS = 8
_CONVERGED_PX = 0.07
_VARIANCE_FLOOR = 0.01
_FASTEST_PACE = 1.5  # more events may also come from an occluder or a lamp

# Energies below are in units of one sample's noise variance.
_MOVE_ENERGY = 20.0  # the least that a move must explain: a fit to pure noise gets to about 12
_MOVE_FROM_REST_ENERGY = 35.0  # a long rest gives chance many tries
_REST_US = 300_000
_CHANCE_SHARED_ENERGY = 4.0
_CHANCE_EVIDENCE = 20.0
_HEALTH_MEMORY = 1.0  # in squared events
_FASTEST_HEALTH_CHANGE = 0.2
_QUIET_RECOVERY = 0.1
_EDGE_EVENTS, _EDGE_EVIDENCE = 8, 0.5  # with less of both, a clump of noise could pass for an edge
_FOREIGN_HEALTH = 0.65  # under this, something else is making the events
_HELD_MEMORY_EVENTS = 600.0

# A pixel fires only once an edge has climbed part of a threshold into it, so events trail
# the true edge by about that brightness over the edge's slope.
_TRAILING_LOG_BRIGHTNESS = 0.075
_LARGEST_LEAD_PX = 1.0
_LEAD_PER_PX = 0.7


@kernel
def _fit(
    feature: Record, window: Record, counts: Array, taper: Array, prior: Array, swept: Array
) -> tuple[Array, Array, float, float, float]:
    """Gauss-Newton over both poses and the gain.

    Return the solution, its covariance, the noise's variance, the energy of the counts that
    the move explains, and the energy of the edges that it leaves unexplained.
    """
    rows = np.empty((SOLVED + 1, SAMPLES), np.float32)  # the Jacobian, then the residual
    change, residual = rows[POSE + GAIN], rows[SOLVED]  # the change is its own slope by log gain
    solved, system = prior[:SOLVED].copy(), np.empty((SOLVED, SOLVED + 1))
    noise = explained = 0.0
    for iteration in range(_MOST_ITERATIONS):
        gain, weights = math.exp(solved[POSE + GAIN]), taper.copy()
        samples.look(feature, window, solved[:POSE], -gain, residual, rows[:POSE], weights)
        samples.look(feature, window, solved[POSE:], gain, change, rows[POSE:], weights)
        for i in range(SAMPLES):
            change[i] += residual[i]
            residual[i] = counts[i] - change[i]
        products = samples.gram(rows, weights)
        noise = products[SOLVED, SOLVED] / (weights.sum() + 1)
        explained = products[POSE + GAIN, POSE + GAIN] + 2 * products[POSE + GAIN, SOLVED]
        variance = 2 * noise + _VARIANCE_FLOOR  # neighbouring samples are not independent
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
    unexplained = samples.shared_energy(residual, taper) - _CHANCE_SHARED_ENERGY * noise
    return solved, system, noise, max(explained, 0.0), max(unexplained, 0.0)


@kernel
def _follow_lead(feature: Record, dx: float, dy: float) -> None:
    """Turn the lead towards the latest move, like the slack in a gear."""
    lead_x, lead_y = feature.lead_px[0] + _LEAD_PER_PX * dx, feature.lead_px[1] + _LEAD_PER_PX * dy
    full_px = _TRAILING_LOG_BRIGHTNESS * math.exp(feature.mean[3]) / feature.edge_slope
    shrink = min(1.0, min(full_px, _LARGEST_LEAD_PX) / (math.hypot(lead_x, lead_y) + 1e-9))
    feature.lead_px[0], feature.lead_px[1] = shrink * lead_x, shrink * lead_y


@kernel
def _follow_health(
    feature: Record, window: Record, noise: float, explained: float, unexplained: float
) -> float:
    """Move the health towards the window's fit, as far as its evidence warrants; return the fit."""
    evidence = explained + unexplained
    fit = explained / (evidence + 1e-9)
    weight = min((evidence - _CHANCE_EVIDENCE * noise) / _HEALTH_MEMORY, _FASTEST_HEALTH_CHANGE)
    if weight > 0 and (window.supported >= _EDGE_EVENTS or evidence >= _EDGE_EVIDENCE):
        feature.health += weight * (fit - feature.health)
    elif feature.health >= _FOREIGN_HEALTH:  # or chance would wear a still track down, bit by bit
        feature.health += _QUIET_RECOVERY * (1 - feature.health)
    return fit


@kernel
def _step_feature(feature: Record, window: Record, now_us: int, width: int, height: int) -> float:
    """Update the feature by its window. Return the share of its velocity that still holds."""
    if window.start_us > feature.read_us == feature.t_us:  # events were lost while it moved
        mean, covariance = motion.predict(feature, window.start_us - feature.t_us, 1.0)
        motion.adopt(feature, mean, covariance, window.start_us)
    feature.read_us = now_us
    feature.held_events += window.supported
    # Events come in proportion to speed, so their rate shows a sudden stop before any fit can.
    event_rate_hz = (feature.held_events + 1) * 1e6 / max(now_us - feature.t_us, 1)
    pace = min(_FASTEST_PACE, event_rate_hz / feature.event_rate_hz)
    prior, swept = motion.predict(feature, now_us - feature.t_us, pace)
    sweep(swept, SOLVED)

    counts, taper = np.empty(SAMPLES, np.float32), np.empty(SAMPLES, np.float32)
    samples.measure(window, width, height, counts, taper)
    fading = np.float32(math.exp(-window.events / _HELD_MEMORY_EVENTS))
    for i in range(SAMPLES):
        counts[i] += fading * feature.held_counts[i]
    solved, system, noise, explained, unexplained = _fit(
        feature, window, counts, taper, prior, swept
    )

    fit = _follow_health(feature, window, noise, explained, unexplained)

    # Fitting noise would walk a still track away. The counts are kept instead, so that a move
    # too slow for one window still adds up.
    at_rest = now_us - feature.t_us > _REST_US
    inconclusive = explained <= (_MOVE_FROM_REST_ENERGY if at_rest else _MOVE_ENERGY) * noise
    for i in range(SAMPLES):
        feature.held_counts[i] = counts[i] * np.float32(inconclusive)
    if inconclusive or max(fit, feature.health) < _FOREIGN_HEALTH:
        return motion.velocity_kept(now_us - feature.t_us, pace)

    mean, covariance = motion.posterior(prior, swept, solved, system)
    dx, dy = mean[POSE] - mean[0], mean[POSE + 1] - mean[1]
    elapsed_s = max(now_us - feature.t_us, 1) / 1e6
    feature.velocity_px_s[0], feature.velocity_px_s[1] = dx / elapsed_s, dy / elapsed_s
    motion.adopt(feature, mean, covariance, now_us)
    feature.move_px, feature.event_rate_hz, feature.held_events = (
        math.hypot(dx, dy),
        event_rate_hz,
        0,
    )
    _follow_lead(feature, dx, dy)
    return 1.0


@kernel
def step_features(
    features: Array,
    slots: Array,
    windows: Array,
    now_us: int,
    width: int,
    height: int,
    estimates: Array,
) -> None:
    """Step each slot, and write its `ESTIMATE`."""
    for index, slot in enumerate(slots):
        feature, estimate = features[slot], estimates[index]
        kept = _step_feature(feature, windows[slot], now_us, width, height)
        estimate.x = feature.mean[0] + feature.lead_px[0]
        estimate.y = feature.mean[1] + feature.lead_px[1]
        estimate.angle_rad, estimate.log_scale = feature.mean[2], feature.mean[3]
        estimate.vx_px_s, estimate.vy_px_s = kept * feature.velocity_px_s
        estimate.health = feature.health
        for i in range(2):
            for j in range(2):
                # The lead is a rough correction, so it counts as an error of its own size.
                doubt = feature.lead_px[i] * feature.lead_px[j]
                estimate.covariance_px2[i, j] = feature.covariance[i, j] + doubt
