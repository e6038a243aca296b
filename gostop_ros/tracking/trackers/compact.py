"""`blinktrack-compact`: the small learned tracker that ships with the package."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.inference.runner import BackEnd
from gostop_ros.networks.compact_layout import PATCH_PX, REFERENCE_PX, reference_image
from gostop_ros.networks.weights import Weights
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.time_surfaces import plain_crop, time_surfaces
from gostop_ros.tracking.trackers import ESTIMATE, at_rest
from gostop_ros.tracking.trackers.scores import doubt_at, misfit_variance_px2, score_after_placing
from gostop_ros.tracking.trackers.stillness import PENDING, accumulate_windows

_INLIER_PROBABILITY = 0.5  # under this, something else makes the events, and the pose is kept
_SCORE_WEIGHT = 0.12  # of each step, because single steps err both ways
_ERROR_PER_SIGMA = 1.25  # the mean distance under a round Gaussian
_RESTING_PX_S = 5.0
_REST_US = 600_000  # through shorter pauses the network sees every window, and misses no start


class _Features(NamedTuple):
    """The tracker's state, by slot."""

    estimates: Array  # `ESTIMATE`s
    angles: Array  # radians; with the log scales, the same as the estimates' warps
    log_scales: Array
    scores: Array  # running means of the probability that the track is right
    pending: Array  # `PENDING`s


@kernel
def _network_poses(features: _Features, slots: Array) -> tuple[Array, Array]:
    """Return the slots' (2, n) positions, and their (n, 4) poses as the network takes them.

    Such a pose is x and y from the patch's centre pixel, the angle, and the log scale.
    """
    xy = np.empty((2, len(slots)))
    poses = np.empty((len(slots), 4), np.float32)
    for index, slot in enumerate(slots):
        estimate = features.estimates[slot]
        xy[0, index] = estimate.x
        xy[1, index] = estimate.y
        poses[index, 0] = estimate.x - np.rint(estimate.x)
        poses[index, 1] = estimate.y - np.rint(estimate.y)
        poses[index, 2] = features.angles[slot]
        poses[index, 3] = features.log_scales[slot]
    return xy, poses


@kernel
def _set_variance(estimate: Record, variance_px2: float) -> None:
    estimate.sigma_px = math.sqrt(variance_px2)
    estimate.covariance[:] = 0
    estimate.covariance[0, 0] = variance_px2
    estimate.covariance[1, 1] = variance_px2


@kernel
def _apply_outputs(
    features: _Features, slots: Array, moves: Array, confidences: Array, now_us: int
) -> None:
    """Update the slots' estimates by the network's outputs.

    Args:
        features: The tracker's state.
        slots: (n,).
        moves: (n, 4). The changes of x, y, the angle and the log scale.
        confidences: (n, 2). The log odds that the track is right, and the log of its error.
        now_us: The end of the windows.
    """
    estimates, angles, log_scales, scores, pending = features
    for index, slot in enumerate(slots):
        estimate = estimates[slot]
        move = moves[index]
        probability = 1 / (1 + np.exp(-confidences[index, 0]))
        if pending[slot].above_noise:  # noise says nothing of whether a track is right
            scores[slot] += _SCORE_WEIGHT * (probability - scores[slot])
            estimate.doubt = doubt_at(scores[slot])
            sigma_px = np.exp(confidences[index, 1]) / _ERROR_PER_SIGMA
            _set_variance(estimate, sigma_px**2 + misfit_variance_px2(scores[slot]))
        if probability >= _INLIER_PROBABILITY:
            length_s = max(now_us - pending[slot].start_us, 1) / 1e6
            estimate.x += move[0]
            estimate.y += move[1]
            angles[slot] += move[2]
            log_scales[slot] += move[3]
            scale = math.exp(log_scales[slot])
            cos = scale * math.cos(angles[slot])
            sin = scale * math.sin(angles[slot])
            estimate.warp[0, 0] = cos
            estimate.warp[0, 1] = -sin
            estimate.warp[1, 0] = sin
            estimate.warp[1, 1] = cos
            estimate.vx_px_s = move[0] / length_s
            estimate.vy_px_s = move[1] / length_s


