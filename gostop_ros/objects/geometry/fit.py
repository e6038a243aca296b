"""Fit a plane to the points that agree with each other, and say how well they hold it."""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import propagate_covariance, sweep
from gostop_ros.objects.geometry.plane import (
    CORNERS,
    HalfSize,
    freedoms,
    jacobians,
    projected,
    stepped,
    typical_step,
    wander,
)

INLIER_SIGMAS = 3.5
_ITERATIONS = 4
_GUESS_S = 0.02  # a guess is as unsure as a prediction over this time
_MOST_PAIRS = 48
_LEAST_PAIR_SIGMAS = 10  # two points that are closer say little of a turn
_LARGEST_SCALING = 2.0
_SPEED_PER_S = 20.0  # typical steps, as the prior of a velocity
_VELOCITY_NOISE_PER_S = 30.0  # a track's velocity is this much less sure than its position
_SWITCH_FACTOR = 1.15  # by which a consensus must beat that of the prediction


class Sightings(NamedTuple):
    """Points of an object, in normalised image coordinates."""

    anchors: Array  # (n, 2)
    xy: Array  # (n, 2)
    sigmas: Array  # (n,)
    votes: Array  # (n,) each one's weight in choosing the consensus. With 0 it is only judged
    drifts: Array  # (n,) the error that each anchor shares with the others, and so does not show


class Fit(NamedTuple):
    """A plane, and how its sightings agree with it."""

    homography: Array
    covariance: Array  # of a step, given the prior too
    own_covariance: Array  # from these sightings alone, and scaled up if they scatter
    misses: Array  # (n,) each sighting's distance from the plane's point, in its own sigmas
    weights: Array  # (n,) in the least squares; 0 for an outlier
    inliers: int
    vote_share: float  # that the inliers have
    chi2: float  # of the voters; an outlier counts as if it just missed
    drift: float  # the inliers' mean
    scatter_sigma: float  # the root mean square of the corners' errors, without that drift


