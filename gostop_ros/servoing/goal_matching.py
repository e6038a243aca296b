"""Find a goal's points in a frame: after a restart, or when they come back into view.

A homography from the goal's image to the frame predicts where each point is. The point's template
is then matched near that prediction, by normalised cross-correlation (NCC) and Lucas-Kanade.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.servoing.goal import Goal
from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.trackers import at_rest

# The homography.
_KEYPOINT_RADIUS_PX = 24  # around each of the goal's points
_RATIO_TEST = 0.75  # Lowe's: the distance of a keypoint's best match over that of its second best
_MIN_KEYPOINT_PAIRS = 6
_MIN_TRACK_PAIRS = 3
_MIN_PERSPECTIVE_PAIRS = 10  # with fewer, only a similarity is fitted
_RANSAC_THRESHOLD_PX = 5.0

# The templates.
_BORDER_PX = 11
_SEARCH_RADIUS_PX = 12  # allows for the parallax that one homography leaves
_MAX_AREA_RATIO = 10
_MIN_NCC = 0.9
_MIN_NCC_MARGIN = 0.05  # of the best peak over any other
_MAX_SIGMA_PX = 0.3


@dataclass(frozen=True)
class GoalSearch:
    """One search of one frame. It reads nothing that changes, so it may run in another thread.

    Attributes:
        goal: A goal that has an image.
        frame: The frame to search.
        missing: The indices of the goal's points to look for.
        tracked: The indices of the goal's points that have tracks.
        tracked_xy: (len(tracked), 2) where those are in the frame.
    """

    goal: Goal
    frame: Frame
    missing: Array
    tracked: Array
    tracked_xy: Array

    def run(self) -> tuple[Array, Array]:
        """Return the indices, (M,), and pixels, (M, 2), of the points with an unambiguous match."""
        assert self.goal.image is not None
        if len(self.tracked) >= _MIN_TRACK_PAIRS:
            goal_xy = self.goal.xy[self.tracked]
            homography = _fit_homography(goal_xy, self.tracked_xy, _MIN_TRACK_PAIRS)
        else:
            goal_xy, frame_xy = _match_keypoints(self.goal.image, self.goal.xy, self.frame.image)
            homography = _fit_homography(goal_xy, frame_xy, _MIN_KEYPOINT_PAIRS)

        indices = []
        positions = []
        if homography is not None:
            goal_image = matching.log_image(self.goal.image)
            image = matching.log_image(self.frame.image)
            for index in self.missing.tolist():
                xy = _match_template(goal_image, self.goal.xy[index], image, homography)
                if xy is not None:
                    indices.append(index)
                    positions.append(xy)
        return np.array(indices, np.int64), np.reshape(positions, (-1, 2))


def _match_keypoints(goal_image: Array, points: Array, image: Array) -> tuple[Array, Array]:
    """Match SIFT keypoints, and return their (M, 2) positions in each of the two images."""
    # Only the points' surroundings are matched, because the rest of the scene may have moved.
    near_points = np.zeros(goal_image.shape, np.uint8)
    for centre in np.rint(points).astype(int).tolist():
        cv2.circle(near_points, centre, _KEYPOINT_RADIUS_PX, (255,), -1)
    everywhere = np.full(image.shape, 255, np.uint8)
    sift = cv2.SIFT.create(contrastThreshold=0.02)
    goal_keypoints, goal_descriptors = sift.detectAndCompute(goal_image, near_points)
    keypoints, descriptors = sift.detectAndCompute(image, everywhere)

    pairs = set()  # a set, because one position may give keypoints of several orientations
    if len(goal_keypoints) > 0 and len(keypoints) > 1:
        for best, second in cv2.BFMatcher().knnMatch(goal_descriptors, descriptors, k=2):
            if best.distance < _RATIO_TEST * second.distance:
                pairs.add((*goal_keypoints[best.queryIdx].pt, *keypoints[best.trainIdx].pt))
    table = np.reshape(sorted(pairs), (-1, 4))
    return table[:, :2].copy(), table[:, 2:].copy()


def _fit_homography(goal_xy: Array, frame_xy: Array, min_inliers: int) -> Array | None:
    """Fit the 3 x 3 matrix from `goal_xy` to `frame_xy` by RANSAC, or return None."""
    if len(goal_xy) < min_inliers:
        return None
    if len(goal_xy) >= _MIN_PERSPECTIVE_PAIRS:
        homography, inliers = cv2.findHomography(
            goal_xy, frame_xy, cv2.RANSAC, _RANSAC_THRESHOLD_PX
        )
        if homography is not None and inliers.sum() >= _MIN_PERSPECTIVE_PAIRS:
            return np.asarray(homography)
    similarity, inliers = cv2.estimateAffinePartial2D(
        goal_xy, frame_xy, ransacReprojThreshold=_RANSAC_THRESHOLD_PX
    )
    if similarity is None or inliers.sum() < min_inliers:
        return None
    return np.vstack([similarity, (0, 0, 1)])


def _match_template(
    goal_image: Array, point: Array, image: Array, homography: Array
) -> Array | None:
    """Return where a point of `goal_image` is in `image`, or None. Both are `log_image`s."""
    # The homography's local affine warp, from a step of one pixel along each axis.
    stencil = point + np.array([[(0, 0), (1, 0), (0, 1)]])
    predicted, after_x_step, after_y_step = cv2.perspectiveTransform(stencil, homography)[0]
    warp = np.column_stack([after_x_step - predicted, after_y_step - predicted])
    estimate = at_rest(predicted[None])[0]
    estimate["warp"] = warp
    area_ratio = np.linalg.det(estimate["warp"])
    if not (_is_inside(predicted, image) and 1 / _MAX_AREA_RATIO < area_ratio < _MAX_AREA_RATIO):
        return None

    reference = matching.cut_reference(goal_image, point)
    ncc = matching.locate(image, reference, estimate, _SEARCH_RADIUS_PX, _MIN_NCC_MARGIN)
    if ncc < _MIN_NCC:
        return None
    xy = np.array([estimate["x"], estimate["y"]])
    if estimate["sigma_px"] <= _MAX_SIGMA_PX and _is_inside(xy, image):
        return xy
    return None


def _is_inside(xy: Array, image: Array) -> bool:
    """Return whether a point is more than `_BORDER_PX` from every edge of the image."""
    height, width = image.shape
    to_far_edges = np.array([width - 1, height - 1]) - xy
    return bool((np.minimum(xy, to_far_edges) > _BORDER_PX).all())


def warm_up() -> None:
    """Compile the matching kernels now. Compiling in a search's thread would stall the servo's."""
    noise = np.random.default_rng(0).integers(200, size=(64, 64), dtype=np.uint8)
    image = matching.log_image(noise)
    _match_template(image, np.array([32.0, 32.0]), image, np.eye(3))