@kernel
def _place(features: _Features, slots: Array, estimates: Array) -> None:
    for index, slot in enumerate(slots):
        given = estimates[index]
        own_sigma_px = features.estimates[slot].sigma_px
        features.estimates[slot] = given
        features.scores[slot] = score_after_placing(features.scores[slot], given)
        estimate = features.estimates[slot]
        estimate.doubt = doubt_at(features.scores[slot])
        estimate.is_predicted = False
        # At rest nothing renews its sigma, which the same group would shrink at every stop.
        sigma_px = max(given.sigma_px, own_sigma_px) if given.doubt else given.sigma_px
        _set_variance(estimate, sigma_px**2)
        # The nearest scaled rotation.
        cos = (given.warp[0, 0] + given.warp[1, 1]) / 2
        sin = (given.warp[1, 0] - given.warp[0, 1]) / 2
        features.angles[slot] = math.atan2(sin, cos)
        features.log_scales[slot] = math.log(math.hypot(cos, sin))
        features.pending[slot].events = 0


class CompactTracker:
    """Its back end holds each slot's reference patch and recurrent state. The pose is held here."""

    capacity = MAX_TRACKS

    def __init__(self, weights: Weights, back_end: BackEnd) -> None:
        self.description = f"{weights.kind} in {back_end.description}"
        self._state, (self._runner,) = back_end.load(weights.network("step"), slots=self.capacity)
        self._features = _Features(
            estimates=np.zeros(self.capacity, ESTIMATE),
            angles=np.zeros(self.capacity),
            log_scales=np.zeros(self.capacity),
            scores=np.zeros(self.capacity),
            pending=np.zeros(self.capacity, PENDING),
        )
        self._last_moved_us = np.zeros(self.capacity, np.int64)
        self._run_network(np.zeros(1, np.int64), EventRing((1, 1)), 1)  # the first call is slow

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Cut each slot's reference patch from the frame."""
        assert frame is not None, "`AssistedTracker` takes the tracks that have none"
        image = reference_image(frame.grey())
        size = (REFERENCE_PX, REFERENCE_PX)
        references = np.array([cv2.getRectSubPix(image, size, centre) for centre in xy.tolist()])
        self._state.clear(slots)
        self._features.pending[slots] = 0
        self._state.write("reference", slots, references[:, None])
        self._last_moved_us[slots] = t_us
        self.place(slots, at_rest(xy), t_us)

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates, less their tilt."""
        _place(self._features, slots, estimates)

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Run the network on the slots that may have moved, and return all the slots' estimates."""
        estimates = self._features.estimates
        vx_px_s = estimates["vx_px_s"]
        vy_px_s = estimates["vy_px_s"]
        speeds_px_s = np.hypot(vx_px_s[slots], vy_px_s[slots])
        self._last_moved_us[slots[speeds_px_s > _RESTING_PX_S]] = now_us
        was_moving = now_us - self._last_moved_us[slots] < _REST_US
        vx_px_s[slots] = 0
        vy_px_s[slots] = 0
        active = accumulate_windows(self._features.pending, slots, windows, was_moving, now_us)
        if len(active):
            self._run_network(active, ring, now_us)
        return estimates.take(slots)

    def _run_network(self, slots: Array, ring: EventRing, now_us: int) -> None:
        (xs, ys), poses = _network_poses(self._features, slots)
        starts_us = self._features.pending["start_us"][slots]
        columns = plain_crop(xs, PATCH_PX)
        rows = plain_crop(ys, PATCH_PX)
        surface = time_surfaces(*ring.view, starts_us, now_us, columns, rows)
        outputs = self._runner.run({"surface": surface, "pose": poses}, slots)
        _apply_outputs(self._features, slots, outputs["move"], outputs["judgement"], now_us)
