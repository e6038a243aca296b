"""Feature Age, Expected Feature Age and the other scores of tracks against ground truth.

A *table* is a float array of shape (rows, 4), with the columns id, seconds, x and y. A *track* is
one id's part of a table: shape (samples, 3), with the columns seconds, x and y, in time order.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

THRESHOLDS_PX = np.arange(1, 32)
_LIVE_THRESHOLD_PX = 3.0
_WRONG_PX = 5.0
_RADIUS_SIGMAS = 2.45  # holds 95% of a two-dimensional Gaussian
_START_UP_S = 0.07  # a live tracker has not had the seed's frame before this
_TIME_TOLERANCE_S = 1e-6  # track files round their times to microseconds


@dataclass(frozen=True)
class Scores:
    """The scores of one set of tracks. `fa` and `efa` are means over `THRESHOLDS_PX`.

    Attributes:
        fa: Feature Age: the mean age of the inliers, which are the tracks whose age is above 0.
        efa: Expected Feature Age: the mean age of all tracks.
        live3: The fraction of true samples at which the newest row so far is within 3 px.
        median_error_px: The median error of the interpolated tracks, or None if most samples
            belong to tracks that are missing.
        tracks: The number of true tracks that were scored.
    """

    fa: float
    efa: float
    live3: float
    median_error_px: float | None
    tracks: int


@dataclass(frozen=True)
class TrackScores:
    """The scores of one track. Its errors are None if it is missing.

    Attributes:
        age: Its mean age over `THRESHOLDS_PX`. The mean of all tracks' is `efa`.
        failed_at_s: The first time at which it is over 5 px off, if it ever is.
    """

    id: int
    age: float
    live3: float
    median_error_px: float | None
    max_error_px: float | None
    last_error_px: float | None
    failed_at_s: float | None


@dataclass(frozen=True)
class Trust:
    """How far the TRACKING state can be believed.

    Attributes:
        wrong: The fraction of TRACKING samples that are over 5 px off.
        usable: The fraction of all true samples that are TRACKING and within 5 px.
        in_radius: The fraction of TRACKING samples that are within their own 95% radius.
    """

    wrong: float
    usable: float
    in_radius: float


class _Errors(NamedTuple):
    """One track's errors at the times of its true samples, as `_errors_px` returns them."""

    id: int
    seconds: Array
    errors_px: Array
    live_errors_px: Array


def split_by_id(table: Array) -> dict[int, Array]:
    """Split a table into its tracks, in order of id."""
    table = table[np.lexsort((table[:, 1], table[:, 0]))]
    ids, starts = np.unique(table[:, 0], return_index=True)
    tracks = np.split(table[:, 1:], starts[1:])
    return {int(track_id): track for track_id, track in zip(ids, tracks, strict=True)}


def score(truth: Array, tracks: Array, official: bool = False) -> Scores:
    """Score a table of tracks against a table of true tracks. See `score_by_threshold`."""
    scores, _ = score_by_threshold(truth, tracks, official)
    return scores


def score_by_threshold(truth: Array, tracks: Array, official: bool) -> tuple[Scores, Array]:
    """Score a table of tracks against a table of true tracks.

    By default a missing track fails, and a track that ends early holds its last position.

    Args:
        truth: The true tracks.
        tracks: The estimated tracks, under the same ids.
        official: Follow the scripts of Messikommer et al. instead. They truncate positions to
            whole pixels, shift both tables to start at the same time, leave out missing tracks,
            and score each track only for as long as it lasts.

    Returns:
        The scores, and the mean age of the tracks at each of `THRESHOLDS_PX`.

    Raises:
        GostopError: If the tables do not overlap in time, or no track can be scored.
    """
    compared = _compare(truth, tracks, official)
    ages = [_ages(each.seconds, each.errors_px) for each in compared]  # (tracks, thresholds)
    # The first sample is the seed, which was given.
    errors_px = np.concatenate([each.errors_px[1:] for each in compared])
    live_errors_px = np.concatenate([each.live_errors_px[1:] for each in compared])
    inlier_counts = np.count_nonzero(ages, axis=0)
    scores = Scores(
        fa=float(np.mean(np.sum(ages, axis=0) / np.maximum(inlier_counts, 1))),
        efa=float(np.mean(ages)),
        live3=float(np.mean(live_errors_px <= _LIVE_THRESHOLD_PX)),
        median_error_px=_finite(np.median(errors_px)),
        tracks=len(ages),
    )
    return scores, np.mean(ages, axis=0)


def score_each(truth: Array, tracks: Array, official: bool = False) -> list[TrackScores]:
    """Score each track by itself, in order of id. See `score_by_threshold`."""
    scores = []
    for track_id, seconds, errors_px, live_errors_px in _compare(truth, tracks, official):
        failed_s = seconds[errors_px > _WRONG_PX]
        scores.append(
            TrackScores(
                id=track_id,
                age=float(_ages(seconds, errors_px).mean()),
                live3=float(np.mean(live_errors_px[1:] <= _LIVE_THRESHOLD_PX)),
                median_error_px=_finite(np.median(errors_px[1:])),
                max_error_px=_finite(errors_px[1:].max()),
                last_error_px=_finite(errors_px[-1]),
                failed_at_s=float(failed_s[0]) if len(failed_s) else None,
            )
        )
    return scores


