"""Use later frames to correct resting tracks, and to find coasting ones again.

A frame is matched with the track's first frame. A match is a measurement like any other, and is
weighed against where the track is thought to have been. A frame that is blurred, dark or saturated
gives no close match, and does nothing.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.trackers import SEED_SIGMA_PX, at_rest
from gostop_ros.tracking.tracks import State, positions
from gostop_ros.tracking.validation import thresholds
from gostop_ros.tracking.validation.fusion import weigh
from gostop_ros.tracking.validation.judge import is_confirmed

# Correcting a resting track.
_CORRECTION_INTERVAL_US = 200_000
_RESTING_PX = 0.3  # the most that it may have moved since a little before the frame,
_STAMP_ERROR_US = 20_000  # because a frame's stamp may be off by milliseconds
_CORRECTION_NCC = 0.993  # a car at the patch's edge would bias a looser match
_CORRECTION_SIGMA_PX = 0.16

# Finding a coasting track.
_MOST_SEARCHES = 3  # in one frame
_LEAST_REACH_PX = 4
_MOST_REACH_PX = 30
_REACH_TOLERANCE_PX = 1.0
_FOUND_NCC = 0.9
_FOUND_MARGIN = 0.04  # over the NCC of any other peak
_FOUND_SIGMA_PX = 0.4

# Weighing a match.
_STAMP_SIGMA_US = 4000
_DOUBT_PER_NCC = 0.4  # a match's doubt, for each unit by which its NCC falls short of 1
_ADRIFT_DOUBT = 0.5  # of the position of a coasting track that no group carries


@kernel
def _as_measurement(match: Record, ncc: float) -> None:
    """Complete an `ESTIMATE` that has a match's pose and `sigma_px`."""
    stamp_px = math.hypot(match.vx_px_s, match.vy_px_s) * _STAMP_SIGMA_US / 1e6
    match.sigma_px = math.sqrt(match.sigma_px**2 + SEED_SIGMA_PX**2 + stamp_px**2)
    match.covariance[:] = match.sigma_px**2 * np.eye(2)
    match.doubt = _DOUBT_PER_NCC * (1 - ncc)
    match.visibility = 1
    match.is_predicted = False
    match.is_from_frame = True


@kernel
def _refine_all(image: Array, references: Array, estimates: Array) -> Array:
    """Refine each of n `ESTIMATE`s by its reference, and return the (n,) NCCs."""
    ncc = np.empty(len(references))
    for index, reference in enumerate(references):
        patch = matching.warped(reference, estimates[index].warp)
        ncc[index] = matching.refine(image, patch, estimates[index])
        _as_measurement(estimates[index], ncc[index])
    return ncc


@kernel
def _passes(match: Record, ncc: float, past: Record, is_carried: bool) -> bool:
    """Weigh a match against a coasting track's pose, and return whether the result is confirmed."""
    _as_measurement(match, ncc)
    past.sigma_px *= thresholds.PAST_SIGMA_FACTOR
    past.doubt = thresholds.PAST_DOUBT if is_carried else _ADRIFT_DOUBT
    weigh(match, past)
    return is_confirmed(match)


