"""`patchnet`: a small network that follows a point's own surface, with a frame or without.

At each stop the window's events are drawn in a patch that is turned along the predicted motion,
with that motion taken out. Beside them the network sees the seed's frame and two memories of the
feature's own events, all warped to the predicted pose. It corrects the prediction, and says how
sure it is, whether the point is covered, and whether the track has gone wrong.

The network has no state of its own, so it trains on shuffled windows.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.inference.runner import BackEnd, Runner
from gostop_ros.networks.patchnet_layout import CHANNELS, CUES, GRID, KIND, OUTPUTS, PARTS, WRONG_PX
from gostop_ros.networks.weights import Weights
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import EventRing, RingView
from gostop_ros.tracking.trackers import ESTIMATE, SEED_SIGMA_PX, at_rest
from gostop_ros.tracking.trackers.patchnet.feature import FEATURE, PREDICTION, TEMPLATE_PX
from gostop_ros.tracking.trackers.patchnet.hints import write_hints
from gostop_ros.tracking.trackers.patchnet.inputs import describe_frame, describe_window, predict
from gostop_ros.tracking.trackers.patchnet.pictures import hide_border, picture_of
from gostop_ros.tracking.trackers.patchnet.update import correct, read_outputs
from gostop_ros.tracking.trackers.stillness import PENDING, accumulate_window
from gostop_ros.tracking.validation.judge import Judge

_BATCH = 64
_SURE_LOG_ODDS = 6.0
_PAUSE_US = 150_000  # through a shorter rest the network sees every window, and misses no start


class Batch(NamedTuple):
    """The tracker's state by slot, and the windows that are with the network by row."""

    features: Array  # (slots,) FEATURE
    pending: Array  # (slots,) PENDING
    slots: Array  # (_BATCH,)
    predictions: Array  # (_BATCH,) PREDICTION
    patches: Array  # (_BATCH, CHANNELS, GRID, GRID)
    cues: Array  # (_BATCH, CUES)


@kernel
def _prepare(
    batch: Batch, slots: Array, windows: Array, ring: RingView, size: tuple[int, int], now_us: int
) -> int:
    """Give a row to each slot whose events are more than noise, and return the number of rows."""
    count = 0
    for slot in slots:
        feature = batch.features[slot]
        pending = batch.pending[slot]
        was_moving = now_us - feature.moved_us < _PAUSE_US
        if accumulate_window(pending, windows[slot], was_moving, now_us):
            prediction = batch.predictions[count]
            predict(feature, ring, pending.start_us, now_us, prediction)
            describe_window(
                feature, prediction, size, batch.patches[count].ravel(), batch.cues[count]
            )
            batch.slots[count] = slot
            count += 1
        else:
            feature.estimate.vx_px_s = 0
            feature.estimate.vy_px_s = 0
            feature.spin_rad_s = 0
    return count


@kernel
def _finish(batch: Batch, outputs: Array, slots: Array, now_us: int, estimates: Array) -> None:
    """Correct the features that have a row, and copy all the slots' estimates."""
    for row, output in enumerate(outputs):
        feature = batch.features[batch.slots[row]]
        correct(feature, batch.predictions[row], output, now_us)
        correction_px = math.hypot(feature.last_offset_px[0], feature.last_offset_px[1])
        write_hints(batch.patches[row].ravel(), correction_px, feature.estimate.hints)
    for index, slot in enumerate(slots):
        estimates[index] = batch.features[slot].estimate


@kernel
def _prepare_frame(
    batch: Batch, slots: Array, poses: Array, picture: Array, exposure_us: int
) -> None:
    for row, slot in enumerate(slots):
        batch.slots[row] = slot
        feature = batch.features[slot]
        patch = batch.patches[row].ravel()
        prediction = batch.predictions[row]
        describe_frame(
            feature, poses[row], picture, exposure_us, prediction, patch, batch.cues[row]
        )


@kernel
def _finish_frame(batch: Batch, outputs: Array, estimates: Array) -> None:
    for row, output in enumerate(outputs):
        feature = batch.features[batch.slots[row]]
        read_outputs(feature, batch.predictions[row], output, estimates[row])


@kernel
def _place(batch: Batch, slots: Array, estimates: Array, t_us: int) -> None:
    for index, slot in enumerate(slots):
        feature = batch.features[slot]
        estimate = estimates[index]
        if estimate.is_predicted:
            feature.event_rate_hz = 0
        doubt = feature.estimate.doubt
        jump_px = math.hypot(estimate.x - feature.estimate.x, estimate.y - feature.estimate.y)
        if jump_px > WRONG_PX and estimate.is_from_frame:
            doubt = min(max(estimate.doubt, 1e-3), 1 - 1e-3)
            feature.wrong_log_odds = math.log(doubt / (1 - doubt))
        feature.estimate = estimate
        feature.estimate.doubt = doubt
        feature.estimate.is_predicted = False
        feature.estimate.is_from_frame = False
        feature.t_us = t_us
        feature.last_sigma_px = estimate.sigma_px
        feature.last_error_px = estimate.sigma_px
        feature.last_offset_px[:] = 0
        feature.was_placed = True
        if math.hypot(estimate.vx_px_s, estimate.vy_px_s) > 0:
            feature.moved_us = t_us
        batch.pending[slot].events = 0


