"""Detect Shi-Tomasi corners, spread over the part of the image that the user allows.

A corner's strength is the root mean square gradient of log intensity, per pixel, along the
direction in which that is least.
"""

from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array
from gostop_ros.settings import parse_region

_BORDER_PX = 12
_LOG_OFFSET = 40  # large, to damp the noise of dark pixels
_BLOCK_PX = 7
_EVENT_BLOCK_PX = 11
_EVENT_CONTRAST = 0.3  # the assumed change of log intensity for one event
_LEAST_SPACING_PX = 5
_QUALITY_LEVEL = 0.02  # the least eigenvalue, as a fraction of the best corner's
# Below this a moving corner makes too few events to follow, and may be only the frame's noise.
_LEAST_STRENGTH = 0.03
_LASTING_STRENGTH = 0.07  # weaker corners coast and go wrong two to three times as often
_APEX_REACH_PX = 4
_APEX_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 3, 0.05)  # iterations, and px
_LEAST_CHOSEN_STRENGTH = 0.008  # a user may choose a weaker point than would be detected
_CHOSEN_PATCH_PX = 25


def _least_gradient(image: Array, block_px: int) -> Array:
    return np.asarray(np.sqrt(np.maximum(cv2.cornerMinEigenVal(image, block_px), 0)) / 2)


def _log_image(grey: Array) -> Array:
    return cv2.GaussianBlur(log_intensity(grey, _LOG_OFFSET), (3, 3), 0)


def corner_strength(grey: Array) -> Array:
    """Return the corner strength at each pixel of an 8-bit frame."""
    return _least_gradient(_log_image(grey), _BLOCK_PX)


def event_corner_strength(events: Array, size: tuple[int, int]) -> Array:
    """Return the corner strength at each pixel of the change that `KEPT_EVENT`s add up to."""
    width, height = size
    events = events[events["supported"] != 0]
    pixels = events["y"].astype(np.int64) * width + events["x"]
    counts = np.bincount(pixels, 2.0 * events["on"] - 1, width * height).astype(np.float32)
    change = cv2.GaussianBlur(np.clip(counts, -3, 3).reshape(height, width), (0, 0), 1.3)
    return _least_gradient(_EVENT_CONTRAST * change, _EVENT_BLOCK_PX)


def is_trackable(grey: Array, x: float, y: float) -> bool:
    """Return whether the patch around a chosen point has gradients in both directions."""
    patch = cv2.getRectSubPix(grey, (_CHOSEN_PATCH_PX, _CHOSEN_PATCH_PX), (round(x), round(y)))
    return bool(corner_strength(patch).max() >= _LEAST_CHOSEN_STRENGTH)


def inner_area(mask: Array) -> Array:
    """Return a mask of the image without the part that is too near the border for a corner."""
    return np.pad(mask[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX], _BORDER_PX)


def _allowed_area(size: tuple[int, int], region: str, mask_path: str) -> Array:
    """Return a mask of the pixels inside the region, on the user's mask and clear of the border."""
    width, height = size
    allowed = np.zeros((height, width), bool)
    left, top, region_width, region_height = parse_region(region) or (0, 0, width, height)
    allowed[top : top + region_height, left : left + region_width] = True
    if mask_path:
        encoded = np.frombuffer(Path(mask_path).expanduser().read_bytes(), np.uint8)
        mask = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) if len(encoded) else None
        if mask is None or mask.shape != allowed.shape:
            raise GostopError(f"detect_mask {mask_path} must be an image of {width} x {height} px")
        allowed &= mask > mask.max() // 2  # not "above 0": JPEG rings around edges
    inner = inner_area(allowed)
    if not inner.any():
        raise GostopError(
            f"detect_region and detect_mask leave nothing of the {width} x {height} image"
            f" that is {_BORDER_PX} px from its border"
        )
    return inner


class CornerPicker:
    """Selects strong corners that lie well apart, where a mask allows them."""

    def __init__(self, allowed: Array) -> None:
        self._allowed = allowed

    def corners(self, grey: Array, taken_xy: Array, total: int) -> Array:
        """Return the corners that `select` picks in an 8-bit frame."""
        return self.select(corner_strength(grey), taken_xy, total, total - len(taken_xy))

    def select_lasting(self, strength: Array, taken_xy: Array, total: int, count: int) -> Array:
        """Like `select`, but a strong corner near another goes before a weak one that is far."""
        strong = self.select(strength * (strength >= _LASTING_STRENGTH), taken_xy, total, count)
        weak = self.select(strength, np.concatenate([taken_xy, strong]), total, count - len(strong))
        return np.concatenate([strong, weak])

    def at_apexes(self, grey: Array, corners: Array) -> Array:
        """Return (n, 2) corners of a frame, each moved to where its edges meet if that is allowed.

        Strength peaks 2 to 3 px inside a corner. In a notch of an outline that is the background,
        while the track would follow the outline.
        """
        if len(corners) == 0:
            return corners
        start = corners.astype(np.float32)
        window = (_APEX_REACH_PX, _APEX_REACH_PX)
        apexes = cv2.cornerSubPix(_log_image(grey), start, window, (-1, -1), _APEX_STOP)
        xs, ys = np.floor(apexes).astype(int).T
        return np.where(self._allowed[ys, xs, None], apexes, corners)

    def select(self, strength: Array, taken_xy: Array, total: int, count: int) -> Array:
        """Return the strongest corners that keep their distance, with shape (n, 2).

        Args:
            strength: (height, width). The corner strength at each pixel.
            taken_xy: (m, 2). Points that are tracked already.
            total: The number of points to cover the image with, which sets their spacing.
            count: The most corners to return.
        """
        if count <= 0:
            return np.empty((0, 2))
        xs, ys = self._candidates(strength)
        # Each candidate's squared distance to the nearest point so far.
        to_taken_px2 = (xs[:, None] - taken_xy[:, 0]) ** 2 + (ys[:, None] - taken_xy[:, 1]) ** 2
        clearance_px2 = to_taken_px2.min(axis=1, initial=np.inf)
        even_spacing_px = np.sqrt(self._allowed.sum() / total)
        picked: list[int] = []
        # Spread widely first; close up only if the texture lies in part of the image.
        for fraction in (0.6, 0.3):
            spacing_px = max(fraction * even_spacing_px, _LEAST_SPACING_PX)
            while len(picked) < count:
                is_clear = clearance_px2 >= spacing_px**2
                if not is_clear.any():
                    break
                best = int(is_clear.argmax())
                picked.append(best)
                to_best_px2 = (xs - xs[best]) ** 2 + (ys - ys[best]) ** 2
                clearance_px2 = np.minimum(clearance_px2, to_best_px2)
        return np.column_stack([xs[picked], ys[picked]])

    def _candidates(self, strength: Array) -> tuple[Array, Array]:
        """Return the x and the y of the allowed local maxima of strength, strongest first."""
        threshold = max(_LEAST_STRENGTH, np.sqrt(_QUALITY_LEVEL) * strength[self._allowed].max())
        is_maximum = strength >= cv2.dilate(strength, np.ones((5, 5), np.uint8))
        ys, xs = np.nonzero(is_maximum & (strength >= threshold) & self._allowed)
        order = np.argsort(-strength[ys, xs], kind="stable")
        return xs[order].astype(float), ys[order].astype(float)


class Detector(CornerPicker):
    """Selects corners within the `detect_region` and the `detect_mask` of the settings."""

    def __init__(self, size: tuple[int, int], region: str = "", mask_path: str = "") -> None:
        super().__init__(_allowed_area(size, region, mask_path))
