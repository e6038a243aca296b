"""Find a goal's points in a frame: after a restart, or when they come back into view."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.servoing.goal import Goal
from gostop_ros.streams.data import Array, Frame

_TEMPLATE_RADIUS_PX = 10
_SEARCH_RADIUS_PX = 12  # room for the parallax that one warp leaves
_LEAST_CORRELATION = 0.9
_LEAST_LEAD = 0.05  # of the best correlation over that of any other peak
_PEAK_RADIUS_PX = 3
_SURROUNDINGS_PX = 24
_CLEAR_RATIO = 0.75  # of a keypoint's best match to its second best
_LEAST_KEYPOINTS = 6
_LEAST_ANCHORS = 3
_PAIRS_FOR_PERSPECTIVE = 10
_WARP_TOLERANCE_PX = 5.0
_REFINED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)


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
    """Match a point's template in the frame, which is first warped back to the goal's view."""
    radius_px = _TEMPLATE_RADIUS_PX + _SEARCH_RADIUS_PX
    to_image = warp @ np.array(
        [[1, 0, point[0] - radius_px], [0, 1, point[1] - radius_px], [0, 0, 1]]
    )
    if not _lies_within(_warped(to_image, (radius_px, radius_px)), image):
        return None
    template = cv2.getRectSubPix(
        taught, (2 * _TEMPLATE_RADIUS_PX + 1,) * 2, point.tolist(), patchType=cv2.CV_32F
    )
    around = cv2.warpPerspective(
        image,
        to_image,
        (2 * radius_px + 1,) * 2,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    ).astype(np.float32)
    scores = cv2.matchTemplate(around, template, cv2.TM_CCOEFF_NORMED)
    _, best, _, peak = cv2.minMaxLoc(scores)
    if cv2.circle(scores, peak, _PEAK_RADIUS_PX, (-1,), -1).max() > best - _LEAST_LEAD:
        return None
    shift: Array = np.array([(1, 0, peak[0]), (0, 1, peak[1])], np.float32)
    try:
        best, shift = cv2.findTransformECC(
            template, around, shift, cv2.MOTION_TRANSLATION, _REFINED
        )
    except cv2.error:  # how it says that it did not converge
        return None
    xy = _warped(to_image, shift[:, 2] + _TEMPLATE_RADIUS_PX)
    sure = best >= _LEAST_CORRELATION and math.dist(shift[:, 2], peak) < 1.5
    return xy if sure and _lies_within(xy, image) else None


def _warped(warp: Array, xy: Array | tuple[int, int]) -> Array:
    return cv2.perspectiveTransform(np.array([[xy]], float), warp)[0, 0]  # type: ignore[no-any-return]


def _lies_within(xy: Array, image: Array) -> bool:
    """Whether a whole template fits there."""
    last = np.array(image.shape[::-1]) - 1
    return bool((np.minimum(xy, last - xy) > _TEMPLATE_RADIUS_PX + 2).all())
