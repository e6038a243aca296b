"""Build a template from events alone.

A move along a direction fires events in proportion to the template's slope along it. So each
event, put where its pixel then lay on the template and multiplied by that direction, adds to a
map of the slopes. The first move is found without a template, by matching its two halves.
"""

import math

import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import CAPACITY, serials_between
from gostop_ros.tracking.trackers.align import samples
from gostop_ros.tracking.trackers.align.feature import (
    JOINT,
    LEARNED_PX,
    POSE,
    STATE,
    TILT,
    VELOCITY,
    unwarp,
)

_UNSWEPT_PX = 1.0  # so that a first move in a new direction counts as growth, but not as endless
_TEMPLATE_GROWTH = 0.2
_ENOUGH_PX = 40.0  # a template that went on learning could drift
_LONGEST_MOVE_US = 1_000_000

_EDGE_SIGMAS = 12.0
_FAR_EDGE_SIGMAS = 40.0
_BUSY_SHARE = 0.3
_BUSY_EVENTS = 8
_BUSY_VARIANCE = 0.03
_QUIET_MEMORY_US = 250_000

_RADIUS_PX, _REACH_PX = 15, 7  # of the halves' patches, and of the shifts between them
_SIDE_PX = 2 * (_RADIUS_PX + _REACH_PX) + 4
_STEADINESS = 0.18  # the correlation that a pixel's change of mind must gain
_LEAST_LIKENESS = 0.6
_FAINT_LIKENESS = 0.4
_SAME_PEAK_PX = 2.5
_LEAST_MARGIN = 0.08
_CONFIRMED_PX = 1.5
_FIRST_MOVE_PX, _FIRST_SIGMA_PX = 4.4, 0.5
_RIDGE_MOVE_PX, _RIDGE_SIGMA_PX = 10.0, 2.0  # a straight edge looks alike all along
_LOST_SIGMA_PX = 10.0  # after a first move that could not be made out


@kernel
def learn(feature: Record, ring: Array, head: int, joint: Array, now_us: int) -> None:
    """Add the events of the move from `feature.t_us`, whose two poses `joint` holds."""
    tilt, middle = joint[POSE + TILT :], LEARNED_PX // 2
    ux0, uy0, vx0, vy0 = unwarp(joint, tilt)
    ux, uy, vx, vy = unwarp(joint[POSE:], tilt)
    move_x, move_y = joint[POSE] - joint[0], joint[POSE + 1] - joint[1]
    move_u, move_v = ux * move_x + uy * move_y, vx * move_x + vy * move_y
    length_px = math.hypot(move_u, move_v)
    if not length_px > 0:
        return
    along_u, along_v, area = move_u / length_px, move_v / length_px, ux * vy - uy * vx
    sums, swept = feature.slope_sums, feature.swept_px
    # The way swept so far along this direction, and not merely along one at a slant to it.
    across_px = swept[0, 0] * along_v**2 - 2 * swept[0, 1] * along_u * along_v
    across_px += swept[1, 1] * along_u**2 + _UNSWEPT_PX
    before_px = (swept[0, 0] + _UNSWEPT_PX) * (swept[1, 1] + _UNSWEPT_PX) - swept[0, 1] ** 2
    before_px /= across_px
    if before_px > _ENOUGH_PX:
        return
    first, last = serials_between(ring, head, max(feature.t_us, now_us - _LONGEST_MOVE_US), now_us)
    for serial in range(first, last):
        event = ring[np.uint64(serial & (CAPACITY - 1))]
        dx, dy = event.x - joint[POSE], event.y - joint[POSE + 1]
        u, v = ux * dx + uy * dy, vx * dx + vy * dy
        if max(abs(u), abs(v)) > middle:
            continue
        dx, dy, earlier = dx + move_x, dy + move_y, (last - serial - 0.5) / (last - first)
        u += middle + earlier * (ux0 * dx + uy0 * dy - u)
        v += middle + earlier * (vx0 * dx + vy0 * dy - v)
        if 0 <= u < LEARNED_PX - 1 and 0 <= v < LEARNED_PX - 1:
            column, row = int(u), int(v)
            for down in range(2):
                for across in range(2):
                    share = abs(column + 1 - across - u) * abs(row + 1 - down - v)
                    darkening = (1 - 2 * event.on) * area * share
                    sums[0, row + down, column + across] += darkening * along_u
                    sums[1, row + down, column + across] += darkening * along_v
    swept[0, 0] += length_px * along_u**2
    swept[0, 1] = swept[1, 0] = swept[0, 1] + length_px * along_u * along_v
    swept[1, 1] += length_px * along_v**2
    feature.unused_sweep += length_px / before_px
    feature.stale_template |= feature.unused_sweep > _TEMPLATE_GROWTH


