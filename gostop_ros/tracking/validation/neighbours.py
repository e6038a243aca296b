"""Tell where a track in doubt must be, from the tracks that have been moving as one with it."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import distance_from_identity, sweep, times_inverse
from gostop_ros.tracking.tracks import State
from gostop_ros.tracking.trails import TRAIL_LENGTH, oldest_us, position_at

_MATES = 24
_POSE = [("x", "f8"), ("y", "f8"), ("warp", "f8", (2, 2))]
_MATE = np.dtype([("slot", "i8"), ("id", "i8"), ("weight", "f8"), *_POSE], align=True)
# A track's pose when it was last beyond doubt, and its mates' poses at that time.
COMPANY = np.dtype([("t_us", "i8"), ("count", "i8"), *_POSE, ("mates", _MATE, _MATES)], align=True)

_LOOKS_BACK_US = (40_000, 120_000, 350_000, 1_000_000, 3_000_000)
# How far a mate may stray from moving as one: this much, and a share of its distance.
_STRAY_PX = 1.2
_STRAY_PER_PX = 0.04
_COMPANION_STRAY = 0.8
_MATE_SIGMA_PX = 0.5
_MATE_SIGMA_PER_PX = 0.005  # surfaces are not quite flat
_WARP_SIGMA = 0.04
_WARP_SIGMA_PER_CHANGE = 0.15
_PARALLAX = 0.01  # of the way that it was carried


@kernel
def _stray_px(track: Record, trail: Array, mate: Record, mate_trail: Array, t_us: int) -> float:
    """How far the mate has lately strayed from one place in the track's own frame."""
    x, y, now = position_at(track, trail, t_us)
    mate_x, mate_y, _ = position_at(mate, mate_trail, t_us)
    since_us = max(oldest_us(trail, track.stops), oldest_us(mate_trail, mate.stops))
    worst_px = 0.0
    for look_us in _LOOKS_BACK_US:
        then_us = max(t_us - look_us, since_us)
        then_x, then_y, then = position_at(track, trail, then_us)
        mate_then_x, mate_then_y, mate_then = position_at(mate, mate_trail, then_us)
        if trail[then].weight and mate_trail[mate_then].weight:
            a, b, c, d = times_inverse(trail[now].warp, trail[then].warp)
            dx = mate_then_x - then_x
            dy = mate_then_y - then_y
            stray_px = math.hypot(x + a * dx + b * dy - mate_x, y + c * dx + d * dy - mate_y)
            worst_px = max(worst_px, stray_px)
    return worst_px


@kernel
def gather(
    company: Record, slot: int, t_us: int, tracks: Array, trails: Array, all_slots: Array
) -> None:
    """Note the nearest tracks that were sound at a time, and had moved as one with this one."""
    track = tracks[slot]
    trail = trails[slot]
    company.t_us = t_us
    company.count = 0
    company.x, company.y, then = position_at(track, trail, t_us)
    company.warp[:] = trail[then].warp
    distances_px = np.empty(len(all_slots))
    for index, other in enumerate(all_slots):
        distances_px[index] = math.hypot(tracks[other].x - track.x, tracks[other].y - track.y)
    for _ in range(min(len(all_slots), 2 * _MATES)):
        nearest = distances_px.argmin()
        other = all_slots[nearest]
        distance_px = distances_px[nearest]
        distances_px[nearest] = np.inf
        x, y, then = position_at(tracks[other], trails[other], t_us)
        point = trails[other, then]
        if other == slot or point.t_us > t_us or point.weight == 0 or company.count == _MATES:
            continue
        stray_px = _stray_px(track, trail, tracks[other], trails[other], t_us)
        stray = stray_px / (_STRAY_PX + _STRAY_PER_PX * distance_px)
        if stray < 2:
            mate = company.mates[company.count]
            mate.slot = other
            mate.id = tracks[other].id
            mate.x = x
            mate.y = y
            mate.weight = point.weight / (1 + stray**4)
            mate.warp[:] = point.warp
            company.count += 1


@kernel
def has_companion(
    slot: int, tracks: Array, trails: Array, all_slots: Array, near_px: float
) -> bool:
    """Whether a trusted track nearby has been moving as one with this one, up to its last stop."""
    track = tracks[slot]
    trail = trails[slot]
    t_us = trail[track.stops % TRAIL_LENGTH].t_us
    for other in all_slots:
        mate = tracks[other]
        distance_px = math.hypot(mate.x - track.x, mate.y - track.y)
        old_enough = mate.born_us <= track.anchor_us
        if (
            other != slot
            and distance_px < near_px
            and old_enough
            and mate.state == State.TRACKING.value
        ):
            stray_px = _stray_px(track, trail, mate, trails[other], t_us)
            if stray_px < (_STRAY_PX + _STRAY_PER_PX * distance_px) * _COMPANION_STRAY:
                return True
    return False


# A witness is a row: where a mate was from the track, where it is now, its warp since then and
# the doubt of that, its velocity, and its weight.
_OFFSET = 0
_NOW = 2
_WARP = 4
_WARP_SIGMA_AT = 8
_VELOCITY = 9
_WEIGHT = 11


