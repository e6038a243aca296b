"""Later frames correct resting tracks, and find coasting ones again.

A frame acts on a track only where it matches the track's first frame closely. So one that is
blurred, dark or saturated does nothing.
"""

import math

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.backfill import Backfill
from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.track_table import TrackTable
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.tracks import State, positions
from gostop_ros.tracking.trails import position_at

_LIKENESS = 0.9
_LEAD_OVER_OTHERS = 0.04
_FOUND_SIGMA_PX = 0.4
_CORRECTING_LIKENESS = 0.993  # a car at the patch's edge would bias a looser match
_CORRECTING_SIGMA_PX = 0.12
_LEAST_CORRECTION_PX = 0.1
_LARGEST_CORRECTION_PX = 4.0
_RESTING_PX = 0.3  # since a little before the frame: its stamp may be off by milliseconds
_STAMP_DOUBT_US = 20_000
_CHECK_INTERVAL_US = 200_000
_LEAST_REACH_PX, _MOST_REACH_PX = 4, 30
_REACH_SLACK_PX = 1.0
_MOST_SEARCHES = 16  # in one frame


@kernel
def _write_poses(tracks: Array, trails: Array, slots: Array, t_us: int, estimates: Array) -> None:
    for index, slot in enumerate(slots):
        estimate = estimates[index]
        estimate.x, estimate.y, then = position_at(tracks[slot], trails[slot], t_us)
        estimate.warp[:] = trails[slot, then].warp


@kernel
def _refine_all(image: Array, references: Array, estimates: Array) -> Array:
    likeness = np.empty(len(references))
    for index, reference in enumerate(references):
        patch = matching.warped(reference, estimates[index].warp)
        likeness[index] = matching.refine(image, patch, estimates[index])
    return likeness