@kernel
def _halves(feature: Record, ring: Array, head: int, now_us: int) -> Array:
    """Blurred signed counts around the feature, for each half of the events since `t_us`."""
    left, top = round(feature.mean[0]) - _SIDE_PX // 2, round(feature.mean[1]) - _SIDE_PX // 2
    first, last = serials_between(ring, head, feature.t_us, now_us)
    near, count, net = np.empty(last - first, np.int64), 0, np.zeros((_SIDE_PX, _SIDE_PX), f32)
    progress, mass = np.empty(last - first, f32), 0.0
    for serial in range(first, last):
        event = ring[serial & (CAPACITY - 1)]
        x, y = event.x - left, event.y - top
        if 0 < x < _SIDE_PX - 1 and 0 < y < _SIDE_PX - 1 and event.supported:
            # A move adds to the net counts as it goes, where flicker takes back what it adds.
            mass += abs(net[y, x] + 2 * event.on - 1) - abs(net[y, x])
            net[y, x] += 2 * event.on - 1
            near[count], progress[count], count = serial, mass, count + 1
    halves, late = np.zeros((2, _SIDE_PX, _SIDE_PX), f32), count
    while late and progress[late - 1] > mass / 2:
        late -= 1
    for index in range(count):
        event, half = ring[near[index] & (CAPACITY - 1)], halves[int(index >= late)]
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                weight = (2 - abs(dx)) * (2 - abs(dy)) * (2 * event.on - 1)
                half[event.y - top + dy, event.x - left + dx] += weight
    for index in range(2):
        halves[index] -= halves[index].mean()
    return halves


@kernel
def _likeness(halves: Array) -> Array:
    """The halves' correlation, for each shift from the first to the second."""
    side, corner = 2 * _RADIUS_PX + 2, _SIDE_PX // 2 - _RADIUS_PX - 1
    offsets = (np.arange(side) - _RADIUS_PX - 1).astype(f32)
    taper = np.maximum(1 - (offsets[:, None] ** 2 + offsets**2) / f32(_RADIUS_PX + 1) ** 2, 0)
    taper = taper.astype(f32)
    early = taper * halves[0, corner : corner + side, corner : corner + side]
    early_energy = (early * halves[0, corner : corner + side, corner : corner + side]).sum()
    likeness = np.empty((2 * _REACH_PX + 1, 2 * _REACH_PX + 1))
    for dy in range(len(likeness)):
        for dx in range(len(likeness)):
            product = energy = f32(0)
            for y in range(side):
                late = halves[1, corner - _REACH_PX + dy + y, corner - _REACH_PX + dx :]
                for x in range(side):
                    product += early[y, x] * late[x]
                    energy += taper[y, x] * late[x] ** 2
            likeness[dy, dx] = product / math.sqrt(early_energy * energy + 1e-6)
    return likeness


@kernel
def _best_shift(likeness: Array, last: Array) -> tuple[float, float, float, float]:
    """The best shift that is near the last one, its correlation, and its margin over others."""
    offsets = np.arange(len(likeness)) - _REACH_PX
    favoured = likeness - _STEADINESS * np.hypot(offsets - last[0], offsets[:, None] - last[1])
    y, x = divmod(favoured.argmax(), len(likeness))
    if not (0 < x < 2 * _REACH_PX and 0 < y < 2 * _REACH_PX):
        return x - _REACH_PX, y - _REACH_PX, 0.0, 0.0
    near = likeness[y - 1 : y + 2, x - 1 : x + 2]
    slope_x, slope_y = (near[1, 2] - near[1, 0]) / 2, (near[2, 1] - near[0, 1]) / 2
    xx, yy = 2 * near[1, 1] - near[1, 0] - near[1, 2], 2 * near[1, 1] - near[0, 1] - near[2, 1]
    xy = 0.9 * (near[0, 2] + near[2, 0] - near[0, 0] - near[2, 2]) / 4
    determinant = max(xx * yy - xy * xy, 1e-9)
    fine_x = min(max((yy * slope_x - xy * slope_y) / determinant, -1.0), 1.0)
    fine_y = min(max((xx * slope_y - xy * slope_x) / determinant, -1.0), 1.0)
    elsewhere = np.hypot(offsets - offsets[x], offsets[:, None] - offsets[y]) > _SAME_PEAK_PX
    margin = near[1, 1] - (likeness * elsewhere).max()
    return offsets[x] + fine_x, offsets[y] + fine_y, near[1, 1], margin


