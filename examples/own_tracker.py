"""A tracker of your own. Run it from this folder, with `--tracker own_tracker:GradientTracker`.

A patch that moves by v fires events in proportion to minus its gradient times v. So this looks for
the place at which some v best explains a window's events. It follows no rotation and no change of
scale, and it needs a frame to start in.
"""

import cv2
import numpy as np

from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.trackers import ESTIMATE, at_rest
from gostop_ros.tracking.windows import PATCH_PX

RADIUS_PX = 10  # of a template. The rest of the patch is the reach of the search.
SIDE_PX = 2 * RADIUS_PX + 1
LEAST_EVENTS = 25  # a window with fewer has not moved
LEAST_FIT = 0.3  # the share of the events' energy that a match must explain
SIGMA_PX = 0.8


class GradientTracker:
    """Matches each window's events with the gradients of the frame in which its track started."""

    def __init__(self):
        self.gradients = np.zeros((MAX_TRACKS, 2, SIDE_PX, SIDE_PX), np.float32)
        self.poses = np.zeros(MAX_TRACKS, ESTIMATE)

    def seed(self, slots, xy, frame, t_us):
        """Start the slots at (n, 2) points. Slots are reused, so all of their state is set."""
        self.poses[slots] = at_rest(xy)
        self.gradients[slots] = 0  # with no frame, nothing will match
        if frame is None:
            return
        image = cv2.GaussianBlur(np.log(frame.grey() + np.float32(16)), (0, 0), 1)
        for axis, gradient in enumerate(reversed(np.gradient(image))):
            for slot, point in zip(slots, xy.tolist(), strict=True):
                self.gradients[slot, axis] = cv2.getRectSubPix(gradient, (SIDE_PX, SIDE_PX), point)

    def step(self, slots, windows, ring, now_us):
        """Return an `ESTIMATE` for each slot, at the end of its window."""
        for slot in slots:
            window = windows[slot]
            pose = self.poses[slot]
            pose["vx_px_s"] = 0
            pose["vy_px_s"] = 0
            if window["supported"] < LEAST_EVENTS:
                continue
            counts = window["signed_counts"][:PATCH_PX, :PATCH_PX]
            x, y, fit = best_match(cv2.GaussianBlur(counts, (0, 0), 1), self.gradients[slot])
            pose["doubt"] = fit < LEAST_FIT  # the engine makes a doubted track coast
            pose["sigma_px"] = SIGMA_PX
            pose["covariance"] = SIGMA_PX**2 * np.eye(2)
            if fit >= LEAST_FIT:
                length_s = (now_us - window["start_us"]) / 1e6
                pose["vx_px_s"] = (window["left"] + x - pose["x"]) / length_s
                pose["vy_px_s"] = (window["top"] + y - pose["y"]) / length_s
                pose["x"] = window["left"] + x
                pose["y"] = window["top"] + y
        return self.poses[slots]

    def place(self, slots, estimates, t_us):
        """Go on from where the engine says that the features are."""
        for field in ("x", "y"):
            self.poses[field][slots] = estimates[field]


def best_match(counts, gradients):
    """Return a template's x and y in a patch, and the share of the events that it explains."""
    products = np.stack([cv2.matchTemplate(counts, each, cv2.TM_CCORR) for each in gradients])
    structure = np.einsum("ayx,byx->ab", gradients, gradients) + 1e-6 * np.eye(2)
    explained = np.einsum("ayx,ab,byx->yx", products, np.linalg.inv(structure), products)
    energy = cv2.matchTemplate(counts**2, np.ones_like(gradients[0]), cv2.TM_CCORR)
    fits = explained / (np.abs(energy) + 1e-3)
    weights = np.exp(30 * (fits - fits.max()))  # a soft maximum, for a sub-pixel position
    y, x = (np.average(index, weights=weights) for index in np.indices(fits.shape))
    return x + RADIUS_PX, y + RADIUS_PX, fits.max()
