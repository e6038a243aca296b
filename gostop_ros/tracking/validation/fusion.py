"""The one test that every source passes: weigh a measurement against a prediction.

Either both are right, and they are fused; or the measurement is wrong; or the prediction is. Each
case has a prior, from the sources' own doubts. Each gives the innovation d, their difference, a
likelihood: a Student t with both covariances if both are right, and a much wider one if not.
The likeliest case is taken, and the others' probabilities remain as the result's doubt.
"""

import math
from enum import IntEnum

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.small_matrices import (
    Matrix,
    as_matrix,
    inverse_2x2,
    largest_sigma,
    product_2x2,
)
from gostop_ros.tracking.validation import thresholds

_DEGREES_OF_FREEDOM = 5.0


class Outcome(IntEnum):
    """What the test made of a measurement."""

    ALONE = 0  # there is no prediction, or that is the one that is wrong
    FUSED = 1
    REJECTED = 2


@kernel
def _likelihood(dx: float, dy: float, covariance: Matrix, extra_px2: float) -> float:
    """Return the density, up to a constant, of an innovation under covariance + extra I."""
    xx, xy, _, yy = covariance
    xx += extra_px2
    yy += extra_px2
    determinant = xx * yy - xy * xy
    chi2 = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / determinant
    return float(
        (1 + chi2 / _DEGREES_OF_FREEDOM) ** (-_DEGREES_OF_FREEDOM / 2 - 1) / math.sqrt(determinant)
    )


@kernel
def _fuse(measurement: Record, prediction: Record, variance_px2: float) -> None:
    """Update the measurement by the prediction, as a Kalman filter does."""
    own = as_matrix(measurement.covariance)
    gain = product_2x2(
        own, inverse_2x2((own[0] + variance_px2, own[1], own[2], own[3] + variance_px2))
    )
    dx = prediction.x - measurement.x
    dy = prediction.y - measurement.y
    measurement.x += gain[0] * dx + gain[1] * dy
    measurement.y += gain[2] * dx + gain[3] * dy
    for index in range(4):
        measurement.covariance[index // 2, index % 2] = variance_px2 * gain[index]
    fused_sigma_px = math.sqrt(variance_px2) * largest_sigma(gain[0], gain[1], gain[3])
    # A tracker's sigma may hold drift that its covariance does not, and that the prediction shares.
    drift_px2 = measurement.sigma_px**2 - largest_sigma(own[0], own[1], own[3]) ** 2
    measurement.sigma_px = math.sqrt(fused_sigma_px**2 + min(max(drift_px2, 0), variance_px2))
    share = ((gain[0] + gain[3]) / 2) ** 2
    measurement.vx_px_s += share * (prediction.vx_px_s - measurement.vx_px_s)
    measurement.vy_px_s += share * (prediction.vy_px_s - measurement.vy_px_s)
    for i in range(2):
        for j in range(2):
            measurement.warp[i, j] += share / 2 * (prediction.warp[i, j] - measurement.warp[i, j])


@kernel
def _replace(measurement: Record, prediction: Record) -> None:
    measurement.x = prediction.x
    measurement.y = prediction.y
    measurement.vx_px_s = prediction.vx_px_s
    measurement.vy_px_s = prediction.vy_px_s
    measurement.sigma_px = prediction.sigma_px
    for i in range(2):
        for j in range(2):
            measurement.warp[i, j] = prediction.warp[i, j]
            measurement.covariance[i, j] = prediction.sigma_px**2 * (i == j)


@kernel
def weigh(measurement: Record, prediction: Record) -> int:
    """Turn a measurement into the best `ESTIMATE` that both give, and return the `Outcome`.

    Each `doubt` is the probability that this source is plainly wrong. The prediction's error is
    taken to be the same in every direction.
    """
    if not prediction.sigma_px < thresholds.LOCATED_SIGMA_PX:
        return Outcome.ALONE.value
    dx = measurement.x - prediction.x
    dy = measurement.y - prediction.y
    own = as_matrix(measurement.covariance)
    variance_px2 = prediction.sigma_px**2
    doubt = max(measurement.doubt, thresholds.HIDDEN_DOUBT * (1 - measurement.visibility))
    doubt = min(doubt + thresholds.LEAST_DOUBT, 0.99)
    near = _likelihood(dx, dy, own, variance_px2)
    far = _likelihood(dx, dy, own, variance_px2 + thresholds.SCATTER_PX**2)
    both_right = (1 - doubt) * (1 - prediction.doubt) * near
    measurement_wrong = doubt * (1 - prediction.doubt) * far
    prediction_wrong = (1 - doubt) * prediction.doubt * far
    both_wrong = doubt * prediction.doubt * far
    total = both_right + measurement_wrong + prediction_wrong + both_wrong + 1e-300
    if not total > 0 or (measurement_wrong > max(both_right, prediction_wrong)):
        _replace(measurement, prediction)
        measurement.is_predicted = True
        return Outcome.REJECTED.value
    if prediction_wrong > both_right:
        measurement.doubt = (measurement_wrong + both_wrong) / total
        return Outcome.ALONE.value
    _fuse(measurement, prediction, variance_px2)
    measurement.doubt = (measurement_wrong + both_wrong) / total
    return Outcome.FUSED.value
