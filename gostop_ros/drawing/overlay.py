"""Draw the tracks over the newest frame and the newest events."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.drawing.background import draw_background
from gostop_ros.drawing.objects import draw_objects
from gostop_ros.drawing.pen import STATE_BGR, WHITE, Pen
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State, positions
from gostop_ros.tracking.trails import TRAIL_LENGTH

OVERLAY_RATE_HZ = 25
_MOST_LABELS = 40  # with more tracks than this, each is a dot, with no id
_TRAIL_SPAN_US = 300_000
_TRAIL_STOPS = 32
_TRAIL_PX = 24
_DOT_TRAIL_PX = 8
_CLOCK_WRAP_US = 1000 * 10**6

_ANGLES = np.linspace(0, 2 * np.pi, 10, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def draw_overlay(engine: Engine, zoom: int = 1, objects: ObjectTracker | None = None) -> Array:
    """Return a BGR picture of the tracks and the objects, `zoom` times the size of the sensor.

    Chosen tracks are squares, and detected ones are circles. The colour shows the state.
    """
    background = draw_background(engine)
    pen = Pen(cv2.resize(background, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR), zoom)
    tracks = engine.present_tracks()
    is_crowded = len(tracks) > _MOST_LABELS
    reports = objects.reports if objects else []
    on_object = np.isin(tracks["id"], np.concatenate([[], *(each.track_ids for each in reports)]))
    is_dot = on_object | is_crowded
    paths_xy = _paths(engine, tracks, np.where(is_dot, _DOT_TRAIL_PX, _TRAIL_PX))
    _draw_tracks(pen, tracks[is_dot], paths_xy[is_dot], radius_px=0.5, width=2)
    _draw_tracks(pen, tracks[~is_dot], paths_xy[~is_dot], 2 + 1 / zoom, width=min(zoom, 2))
    _draw_ids(pen, tracks[~on_object & (tracks["chosen"] | (not is_crowded))])
    if objects:
        draw_objects(pen, objects)
    _draw_status(pen, engine.now_us, tracks)
    return pen.image


def _draw_tracks(pen: Pen, tracks: Array, paths_xy: Array, radius_px: float, width: int) -> None:
    for state in (State.COASTING, State.TRACKING):
        has_state = tracks["state"] == state
        pen.lines(paths_xy[has_state], STATE_BGR[state])
        for shape, is_chosen in ((_CIRCLE, False), (_SQUARE, True)):
            centres = paths_xy[has_state & (tracks["chosen"] == is_chosen), :1]
            pen.edged_lines(centres + radius_px * shape, STATE_BGR[state], True, width)


def _paths(engine: Engine, tracks: Array, longest_px: Array) -> Array:
    """Return the tracks' latest positions, newest first: (tracks, stops, 2).

    A path that is too old or too long repeats its last point.
    """
    rows = np.arange(len(tracks))[:, None]
    steps = np.arange(_TRAIL_STOPS)
    points = engine.trails()[rows, (tracks["stops"][:, None] - steps) % TRAIL_LENGTH]
    xy = np.stack([points["x"], points["y"]], axis=2).astype(float)
    xy[:, 0] = positions(tracks)
    lengths_px = np.linalg.norm(np.diff(xy, axis=1), axis=2).cumsum(axis=1)
    is_recent = points["t_us"][:, 1:] >= engine.now_us - _TRAIL_SPAN_US
    is_near = lengths_px <= longest_px[:, None]
    last = np.logical_and.accumulate(is_recent & is_near, axis=1).sum(axis=1)
    return np.asarray(xy[rows, np.minimum(steps, last[:, None])])


def _draw_ids(pen: Pen, tracks: Array) -> None:
    if len(tracks) > _MOST_LABELS:
        return
    offset_px = (2 + 3 / pen.zoom, -2)
    for track, xy in zip(tracks, positions(tracks) + offset_px, strict=True):
        pen.text(str(track["id"]), xy, STATE_BGR[State(int(track["state"]))])


def _draw_status(pen: Pen, now_us: int, tracks: Array) -> None:
    """Write the time and the number of tracks in each state, on a dimmed strip at the bottom."""
    pen.image[-(10 + 4 * pen.zoom) :] //= 3
    baseline_px = (len(pen.image) - 4) / pen.zoom
    gap_px = 12 / pen.zoom
    x_px = 2 + gap_px + pen.text(_clock_text(now_us), (2, baseline_px), WHITE)
    for state in (State.TRACKING, State.COASTING):
        count = np.count_nonzero(tracks["state"] == state)
        x_px += gap_px + pen.text(f"{state.name} {count}", (x_px, baseline_px), STATE_BGR[state])


def _clock_text(t_us: int) -> str:
    """Return a time in seconds, as in a track file. Of a long one, return only the last digits."""
    if t_us < _CLOCK_WRAP_US:
        return f"{t_us / 1e6:.3f} s"
    return f"...{t_us % _CLOCK_WRAP_US / 1e6:07.3f} s"
