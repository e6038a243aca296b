"""Move a feature to where its group or a frame puts it, and keep what still holds of its state."""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.trackers.align.feature import (
    LARGEST_LAG_PX,
    OUTLIER_FIT_SCORE,
    POSE,
    STATE,
    VELOCITY,
    clear_pending,
    warp_to_state,
)
from gostop_ros.tracking.trackers.scores import score_after_placing
from gostop_ros.tracking.validation.states import is_confirmed

_PENDING_REACH_PX = 1.5  # the largest move that pending counts can hide
_REJECTED_VISIBILITY = 0.3
# Standard deviations after a restart.
_PLACED_SIGMAS = (0.03, 0.03)  # of the angle and the log scale
_PLACED_VELOCITY_SIGMAS = (50.0, 50.0, 0.5, 0.3)


@kernel
def place_features(features: Array, slots: Array, estimates: Array, t_us: int) -> None:
    """Move each slot's feature to its `ESTIMATE`."""
    for index, slot in enumerate(slots):
        _place(features[slot], estimates[index], t_us)


@kernel
def _place(feature: Record, estimate: Record, t_us: int) -> None:
    dx = estimate.x - feature.mean[0]
    dy = estimate.y - feature.mean[1]
    if feature.no_template:  # only a suggestion, which its first move must bear out
        feature.predicted_move_px[0] = dx
        feature.predicted_move_px[1] = dy
        return
    if is_confirmed(estimate):
        feature.is_unproven = False
    distance_px = math.hypot(dx, dy)
    is_found = estimate.doubt == 0 and not estimate.is_predicted
    fits_well = feature.is_inlier and feature.fit_score >= OUTLIER_FIT_SCORE
    if fits_well and not estimate.is_predicted and feature.last_step_us <= t_us:
        if not is_found:
            _nudge(feature, dx, dy)
            return
        if distance_px < LARGEST_LAG_PX:
            # The filter is still right about the events, which lag by this much.
            feature.lag_compensation_px[0] = dx
            feature.lag_compensation_px[1] = dy
            return
    has_pending = feature.t_us < feature.last_step_us
    if (has_pending or feature.is_inlier) and distance_px < _PENDING_REACH_PX and not is_found:
        return  # its own counts may yet show that move, or that the occluder has left
    _restart(feature, estimate, t_us)
    feature.fit_score = score_after_placing(feature.fit_score, estimate)
    feature.visibility = estimate.visibility
    if estimate.is_predicted:
        feature.visibility = min(estimate.visibility, _REJECTED_VISIBILITY)
    feature.is_inlier = is_found
    feature.pending_since_visible = is_found


@kernel
def _nudge(feature: Record, dx: float, dy: float) -> None:
    """Move a feature that fits well to an offset from its filter's position."""
    dx -= feature.lag_compensation_px[0]
    dy -= feature.lag_compensation_px[1]
    if feature.t_us == feature.last_step_us or math.hypot(dx, dy) > _PENDING_REACH_PX:
        feature.mean[0] += dx
        feature.mean[1] += dy


@kernel
def _restart(feature: Record, estimate: Record, t_us: int) -> None:
    """Restart the filter's pose and velocity at an `ESTIMATE`. The thresholds are kept."""
    mean = feature.mean
    covariance = feature.covariance
    mean[0] = estimate.x - feature.lag_compensation_px[0]
    mean[1] = estimate.y - feature.lag_compensation_px[1]
    warp_to_state(estimate.warp, mean)
    mean[VELOCITY:] = 0
    mean[VELOCITY] = estimate.vx_px_s
    mean[VELOCITY + 1] = estimate.vy_px_s
    feature.velocity_px_s[0] = estimate.vx_px_s
    feature.velocity_px_s[1] = estimate.vy_px_s
    for i in range(STATE):
        if i < POSE or i >= VELOCITY:
            covariance[i, :] = 0
            covariance[:, i] = 0
    for i in range(POSE):
        covariance[i, i] = (estimate.sigma_px if i < 2 else _PLACED_SIGMAS[i - 2]) ** 2
        covariance[VELOCITY + i, VELOCITY + i] = _PLACED_VELOCITY_SIGMAS[i] ** 2
    feature.t_us = t_us
    feature.last_step_us = t_us
    feature.event_rate_hz = 0
    feature.move_px = 0
    clear_pending(feature)
