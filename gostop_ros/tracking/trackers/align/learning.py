"""Build a template from events alone.

A move along a unit direction d fires events in proportion to -d · ∇T, where T is the template. So
each event is put where its pixel then lay on the template, and adds -polarity d to the feature's
`gradient_sums`. These tend to `travel_px` ∇T / contrast, from which `templates` recovers T.

The first move must be found without a template. Its events are split into an earlier and a later
half, and the shift between the two, found by normalised cross-correlation (NCC), is half the move.
"""

import math

import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import RingView, ring_index, serials_between
from gostop_ros.tracking.trackers.align import samples
from gostop_ros.tracking.trackers.align.feature import (
    JOINT,
    LEARNED_PX,
    POSE,
    STATE,
    TILT,
    VELOCITY,
    inverse_warp,
)
from gostop_ros.tracking.trackers.align.samples import Measurement

# Learning.
_PRIOR_TRAVEL_PX = 1.0  # so that a first move in a new direction counts as finite growth
_REFRESH_GROWTH = 0.2
_ENOUGH_TRAVEL_PX = 40.0  # a template that went on learning could drift
_LONGEST_MOVE_US = 1_000_000

# Telling a first move from noise. Edge strength is correlated energy over the counts' variance.
_EDGE_STRENGTH = 12.0
_OUTLIER_EDGE_STRENGTH = 40.0  # edges this strong that do not match contradict the position
_BUSY_FRACTION = 0.3  # a fine texture shows no edges, but many supported events
_BUSY_EVENTS = 8
_BUSY_VARIANCE = 0.03
_QUIET_MEMORY_US = 250_000

# Matching the two halves.
_RADIUS_PX = 15  # of the patches that are compared
_REACH_PX = 7  # the largest shift between them
_SIDE_PX = 2 * (_RADIUS_PX + _REACH_PX) + 4
_NCC_PENALTY_PER_PX = 0.18  # for a shift's distance from the expected one
_LEAST_NCC = 0.6
_FAINT_NCC = 0.4
_SAME_PEAK_PX = 2.5
_LEAST_MARGIN = 0.08
_CONFIRMED_PX = 1.5  # a match this near the neighbours' prediction confirms it

# How long a first move must be to learn from, and the error that it leaves.
_FIRST_MOVE_PX = 4.4
_FIRST_SIGMA_PX = 0.5
_AMBIGUOUS_MOVE_PX = 10.0  # a straight edge matches all along itself
_AMBIGUOUS_SIGMA_PX = 2.0
_UNMATCHED_SIGMA_PX = 10.0


@kernel
def learn(feature: Record, ring: RingView, joint: Array, now_us: int) -> None:
    """Add the events since `feature.t_us` to its gradient sums, by the (JOINT,) state's poses."""
    events = ring.events
    tilt = joint[POSE + TILT :]
    middle = LEARNED_PX // 2
    ux0, uy0, vx0, vy0 = inverse_warp(joint, tilt)
    ux, uy, vx, vy = inverse_warp(joint[POSE:], tilt)
    move_x = joint[POSE] - joint[0]
    move_y = joint[POSE + 1] - joint[1]
    move_u = ux * move_x + uy * move_y
    move_v = vx * move_x + vy * move_y
    length_px = math.hypot(move_u, move_v)
    if not length_px > 0:
        return
    along_u = move_u / length_px
    along_v = move_v / length_px
    area = ux * vy - uy * vx  # of a sensor pixel on the template
    sums = feature.gradient_sums
    travel = feature.travel_px

    # The travel so far along this direction, and not merely along one at a slant to it, is
    # 1 / (dᵀ M⁻¹ d), with M the travel matrix plus its prior.
    across_px = travel[0, 0] * along_v**2 - 2 * travel[0, 1] * along_u * along_v
    across_px += travel[1, 1] * along_u**2 + _PRIOR_TRAVEL_PX
    determinant = (travel[0, 0] + _PRIOR_TRAVEL_PX) * (travel[1, 1] + _PRIOR_TRAVEL_PX)
    determinant -= travel[0, 1] ** 2
    travelled_px = determinant / across_px
    if travelled_px > _ENOUGH_TRAVEL_PX:
        return

    first, last = serials_between(ring, max(feature.t_us, now_us - _LONGEST_MOVE_US), now_us)
    for serial in range(first, last):
        event = events[ring_index(serial)]
        dx = event.x - joint[POSE]
        dy = event.y - joint[POSE + 1]
        u = ux * dx + uy * dy  # on the template, at the last pose
        v = vx * dx + vy * dy
        if max(abs(u), abs(v)) > middle:
            continue
        # Interpolate towards the first pose, by the fraction of the events that came later.
        dx += move_x
        dy += move_y
        remaining = (last - serial - 0.5) / (last - first)
        u += middle + remaining * (ux0 * dx + uy0 * dy - u)
        v += middle + remaining * (vx0 * dx + vy0 * dy - v)
        if 0 <= u < LEARNED_PX - 1 and 0 <= v < LEARNED_PX - 1:
            column = int(u)
            row = int(v)
            for down in range(2):
                for across in range(2):
                    bilinear = abs(column + 1 - across - u) * abs(row + 1 - down - v)
                    darkening = (1 - 2 * event.on) * area * bilinear
                    sums[0, row + down, column + across] += darkening * along_u
                    sums[1, row + down, column + across] += darkening * along_v

    travel[0, 0] += length_px * along_u**2
    travel[0, 1] += length_px * along_u * along_v
    travel[1, 0] = travel[0, 1]
    travel[1, 1] += length_px * along_v**2
    feature.travel_growth += length_px / travelled_px
    feature.stale_template |= feature.travel_growth > _REFRESH_GROWTH


