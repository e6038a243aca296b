"""The small solvers agree with NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gostop_ros.core import small_matrices


def random_covariance(rng, side):
    root = rng.normal(size=(side, side))
    return root @ root.T + 0.1 * np.eye(side)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (16, 12)])
def test_a_covariance_is_propagated_through_a_sparse_map(shape):
    rng = np.random.default_rng(0)
    linear_map = rng.normal(size=shape) * (rng.random(shape) < 0.7)
    covariance = random_covariance(rng, shape[1])
    result = small_matrices.propagate_covariance(linear_map, covariance)
    assert_allclose(result, linear_map @ covariance @ linear_map.T, atol=1e-12)


@pytest.mark.parametrize("side", [1, 3, 12])
def test_a_sweep_solves_and_inverts(side):
    rng = np.random.default_rng(side)
    matrix = random_covariance(rng, side)
    right_sides = rng.normal(size=(side, 2))
    system = np.hstack([matrix, right_sides])
    small_matrices.sweep(system, side)
    assert_allclose(system[:, :side], np.linalg.inv(matrix), atol=1e-10)
    assert_allclose(system[:, side:], np.linalg.solve(matrix, right_sides), atol=1e-10)


def test_a_partial_sweep_gives_the_regression_and_the_schur_complement():
    covariance = random_covariance(np.random.default_rng(0), 16)
    inverse = np.linalg.inv(covariance[:12, :12])
    cross = covariance[:12, 12:]
    schur = covariance[12:, 12:] - cross.T @ inverse @ cross
    expected = np.block([[inverse, inverse @ cross], [-cross.T @ inverse, schur]])
    small_matrices.sweep(covariance, 12)
    assert_allclose(covariance, expected, atol=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_the_two_by_two_formulas(seed):
    rng = np.random.default_rng(seed)
    left, right = rng.normal(size=(2, 2, 2))
    assert_allclose(
        small_matrices.times_inverse(left, right), (left @ np.linalg.inv(right)).ravel()
    )
    assert_allclose(
        small_matrices.distance_from_identity(*left.ravel()), np.linalg.norm(left - np.eye(2))
    )
    covariance = random_covariance(rng, 2)
    sigma = small_matrices.largest_sigma(covariance[0, 0], covariance[0, 1], covariance[1, 1])
    assert_allclose(sigma**2, np.linalg.eigvalsh(covariance).max())
