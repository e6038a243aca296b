"""Keyframes: a few past times, common to all tracks, at which each track's pose is kept.

One is added whenever something has moved. Old ones are thinned out, so that the kept ones reach
from a moment ago back to the tracks' start, and a long rest forgets nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import LONG_AGO_US
from gostop_ros.tracking.trails import TRAIL_LENGTH, TRAIL_POINT, position_at
from gostop_ros.tracking.validation import thresholds

KEYFRAMES = 16


class Keyframes(NamedTuple):
    """The keyframes, in no order."""

    times_us: Array  # (KEYFRAMES,) LONG_AGO_US where unused
    serials: Array  # (KEYFRAMES,) counting up from 1
    poses: Array  # (slots, KEYFRAMES) TRAIL_POINT; one is current if its time is its keyframe's


def new_keyframes() -> Keyframes:
    """Return keyframes of which none is in use."""
    poses = np.zeros((MAX_TRACKS, KEYFRAMES), TRAIL_POINT)
    return Keyframes(np.full(KEYFRAMES, LONG_AGO_US), np.zeros(KEYFRAMES, np.int64), poses)


@kernel
def _most_redundant(serials: Array, next_serial: int) -> int:
    """Return an unused keyframe, or the one that leaves the smallest gap for its age."""
    order = np.argsort(serials)
    best = order[0]
    least_gap = np.inf if serials[best] else 0.0
    for rank in range(1, KEYFRAMES - 1):
        age = next_serial - serials[order[rank]]
        gap = (serials[order[rank + 1]] - serials[order[rank - 1]]) / age
        if gap < least_gap:
            best = order[rank]
            least_gap = gap
    return int(best)


@kernel
def add_keyframe(keyframes: Keyframes, t_us: int) -> None:
    """Make a time a keyframe, unless it is one."""
    if not (keyframes.times_us == t_us).any():
        serial = keyframes.serials.max() + 1
        index = _most_redundant(keyframes.serials, serial)
        keyframes.times_us[index] = t_us
        keyframes.serials[index] = serial


@kernel
def pose_at(keyframes: Keyframes, index: int, slot: int, track: Record, trail: Array) -> Record:
    """Return a track's `TRAIL_POINT` at a keyframe, which must not be before its birth."""
    pose = keyframes.poses[slot, index]
    t_us = keyframes.times_us[index]
    if pose.t_us != t_us:
        pose.x, pose.y, before = position_at(track, trail, t_us)
        pose.sigma_px = trail[before].sigma_px
        newest = track.stops % TRAIL_LENGTH
        after = before if before == newest else (before + 1) % TRAIL_LENGTH
        nearer = after if 2 * t_us > trail[before].t_us + trail[after].t_us else before
        for i in range(2):
            for j in range(2):
                pose.warp[i, j] = trail[nearer].warp[i, j]
        if trail[newest].t_us >= t_us:  # until then it is extrapolated, and so not kept
            pose.t_us = t_us
    return pose


@kernel
def note_stop(keyframes: Keyframes, slot: int, track: Record, trail: Array, now_us: int) -> None:
    """Keep a track's poses before its trail forgets them, and add a keyframe if it has moved."""
    newest = 0
    for index, t_us in enumerate(keyframes.times_us):
        if track.born_us <= t_us <= now_us and keyframes.poses[slot, index].t_us != t_us:
            pose_at(keyframes, index, slot, track, trail)
        if t_us > keyframes.times_us[newest]:
            newest = index
    pose = keyframes.poses[slot, newest]
    is_due = now_us - keyframes.times_us[newest] >= thresholds.KEYFRAME_INTERVAL_US
    if is_due and math.hypot(track.x - pose.x, track.y - pose.y) > thresholds.KEYFRAME_MOVE_PX:
        add_keyframe(keyframes, now_us)
