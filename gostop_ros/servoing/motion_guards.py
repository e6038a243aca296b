"""The rules that compare the arm's motion with its commands. Each raises a `GostopError`."""

import math

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.poses import pose_from_vector
from gostop_ros.core.records import Array
from gostop_ros.servoing.consensus import FeatureEquations
from gostop_ros.servoing.law import Fit, interaction_matrices
from gostop_ros.servoing.observation import Observation
from gostop_ros.servoing.settings import ServoSettings

_MIN_GROWTH_PX = 2.0
_MIN_GROWTH_SHARE = 0.05

_STEPS_PER_LIMIT = 4
_DEPTH_FACTORS = (1.0, 0.6, 1.6)  # the tracks' true depth, over that which is assumed
_MIN_SEEN_SHARE = 0.3  # allows for an arm that lags, or is slowed down
_MIN_COSINE = math.cos(math.radians(40))  # between the motion seen and the motion commanded
_MIN_RESOLUTION_PX = 1.0
_RESOLUTION_PER_RESIDUAL = 4.0  # the residuals come from noise and from parallax
_MIN_OTHER_TRACKS = 6
_AT_GOAL_PX = 1.0
_TURN_LEVER_M = 0.5  # a turn counts as the travel of a point this far from its axis


class RunawayGuard:
    """Detects an error that grows at the speed limit: a wrong frame, or a target that escapes."""

    def __init__(self) -> None:
        # The smallest error since the command reached the limit, and when it occurred.
        self._min_error_px: float | None = None
        self._min_error_us = 0

    def check(self, error_px: float, at_limit: bool, t_us: int, settings: ServoSettings) -> None:
        """Record the next error, and raise if it has grown at the limit for `runaway_ms`."""
        if not at_limit:
            self._min_error_px = None
            return
        if self._min_error_px is None or error_px <= self._min_error_px:
            self._min_error_px = error_px
            self._min_error_us = t_us
            return
        tolerance_px = max(_MIN_GROWTH_PX, _MIN_GROWTH_SHARE * self._min_error_px)
        has_grown = error_px - self._min_error_px > tolerance_px
        if has_grown and t_us - self._min_error_us >= 1000 * settings.runaway_ms:
            raise GostopError(
                f"the error keeps growing at full command: from {self._min_error_px:.0f} to"
                f" {error_px:.0f} px. Check the twist's frame and the hand-eye transform"
            )


class TravelGuard:
    """Adds up the commands, and limits how far they lead from where they began.

    Args:
        camera_in_tool: The hand-eye transform, 4 x 4.

    Attributes:
        travel_m: The distance from the start, of the camera or of the tool, whichever is larger.
        rotation_rad: The angle from the start.
    """

    def __init__(self, camera_in_tool: Array) -> None:
        self.travel_m = 0.0
        self.rotation_rad = 0.0
        self._tool_origin = np.linalg.inv(camera_in_tool)[:, 3]
        self._pose = np.eye(4)

    def add(self, motion: Array) -> None:
        """Add a small commanded motion of the camera: a twist times its duration."""
        self._pose = self._pose @ pose_from_vector(motion)
        tool_offset_m = self._pose @ self._tool_origin - self._tool_origin
        self.travel_m = max(math.hypot(*self._pose[:3, 3]), math.hypot(*tool_offset_m))
        cosine = (self._pose[:3, :3].trace() - 1) / 2
        self.rotation_rad = math.acos(min(max(cosine, -1), 1))

    def check(self, settings: ServoSettings) -> None:
        """Raise if either limit has been reached."""
        if self.travel_m >= settings.max_travel_m:
            raise GostopError(
                "the arm has gone too far from where the servo was enabled:"
                f" max_travel_m is {settings.max_travel_m:g}"
            )
        if self.rotation_rad >= settings.max_rotation_rad:
            raise GostopError(
                "the arm has turned too far from where the servo was enabled:"
                f" max_rotation_rad is {settings.max_rotation_rad:g}"
            )


