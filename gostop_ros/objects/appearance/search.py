"""Look for a lost object in a frame, a little at each update, so that no update is long.

A small template is correlated with the whole frame, at every turn and at several scales. The best
places are then aligned.
"""

import itertools
from collections.abc import Generator

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.appearance.template import Appearance, Match, band_passed, rectified
from gostop_ros.objects.geometry.plane import CORNERS
from gostop_ros.objects.geometry.view import View
from gostop_ros.objects.outlines import is_same_place

Search = Generator[None, None, Match | None]  # pauses after about a millisecond of work

_TEMPLATE_PX = 16
_LOG_OFFSET = 24
_TURNS = 20
_SCALES = (1.0, 0.8, 1.25, 0.64, 1.56)
_NEW_SHAPE = 0.15  # the last shape is tried too, if it differs from the first by this share
_LEAST_HALF_SIDE_PX = 4
_PIXELS_PER_PAUSE = 30_000
_CANDIDATES = 6
_FOUND_SCORE = 0.65
_FOUND_SIGMA_PX = 1.0
_FOUND_MARGIN = 0.15  # over the score of any other place
_LOOK_ALIKE_SCORE = 0.65


class Searcher:
    """Searches frames for one object. Its methods are generators, which pause as they work."""

    def __init__(self, appearance: Appearance) -> None:
        self._appearance = appearance
        size = (_TEMPLATE_PX, _TEMPLATE_PX)
        picture = rectified(appearance.frame.grey(), appearance.view, 1.0, size)
        self._template = band_passed(log_intensity(picture, _LOG_OFFSET))

    def is_unique(self) -> Generator[None, None, bool]:
        """Return whether the object's first frame shows it at no other place or turn."""
        first = self._appearance.view
        matches = yield from self._matches(self._appearance.frame, first)
        return not _has_rival(first, matches, _LOOK_ALIKE_SCORE)

    def search(self, frame: Frame, last: View) -> Search:
        """Return the object's match anywhere in a frame, if there is exactly one."""
        matches = yield from self._matches(frame, last)
        best = max(matches, key=lambda match: match.score, default=None)
        if best and is_convincing(best):
            return None if _has_rival(best.view, matches, best.score - _FOUND_MARGIN) else best
        return None

    def _matches(self, frame: Frame, last: View) -> Generator[None, None, list[Match]]:
        """Return the aligned matches at the best places of a frame."""
        log_image = log_intensity(frame.grey(), _LOG_OFFSET)
        places: list[tuple[float, Array]] = []
        pixels = 0
        for axes in self._shapes(last):
            # Shrunk first, so that turning it neither aliases nor takes long.
            shrinking = min(_TEMPLATE_PX / np.linalg.norm(axes, axis=0).min() / 2, 1.0)
            small = cv2.resize(log_image, None, None, shrinking, shrinking, cv2.INTER_AREA)
            for angle in np.arange(_TURNS) * 2 * np.pi / _TURNS:
                turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
                correlations, to_small = self._correlations(small, shrinking * turn @ axes)
                pixels += correlations.size
                for _ in range(2):  # the second may be a twin
                    _, peak, _, place = cv2.minMaxLoc(correlations)
                    cv2.circle(correlations, place, _TEMPLATE_PX // 4, (-1,), cv2.FILLED)
                    centre = to_small @ [*np.add(place, (_TEMPLATE_PX - 1) / 2), 1]
                    centre = (centre + 0.5) / shrinking - 0.5
                    places.append((peak, centre + CORNERS @ (turn @ axes).T))
                if pixels > _PIXELS_PER_PAUSE:
                    pixels = 0
                    yield
        places.sort(key=lambda place: -place[0])
        tried: list[Array] = []
        matches = []
        distinct = (xy for _, xy in places if not any(is_same_place(xy, other) for other in tried))
        for corners in itertools.islice(distinct, _CANDIDATES):
            tried.append(corners)
            yield
            match = self._appearance.match(frame, View.of_corners(last.lens, corners))
            if match.view.is_plausible():
                yield
                matches.append(self._appearance.match(frame, match.view))
        return matches

    def _shapes(self, last: View) -> list[Array]:
        """Return the half sides to try, each as the columns of a 2 x 2 matrix, before any turn."""
        shapes = [scale * self._appearance.view.axes_px() for scale in _SCALES]
        latest = last.axes_px()
        # AᵀA is the same for any turn of a shape A.
        changes = [np.abs(shape.T @ shape - latest.T @ latest).max() for shape in shapes]
        if min(changes) > _NEW_SHAPE * np.sum(latest**2) / 2 and last.is_plausible():
            shapes.append(latest)
        return [axes for axes in shapes if np.linalg.svd(axes)[1].min() >= _LEAST_HALF_SIDE_PX]

    def _correlations(self, image: Array, axes: Array) -> tuple[Array, Array]:
        """Return the template's correlations with an image seen along `axes`, and the map back."""
        linear = axes / (_TEMPLATE_PX / 2)
        height, width = image.shape
        reach = np.linalg.solve(linear, [[0, width, 0, width], [0, 0, height, height]])
        size = np.maximum(np.ptp(reach, axis=1), _TEMPLATE_PX).astype(int).tolist()
        to_image = np.column_stack([linear, linear @ reach.min(axis=1)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        turned = cv2.warpAffine(image, to_image, size, None, flags, cv2.BORDER_REPLICATE)
        return cv2.matchTemplate(
            band_passed(turned), self._template, cv2.TM_CCOEFF_NORMED
        ), to_image


def is_convincing(match: Match) -> bool:
    """Return whether a match is good enough to start again from."""
    is_sure = match.score >= _FOUND_SCORE and match.sigma_px <= _FOUND_SIGMA_PX
    return is_sure and match.view.is_plausible()


def _has_rival(view: View, matches: list[Match], least_score: float) -> bool:
    rivals = [match.view.pixels() for match in matches if match.score >= least_score]
    return not all(is_same_place(view.pixels(), corners) for corners in rivals)
