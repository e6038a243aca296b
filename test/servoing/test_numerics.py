"""The servo's matrices against finite differences, and its solvers against NumPy."""

import cv2
import numpy as np
import pytest
from support.points import Points

from gostop_ros.core.poses import adjoint, pose_from_quaternion, pose_from_vector
from gostop_ros.servoing.consensus import FeatureEquations
from gostop_ros.servoing.goal import rms_radius
from gostop_ros.servoing.law import IbvsController, interaction_matrices

STEP = 1e-7


def random_system(axis_count, outlier_count=0):
    """Return the Jacobians and errors of 20 features, and the displacement behind the inliers."""
    rng = np.random.default_rng(axis_count)
    jacobians = rng.normal(0, 300, (20, 2, axis_count))
    displacement = rng.normal(0, 0.1, axis_count)
    errors = jacobians @ displacement + rng.normal(0, 0.1, (20, 2))
    errors[:outlier_count] += rng.uniform(20, 60, (outlier_count, 2))
    return jacobians, errors, displacement


def numpy_least_squares(jacobians, errors, weights):
    scale = np.sqrt(weights)
    matrix = np.concatenate(jacobians * scale[:, None, None])
    return np.linalg.lstsq(matrix, np.concatenate(errors * scale[:, None]), rcond=None)[0]


def flat_target():
    points = Points()
    points.world[:, 2] = 0.5
    return points


@pytest.mark.parametrize("axis", range(6))
def test_the_interaction_matrix_is_the_derivative_of_the_projection(axis):
    points = flat_target()
    before = points.normalised()
    points.pose = pose_from_vector(STEP * np.eye(6)[axis])
    velocities = (points.normalised() - before) / STEP
    matrices = interaction_matrices(before, 1 / 0.5)
    np.testing.assert_allclose(matrices[:, :, axis], velocities, atol=1e-5)


@pytest.mark.parametrize("axis", range(6))
def test_the_hand_eye_matrix_is_the_derivative_of_the_tools_pose(axis):
    translation = np.array([0.1, -0.05, 0.2])
    rotation = np.array([0.3, -1.1, 0.7])
    angle = np.linalg.norm(rotation)
    quaternion = [*(np.sin(angle / 2) * rotation / angle), np.cos(angle / 2)]
    matrix = adjoint(pose_from_quaternion([*translation, *quaternion]))

    camera_in_tool = pose_from_vector(np.concatenate([translation, rotation]))
    step = 1e-4  # OpenCV takes a much smaller rotation for none
    camera_step = pose_from_vector(step * np.eye(6)[axis])
    tool_step = camera_in_tool @ camera_step @ np.linalg.inv(camera_in_tool)
    tool_twist = np.append(tool_step[:3, 3], cv2.Rodrigues(tool_step[:3, :3])[0]) / step
    np.testing.assert_allclose(matrix[:, axis], tool_twist, atol=1e-4)


@pytest.mark.parametrize("axis_count", [1, 2, 4, 6])
def test_weighted_least_squares_and_its_residuals_agree_with_numpy(axis_count):
    jacobians, errors, _ = random_system(axis_count, outlier_count=5)
    weights = np.random.default_rng(0).uniform(0, 25, 20)
    equations = FeatureEquations(jacobians, errors)
    solution = equations.solve(weights)
    np.testing.assert_allclose(solution, numpy_least_squares(jacobians, errors, weights), atol=1e-8)
    residuals = np.linalg.norm(errors - jacobians @ solution, axis=1)
    np.testing.assert_allclose(equations.residuals_px(solution), residuals)


def test_an_underdetermined_system_gives_the_solution_of_least_norm():
    jacobians, errors, _ = random_system(6)
    equations = FeatureEquations(jacobians[:2], errors[:2])
    expected = numpy_least_squares(jacobians[:2], errors[:2], np.ones(2))
    np.testing.assert_allclose(equations.solve(np.ones(2)), expected, atol=1e-6)
    assert not equations.solve(np.zeros(2)).any()


@pytest.mark.parametrize("axis_count", [2, 6])
def test_the_robust_solvers_ignore_outliers_that_mislead_least_squares(axis_count):
    jacobians, errors, displacement = random_system(axis_count, outlier_count=6)
    assert np.abs(numpy_least_squares(jacobians, errors, np.ones(20)) - displacement).max() > 5e-3
    equations = FeatureEquations(jacobians, errors)
    initial = equations.solve_l1()
    np.testing.assert_allclose(initial, displacement, atol=1e-3)

    trimmed = equations.solve_trimmed(initial)
    nearest = np.zeros(20)
    nearest[equations.residuals_px(trimmed).argsort()[:9]] = 1
    assert not nearest[:6].any()
    np.testing.assert_allclose(trimmed, numpy_least_squares(jacobians, errors, nearest), atol=1e-8)


def test_the_fit_recovers_a_small_displacement_and_its_condition_number():
    points = flat_target()
    points.observe()
    goal = points.servo.teach(points.now)
    motion = 1e-3 * np.array([1, -2, 1.5, 2, 1, -3])
    points.pose = pose_from_vector(motion)
    fit = IbvsController(goal, points.servo.settings).fit(points.observation())

    np.testing.assert_allclose(fit.displacement * np.repeat([0.5, 1], 3), motion, atol=2e-5)
    stacked = np.concatenate(interaction_matrices(goal.normalised, 1.0))
    assert fit.condition == pytest.approx(np.linalg.cond(stacked), rel=0.02)


def test_the_rms_radius_is_the_root_of_the_covariances_trace():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(9, 2))
    for weights in (None, rng.random(9)):
        covariance = np.cov(points.T, aweights=weights, bias=True)
        assert rms_radius(points, weights) == pytest.approx(np.sqrt(covariance.trace()))
