"""Solve for the camera's displacement although nearly half of the features may be wrong.

Soft weights alone yield, bit by bit, to features that a hand drags along or that stick to the
image. So the features that agree best are picked first, by least trimmed squares (Rousseeuw).
"""

import math

import numpy as np

from gostop_ros.core.records import Array

CORE_SHARE = 0.45
_LEAST_CORE = 4
_MEMORY_S = 0.3
_CLOSE_PX = 1.0
_MAJORITY = 1.4  # how many times more features a rival needs, to overrule what was expected
_COLD_ROUNDS, _ROUNDS = 20, 2
_RIDGE = 1e-9


class Equations:
    """Two rows for each feature, in pixels."""

    def __init__(self, matrices: Array, errors_px: Array) -> None:
        self._rows, self._errors_px = matrices.reshape(2 * len(matrices), -1), errors_px.ravel()
        self._ridge = _RIDGE * np.eye(matrices.shape[2])

    def __len__(self) -> int:
        return len(self._rows) // 2

    def normal(self, weights: Array) -> tuple[Array, Array]:
        """The normal equations, which are never singular."""
        weighted = self._rows.T * weights.repeat(2)
        normal = weighted @ self._rows
        return normal + (normal.trace() + 1) * self._ridge, weighted @ self._errors_px

    def solve(self, weights: Array) -> Array:
        """Weighted least squares."""
        return np.linalg.solve(*self.normal(weights))

    def residuals_px(self, solution: Array) -> Array:
        """How far each feature is from where a solution puts it."""
        residuals = self._errors_px - self._rows @ solution
        return np.asarray(np.hypot(residuals[::2], residuals[1::2]))

    def trimmed(self, solution: Array) -> Array:
        """The solution of the features that are nearest to one."""
        size = max(math.ceil(CORE_SHARE * len(self)), _LEAST_CORE)
        for _ in range(_ROUNDS):
            weights = np.zeros(len(self))
            weights[self.residuals_px(solution).argsort()[:size]] = 1
            solution = self.solve(weights)
        return solution

    def least_absolute(self) -> Array:
        """A first solution that outliers do not drag far."""
        weights = np.ones(len(self))
        for _ in range(_COLD_ROUNDS):
            solution = self.solve(weights)
            weights = 1 / (self.residuals_px(solution) + _CLOSE_PX / 5)
        return solution


class Consensus:
    """Of two groups of features, it believes the one that moves as the camera was told to."""

    def __init__(self) -> None:
        self._expected: Array | None = None

    def follow(self, equations: Equations, elapsed_s: float, commanded: Array) -> Array:
        """The believed group's solution. `commanded` is the rate at which that should change."""
        if self._expected is None:
            self._expected = equations.least_absolute()
        expected = self._expected + elapsed_s * commanded
        solution = equations.trimmed(expected)
        far = equations.residuals_px(solution) > _CLOSE_PX
        needed = _MAJORITY * np.count_nonzero(~far) + 1
        if needed < len(equations):  # it may be the target that has moved
            rival = equations.trimmed(equations.solve(far + 0.01))
            if np.count_nonzero(equations.residuals_px(rival) <= _CLOSE_PX) > needed:
                expected = solution = rival
        self._expected = expected + (solution - expected) * min(elapsed_s / _MEMORY_S, 1)
        return solution