class ProgressGuard:
    """Checks that the camera moves as it is commanded to.

    The commanded path is cut into short steps, by distance and not by time, so that the speed does
    not matter. A step that the tracks do not confirm adds its length to `unconfirmed_m`, and one
    that they confirm takes its length off again.

    A moving target that is being followed stands still in the image, as it does for a blocked arm.
    So the tracks outside the goal, which show the background, may confirm a step too.

    Args:
        observation: The tracks at the start.
        to_tool: The 6 x 6 matrix from the camera's twist to the tool's.
    """

    def __init__(self, observation: Observation, to_tool: Array) -> None:
        self.unconfirmed_m = 0.0
        self._unconfirmed_motion = np.zeros(6)  # the sum of the steps that make up `unconfirmed_m`
        self._to_tool = to_tool
        self._step_start = observation
        self._step = np.zeros(6)
        self._step_m = 0.0

    def add(self, motion: Array) -> None:
        """Add a small commanded motion of the camera: a twist times its duration."""
        self._step += motion
        self._step_m += self._length_m(motion)

    def check(
        self,
        observation: Observation,
        fit: Fit,
        focal_length_px: float,
        depth_m: float,
        settings: ServoSettings,
    ) -> None:
        """Judge the step if it is complete, and raise if too much travel is unconfirmed."""
        limit_m = settings.max_unconfirmed_m
        if self._step_m < min(limit_m / _STEPS_PER_LIMIT, limit_m - self.unconfirmed_m):
            return
        if self._is_confirmed(observation, fit, focal_length_px, depth_m):
            remaining_m = max(self.unconfirmed_m - self._step_m, 0.0)
            self._unconfirmed_motion *= remaining_m / self.unconfirmed_m if remaining_m else 0.0
            self.unconfirmed_m = remaining_m
        else:
            self._unconfirmed_motion += self._step
            self.unconfirmed_m += self._step_m
        if fit.remaining_px <= _AT_GOAL_PX:
            # Here the commands follow the tracks' noise to and fro. Only what adds up counts.
            self.unconfirmed_m = self._length_m(self._unconfirmed_motion)
        self._step_start = observation
        self._step = np.zeros(6)
        self._step_m = 0.0

        if self.unconfirmed_m >= limit_m:
            raise GostopError(
                "the camera does not move as commanded: the arm is blocked or not listening, the"
                " hand-eye transform is wrong, or the target moves and no tracks show the"
                f" background. max_unconfirmed_m is {limit_m:g}"
            )

    def _length_m(self, motion: Array) -> float:
        """Return the largest of the camera's travel, the tool's, and that of the turn."""
        at_camera = math.hypot(*motion[:3])
        at_tool = math.hypot(*(self._to_tool[:3] @ motion))
        return max(at_camera, at_tool, _TURN_LEVER_M * math.hypot(*motion[3:]))

    def _is_confirmed(
        self, observation: Observation, fit: Fit, focal_length_px: float, depth_m: float
    ) -> bool:
        """Return whether the goal's features, or else the other tracks, moved as the step says."""
        start = self._step_start
        start_rows, rows = observation.find(start.id)
        usable = start.usable[start_rows] & observation.usable[rows]
        rows = rows[usable]
        before = start.normalised[start_rows[usable]]
        after = observation.normalised[rows]
        jacobians_px = focal_length_px * interaction_matrices((before + after) / 2, 1.0)
        flows_px = focal_length_px * (after - before)
        commanded = self._step * np.repeat([fit.inverse_depth / depth_m, 1], 3)

        in_goal = np.isin(observation.id[rows], fit.inlier_ids)
        return any(
            np.count_nonzero(group) >= least
            and _shows_motion(FeatureEquations(jacobians_px[group], flows_px[group]), commanded)
            for group, least in ((in_goal, 1), (~in_goal, _MIN_OTHER_TRACKS))
        )


def _shows_motion(equations: FeatureEquations, commanded: Array) -> bool:
    """Return whether the displacement that solves the equations is about the commanded one."""
    residuals_px = equations.residuals_px(equations.solve_l1())
    resolution_px = max(_MIN_RESOLUTION_PX, _RESOLUTION_PER_RESIDUAL * np.median(residuals_px))
    is_inlier = residuals_px <= resolution_px
    matrix, right_side = equations.normal_equations(is_inlier.astype(float))

    # Close features cannot tell a slide from a tilt. Such directions, in which a step of this size
    # hardly moves them, are damped out of both motions by the same ridge.
    size_squared = commanded @ commanded
    damped = size_squared * matrix + resolution_px**2 * np.eye(6)
    seen = np.linalg.solve(damped, size_squared * right_side)
    for depth_factor in _DEPTH_FACTORS:
        scaled = commanded * np.repeat([1 / depth_factor, 1], 3)
        expected = np.linalg.solve(damped, size_squared * matrix @ scaled)
        least_seen = max(_MIN_SEEN_SHARE * math.hypot(*expected), _MIN_COSINE * math.hypot(*seen))
        if seen @ expected > least_seen * math.hypot(*expected):
            return True
    return False
