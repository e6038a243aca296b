"""The tracks on an object: which of them vote on its place, and which are to be dropped.

The *founders* are the points of the picture in which the object was chosen or found. They vote from
the start. A later point may lie on the background or on a hand, so it has no vote until it has
moved with the object, or until a frame shows the object's first picture around it.
"""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.fit import INLIER_SIGMAS, Fit, Sightings
from gostop_ros.tracking.tracks import State

POINT = np.dtype(
    [
        ("id", "i8"),
        ("anchor", "f8", 2),
        ("start_px", "f8", 2),
        ("drift_px", "f8"),  # see `Sightings`
        ("is_vouched", "?"),  # it is a founder, or a frame has shown it to be on the object
        ("is_proven", "?"),  # it has moved with the object
        ("is_seen", "?"),  # its track is TRACKING
        ("way_px", "f8"),  # from its start
        ("wrong_us", "i8"),  # how long it has disagreed with the object, less the time it has not
        ("unseen_us", "i8"),  # how long its track has coasted while the object was held
    ],
    align=True,
)
_FLOOR_PX = 0.5  # of a sighting's sigma: what a track does not know of its own error
_PROOF_PX = 8.0
_PROOF_SIGMAS = 2.0
# A founder that has not moved may be background; one near the outline is more likely so.
_STILL_VOTE = 0.35
_MOVED_PX = 2.0
_RIM_VOTE = 0.6
_MOST_WRONG_US = 40_000
_MOST_UNSEEN_US = 200_000
_MOST_UNSEEN_VOTER_US = 1_000_000  # a hand may be passing over it


def new_points(ids: Array, anchors: Array, xy: Array, drift_px: float) -> Array:
    """Return `POINT`s for tracks that start at (n, 2) raw pixels."""
    points = np.zeros(len(ids), POINT)
    points["id"] = ids
    points["anchor"] = anchors
    points["start_px"] = xy
    points["drift_px"] = drift_px
    return points


@kernel
def find_tracks(points: Array, tracks: Array) -> Array:
    """Return the index of each point's `TRACK`, or -1 if it has ended."""
    indices = np.full(len(points), -1)
    for index, point in enumerate(points):
        for other, track in enumerate(tracks):
            if track.id == point.id:
                indices[index] = other
    return indices


@kernel
def sightings(points: Array, tracks: Array, xy: Array, focal_px: float) -> Sightings:
    """Return what the points' `TRACK`s say, given their (n, 2) normalised positions."""
    anchors = np.empty((len(points), 2))
    sigmas = np.empty(len(points))
    votes = np.zeros(len(points))
    drifts = np.empty(len(points))
    for index, point in enumerate(points):
        track = tracks[index]
        anchors[index, 0] = point.anchor[0]
        anchors[index, 1] = point.anchor[1]
        sigmas[index] = math.hypot(track.sigma_px, _FLOOR_PX) / focal_px
        drifts[index] = point.drift_px / focal_px
        point.is_seen = track.state == State.TRACKING.value
        point.way_px = math.hypot(track.x - point.start_px[0], track.y - point.start_px[1])
        if point.is_seen and point.is_proven:
            votes[index] = 1
        elif point.is_seen and point.is_vouched:
            rim = min(max(abs(point.anchor[0]), abs(point.anchor[1])), 1.0)
            votes[index] = 1 - (1 - _RIM_VOTE) * rim**2
            if point.way_px < _MOVED_PX:
                votes[index] *= _STILL_VOTE
    return Sightings(anchors, xy, sigmas, votes, drifts)


@kernel
def judge(points: Array, fitted: Fit, elapsed_us: int) -> Array:
    """Note how the points agree with a fit that holds. Return a mask of those to drop."""
    drop = np.empty(len(points), np.bool_)
    for index, point in enumerate(points):
        miss = fitted.misses[index]
        if not point.is_seen:
            point.unseen_us += elapsed_us
        elif miss > INLIER_SIGMAS:
            point.wrong_us += elapsed_us
        else:
            point.wrong_us = max(point.wrong_us - elapsed_us // 2, 0)
            point.unseen_us = max(point.unseen_us - elapsed_us, 0)
            point.is_proven |= point.way_px >= _PROOF_PX and miss <= _PROOF_SIGMAS
        has_vote = point.is_proven or point.is_vouched
        patience_us = _MOST_UNSEEN_VOTER_US if has_vote else _MOST_UNSEEN_US
        drop[index] = point.wrong_us > _MOST_WRONG_US or point.unseen_us > patience_us
    return drop
