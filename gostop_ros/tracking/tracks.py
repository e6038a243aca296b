"""A track, as the engine holds it and as users are told of it."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from gostop_ros.core.records import ROW, Array

Sink = Callable[[Array], None]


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
        ("known_us", "i8"),  # the last stop at which that, or its neighbours, gave its position
        ("spared_us", "i8"),  # the last stop at which it was in no danger of being given up
        ("broken_us", "i8"),  # the last stop whose events were against it
        ("watched_us", "i8"),  # the last stop that was set against its neighbours
        ("anchor_us", "i8"),  # when it was right, as later stops have borne out
        ("candidate_us", "i8"),  # the next anchor, if they go on doing so
        ("window_us", "i8"),
        ("stops", "i8"),
    ],
    align=True,
)


def fresh_tracks(seeds: Array, chosen: bool) -> Array:
    """`TRACK`s that stand at their seeds."""
    tracks = np.zeros(len(seeds), TRACK)
    tracks["id"], tracks["x"], tracks["y"] = seeds["id"], seeds["x"], seeds["y"]
    for field in ("born_us", "measured_us", "known_us", "spared_us", "anchor_us", "candidate_us"):
        tracks[field] = seeds["t_us"]
    tracks["broken_us"] = tracks["watched_us"] = seeds["t_us"] - 1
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
