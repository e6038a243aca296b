"""The record of a track, its states, and the forms in which users get it."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from gostop_ros.core.records import ROW, Array

Sink = Callable[[Array], None]  # receives an array of records


class State(IntEnum):
    """A track's state, as in the FeatureTracks message."""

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
    EVICTED = 7


TRACK = np.dtype(
    [
        ("id", "i8"),
        ("state", "u1"),
        ("loss", "u1"),
        ("chosen", "?"),  # by the user, and not detected
        ("is_carried", "?"),  # its last position came mostly from its group
        ("is_witness", "?"),  # its neighbours may be predicted from it
        ("x", "f8"),
        ("y", "f8"),
        ("vx_px_s", "f8"),
        ("vy_px_s", "f8"),
        ("sigma_px", "f8"),  # standard deviation along the worst direction, at the last stop
        ("born_us", "i8"),
        ("measured_us", "i8"),  # the last stop whose measurement was accepted
        ("last_update_us", "i8"),  # the last stop
        ("doubted_us", "i8"),  # how long it has coasted, less credit for the time that it has not
        ("window_us", "i8"),  # the length of the last window
        ("stops", "i8"),
    ],
    align=True,
)
STATED_ROW = np.dtype([*ROW.descr, ("state", "u1")])


def positions(records: Array) -> Array:
    """Return the records' x and y fields as a float64 array of shape (n, 2)."""
    return np.column_stack([records["x"], records["y"]]).astype(float, copy=False)


def make_rows(ids: Array, t_us: int, xy: Array) -> Array:
    """Return `ROW`s of one time. `xy` has shape (n, 2)."""
    rows = np.empty(len(ids), ROW)
    rows["id"] = ids
    rows["t_us"] = t_us
    rows["x"], rows["y"] = xy.T
    return rows


def as_rows(tracks: Array, t_us: int) -> Array:
    """Return the positions of `TRACK`s as `ROW`s of one time."""
    return make_rows(tracks["id"], t_us, positions(tracks))


def with_states(rows: Array, tracks: Array | None) -> Array:
    """Return `ROW`s as `STATED_ROW`s.

    Args:
        rows: The rows.
        tracks: `TRACK`s that include theirs, in the same order. Without any, the rows are seeds,
            which are right by definition.
    """
    stated = np.empty(len(rows), STATED_ROW)
    stated[["id", "t_us", "x", "y"]] = rows
    if tracks is None:
        stated["state"] = State.TRACKING
    elif len(tracks) == len(rows):
        stated["state"] = tracks["state"]
    else:
        stated["state"] = tracks["state"][np.isin(tracks["id"], rows["id"])]
    return stated


def message_fields(tracks: Array, t_us: int) -> dict[str, Array]:
    """Return the real-valued fields of the FeatureTracks message, for `TRACK`s at a time."""
    return {
        "x": tracks["x"],
        "y": tracks["y"],
        "vx_px_s": tracks["vx_px_s"],
        "vy_px_s": tracks["vy_px_s"],
        "uncertainty_px": tracks["sigma_px"],
        "age_s": (t_us - tracks["born_us"]) / 1e6,
        "since_measurement_s": (t_us - tracks["measured_us"]) / 1e6,
        "window_s": tracks["window_us"] / 1e6,
    }
