"""Where each track was at its last stops, in a ring whose newest point is at `track.stops`."""

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array

TRAIL_LENGTH = 256
TRAIL_POINT = np.dtype(
    [("t_us", "i8"), ("x", "f4"), ("y", "f4"), ("warp", "f4", (2, 2)), ("weight", "f4")], align=True
)  # the weight is what the point is worth to a neighbour: 0 unless it was TRACKING
_LONGEST_GLIDE_US = 10_000


@kernel
def oldest_us(trail: Array, stops: int) -> int:
    """How far back a trail goes."""
    return int(trail[(stops + 1) % TRAIL_LENGTH].t_us)


@kernel
def position_at(track: Record, trail: Array, t_us: int) -> tuple[float, float, int]:
    """Where a track was at a time, and the index of its last trail point by then."""
    after = trail[track.stops % TRAIL_LENGTH]
    if t_us >= after.t_us:
        glide_s = min(t_us - after.t_us, track.window_us, _LONGEST_GLIDE_US) / 1e6
        return (
            after.x + glide_s * track.vx_px_s,
            after.y + glide_s * track.vy_px_s,
            track.stops % TRAIL_LENGTH,
        )
    low, high = track.stops + 1, track.stops + TRAIL_LENGTH
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if trail[middle % TRAIL_LENGTH].t_us <= t_us else (low, middle)
    before, after = trail[low % TRAIL_LENGTH], trail[high % TRAIL_LENGTH]
    share = max(t_us - before.t_us, 0) / max(after.t_us - before.t_us, 1)
    return (
        before.x + share * (after.x - before.x),
        before.y + share * (after.y - before.y),
        low % TRAIL_LENGTH,
    )


@kernel
def positions_at(tracks: Array, trails: Array, slots: Array, t_us: int) -> Array:
    """Where the slots' tracks were at a recent time."""
    xy = np.empty((len(slots), 2))
    for index, slot in enumerate(slots):
        xy[index, 0], xy[index, 1], _ = position_at(tracks[slot], trails[slot], t_us)
    return xy
