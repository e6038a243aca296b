"""Procedural textures. Each is (side_px, side_px) float32, and a surface's is from 0 to 1."""

import string
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

_GAMMA = 2.2


def fractal_noise(rng: np.random.Generator, side_px: int, roughness: float) -> Array:
    """Return noise at every scale, with zero mean and unit variance.

    Each octave has `roughness` times the amplitude of the next coarser one.
    """
    total = np.zeros((side_px, side_px), np.float32)
    for octave in range(2, side_px.bit_length() - 1):
        grid = rng.standard_normal((2**octave, 2**octave), np.float32)
        total += roughness**octave * cv2.resize(grid, total.shape, interpolation=cv2.INTER_CUBIC)
    return np.asarray((total - total.mean()) / total.std())


def _draw_shape(rng: np.random.Generator, canvas: Array, radius_px: float) -> None:
    """Draw a random ellipse, rectangle, triangle, line or word, anywhere on the canvas."""
    centre = rng.uniform(0, len(canvas), 2)
    origin = centre.astype(int).tolist()
    shade = (int(rng.integers(0, 256)),)
    half_axes = radius_px * rng.uniform(0.3, 1, 2)
    degrees = rng.uniform(0, 180)
    match rng.integers(5):
        case 0:
            cv2.ellipse(canvas, origin, half_axes.astype(int).tolist(), degrees, 0, 360, shade, -1)
        case 1:
            corners = cv2.boxPoints((centre.tolist(), (2 * half_axes).tolist(), degrees))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], shade)
        case 2:
            corners = centre + rng.uniform(-radius_px, radius_px, (3, 2))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], shade)
        case 3:
            end = (centre + rng.normal(0, radius_px, 2)).astype(int).tolist()
            cv2.line(canvas, origin, end, shade, int(rng.integers(2, 8)))
        case _:
            word = "".join(rng.choice(list(string.ascii_uppercase + string.digits), 3))
            font_scale = min(radius_px / 20, 2)
            cv2.putText(canvas, word, origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, shade, 3)


def _printed_pattern(rng: np.random.Generator, side_px: int) -> Array:
    """Return overlapping shapes and lettering, as shades from 0 to 1."""
    canvas = np.full((2 * side_px, 2 * side_px), 128, np.uint8)  # drawn large, to anti-alias
    area_per_shape_px2 = np.exp(rng.uniform(np.log(60), np.log(800)))
    shape_count = int(side_px**2 / area_per_shape_px2)
    radii_px = np.minimum(12 / rng.random(shape_count) ** 0.6, side_px / 2)  # a power law
    for radius_px in np.sort(radii_px)[::-1]:  # the largest first, so that the small ones show
        _draw_shape(rng, canvas, radius_px)
    return cv2.resize(canvas, (side_px, side_px), interpolation=cv2.INTER_AREA) / np.float32(255)


def _moulded_pattern(rng: np.random.Generator, side_px: int) -> Array:
    """Return long curved rims, folds and glints, whose corners are weak along one direction."""
    shade = np.zeros((side_px, side_px), np.float32)
    for layer in range(rng.integers(2, 5)):
        # Each layer shades the bands between the contours of a smooth height field.
        contours = np.sort(rng.normal(0, 1.2, rng.integers(6, 20)))
        height = fractal_noise(rng, side_px, rng.uniform(0.2, 0.5))
        contour_shades = rng.random(len(contours)) ** rng.uniform(1, 2)
        bands = np.interp(height, contours, contour_shades)
        region = fractal_noise(rng, side_px, rng.uniform(0.3, 0.6)) - rng.uniform(0, 1)
        opacity = np.clip(30 * region, 0, 1) if layer > 0 else 1
        shade += opacity * (bands - shade)
    glints = fractal_noise(rng, side_px, rng.uniform(0.7, 1.0)) - rng.uniform(1.7, 2.8)
    return np.asarray(np.maximum(shade, np.clip(rng.uniform(1, 4) * glints, 0, 1)))


def surface(rng: np.random.Generator, side_px: int, varied: bool) -> Array:
    """Return the reflectance of a sharp printed surface, with grain and uneven light.

    If `varied`, it may be moulded instead of printed, more blurred, or higher in contrast.
    """
    if varied and rng.random() >= 0.5:
        pattern = _moulded_pattern(rng, side_px)
    else:
        pattern = _printed_pattern(rng, side_px)
    contrast = rng.uniform(1.5, 4.5 if varied else 3)
    grain = rng.uniform(0.1, 0.55) ** 2 * fractal_noise(rng, side_px, rng.uniform(0.7, 1.0))
    lighting = rng.uniform(0.1, 0.5) * fractal_noise(rng, side_px, 0.4)
    log_reflectance = contrast * pattern + grain + lighting
    reflectance = np.exp(log_reflectance - np.percentile(log_reflectance, 96))
    sharp = np.minimum(reflectance, 1).astype(np.float32)
    lens_blur_px = 0.5 + (1.3 if varied else 0.5) * rng.random() ** 2
    return cv2.GaussianBlur(sharp, (0, 0), lens_blur_px)


def from_photo(rng: np.random.Generator, side_px: int, path: Path) -> Array:
    """Return a random square of a photograph, with its gamma undone."""
    encoded = np.fromfile(path, np.uint8)
    photo = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) if len(encoded) else None
    if photo is None:
        raise GostopError(f"{path} cannot be read as a photograph")
    height, width = photo.shape
    crop_px = max(round(min(height, width) * rng.uniform(0.5, 1)), 1)
    top = rng.integers(height - crop_px + 1)
    left = rng.integers(width - crop_px + 1)
    crop = (photo[top : top + crop_px, left : left + crop_px] / np.float32(255)) ** _GAMMA
    square = cv2.resize(crop, (side_px, side_px), interpolation=cv2.INTER_AREA)
    lens_blur_px = rng.uniform(0.5, 1)
    return cv2.GaussianBlur(square, (0, 0), lens_blur_px)


def object_mask(rng: np.random.Generator, side_px: int) -> Array:
    """Return the opacity of a rounded, irregular object that fills most of its square."""
    dy, dx = np.indices((side_px, side_px)) - (side_px - 1) / 2
    bearing = np.arctan2(dy, dx)
    ripple = sum(0.05 * np.sin(lobes * bearing + rng.uniform(0, 7)) for lobes in (2, 3, 5))
    radius_px = (side_px / 2 - 2) * (0.85 + ripple)
    return np.asarray(np.clip(radius_px - np.hypot(dx, dy), 0, 1), np.float32)
