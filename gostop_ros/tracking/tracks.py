"""The table of tracks, by slot, and the rules that set their state."""

import math
from enum import IntEnum

import numpy as np

from gostop_ros.compiled import kernel
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.streams.data import Array
from gostop_ros.streams.track_files import ROW


class State(IntEnum):
    """As in the FeatureTracks message."""

    TRACKING = 0
    COASTING = 1
    LOST = 2


class Loss(IntEnum):
    """Why a track ended, as in the FeatureTracks message."""

    NOT_LOST = 0
    LEFT_IMAGE = 1
    POOR_FIT = 2
    REMOVED = 3
    EVENTS_MISSED = 4
    NOT_STARTED = 5
    RESET = 6


TRAIL_LENGTH = 128
TRACK = np.dtype(
    [
        ("id", "i8"),
        ("state", "u1"),
        ("loss", "u1"),
        ("chosen", "?"),
        ("x", "f8"),
        ("y", "f8"),
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("sigma_px", "f8"),  # standard deviation along the worst direction, at the last stop
        ("born_us", "i8"),
        ("measured_us", "i8"),  # the last stop that was trusted
        ("window_us", "i8"),
        ("stops", "i8"),
    ],
    align=True,
)
TRAIL_POINT = np.dtype([("t_us", "i8"), ("x", "f4"), ("y", "f4")])

_EDGE_PX = 3.0
_TRUSTED_HEALTH = 0.7
_TRUSTED_SIGMA_PX = 2.0
_GIVE_UP_US = 400_000
_SCALE_LIMIT = math.log(4)


@kernel
def _record(
    tracks: Array,
    trails: Array,
    slots: Array,
    estimates: Array,
    windows: Array,
    now_us: int,
    width: int,
    height: int,
    rows: Array,
) -> tuple[int, bool]:
    row_count, any_lost = 0, False
    for index, slot in enumerate(slots):
        track, estimate = tracks[slot], estimates[index]
        track.window_us = now_us - windows[slot].start_us
        track.stops += 1
        covariance = estimate.covariance_px2
        middle, half_gap = (
            (covariance[0, 0] + covariance[1, 1]) / 2,
            (covariance[0, 0] - covariance[1, 1]) / 2,
        )
        sigma_px = math.sqrt(middle + math.hypot(half_gap, covariance[0, 1]))
        # Written so that a NaN fails each test.
        if not (sigma_px < width and abs(estimate.log_scale) < _SCALE_LIMIT):
            track.loss = Loss.POOR_FIT.value
        elif not (
            _EDGE_PX <= estimate.x <= width - 1 - _EDGE_PX
            and _EDGE_PX <= estimate.y <= height - 1 - _EDGE_PX
        ):
            track.loss = Loss.LEFT_IMAGE.value
        else:
            track.x, track.y, track.sigma_px = estimate.x, estimate.y, sigma_px
            track.vx_px_s, track.vy_px_s = estimate.vx_px_s, estimate.vy_px_s
            if estimate.health >= _TRUSTED_HEALTH and sigma_px <= _TRUSTED_SIGMA_PX:
                track.state, track.measured_us = State.TRACKING.value, now_us
                row = rows[row_count]
                row.id, row.t_us, row.x, row.y = track.id, now_us, track.x, track.y
                row_count += 1
            elif track.state == State.TRACKING.value or now_us - track.measured_us < _GIVE_UP_US:
                track.state = State.COASTING.value
            else:
                track.loss = Loss.POOR_FIT.value
        any_lost |= track.loss != Loss.NOT_LOST.value
        point = trails[slot, track.stops % TRAIL_LENGTH]
        point.t_us, point.x, point.y = now_us, track.x, track.y
    return row_count, any_lost


class TrackTable:
    """`tracks[slot]` is a `TRACK`; `trails[slot]` is a ring of where it was at its last stops."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size = size
        self.tracks = np.zeros(MAX_TRACKS, TRACK)
        self.trails = np.zeros((MAX_TRACKS, TRAIL_LENGTH), TRAIL_POINT)

    def start(self, slots: Array, seeds: Array, chosen: bool) -> None:
        """Put new tracks in the slots; `seeds` are `ROW`s."""
        self.tracks[slots] = fresh_tracks(seeds, chosen)
        for field in TRAIL_POINT.names or ():
            self.trails[field][slots] = seeds[field][:, None]

    def record(
        self, slots: Array, estimates: Array, windows: Array, now_us: int
    ) -> tuple[Array, bool]:
        """Take a step's estimates. Return the trusted `ROW`s, and whether a track ended."""
        rows = np.empty(len(slots), ROW)
        count, any_lost = _record(
            self.tracks, self.trails, slots, estimates, windows, now_us, *self._size, rows
        )
        return rows[:count], any_lost

    def positions_at(self, slots: Array, t_us: int) -> Array:
        """Where the tracks were at the stop nearest to a recent time."""
        trails = self.trails[slots]
        nearest = trails[np.arange(len(slots)), np.abs(trails["t_us"] - t_us).argmin(axis=1)]
        return positions(nearest)


def fresh_tracks(seeds: Array, chosen: bool) -> Array:
    """`TRACK`s that stand at their seeds."""
    tracks = np.zeros(len(seeds), TRACK)
    tracks["id"], tracks["x"], tracks["y"] = seeds["id"], seeds["x"], seeds["y"]
    tracks["born_us"] = tracks["measured_us"] = seeds["t_us"]
    tracks["chosen"], tracks["sigma_px"] = chosen, 0.1
    return tracks


def positions(records: Array) -> Array:
    """The x and y fields as the two columns of a float64 array."""
    return np.column_stack([records["x"], records["y"]]).astype(float, copy=False)


def as_rows(tracks: Array, t_us: int) -> Array:
    """The tracks' positions as `ROW`s of one time."""
    rows = np.empty(len(tracks), ROW)
    rows["id"], rows["t_us"], rows["x"], rows["y"] = tracks["id"], t_us, tracks["x"], tracks["y"]
    return rows


def figures(tracks: Array, t_us: int) -> dict[str, Array]:
    """What users are told of `TRACK`s at a time, under the FeatureTracks message's names."""
    return {
        **{name: tracks[name] for name in ("x", "y", "vx_px_s", "vy_px_s")},
        "uncertainty_px": tracks["sigma_px"],
        "age_s": (t_us - tracks["born_us"]) / 1e6,
        "since_measurement_s": (t_us - tracks["measured_us"]) / 1e6,
        "window_s": tracks["window_us"] / 1e6,
    }
