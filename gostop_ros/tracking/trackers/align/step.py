"""One step of `align`: predict, fit the window, score the fit, and accept its move or not."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import sweep
from gostop_ros.tracking.event_ring import RingView
from gostop_ros.tracking.trackers.align import learning, motion, samples
from gostop_ros.tracking.trackers.align.feature import (
    LARGEST_LAG_PX,
    LOG_SCALE,
    OUTLIER_FIT_SCORE,
    POSE,
    SAMPLES,
    SOLVED,
    clear_pending,
)
from gostop_ros.tracking.trackers.align.fit import solve
from gostop_ros.tracking.trackers.align.motion import Prior
from gostop_ros.tracking.trackers.align.samples import Measurement

_LARGEST_EVENT_RATE_RATIO = 1.5  # more events may also come from an occluder or a lamp

# The least energy that a move must explain, in units of one sample's noise variance.
_MOVE_ENERGY = 20.0  # a fit to pure noise gets to about 12
_MOVE_FROM_REST_ENERGY = 35.0  # a long rest gives chance many tries
_ROBUST_MOVE_ENERGY = 30.0  # and so does the freedom to leave samples out
_REST_US = 300_000

# The fit score is a running mean of the explained fraction, weighted by each window's evidence.
_CHANCE_EVIDENCE = 20.0  # in units of the noise variance
_FIT_SCORE_MEMORY = 1.0  # in squared events
_LARGEST_FIT_SCORE_WEIGHT = 0.2
_QUIET_RECOVERY = 0.1
# With less than both of these, a clump of noise could pass for an edge.
_EDGE_EVENTS = 8
_EDGE_EVIDENCE = 0.5

# Occlusion.
_ROBUST_FIT_BELOW = 0.75  # under this explained fraction, a robust fit is tried
_LEAST_CENTRE_WEIGHT = 0.55  # the robust weight at the centre of a feature that is visible
_VISIBILITY_WEIGHT = 0.3

_PENDING_MEMORY_EVENTS = 600.0

# Lag compensation. A pixel fires only once an edge has climbed part of a threshold into it, so
# events lag the true edge by about that log intensity over the edge's gradient.
_LAG_LOG_INTENSITY = 0.08
_LAG_PER_PX = 0.7

_REFRESH_LOG_SCALE = 0.15  # the change of scale after which the template is blurred anew


@kernel
def step_features(
    features: Array,
    fits: Array,
    slots: Array,
    windows: Array,
    ring: RingView,
    size: tuple[int, int],
    now_us: int,
) -> bool:
    """Step each slot, and return whether any template is now stale.

    Args:
        features: The `FEATURE`s, by slot.
        fits: One `FIT`, as scratch space.
        slots: The n slots to step.
        windows: The `WINDOW`s, by slot.
        ring: The events, for features that learn their templates.
        size: The sensor's width and height.
        now_us: The end of the windows.
    """
    any_stale = False
    for slot in slots:
        feature = features[slot]
        window = windows[slot]
        was_moving = feature.last_step_us == feature.t_us
        if was_moving and window.start_us > feature.last_step_us:  # events were lost in between
            mean, covariance = motion.predict(feature, window.start_us - feature.t_us, 1.0)
            motion.keep_end_state(feature, mean, covariance, window.start_us)
        feature.last_step_us = now_us
        counts, taper = _add_to_pending(feature, window, size)
        measurement = Measurement(window, counts, taper)
        velocity_factor = 1.0
        if not feature.no_template:
            velocity_factor = _step_with_template(feature, measurement, ring, now_us, fits[0])
        elif learning.step_without_template(feature, measurement, ring, now_us):
            clear_pending(feature)
        feature.velocity_factor = velocity_factor
        any_stale |= feature.stale_template
    return any_stale


@kernel
def _add_to_pending(feature: Record, window: Record, size: tuple[int, int]) -> tuple[Array, Array]:
    """Add a window to the feature's pending ones. Return their sampled counts, and the weights."""
    width, height = size
    counts = feature.pending_counts
    taper = np.empty(SAMPLES, np.float32)
    new_counts = np.empty(SAMPLES, np.float32)
    samples.sample_counts(window, width, height, new_counts, taper)
    # Noise piles up, so it must decay. What an occluder adds, it takes away again when it leaves.
    decaying_events = window.events
    if feature.fit_score < OUTLIER_FIT_SCORE:
        decaying_events -= window.supported
    decay = np.float32(math.exp(-decaying_events / _PENDING_MEMORY_EVENTS))
    for i in range(SAMPLES):
        counts[i] = decay * counts[i] + new_counts[i]
    feature.pending_events += window.supported
    return counts, taper


