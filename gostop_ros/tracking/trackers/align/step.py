"""One step of `align`: fit the window, judge the fit, and take it or leave it."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import largest_sigma, sweep
from gostop_ros.tracking.trackers.align import learning, motion, samples
from gostop_ros.tracking.trackers.align.feature import (
    GAIN,
    POSE,
    SAMPLES,
    SOLVED,
    STATE,
    VELOCITY,
    read_warp,
    write_warp,
)
from gostop_ros.tracking.trackers.align.fit import solve

_FASTEST_PACE = 1.5  # more events may also come from an occluder or a lamp

# Energies below are in units of one sample's noise variance.
_MOVE_ENERGY = 20.0  # the least that a move must explain: a fit to pure noise gets to about 12
_MOVE_FROM_REST_ENERGY = 35.0  # a long rest gives chance many tries
_ROBUST_MOVE_ENERGY = 30.0  # and so does the freedom to leave samples out
_REST_US = 300_000
_CHANCE_EVIDENCE = 20.0
_HEALTH_MEMORY = 1.0  # in squared events
_FASTEST_HEALTH_CHANGE = 0.2
_QUIET_RECOVERY = 0.1
_EDGE_EVENTS, _EDGE_EVIDENCE = 8, 0.5  # with less of both, a clump of noise could pass for an edge
_FOREIGN_HEALTH = 0.65  # under this, something else is making the events
_SUSPECT_FIT = 0.75  # under this, the part of the patch that fits is tried alone
_LEAST_CORE_TRUST = 0.55
_VISIBILITY_WEIGHT = 0.3
_HELD_MEMORY_EVENTS = 600.0
_HELD_REACH_PX = 1.5

# A pixel fires only once an edge has climbed part of a threshold into it, so events trail
# the true edge by about that brightness over the edge's slope.
_TRAILING_LOG_BRIGHTNESS = 0.08
_LARGEST_LEAD_PX = 2.0
_LEAD_PER_PX = 0.7
# A faint feature can move a long way, its slack, before it fires at all.
_SIGMA_PER_SLACK_PX2 = 0.04

_TEMPLATE_LOG_SCALE_STEP = 0.15
_PLACED_SIGMAS = (0.03, 0.03)  # of the angle and the log scale
_PLACED_VELOCITY_SIGMAS = (50.0, 50.0, 0.5, 0.3)


@kernel
def _follow_lead(feature: Record, dx: float, dy: float) -> None:
    """Turn the lead towards the latest move, like the slack in a gear."""
    lead_x, lead_y = feature.lead_px[0] + _LEAD_PER_PX * dx, feature.lead_px[1] + _LEAD_PER_PX * dy
    full_px = _TRAILING_LOG_BRIGHTNESS * math.exp(feature.mean[3]) / feature.edge_slope
    shrink = min(1.0, min(full_px, _LARGEST_LEAD_PX) / (math.hypot(lead_x, lead_y) + 1e-9))
    feature.lead_px[0], feature.lead_px[1] = shrink * lead_x, shrink * lead_y


@kernel
def _share_explained(fit: Record) -> float:
    return float(fit.explained / (fit.explained + fit.unexplained + 1e-9))


@kernel
def _follow_health(feature: Record, window: Record, fit: Record) -> bool:
    """Move the health towards the fit, as far as its evidence warrants; return if there is any."""
    evidence = fit.explained + fit.unexplained
    weight = min((evidence - _CHANCE_EVIDENCE * fit.noise) / _HEALTH_MEMORY, _FASTEST_HEALTH_CHANGE)
    if weight > 0 and (window.supported >= _EDGE_EVENTS or evidence >= _EDGE_EVIDENCE):
        feature.health += weight * (_share_explained(fit) - feature.health)
        return True
    if feature.health >= _FOREIGN_HEALTH:  # or chance would wear a still track down, bit by bit
        feature.health += _QUIET_RECOVERY * (1 - feature.health)
    return False


@kernel
def _take_move(
    feature: Record, ring: Array, head: int, prior: Array, swept: Array, fit: Record, now_us: int
) -> None:
    mean, covariance = motion.posterior(prior, swept, fit.solved, fit.system)
    dx, dy = mean[POSE] - mean[0], mean[POSE + 1] - mean[1]
    elapsed_s = max(now_us - feature.t_us, 1) / 1e6
    feature.velocity_px_s[0], feature.velocity_px_s[1] = dx / elapsed_s, dy / elapsed_s
    if feature.from_events:
        learning.learn(feature, ring, head, mean, now_us)
    motion.adopt(feature, mean, covariance, now_us)
    feature.move_px = math.hypot(dx, dy)
    _follow_lead(feature, dx, dy)
    if abs(feature.mean[3] - feature.template_log_scale) > _TEMPLATE_LOG_SCALE_STEP:
        feature.stale_template = True


@kernel
def _held_counts(feature: Record, window: Record, width: int, height: int) -> tuple[Array, Array]:
    """Add the window to the held ones. Return their samples, and the samples' weights."""
    counts, taper = feature.held_counts, np.empty(SAMPLES, np.float32)
    fresh = np.empty(SAMPLES, np.float32)
    samples.measure(window, width, height, fresh, taper)
    # Noise piles up, so it must fade. What an occluder adds, it takes away again when it leaves.
    fading_events = window.events - window.supported * (feature.health < _FOREIGN_HEALTH)
    fading = np.float32(math.exp(-fading_events / _HELD_MEMORY_EVENTS))
    for i in range(SAMPLES):
        counts[i] = fading * counts[i] + fresh[i]
    feature.held_events += window.supported
    return counts, taper


