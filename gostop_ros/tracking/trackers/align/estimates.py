"""Write a feature's `ESTIMATE`: its pose, and how far that can be trusted."""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import largest_sigma
from gostop_ros.tracking.trackers.align.feature import GAIN, LOG_SCALE, state_to_warp
from gostop_ros.tracking.trackers.scores import doubt_at, misfit_variance_px2

# The dead band is the distance that a feature can move before it fires at all.
_SIGMA_PER_DEAD_BAND_PX2 = 0.04
_LARGEST_DEAD_BAND_SIGMA_PX = 10.0

_UNSURE_DOUBT = 0.35  # too much to be TRACKING alone, and too little to be given up

# A patch that takes in another surface fits fairly well while it drifts. So does something among
# all that passes over a covered feature, once its fit has broken down. So before a feature is
# sure, a penalty is taken off its score.
_PENALTY = 0.13
_BROKEN_FIT_SCORE = 0.55
_MENDED_FIT_SCORE = 0.9
_BROKEN_PENALTY = 0.2

# A template from events may be that of an edge that passed the point. A corner at the point
# itself, seen from the start, proves that it is not. So does the group: see `placing`.
_PROVING_PX = 12.0
_PROVING_SIGMA_PX = 2.0
_NO_TEMPLATE_SIGMA_PX = 3.0  # so wide that no group can confirm it
_CONTRADICTED_DOUBT = 0.9


@kernel
def _dead_band_sigma_px(feature: Record) -> float:
    # The contrast threshold over the weakest gradient, in the image.
    dead_band_px = math.exp(feature.mean[LOG_SCALE] - feature.mean[GAIN]) / feature.weakest_gradient
    return float(min(_SIGMA_PER_DEAD_BAND_PX2 * dead_band_px**2, _LARGEST_DEAD_BAND_SIGMA_PX))


@kernel
def _write_errors(feature: Record, estimate: Record) -> None:
    """Write the covariance, by which the group is weighed, and the sigma, which adds the biases."""
    variance_px2 = feature.seed_sigma_px**2 + misfit_variance_px2(feature.fit_score)
    # The lag compensation is rough, so it counts as an error of its own size.
    bias_px2 = feature.lag_compensation_px[0] ** 2 + feature.lag_compensation_px[1] ** 2
    if feature.no_template:
        variance_px2 += _NO_TEMPLATE_SIGMA_PX**2
    elif feature.t_us < feature.last_step_us:  # it saw no move, and may have missed one
        variance_px2 += _dead_band_sigma_px(feature) ** 2
    else:
        bias_px2 += _dead_band_sigma_px(feature) ** 2
    covariance = estimate.covariance
    for i in range(2):
        for j in range(2):
            covariance[i, j] = feature.covariance[i, j]
        covariance[i, i] += variance_px2
    sigma_px = largest_sigma(covariance[0, 0], covariance[0, 1], covariance[1, 1])
    estimate.sigma_px = math.sqrt(sigma_px**2 + bias_px2)


@kernel
def _judge(feature: Record, estimate: Record) -> float:
    """Update what is held against a feature, and return its doubt."""
    if feature.no_template:
        return _UNSURE_DOUBT if feature.is_inlier else _CONTRADICTED_DOUBT
    least_score = _MENDED_FIT_SCORE if feature.is_broken else _BROKEN_FIT_SCORE
    feature.is_broken = feature.fit_score < least_score
    penalty = _BROKEN_PENALTY if feature.is_broken else _PENALTY
    doubt = max(
        doubt_at(feature.fit_score), min(doubt_at(feature.fit_score - penalty), _UNSURE_DOUBT)
    )
    if feature.is_unproven:
        gone_px = math.hypot(estimate.x - feature.seed_xy[0], estimate.y - feature.seed_xy[1])
        feature.is_unproven = (
            feature.off_centre
            or gone_px > _PROVING_PX
            or estimate.sigma_px > _PROVING_SIGMA_PX
            or doubt >= _UNSURE_DOUBT
        )
    return max(doubt, _UNSURE_DOUBT * feature.is_unproven)


@kernel
def write_estimates(features: Array, slots: Array, estimates: Array) -> None:
    """Write an `ESTIMATE` for each of the slots, which have just been stepped."""
    for index, slot in enumerate(slots):
        feature = features[slot]
        estimate = estimates[index]
        estimate.x = feature.mean[0] + feature.lag_compensation_px[0]
        estimate.y = feature.mean[1] + feature.lag_compensation_px[1]
        state_to_warp(feature.mean, estimate.warp)
        estimate.vx_px_s = feature.velocity_factor * feature.velocity_px_s[0]
        estimate.vy_px_s = feature.velocity_factor * feature.velocity_px_s[1]
        _write_errors(feature, estimate)
        estimate.doubt = _judge(feature, estimate)
        estimate.visibility = feature.visibility
        estimate.is_predicted = False
