"""`align`: fit a patch's events to the change that a moving template would cause.

A pixel's signed event count is its change in log brightness over the contrast threshold, the
model of EKLT (Gehrig et al.). Here the change is the finite difference between the template at
the window's two ends, which holds over moves of several pixels. Both poses, the tilt and the
thresholds are solved for together.
"""

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.trackers.align import templates
from gostop_ros.tracking.trackers.align.feature import FEATURE, GAIN
from gostop_ros.tracking.trackers.align.fit import FIT
from gostop_ros.tracking.trackers.align.step import place_features, step_features

# In the order of the state.
_FIRST_SIGMAS = (0.1, 0.1, 0.003, 0.003, 0.3, 0.1, 0.003, 0.003, 200, 200, 1, 0.5)


class AlignTracker:
    """The built-in tracker. A template from a frame is cut once, so that tracks do not drift."""

    description, most_tracks = "align in Numba on the CPU", MAX_TRACKS

    def __init__(self) -> None:
        self._features, self._fits = np.zeros(MAX_TRACKS, FEATURE), np.zeros(1, FIT)

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Cut each slot's template from the frame, or wait for events to build it."""
        features = self._features
        features.view(np.uint8).reshape(MAX_TRACKS, -1)[slots] = 0
        features["t_us"][slots] = features["read_us"][slots] = t_us
        features["mean"][slots, :2] = xy
        features["mean"][slots, GAIN] = -np.log(templates.FIRST_CONTRAST)
        features["covariance"][slots] = np.diag(np.square(_FIRST_SIGMAS))
        for field in ("event_rate_hz", "health", "visibility", "following", "held_since_seen"):
            features[field][slots] = 1
        features["from_events"][slots] = features["blind"][slots] = grey is None
        if grey is not None:
            templates.cut_from_frame(features, slots, xy, grey)

    def step(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Move the slots by their windows."""
        features, estimates = self._features, np.empty(len(slots), ESTIMATE)
        if step_features(
            features, slots, windows, history.ring, history.head,
            now_us, *history.size, self._fits, estimates,
        ):  # fmt: skip
            for slot in slots[features["stale_template"][slots]].tolist():
                templates.refresh(features[slot])
        return estimates

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates."""
        place_features(self._features, slots, estimates, t_us)

    def release(self, slots: Array) -> None:
        """Nothing is held that the next `seed` does not overwrite."""
