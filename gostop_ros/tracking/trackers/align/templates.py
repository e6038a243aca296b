"""Make a feature's template: log intensity, blurred as the samples are, and its gradients."""

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array
from gostop_ros.tracking.trackers.align.feature import (
    LEARNED_PX,
    LOG_SCALE,
    TEMPLATE_CENTRE,
    TEMPLATE_PX,
)

INITIAL_CONTRAST = 0.3  # the contrast threshold that is assumed until it has been fitted
_LOG_OFFSET = 16  # stands for the dark current
_FRAME_BLUR_PX = 0.9  # to add to a template from a frame
_LEARNED_BLUR_PX = 0.6  # to add to a template from events
_INHERENT_BLUR_PX = 0.5  # that either has already

# Parts of the template, along either axis.
_CORE = slice(TEMPLATE_CENTRE - 12, TEMPLATE_CENTRE + 13)
_POINT = slice(TEMPLATE_CENTRE - 3, TEMPLATE_CENTRE + 4)
_LEARNED_FROM = TEMPLATE_CENTRE - LEARNED_PX // 2
_LEARNED = slice(_LEARNED_FROM, _LEARNED_FROM + LEARNED_PX)

# A template has a corner at the point if the mean squared gradient there is, in every direction,
# this fraction of the core's mean squared magnitude. An even texture has 0.5.
_CORNER_FRACTION = 0.3
_ANGLES = np.linspace(0, np.pi, 8, endpoint=False, dtype=np.float32)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

_WAVENUMBERS_U = 2 * np.pi * np.fft.rfftfreq(LEARNED_PX)
_WAVENUMBERS_V = 2 * np.pi * np.fft.fftfreq(LEARNED_PX)[:, None]
# A gradient that no move has measured is taken to be 0, with the weight of this long a move.
_FLAT_PRIOR_PX = 0.3


def cut_from_frame(features: Array, slots: Array, xy: Array, grey: Array) -> None:
    """Make the templates of the slots' features, which are at (n, 2) points of an 8-bit frame."""
    image = log_intensity(grey, _LOG_OFFSET)
    for slot, centre in zip(slots.tolist(), xy.tolist(), strict=True):
        features["unblurred"][slot] = cv2.getRectSubPix(image, (TEMPLATE_PX, TEMPLATE_PX), centre)
    frame_origin = TEMPLATE_CENTRE - xy
    frame_box = np.hstack([frame_origin, frame_origin + grey.shape[::-1] - 1])
    features["valid_box"][slots] = np.clip(frame_box, 0, TEMPLATE_PX - 1.001)
    for slot in slots.tolist():
        refresh(features[slot])


def refresh(feature: np.void) -> None:
    """Rebuild a `FEATURE`'s template for its present scale, and from what it has learned."""
    blur_px = _FRAME_BLUR_PX
    if feature["template_from_events"]:
        blur_px = _LEARNED_BLUR_PX
        feature["unblurred"][_LEARNED, _LEARNED] = _integrate(
            feature["gradient_sums"], feature["travel_px"]
        )
        feature["valid_box"] = np.repeat([_LEARNED.start + 2, _LEARNED.stop - 3], 2)

    # The total blur is fixed in the image, so on the template it shrinks as the scale grows.
    log_scale = feature["mean"][LOG_SCALE]
    total_variance_px2 = (blur_px**2 + _INHERENT_BLUR_PX**2) * np.exp(-2 * log_scale)
    sigma_px = np.sqrt(np.clip(total_variance_px2 - _INHERENT_BLUR_PX**2, 0.01, 16))
    intensity, by_u, by_v = feature["template"].reshape(3, TEMPLATE_PX, TEMPLATE_PX)
    cv2.GaussianBlur(feature["unblurred"], (0, 0), sigma_px, dst=intensity)
    cv2.Sobel(intensity, -1, 1, 0, dst=by_u, ksize=1, scale=0.5)
    cv2.Sobel(intensity, -1, 0, 1, dst=by_v, ksize=1, scale=0.5)
    _measure_gradients(feature, by_u, by_v)
    feature["template_log_scale"] = log_scale
    feature["travel_growth"] = 0
    feature["stale_template"] = False


def _integrate(gradient_sums: Array, travel_px: Array) -> Array:
    """Return the (side, side) log intensity T whose gradients best fit what was learned.

    With G the (2, side, side) sums and M the (2, 2) travel, T solves the anisotropic Poisson
    equation ∇ · (M ∇T) = contrast ∇ · G, here by the Fourier transform.
    """
    spectrum_u, spectrum_v = np.fft.rfft2(gradient_sums)
    (uu, uv), (_, vv) = travel_px + _FLAT_PRIOR_PX * np.eye(2)
    ku = _WAVENUMBERS_U
    kv = _WAVENUMBERS_V
    weight = uu * ku**2 + 2 * uv * ku * kv + vv * kv**2 + 1e-9
    return INITIAL_CONTRAST * np.fft.irfft2(-1j * (ku * spectrum_u + kv * spectrum_v) / weight)


def _measure_gradients(feature: np.void, by_u: Array, by_v: Array) -> None:
    """Set `edge_gradient`, `weakest_gradient` and `off_centre` from the template's gradients."""
    # The means are weighted by the squared gradient, so that flat areas do not count.
    core_u = by_u[_CORE, _CORE]
    core_v = by_v[_CORE, _CORE]
    magnitudes = np.hypot(core_u, core_v) + 1e-6
    feature["edge_gradient"] = (magnitudes**3).sum() / (magnitudes**2).sum()
    by_direction = np.abs(_DIRECTIONS @ np.stack([core_u.ravel(), core_v.ravel()]))
    weights = by_direction * by_direction + np.float32(1e-9)
    means = (weights * by_direction).sum(axis=1) / weights.sum(axis=1)
    feature["weakest_gradient"] = means.min() + 1e-6
    if feature["template_from_events"]:
        at_point = _DIRECTIONS @ [by_u[_POINT, _POINT].ravel(), by_v[_POINT, _POINT].ravel()]
        weakest = (at_point**2).mean(axis=1).min()
        feature["off_centre"] = weakest < _CORNER_FRACTION * (magnitudes**2).mean()
