"""Predict a track's position from its neighbours', by kriging.

Neighbour j alone would put the track at y_j = x_j - A q_j, for its position x_j, its offset q_j and
the patch's warp A. The errors of those guesses have the covariance

    K = s² (q_j · q_l) + κ D + diag(noise_j)

The first term is the error of A. The second says that the body deforms in the image as it has done
before, with D the covariance of the offsets' past deviations: that is what learns depth. The third
is each neighbour's own noise. The best weights are w = K⁻¹1 / 1ᵀK⁻¹1, with variance 1 / 1ᵀK⁻¹1.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import Matrix, as_matrix, product_2x2, sweep
from gostop_ros.tracking.extrapolation import extrapolate
from gostop_ros.tracking.groups.neighbours import NEIGHBOURS, History
from gostop_ros.tracking.trails import TRAIL_LENGTH, position_at
from gostop_ros.tracking.validation import thresholds

_WITNESS = np.dtype(
    [
        ("index", "i8"),  # in the neighbourhood
        ("x", "f8"),  # where it is, and then where it puts the track
        ("y", "f8"),
        ("variance_px2", "f8"),
        ("weight", "f8"),
        ("is_outlier", "?"),
    ],
    align=True,
)
# Scratch space, and what `predict` found of each neighbour that is a witness.
WORKSPACE = np.dtype(
    [("count", "i8"), ("witnesses", _WITNESS, NEIGHBOURS), ("inverse", "f8", NEIGHBOURS**2)],
    align=True,
)


@kernel
def _novel_px(neighbourhood: Record, track: Record) -> float:
    """Return the error to expect from having moved away from every well known place."""
    least = np.inf
    for k, sigma_px in enumerate(neighbourhood.known_sigma_px):
        if sigma_px < np.inf:
            distance2 = (track.x - neighbourhood.known_xy[k, 0]) ** 2
            distance2 += (track.y - neighbourhood.known_xy[k, 1]) ** 2
            least = min(least, thresholds.PARALLAX**2 * distance2 + (sigma_px / 2) ** 2)
    return math.sqrt(least)


@kernel
def _gather(history: History, neighbourhood: Record, now_us: int, work: Record) -> Matrix:
    """List the neighbours that are witnesses, and return the warp that theirs give the track."""
    tracks, trails, _, windows = history
    work.count = 0
    warp = (0.0, 0.0, 0.0, 0.0)
    total = 1e-30
    for index in range(neighbourhood.count):
        neighbour = neighbourhood.neighbours[index]
        track = tracks[neighbour.slot]
        if track.id != neighbour.id or not track.is_witness or track.loss:
            continue
        witness = work.witnesses[work.count]
        work.count += 1
        witness.index = index
        witness.is_outlier = False
        witness.x, witness.y, point = position_at(track, trails[neighbour.slot], now_us)
        pose = trails[neighbour.slot, point]
        waiting_px = 0.0
        if point == track.stops % TRAIL_LENGTH:
            witness.x, witness.y, waiting_px = extrapolate(track, windows[neighbour.slot], now_us)
        distance_px = math.hypot(neighbour.offset_px[0], neighbour.offset_px[1])
        witness.variance_px2 = (
            thresholds.NEIGHBOUR_FLOOR_PX**2
            + pose.sigma_px**2
            + neighbour.sigma_px**2 / 2
            + (thresholds.NEIGHBOUR_PER_PX * distance_px) ** 2
            + (thresholds.NEIGHBOUR_PER_STRAY * neighbour.stray_px) ** 2
            + 2 * waiting_px**2
        )
        weight = 1 / (witness.variance_px2 + neighbour.stray_px**2 + (0.03 * distance_px) ** 2) ** 2
        a, b, c, d = product_2x2(as_matrix(pose.warp), as_matrix(neighbour.to_own_warp))
        warp = (
            warp[0] + weight * a,
            warp[1] + weight * b,
            warp[2] + weight * c,
            warp[3] + weight * d,
        )
        total += weight
    return warp[0] / total, warp[1] / total, warp[2] / total, warp[3] / total


@kernel
def _solve(inverse: Array, witnesses: Array) -> tuple[float, float, float]:
    """Set the witnesses' weights from K⁻¹, and return the position and its variance."""
    total = 1e-30
    x = 0.0
    y = 0.0
    for j, witness in enumerate(witnesses):
        witness.weight = 0
        for other in range(len(witnesses)):
            witness.weight += inverse[j, other]
        total += witness.weight
        x += witness.weight * witness.x
        y += witness.weight * witness.y
    for witness in witnesses:
        witness.weight /= total
    return x / total, y / total, 1 / total


