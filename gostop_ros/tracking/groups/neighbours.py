"""Choose a track's neighbours: the tracks that have kept their places in its own patch's frame.

At keyframe k, neighbour j lay at q_jk = A_k⁻¹ (x_jk - x_k), for the track's position x_k and warp
A_k. On the same flat surface that is constant. Its mean over the keyframes is the neighbour's
`offset`, and its deviations from that are parallax, or show that it is on another body.
"""

import math
from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import as_matrix, inverse_2x2, product_2x2
from gostop_ros.tracking.groups.keyframes import KEYFRAMES, Keyframes, pose_at
from gostop_ros.tracking.validation import thresholds

NEIGHBOURS = 12
_CANDIDATES = 36
_NEAR_PX = 10.0
_ENOUGH_NEIGHBOURS = 6  # that keyframes from before the others' births may be left out
_NEIGHBOUR = np.dtype(
    [
        ("slot", "i8"),
        ("id", "i8"),
        ("offset_px", "f8", 2),
        ("stray_px", "f8"),  # the root mean square of the offset's deviations
        ("sigma_px", "f8"),  # its own, at the keyframes
        ("to_own_warp", "f8", (2, 2)),  # its warp times this is the track's
    ],
    align=True,
)
NEIGHBOURHOOD = np.dtype(
    [
        ("serial", "i8"),  # of the newest keyframe when it was chosen; 0 before that
        ("checked_us", "i8"),  # when the track was last compared with it
        ("count", "i8"),
        ("company_px", "f8"),  # how far the track's places at the keyframes are spread
        ("shear", "f8"),  # the most that a near track strays, for its distance: high at an outline
        ("known_xy", "f8", (KEYFRAMES, 2)),  # those places
        ("known_sigma_px", "f8", KEYFRAMES),
        ("neighbours", _NEIGHBOUR, NEIGHBOURS),
        ("deviations_px2", "f8", (NEIGHBOURS, NEIGHBOURS)),  # their covariance
    ],
    align=True,
)


class History(NamedTuple):
    """Where all tracks are and have been, by slot."""

    tracks: Array
    trails: Array
    keyframes: Keyframes
    windows: Array


@kernel
def _nearest(history: History, slot: int, all_slots: Array) -> Array:
    """Return the nearest other slots."""
    tracks = history.tracks
    others: Array = all_slots[all_slots != slot]
    if len(others) <= _CANDIDATES:
        return others
    distances = np.empty(len(others))
    for index, other in enumerate(others):
        distances[index] = (tracks[other].x - tracks[slot].x) ** 2
        distances[index] += (tracks[other].y - tracks[slot].y) ** 2
    nearest: Array = others[np.argsort(distances)[:_CANDIDATES]]
    return nearest


@kernel
def _offsets(history: History, slot: int, others: Array, weights: Array) -> tuple[Array, Array]:
    """Return each q_jk, (others, KEYFRAMES, 2), and its weight, which is 0 before j's birth."""
    tracks, trails, keyframes, _ = history
    offsets = np.zeros((len(others), KEYFRAMES, 2))
    shares = np.zeros((len(others), KEYFRAMES))
    for k in range(KEYFRAMES):
        if weights[k] == 0:
            continue
        own = keyframes.poses[slot, k]
        a, b, c, d = inverse_2x2(as_matrix(own.warp))
        t_us = keyframes.times_us[k]
        for j, other in enumerate(others):
            if tracks[other].born_us <= t_us:
                pose = keyframes.poses[other, k]
                if pose.t_us != t_us:
                    pose_at(keyframes, k, other, tracks[other], trails[other])
                offsets[j, k, 0] = a * (pose.x - own.x) + b * (pose.y - own.y)
                offsets[j, k, 1] = c * (pose.x - own.x) + d * (pose.y - own.y)
                shares[j, k] = weights[k]
    return offsets, shares


@kernel
def _mean_and_stray(
    offsets: Array, j: int, shares: Array, row: int
) -> tuple[float, float, float, float]:
    """Return the weighted mean of `offsets[j]`, its deviations' size, and the weights' sum."""
    total = 1e-12
    x = 0.0
    y = 0.0
    squares = 0.0
    for k in range(KEYFRAMES):
        total += shares[row, k]
        x += shares[row, k] * offsets[j, k, 0]
        y += shares[row, k] * offsets[j, k, 1]
        squares += shares[row, k] * (offsets[j, k, 0] ** 2 + offsets[j, k, 1] ** 2)
    x /= total
    y /= total
    return x, y, math.sqrt(max(squares / total - x * x - y * y, 0)), total


