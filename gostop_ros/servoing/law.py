"""The control law: the camera's displacement from the goal, as the features show it.

This is the classical image-based law (Chaumette and Hutchinson, "Visual servo control, part I"),
with the mean of the interaction matrices here and at the goal, solved by reweighted least squares.
A displacement is a translation in units of the goal's depth, then a rotation in radians.
"""

import math
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.servoing.consensus import CORE_SHARE, Consensus, Equations
from gostop_ros.servoing.goal import Goal, spread
from gostop_ros.servoing.view import View

_LEAST_SIGMA_PX = 0.2  # so that no feature's confidence silences the rest
_FADE_S = 0.15  # of a feature's weight, and of the step that its loss leaves
_LEAST_CUTOFF_PX = 2.0
_CUTOFF_PER_MEDIAN = 4.5
_RELIEF = 0.1  # the share by which depths may differ before their parallax makes outliers
_ROUNDS = 2
_AT_REST = np.zeros(6)


def interaction(points: Array, inverse_depth: float) -> Array:
    """For each normalised point, the 2 x 6 matrix from the camera's twist to its velocity."""
    x, y = points.T
    matrices = np.zeros((len(points), 2, 6))
    along_x, along_y = matrices[:, 0].T, matrices[:, 1].T
    along_x[0] = along_y[1] = -inverse_depth
    along_x[2], along_y[2] = inverse_depth * x, inverse_depth * y
    along_x[3], along_x[4], along_x[5] = x * y, -1 - x * x, y
    along_y[3], along_y[4], along_y[5] = 1 + y * y, -x * y, -x
    return matrices


@dataclass(frozen=True)
class Fit:
    """What one view says. `agreeing` counts the features that were not rejected."""

    displacement: Array
    error_px: float
    tracking: int
    agreeing: int
    condition: float


class IbvsController:
    """Follows one goal from view to view. Make a new one whenever the servo starts."""

    def __init__(self, goal: Goal, axes: list[int]) -> None:
        self._goal, self._axes = goal, axes
        self._at_goal = interaction(goal.normalised, 1.0)
        self._translations = sum(axis < 3 for axis in axes)
        self._faded, self._weights = np.zeros(len(goal.xy)), np.zeros(len(goal.xy))
        self._solution, self._carried = np.zeros(len(axes)), np.zeros(len(axes))
        self._consensus = Consensus()
        self._last: tuple[int, Array, Equations] | None = None

    def fit(self, view: View, lead_s: float = 0.0, commanded: Array = _AT_REST) -> Fit:
        """Take the next view. `commanded` is the displacement a second that was last asked for."""
        goal = self._goal
        places, rows = goal.match(view)
        if not len(places):
            return Fit(np.zeros(6), 0.0, 0, 0, math.inf)
        sureness = 1 / (_LEAST_SIGMA_PX**2 + view.uncertainty_px[rows] ** 2)
        equations = self._equations(view, places, rows, lead_s)
        if self._last:
            elapsed_s = max(view.t_us - self._last[0], 0) / 1e6
            kept = math.exp(-elapsed_s / _FADE_S)
            self._carried = kept * self._carried + self._step_left_by_losses(places)
            prior = kept * self._faded[places] + (1.001 - kept) * sureness
        else:
            prior, elapsed_s = sureness, 0
        self._solution = self._consensus.follow(equations, elapsed_s, commanded[self._axes])
        for _ in range(_ROUNDS):
            agreement = self._agreement(equations.residuals_px(self._solution))
            weights = prior * agreement
            normal, projected = equations.normal(weights)
            self._solution = np.linalg.solve(normal, projected)
        self._faded[:] = self._weights[:] = 0
        self._faded[places], self._weights[places] = prior, weights
        self._last = view.t_us, places, equations

        displacement = np.zeros(6)
        displacement[self._axes] = self._solution + self._carried
        squares_px2 = np.square(view.xy[rows] - goal.xy[places]).sum(axis=1)
        weakest, strongest = np.linalg.eigvalsh(normal)[[0, -1]]
        return Fit(
            displacement,
            error_px=math.sqrt(weights @ squares_px2 / weights.sum()),
            tracking=len(places),
            agreeing=int(np.count_nonzero(agreement)),
            condition=math.sqrt(strongest / weakest),
        )

    def _equations(self, view: View, places: Array, rows: Array, lead_s: float) -> Equations:
        focal_length_px, wanted = self._goal.focal_length_px, self._goal.normalised[places]
        here, trust = view.normalised[rows], self._weights[places] + 1e-9
        nearness = (spread(here, trust) + 1e-6) / (spread(wanted, trust) + 1e-6)
        matrices = self._at_goal[places] + interaction(here, min(max(nearness, 0.5), 2))
        return Equations(
            focal_length_px / 2 * matrices[:, :, self._axes],
            focal_length_px * (here - wanted) + lead_s * view.velocity_px_s[rows],
        )

    def _step_left_by_losses(self, places: Array) -> Array | float:
        """How far the last solution would have differed without the features that have gone."""
        assert self._last
        _, last_places, equations = self._last
        stays = np.zeros(len(self._weights), bool)
        stays[places] = True
        if stays[last_places].all():
            return 0.0
        return np.asarray(self._solution - equations.solve((self._weights * stays)[last_places]))

    def _agreement(self, residuals_px: Array) -> Array:
        """Tukey's biweight, which falls smoothly to zero at the cutoff."""
        median_px = np.sort(residuals_px)[int(CORE_SHARE * len(residuals_px))]
        travel = math.hypot(*self._solution[: self._translations])
        parallax_px = _RELIEF * travel * self._goal.focal_length_px
        cutoff_px = _LEAST_CUTOFF_PX + _CUTOFF_PER_MEDIAN * median_px + parallax_px
        return np.asarray(np.maximum(1 - (residuals_px / cutoff_px) ** 2, 0) ** 2)