@kernel
def _step_with_template(
    feature: Record, measurement: Measurement, ring: RingView, now_us: int, fit: Record
) -> float:
    """Update a feature by its counts. Return the factor on its last velocity that holds now."""
    elapsed_us = max(now_us - feature.t_us, 1)
    # Events come in proportion to speed, so their rate shows a sudden stop before any fit can.
    event_rate_hz = (feature.pending_events + 1) * 1e6 / elapsed_us
    event_rate_ratio = 1.0
    if feature.event_rate_hz:
        event_rate_ratio = min(_LARGEST_EVENT_RATE_RATIO, event_rate_hz / feature.event_rate_hz)
    mean, covariance = motion.predict(feature, elapsed_us, event_rate_ratio)
    sweep(covariance, SOLVED)
    prior = Prior(mean, covariance)

    solve(feature, measurement, prior, False, fit)
    above_noise = _update_fit_score(feature, measurement.window, fit)
    # Fitting noise would walk a still track away. The counts stay pending instead, so that a move
    # too slow for one window still adds up.
    least_energy = _MOVE_FROM_REST_ENERGY if elapsed_us > _REST_US else _MOVE_ENERGY
    moved = fit.explained > least_energy * fit.noise_variance
    visible = True
    if above_noise and _explained_fraction(fit) < _ROBUST_FIT_BELOW:
        best_score = max(_explained_fraction(fit), feature.fit_score)
        plain_fit_is_usable = best_score >= OUTLIER_FIT_SCORE and moved
        plain_solution = fit.solution.copy()
        plain_system = fit.system.copy()
        solve(feature, measurement, prior, True, fit)
        visible = samples.centre_mean(fit.robust_weights) >= _LEAST_CENTRE_WEIGHT
        moved = fit.explained > max(least_energy, _ROBUST_MOVE_ENERGY) * fit.noise_variance
        moved &= visible and _explained_fraction(fit) >= OUTLIER_FIT_SCORE
        if plain_fit_is_usable and not moved:  # a sudden move, which only the whole patch follows
            fit.solution[:] = plain_solution
            fit.system[:] = plain_system
            moved = True
    # A quiet window does not show that a hidden feature is back: a blank occluder is quiet too.
    if moved or not visible or feature.pending_since_visible:
        feature.visibility += _VISIBILITY_WEIGHT * (visible - feature.visibility)
        feature.is_inlier = visible
    if not moved:
        return motion.velocity_factor(elapsed_us, event_rate_ratio)
    _accept_move(feature, ring, prior, fit, now_us)
    clear_pending(feature)
    feature.event_rate_hz = event_rate_hz
    feature.pending_since_visible = visible
    return 1.0


@kernel
def _explained_fraction(fit: Record) -> float:
    return float(fit.explained / (fit.explained + fit.unexplained + 1e-9))


@kernel
def _update_fit_score(feature: Record, window: Record, fit: Record) -> bool:
    """Move the fit score towards this fit's. Return whether the window was above the noise."""
    evidence = fit.explained + fit.unexplained
    weight = min(
        (evidence - _CHANCE_EVIDENCE * fit.noise_variance) / _FIT_SCORE_MEMORY,
        _LARGEST_FIT_SCORE_WEIGHT,
    )
    if weight > 0 and (window.supported >= _EDGE_EVENTS or evidence >= _EDGE_EVIDENCE):
        feature.fit_score += weight * (_explained_fraction(fit) - feature.fit_score)
        return True
    # Without a recovery, chance would wear a still track's score down, bit by bit.
    if feature.fit_score >= OUTLIER_FIT_SCORE:
        feature.fit_score += _QUIET_RECOVERY * (1 - feature.fit_score)
    return False


@kernel
def _accept_move(feature: Record, ring: RingView, prior: Prior, fit: Record, now_us: int) -> None:
    """Update the Kalman filter by a fit, and learn from its events if the template needs them."""
    mean, covariance = motion.posterior(prior, fit.solution, fit.system)
    dx = mean[POSE] - mean[0]
    dy = mean[POSE + 1] - mean[1]
    elapsed_s = max(now_us - feature.t_us, 1) / 1e6
    feature.velocity_px_s[0] = dx / elapsed_s
    feature.velocity_px_s[1] = dy / elapsed_s
    if feature.template_from_events:
        learning.learn(feature, ring, mean, now_us)
    motion.keep_end_state(feature, mean, covariance, now_us)
    feature.move_px = math.hypot(dx, dy)
    _update_lag_compensation(feature, dx, dy)
    if abs(feature.mean[LOG_SCALE] - feature.template_log_scale) > _REFRESH_LOG_SCALE:
        feature.stale_template = True


@kernel
def _update_lag_compensation(feature: Record, dx: float, dy: float) -> None:
    """Add part of a move to the lag compensation, up to the edges' full lag: a backlash model."""
    lag_x = feature.lag_compensation_px[0] + _LAG_PER_PX * dx
    lag_y = feature.lag_compensation_px[1] + _LAG_PER_PX * dy
    full_lag_px = _LAG_LOG_INTENSITY * math.exp(feature.mean[LOG_SCALE]) / feature.edge_gradient
    shrink = min(1.0, min(full_lag_px, LARGEST_LAG_PX) / (math.hypot(lag_x, lag_y) + 1e-9))
    feature.lag_compensation_px[0] = shrink * lag_x
    feature.lag_compensation_px[1] = shrink * lag_y