@kernel
def _worst_witness(
    inverse: Array, witnesses: Array, x: float, y: float, variance: float
) -> tuple[int, float, float]:
    """Return the witness that the others predict worst, its chi-square, and the whole fit's."""
    worst = 0
    worst_chi2 = 0.0
    total_chi2 = 0.0
    for j, witness in enumerate(witnesses):
        if witness.is_outlier:
            continue
        along_x = 0.0
        along_y = 0.0
        for other in range(len(witnesses)):
            along_x += inverse[j, other] * (witnesses[other].x - x)
            along_y += inverse[j, other] * (witnesses[other].y - y)
        total_chi2 += along_x * (witness.x - x) + along_y * (witness.y - y)
        chi2 = (along_x**2 + along_y**2) / max(inverse[j, j] - witness.weight**2 / variance, 1e-9)
        if chi2 > worst_chi2:
            worst = j
            worst_chi2 = chi2
    return worst, worst_chi2, total_chi2


@kernel
def _leave_out(inverse: Array, index: int) -> None:
    """Turn K⁻¹ into the inverse of K without one row and column, which become zero."""
    for i in range(len(inverse)):
        if i != index:
            factor = inverse[i, index] / inverse[index, index]
            for j in range(len(inverse)):
                inverse[i, j] -= factor * inverse[index, j]
    inverse[index, :] = 0


@kernel
def predict(
    history: History,
    slot: int,
    neighbourhood: Record,
    now_us: int,
    work: Record,
    prediction: Record,
) -> None:
    """Write an `ESTIMATE`'s pose, velocity and `sigma_px`, which is infinite with no neighbours."""
    group_warp = _gather(history, neighbourhood, now_us, work)
    a, b, c, d = group_warp
    count = work.count
    area = a * d - b * c
    if count == 0 or not area > 0.07:
        prediction.sigma_px = np.inf
        return
    witnesses = work.witnesses[:count]
    neighbours = neighbourhood.neighbours
    novel_px = _novel_px(neighbourhood, history.tracks[slot])
    inverse = work.inverse[: count * count].reshape(count, count)
    for j, witness in enumerate(witnesses):
        u, v = neighbours[witness.index].offset_px
        witness.x -= a * u + b * v
        witness.y -= c * u + d * v
        for other in range(count):
            index = witnesses[other].index
            lever = u * neighbours[index].offset_px[0] + v * neighbours[index].offset_px[1]
            deviation = neighbourhood.deviations_px2[witness.index, index]
            inverse[j, other] = area * (
                thresholds.WARP_SIGMA**2 * lever + thresholds.DEFORMATION * deviation
            )
        inverse[j, j] += witness.variance_px2 + novel_px**2
    sweep(inverse, count)

    x, y, variance = _solve(inverse, witnesses)
    dissent = 0.0
    kept = count
    worst, chi2, total_chi2 = _worst_witness(inverse, witnesses, x, y, variance)
    while kept > 2 and chi2 > thresholds.OUTLIER_CHI2:
        dissent += abs(witnesses[worst].weight)
        witnesses[worst].is_outlier = True
        _leave_out(inverse, worst)
        kept -= 1
        x, y, variance = _solve(inverse, witnesses)
        worst, chi2, total_chi2 = _worst_witness(inverse, witnesses, x, y, variance)
    variance *= max(1.0, total_chi2 / (2 * kept)) * (1 + (dissent / thresholds.DISSENT) ** 2)

    prediction.x = x
    prediction.y = y
    warp = prediction.warp
    warp[0, 0], warp[0, 1], warp[1, 0], warp[1, 1] = group_warp
    prediction.sigma_px = math.sqrt(variance + novel_px**2 + thresholds.GROUP_FLOOR_PX**2)
    prediction.vx_px_s = 0
    prediction.vy_px_s = 0
    for witness in witnesses:
        track = history.tracks[neighbours[witness.index].slot]
        prediction.vx_px_s += witness.weight * track.vx_px_s
        prediction.vy_px_s += witness.weight * track.vy_px_s


@kernel
def has_companion(work: Record, estimate: Record, prediction: Record) -> bool:
    """Return whether a neighbour that `predict` heard has left the others as an estimate has."""
    apart_px2 = (estimate.x - prediction.x) ** 2 + (estimate.y - prediction.y) ** 2
    for witness in work.witnesses[: work.count]:
        if (witness.x - estimate.x) ** 2 + (witness.y - estimate.y) ** 2 < apart_px2 / 9:
            return True
    return False
