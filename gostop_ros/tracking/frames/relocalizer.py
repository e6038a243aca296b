"""Use later frames to correct resting tracks, and to find coasting ones again.

A frame acts on a track only where it matches the track's first frame closely. So a frame that is
blurred, dark or saturated does nothing.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.tracks import State, positions

# Correcting a resting track.
_CORRECTION_INTERVAL_US = 200_000
_RESTING_PX = 0.3  # the most that it may have moved since a little before the frame,
_STAMP_ERROR_US = 20_000  # because a frame's stamp may be off by milliseconds
_CORRECTION_NCC = 0.993  # a car at the patch's edge would bias a looser match
_CORRECTION_SIGMA_PX = 0.12
_LEAST_CORRECTION_PX = 0.1
_LARGEST_CORRECTION_PX = 4.0

# Finding a coasting track.
_MOST_SEARCHES = 16  # in one frame
_LEAST_REACH_PX = 4
_MOST_REACH_PX = 30
_REACH_TOLERANCE_PX = 1.0
_FOUND_NCC = 0.9
_FOUND_MARGIN = 0.04  # over the NCC of any other peak
_FOUND_SIGMA_PX = 0.4


@kernel
def _refine_all(image: Array, references: Array, estimates: Array) -> Array:
    """Refine each of n `ESTIMATE`s by its reference, and return the (n,) NCCs."""
    ncc = np.empty(len(references))
    for index, reference in enumerate(references):
        patch = matching.warped(reference, estimates[index].warp)
        ncc[index] = matching.refine(image, patch, estimates[index])
    return ncc


class FrameRelocalizer:
    """Holds a reference patch from each track's first frame. Tracks with none are left alone."""

    def __init__(self, backfill: Backfill) -> None:
        self._backfill = backfill
        self._stepper = backfill.stepper
        self._table = backfill.stepper.table
        self._cohort = backfill.main
        # By slot.
        self._references: dict[int, Array] = {}
        self._reference_ids = np.full(MAX_TRACKS, -1)  # the tracks that they were cut for
        self._checked_us = np.zeros(MAX_TRACKS, np.int64)
        self._look_alike_px = np.zeros(MAX_TRACKS)  # 0 until it is needed

    def add_references(self, slots: Array, seeds: Array, grey: Array) -> None:
        """Cut the references of tracks that start at the `ROW`s `seeds`."""
        image = matching.log_image(grey)
        for slot, xy in zip(slots.tolist(), positions(seeds), strict=True):
            self._references[slot] = matching.cut_reference(image, xy)
        self._reference_ids[slots] = seeds["id"]
        self._checked_us[slots] = seeds["t_us"]
        self._look_alike_px[slots] = 0

    def check_tracks(self, frame: Frame) -> None:
        """Check the tracks against a frame that has just taken effect."""
        resting, coasting = self._tracks_to_check(frame)
        budget = self._cohort.budget
        if len(resting) + len(coasting) == 0 or (budget and budget.is_low):
            return
        image = matching.log_image(frame.grey())
        self._checked_us[resting] = frame.t_us
        self._checked_us[coasting] = frame.t_us
        if len(resting):
            self._correct(image, resting, frame.t_us)
        if len(coasting) and self._backfill.can_start_at(frame.t_us):
            self._find_again(image, coasting, frame.t_us)

    def _tracks_to_check(self, frame: Frame) -> tuple[Array, Array]:
        """Return the slots of the resting and of the coasting tracks, longest unchecked first."""
        slots = self._cohort.slots
        slots = slots[np.argsort(self._checked_us[slots], kind="stable")]
        tracks = self._table.tracks.take(slots)
        unchecked_us = frame.t_us - self._checked_us[slots]
        eligible = (self._reference_ids[slots] == tracks["id"]) & (unchecked_us > 0)
        resting = (tracks["state"] == State.TRACKING) & (unchecked_us >= _CORRECTION_INTERVAL_US)
        for t_us in (frame.t_us - frame.exposure_us // 2 - _STAMP_ERROR_US, frame.t_us):
            moved_px = np.hypot(*(self._table.positions_at(slots, t_us) - positions(tracks)).T)
            resting &= moved_px < _RESTING_PX
        coasting = (tracks["state"] == State.COASTING) & (tracks["measured_us"] < frame.t_us)
        return slots[eligible & resting], slots[eligible & coasting][:_MOST_SEARCHES]

    def _correct(self, image: Array, slots: Array, t_us: int) -> None:
        estimates = self._table.poses_at(slots, t_us)
        old_xy = positions(estimates)
        ncc = _refine_all(image, np.array([self._references[slot] for slot in slots]), estimates)
        correction_px = np.hypot(*(positions(estimates) - old_xy).T)
        sure = (ncc >= _CORRECTION_NCC) & (estimates["sigma_px"] <= _CORRECTION_SIGMA_PX)
        sure &= correction_px >= np.maximum(_LEAST_CORRECTION_PX, 2 * estimates["sigma_px"])
        sure &= correction_px <= _LARGEST_CORRECTION_PX
        corrected = slots[sure]
        now_us = self._cohort.now_us
        self._table.rewind(corrected, estimates[sure], t_us)
        self._stepper.tracker.place(corrected, estimates[sure], now_us)
        self._stepper.set_deadline(corrected, now_us)  # so that each gets a row

    def _find_again(self, image: Array, slots: Array, t_us: int) -> None:
        estimates = self._table.poses_at(slots, t_us)
        found = np.zeros(len(slots), bool)
        for index, slot in enumerate(slots):
            found[index] = self._search(image, slot, estimates[index], t_us)
        if found.any():
            self._restart(slots[found], estimates[found], t_us)

    def _search(self, image: Array, slot: int, estimate: Record, t_us: int) -> bool:
        """Move an `ESTIMATE` to a track's match in a frame; return whether it is beyond doubt."""
        reference = self._references[slot]
        if not self._look_alike_px[slot]:
            self._look_alike_px[slot] = matching.nearest_look_alike_px(
                reference, _FOUND_NCC - _FOUND_MARGIN
            )
        track = self._table.tracks[slot]
        if track["last_update_us"] >= t_us:  # its neighbours predict where it is
            reach_px = int(np.clip(3 * track["sigma_px"], _LEAST_REACH_PX, _MOST_REACH_PX))
        elif self._look_alike_px[slot] < _MOST_REACH_PX:
            return False  # a frame cannot tell which of the two it is
        else:
            reach_px = _MOST_REACH_PX
        expected_xy = (estimate["x"], estimate["y"])
        ncc = matching.locate(image, reference, estimate, reach_px, _FOUND_MARGIN)
        # Refinement can slide out of the searched area, on to something else.
        distance_px = math.dist(expected_xy, (estimate["x"], estimate["y"]))
        return bool(
            ncc >= _FOUND_NCC
            and distance_px <= reach_px + _REACH_TOLERANCE_PX
            and estimate["sigma_px"] <= _FOUND_SIGMA_PX
        )

    def _restart(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Put tracks back at the frame's time, and run them through the events since then."""
        main = self._cohort
        oldest_first = main.slots
        main.slots = np.setdiff1d(main.slots, slots)
        self._table.rewind(slots, estimates, t_us)
        self._stepper.tracker.place(slots, estimates, t_us)
        self._stepper.flush(slots, t_us)
        restarted = self._backfill.catch_up(slots, t_us, main.now_us, report_losses=True)
        self._stepper.set_deadline(restarted.slots, main.now_us)  # for a new state and a row
        main.slots = oldest_first[np.isin(oldest_first, [*main.slots, *restarted.slots])]


def warm_up() -> None:
    """Compile or load the matching kernels, which the first ticks do not reach."""
    references = np.zeros((1, matching.REFERENCE_PX, matching.REFERENCE_PX), np.float32)
    image = references[0]
    estimates = at_rest(np.zeros((1, 2)))
    _refine_all(image, references, estimates)
    matching.refine(image, matching.warped(references[0], np.eye(2)), estimates[0])
