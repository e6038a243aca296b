"""Trails: each track's poses at its last stops.

A trail is a ring of `TRAIL_POINT`s, whose newest is at `track.stops % TRAIL_LENGTH`.
"""

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array

TRAIL_LENGTH = 256
TRAIL_POINT = np.dtype(
    [
        ("t_us", "i8"),
        ("x", "f4"),
        ("y", "f4"),
        ("warp", "f4", (2, 2)),
        ("sigma_px", "f4"),
    ],
    align=True,
)
_LONGEST_EXTRAPOLATION_US = 100_000
_VELOCITY_SPAN_US = 4000


@kernel
def position_at(track: Record, trail: Array, t_us: int) -> tuple[float, float, int]:
    """Return a track's x and y at a time, and the index of its last trail point by then.

    Positions between two points are interpolated. After the newest point they are extrapolated
    with the track's velocity, for at most twice the length of its last window.
    """
    newest = trail[track.stops % TRAIL_LENGTH]
    if t_us >= newest.t_us:
        ahead_s = min(t_us - newest.t_us, 2 * track.window_us, _LONGEST_EXTRAPOLATION_US) / 1e6
        return (
            newest.x + ahead_s * track.vx_px_s,
            newest.y + ahead_s * track.vy_px_s,
            track.stops % TRAIL_LENGTH,
        )
    low = track.stops + 1
    high = track.stops + TRAIL_LENGTH
    while high - low > 1:
        middle = (low + high) // 2
        if trail[middle % TRAIL_LENGTH].t_us <= t_us:
            low = middle
        else:
            high = middle
    before = trail[low % TRAIL_LENGTH]
    after = trail[high % TRAIL_LENGTH]
    fraction = max(t_us - before.t_us, 0) / max(after.t_us - before.t_us, 1)
    return (
        before.x + fraction * (after.x - before.x),
        before.y + fraction * (after.y - before.y),
        low % TRAIL_LENGTH,
    )


@kernel
def positions_at(tracks: Array, trails: Array, slots: Array, t_us: int) -> Array:
    """Return the positions of the slots' tracks at a recent time, with shape (n, 2)."""
    xy = np.empty((len(slots), 2))
    for index, slot in enumerate(slots):
        xy[index, 0], xy[index, 1], _ = position_at(tracks[slot], trails[slot], t_us)
    return xy


@kernel
def write_poses_at(tracks: Array, trails: Array, slots: Array, t_us: int, estimates: Array) -> None:
    """Write the poses of the slots' tracks at a recent time into `ESTIMATE`s."""
    for index, slot in enumerate(slots):
        estimate = estimates[index]
        trail = trails[slot]
        estimate.x, estimate.y, point = position_at(tracks[slot], trail, t_us)
        later_x, later_y, _ = position_at(tracks[slot], trail, t_us + _VELOCITY_SPAN_US)
        estimate.vx_px_s = (later_x - estimate.x) * 1e6 / _VELOCITY_SPAN_US
        estimate.vy_px_s = (later_y - estimate.y) * 1e6 / _VELOCITY_SPAN_US
        estimate.warp[:] = trail[point].warp
        estimate.sigma_px = trail[point].sigma_px
