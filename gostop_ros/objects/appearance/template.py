"""What an object looks like, and where exactly a frame shows it."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.appearance.alignment import CELLS, PICTURE_EXTENT, TEMPLATE_EXTENT, align
from gostop_ros.objects.geometry.view import View

_LOG_OFFSET = 24
_SAMPLE_PX = 1.4
_SAMPLE_COUNTS = (32, 64)  # the least and the most along a side of the finest template
_BAND_SIGMAS = (0.8, 2.5)  # in samples
_KNOTS = 9  # along each side. The lens's distortion is interpolated between them
_MATCHING_CORRELATION = 0.7
_TRUST_RATE = 0.15
_LEAST_TRUST = 0.05
_ELSEWHERE_PX = 6  # once a cell has moved this far, other background lies behind it


class Match(NamedTuple):
    """An object in a frame.

    Attributes:
        view: Where it is. This is a free homography, even for a rigid object.
        sigma_px: The standard deviation of a corner's coordinates.
        score: Its correlation with the first picture, up to 1.
        correlations: (CELLS, CELLS). That of each part.
    """

    view: View
    sigma_px: float
    score: float
    correlations: Array

    def shows(self, anchors: Array) -> Array:
        """Return a mask of the (n, 2) anchors around which the object looks as it first did."""
        cells = np.clip((anchors / TEMPLATE_EXTENT + 1) * CELLS / 2, 0, CELLS - 1).astype(int)
        return np.asarray(self.correlations[cells[:, 1], cells[:, 0]] >= _MATCHING_CORRELATION)


class Appearance:
    """An object's first picture, and how far each part of that has proved to be the object."""

    def __init__(self, frame: Frame, view: View) -> None:
        self.frame = frame
        self.view = view
        self._counts = np.clip(2 * view.half_sides_px() / _SAMPLE_PX, *_SAMPLE_COUNTS)
        self._templates = self._pyramid(frame, view, TEMPLATE_EXTENT)
        self._cell_anchors = _grid(TEMPLATE_EXTENT * (1 - 1 / CELLS), CELLS)
        self._cell_px = view.pixels(self._cell_anchors)
        rim = np.abs(self._cell_anchors).max(axis=1).reshape(CELLS, CELLS)
        self._trust = 1 - 0.7 * rim**4  # a box's rim is often background

    def match(self, frame: Frame, view: View) -> Match:
        """Return the object's place in a frame, from a view that is at most a tenth off."""
        warp = np.eye(3)
        pictures = self._pyramid(frame, view, PICTURE_EXTENT)
        for template, picture in zip(self._templates, pictures, strict=True):
            found = align(template, picture, warp, self._trust)
            warp = found.warp
        sigma_px = found.corner_sigma * float(view.half_sides_px().mean())
        view = view._replace(homography=view.homography @ warp)
        return Match(view, sigma_px, found.score, found.correlations)

    def learn(self, match: Match) -> None:
        """Trust the parts that still match after they have moved: the background does not."""
        moved_px = np.linalg.norm(match.view.pixels(self._cell_anchors) - self._cell_px, axis=1)
        rates = _TRUST_RATE * (moved_px.reshape(CELLS, CELLS) > _ELSEWHERE_PX)
        self._trust += rates * (np.clip(match.correlations, _LEAST_TRUST, 1) - self._trust)

    def blend(self, frame: Frame, view: View, share: float) -> None:
        """Make a share of the template that of another picture."""
        pictures = self._pyramid(frame, view, TEMPLATE_EXTENT)
        for template, picture in zip(self._templates, pictures, strict=True):
            template[:] += share * (picture - template)

    def _pyramid(self, frame: Frame, view: View, extent: float) -> list[Array]:
        """Return the plane's band-passed log intensity as seen from the front, coarse and fine."""
        columns, rows = (2 * np.rint(self._counts * extent / 2).astype(int)).tolist()
        image = frame.image
        if image.ndim != self.frame.image.ndim:
            image = frame.grey() if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
        fine = log_intensity(rectified(image, view, extent, (columns, rows)), _LOG_OFFSET)
        coarse = cv2.resize(fine, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
        return [np.atleast_3d(band_passed(level)).copy() for level in (coarse, fine)]


def band_passed(image: Array) -> Array:
    """Return a difference of Gaussians of a float32 image."""
    narrow, wide = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in _BAND_SIGMAS)
    return np.asarray(narrow - wide)


def rectified(image: Array, view: View, extent: float, size: tuple[int, int]) -> Array:
    """Return the anchors from -`extent` to `extent` as an image of a width and a height."""
    # Sampled more finely and then averaged, so that a large object is not aliased.
    factor = int(np.clip(np.rint((2 * extent * view.half_sides_px() / size).max() / 1.5), 1, 4))
    knots = view.pixels(_grid(extent, _KNOTS)).T.reshape(2, _KNOTS, _KNOTS).astype(np.float32)
    xs, ys = _interpolation(factor * size[1]) @ knots @ _interpolation(factor * size[0]).T
    sampled = cv2.remap(image, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(sampled, size, interpolation=cv2.INTER_AREA)


@functools.cache
def _grid(extent: float, count: int) -> Array:
    """Return (count², 2) anchors from -`extent` to `extent`, row by row."""
    steps = np.linspace(-extent, extent, count)
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


@functools.cache
def _interpolation(count: int) -> Array:
    """Return the (count, _KNOTS) weights that interpolate the knots at the samples' centres."""
    places = (np.arange(count) + 0.5) / count * (_KNOTS - 1)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(_KNOTS)), 0), np.float32)
