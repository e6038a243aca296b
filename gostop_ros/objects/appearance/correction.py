"""Measure how far an object has drifted: by a frame if there is one, and else by its events.

Tracks slide along edges, and each new one inherits the error of the fit that placed it. Comparing
the whole object with its first picture undoes both.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.appearance.edges import edge_picture
from gostop_ros.objects.appearance.template import Appearance, Match
from gostop_ros.objects.geometry.motion import Motion
from gostop_ros.objects.geometry.view import View
from gostop_ros.objects.outlines import is_same_place
from gostop_ros.tracking.engine import Engine

_LEAST_SCORE = 0.35
_BIAS_SIGMAS = 1.5
_MOST_GAIN = 0.8
_STAMP_SIGMA_S = 0.005
_SHARP_PX_S = 100.0  # a faster object's frame is too blurred, or too badly timed, to be its first
_EDGE_WAY_PX = 8.0  # an edge picture has the events of this much motion,
_EDGE_SPAN_US = (15_000, 200_000)  # within these limits
_MOST_EVENTS = 60_000
_LEAST_BLEND = 0.01


class Correction(NamedTuple):
    """A picture's verdict on a view."""

    match: Match
    view: View  # the corrected one
    drift_px: float  # the most that may be left
    error_px: float  # of the corrected corners, as far as this picture can tell


class Corrector:
    """Keeps an object's first frame, and the mean of its first edge pictures.

    Attributes:
        appearance: That of the frame, once there is one.
    """

    def __init__(self) -> None:
        self.appearance: Appearance | None = None
        self._edges: Appearance | None = None
        self._edge_pictures = 0
        self._edges_us: int | None = None  # the last one's time

    def by_frame(self, frame: Frame, view: View, motion: Motion) -> Correction | None:
        """Compare a frame with the first. `view` is of the frame's time, and may have drifted."""
        velocities_px_s = motion.corner_velocities_at(frame.t_us)
        if self.appearance:
            return _corrected(self.appearance, frame, view, velocities_px_s)
        if np.abs(velocities_px_s).max() < _SHARP_PX_S:
            self.appearance = Appearance(frame, view)
        return None

    def by_events(self, engine: Engine, motion: Motion) -> Correction | None:
        """Compare the latest events with the first, if the object has moved. It is of now."""
        span_us = max(round(1e6 * _EDGE_WAY_PX / (motion.speed_px_s + 1)), _EDGE_SPAN_US[0])
        if span_us > _EDGE_SPAN_US[1]:
            return None
        times_us, corners = motion.path_since(engine.now_us - span_us)
        is_new = self._edges_us is None or not 0 < engine.now_us - self._edges_us < span_us
        if len(times_us) < 2 or not is_new:
            return None
        self._edges_us = engine.now_us
        events = engine.recent_events(span_us, _MOST_EVENTS)
        picture = edge_picture(events, times_us, corners, engine.size)
        if not picture:
            return None
        if not self._edges:
            self._edges = Appearance(picture, motion.view)
            return None
        # Events lag their edges, much as a frame's stamp may be off.
        velocities_px_s = motion.corner_velocities_at(engine.now_us)
        correction = _corrected(self._edges, picture, motion.view, velocities_px_s)
        # An edge that lies along the motion makes no events, so the template needs many pictures.
        self._edge_pictures += 1
        share = max(1 / (self._edge_pictures + 1), _LEAST_BLEND)
        self._edges.blend(picture, correction.view if correction else motion.view, share)
        return correction


def _corrected(
    appearance: Appearance, picture: Frame, view: View, velocities_px_s: Array
) -> Correction | None:
    match = appearance.match(picture, view)
    corners = view.pixels()
    matched = match.view.pixels()
    if match.score < _LEAST_SCORE or not is_same_place(corners, matched):
        return None
    appearance.learn(match)
    # A picture's time may be off, so it says little of the direction in which the object moves.
    errors_px = matched - corners
    slip_px = _STAMP_SIGMA_S * velocities_px_s
    errors_px -= slip_px * np.sum(slip_px * errors_px) / (np.sum(slip_px**2) + 1)
    # A match has a bias of its own, which would replace a smaller drift if it were followed.
    bias_px = _BIAS_SIGMAS * match.sigma_px
    gain = _MOST_GAIN * max(1 - bias_px**2 / (np.mean(errors_px**2) + 1e-9), 0)
    error_px = math.hypot(match.sigma_px, (1 - gain) * math.sqrt(np.mean(errors_px**2)))
    corrected = View.of_corners(view.lens, corners + gain * errors_px)
    return Correction(match, corrected, bias_px, error_px)
