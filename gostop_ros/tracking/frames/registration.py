"""Look ahead in a recording for events that disagree with the frames, and correct them.

Users choose points in the frames, and their truth and calibration are in the frames' pixels and on
their clock. An engine finds a fault only after it has tracked for a while, which is too late.
"""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array, EventBatch, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.corrected import CorrectedRecording, Mismatch
from gostop_ros.streams.recording import Recording
from gostop_ros.tracking.event_ring import LONG_AGO_US, LOOKAHEAD, NEVER_US, EventRing
from gostop_ros.tracking.frames.agreement import LONGEST_LAG_US, AgreementMonitor, lagged
from gostop_ros.tracking.frames.comparison import Comparison, Explanation, Picture, cell_px_for
from gostop_ros.tracking.frames.store import FrameStore
from gostop_ros.tracking.seeding.corners import corner_strength
from gostop_ros.tracking.tick import NO_SLOTS, Cohort

logger = logging.getLogger(__name__)

_DELAY_US = 60_000  # from a frame to its check, so that the events of its exposure have come
_LONGEST_SURVEY_US = 30_000_000  # of a recording that is still or dark, and so says nothing
_NAMING_US = 2_500_000  # after a first fault; a lag of 1 s takes that long to be named
_LAG_PAIRS = 45  # of frames, over which corrections are compared
_LAG_REACH_US = 40_000  # either way, within which a lag is refined
_LEAST_CORRELATION = 0.45  # of a pair that counts
_BEFORE_FRAMES_US = 50_000  # a seed that is earlier than the first frame by more is not from it
_SIGN_TEST_SIGMAS = 2.0


class _Survey(NamedTuple):
    """What the start of a recording shows. Each of `faults` fits better than the one before."""

    faults: list[Explanation]
    has_agreed: bool


class _Correction(NamedTuple):
    """A mismatch to undo, and the mean correlation of frames and events once it is."""

    correlation: float
    words: str
    mismatch: Mismatch


def registered(
    recording: Recording, settings: TrackingSettings, seeds: Array | None = None
) -> Recording:
    """Return the recording with its events corrected, if that makes them agree with its frames.

    The frames are left out instead if they show other things, or if the `ROW`s of `seeds` are
    plainly in the events' pixels and time. Otherwise the recording is returned as it is.
    """
    if settings.frames == "none" or not recording.has_frames:
        return recording
    faults, has_agreed = _survey(recording)
    if not faults:
        return recording
    corrections = [
        _refined(recording, fault.words, fault.mismatch)
        for fault in (*faults, *_commonest_lag(recording))
        if fault.mismatch and _agrees(CorrectedRecording(recording, fault.mismatch))
    ]
    if not corrections:
        if has_agreed or any(fault.mismatch for fault in faults):
            return recording
        return _without_frames(recording, faults[-1].words)
    _, words, mismatch = max(corrections)
    if seeds is not None and _suit_the_events(seeds, recording, mismatch):
        return _without_frames(recording, f"{words}, and the seeds suit the events")
    logger.warning(
        f"frames and events disagree: {words}. The events are corrected, so tracks are in the"
        " frames' pixels and on their clock."
    )
    return CorrectedRecording(recording, mismatch)


def _commonest_lag(recording: Recording) -> Iterator[Explanation]:
    """Yield the lag that the most pairs of frames show, if any does.

    One pair can mislead: a lag looks like a shift in a pan, and like inverted polarity in a shake.
    """
    _, lags_us = _fit_lags(recording, LONGEST_LAG_US)
    if len(lags_us):
        support = (np.abs(lags_us[:, None] - lags_us) <= _LAG_REACH_US / 2).sum(axis=1)
        yield lagged(0.0, int(lags_us[np.argmax(support)]))


def _agrees(recording: Recording) -> bool:
    survey = _survey(recording)
    return survey.has_agreed and not survey.faults


def _refined(recording: Recording, words: str, mismatch: Mismatch) -> _Correction:
    """Return how well a correction fits many pairs of frames, and refine its lag by them."""
    correlation, lags_us = _fit_lags(CorrectedRecording(recording, mismatch), _LAG_REACH_US)
    if mismatch.lag_us and len(lags_us):
        mismatch = mismatch._replace(lag_us=mismatch.lag_us + round(np.median(lags_us)))
    return _Correction(correlation, words, mismatch)


def _without_frames(recording: Recording, reason: str) -> Recording:
    logger.warning(
        f"frames and events disagree: {reason}. Tracking is from the events alone, in their pixels"
        " and on their clock."
    )
    return CorrectedRecording(recording, None)