class FrameRelocalizer:
    """Holds each track's looks in its first frame. Tracks that began without one get no help."""

    def __init__(self, catching_up: Backfill) -> None:
        self._catching_up, self._stepper = catching_up, catching_up.stepper
        self._references = dict[int, Array]()
        self._ids = np.full(MAX_TRACKS, -1)
        self._checked_us = np.zeros(MAX_TRACKS, np.int64)
        self._look_alike_px = np.zeros(MAX_TRACKS)  # 0 until it is needed

    def remember(self, slots: Array, seeds: Array, grey: Array) -> None:
        """Cut the references of tracks that start at `ROW`s."""
        image, size = matching.log_image(grey), (matching.REFERENCE_PX,) * 2
        for slot, centre in zip(slots.tolist(), positions(seeds).tolist(), strict=True):
            self._references[slot] = cv2.getRectSubPix(image, size, centre)
        self._ids[slots], self._checked_us[slots] = seeds["id"], seeds["t_us"]
        self._look_alike_px[slots] = 0

    def use(self, frame: Frame) -> None:
        """Check the main lane's tracks against a frame that has just taken effect."""
        lane, table = self._catching_up.lane, self._stepper.table
        slots = lane.slots[np.argsort(self._checked_us[lane.slots], kind="stable")]
        tracks, waited_us = table.tracks.take(slots), frame.t_us - self._checked_us[slots]
        known = (self._ids[slots] == tracks["id"]) & (waited_us > 0)
        resting = known & (tracks["state"] == State.TRACKING) & (waited_us >= _CHECK_INTERVAL_US)
        for t_us in (frame.t_us - frame.exposure_us // 2 - _STAMP_DOUBT_US, frame.t_us):
            moved_px = np.hypot(*(table.positions_at(slots, t_us) - positions(tracks)).T)
            resting &= moved_px < _RESTING_PX
        coasting = (tracks["state"] == State.COASTING) & (tracks["measured_us"] < frame.t_us)
        missing = slots[known & coasting][:_MOST_SEARCHES]
        if (resting.any() or len(missing)) and not (lane.budget and lane.budget.is_spent):
            image = matching.log_image(frame.image)
            self._checked_us[slots[resting]] = self._checked_us[missing] = frame.t_us
            if resting.any():
                self._correct(image, slots[resting], frame.t_us)
            if len(missing) and self._catching_up.can_start_at(frame.t_us):
                self._find(image, missing, frame.t_us)

    def _poses_at(self, slots: Array, t_us: int) -> Array:
        estimates, table = at_rest(np.zeros((len(slots), 2))), self._stepper.table
        _write_poses(table.tracks, table.trails, slots, t_us, estimates)
        return estimates

    def _correct(self, image: Array, slots: Array, t_us: int) -> None:
        estimates = self._poses_at(slots, t_us)
        before = positions(estimates)
        likeness = _refine_all(image, np.array([self._references[s] for s in slots]), estimates)
        correction_px = np.hypot(*(positions(estimates) - before).T)
        sure = (likeness >= _CORRECTING_LIKENESS) & (estimates["sigma_px"] <= _CORRECTING_SIGMA_PX)
        sure &= correction_px >= np.maximum(_LEAST_CORRECTION_PX, 2 * estimates["sigma_px"])
        sure &= correction_px <= _LARGEST_CORRECTION_PX
        slots, now_us = slots[sure], self._catching_up.lane.now_us
        self._stepper.table.rewind(slots, estimates[sure], t_us)
        self._stepper.tracker.place(slots, estimates[sure], now_us)
        self._stepper.windows["deadline_us"][slots] = now_us  # for its row

    def _find(self, image: Array, slots: Array, t_us: int) -> None:
        estimates, tracks = self._poses_at(slots, t_us), self._stepper.table.tracks
        found = np.zeros(len(slots), bool)
        for index, (slot, xy) in enumerate(zip(slots, positions(estimates), strict=True)):
            reference, estimate = self._references[slot], estimates[index]
            self._look_alike_px[slot] = self._look_alike_px[slot] or matching.look_alike_px(
                reference, _LIKENESS - _LEAD_OVER_OTHERS
            )
            carried = tracks["known_us"][slot] >= t_us
            reach_px = 3 * tracks["sigma_px"][slot] if carried else _MOST_REACH_PX
            if not carried and self._look_alike_px[slot] < _MOST_REACH_PX:
                continue  # a frame cannot tell which of them it is
            patch = matching.warped(reference, estimate["warp"])
            reach_px = int(np.clip(reach_px, _LEAST_REACH_PX, _MOST_REACH_PX))
            (estimate["x"], estimate["y"]), best, other = matching.search(
                image, patch, xy, reach_px
            )
            if best - other >= _LEAD_OVER_OTHERS:
                likeness = matching.refine(image, patch, estimate)
                # Refining can slide out of the searched area, on to something else.
                off_px = math.dist(xy, (estimate["x"], estimate["y"]))
                found[index] = likeness >= _LIKENESS and off_px <= reach_px + _REACH_SLACK_PX
        found &= estimates["sigma_px"] <= _FOUND_SIGMA_PX
        self._restart(slots[found], estimates[found], t_us)

    def _restart(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go back to the frame's time, and through the events since then again."""
        if len(slots) == 0:
            return
        lane, stepper = self._catching_up.lane, self._stepper
        order, lane.slots = lane.slots, np.setdiff1d(lane.slots, slots)
        stepper.table.rewind(slots, estimates, t_us)
        stepper.tracker.place(slots, estimates, t_us)
        stepper.flush(slots, t_us)
        side = self._catching_up.run(slots, t_us, lane.now_us, tell_losses=True)
        stepper.windows["deadline_us"][side.slots] = lane.now_us  # for its state and its row
        lane.slots = order[np.isin(order, [*lane.slots, *side.slots])]


def warm_up() -> None:
    """Compile or load this module's kernels, which no first tick needs."""
    table, slots = TrackTable((1, 1)), np.zeros(1, np.int64)
    references = np.zeros((1, matching.REFERENCE_PX, matching.REFERENCE_PX), np.float32)
    estimates = at_rest(table.positions_at(slots, 0))
    _write_poses(table.tracks, table.trails, slots[:0], 0, estimates)
    _refine_all(references[0], references, estimates)
    matching.refine(references[0], matching.warped(references[0], np.eye(2)), estimates[0])
