"""`blinktrack`, `blinktrack-kf` and `deep-ev`, run as their authors evaluate them."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.runner import BackEnd
from gostop_ros.networks.layouts import PATCH_PX
from gostop_ros.networks.weights import Weights
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.time_surfaces import published_crop, time_surfaces
from gostop_ros.tracking.trackers import at_rest, frame_for_network
from gostop_ros.tracking.tracks import positions

_NOMINAL_SIGMA_PX = 1.0  # neither network says how far off it may be
_VARIANCE_POWER = np.log(0.1) / np.log(0.9)
_PROCESS_NOISE = np.array([[0.25, 0.5], [0.5, 1.0]])  # for each update, however long


def measurement_variance(visibility_logits: Array) -> Array:
    """BlinkTrack's rule. It reaches 1 px² only when the feature is nine parts in ten hidden."""
    hidden = 0.5 + 0.5 * np.tanh(
        (visibility_logits[:, 0] - visibility_logits[:, 1]).astype(float) / 2
    )
    return np.asarray(np.maximum(10 * hidden**_VARIANCE_POWER, 1e-8))


class KalmanFilters:
    """BlinkTrack's constant-velocity filter, by slot. Its two axes share one covariance."""

    def __init__(self, slots: int) -> None:
        self.means = np.zeros((slots, 2, 2))  # position and velocity, by x and y
        self._covariances = np.zeros((slots, 2, 2))

    def start(self, slots: Array, xy: Array) -> None:
        """Start at rest."""
        self.means[slots] = np.stack([xy, np.zeros_like(xy)], axis=1)
        self._covariances[slots] = 10 * np.eye(2)

    def update(self, slots: Array, xy: Array, variance: Array, elapsed_s: Array) -> Array:
        """Take measured positions, and return the filtered ones."""
        transition = np.eye(2) + elapsed_s[:, None, None] * [[0, 1], [0, 0]]
        mean = transition @ self.means[slots]
        covariance = (
            transition @ self._covariances[slots] @ transition.swapaxes(1, 2) + _PROCESS_NOISE
        )
        gain = covariance[:, :, :1] / (covariance[:, :1, :1] + variance[:, None, None])
        self.means[slots] = mean + gain * (xy[:, None] - mean[:, :1])
        self._covariances[slots] = covariance - gain * covariance[:, :1]
        return np.asarray(self.means[slots, 0])


class PublishedTracker:
    """Its back end holds each slot's encoded reference and recurrent state."""

    most_tracks = 256  # BlinkTrack's state is 1 MB a slot

    def __init__(self, weights: Weights, back_end: BackEnd, filtered: bool) -> None:
        self.description = f"{weights.kind}{'-kf' * filtered} in {back_end.description}"
        step = weights.network("step")
        if filtered and b"visibility_logits" not in step.onnx:
            raise GostopError(
                f"{weights.path} has no uncertainty_predictor: use tracker blinktrack"
            )
        networks = (weights.network("reference"), step)
        self._state, (self._encoder, self._stepper) = back_end.load(
            *networks, slots=self.most_tracks
        )
        self._patch_px = PATCH_PX[weights.kind]
        self._filters = KalmanFilters(self.most_tracks) if filtered else None
        self._xy, self._stepped_us = (
            np.zeros((self.most_tracks, 2)),
            np.zeros(self.most_tracks, int),
        )

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Encode each slot's reference, once."""
        grey = frame_for_network(grey)
        margin = self._patch_px  # what lies outside the image is zero
        padded = np.pad(grey, margin).astype(np.float32) / 255
        columns, rows = (crop + margin for crop in self._crops(xy, grey.shape[::-1]))
        self._state.clear(slots)
        self._encoder.run({"patch": padded[rows[:, None, :, None], columns[:, None, None]]}, slots)
        self.place(slots, at_rest(xy), t_us)

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates' positions."""
        self._xy[slots], self._stepped_us[slots] = positions(estimates), t_us
        if self._filters:
            self._filters.start(slots, self._xy[slots])

    def step(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Move the slots by their windows."""
        before = self._xy[slots]
        crops = self._crops(before, history.size)
        surface = time_surfaces(
            history.ring, history.head, windows["start_us"][slots], now_us, *crops
        )
        outputs = self._stepper.run({"surface": surface}, slots)
        xy, elapsed_s = (
            before + outputs["move"],
            np.maximum(now_us - self._stepped_us[slots], 1) / 1e6,
        )
        logits = outputs.get("visibility_logits")
        variance = np.zeros(len(slots)) if logits is None else measurement_variance(logits)
        if self._filters:
            xy = self._filters.update(slots, xy, variance, elapsed_s)
        self._xy[slots], self._stepped_us[slots] = xy, now_us
        estimates = at_rest(xy)
        estimates["vx_px_s"], estimates["vy_px_s"] = (xy - before).T / elapsed_s
        estimates["sigma_px"] = _NOMINAL_SIGMA_PX
        estimates["health"] = 1 / (1 + variance)
        return estimates

    def release(self, slots: Array) -> None:
        """Nothing is held that the next `seed` does not overwrite."""

    def _crops(self, xy: Array, size: tuple[int, ...]) -> list[Array]:
        return [
            published_crop(axis, self._patch_px, side)
            for axis, side in zip(xy.T, size, strict=True)
        ]
