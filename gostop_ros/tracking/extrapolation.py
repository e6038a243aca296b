"""Predict a track from its last stop to the present, and say how far that may be off."""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.tracks import State
from gostop_ros.tracking.validation import thresholds
from gostop_ros.tracking.windows import counted_move_px

_COUNT_SLACK = 1.6  # by this factor, and
_COUNT_SLACK_PX = 0.5  # this much, a true move may exceed what its events suggest
# Within about this time, a hand-held camera may reverse. Then a move is an error of its own size.
_TURNING_US = 40_000
_MOST_ERROR_PER_MOVE = 1.4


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
def _turning_px(track: Record, window: Record, way_px: float, now_us: int) -> float:
    """Return how far off a track may be if it has turned since its velocity was measured."""
    age_us = max(now_us - track.last_update_us, 0) + track.window_us / 2
    error_per_move = min(math.sqrt(age_us / _TURNING_US), _MOST_ERROR_PER_MOVE)
    return error_per_move * max(way_px, counted_move_px(window))


@kernel
def bring_to_present(tracks: Array, windows: Array, slots: Array, now_us: int) -> None:
    """Extrapolate copies of the slots' `TRACK`s. One that may now be too far off is COASTING."""
    for index, slot in enumerate(slots):
        track = tracks[index]
        x, y, sigma_px = extrapolate(track, windows[slot], now_us)
        turning_px = _turning_px(track, windows[slot], math.hypot(x - track.x, y - track.y), now_us)
        if turning_px > thresholds.STALE_SIGMA_PX:
            sigma_px = max(sigma_px, turning_px)
        track.x = x
        track.y = y
        track.sigma_px = math.hypot(track.sigma_px, sigma_px)
        if sigma_px > thresholds.STALE_SIGMA_PX and track.state == State.TRACKING.value:
            track.state = State.COASTING.value
