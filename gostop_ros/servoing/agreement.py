"""Decide which features one rigid motion explains, to within a fixed bound in pixels.

The control law's own weights are relative to the typical residual, so they cannot tell when all the
features are wrong. A fixed bound must allow for parallax, which may be tens of pixels: but that
lies along the flow that the translation gives each feature, and across it the bound stays tight.
"""

from collections.abc import Iterator

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.servoing.consensus import FeatureEquations

_CALIBRATION_ERROR_SHARE = 0.01  # of a feature's offset
_LINEAR_RANGE_PX = 80.0  # the offset at which the linear model may be a pixel out
_DEPTH_SPREAD = 0.6  # the share by which a feature's inverse depth may differ from the others'
_MAX_PARALLAX_PX = 60.0
_FREELY_FITTED = 5
_ITERATIONS = 5


def agreeing(
    jacobians_px: Array, offsets_px: Array, weights: Array, max_residual_px: float
) -> Array:
    """Return a mask of the N features that agree.

    Args:
        jacobians_px: (N, 2, 6) along all axes, because the target may also move along the unused.
        offsets_px: (N, 2) each feature's offset from its goal.
        weights: (N,) the control law's robust weights, which pick the group to start from.
        max_residual_px: The bound.
    """
    distances_px = np.hypot(*offsets_px.T)
    model_errors_px = (distances_px / _LINEAR_RANGE_PX) ** 2
    bounds_px = max_residual_px + _CALIBRATION_ERROR_SHARE * distances_px + model_errors_px
    equations = FeatureEquations(jacobians_px, offsets_px)
    solution = equations.solve(weights)
    misfits = equations.residuals_px(solution) / bounds_px
    agrees_at_one_depth = np.asarray(misfits <= 1)
    # The law may have dropped a feature for its parallax alone, which matters if there are few.
    wanted = (weights > 0) | (np.count_nonzero(weights) <= _FREELY_FITTED)
    if agrees_at_one_depth[wanted].all():
        return agrees_at_one_depth

    # With free depths, any five features fit some motion. So half of the others must fit it too.
    needed = (len(weights) + _FREELY_FITTED) / 2
    for start in _starts(jacobians_px, offsets_px, solution):
        displacement = start
        for _ in range(_ITERATIONS):
            parallax = _Parallax(jacobians_px, offsets_px, displacement, bounds_px)
            if np.count_nonzero(parallax.misfits <= 1) >= needed:
                return np.asarray(parallax.misfits <= 1)
            cauchy_weights = 1 / (1 + parallax.misfits**2)
            displacement = parallax.equations().solve(cauchy_weights)
    return agrees_at_one_depth


def _starts(jacobians_px: Array, offsets_px: Array, solution: Array) -> Iterator[Array]:
    """Yield the displacements to search from: the solution at one depth, and then two others.

    In a deep scene that solution mistakes a slide for a tilt. Its residuals still lie along
    the true translation's flows, which gives that translation but for its sign.
    """
    yield solution
    residuals_px = offsets_px - jacobians_px @ solution
    flow_matrices = jacobians_px[:, :, :3]
    across = residuals_px[:, :1] * flow_matrices[:, 1] - residuals_px[:, 1:] * flow_matrices[:, 0]
    direction = np.linalg.eigh(across.T @ across)[1][:, 0]
    flows_px = flow_matrices @ direction
    length = np.linalg.norm(residuals_px) / (_DEPTH_SPREAD / 2 * np.linalg.norm(flows_px) + 1e-9)
    for signed_length in (length, -length):
        turning = FeatureEquations(jacobians_px[:, :, 3:], offsets_px - signed_length * flows_px)
        yield np.append(signed_length * direction, turning.solve(np.ones(len(offsets_px))))


class _Parallax:
    """The depths that best explain the features' offsets, given a displacement.

    Attributes:
        misfits: (N,) each feature's residual at its depth, with a penalty for a depth unlike the
            others', as a multiple of its bound.
    """

    def __init__(
        self, jacobians_px: Array, offsets_px: Array, displacement: Array, bounds_px: Array
    ) -> None:
        self._jacobians_px = jacobians_px
        self._offsets_px = offsets_px
        self._flows_px = jacobians_px[:, :, :3] @ displacement[:3]
        lengths_px = np.hypot(*self._flows_px.T) + 1e-9
        directions = self._flows_px / lengths_px[:, None]
        allowed_px = np.minimum(_DEPTH_SPREAD * lengths_px, _MAX_PARALLAX_PX)
        kept_shares = bounds_px / np.hypot(bounds_px, allowed_px)
        # These (N, 2, 2) matrices shrink the residual that is allowed along a flow to the bound.
        projections = directions[:, :, None] * directions[:, None, :]
        self._shrinking = np.eye(2) - (1 - kept_shares)[:, None, None] * projections

        residuals_px = offsets_px - jacobians_px @ displacement
        along_px = (residuals_px * directions).sum(axis=1)
        self._extra_inverse_depths = (1 - kept_shares**2) * along_px / lengths_px
        self.misfits = np.hypot(*self._shrunk(residuals_px).T) / bounds_px

    def equations(self) -> FeatureEquations:
        """Return the system of a Gauss-Newton step, from which the depths are eliminated."""
        extra = self._extra_inverse_depths[:, None]
        jacobians_px = self._jacobians_px.copy()
        jacobians_px[:, :, :3] *= 1 + extra[:, :, None]
        offsets_px = self._offsets_px + extra * self._flows_px
        return FeatureEquations(self._shrinking @ jacobians_px, self._shrunk(offsets_px))

    def _shrunk(self, vectors_px: Array) -> Array:
        return np.asarray((self._shrinking @ vectors_px[:, :, None])[:, :, 0])
