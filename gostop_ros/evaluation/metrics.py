"""Feature Age and Expected Feature Age, on tables of id, seconds, x and y."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

THRESHOLDS_PX = np.arange(1, 32)
_LIVE_PX = 3.0


@dataclass(frozen=True)
class Scores:
    """`live3` is the share of true samples at which the newest row so far is within 3 px."""

    fa: float
    efa: float
    live3: float
    median_error_px: float | None  # None if most samples belong to tracks that are missing
    tracks: int


def by_id(table: Array) -> dict[int, Array]:
    """Each track's seconds, x and y, in time order."""
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    ids, starts = np.unique(table[:, 0], return_index=True)
    return dict(zip(map(int, ids), np.split(table[:, 1:], starts[1:]), strict=True))


def _ages(seconds: Array, errors_px: Array) -> Array:
    """For each threshold, the share of the track until two samples before it is first passed."""
    failed = errors_px[1:] > THRESHOLDS_PX[:, None]
    last_good = np.maximum(failed.argmax(axis=1) - 1, 0)
    shares = (seconds[last_good] - seconds[0]) / (seconds[-1] - seconds[0])
    return np.where(failed.any(axis=1), shares, 1.0)


def _errors_px(true: Array, track: Array | None) -> tuple[Array, Array]:
    """The interpolated track's error at each true sample, and the newest row's."""
    if track is None:
        return (np.full(len(true), np.inf),) * 2
    between = np.column_stack(
        [np.interp(true[:, 0], track[:, 0], track[:, axis]) for axis in (1, 2)]
    )
    newest = track[np.maximum(np.searchsorted(track[:, 0], true[:, 0] + 1e-6) - 1, 0), 1:]
    return np.hypot(*(between - true[:, 1:]).T), np.hypot(*(newest - true[:, 1:]).T)


def score(truth: Array, tracks: Array, official: bool = False) -> Scores:
    """The first part of `score_by_threshold`."""
    return score_by_threshold(truth, tracks, official)[0]


def score_by_threshold(truth: Array, tracks: Array, official: bool) -> tuple[Scores, Array]:
    """Score tracks, and give their mean age at each of `THRESHOLDS_PX`.

    A missing one fails, and one that ends early holds its last position.

    `official` follows the scripts of Messikommer et al. instead. They cut positions to whole
    pixels, make both files start at one time, and score each track only for as long as it lasts.
    """
    if official:
        shift_s = truth[:, 1].min() - tracks[:, 1].min()
        tracks = np.column_stack([tracks[:, 0], tracks[:, 1] + shift_s, np.trunc(tracks[:, 2:])])
    elif tracks[:, 1].min() > truth[:, 1].max() or tracks[:, 1].max() < truth[:, 1].min():
        spans = [
            f"{table[:, 1].min():.3f} to {table[:, 1].max():.3f} s" for table in (truth, tracks)
        ]
        raise GostopError(
            "the files use different clocks: the truth spans {}, the tracks {}".format(*spans)
        )
    predicted = by_id(tracks)
    ages, errors_px, live_errors_px = [], [], []
    for track_id, whole in by_id(truth).items():
        true, track = whole, predicted.get(track_id)
        if official and track is None:
            continue
        if official and track is not None and true[-1, 0] > track[-1, 0]:
            true = true[(true[:, 0] >= track[0, 0]) & (true[:, 0] <= track[-1, 0])]
        if len(true) >= 2 and true[-1, 0] > true[0, 0]:
            error_px, live_error_px = _errors_px(true, track)
            ages.append(_ages(true[:, 0], error_px))
            errors_px.append(error_px[1:])
            live_errors_px.append(live_error_px[1:])
    if not ages:
        raise GostopError("there is nothing to score: no track has true positions at two times")
    inliers = np.count_nonzero(ages, axis=0)
    median_px = float(np.median(np.concatenate(errors_px)))
    scores = Scores(
        fa=float(np.mean(np.sum(ages, axis=0) / np.maximum(inliers, 1))),
        efa=float(np.mean(ages)),
        live3=float(np.mean(np.concatenate(live_errors_px) <= _LIVE_PX)),
        median_error_px=median_px if np.isfinite(median_px) else None,
        tracks=len(ages),
    )
    return scores, np.mean(ages, axis=0)