@kernel
def _drop_held(feature: Record) -> None:
    feature.held_counts[:] = 0
    feature.held_events = 0


@kernel
def _step_feature(
    feature: Record, window: Record, ring: Array, head: int, counts: Array, taper: Array,
    now_us: int, fit: Record,
) -> float:  # fmt: skip
    """Update the feature by its counts. Return the share of its velocity that still holds."""
    elapsed_us = max(now_us - feature.t_us, 1)
    # Events come in proportion to speed, so their rate shows a sudden stop before any fit can.
    event_rate_hz = (feature.held_events + 1) * 1e6 / elapsed_us
    pace = min(_FASTEST_PACE, event_rate_hz / feature.event_rate_hz) if feature.event_rate_hz else 1
    prior, swept = motion.predict(feature, elapsed_us, pace)
    sweep(swept, SOLVED)

    solve(feature, window, counts, taper, prior, swept, False, fit)
    telling = _follow_health(feature, window, fit)
    # Fitting noise would walk a still track away. The counts are kept instead, so that a move
    # too slow for one window still adds up.
    least_energy = _MOVE_FROM_REST_ENERGY if elapsed_us > _REST_US else _MOVE_ENERGY
    moved = fit.explained > least_energy * fit.noise
    visible = True
    if telling and _share_explained(fit) < _SUSPECT_FIT:
        tolerable = max(_share_explained(fit), feature.health) >= _FOREIGN_HEALTH and moved
        solved, system = fit.solved.copy(), fit.system.copy()
        solve(feature, window, counts, taper, prior, swept, True, fit)
        visible = samples.core_mean(fit.trust) >= _LEAST_CORE_TRUST
        moved = fit.explained > max(least_energy, _ROBUST_MOVE_ENERGY) * fit.noise
        moved &= visible and _share_explained(fit) >= _FOREIGN_HEALTH
        if tolerable and not moved:  # a sudden move, which only the whole patch can follow
            fit.solved[:], fit.system[:], moved = solved, system, True
    if moved or not visible or feature.held_since_seen:  # a blank cover is quiet too
        feature.visibility += _VISIBILITY_WEIGHT * (visible - feature.visibility)
        feature.following = visible
    if not moved:
        return motion.velocity_kept(elapsed_us, pace)
    _take_move(feature, ring, head, prior, swept, fit, now_us)
    _drop_held(feature)
    feature.event_rate_hz, feature.held_since_seen = event_rate_hz, visible
    return 1.0


