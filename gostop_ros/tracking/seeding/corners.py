"""Corners worth tracking, spread over the part of the image that the user allows."""

from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.settings import parse_region

_BORDER_PX = 12
_BLOCK_PX = 7
_EVENT_BLOCK_PX = 11
_EVENT_CONTRAST = 0.3
_LEAST_SPACING_PX = 5
_SHARE_OF_BEST = 0.02
# Root mean square of log brightness's slope, per pixel, along the weaker direction.
# Below this a moving corner makes too few events to follow, and may be only the frame's noise.
_LEAST_SLOPE = 0.03
_LEAST_CHOSEN_SLOPE = 0.008  # a user may choose a weaker point than we would
_CHOSEN_PATCH_PX = 25
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 40)  # the offset calms dark noise


def _weaker_slope(image: Array, block_px: int) -> Array:
    return np.asarray(np.sqrt(np.maximum(cv2.cornerMinEigenVal(image, block_px), 0)) / 2)


def corner_strength(grey: Array) -> Array:
    """For each pixel, the slope of log brightness along its neighbourhood's weaker direction."""
    log_image = cv2.GaussianBlur(cv2.LUT(grey, _LOG_LEVELS), (3, 3), 0)
    return _weaker_slope(log_image, _BLOCK_PX)


def allowed_area(size: tuple[int, int], region: str, mask_path: str) -> Array:
    """Where detection may look: inside the region, on the mask, and clear of the border."""
    width, height = size
    allowed = np.zeros((height, width), bool)
    left, top, across, down = parse_region(region) or (0, 0, width, height)
    allowed[top : top + down, left : left + across] = True
    if mask_path:
        encoded = np.frombuffer(Path(mask_path).expanduser().read_bytes(), np.uint8)
        mask = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) if len(encoded) else None
        if mask is None or mask.shape != allowed.shape:
            raise GostopError(f"detect_mask {mask_path} must be an image of {width} x {height} px")
        allowed &= mask > mask.max() // 2  # not "above 0": JPEG rings around edges
    inner = np.pad(allowed[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX], _BORDER_PX)
    if not inner.any():
        raise GostopError(
            f"detect_region and detect_mask leave nothing of the {width} x {height} image"
            f" that is {_BORDER_PX} px from its border"
        )
    return inner


def event_corner_strength(events: Array, size: tuple[int, int]) -> Array:
    """Like `corner_strength`, for the change that `KEPT_EVENT`s show."""
    events, (width, height) = events[events["supported"] != 0], size
    pixels = events["y"].astype(np.int64) * width + events["x"]
    counts = np.bincount(pixels, 2.0 * events["on"] - 1, width * height).astype(np.float32)
    change = cv2.GaussianBlur(np.clip(counts, -3, 3).reshape(height, width), (0, 0), 1.3)
    return _weaker_slope(_EVENT_CONTRAST * change, _EVENT_BLOCK_PX)


class Detector:
    """Shi-Tomasi corners of log brightness, or of its change."""

    def __init__(self, size: tuple[int, int], region: str = "", mask_path: str = "") -> None:
        self._allowed = allowed_area(size, region, mask_path)

    def corners(self, grey: Array, taken_xy: Array, total: int) -> Array:
        """A frame's strongest corners that bring `taken_xy` up to `total`, all well apart."""
        return self.peaks(corner_strength(grey), taken_xy, total)

    def peaks(self, strength: Array, taken_xy: Array, total: int) -> Array:
        """The same, from a map of corner strength."""
        floor = max(_LEAST_SLOPE, np.sqrt(_SHARE_OF_BEST) * strength[self._allowed].max())
        peaks = (strength >= cv2.dilate(strength, np.ones((5, 5), np.uint8))) & (strength >= floor)
        ys, xs = np.nonzero(peaks & self._allowed)
        candidates = (xs + 1j * ys)[np.argsort(-strength[ys, xs], kind="stable")]
        clearance_px = np.abs(candidates[:, None] - taken_xy @ (1, 1j)).min(axis=1, initial=np.inf)
        even_spacing_px = np.sqrt(self._allowed.sum() / total)
        found: list[complex] = []
        # Spread widely first; close up only if the texture lies in part of the image.
        for share in (0.6, 0.3):
            spacing_px = max(share * even_spacing_px, _LEAST_SPACING_PX)
            while (
                len(taken_xy) + len(found) < total and (clear := clearance_px >= spacing_px).any()
            ):
                found.append(candidates[clear.argmax()])
                clearance_px = np.minimum(clearance_px, np.abs(candidates - found[-1]))
        return np.column_stack([np.real(found), np.imag(found)])


def can_be_followed(grey: Array, x: float, y: float) -> bool:
    """Whether the patch around a chosen point varies in both directions."""
    around = cv2.getRectSubPix(grey, (_CHOSEN_PATCH_PX, _CHOSEN_PATCH_PX), (round(x), round(y)))
    return bool(corner_strength(around).max() >= _LEAST_CHOSEN_SLOPE)
