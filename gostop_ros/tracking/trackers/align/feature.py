"""What `align` holds for one feature."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

TEMPLATE_PX = 81  # room for the patch when it is turned, and seen at half size
TEMPLATE_CENTRE = TEMPLATE_PX // 2
LEARNED_PX = 48  # the middle of a template that events build

# Every second pixel of the patch is sampled: 15 x 15, in rows of 16 for SIMD.
SAMPLE_ROWS, SAMPLE_COLUMNS = 15, 16
SAMPLES = SAMPLE_ROWS * SAMPLE_COLUMNS

# The filter's state: a pose (x, y, angle, log scale); the log of the gain (events for one unit of
# log brightness); by what share ON events outnumber that; two terms of tilt; the pose's velocity.
POSE, GAIN, ON_EXCESS, TILT, VELOCITY, STATE = 4, 4, 5, 6, 8, 12
# A step's joint state puts the pose at the window's start first. Events bear on its first SOLVED.
SOLVED, JOINT = POSE + VELOCITY, POSE + STATE

FEATURE = np.dtype(
    [
        ("t_us", "i8"),  # of the mean and the covariance
        ("mean", "f8", STATE),
        ("covariance", "f8", (STATE, STATE)),
        ("move_px", "f8"),  # in the last window
        ("event_rate_hz", "f8"),  # in the last window; 0 if the velocity was given, not fitted
        ("velocity_px_s", "f8", 2),  # the last window's mean: steadier than the filter's
        ("lead_px", "f8", 2),
        ("edge_slope", "f8"),  # of the template's edges, in log brightness a pixel
        ("weakest_slope", "f8"),  # the same, along the direction in which it is least
        ("seed_sigma_px", "f8"),  # of where the seed lies on the template
        ("suggested_px", "f8", 2),  # its first move, as its neighbours have it
        ("health", "f8"),
        ("visibility", "f8"),
        ("following", "?"),
        ("held_since_seen", "?"),  # the held counts go back to when the feature was visible
        ("from_events", "?"),
        ("blind", "?"),
        ("off_centre", "?"),
        ("stale_template", "?"),
        ("template_log_scale", "f8"),  # the zoom that its blur suits
        ("read_us", "i8"),  # the last step; later than t_us while windows show no move
        ("held_events", "i8"),  # those windows' supported events
        ("held_counts", "f4", SAMPLES),  # and their samples
        ("seen", "f4", 4),  # left, top, right and bottom of the template's part inside its frame
        ("swept_px", "f8", (2, 2)),  # the sum of each learned move's length times its direction²
        ("unused_sweep", "f8"),  # the share by which that has grown since the template was made
        ("template", "f4", (3, TEMPLATE_PX**2)),  # log brightness, and its slopes along x and y
        ("sharp", "f4", (TEMPLATE_PX, TEMPLATE_PX)),  # log brightness before the blur
        ("slope_sums", "f4", (2, LEARNED_PX, LEARNED_PX)),  # events times their moves' directions
    ],
    align=True,
)


@kernel
def unwarp(pose: Array, tilt: Array) -> tuple[float, float, float, float]:
    """The matrix from offsets in the image to offsets in the template, row by row.

    It undoes the scale, then the turn, then a stretch that keeps areas.
    """
    shrink = math.exp(-pose[3])
    cos, sin = shrink * math.cos(pose[2]), shrink * math.sin(pose[2])
    a, b = tilt[0], tilt[1]
    c = math.sqrt(1 + a * a + b * b)
    return (
        (c - a) * cos + b * sin, (c - a) * sin - b * cos,
        -b * cos - (c + a) * sin, (c + a) * cos - b * sin,
    )  # fmt: skip


@kernel
def write_warp(state: Array, warp: Array) -> None:
    """The inverse of `unwarp`."""
    ux, uy, vx, vy = unwarp(state, state[TILT:])
    area = 1 / (ux * vy - uy * vx)
    warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1] = area * vy, -area * uy, -area * vx, area * ux


@kernel
def read_warp(state: Array, warp: Array) -> None:
    """Split a warp into the state's angle, scale and tilt."""
    scale = math.sqrt(warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0])
    state[2] = math.atan2(warp[1, 0] - warp[0, 1], warp[0, 0] + warp[1, 1])
    state[3] = math.log(scale)
    cos, sin = math.cos(state[2]) / scale, math.sin(state[2]) / scale
    state[TILT] = (cos * (warp[0, 0] - warp[1, 1]) + sin * (warp[1, 0] + warp[0, 1])) / 2
    state[TILT + 1] = cos * warp[0, 1] + sin * warp[1, 1]
