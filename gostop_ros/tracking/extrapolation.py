"""Predict a track from its last stop to the present, and say how far that may be off."""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.tracks import State
from gostop_ros.tracking.validation import thresholds
from gostop_ros.tracking.windows import counted_move_px

_COUNT_SLACK = 1.6  # by this factor, and
_COUNT_SLACK_PX = 0.5  # this much, a true move may exceed what its events suggest


@kernel
def extrapolate(track: Record, window: Record, now_us: int) -> tuple[float, float, float]:
    """Return a track's x and y now, and the standard deviation that the wait has added.

    The track goes on at its velocity, but no further than its window's events allow, so that a
    sudden stop is not overshot. Events that the velocity does not explain may be a sudden start.
    """
    speed_px_s = math.hypot(track.vx_px_s, track.vy_px_s) + 1e-9
    by_velocity_px = speed_px_s * max(now_us - track.last_update_us, 0) / 1e6
    by_count_px = counted_move_px(window)
    way_px = min(by_velocity_px, thresholds.LONGEST_MOVE_PX)
    if not track.is_carried:
        way_px = min(way_px, _COUNT_SLACK * by_count_px + _COUNT_SLACK_PX)
    unexplained_px = max(by_count_px, by_velocity_px) - way_px
    sigma_px = math.hypot(
        thresholds.SIGMA_PER_EXTRAPOLATED * way_px,
        thresholds.SIGMA_PER_UNEXPLAINED * unexplained_px,
    )
    way_s = way_px / speed_px_s
    return track.x + way_s * track.vx_px_s, track.y + way_s * track.vy_px_s, sigma_px


@kernel
def bring_to_present(tracks: Array, windows: Array, slots: Array, now_us: int) -> None:
    """Extrapolate copies of the slots' `TRACK`s. One that may now be too far off is COASTING."""
    for index, slot in enumerate(slots):
        track = tracks[index]
        track.x, track.y, sigma_px = extrapolate(track, windows[slot], now_us)
        track.sigma_px = math.hypot(track.sigma_px, sigma_px)
        if sigma_px > thresholds.STALE_SIGMA_PX and track.state == State.TRACKING.value:
            track.state = State.COASTING.value