@kernel
def _consensus(predicted: Array, seen: Sightings) -> Array:
    """Return the points' misses from the similarity of the predicted points that most vote for."""
    voters = np.flatnonzero(seen.votes)
    count = len(voters)
    source = predicted[:, 0] + 1j * predicted[:, 1]
    target = seen.xy[:, 0] + 1j * seen.xy[:, 1]
    best = np.empty(len(source))
    misses = np.empty(len(source))
    best_score = -1.0
    for pair in range(-1, min(_MOST_PAIRS, count * (count - 1) // 2)):
        factor = 1 + 0j
        shift = 0j
        if pair >= 0:
            first = voters[pair % count]
            second = voters[(pair + max(count // 2 - pair // count, 1)) % count]
            apart = source[second] - source[first]
            if abs(apart) > _LEAST_PAIR_SIGMAS * seen.sigmas[first]:
                factor = (target[second] - target[first]) / apart
            shift = target[first] - factor * source[first]
        if not 1 / _LARGEST_SCALING < abs(factor) < _LARGEST_SCALING:
            continue
        score = 0.0
        for index in range(len(source)):
            error = factor * source[index] + shift - target[index]
            misses[index] = math.sqrt(error.real**2 + error.imag**2) / seen.sigmas[index]
            score += seen.votes[index] * _closeness(misses[index])
        if pair < 0:
            score *= _SWITCH_FACTOR
        if score > best_score:
            best_score = score
            best[:] = misses
    return best


@kernel
def _closeness(miss: float) -> float:
    """Return Tukey's weight."""
    return max(1 - (miss / (1.3 * INLIER_SIGMAS)) ** 2, 0.0) ** 2


@kernel
def _normal_equations(derivatives: Array, errors: Array, weights: Array) -> Array:
    """Return [JᵀWJ, JᵀWe], for (n, 2, m) derivatives and (n, 2) errors."""
    size = derivatives.shape[2]
    equations = np.zeros((size, size + 1))
    for index, weight in enumerate(weights):
        if weight > 0:
            for axis in range(2):
                for i in range(size):
                    weighted = weight * derivatives[index, axis, i]
                    equations[i, size] += weighted * errors[index, axis]
                    for j in range(size):
                        equations[i, j] += weighted * derivatives[index, axis, j]
    return equations


@kernel
def _with_loose_prior(equations: Array, sigmas: Array) -> Array:
    """Return [covariance, solution] of normal equations, with an independent prior about 0."""
    solved = equations.copy()
    for k, sigma in enumerate(sigmas):
        solved[k, k] += 1 / sigma**2
    sweep(solved, len(sigmas))
    return solved


@kernel
def corner_sigma(homography: Array, half_size: HalfSize, covariance: Array) -> float:
    """Return the root mean square error of the corners' coordinates, for a step's covariance."""
    derivatives = jacobians(homography, half_size, CORNERS).reshape(8, freedoms(half_size))
    return math.sqrt(np.trace(propagate_covariance(derivatives, covariance)) / 8)


@kernel
def fit(predicted: Array, prior_covariance: Array, half_size: HalfSize, seen: Sightings) -> Fit:
    """Fit a plane by robust Gauss-Newton, from a prediction and the covariance of its step."""
    size = freedoms(half_size)
    prior = prior_covariance.copy()
    sweep(prior, size)
    homography = predicted
    misses = _consensus(projected(predicted, seen.anchors), seen)
    errors = seen.xy - projected(predicted, seen.anchors)
    weights = np.zeros(len(misses))
    total_step = np.zeros(size)
    for _ in range(_ITERATIONS):
        for index, miss in enumerate(misses):
            weights[index] = (seen.votes[index] > 0) * _closeness(miss) / seen.sigmas[index] ** 2
        own = _normal_equations(jacobians(homography, half_size, seen.anchors), errors, weights)
        solved = own.copy()
        for i in range(size):
            for j in range(size):
                solved[i, j] += prior[i, j]
                solved[i, size] -= prior[i, j] * total_step[j]
        sweep(solved, size)
        step = solved[:, size].copy()
        total_step += step
        homography = stepped(homography, half_size, step)
        errors = seen.xy - projected(homography, seen.anchors)
        for index in range(len(misses)):
            misses[index] = math.hypot(errors[index, 0], errors[index, 1]) / seen.sigmas[index]
    chi2 = 0.0
    inliers = 0
    inlier_votes = 0.0
    for index, miss in enumerate(misses):
        if weights[index] > 0 and miss <= INLIER_SIGMAS:
            chi2 += miss**2
            inliers += 1
            inlier_votes += seen.votes[index]
        else:
            weights[index] = 0
    scatter = max(chi2 / max(2 * inliers - size, 1), 1.0)
    loose = _with_loose_prior(own, typical_step(homography, half_size))
    own_covariance = scatter * loose[:, :size]
    sigma = corner_sigma(homography, half_size, own_covariance)
    drift = np.sum(weights * seen.drifts) / (weights.sum() + 1e-9)
    return Fit(
        homography,
        solved[:, :size].copy(),
        own_covariance * (1 + (drift / sigma) ** 2),
        misses,
        weights,
        inliers,
        inlier_votes / (seen.votes.sum() + 1e-9),
        chi2 + INLIER_SIGMAS**2 * (np.count_nonzero(seen.votes) - inliers),
        drift,
        sigma,
    )


def refit(homography: Array, half_size: HalfSize, seen: Sightings) -> Fit:
    """Like `fit`, from a plane that is only a guess."""
    return fit(homography, wander(homography, half_size, _GUESS_S), half_size, seen)


@kernel
def fit_velocity(fitted: Fit, half_size: HalfSize, anchors: Array, velocities: Array) -> Array:
    """Return the step for each second that explains a fit's inliers' (n, 2) velocities."""
    derivatives = jacobians(fitted.homography, half_size, anchors)
    weights = fitted.weights / _VELOCITY_NOISE_PER_S**2
    sigmas = _SPEED_PER_S * typical_step(fitted.homography, half_size)
    solved = _with_loose_prior(_normal_equations(derivatives, velocities, weights), sigmas)
    return solved[:, len(sigmas)].copy()