@kernel
def _match_halves(feature: Record, ring: Array, head: int, now_us: int) -> tuple[float, bool]:
    """Return how alike the halves are, and whether only one move makes them so.

    If they match, put the move in the lead.
    """
    likenesses, suggested = _likeness(_halves(feature, ring, head, now_us)), feature.suggested_px
    half_x, half_y, likeness, margin = _best_shift(likenesses, feature.lead_px / 2)
    if suggested.any():
        x, y, likeness_there, _ = _best_shift(likenesses, suggested / 2)
        confirmed = math.hypot(2 * x - suggested[0], 2 * y - suggested[1]) < _CONFIRMED_PX
        if confirmed and likeness_there >= max(likeness - _LEAST_MARGIN, _FAINT_LIKENESS):
            half_x, half_y, likeness, margin = x, y, 1.0, 1.0
    if likeness >= _LEAST_LIKENESS:
        feature.lead_px[0], feature.lead_px[1] = 2 * half_x, 2 * half_y
    return likeness, margin >= _LEAST_MARGIN


@kernel
def _learn_first_move(feature: Record, ring: Array, head: int, now_us: int) -> None:
    joint = np.zeros(JOINT)
    joint[:POSE], joint[POSE:] = feature.mean[:POSE], feature.mean[:STATE]
    joint[POSE : POSE + 2] += feature.lead_px
    learn(feature, ring, head, joint, now_us)
    elapsed_s = max(now_us - feature.t_us, 1) / 1e6
    for axis in range(2):
        feature.velocity_px_s[axis] = feature.lead_px[axis] / elapsed_s
        feature.mean[VELOCITY + axis] = feature.velocity_px_s[axis]
        feature.covariance[axis, axis] += _FIRST_SIGMA_PX**2
    feature.event_rate_hz = (feature.held_events + 1) / elapsed_s
    feature.move_px, feature.blind = 1, False


@kernel
def look_for_first_move(
    feature: Record, window: Record, ring: Array, head: int, counts: Array, taper: Array,
    now_us: int,
) -> bool:  # fmt: skip
    """Step a feature that has no template. Return whether its held counts are used up.

    Until the move is long enough to learn from, the lead holds what is known of it.
    """
    mean = (taper * counts).sum() / (taper.sum() + 1e-6)
    variance = (taper * (counts - mean) ** 2).sum() / (taper.sum() + 1)
    edge_sigmas = samples.shared_energy(counts, taper) / max(variance, 0.01)
    busy = window.supported > max(_BUSY_SHARE * window.events, _BUSY_EVENTS)
    likeness, unique = 0.0, False
    if edge_sigmas > _EDGE_SIGMAS or (busy and variance > _BUSY_VARIANCE):  # a fine texture
        likeness, unique = _match_halves(feature, ring, head, now_us)
    matched, move_px = (
        likeness >= _LEAST_LIKENESS,
        math.hypot(feature.lead_px[0], feature.lead_px[1]),
    )
    feature.following = matched or edge_sigmas < _FAR_EDGE_SIGMAS
    if matched and move_px >= (_FIRST_MOVE_PX if unique else _RIDGE_MOVE_PX):
        _learn_first_move(feature, ring, head, now_us)
        doubt_px = _FIRST_SIGMA_PX if unique else _RIDGE_SIGMA_PX
    elif edge_sigmas <= _EDGE_SIGMAS and likeness < _FAINT_LIKENESS and move_px == 0:
        feature.t_us = max(feature.t_us, min(window.start_us, now_us - _QUIET_MEMORY_US))
        return False
    elif now_us - feature.t_us > _LONGEST_MOVE_US:
        doubt_px = (
            _FIRST_SIGMA_PX if matched else move_px + _LOST_SIGMA_PX * (not feature.following)
        )
    else:
        return False
    feature.seed_sigma_px = math.hypot(feature.seed_sigma_px, doubt_px)
    feature.mean[:2] += feature.lead_px
    feature.lead_px[:], feature.suggested_px[:], feature.t_us = 0, 0, now_us
    return True
