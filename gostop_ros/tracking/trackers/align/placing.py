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
from gostop_ros.tracking.validation.judge import is_confirmed

_PENDING_REACH_PX = 1.5  # the largest move that pending counts can hide
_FREE_SIGMAS = 3.0  # a feature that sees its own moves is left alone this near a prediction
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
    has_pending = feature.t_us < feature.last_step_us
    fits_well = feature.is_inlier and feature.fit_score >= OUTLIER_FIT_SCORE
    fits_well &= not estimate.is_predicted and feature.last_step_us <= t_us
    is_found = estimate.is_from_frame
    if is_found:
        if fits_well and distance_px < LARGEST_LAG_PX:
            # The filter is still right about the events, which lag by this much.
            feature.lag_compensation_px[0] = dx
            feature.lag_compensation_px[1] = dy
            return
    elif not has_pending:
        # It follows its own events. Nudges would add up, and drag it after another body.
        if fits_well or distance_px < _FREE_SIGMAS * estimate.sigma_px:
            return
    elif distance_px < _PENDING_REACH_PX:
        return  # its pending counts may yet show that move, or that the occluder has left
    elif fits_well:  # it is too faint to have seen the move
        feature.mean[0] = estimate.x - feature.lag_compensation_px[0]
        feature.mean[1] = estimate.y - feature.lag_compensation_px[1]
        return
    _restart(feature, estimate, t_us)
    feature.fit_score = score_after_placing(feature.fit_score, estimate)
    feature.visibility = estimate.visibility
    if estimate.is_predicted:
        feature.visibility = min(estimate.visibility, _REJECTED_VISIBILITY)
    feature.is_inlier = is_found
    feature.pending_since_visible = is_found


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