class PatchTracker(ABC):
    """All of `patchnet` but the network, which training supplies in its own way."""

    capacity = MAX_TRACKS
    description = KIND

    def __init__(self) -> None:
        self._batch = Batch(
            np.zeros(self.capacity, FEATURE),
            np.zeros(self.capacity, PENDING),
            np.zeros(_BATCH, np.int64),
            np.zeros(_BATCH, PREDICTION),
            np.zeros((_BATCH, CHANNELS, GRID, GRID), np.float32),
            np.zeros((_BATCH, CUES), np.float32),
        )
        self._no_outputs = np.zeros((0, OUTPUTS), np.float32)

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Cut each slot's template from the frame, if there is one, and empty its memories."""
        features = self._batch.features
        features.view(np.uint8).reshape(self.capacity, -1)[slots] = 0
        self._batch.pending[slots] = 0
        features["estimate"][slots] = at_rest(xy)
        features["t_us"][slots] = t_us
        features["heading"][slots] = (1, 0)
        features["memory_axes"][slots] = np.eye(2)
        features["last_sigma_px"][slots] = SEED_SIGMA_PX
        features["last_error_px"][slots] = SEED_SIGMA_PX
        features["visible_log_odds"][slots] = _SURE_LOG_ODDS
        features["wrong_log_odds"][slots] = -_SURE_LOG_ODDS
        features["moved_us"][slots] = t_us - _PAUSE_US
        if frame is None:
            return
        features["has_frame"][slots] = True
        features["has_colour"][slots] = frame.image.ndim == 3
        features["exposure_end_us"][slots] = t_us + frame.exposure_us // 2
        picture = picture_of(frame)
        for slot, corner in zip(slots.tolist(), xy - (TEMPLATE_PX - 1) / 2, strict=True):
            template = features["template"][slot]
            shift = np.column_stack([np.eye(2), -corner])
            cv2.warpAffine(
                picture, shift, template.shape[:2], template, borderMode=cv2.BORDER_REPLICATE
            )
            hide_border(template)

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Run the network on the slots that may have moved, and return all the slots' estimates."""
        estimates = np.empty(len(slots), ESTIMATE)
        for first in range(0, len(slots), _BATCH):
            some = slots[first : first + _BATCH]
            count = _prepare(self._batch, some, windows, ring.view, ring.size, now_us)
            outputs = self._run_network("step", count, now_us) if count else self._no_outputs
            _finish(self._batch, outputs, some, now_us, estimates[first:])
        return estimates

    def read_frame(self, slots: Array, poses: Array, frame: Frame) -> Array:
        """Return where the network finds the slots' features in a frame, near their `poses`."""
        picture = picture_of(frame)
        estimates = poses.copy()
        for first in range(0, len(slots), _BATCH):
            some = slots[first : first + _BATCH]
            _prepare_frame(self._batch, some, poses[first:], picture, frame.exposure_us)
            outputs = self._run_network("frame", len(some), frame.t_us)
            _finish_frame(self._batch, outputs, estimates[first:])
        return estimates

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates. The memories stay, since they belong to the point."""
        _place(self._batch, slots, estimates, t_us)

    @abstractmethod
    def _run_network(self, part: str, count: int, now_us: int) -> Array:
        """Return the (count, OUTPUTS) outputs of one of `PARTS` for the batch's first rows."""

    def _infer(self, runner: Runner, count: int) -> Array:
        batch = self._batch
        feeds = {"patch": batch.patches[:count], "cues": batch.cues[:count]}
        return runner.run(feeds, batch.slots[:count])["outputs"]


class PatchNetTracker(PatchTracker):
    """`patchnet` with its weights, on a back end."""

    def __init__(self, weights: Weights, back_end: BackEnd, judge: Judge) -> None:
        super().__init__()
        self.judge = judge
        self.description = f"{KIND} in {back_end.description}"
        _, runners = back_end.load(*map(weights.network, PARTS), slots=0)
        self._runners = dict(zip(PARTS, runners, strict=True))
        for runner in runners:
            self._infer(runner, 1)  # the first call is slow

    def _run_network(self, part: str, count: int, now_us: int) -> Array:
        return self._infer(self._runners[part], count)