class FrameRelocalizer:
    """Holds a reference patch from each track's first frame. Tracks with none are left alone."""

    def __init__(self, backfill: Backfill) -> None:
        self._backfill = backfill
        self._stepper = backfill.stepper
        self._table = backfill.stepper.table
        self._cohort = backfill.main
        # By slot.
        self._references: dict[int, Array] = {}
        self._has_reference = np.zeros(MAX_TRACKS, bool)
        self._checked_us = np.zeros(MAX_TRACKS, np.int64)
        self._look_alike_px = np.zeros(MAX_TRACKS)  # 0 until it is needed

    def set_references(self, slots: Array, seeds: Array, frame: Frame | None) -> None:
        """Cut the references of tracks that start at the `ROW`s `seeds`, if they have a frame."""
        self._has_reference[slots] = frame is not None
        if frame is None:
            return
        image = matching.log_image(frame.grey())
        for slot, xy in zip(slots.tolist(), positions(seeds), strict=True):
            self._references[slot] = matching.cut_reference(image, xy)
        self._checked_us[slots] = seeds["t_us"]
        self._look_alike_px[slots] = 0

    def correct_resting(self, frame: Frame) -> None:
        """Correct the resting tracks by a frame, more finely than any tracker can."""
        slots, tracks = self._unchecked(frame.t_us - _CORRECTION_INTERVAL_US)
        resting = tracks["state"] == State.TRACKING
        for t_us in (frame.t_us - frame.exposure_us // 2 - _STAMP_ERROR_US, frame.t_us):
            moved_px = np.hypot(*(self._table.positions_at(slots, t_us) - positions(tracks)).T)
            resting &= moved_px < _RESTING_PX
        slots = slots[resting]
        if len(slots) == 0:
            return
        self._checked_us[slots] = frame.t_us
        past = self._table.poses_at(slots, frame.t_us)
        matches = past.copy()
        references = np.array([self._references[slot] for slot in slots])
        ncc = _refine_all(matching.log_image(frame.grey()), references, matches)
        sure = (ncc >= _CORRECTION_NCC) & (matches["sigma_px"] <= _CORRECTION_SIGMA_PX)
        slots = slots[sure]
        changed, present = self._table.correct_past(slots, past[sure], matches[sure], frame.t_us)
        now_us = self._cohort.now_us
        self._stepper.tracker.place(slots[changed], present[changed], now_us)
        self._stepper.set_deadline(slots[changed], now_us)  # so that each gets a row

    def find_coasting(self, frame: Frame) -> None:
        """Search a frame for coasting tracks. Those that are found catch up from its time."""
        t_us = frame.t_us
        slots, tracks = self._unchecked(t_us - 1)
        coasting = (tracks["state"] == State.COASTING) & (tracks["measured_us"] < t_us)
        slots = slots[coasting][:_MOST_SEARCHES]
        if len(slots) == 0 or not self._backfill.can_start_at(t_us):
            return
        self._checked_us[slots] = t_us
        image = matching.log_image(frame.grey())
        past = self._table.poses_at(slots, t_us)
        matches = past.copy()
        found = np.zeros(len(slots), bool)
        for index, slot in enumerate(slots):
            found[index] = self._search(image, slot, past[index], matches[index])
        if found.any():
            slots = slots[found]
            self._table.rewind(slots, matches[found], t_us)
            self._stepper.tracker.place(slots, matches[found], t_us)
            self._stepper.flush(slots, t_us)
            self._stepper.set_deadline(slots, t_us)  # for a new state, even if no event comes
            self._backfill.catch_up(slots, t_us)

    def _unchecked(self, since_us: int) -> tuple[Array, Array]:
        """Return the slots and `TRACK`s that may be checked now, the longest unchecked first."""
        slots = self._cohort.slots
        budget = self._cohort.budget
        is_due = self._has_reference[slots] & (self._checked_us[slots] <= since_us)
        slots = slots[is_due & (not (budget and budget.is_low))]
        slots = slots[np.argsort(self._checked_us[slots], kind="stable")]
        return slots, self._table.tracks.take(slots)

    def _search(self, image: Array, slot: int, past: Record, match: Record) -> bool:
        """Move `match` from a track's `past` pose to its place in a frame; return if it is sure."""
        reference = self._references[slot]
        is_carried = bool(self._table.tracks["is_carried"][slot])
        if not (is_carried or self._look_alike_px[slot]):
            self._look_alike_px[slot] = matching.nearest_look_alike_px(
                reference, _FOUND_NCC - _FOUND_MARGIN
            )
        if is_carried:
            reach_px = int(np.clip(3 * past["sigma_px"], _LEAST_REACH_PX, _MOST_REACH_PX))
        elif self._look_alike_px[slot] < _MOST_REACH_PX:
            return False  # a frame cannot tell which of the two it is
        else:
            reach_px = _MOST_REACH_PX
        ncc = matching.locate(image, reference, match, reach_px, _FOUND_MARGIN)
        # Refinement can slide out of the searched area, on to something else.
        distance_px = math.dist((past["x"], past["y"]), (match["x"], match["y"]))
        return bool(
            ncc >= _FOUND_NCC
            and distance_px <= reach_px + _REACH_TOLERANCE_PX
            and match["sigma_px"] <= _FOUND_SIGMA_PX
            and _passes(match, ncc, past, is_carried)
        )


def warm_up() -> None:
    """Compile or load the matching kernels, which the first ticks do not reach."""
    references = np.zeros((1, matching.REFERENCE_PX, matching.REFERENCE_PX), np.float32)
    image = references[0]
    estimates = at_rest(np.zeros((2, 2)))
    _refine_all(image, references, estimates)
    matching.refine(image, matching.warped(references[0], np.eye(2)), estimates[0])
    _passes(estimates[0], 1.0, estimates[1], False)
