"""The constant-velocity Kalman filter that gives the fit its prior and takes its result."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import propagate_covariance
from gostop_ros.tracking.trackers.align.feature import (
    GAIN,
    JOINT,
    ON_EXCESS,
    POSE,
    SOLVED,
    STATE,
    TILT,
    VELOCITY,
)

# For each √s: in px/s, rad/s and 1/s.
_SPEED_NOISE = 20_000.0
_SPIN_NOISE = 30.0
_ZOOM_RATE_NOISE = 3.0
# For each step.
_SHIFT_NOISE_PX = 0.05
_ANGLE_NOISE_RAD = 0.002
_LOG_SCALE_NOISE = 0.001
_POSE_VARIANCE_PER_PX = 100.0  # moves are measured with a bias, which only fresh fits undo
_GAIN_NOISE = 0.04
_ON_EXCESS_NOISE = 0.005
_TILT_NOISE = 0.008  # for each √px moved
_TILT_NOISE_PER_ZOOM = 0.04  # for each √ of log scale: a camera that closes in also leans
_LARGEST_SURPRISE_PX = 2.0  # a wider prior lets noise push a track along an edge
_VELOCITY_MEMORY_US = 30_000
_LOG_GAIN_BOUNDS = (math.log(1 / 1.3), math.log(1 / 0.08))  # contrast thresholds of 1.3 to 0.08


@kernel
def velocity_kept(elapsed_us: int, pace: float) -> float:
    """The share of an old velocity to believe. `pace` is the event rate now over the rate then."""
    return pace * min(1.0, (_VELOCITY_MEMORY_US / max(elapsed_us, 1)) ** 2)


@kernel
def predict(feature: Record, elapsed_us: int, pace: float) -> tuple[Array, Array]:
    """The joint prior: the filter's present pose, and its whole state after `elapsed_us`."""
    elapsed_s = max(elapsed_us, 1) / 1e6
    kept = velocity_kept(elapsed_us, pace)
    transition, mean = np.zeros((JOINT, STATE)), np.zeros(JOINT)
    for i in range(STATE):
        transition[POSE + i, i] = 1 if i < VELOCITY else kept
    for i in range(POSE):
        transition[i, i] = 1
        transition[POSE + i, VELOCITY + i] = kept * elapsed_s
    for i in range(JOINT):
        for j in range(STATE):
            mean[i] += transition[i, j] * feature.mean[j]
    covariance = propagate_covariance(transition, feature.covariance)
    surprise_px = _SPEED_NOISE * math.sqrt(elapsed_s**3 / 3)
    calming = min(1.0, _LARGEST_SURPRISE_PX / surprise_px)
    pose_noise = (_SHIFT_NOISE_PX, _SHIFT_NOISE_PX, _ANGLE_NOISE_RAD, _LOG_SCALE_NOISE)
    velocity_noise = (_SPEED_NOISE, _SPEED_NOISE, _SPIN_NOISE, _ZOOM_RATE_NOISE)
    for start in range(POSE):
        end, velocity = POSE + start, SOLVED + start
        slip = pose_noise[start] ** 2 * (1 + _POSE_VARIANCE_PER_PX * feature.move_px)
        density = (calming * velocity_noise[start]) ** 2
        covariance[start, start] += slip
        covariance[start, end] += slip
        covariance[end, start] += slip
        covariance[end, end] += 1.001 * slip + density * elapsed_s**3 / 3  # never singular
        covariance[end, velocity] += density * elapsed_s**2 / 2
        covariance[velocity, end] += density * elapsed_s**2 / 2
        covariance[velocity, velocity] += density * elapsed_s
    covariance[POSE + GAIN, POSE + GAIN] += _GAIN_NOISE**2
    covariance[POSE + ON_EXCESS, POSE + ON_EXCESS] += _ON_EXCESS_NOISE**2
    zoom = abs(mean[POSE + 3] - mean[3])
    for tilt in range(POSE + TILT, SOLVED):
        covariance[tilt, tilt] += _TILT_NOISE**2 * feature.move_px + _TILT_NOISE_PER_ZOOM**2 * zoom
    return mean, covariance


@kernel
def posterior(
    prior: Array, swept: Array, solved: Array, solved_covariance: Array
) -> tuple[Array, Array]:
    """Extend a fit to the velocity. `swept` is the prior's covariance, swept over SOLVED."""
    mean, spread = prior.copy(), np.zeros((JOINT, SOLVED))
    for i in range(SOLVED):
        mean[i], spread[i, i] = solved[i], 1
        for velocity in range(SOLVED, JOINT):
            spread[velocity, i] = swept[i, velocity]
            mean[velocity] += swept[i, velocity] * (solved[i] - prior[i])
    covariance = propagate_covariance(spread, solved_covariance)
    for i in range(SOLVED, JOINT):
        for j in range(SOLVED, JOINT):
            covariance[i, j] += swept[i, j]
    mean[POSE + GAIN] = min(max(mean[POSE + GAIN], _LOG_GAIN_BOUNDS[0]), _LOG_GAIN_BOUNDS[1])
    return mean, covariance


@kernel
def adopt(feature: Record, mean: Array, covariance: Array, t_us: int) -> None:
    """Make the end of a joint state the filter's own."""
    feature.t_us = t_us
    for i in range(POSE, JOINT):
        feature.mean[i - POSE] = mean[i]
        for j in range(POSE, JOINT):
            feature.covariance[i - POSE, j - POSE] = (covariance[i, j] + covariance[j, i]) / 2