@kernel
def _half_images(feature: Record, ring: RingView, now_us: int) -> Array:
    """Return blurred, zero-mean signed counts of each half of the move: (2, side, side)."""
    events = ring.events
    left = round(feature.mean[0]) - _SIDE_PX // 2
    top = round(feature.mean[1]) - _SIDE_PX // 2
    first, last = serials_between(ring, feature.t_us, now_us)

    # Progress is the sum of the pixels' absolute net counts. A move adds to that as it goes,
    # whereas flicker takes back what it adds.
    serials = np.empty(last - first, np.int64)
    progress_after = np.empty(last - first, f32)
    net = np.zeros((_SIDE_PX, _SIDE_PX), f32)
    progress = 0.0
    count = 0
    for serial in range(first, last):
        event = events[ring_index(serial)]
        x = event.x - left
        y = event.y - top
        if 0 < x < _SIDE_PX - 1 and 0 < y < _SIDE_PX - 1 and event.supported:
            progress += abs(net[y, x] + 2 * event.on - 1) - abs(net[y, x])
            net[y, x] += 2 * event.on - 1
            serials[count] = serial
            progress_after[count] = progress
            count += 1
    second_half_from = count
    while second_half_from and progress_after[second_half_from - 1] > progress / 2:
        second_half_from -= 1

    halves = np.zeros((2, _SIDE_PX, _SIDE_PX), f32)
    for index in range(count):
        event = events[ring_index(serials[index])]
        half = halves[int(index >= second_half_from)]
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                weight = (2 - abs(dx)) * (2 - abs(dy)) * (2 * event.on - 1)
                half[event.y - top + dy, event.x - left + dx] += weight
    for index in range(2):
        halves[index] -= halves[index].mean()
    return halves


@kernel
def _ncc_by_shift(halves: Array) -> Array:
    """Return the halves' tapered NCC at each shift from first to second: (2 reach + 1) squared."""
    side = 2 * _RADIUS_PX + 2
    corner = _SIDE_PX // 2 - _RADIUS_PX - 1
    offsets = (np.arange(side) - _RADIUS_PX - 1).astype(f32)
    taper = np.maximum(1 - (offsets[:, None] ** 2 + offsets**2) / f32(_RADIUS_PX + 1) ** 2, 0)
    taper = taper.astype(f32)
    early = taper * halves[0, corner : corner + side, corner : corner + side]
    early_energy = (early * halves[0, corner : corner + side, corner : corner + side]).sum()
    ncc = np.empty((2 * _REACH_PX + 1, 2 * _REACH_PX + 1))
    for dy in range(len(ncc)):
        for dx in range(len(ncc)):
            product = f32(0)
            late_energy = f32(0)
            for y in range(side):
                late = halves[1, corner - _REACH_PX + dy + y, corner - _REACH_PX + dx :]
                for x in range(side):
                    product += early[y, x] * late[x]
                    late_energy += taper[y, x] * late[x] ** 2
            ncc[dy, dx] = product / math.sqrt(early_energy * late_energy + 1e-6)
    return ncc


