"""`blinktrack`, `blinktrack-kf` and `deep-ev`, run as their authors evaluate them."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.inference.runner import BackEnd
from gostop_ros.networks.layouts import PATCH_PX
from gostop_ros.networks.weights import Weights
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.time_surfaces import published_crop, time_surfaces
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.tracks import positions

_NOMINAL_SIGMA_PX = 1.0  # neither network estimates its error
_NOMINAL_DOUBT = 0.05  # nor can either tell that it is lost: see `assisted`
_VARIANCE_POWER = np.log(0.1) / np.log(0.9)
_PROCESS_NOISE = np.array([[0.25, 0.5], [0.5, 1.0]])  # for each update, however long


def measurement_variance(visibility_logits: Array) -> Array:
    """Return BlinkTrack's (n,) measurement variances, from (n, 2) logits of hidden and visible.

    The variance reaches 1 px² only when the probability of being hidden is 0.9.
    """
    log_odds = (visibility_logits[:, 0] - visibility_logits[:, 1]).astype(float)
    hidden = 0.5 + 0.5 * np.tanh(log_odds / 2)  # the logistic function, without overflow
    return np.asarray(np.maximum(10 * hidden**_VARIANCE_POWER, 1e-8))


class KalmanFilters:
    """BlinkTrack's constant-velocity Kalman filter, by slot. Its two axes share one covariance."""

    def __init__(self, slots: int) -> None:
        self.means = np.zeros((slots, 2, 2))  # rows are position and velocity; columns are x and y
        self._covariances = np.zeros((slots, 2, 2))

    def start(self, slots: Array, xy: Array) -> None:
        """Start the slots at rest, at (n, 2) positions."""
        self.means[slots] = np.stack([xy, np.zeros_like(xy)], axis=1)
        self._covariances[slots] = 10 * np.eye(2)

    def update(self, slots: Array, xy: Array, variance: Array, elapsed_s: Array) -> Array:
        """Return the filtered (n, 2) positions, for measured ones with (n,) variances."""
        transition = np.eye(2) + elapsed_s[:, None, None] * [[0, 1], [0, 0]]
        mean = transition @ self.means[slots]
        covariance = (
            transition @ self._covariances[slots] @ transition.swapaxes(1, 2) + _PROCESS_NOISE
        )
        innovation = xy[:, None] - mean[:, :1]
        gain = covariance[:, :, :1] / (covariance[:, :1, :1] + variance[:, None, None])
        self.means[slots] = mean + gain * innovation
        self._covariances[slots] = covariance - gain * covariance[:, :1]
        return np.asarray(self.means[slots, 0])


class PublishedTracker:
    """Its back end holds each slot's encoded reference patch and recurrent state."""

    capacity = 256  # BlinkTrack's state is 1 MB a slot

    def __init__(self, weights: Weights, back_end: BackEnd, filtered: bool) -> None:
        name = f"{weights.kind}-kf" if filtered else weights.kind
        self.description = f"{name} in {back_end.description}"
        step_network = weights.network("step")
        if filtered and b"visibility_logits" not in step_network.onnx:
            raise GostopError(
                f"{weights.path} has no uncertainty_predictor: use tracker blinktrack"
            )
        self._state, (self._encoder, self._runner) = back_end.load(
            weights.network("reference"), step_network, slots=self.capacity
        )
        self._patch_px = PATCH_PX[weights.kind]
        self._filters = KalmanFilters(self.capacity) if filtered else None
        self._xy = np.zeros((self.capacity, 2))
        self._last_step_us = np.zeros(self.capacity, int)

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Encode each slot's reference patch, once."""
        assert frame is not None, "`AssistedTracker` takes the tracks that have none"
        grey = frame.grey()
        height, width = grey.shape
        columns, rows = self._crops(xy, (width, height))
        margin = self._patch_px  # what lies outside the image is zero
        padded = np.pad(grey, margin).astype(np.float32) / 255
        patches = padded[rows[:, None, :, None] + margin, columns[:, None, None] + margin]
        self._state.clear(slots)
        self._encoder.run({"patch": patches}, slots)
        if self._filters:
            self._filters.start(slots, xy)
        self.place(slots, at_rest(xy), t_us)

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates' positions. A filter keeps its velocity after a nudge."""
        self._xy[slots] = positions(estimates)
        self._last_step_us[slots] = t_us
        if self._filters:
            self._filters.means[slots, 0] = self._xy[slots]
            rejected = slots[estimates["is_predicted"]]
            self._filters.start(rejected, self._xy[rejected])

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Run the network on the slots' windows, and return their estimates."""
        old_xy = self._xy[slots]
        columns, rows = self._crops(old_xy, ring.size)
        surface = time_surfaces(*ring.view, windows["start_us"][slots], now_us, columns, rows)
        outputs = self._runner.run({"surface": surface}, slots)
        xy = old_xy + outputs["move"]
        elapsed_s = np.maximum(now_us - self._last_step_us[slots], 1) / 1e6
        logits = outputs.get("visibility_logits")
        variance = np.zeros(len(slots)) if logits is None else measurement_variance(logits)
        if self._filters:
            xy = self._filters.update(slots, xy, variance, elapsed_s)
        self._xy[slots] = xy
        self._last_step_us[slots] = now_us
        estimates = at_rest(xy)
        estimates["vx_px_s"], estimates["vy_px_s"] = (xy - old_xy).T / elapsed_s
        estimates["sigma_px"] = _NOMINAL_SIGMA_PX
        estimates["covariance"] = _NOMINAL_SIGMA_PX**2 * np.eye(2)
        estimates["doubt"] = _NOMINAL_DOUBT
        estimates["visibility"] = 1 / (1 + variance)  # a half where BlinkTrack's filter gives way
        return estimates

    def _crops(self, xy: Array, size: tuple[int, int]) -> tuple[Array, Array]:
        """Return the columns and the rows of the patches around (n, 2) points."""
        width, height = size
        columns = published_crop(xy[:, 0], self._patch_px, width)
        rows = published_crop(xy[:, 1], self._patch_px, height)
        return columns, rows
