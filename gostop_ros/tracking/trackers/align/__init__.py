"""`align`: fit a patch's events to the change that a moving template would cause.

A pixel's signed event count is its change in log brightness over the contrast threshold, the
model of EKLT (Gehrig et al.). Here the change is the finite difference between the template at
the window's two ends, which holds over moves of several pixels. Both poses and the threshold
are solved for together.
"""

import cv2
import numpy as np

from gostop_ros.settings import MAX_TRACKS
from gostop_ros.streams.data import Array
from gostop_ros.tracking.history import EventHistory
from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.trackers.align.feature import FEATURE, GAIN, TEMPLATE_CENTRE, TEMPLATE_PX
from gostop_ros.tracking.trackers.align.step import step_features

_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 16)  # the offset is the dark current's
_BLUR_PX = 0.9
_FIRST_CONTRAST = 0.3
_FIRST_SIGMAS = (0.1, 0.1, 0.003, 0.003, 0.3, 200, 200, 1, 0.5)  # in the order of the state
_CORE = slice(TEMPLATE_CENTRE - 12, TEMPLATE_CENTRE + 13)


class AlignTracker:
    """The built-in tracker. Its templates are cut once, so that tracks do not drift."""

    description, most_tracks = "align in Numba on the CPU", MAX_TRACKS

    def __init__(self) -> None:
        self._features = np.zeros(MAX_TRACKS, FEATURE)

    def seed(self, slots: Array, xy: Array, grey: Array, t_us: int) -> None:
        """Cut each slot's template from the frame."""
        log_image = cv2.GaussianBlur(cv2.LUT(grey, _LOG_LEVELS), (0, 0), _BLUR_PX)
        size = (TEMPLATE_PX, TEMPLATE_PX)
        patches = np.array([cv2.getRectSubPix(log_image, size, centre) for centre in xy.tolist()])
        by_y, by_x = np.gradient(patches, axis=(1, 2))
        slopes = np.hypot(by_x[:, _CORE, _CORE], by_y[:, _CORE, _CORE]) + 1e-6
        frame_origin = TEMPLATE_CENTRE - xy
        frame_box = np.hstack([frame_origin, frame_origin + grey.shape[::-1] - 1])

        features = np.zeros(len(slots), FEATURE)
        features["t_us"] = features["read_us"] = t_us
        features["mean"][:, :2], features["mean"][:, GAIN] = xy, -np.log(_FIRST_CONTRAST)
        features["covariance"] = np.diag(np.square(_FIRST_SIGMAS))
        features["event_rate_hz"] = features["health"] = 1
        features["edge_slope"] = (slopes**3).sum(axis=(1, 2)) / (slopes**2).sum(axis=(1, 2))
        features["seen"] = np.clip(frame_box, 0, TEMPLATE_PX - 1.001)
        features["template"] = np.stack([patches, by_x, by_y], axis=1).reshape(len(slots), 3, -1)
        self._features[slots] = features

    def step(self, slots: Array, windows: Array, history: EventHistory, now_us: int) -> Array:
        """Move the slots by their windows."""
        estimates = np.empty(len(slots), ESTIMATE)
        step_features(self._features, slots, windows, now_us, *history.size, estimates)
        return estimates

    def release(self, slots: Array) -> None:
        """Nothing is held that the next `seed` does not overwrite."""
