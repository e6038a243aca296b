"""`align`: fit a patch's events to the change that a moving template would cause.

A pixel's signed event count is its change in log intensity over the contrast threshold, the
model of EKLT (Gehrig et al.). Here the change is the finite difference between the template at
the window's two ends, which holds over moves of several pixels. Both poses, the tilt and the
thresholds are solved for together.

`step` is the place to start reading. `feature` defines the state, `motion` is the Kalman filter,
`fit` and `samples` are the measurement model, and `templates` and `learning` make templates.
`estimates` says how far a result can be trusted, and `placing` takes corrections from outside.
"""

import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.trackers import ESTIMATE
from gostop_ros.tracking.trackers.align import templates
from gostop_ros.tracking.trackers.align.estimates import write_estimates
from gostop_ros.tracking.trackers.align.feature import FEATURE, GAIN
from gostop_ros.tracking.trackers.align.fit import FIT
from gostop_ros.tracking.trackers.align.placing import place_features
from gostop_ros.tracking.trackers.align.step import step_features

_INITIAL_SIGMAS = (
    *(0.1, 0.1, 0.003, 0.003),  # pose
    *(0.3, 0.1),  # log gain and ON excess
    *(0.003, 0.003),  # tilt
    *(200, 200, 1, 0.5),  # velocity
)


class AlignTracker:
    """The built-in tracker. A template from a frame is cut once, so that tracks do not drift."""

    description = "align in Numba on the CPU"
    capacity = MAX_TRACKS

    def __init__(self) -> None:
        self._features = np.zeros(MAX_TRACKS, FEATURE)
        self._fits = np.zeros(1, FIT)

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Cut each slot's template from the frame, or wait for events to build it."""
        features = self._features
        features.view(np.uint8).reshape(MAX_TRACKS, -1)[slots] = 0  # quicker than field by field
        features["t_us"][slots] = t_us
        features["last_step_us"][slots] = t_us
        features["mean"][slots, :2] = xy
        features["mean"][slots, GAIN] = -np.log(templates.INITIAL_CONTRAST)
        features["covariance"][slots] = np.diag(np.square(_INITIAL_SIGMAS))
        for field in ("event_rate_hz", "fit_score", "visibility"):
            features[field][slots] = 1
        features["is_inlier"][slots] = True
        features["pending_since_visible"][slots] = True
        if frame is None:
            features["seed_xy"][slots] = xy
            for field in ("template_from_events", "no_template", "is_unproven"):
                features[field][slots] = True
        else:
            templates.cut_from_frame(features, slots, xy, frame.grey())

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Fit the slots' windows, and return their estimates."""
        features = self._features
        any_stale = step_features(
            features, self._fits, slots, windows, ring.view, ring.size, now_us
        )
        if any_stale:
            for slot in slots[features["stale_template"][slots]].tolist():
                templates.refresh(features[slot])
        estimates = np.zeros(len(slots), ESTIMATE)
        write_estimates(features, slots, estimates)
        return estimates

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Go on from the estimates."""
        place_features(self._features, slots, estimates, t_us)