@kernel
def _best_shift(ncc: Array, expected: Array) -> tuple[float, float, float, float]:
    """Return the best shift near an expected one: x, y, its NCC, and its margin over other peaks.

    A peak on the border of the search gets an NCC and a margin of 0.
    """
    offsets = np.arange(len(ncc)) - _REACH_PX
    scores = ncc - _NCC_PENALTY_PER_PX * np.hypot(
        offsets - expected[0], offsets[:, None] - expected[1]
    )
    y, x = divmod(scores.argmax(), len(ncc))
    if not (0 < x < 2 * _REACH_PX and 0 < y < 2 * _REACH_PX):
        return x - _REACH_PX, y - _REACH_PX, 0.0, 0.0
    # The sub-pixel peak is one Newton step away. xx, xy and yy are minus the Hessian.
    near = ncc[y - 1 : y + 2, x - 1 : x + 2]
    gradient_x = (near[1, 2] - near[1, 0]) / 2
    gradient_y = (near[2, 1] - near[0, 1]) / 2
    xx = 2 * near[1, 1] - near[1, 0] - near[1, 2]
    yy = 2 * near[1, 1] - near[0, 1] - near[2, 1]
    xy = 0.9 * (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    determinant = max(xx * yy - xy * xy, 1e-9)
    fine_x = min(max((yy * gradient_x - xy * gradient_y) / determinant, -1.0), 1.0)
    fine_y = min(max((xx * gradient_y - xy * gradient_x) / determinant, -1.0), 1.0)
    elsewhere = np.hypot(offsets - offsets[x], offsets[:, None] - offsets[y]) > _SAME_PEAK_PX
    margin = near[1, 1] - (ncc * elsewhere).max()
    return offsets[x] + fine_x, offsets[y] + fine_y, near[1, 1], margin


@kernel
def _match_halves(feature: Record, ring: RingView, now_us: int) -> tuple[float, bool]:
    """Return the halves' NCC, and whether their match is unique.

    If they match, the move is stored in `lag_compensation_px`.
    """
    ncc_by_shift = _ncc_by_shift(_half_images(feature, ring, now_us))
    predicted = feature.predicted_move_px
    half_x, half_y, ncc, margin = _best_shift(ncc_by_shift, feature.lag_compensation_px / 2)
    if predicted.any():
        x, y, ncc_there, _ = _best_shift(ncc_by_shift, predicted / 2)
        confirmed = math.hypot(2 * x - predicted[0], 2 * y - predicted[1]) < _CONFIRMED_PX
        if confirmed and ncc_there >= max(ncc - _LEAST_MARGIN, _FAINT_NCC):
            half_x = x
            half_y = y
            ncc = 1.0
            margin = 1.0
    if ncc >= _LEAST_NCC:
        feature.lag_compensation_px[0] = 2 * half_x
        feature.lag_compensation_px[1] = 2 * half_y
    return ncc, margin >= _LEAST_MARGIN


@kernel
def _learn_first_move(feature: Record, ring: RingView, now_us: int) -> None:
    """Learn a first template from the move in `lag_compensation_px`, and set the velocity by it."""
    joint = np.zeros(JOINT)
    joint[:POSE] = feature.mean[:POSE]
    joint[POSE:] = feature.mean[:STATE]
    joint[POSE : POSE + 2] += feature.lag_compensation_px
    learn(feature, ring, joint, now_us)
    elapsed_s = max(now_us - feature.t_us, 1) / 1e6
    for axis in range(2):
        feature.velocity_px_s[axis] = feature.lag_compensation_px[axis] / elapsed_s
        feature.mean[VELOCITY + axis] = feature.velocity_px_s[axis]
        feature.covariance[axis, axis] += _FIRST_SIGMA_PX**2
    feature.event_rate_hz = (feature.pending_events + 1) / elapsed_s
    feature.move_px = 1
    feature.no_template = False


@kernel
def step_without_template(
    feature: Record, measurement: Measurement, ring: RingView, now_us: int
) -> bool:
    """Look for a feature's first move, and learn a template once that is long enough.

    Returns:
        Whether the pending counts are used up.
    """
    window, counts, taper = measurement
    mean = (taper * counts).sum() / (taper.sum() + 1e-6)
    variance = (taper * (counts - mean) ** 2).sum() / (taper.sum() + 1)
    edge_strength = samples.correlated_energy(counts, taper) / max(variance, 0.01)
    busy = window.supported > max(_BUSY_FRACTION * window.events, _BUSY_EVENTS)
    ncc = 0.0
    unique = False
    if edge_strength > _EDGE_STRENGTH or (busy and variance > _BUSY_VARIANCE):
        ncc, unique = _match_halves(feature, ring, now_us)
    matched = ncc >= _LEAST_NCC
    move_px = math.hypot(feature.lag_compensation_px[0], feature.lag_compensation_px[1])
    feature.is_inlier = matched or edge_strength < _OUTLIER_EDGE_STRENGTH

    if matched and move_px >= (_FIRST_MOVE_PX if unique else _AMBIGUOUS_MOVE_PX):
        _learn_first_move(feature, ring, now_us)
        sigma_px = _FIRST_SIGMA_PX if unique else _AMBIGUOUS_SIGMA_PX
    elif edge_strength <= _EDGE_STRENGTH and ncc < _FAINT_NCC and move_px == 0:
        # Only noise so far: forget the older events.
        feature.t_us = max(feature.t_us, min(window.start_us, now_us - _QUIET_MEMORY_US))
        return False
    elif now_us - feature.t_us <= _LONGEST_MOVE_US:
        return False
    # The move has taken too long to learn from. Keep what is known of it, and start again.
    elif matched:
        sigma_px = _FIRST_SIGMA_PX
    elif feature.is_inlier:
        sigma_px = move_px
    else:
        sigma_px = move_px + _UNMATCHED_SIGMA_PX

    feature.seed_sigma_px = math.hypot(feature.seed_sigma_px, sigma_px)
    feature.mean[:2] += feature.lag_compensation_px
    feature.lag_compensation_px[:] = 0
    feature.predicted_move_px[:] = 0
    feature.t_us = now_us
    return True
