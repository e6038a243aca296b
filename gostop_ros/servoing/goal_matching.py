"""Find a goal's points in a frame: after a restart, or when they come back into view."""

from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.trackers import at_rest

_BORDER_PX = 11
_REACH_PX = 12  # room for the parallax that one warp leaves
_LEAST_LIKENESS, _LARGEST_SIGMA_PX = 0.9, 0.3
_LEAST_LEAD = 0.05  # of the best correlation over that of any other peak
_SURROUNDINGS_PX = 24
_CLEAR_RATIO = 0.75  # of a keypoint's best match to its second best
_LEAST_KEYPOINTS = 6
_LEAST_ANCHORS = 3
_PAIRS_FOR_PERSPECTIVE = 10
_WARP_TOLERANCE_PX = 5.0


@dataclass(frozen=True)
class Search:
    """Reads nothing that changes, so it may run in another thread.

    `missing` and `tracked` are places in the goal; the latter are at `tracked_xy` in the frame.
    """

    goal: Goal
    frame: Frame
    missing: Array
    tracked: Array
    tracked_xy: Array

    def run(self) -> tuple[Array, Array]:
        """The places of the points that were found beyond doubt, and where they are."""
        taught, image = self.goal.image, self.frame.image
        assert taught is not None
        if len(self.tracked) >= _LEAST_ANCHORS:
            warp = _warp_between(self.goal.xy[self.tracked], self.tracked_xy, _LEAST_ANCHORS)
        else:
            warp = _warp_between(*_matched_keypoints(taught, self.goal.xy, image), _LEAST_KEYPOINTS)
        taught, image = matching.log_image(taught), matching.log_image(image)
        found = {
            place: xy
            for place in self.missing.tolist()
            if warp is not None
            and (xy := _locate(taught, self.goal.xy[place], image, warp)) is not None
        }
        return np.array(list(found), np.int64), np.reshape(list(found.values()), (-1, 2))


def _matched_keypoints(taught: Array, points: Array, image: Array) -> tuple[Array, Array]:
    """Only the points' surroundings are matched: the rest of the scene may have moved."""
    near = np.zeros(taught.shape, np.uint8)
    for centre in np.rint(points).astype(int).tolist():
        cv2.circle(near, centre, _SURROUNDINGS_PX, (255,), -1)
    sift = cv2.SIFT.create(contrastThreshold=0.02)
    (then, described_then), (now, described_now) = (
        sift.detectAndCompute(taught, near),
        sift.detectAndCompute(image, np.full(image.shape, 255, np.uint8)),
    )
    rivals = (
        cv2.BFMatcher().knnMatch(described_then, described_now, k=2)
        if len(then) and len(now) > 1
        else ()
    )
    pairs = {  # a set, because one place may give keypoints of several orientations
        (*then[best.queryIdx].pt, *now[best.trainIdx].pt)
        for best, second in rivals
        if best.distance < _CLEAR_RATIO * second.distance
    }
    both = np.reshape(sorted(pairs), (-1, 4))
    return both[:, :2].copy(), both[:, 2:].copy()


def _warp_between(then_xy: Array, now_xy: Array, least_pairs: int) -> Array | None:
    """The 3 x 3 warp that most pairs agree on."""
    if len(then_xy) < least_pairs:
        return None
    if len(then_xy) >= _PAIRS_FOR_PERSPECTIVE:
        warp, agree = cv2.findHomography(then_xy, now_xy, cv2.RANSAC, _WARP_TOLERANCE_PX)
        if warp is not None and agree.sum() >= _PAIRS_FOR_PERSPECTIVE:
            return np.asarray(warp)
    warp, agree = cv2.estimateAffinePartial2D(
        then_xy, now_xy, ransacReprojThreshold=_WARP_TOLERANCE_PX
    )
    return None if warp is None or agree.sum() < least_pairs else np.vstack([warp, (0, 0, 1)])


def _locate(taught: Array, point: Array, image: Array, warp: Array) -> Array | None:
    """Match a point's template near where the warp puts it. The images are `log_image`s."""
    nearby = point + np.array([[(0, 0), (1, 0), (0, 1)]])
    expected, *others = cv2.perspectiveTransform(nearby, warp)[0]
    estimate = at_rest(expected[None])[0]
    estimate["warp"] = np.transpose(others - expected)
    if not (_lies_within(expected, image) and 0.1 < np.linalg.det(estimate["warp"]) < 10):
        return None
    reference = cv2.getRectSubPix(taught, (matching.REFERENCE_PX,) * 2, point.tolist())
    patch = matching.warped(reference, estimate["warp"])
    (estimate["x"], estimate["y"]), best, other = matching.search(image, patch, expected, _REACH_PX)
    if best - other < _LEAST_LEAD or matching.refine(image, patch, estimate) < _LEAST_LIKENESS:
        return None
    xy = np.array([estimate["x"], estimate["y"]])
    return xy if estimate["sigma_px"] <= _LARGEST_SIGMA_PX and _lies_within(xy, image) else None


def _lies_within(xy: Array, image: Array) -> bool:
    return bool((np.minimum(xy, np.array(image.shape[::-1]) - 1 - xy) > _BORDER_PX).all())


def warm_up() -> None:
    """Compile now: in another thread it would still stall this one."""
    noise = matching.log_image(
        np.random.default_rng(0).integers(200, size=(64, 64), dtype=np.uint8)
    )
    _locate(noise, np.array([32.0, 32.0]), noise, np.eye(3))
