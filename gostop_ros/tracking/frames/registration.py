"""Look ahead in a recording for events that disagree with the frames, and correct them.

Users choose points in the frames, and their truth and calibration are in the frames' pixels and on
their clock. An engine finds a fault only after it has tracked for a while, which is too late.
"""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import EventBatch, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.corrected import CorrectedRecording
from gostop_ros.streams.recording import Recording
from gostop_ros.tracking.event_ring import LONG_AGO_US, LOOKAHEAD, NEVER_US, EventRing
from gostop_ros.tracking.frames.agreement import AgreementMonitor
from gostop_ros.tracking.frames.comparison import Comparison, Explanation, Picture, cell_px_for
from gostop_ros.tracking.frames.store import FrameStore
from gostop_ros.tracking.tick import NO_SLOTS, Cohort

logger = logging.getLogger(__name__)

_DELAY_US = 60_000  # from a frame to its check, so that the events of its exposure have come
_LONGEST_SURVEY_US = 30_000_000  # of a recording that is still or dark, and so says nothing
_NAMING_US = 2_500_000  # after a first fault; a lag of 1 s takes that long to be named
# A lag that one check named is refined over this many pairs of frames, this far either way.
_LAG_PAIRS = 15
_LAG_REACH_US = 40_000
_LEAST_CORRELATION = 0.45  # of a pair that counts


class _Survey(NamedTuple):
    """What the start of a recording shows. Each of `faults` fits better than the one before."""

    faults: list[Explanation]
    has_agreed: bool


def registered(recording: Recording, settings: TrackingSettings) -> Recording:
    """Return the recording with its events corrected, if that makes them agree with its frames.

    Otherwise, and if frames are not used, it is returned as it is.
    """
    if settings.frames == "none" or not recording.has_frames:
        return recording
    for fault in reversed(_survey(recording).faults):
        if fault.mismatch is None:
            continue
        corrected = CorrectedRecording(recording, fault.mismatch)
        survey = _survey(corrected)
        if survey.has_agreed and not survey.faults:
            logger.warning(
                f"frames and events disagree: {fault.words}. The events are corrected, so tracks"
                " are in the frames' pixels and on their clock."
            )
            lag_us = fault.mismatch.lag_us
            if lag_us:
                lag_us += _remaining_lag_us(corrected)
            return CorrectedRecording(recording, fault.mismatch._replace(lag_us=lag_us))
    return recording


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


def _remaining_lag_us(recording: Recording) -> int:
    """Return the median of the small lags that best explain the first changes of the frames."""
    ring = EventRing(recording.size)
    reader = Cohort.starting_at(NO_SLOTS, 0, LONG_AGO_US)
    cell_px = cell_px_for(recording.size)
    pictures = (Picture(frame, cell_px) for frame in _due_frames(recording, ring, reader))
    fits = (
        Comparison(ring, reader.read, *pair).best_lag(-_LAG_REACH_US, _LAG_REACH_US)
        for pair in itertools.pairwise(pictures)
    )
    lags_us = (lag_us for correlation, lag_us in fits if correlation > _LEAST_CORRELATION)
    return round(np.median(list(itertools.islice(lags_us, _LAG_PAIRS)) or 0))


def _due_frames(recording: Recording, ring: EventRing, reader: Cohort) -> Iterator[Frame]:
    """Put a recording's events in a ring, and yield each frame once `reader` has passed it."""
    frames = FrameStore(_DELAY_US)
    for item in recording.items():
        if isinstance(item, Frame):
            frames.add(item, ring.newest_us)
        elif isinstance(item, EventBatch):
            for start in range(0, len(item.events), LOOKAHEAD):
                ring.append(item.events[start : start + LOOKAHEAD])
            for frame in frames.take_due(item.t_us):
                # Read only as far as the frame's due time, however the file cuts its batches.
                due_us = frame.t_us + _DELAY_US
                reader.cursor[0] = (ring.first_from(due_us, ring.head) or 0, due_us)
                yield frame
        if item.t_us > recording.start_us + _LONGEST_SURVEY_US:
            return
