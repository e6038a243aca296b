"""Name the groups: the sets of tracks that have kept their places in each other's frames."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.groups.neighbours import NEIGHBOURHOOD, History, choose
from gostop_ros.tracking.validation import thresholds


@kernel
def _root(parents: Array, slot: int) -> int:
    while parents[slot] != slot:
        slot = parents[slot]
    return slot


@kernel
def _link(history: History, slots: Array, now_us: int, neighbourhoods: Array) -> Array:
    tracks = history.tracks
    is_close = np.zeros((len(tracks), len(tracks)), np.bool_)
    parents = np.arange(len(tracks))
    for slot in slots:
        neighbourhood = neighbourhoods[0]
        choose(history, slot, slots, now_us, neighbourhood)
        for neighbour in neighbourhood.neighbours[: neighbourhood.count]:
            distance_px = math.hypot(neighbour.offset_px[0], neighbour.offset_px[1])
            tolerance_px = thresholds.SAME_BODY_PX + thresholds.SAME_BODY_PER_PX * distance_px
            is_close[slot, neighbour.slot] = neighbour.stray_px <= tolerance_px
            # Both must agree: in the frame of a wheel's hub, the hub's stand does not move.
            if is_close[slot, neighbour.slot] and is_close[neighbour.slot, slot]:
                first = _root(parents, slot)
                second = _root(parents, neighbour.slot)
                if tracks[first].id < tracks[second].id:
                    parents[second] = first
                else:
                    parents[first] = second
    return np.array([tracks[_root(parents, slot)].id for slot in slots], np.int64)


def group_labels(history: History, slots: Array, now_us: int) -> Array:
    """Return, for each slot, the lowest id in its group. The tracks are not affected."""
    return _link(history, slots, now_us, np.zeros(1, NEIGHBOURHOOD))