@kernel
def _own_weights(history: History, slot: int, neighbourhood: Record, now_us: int) -> Array:
    """Return each keyframe's weight, by how sure the track was there. They sum to 1."""
    tracks, trails, keyframes, _ = history
    weights = np.zeros(KEYFRAMES)
    for k, t_us in enumerate(keyframes.times_us):
        neighbourhood.known_sigma_px[k] = np.inf
        if tracks[slot].born_us <= t_us <= now_us:
            pose = pose_at(keyframes, k, slot, tracks[slot], trails[slot])
            weights[k] = 1 / (pose.sigma_px**2 + thresholds.KEYFRAME_FLOOR_PX**2) ** 2
            neighbourhood.known_xy[k, 0] = pose.x
            neighbourhood.known_xy[k, 1] = pose.y
            neighbourhood.known_sigma_px[k] = pose.sigma_px
    weights /= weights.sum() + 1e-30
    return weights


@kernel
def _describe(history: History, slot: int, other: int, weights: Array, neighbour: Record) -> None:
    """Fill in a neighbour's identity, its sigma and its warp's relation to the track's."""
    poses = history.keyframes.poses
    neighbour.slot = other
    neighbour.id = history.tracks[other].id
    variance_px2 = 0.0
    relation = neighbour.to_own_warp
    relation[:] = 0
    for k in range(KEYFRAMES):
        if weights[k]:
            pose = poses[other, k]
            variance_px2 += weights[k] * pose.sigma_px**2
            matrix = product_2x2(inverse_2x2(as_matrix(pose.warp)), as_matrix(poses[slot, k].warp))
            for index in range(4):
                relation[index // 2, index % 2] += weights[k] * matrix[index]
    neighbour.sigma_px = math.sqrt(variance_px2)


@kernel
def choose(
    history: History, slot: int, all_slots: Array, now_us: int, neighbourhood: Record
) -> None:
    """Fill in a track's `NEIGHBOURHOOD` from the keyframes."""
    tracks, _, keyframes, _ = history
    neighbourhood.serial = keyframes.serials.max()
    neighbourhood.count = 0
    weights = _own_weights(history, slot, neighbourhood, now_us)
    others = _nearest(history, slot, all_slots)
    offsets, shares = _offsets(history, slot, others, weights)
    costs_px = np.empty(len(others))
    neighbourhood.shear = 0
    for j in range(len(others)):
        x, y, stray_px, share = _mean_and_stray(offsets, j, shares, j)
        neighbourhood.shear = max(neighbourhood.shear, stray_px / (math.hypot(x, y) + _NEAR_PX))
        costs_px[j] = stray_px + thresholds.RANK_PER_PX * math.hypot(x, y)
        costs_px[j] += thresholds.NEWCOMER_PX * (1 - share) if share > 1e-6 else np.inf
        costs_px[j] += min(tracks[others[j]].sigma_px, 10)
    ranked = np.argsort(costs_px)
    ranked = ranked[costs_px[ranked] < np.inf]
    if len(ranked) == 0:
        return

    # All neighbours must be seen at the same keyframes.
    births_us = np.empty(min(len(ranked), NEIGHBOURS), np.int64)
    for rank in range(len(births_us)):
        births_us[rank] = tracks[others[ranked[rank]]].born_us
    since_us = np.sort(births_us)[min(len(births_us), _ENOUGH_NEIGHBOURS) - 1]
    weights *= keyframes.times_us >= since_us
    weights /= weights.sum()
    common = weights.reshape(1, KEYFRAMES)
    neighbourhood.company_px = _mean_and_stray(
        neighbourhood.known_xy.reshape(1, KEYFRAMES, 2), 0, common, 0
    )[2]
    deviations = np.empty((NEIGHBOURS, 2 * KEYFRAMES))
    for j in ranked:
        if tracks[others[j]].born_us > max(since_us, tracks[slot].born_us):
            continue
        count = neighbourhood.count
        neighbour = neighbourhood.neighbours[count]
        x, y, neighbour.stray_px, _ = _mean_and_stray(offsets, j, common, 0)
        neighbour.offset_px[0] = x
        neighbour.offset_px[1] = y
        _describe(history, slot, others[j], weights, neighbour)
        for k in range(KEYFRAMES):
            deviations[count, 2 * k] = math.sqrt(weights[k]) * (offsets[j, k, 0] - x)
            deviations[count, 2 * k + 1] = math.sqrt(weights[k]) * (offsets[j, k, 1] - y)
        for earlier in range(count + 1):
            product = 0.0
            for i in range(2 * KEYFRAMES):
                product += deviations[count, i] * deviations[earlier, i]
            neighbourhood.deviations_px2[count, earlier] = product
            neighbourhood.deviations_px2[earlier, count] = product
        neighbourhood.count += 1
        if neighbourhood.count == NEIGHBOURS:
            break
