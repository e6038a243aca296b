"""The constant-velocity Kalman filter that gives the fit its prior and takes its result.

A window's events depend on the poses at both of its ends. So a step works on a joint state of
JOINT entries, [pose at the start, state at the end], and afterwards keeps only the second part.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import propagate_covariance
from gostop_ros.tracking.trackers.align.feature import (
    GAIN,
    JOINT,
    LOG_SCALE,
    ON_EXCESS,
    POSE,
    SOLVED,
    STATE,
    TILT,
    VELOCITY,
)

# White-noise acceleration, as the velocity's standard deviation per √s: in px/s, rad/s and 1/s.
_SPEED_NOISE = 20_000.0
_SPIN_NOISE = 30.0
_ZOOM_RATE_NOISE = 3.0
_LARGEST_PREDICTION_SIGMA_PX = 2.0  # a wider prior lets noise push a track along an edge
# Standard deviations that are added at each step.
_SHIFT_NOISE_PX = 0.05
_ANGLE_NOISE_RAD = 0.002
_LOG_SCALE_NOISE = 0.001
_POSE_VARIANCE_PER_PX = 100.0  # moves are measured with a bias, which only fresh fits undo
_GAIN_NOISE = 0.04
_ON_EXCESS_NOISE = 0.005
_TILT_NOISE = 0.008  # for each √px moved
_TILT_NOISE_PER_ZOOM = 0.04  # for each √ of log scale: a camera that closes in also leans

_VELOCITY_MEMORY_US = 30_000
_LOG_GAIN_BOUNDS = (math.log(1 / 1.3), math.log(1 / 0.08))  # contrast thresholds of 1.3 to 0.08


class Prior(NamedTuple):
    """The predicted joint state.

    Attributes:
        mean: (JOINT,).
        swept: (JOINT, JOINT). The covariance after `sweep` over its first SOLVED entries. Its
            leading block is their information matrix, the block beside that regresses the velocity
            on them, and the last is the velocity's covariance given them.
    """

    mean: Array
    swept: Array


@kernel
def velocity_factor(elapsed_us: int, event_rate_ratio: float) -> float:
    """Return the factor on a velocity that is `elapsed_us` old.

    `event_rate_ratio` is the event rate now over the rate then.
    """
    return event_rate_ratio * min(1.0, (_VELOCITY_MEMORY_US / max(elapsed_us, 1)) ** 2)


@kernel
def predict(feature: Record, elapsed_us: int, event_rate_ratio: float) -> tuple[Array, Array]:
    """Return the joint state's (JOINT,) mean F m, and its (JOINT, JOINT) covariance F P Fᵀ + Q.

    F keeps the present pose, multiplies the velocity by `velocity_factor`, and moves a second
    copy of the pose on at that velocity for `elapsed_us`.
    """
    elapsed_s = max(elapsed_us, 1) / 1e6
    factor = velocity_factor(elapsed_us, event_rate_ratio)
    transition = np.zeros((JOINT, STATE))
    mean = np.zeros(JOINT)
    for i in range(STATE):
        transition[POSE + i, i] = 1 if i < VELOCITY else factor
    for i in range(POSE):
        transition[i, i] = 1
        transition[POSE + i, VELOCITY + i] = factor * elapsed_s
    for i in range(JOINT):
        for j in range(STATE):
            mean[i] += transition[i, j] * feature.mean[j]
    covariance = propagate_covariance(transition, feature.covariance)

    prediction_sigma_px = _SPEED_NOISE * math.sqrt(elapsed_s**3 / 3)
    noise_scale = min(1.0, _LARGEST_PREDICTION_SIGMA_PX / prediction_sigma_px)
    pose_noise = (_SHIFT_NOISE_PX, _SHIFT_NOISE_PX, _ANGLE_NOISE_RAD, _LOG_SCALE_NOISE)
    velocity_noise = (_SPEED_NOISE, _SPEED_NOISE, _SPIN_NOISE, _ZOOM_RATE_NOISE)
    for start in range(POSE):
        end = POSE + start
        velocity = SOLVED + start
        # The drift is common to both poses: it leaves the move between them alone.
        drift = pose_noise[start] ** 2 * (1 + _POSE_VARIANCE_PER_PX * feature.move_px)
        density = (noise_scale * velocity_noise[start]) ** 2
        covariance[start, start] += drift
        covariance[start, end] += drift
        covariance[end, start] += drift
        covariance[end, end] += 1.001 * drift + density * elapsed_s**3 / 3  # never singular
        covariance[end, velocity] += density * elapsed_s**2 / 2
        covariance[velocity, end] += density * elapsed_s**2 / 2
        covariance[velocity, velocity] += density * elapsed_s
    covariance[POSE + GAIN, POSE + GAIN] += _GAIN_NOISE**2
    covariance[POSE + ON_EXCESS, POSE + ON_EXCESS] += _ON_EXCESS_NOISE**2
    zoom = abs(mean[POSE + LOG_SCALE] - mean[LOG_SCALE])
    for tilt in range(POSE + TILT, SOLVED):
        covariance[tilt, tilt] += _TILT_NOISE**2 * feature.move_px + _TILT_NOISE_PER_ZOOM**2 * zoom
    return mean, covariance


@kernel
def posterior(prior: Prior, solution: Array, solution_covariance: Array) -> tuple[Array, Array]:
    """Extend a fit to the velocity, and return the joint state's mean and covariance.

    With B the prior's regression of the velocity on the solved entries, the velocity moves by B
    times the innovation, which is the (SOLVED,) `solution` less its prior mean.
    """
    prior_mean, swept = prior
    mean = prior_mean.copy()
    extension = np.zeros((JOINT, SOLVED))  # I above B
    for i in range(SOLVED):
        mean[i] = solution[i]
        extension[i, i] = 1
        for velocity in range(SOLVED, JOINT):
            extension[velocity, i] = swept[i, velocity]
            mean[velocity] += swept[i, velocity] * (solution[i] - prior_mean[i])
    covariance = propagate_covariance(extension, solution_covariance)
    for i in range(SOLVED, JOINT):
        for j in range(SOLVED, JOINT):
            covariance[i, j] += swept[i, j]
    mean[POSE + GAIN] = min(max(mean[POSE + GAIN], _LOG_GAIN_BOUNDS[0]), _LOG_GAIN_BOUNDS[1])
    return mean, covariance


@kernel
def keep_end_state(feature: Record, mean: Array, covariance: Array, t_us: int) -> None:
    """Make a joint state the filter's state at `t_us`, by marginalising out its first pose."""
    feature.t_us = t_us
    for i in range(POSE, JOINT):
        feature.mean[i - POSE] = mean[i]
        for j in range(POSE, JOINT):
            feature.covariance[i - POSE, j - POSE] = (covariance[i, j] + covariance[j, i]) / 2
