"""`align`'s model against finite differences, and its filter against the textbook's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gostop_ros.core.small_matrices import sweep
from gostop_ros.tracking.trackers.align import fit, motion, samples, templates
from gostop_ros.tracking.trackers.align.feature import (
    FEATURE,
    GAIN,
    JOINT,
    ON_EXCESS,
    POSE,
    SAMPLES,
    SOLVED,
    STATE,
    TEMPLATE_CENTRE,
    TEMPLATE_PX,
    TILT,
    inverse_warp,
    state_to_warp,
    warp_to_state,
)
from gostop_ros.tracking.windows import PATCH_RADIUS_PX, WINDOW

UNKNOWNS = {
    "start x": 49.2,
    "start y": 50.6,
    "start angle": 0.3,
    "start log scale": 0.1,
    "end x": 51.1,
    "end y": 49.4,
    "end angle": 0.35,
    "end log scale": 0.15,
    "log gain": 1.2,
    "ON excess": 0.0,
    "tilt a": 0.2,
    "tilt b": -0.3,
}
TRUE_STATE = np.array(list(UNKNOWNS.values()))


def texture(u, v):
    return np.sin(0.21 * u + 0.08 * v) + np.cos(0.07 * u - 0.19 * v + 1)


def warp_of(angle, log_scale, a, b):
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    c = np.sqrt(1 + a * a + b * b)
    return np.exp(log_scale) * rotation @ [[c + a, b], [b, c - a]]


@pytest.fixture
def feature():
    feature = np.zeros(1, FEATURE)[0]
    v, u = np.indices((TEMPLATE_PX, TEMPLATE_PX)) - TEMPLATE_CENTRE
    feature["unblurred"] = texture(u, v)
    feature["valid_box"] = (0, 0, TEMPLATE_PX - 2, TEMPLATE_PX - 2)
    templates.refresh(feature)
    return feature


@pytest.fixture
def window():
    """A window around (50, 50)."""
    window = np.zeros(1, WINDOW)[0]
    window["left"] = 50 - PATCH_RADIUS_PX
    window["top"] = 50 - PATCH_RADIUS_PX
    return window


def linearised(feature, window, unknowns):
    """Return the predicted counts, and their Jacobian."""
    result = np.zeros(1, fit.FIT)[0]
    result["solution"] = unknowns
    no_counts = np.zeros(SAMPLES, np.float32)
    fit.linearise(feature, window, no_counts, result, np.ones(SAMPLES, np.float32))
    return -result["rows"][fit.RESIDUAL], result["rows"][:SOLVED]


def counts_by_definition(unknowns):
    rows, columns = np.indices((15, 16)).reshape(2, -1)
    pixels = 50 - PATCH_RADIUS_PX + 1 + 2 * np.stack([columns, rows])
    seen = []
    for x, y, angle, log_scale in unknowns[: 2 * POSE].reshape(2, POSE):
        warp = warp_of(angle, log_scale, *unknowns[POSE + TILT :])
        seen.append(texture(*np.linalg.solve(warp, pixels - [[x], [y]])))
    change = np.exp(unknowns[POSE + GAIN]) * (seen[1] - seen[0])
    return change + unknowns[POSE + ON_EXCESS] * np.abs(change)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_the_predicted_counts_follow_their_definition(feature, window):
    unknowns = TRUE_STATE.copy()
    unknowns[POSE + ON_EXCESS] = 0.2
    predicted, _ = linearised(feature, window, unknowns)
    assert relative_error(predicted, counts_by_definition(unknowns)) < 0.04  # the blur takes 0.02


@pytest.mark.parametrize("name", UNKNOWNS)
def test_the_jacobian_matches_finite_differences(feature, window, name):
    index = list(UNKNOWNS).index(name)
    offset = 1e-5 * np.eye(SOLVED)[index]
    change = counts_by_definition(TRUE_STATE + offset) - counts_by_definition(TRUE_STATE - offset)
    _, jacobian = linearised(feature, window, TRUE_STATE)
    # The template is blurred and interpolated, and the definition is not.
    assert relative_error(jacobian[index], change / 2e-5) < 0.05


@pytest.mark.parametrize("occluded", [False, True])
def test_the_fit_recovers_a_move(feature, window, occluded):
    counts, _ = linearised(feature, window, TRUE_STATE)
    taper = np.empty(SAMPLES, np.float32)
    samples.sample_counts(window, 100, 100, np.empty_like(taper), taper)
    if occluded:
        counts[:48] += np.tile([4, 4, -4, -4], 12)  # the top three rows
    mean = np.zeros(JOINT)
    mean[:SOLVED] = TRUE_STATE
    mean[POSE : POSE + 2] -= (0.8, -0.6)
    sigmas = np.full(JOINT, 0.001)
    sigmas[POSE : POSE + 2] = 2
    prior = motion.Prior(mean, np.diag(sigmas**-2.0))
    result = np.zeros(1, fit.FIT)[0]
    fit.solve(feature, samples.Measurement(window, counts, taper), prior, occluded, result)
    assert_allclose(result["solution"], TRUE_STATE, atol=0.03)
    if occluded:
        weights = result["robust_weights"].reshape(15, 16)
        assert weights[1, 5:10].max() < 0.1
        assert weights[5:].min() > 0.9


def test_a_warp_and_its_state_convert_both_ways():
    state = np.zeros(STATE)
    state[2:4] = (2.5, -0.4)
    state[TILT : TILT + 2] = (0.3, -0.2)
    expected = warp_of(2.5, -0.4, 0.3, -0.2)
    warp = np.empty((2, 2))
    state_to_warp(state, warp)
    assert_allclose(warp, expected)
    assert_allclose(inverse_warp(state, state[TILT:]), np.linalg.inv(expected).ravel())
    recovered = np.zeros(STATE)
    warp_to_state(warp, recovered)
    assert_allclose(recovered, state)


def test_the_posterior_is_the_kalman_update():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(JOINT, JOINT))
    covariance = root @ root.T + np.eye(JOINT)
    mean = np.ones(JOINT)
    innovation = 0.1 * rng.normal(size=SOLVED)  # of a direct measurement with unit variance
    gain = covariance[:, :SOLVED] @ np.linalg.inv(covariance[:SOLVED, :SOLVED] + np.eye(SOLVED))
    expected_mean = mean + gain @ innovation
    expected_covariance = covariance - gain @ covariance[:SOLVED]

    sweep(covariance, SOLVED)
    new_mean, new_covariance = motion.posterior(
        motion.Prior(mean, covariance),
        expected_mean[:SOLVED],
        expected_covariance[:SOLVED, :SOLVED].copy(),
    )
    assert_allclose(new_mean, expected_mean, atol=1e-9)
    assert_allclose(new_covariance, expected_covariance, atol=1e-9)
