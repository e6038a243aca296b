"""Solve for the camera's displacement when nearly half of the features may be outliers.

Robust weights alone give way, bit by bit, to features that a hand drags along or that stick to the
image. So the features that agree best are picked first, by least trimmed squares (Rousseeuw).
"""

import math

import numpy as np

from gostop_ros.core.records import Array

MIN_INLIER_SHARE = 0.45  # the share of the features that least trimmed squares keeps
_MIN_KEPT_FEATURES = 4
_TRIMMING_ITERATIONS = 2
_L1_ITERATIONS = 20
_L1_SMOOTHING_PX = 0.2
_RIDGE = 1e-9
_INLIER_PX = 1.0
_RIVAL_RATIO = 1.4  # a rival solution needs this many times the inliers of the predicted one
_RIVAL_BASE_WEIGHT = 0.01  # keeps a rival's system well posed when there are few outliers
_PREDICTION_TIME_CONSTANT_S = 0.3


class FeatureEquations:
    """The linear system J_i d = e_i, for N features and a displacement d along A axes.

    Args:
        jacobians_px: (N, 2, A) the J_i, in pixels for each unit of displacement.
        errors_px: (N, 2) the e_i, each feature's offset from its goal.
    """

    def __init__(self, jacobians_px: Array, errors_px: Array) -> None:
        count, _, axis_count = jacobians_px.shape
        self._jacobian = jacobians_px.reshape(2 * count, axis_count)
        self._errors_px = errors_px.ravel()
        self._ridge = _RIDGE * np.eye(axis_count)

    def __len__(self) -> int:
        return len(self._jacobian) // 2

    def normal_equations(self, weights: Array) -> tuple[Array, Array]:
        """Return J^T W J, (A, A), and J^T W e, (A,), for (N,) weights.

        A tiny ridge is added to the matrix, so that it is never singular.
        """
        weighted = self._jacobian.T * weights.repeat(2)
        matrix = weighted @ self._jacobian
        return matrix + (matrix.trace() + 1) * self._ridge, weighted @ self._errors_px

    def solve(self, weights: Array) -> Array:
        """Return the d that minimises the sum of w_i |e_i - J_i d|^2."""
        return np.linalg.solve(*self.normal_equations(weights))

    def residuals_px(self, solution: Array) -> Array:
        """Return |e_i - J_i d| for each feature: (N,)."""
        residuals = self._errors_px - self._jacobian @ solution
        return np.asarray(np.hypot(residuals[::2], residuals[1::2]))

    def solve_trimmed(self, initial: Array) -> Array:
        """Refine a solution by least trimmed squares: fit the features that are nearest to it."""
        kept_count = max(math.ceil(MIN_INLIER_SHARE * len(self)), _MIN_KEPT_FEATURES)
        solution = initial
        for _ in range(_TRIMMING_ITERATIONS):
            nearest = self.residuals_px(solution).argsort()[:kept_count]
            weights = np.zeros(len(self))
            weights[nearest] = 1
            solution = self.solve(weights)
        return solution

    def solve_l1(self) -> Array:
        """Return the d that about minimises the sum of |e_i - J_i d|, by reweighted least squares.

        It needs no initial solution, and outliers do not drag it far.
        """
        weights = np.ones(len(self))
        for _ in range(_L1_ITERATIONS):
            solution = self.solve(weights)
            weights = 1 / (self.residuals_px(solution) + _L1_SMOOTHING_PX)
        return solution


class Consensus:
    """Chooses between groups of features that disagree.

    It predicts the displacement from the commanded motion, and takes the group that fits the
    prediction, unless another group is clearly larger.
    """

    def __init__(self) -> None:
        self._prediction: Array | None = None

    def update(self, equations: FeatureEquations, elapsed_s: float, commanded_rate: Array) -> Array:
        """Return the displacement that the chosen group gives: (A,).

        Args:
            equations: The newest observation's system.
            elapsed_s: The time since the previous call.
            commanded_rate: (A,) the commanded change of the displacement, per second.
        """
        if self._prediction is None:
            self._prediction = equations.solve_l1()
        prediction = self._prediction + elapsed_s * commanded_rate
        solution = equations.solve_trimmed(prediction)

        # The target itself may have moved, so see whether the outliers agree among themselves.
        is_outlier = equations.residuals_px(solution) > _INLIER_PX
        inliers_to_beat = _RIVAL_RATIO * np.count_nonzero(~is_outlier) + 1
        if inliers_to_beat < len(equations):
            outlier_weights = np.where(is_outlier, 1.0, 0.0) + _RIVAL_BASE_WEIGHT
            rival = equations.solve_trimmed(equations.solve(outlier_weights))
            if np.count_nonzero(equations.residuals_px(rival) <= _INLIER_PX) > inliers_to_beat:
                solution = rival
                prediction = rival

        correction_gain = min(elapsed_s / _PREDICTION_TIME_CONSTANT_S, 1)
        self._prediction = prediction + (solution - prediction) * correction_gain
        return solution