def score_trust(truth: Array, reports: Array) -> Trust:
    """Score the TRACKING state, at each true sample once its track has had time to start.

    Args:
        truth: The true tracks.
        reports: A table of the engine's reports, with two more columns: 1 for TRACKING or else 0,
            and `sigma_px`. They are interpolated, so they should be a few milliseconds apart.
    """
    reported = split_by_id(reports) if len(reports) else {}
    sample_count = 0
    claims = [np.empty((0, 2))]  # the error and the sigma of each TRACKING sample
    for track_id, whole_track in split_by_id(truth).items():
        true_track = whole_track[whole_track[:, 0] > whole_track[0, 0] + _START_UP_S]
        sample_count += len(true_track)
        if track_id in reported:
            track = reported[track_id]
            errors_px, _ = _errors_px(true_track, track[:, :3])
            is_claimed = np.interp(true_track[:, 0], track[:, 0], track[:, 3], 0, 0) > 0.5
            sigmas_px = np.interp(true_track[:, 0], track[:, 0], track[:, 4])
            claims.append(np.column_stack([errors_px, sigmas_px])[is_claimed])
    errors_px, sigmas_px = np.concatenate(claims).T
    is_wrong = errors_px > _WRONG_PX
    claim_count = max(len(errors_px), 1)
    return Trust(
        wrong=float(is_wrong.sum() / claim_count),
        usable=float((~is_wrong).sum() / max(sample_count, 1)),
        in_radius=float((errors_px <= _RADIUS_SIGMAS * sigmas_px).sum() / claim_count),
    )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _compare(truth: Array, tracks: Array, official: bool) -> list[_Errors]:
    """Return the errors of each track that can be scored."""
    if official:
        shift_s = truth[:, 1].min() - tracks[:, 1].min()
        tracks = np.column_stack([tracks[:, 0], tracks[:, 1] + shift_s, np.trunc(tracks[:, 2:])])
    else:
        _check_same_clock(truth, tracks)
    estimates = split_by_id(tracks)
    compared = []
    for track_id, whole_track in split_by_id(truth).items():
        estimate = estimates.get(track_id)
        true_track = _official_part(whole_track, estimate) if official else whole_track
        if len(true_track) >= 2 and true_track[-1, 0] > true_track[0, 0]:
            compared.append(_Errors(track_id, true_track[:, 0], *_errors_px(true_track, estimate)))
    if not compared:
        raise GostopError("there is nothing to score: no track has true positions at two times")
    return compared


def _check_same_clock(truth: Array, tracks: Array) -> None:
    """Raise `GostopError` if two tables do not overlap in time."""
    true_s = truth[:, 1]
    tracked_s = tracks[:, 1]
    if tracked_s.min() > true_s.max() or tracked_s.max() < true_s.min():
        raise GostopError(
            "the files use different clocks:"
            f" the truth spans {true_s.min():.3f} to {true_s.max():.3f} s,"
            f" the tracks {tracked_s.min():.3f} to {tracked_s.max():.3f} s"
        )


def _official_part(true_track: Array, estimate: Array | None) -> Array:
    """Return the samples of a true track that the official protocol scores."""
    if estimate is None:
        return true_track[:0]
    seconds = true_track[:, 0]
    if seconds[-1] <= estimate[-1, 0]:
        return true_track
    covered: Array = true_track[(seconds >= estimate[0, 0]) & (seconds <= estimate[-1, 0])]
    return covered


def _errors_px(true_track: Array, estimate: Array | None) -> tuple[Array, Array]:
    """Return two errors at each true sample, both infinite if there is no estimate.

    The first is the error of the linearly interpolated estimate. The second is the error of the
    newest row at or before the sample, which is what a controller would have had at that time.
    """
    if estimate is None:
        infinite = np.full(len(true_track), np.inf)
        return infinite, infinite
    seconds, true_x, true_y = true_track.T
    estimate_s, x, y = estimate.T
    interpolated_x = np.interp(seconds, estimate_s, x)
    interpolated_y = np.interp(seconds, estimate_s, y)
    newest = np.maximum(np.searchsorted(estimate_s, seconds + _TIME_TOLERANCE_S) - 1, 0)
    return (
        np.hypot(interpolated_x - true_x, interpolated_y - true_y),
        np.hypot(x[newest] - true_x, y[newest] - true_y),
    )


def _ages(seconds: Array, errors_px: Array) -> Array:
    """Return a track's age at each of `THRESHOLDS_PX`, from its (samples,) times and errors.

    If k >= 1 is the first sample whose error is above the threshold, then

        age = (t[max(k - 2, 0)] - t[0]) / (t[-1] - t[0])

    and if there is no such sample, the age is 1. The "k - 2" is that of the published scripts.
    """
    failed = errors_px[1:] > THRESHOLDS_PX[:, None]  # (thresholds, samples - 1)
    first_failure = failed.argmax(axis=1) + 1
    last_counted = np.maximum(first_failure - 2, 0)
    ages = (seconds[last_counted] - seconds[0]) / (seconds[-1] - seconds[0])
    return np.where(failed.any(axis=1), ages, 1.0)
