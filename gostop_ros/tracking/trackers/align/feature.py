"""The state that `align` keeps for one feature, and the warp that its pose stands for.

An offset (u, v) in the template appears in the image at

    (x, y) + exp(log scale) R(angle) S(tilt) (u, v),    S(a, b) = [[c + a, b], [b, c - a]]

where R is a rotation, and c = √(1 + a² + b²), so that the stretch S keeps areas.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array

TEMPLATE_PX = 81  # room for the patch when it is rotated, and seen at half size
TEMPLATE_CENTRE = TEMPLATE_PX // 2
LEARNED_PX = 48  # the middle of the template, which events can build

# Every second pixel of the patch is sampled: 15 x 15, in rows of 16 for SIMD.
SAMPLE_ROWS = 15
SAMPLE_COLUMNS = 16
SAMPLES = SAMPLE_ROWS * SAMPLE_COLUMNS

# Indices into the Kalman filter's state. It begins with the pose: x, y, angle and log scale.
ANGLE = 2
LOG_SCALE = 3
GAIN = 4  # the log of the number of events for one unit of log intensity
ON_EXCESS = 5  # the fraction by which ON events exceed that number, and OFF events fall short
TILT = 6  # two entries
VELOCITY = 8  # four entries: the pose's rate of change

# Sizes. A step's joint state is the pose at the window's start, followed by the state at its end.
POSE = 4
STATE = 12
JOINT = POSE + STATE
SOLVED = POSE + VELOCITY  # the joint state without the velocity: the part that events measure

OUTLIER_FIT_SCORE = 0.65  # under this, something else is making the events
LARGEST_LAG_PX = 2.0  # of the events behind the true edge

FEATURE = np.dtype(
    [
        # The Kalman filter.
        ("t_us", "i8"),
        ("mean", "f8", STATE),
        ("covariance", "f8", (STATE, STATE)),
        # The last window that showed a move.
        ("move_px", "f8"),
        ("event_rate_hz", "f8"),  # 0 if the velocity was given, and not fitted
        ("velocity_px_s", "f8", 2),  # its mean velocity, which is steadier than the filter's
        ("velocity_factor", "f8"),  # the share of that which holds at the last step
        # Added to the filter's position. With no template yet, it holds the first move so far.
        ("lag_compensation_px", "f8", 2),
        ("edge_gradient", "f8"),  # of the template's edges, in log intensity per pixel
        ("weakest_gradient", "f8"),  # the same, along the direction in which it is least
        ("seed_sigma_px", "f8"),  # of where the seed lies on the template
        ("predicted_move_px", "f8", 2),  # its first move, as its neighbours predict it
        ("seed_xy", "f8", 2),
        ("fit_score", "f8"),  # the running mean of the fraction of the counts that it explains
        ("visibility", "f8"),
        ("is_inlier", "?"),  # the events at the patch's centre were last its own
        ("is_broken", "?"),  # its fit has failed, and has not been close since
        ("is_unproven", "?"),  # nothing shows that its template from events is the point's
        ("pending_since_visible", "?"),  # the pending counts go back to when it was visible
        ("template_from_events", "?"),
        ("no_template", "?"),
        ("off_centre", "?"),  # the corner of a template from events lies beside the point
        ("stale_template", "?"),  # `templates.refresh` is due
        ("template_log_scale", "f8"),  # the scale that the template's blur suits
        # Windows that show no move are pending: they are added to the next one.
        ("last_step_us", "i8"),  # later than t_us while there are any
        ("pending_events", "i8"),  # their supported events
        ("pending_counts", "f4", SAMPLES),  # their sampled counts
        ("valid_box", "f4", 4),  # left, top, right and bottom of the template's known part
        # Σ length d dᵀ over the moves that were learned from, with d their unit directions.
        ("travel_px", "f8", (2, 2)),
        ("travel_growth", "f8"),  # the fraction by which that has grown since the last refresh
        ("template", "f4", (3, TEMPLATE_PX**2)),  # log intensity, and its gradients along u and v
        ("unblurred", "f4", (TEMPLATE_PX, TEMPLATE_PX)),  # log intensity before the blur
        ("gradient_sums", "f4", (2, LEARNED_PX, LEARNED_PX)),  # see `learning`
    ],
    align=True,
)


@kernel
def clear_pending(feature: Record) -> None:
    """Forget a feature's pending windows."""
    feature.pending_counts[:] = 0
    feature.pending_events = 0


@kernel
def inverse_warp(pose: Array, tilt: Array) -> tuple[float, float, float, float]:
    """Return the matrix from offsets in the image to offsets in the template, row by row.

    It is S(tilt)⁻¹ R(-angle) exp(-log scale), for the first 4 entries of `pose` and 2 of `tilt`.
    """
    shrink = math.exp(-pose[LOG_SCALE])
    cos = shrink * math.cos(pose[ANGLE])
    sin = shrink * math.sin(pose[ANGLE])
    a = tilt[0]
    b = tilt[1]
    c = math.sqrt(1 + a * a + b * b)
    return (
        (c - a) * cos + b * sin,
        (c - a) * sin - b * cos,
        -b * cos - (c + a) * sin,
        (c + a) * cos - b * sin,
    )


@kernel
def state_to_warp(state: Array, warp: Array) -> None:
    """Write the (2, 2) warp that a state's angle, scale and tilt stand for."""
    ux, uy, vx, vy = inverse_warp(state, state[TILT:])
    area = 1 / (ux * vy - uy * vx)
    warp[0, 0] = area * vy
    warp[0, 1] = -area * uy
    warp[1, 0] = -area * vx
    warp[1, 1] = area * ux


@kernel
def warp_to_state(warp: Array, state: Array) -> None:
    """Write a (2, 2) warp into a state's angle, scale and tilt, by its polar decomposition."""
    scale = math.sqrt(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0])
    state[ANGLE] = math.atan2(warp[1, 0] - warp[0, 1], warp[0, 0] + warp[1, 1])
    state[LOG_SCALE] = math.log(scale)
    cos = math.cos(state[ANGLE]) / scale
    sin = math.sin(state[ANGLE]) / scale
    state[TILT] = (cos * (warp[0, 0] - warp[1, 1]) + sin * (warp[1, 0] + warp[0, 1])) / 2
    state[TILT + 1] = cos * warp[0, 1] + sin * warp[1, 1]