@kernel
def _witnesses(company: Record, tracks: Array, trails: Array, now_us: int) -> Array:
    rows = np.empty((company.count, _WEIGHT + 1))
    count = 0
    for mate in company.mates[: company.count]:
        track = tracks[mate.slot]
        row = rows[count]
        row[_NOW], row[_NOW + 1], now = position_at(track, trails[mate.slot], now_us)
        point = trails[mate.slot, now]
        if track.id == mate.id and not track.loss and point.weight:
            row[_OFFSET] = mate.x - company.x
            row[_OFFSET + 1] = mate.y - company.y
            row[_WARP], row[_WARP + 1], row[_WARP + 2], row[_WARP + 3] = times_inverse(
                point.warp, mate.warp
            )
            change = distance_from_identity(
                row[_WARP], row[_WARP + 1], row[_WARP + 2], row[_WARP + 3]
            )
            row[_WARP_SIGMA_AT] = _WARP_SIGMA + _WARP_SIGMA_PER_CHANGE * change
            row[_VELOCITY] = track.vx_px_s
            row[_VELOCITY + 1] = track.vy_px_s
            sigma_px = _MATE_SIGMA_PX + _MATE_SIGMA_PER_PX * math.hypot(row[0], row[1])
            row[_WEIGHT] = min(mate.weight, point.weight) / sigma_px**2
            count += 1
    return rows[:count]


@kernel
def _first_agreement(rows: Array) -> Array:
    """Each witness says by its own warp where the track is. Weigh each by the likeliest one's."""
    says = np.empty((len(rows), 2))
    slack = np.empty(len(rows))
    for index, row in enumerate(rows):
        for axis in range(2):
            turned = row[_WARP + 2 * axis] * row[0] + row[_WARP + 2 * axis + 1] * row[1]
            says[index, axis] = row[_NOW + axis] - turned
        slack[index] = (_STRAY_PX + row[_WARP_SIGMA_AT] * math.hypot(row[0], row[1])) ** 2
    best = np.ones(len(rows))
    best_votes = 0.0
    agreement = np.empty(len(rows))
    for leader in range(len(rows)):
        votes = 0.0
        for index in range(len(rows)):
            apart = (says[index, 0] - says[leader, 0]) ** 2 + (
                says[index, 1] - says[leader, 1]
            ) ** 2
            agreement[index] = 1 / (1 + (apart / (slack[index] + slack[leader])) ** 2)
            votes += agreement[index] * rows[index, _WEIGHT]
        if votes > best_votes:
            best[:] = agreement
            best_votes = votes
    return best


@kernel
def _fit_affine(rows: Array, agreement: Array, system: Array) -> None:
    """Leave in columns 3 and 4, for x and y: the track's place, and the warp's two terms."""
    system[:] = 0
    total = 1e-9
    for index, row in enumerate(rows):
        weight = agreement[index] * row[_WEIGHT]
        terms = (1.0, row[0], row[1])
        total += weight
        for i in range(3):
            for j in range(3):
                system[i, j] += weight * terms[i] * terms[j]
            for axis in range(2):
                system[i, 3 + axis] += weight * terms[i] * row[_NOW + axis]
    for index, row in enumerate(rows):  # their own warps settle what their spread leaves open
        weight = agreement[index] * row[_WEIGHT] / total / row[_WARP_SIGMA_AT] ** 2
        for i in range(2):
            system[1 + i, 1 + i] += weight
            for axis in range(2):
                system[1 + i, 3 + axis] += weight * row[_WARP + 2 * axis + i]
    sweep(system, 3)


@kernel
def carry(company: Record, tracks: Array, trails: Array, now_us: int, guess: Record) -> None:
    """Write the pose, velocity and `sigma_px` of an `ESTIMATE`; that is infinite with no mates."""
    rows = _witnesses(company, tracks, trails, now_us)
    system = np.empty((3, 5))
    if len(rows) == 0:
        guess.sigma_px = np.inf
        return
    agreement = _first_agreement(rows)
    misfit = 0.0
    for _ in range(3):
        _fit_affine(rows, agreement, system)
        misfit = 0.0
        for index, row in enumerate(rows):
            miss_px2 = 0.0
            for axis in range(2):
                fitted = system[0, 3 + axis] + system[1, 3 + axis] * row[0]
                miss_px2 += (fitted + system[2, 3 + axis] * row[1] - row[_NOW + axis]) ** 2
            agreement[index] = 1 / (1 + (miss_px2 * row[_WEIGHT] / 6) ** 2)
            misfit += agreement[index] * miss_px2 * row[_WEIGHT] / 2
    weights = agreement * rows[:, _WEIGHT]
    guess.x = system[0, 3]
    guess.y = system[0, 4]
    for i in range(2):
        for j in range(2):
            guess.warp[i, j] = system[1, 3 + i] * company.warp[0, j]
            guess.warp[i, j] += system[2, 3 + i] * company.warp[1, j]
    guess.vx_px_s = (weights * rows[:, _VELOCITY]).sum() / weights.sum()
    guess.vy_px_s = (weights * rows[:, _VELOCITY + 1]).sum() / weights.sum()
    dissent = rows[:, _WEIGHT].sum() / weights.sum()
    variance_px2 = system[0, 0] * max(1.0, misfit / agreement.sum()) * dissent**2
    parallax_px = _PARALLAX * math.hypot(guess.x - company.x, guess.y - company.y)
    guess.sigma_px = math.sqrt(_MATE_SIGMA_PX**2 + variance_px2 + parallax_px**2)