@kernel
def _write_estimate(feature: Record, velocity_kept: float, estimate: Record) -> None:
    lead_x, lead_y, covariance = feature.lead_px[0], feature.lead_px[1], feature.covariance
    estimate.x, estimate.y = feature.mean[0] + lead_x, feature.mean[1] + lead_y
    write_warp(feature.mean, estimate.warp)
    estimate.vx_px_s = velocity_kept * feature.velocity_px_s[0]
    estimate.vy_px_s = velocity_kept * feature.velocity_px_s[1]
    # The lead is a rough correction, so it counts as an error of its own size.
    estimate.sigma_px = largest_sigma(
        covariance[0, 0] + lead_x**2,
        covariance[0, 1] + lead_x * lead_y,
        covariance[1, 1] + lead_y**2,
    )
    if not feature.blind:
        slack_px = math.exp(feature.mean[3] - feature.mean[GAIN]) / feature.weakest_slope
        slack_sigma_px = min(_SIGMA_PER_SLACK_PX2 * slack_px**2, 10.0)
        estimate.sigma_px = math.hypot(estimate.sigma_px, slack_sigma_px)
    estimate.sigma_px = math.hypot(estimate.sigma_px, feature.seed_sigma_px)
    estimate.health, estimate.visibility = feature.health, feature.visibility * (not feature.blind)
    estimate.following, estimate.blind = feature.following, feature.blind
    estimate.self_taught, estimate.off_centre = feature.from_events, feature.off_centre


@kernel
def step_features(
    features: Array, slots: Array, windows: Array, ring: Array, head: int,
    now_us: int, width: int, height: int, fits: Array, estimates: Array,
) -> bool:  # fmt: skip
    """Step each slot, and write its `ESTIMATE`. Return whether any template is now stale."""
    any_stale = False
    for index, slot in enumerate(slots):
        feature, window, kept = features[slot], windows[slot], 1.0
        if window.start_us > feature.read_us == feature.t_us:  # events were lost while it moved
            mean, covariance = motion.predict(feature, window.start_us - feature.t_us, 1.0)
            motion.adopt(feature, mean, covariance, window.start_us)
        feature.read_us = now_us
        counts, taper = _held_counts(feature, window, width, height)
        if not feature.blind:
            kept = _step_feature(feature, window, ring, head, counts, taper, now_us, fits[0])
        elif learning.look_for_first_move(feature, window, ring, head, counts, taper, now_us):
            _drop_held(feature)
        _write_estimate(feature, kept, estimates[index])
        any_stale |= feature.stale_template
    return any_stale


@kernel
def place_features(features: Array, slots: Array, estimates: Array, t_us: int) -> None:
    """Put each feature at its `ESTIMATE`."""
    for index, slot in enumerate(slots):
        feature, estimate = features[slot], estimates[index]
        mean, covariance = feature.mean, feature.covariance
        dx, dy = estimate.x - mean[0], estimate.y - mean[1]
        if feature.blind:
            feature.suggested_px[0], feature.suggested_px[1] = dx, dy
            continue
        resting = (
            feature.following and feature.health >= _FOREIGN_HEALTH and feature.read_us <= t_us
        )
        if resting and estimate.following and math.hypot(dx, dy) < _LARGEST_LEAD_PX:
            feature.lead_px[0], feature.lead_px[1] = dx, dy  # its pixels still trail as they did
            continue
        if (
            math.hypot(dx, dy) < _HELD_REACH_PX
            and feature.t_us < feature.read_us
            and not estimate.following
        ):
            continue  # its held counts may yet show that small a move, or that the cover has left
        mean[0], mean[1] = estimate.x - feature.lead_px[0], estimate.y - feature.lead_px[1]
        mean[VELOCITY:] = 0
        read_warp(mean, estimate.warp)
        mean[VELOCITY] = feature.velocity_px_s[0] = estimate.vx_px_s
        mean[VELOCITY + 1] = feature.velocity_px_s[1] = estimate.vy_px_s
        for i in range(STATE):
            if i < POSE or i >= VELOCITY:
                covariance[i, :] = covariance[:, i] = 0
        for i in range(POSE):
            covariance[i, i] = (estimate.sigma_px if i < 2 else _PLACED_SIGMAS[i - 2]) ** 2
            covariance[VELOCITY + i, VELOCITY + i] = _PLACED_VELOCITY_SIGMAS[i] ** 2
        feature.t_us = feature.read_us = t_us
        feature.event_rate_hz = feature.move_px = 0
        feature.health, feature.visibility = estimate.health, estimate.visibility
        feature.following = feature.held_since_seen = estimate.following
        _drop_held(feature)
