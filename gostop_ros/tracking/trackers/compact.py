"""`blinktrack-compact`: the small learned tracker that ships with the package."""

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.inference.runner import BackEnd
from gostop_ros.networks.compact_layout import PATCH_PX, REFERENCE_PX, reference_image
from gostop_ros.networks.weights import Weights
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.time_surfaces import plain_crop, time_surfaces
from gostop_ros.tracking.trackers import ESTIMATE, at_rest, frame_for_network
from gostop_ros.tracking.trackers.stillness import HELD, add_windows

_HOLD_BELOW = 0.5  # the chance that the track is right; under it, something else makes the events
_HEALTH_WEIGHT = 0.12  # of each step: single judgements err both ways
_RESTING_PX_S = 5.0
_REST_US = 600_000  # through shorter pauses the network sees every window, and misses no start


@kernel
def _take(
    estimates: Array,
    turns: Array,
    slots: Array,
    moves: Array,
    judgements: Array,
    held: Array,
    now_us: int,
) -> None:
    for index, slot in enumerate(slots):
        estimate, move = estimates[slot], moves[index]
        right = 1 / (1 + np.exp(-judgements[index, 0]))
        if held[slot].telling:  # noise says nothing of whether a track is right
            estimate.health += _HEALTH_WEIGHT * (right - estimate.health)
            estimate.sigma_px = np.exp(judgements[index, 1])
        estimate.following = right >= _HOLD_BELOW
        if estimate.following:
            length_s = max(now_us - held[slot].start_us, 1) / 1e6
            estimate.x, estimate.y = estimate.x + move[0], estimate.y + move[1]
            turns[slot] += complex(move[3], move[2])
            turn = np.exp(turns[slot])
            estimate.warp[0, 0] = estimate.warp[1, 1] = turn.real
            estimate.warp[0, 1], estimate.warp[1, 0] = -turn.imag, turn.imag
            estimate.vx_px_s, estimate.vy_px_s = move[0] / length_s, move[1] / length_s


@kernel
def _patch_poses(estimates: Array, turns: Array, slots: Array) -> tuple[Array, Array]:
    """The positions, and the poses as the network takes them: from the patch's centre."""
    xy, poses = np.empty((2, len(slots))), np.empty((len(slots), 4), np.float32)
    for index, slot in enumerate(slots):
        estimate, pose = estimates[slot], poses[index]
        xy[0, index], xy[1, index] = estimate.x, estimate.y
        pose[0], pose[1] = estimate.x - np.rint(estimate.x), estimate.y - np.rint(estimate.y)
        pose[2], pose[3] = turns[slot].imag, turns[slot].real
    return xy, poses


class CompactTracker:
    """Its back end holds each slot's reference and memory; the pose is held here."""

    most_tracks = MAX_TRACKS

    def __init__(self, weights: Weights, back_end: BackEnd) -> None:
        self.description = f"{weights.kind} in {back_end.description}"
        self._state, (self._runner,) = back_end.load(
            weights.network("step"), slots=self.most_tracks
        )
        self._estimates = np.zeros(self.most_tracks, ESTIMATE)
        self._turns = np.zeros(self.most_tracks, complex)  # log scale + i angle
        self._moved_us = np.zeros(self.most_tracks, np.int64)
        self._held = np.zeros(self.most_tracks, HELD)
        self._advance(np.zeros(1, np.int64), EventRing((1, 1)), 1)  # the first call is slow

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Cut each slot's reference from the frame."""
        grey = frame_for_network(grey)
        image, size = reference_image(grey), (REFERENCE_PX, REFERENCE_PX)
        references = np.array([[cv2.getRectSubPix(image, size, centre)] for centre in xy.tolist()])
        self._state.clear(slots)
        self._state.write("reference", slots, references)
        self.place(slots, at_rest(xy), t_us)

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates, less their tilt."""
        self._estimates[slots], self._held["events"][slots] = estimates, 0
        self._turns[slots] = np.log(estimates["warp"] @ (1, -1j) @ (1, 1j) / 2)
        self._moved_us[slots] = t_us

    def step(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Move the slots by their windows."""
        vx_px_s, vy_px_s = self._estimates["vx_px_s"], self._estimates["vy_px_s"]
        self._moved_us[slots[np.hypot(vx_px_s[slots], vy_px_s[slots]) > _RESTING_PX_S]] = now_us
        was_moving = now_us - self._moved_us[slots] < _REST_US
        vx_px_s[slots] = vy_px_s[slots] = 0
        if len(moving := add_windows(self._held, slots, windows, was_moving, now_us)):
            self._advance(moving, history, now_us)
        return self._estimates.take(slots)

    def _advance(self, slots: Array, history: EventRing, now_us: int) -> None:
        (xs, ys), poses = _patch_poses(self._estimates, self._turns, slots)
        starts_us, crops = (
            self._held["start_us"][slots],
            (plain_crop(xs, PATCH_PX), plain_crop(ys, PATCH_PX)),
        )
        surface = time_surfaces(history.ring, history.head, starts_us, now_us, *crops)
        outputs = self._runner.run({"surface": surface, "pose": poses}, slots)
        moves, judgements = outputs["move"], outputs["judgement"]
        _take(self._estimates, self._turns, slots, moves, judgements, self._held, now_us)

    def release(self, slots: Array) -> None:
        """Nothing is held that the next `seed` does not overwrite."""
