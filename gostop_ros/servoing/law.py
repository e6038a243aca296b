"""The control law: the camera's displacement from the goal, as the features show it.

This is the classical image-based law (Chaumette and Hutchinson, "Visual servo control, part I"),
with the mean of the interaction matrices here and at the goal, solved by reweighted least squares.
For features s_i with goals s*_i, in normalised coordinates, the displacement d solves

    (L(s_i) + L(s*_i)) / 2  d  =  s_i - s*_i

A displacement is a translation in units of the goal's depth, then a rotation in radians.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.servoing.agreement import agreeing
from gostop_ros.servoing.consensus import MIN_INLIER_SHARE, Consensus, FeatureEquations
from gostop_ros.servoing.goal import Goal, rms_radius
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.settings import ServoSettings, parse_axes

_MIN_SIGMA_PX = 0.2  # so that no single confident feature outweighs all the others
_FADE_S = 0.15  # the time constant of a feature's weight, and of the step that its loss leaves
_FADE_FLOOR = 0.001  # so that a new feature has some weight, even if no time has passed
_MIN_CUTOFF_PX = 2.0
_CUTOFF_PER_RESIDUAL = 4.5
_DEPTH_TOLERANCE = 0.1  # the share by which depths may differ before their parallax makes outliers
_REWEIGHTING_ITERATIONS = 2
_TILTS = (3, 4)
_AT_REST = np.zeros(6)


def interaction_matrices(points: Array, inverse_depth: float) -> Array:
    """Return, for each point, the matrix L from the camera's twist to the point's image velocity.

        L = [ -1/Z    0    x/Z    x y     -(1 + x^2)    y ]
            [   0   -1/Z   y/Z  1 + y^2      -x y      -x ]

    Args:
        points: (N, 2) normalised coordinates x and y.
        inverse_depth: 1/Z, the same for all points.

    Returns:
        (N, 2, 6). A twist is linear and then angular, in the camera's frame.
    """
    x, y = points.T
    matrices = np.zeros((len(points), 2, 6))
    matrices[:, 0, 0] = -inverse_depth
    matrices[:, 0, 2] = inverse_depth * x
    matrices[:, 0, 3] = x * y
    matrices[:, 0, 4] = -1 - x * x
    matrices[:, 0, 5] = y
    matrices[:, 1, 1] = -inverse_depth
    matrices[:, 1, 2] = inverse_depth * y
    matrices[:, 1, 3] = 1 + y * y
    matrices[:, 1, 4] = -x * y
    matrices[:, 1, 5] = -x
    return matrices


@dataclass(frozen=True)
class Fit:
    """The displacement that one observation gives, and how far it can be trusted.

    Attributes:
        displacement: (6,) from the goal to the camera. It is zero along the axes not in use.
        error_px: The weighted root mean square distance of the features from their goals.
        remaining_px: The part of that distance which the displacement accounts for.
        tracking: How many of the goal's features are usable.
        inlier_ids: The tracks of those that agree on the displacement.
        condition: The condition number of the weighted interaction matrix.
        inverse_depth: The goal's depth over the present depth.
    """

    displacement: Array
    error_px: float
    remaining_px: float
    tracking: int
    inlier_ids: Array
    condition: float
    inverse_depth: float

    @property
    def inliers(self) -> int:
        """How many features agree."""
        return len(self.inlier_ids)


_NO_FIT = Fit(_AT_REST, 0.0, 0.0, 0, np.empty(0, np.int64), condition=math.inf, inverse_depth=1.0)


class _PreviousFit(NamedTuple):
    t_us: int
    indices: Array  # of the goal's points that the equations hold
    equations: FeatureEquations


class IbvsController:
    """Estimates the displacement from one goal, for a sequence of observations.

    It keeps state between them, so make a new one whenever the servo starts.

    Args:
        goal: The goal.
        settings: Its `axes` are solved for, and its `max_residual_px` decides which features agree.
    """

    def __init__(self, goal: Goal, settings: ServoSettings) -> None:
        axes = parse_axes(settings.axes)
        if not goal.may_tilt:
            axes = [axis for axis in axes if axis not in _TILTS] or axes
        self._goal = goal
        self._axes = axes
        self._max_residual_px = settings.max_residual_px
        self._translation_count = sum(axis < 3 for axis in axes)
        self._matrices_at_goal = interaction_matrices(goal.normalised, 1.0)
        self._consensus = Consensus()
        self._previous: _PreviousFit | None = None
        # For each of the goal's points, as of the last fit: without, and with, the robust weight.
        self._prior_weights = np.zeros(len(goal.xy))
        self._weights = np.zeros(len(goal.xy))
        self._solution = np.zeros(len(axes))
        # A decaying offset that cancels the jump in the solution when a feature is lost.
        self._continuity_offset = np.zeros(len(axes))

    def fit(
        self, observation: Observation, lead_s: float = 0.0, commanded_rate: Array = _AT_REST
    ) -> Fit:
        """Fit the displacement to the next observation.

        Args:
            observation: The tracks.
            lead_s: Extrapolate the features by this long, to offset the arm's lag.
            commanded_rate: (6,) the last command, as a change of the displacement per second.
        """
        goal = self._goal
        indices, rows = goal.associate(observation)
        if not len(indices):
            return _NO_FIT
        current = observation.normalised[rows]
        inverse_depth = self._inverse_depth(current, indices)
        summed = self._matrices_at_goal[indices] + interaction_matrices(current, inverse_depth)
        jacobians_px = goal.focal_length_px / 2 * summed
        offsets_px = goal.focal_length_px * (current - goal.normalised[indices])
        led_offsets_px = offsets_px + lead_s * observation.velocity_px_s[rows]
        equations = FeatureEquations(jacobians_px[:, :, self._axes], led_offsets_px)

        precision = 1 / (_MIN_SIGMA_PX**2 + observation.uncertainty_px[rows] ** 2)
        if self._previous:
            elapsed_s = max(observation.t_us - self._previous.t_us, 0) / 1e6
            decay = math.exp(-elapsed_s / _FADE_S)
            jump = self._jump_from_lost_features(self._previous, indices)
            self._continuity_offset = decay * self._continuity_offset + jump
            prior = decay * self._prior_weights[indices] + (1 + _FADE_FLOOR - decay) * precision
        else:
            elapsed_s = 0.0
            prior = precision

        self._solution = self._consensus.update(equations, elapsed_s, commanded_rate[self._axes])
        for _ in range(_REWEIGHTING_ITERATIONS):
            robust_weights = self._robust_weights(equations.residuals_px(self._solution))
            weights = prior * robust_weights
            normal_matrix, right_side = equations.normal_equations(weights)
            self._solution = np.linalg.solve(normal_matrix, right_side)

        self._prior_weights[:] = 0
        self._prior_weights[indices] = prior
        self._weights[:] = 0
        self._weights[indices] = weights
        self._previous = _PreviousFit(observation.t_us, indices, equations)

        displacement = np.zeros(6)
        displacement[self._axes] = self._solution + self._continuity_offset
        squared_errors_px2 = np.square(observation.xy[rows] - goal.xy[indices]).sum(axis=1)
        agrees = agreeing(jacobians_px, offsets_px, robust_weights, self._max_residual_px)
        eigenvalues = np.linalg.eigvalsh(normal_matrix)  # ascending
        return Fit(
            displacement,
            error_px=math.sqrt(weights @ squared_errors_px2 / weights.sum()),
            remaining_px=math.sqrt(self._solution @ normal_matrix @ self._solution / weights.sum()),
            tracking=len(indices),
            inlier_ids=observation.id[rows[agrees]],
            condition=math.sqrt(eigenvalues[-1] / eigenvalues[0]),
            inverse_depth=inverse_depth,
        )

    def _inverse_depth(self, current: Array, indices: Array) -> float:
        """Return the goal's depth over the present depth, from the features' apparent size."""
        weights = self._weights[indices] + 1e-9
        radius = rms_radius(current, weights) + 1e-6
        radius_at_goal = rms_radius(self._goal.normalised[indices], weights) + 1e-6
        return min(max(radius / radius_at_goal, 0.5), 2)

    def _jump_from_lost_features(self, previous: _PreviousFit, indices: Array) -> Array | float:
        """Return the last solution, less what it would have been without the features now lost."""
        remains = np.zeros(len(self._weights), bool)
        remains[indices] = True
        if remains[previous.indices].all():
            return 0.0
        weights = np.where(remains, self._weights, 0.0)[previous.indices]
        return np.asarray(self._solution - previous.equations.solve(weights))

    def _robust_weights(self, residuals_px: Array) -> Array:
        """Return Tukey's biweight, max(1 - (r / cutoff)^2, 0)^2, of each residual r.

        The cutoff grows with the typical residual, and with the parallax of the translation.
        """
        typical_px = np.sort(residuals_px)[int(MIN_INLIER_SHARE * len(residuals_px))]
        translation = math.hypot(*self._solution[: self._translation_count])
        parallax_px = _DEPTH_TOLERANCE * translation * self._goal.focal_length_px
        cutoff_px = _MIN_CUTOFF_PX + _CUTOFF_PER_RESIDUAL * typical_px + parallax_px
        return np.asarray(np.maximum(1 - (residuals_px / cutoff_px) ** 2, 0) ** 2)
