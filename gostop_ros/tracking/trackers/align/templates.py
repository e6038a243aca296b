"""A feature's template: log brightness, blurred as the samples are, and its slopes."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.trackers.align.feature import LEARNED_PX, TEMPLATE_CENTRE, TEMPLATE_PX

FIRST_CONTRAST = 0.3
_LOG_LEVELS = np.log(np.arange(256, dtype=np.float32) + 16)  # the offset is the dark current's
_BLUR_PX = 0.9
_OWN_BLUR_PX = 0.5  # of a frame
_LEARNED_BLUR_PX = 0.6
_CORE = slice(TEMPLATE_CENTRE - 12, TEMPLATE_CENTRE + 13)
_POINT = slice(TEMPLATE_CENTRE - 3, TEMPLATE_CENTRE + 4)
_CENTRED_SHARE = 0.3  # of the core's squared slopes; an even texture has 0.5 in every direction
_BEARINGS = np.linspace(0, np.pi, 8, endpoint=False, dtype=np.float32)
_DIRECTIONS = np.column_stack([np.cos(_BEARINGS), np.sin(_BEARINGS)])
_LEARNED_FROM = TEMPLATE_CENTRE - LEARNED_PX // 2
_LEARNED = slice(_LEARNED_FROM, _LEARNED_FROM + LEARNED_PX)

_WAVES_DOWN = 2 * np.pi * np.fft.fftfreq(LEARNED_PX)[:, None]
_WAVES_ACROSS = 2 * np.pi * np.fft.rfftfreq(LEARNED_PX)
# A slope that no move has crossed is taken to be flat, with the weight of this long a move.
_FLATNESS_PX = 0.3


def cut_from_frame(features: Array, slots: Array, xy: Array, grey: Array) -> None:
    """Make the templates of features at `xy`."""
    log_image = cv2.LUT(grey, _LOG_LEVELS)
    for slot, centre in zip(slots.tolist(), xy.tolist(), strict=True):
        features["sharp"][slot] = cv2.getRectSubPix(log_image, (TEMPLATE_PX, TEMPLATE_PX), centre)
    frame_origin = TEMPLATE_CENTRE - xy
    frame_box = np.hstack([frame_origin, frame_origin + grey.shape[::-1] - 1])
    features["seen"][slots] = np.clip(frame_box, 0, TEMPLATE_PX - 1.001)
    for slot in slots.tolist():
        refresh(features[slot])


def _integrated(slope_sums: Array, swept_px: Array) -> Array:
    """The image whose slopes fit the learned ones best, by Poisson's equation."""
    along_u, along_v = np.fft.rfft2(slope_sums)
    (uu, uv), (_, vv) = swept_px + _FLATNESS_PX * np.eye(2)
    across, down = _WAVES_ACROSS, _WAVES_DOWN
    weight = uu * across**2 + 2 * uv * across * down + vv * down**2 + 1e-9
    return FIRST_CONTRAST * np.fft.irfft2(-1j * (across * along_u + down * along_v) / weight)


def refresh(feature: np.void) -> None:
    """Follow what the feature has learned, and its zoom."""
    log_scale, blur_px = feature["mean"][3], _BLUR_PX
    if feature["from_events"]:
        feature["sharp"][_LEARNED, _LEARNED] = _integrated(
            feature["slope_sums"], feature["swept_px"]
        )
        feature["seen"] = np.repeat([_LEARNED.start + 2, _LEARNED.stop - 3], 2)
        blur_px = _LEARNED_BLUR_PX
    variance_px2 = (blur_px**2 + _OWN_BLUR_PX**2) * np.exp(-2 * log_scale) - _OWN_BLUR_PX**2
    brightness, by_x, by_y = feature["template"].reshape(3, TEMPLATE_PX, TEMPLATE_PX)
    cv2.GaussianBlur(feature["sharp"], (0, 0), np.sqrt(np.clip(variance_px2, 0.01, 16)), brightness)
    cv2.Sobel(brightness, -1, 1, 0, by_x, ksize=1, scale=0.5)
    cv2.Sobel(brightness, -1, 0, 1, by_y, ksize=1, scale=0.5)
    slopes = np.hypot(by_x[_CORE, _CORE], by_y[_CORE, _CORE]) + 1e-6
    feature["edge_slope"] = (slopes**3).sum() / (slopes**2).sum()
    along = np.abs(_DIRECTIONS @ np.stack([by_x[_CORE, _CORE].ravel(), by_y[_CORE, _CORE].ravel()]))
    squares = along * along + np.float32(1e-9)
    feature["weakest_slope"] = ((squares * along).sum(axis=1) / squares.sum(axis=1)).min() + 1e-6
    if feature["from_events"]:
        at_point = _DIRECTIONS @ [by_x[_POINT, _POINT].ravel(), by_y[_POINT, _POINT].ravel()]
        weakest = (at_point**2).mean(axis=1).min()
        feature["off_centre"] = weakest < _CENTRED_SHARE * (slopes**2).mean()
    feature["template_log_scale"], feature["unused_sweep"] = log_scale, 0
    feature["stale_template"] = False