def _suit_the_events(seeds: Array, recording: Recording, mismatch: Mismatch) -> bool:
    """Return whether the first seeds are on corners only if taken as points of the events."""
    if len(seeds) == 0 or not mismatch.moves_points:
        return False
    t_us = int(seeds["t_us"].min())
    seeds = seeds[seeds["t_us"] == t_us]
    as_given = _corner_strengths(recording, t_us, seeds["x"], seeds["y"])
    moved_xy = mismatch.in_frames_pixels(seeds, recording.size)
    moved = _corner_strengths(recording, t_us - mismatch.lag_us, *moved_xy)
    votes = np.sign(moved - as_given)
    return bool(votes.sum() > _SIGN_TEST_SIGMAS * np.sqrt(len(seeds)))


def _corner_strengths(recording: Recording, t_us: int, x: Array, y: Array) -> Array:
    """Return the corner strength at points of the frame nearest a time, or 0 well before any."""
    frames = (item for item in recording.items() if isinstance(item, Frame))
    nearest = next(frames)
    if t_us < nearest.t_us - _BEFORE_FRAMES_US:
        return np.zeros(len(x))
    for frame in frames:
        if abs(frame.t_us - t_us) > abs(nearest.t_us - t_us):
            break
        nearest = frame
    strength = corner_strength(nearest.grey())
    pixels = np.ravel_multi_index(tuple(np.rint([y, x]).astype(int)), strength.shape, mode="clip")
    return np.asarray(strength.flat[pixels])


def _survey(recording: Recording) -> _Survey:
    """Compare frames with events from the start, until they clearly agree or a fault is named."""
    ring = EventRing(recording.size)
    reader = Cohort.starting_at(NO_SLOTS, 0, LONG_AGO_US)
    verdicts: list[Explanation | None] = []
    monitor = AgreementMonitor(ring, reader, verdicts.append)
    end_us = NEVER_US
    for frame in _due_frames(recording, ring, reader):
        monitor.check(frame)
        if monitor.is_settled:
            return _Survey([], has_agreed=True)
        if monitor.fault:
            end_us = min(end_us, frame.t_us + _NAMING_US)
        if frame.t_us > end_us:
            break
    return _Survey(list(filter(None, verdicts)), has_agreed=monitor.agreed_us > LONG_AGO_US)


def _fit_lags(recording: Recording, reach_us: int) -> tuple[float, Array]:
    """Find the lag, within a reach, that best explains each of the first changes of the frames.

    Returns:
        The mean correlation, and the lags of the pairs that fit.
    """
    ring = EventRing(recording.size)
    reader = Cohort.starting_at(NO_SLOTS, 0, LONG_AGO_US)
    cell_px = cell_px_for(recording.size)
    frames = _due_frames(recording, ring, reader, _DELAY_US + reach_us)
    pairs = itertools.pairwise(Picture(frame, cell_px) for frame in frames)
    comparisons = (Comparison(ring, reader.read, *pair) for pair in pairs)
    fits = (
        each.best_lag(-reach_us, reach_us) for each in comparisons if each.frame_change is not None
    )
    correlations, lags_us = np.reshape(list(itertools.islice(fits, _LAG_PAIRS)), (-1, 2)).T
    mean = float(correlations.sum() / max(len(correlations), 1))
    return mean, lags_us[correlations > _LEAST_CORRELATION]


def _due_frames(
    recording: Recording, ring: EventRing, reader: Cohort, delay_us: int = _DELAY_US
) -> Iterator[Frame]:
    """Put a recording's events in a ring, and yield each frame once `reader` is a delay past it."""
    frames = FrameStore(delay_us)

    def take_due(now_us: int) -> Iterator[Frame]:
        for frame in frames.take_due(now_us):
            # Read only as far as the frame's due time, however the file cuts its batches.
            due_us = frame.t_us + delay_us
            reader.cursor[0] = (ring.first_from(due_us, ring.head) or 0, due_us)
            yield frame

    for item in recording.items():
        if isinstance(item, Frame):
            frames.add(item, ring.newest_us)
        elif isinstance(item, EventBatch):
            for start in range(0, len(item.events), LOOKAHEAD):
                ring.append(item.events[start : start + LOOKAHEAD])
            yield from take_due(item.t_us)
        if item.t_us > recording.start_us + _LONGEST_SURVEY_US:
            break
    yield from take_due(ring.newest_us + delay_us - _DELAY_US)  # all whose own events have come
