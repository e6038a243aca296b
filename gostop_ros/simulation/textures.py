"""Procedural surfaces: reflectance from 0 to 1, as float32."""

import string
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array


def clouds(rng: np.random.Generator, side_px: int, roughness: float) -> Array:
    """Noise at every scale, with unit variance. Roughness near 1 keeps the fine scales strong."""
    total = np.zeros((side_px, side_px), np.float32)
    for octave in range(2, side_px.bit_length() - 1):
        grid = rng.standard_normal((2**octave, 2**octave), np.float32)
        total += roughness**octave * cv2.resize(grid, total.shape, interpolation=cv2.INTER_CUBIC)
    return np.asarray((total - total.mean()) / total.std())


def _draw_shape(rng: np.random.Generator, canvas: Array, radius_px: float) -> None:
    centre = rng.uniform(0, len(canvas), 2)
    at, shade = centre.astype(int).tolist(), (int(rng.integers(0, 256)),)
    axes, degrees = radius_px * rng.uniform(0.3, 1, 2), rng.uniform(0, 180)
    match rng.integers(5):
        case 0:
            cv2.ellipse(canvas, at, axes.astype(int).tolist(), degrees, 0, 360, shade, -1)
        case 1:
            corners = cv2.boxPoints((centre.tolist(), (2 * axes).tolist(), degrees))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], shade)
        case 2:
            corners = centre + rng.uniform(-radius_px, radius_px, (3, 2))
            cv2.fillPoly(canvas, [corners.astype(np.int32)], shade)
        case 3:
            end = (centre + rng.normal(0, radius_px, 2)).astype(int).tolist()
            cv2.line(canvas, at, end, shade, int(rng.integers(2, 8)))
        case _:
            word = "".join(rng.choice(list(string.ascii_uppercase + string.digits), 3))
            cv2.putText(
                canvas, word, at, cv2.FONT_HERSHEY_SIMPLEX, min(radius_px / 20, 2), shade, 3
            )


def _printed(rng: np.random.Generator, side_px: int) -> Array:
    """Overlapping shapes and lettering, as shades from 0 to 1."""
    canvas = np.full((2 * side_px, 2 * side_px), 128, np.uint8)  # drawn large, to anti-alias
    shapes = int(side_px**2 / np.exp(rng.uniform(np.log(60), np.log(800))))
    for radius_px in np.sort(np.minimum(12 / rng.random(shapes) ** 0.6, side_px / 2))[::-1]:
        _draw_shape(rng, canvas, radius_px)
    return cv2.resize(canvas, (side_px, side_px), interpolation=cv2.INTER_AREA) / np.float32(255)


def _moulded(rng: np.random.Generator, side_px: int) -> Array:
    """Long curved rims, folds and glints, whose corners are weak along one direction."""
    shade = np.zeros((side_px, side_px), np.float32)
    for layer in range(rng.integers(2, 5)):
        contours = np.sort(rng.normal(0, 1.2, rng.integers(6, 20)))
        height = clouds(rng, side_px, rng.uniform(0.2, 0.5))
        bands = np.interp(height, contours, rng.random(len(contours)) ** rng.uniform(1, 2))
        edge = clouds(rng, side_px, rng.uniform(0.3, 0.6)) - rng.uniform(0, 1)
        shade += (np.clip(30 * edge, 0, 1) if layer else 1) * (bands - shade)
    glints = clouds(rng, side_px, rng.uniform(0.7, 1.0)) - rng.uniform(1.7, 2.8)
    return np.asarray(np.maximum(shade, np.clip(rng.uniform(1, 4) * glints, 0, 1)))


def surface(rng: np.random.Generator, side_px: int, varied: bool) -> Array:
    """A sharp printed surface, with grain and uneven light. If `varied`, maybe moulded or soft."""
    shade = (_moulded if varied and rng.random() >= 0.5 else _printed)(rng, side_px)
    log_reflectance = (
        rng.uniform(1.5, 4.5 if varied else 3) * shade
        + rng.uniform(0.1, 0.55) ** 2 * clouds(rng, side_px, rng.uniform(0.7, 1.0))
        + rng.uniform(0.1, 0.5) * clouds(rng, side_px, 0.4)
    )
    reflectance = np.exp(log_reflectance - np.percentile(log_reflectance, 96))
    sharp = np.minimum(reflectance, 1).astype(np.float32)
    return cv2.GaussianBlur(
        sharp, (0, 0), 0.5 + (1.3 if varied else 0.5) * rng.random() ** 2
    )  # the lens


def photographed(rng: np.random.Generator, side_px: int, path: Path) -> Array:
    """A square from a photograph, with its gamma undone."""
    encoded = np.fromfile(path, np.uint8)
    photo = cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE) if len(encoded) else None
    if photo is None:
        raise GostopError(f"{path} cannot be read as a photograph")
    cut_px = max(round(min(photo.shape) * rng.uniform(0.5, 1)), 1)
    top, left = (rng.integers(side - cut_px + 1) for side in photo.shape)
    cut = (photo[top : top + cut_px, left : left + cut_px] / np.float32(255)) ** 2.2
    square = cv2.resize(cut, (side_px, side_px), interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(square, (0, 0), rng.uniform(0.5, 1))  # the lens


def outline(rng: np.random.Generator, side_px: int) -> Array:
    """The opacity of a rounded, irregular object that fills most of its square."""
    dy, dx = np.indices((side_px, side_px)) - (side_px - 1) / 2
    bearing = np.arctan2(dy, dx)
    ripple = sum(0.05 * np.sin(lobes * bearing + rng.uniform(0, 7)) for lobes in (2, 3, 5))
    edge_px = (side_px / 2 - 2) * (0.85 + ripple)
    return np.asarray(np.clip(edge_px - np.hypot(dx, dy), 0, 1), np.float32)
