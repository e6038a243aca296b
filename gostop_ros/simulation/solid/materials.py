"""Colour textures: (height, width, 3) float32 reflectance, in the order blue, green, red."""

import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation import textures
from gostop_ros.simulation.motion import log_uniform

_DRAWING_SCALE = 2  # shapes are drawn large and then shrunk, to anti-alias them


class Materials:
    """Draws random textures. With `photos`, some of them are crops of those files."""

    def __init__(self, rng: np.random.Generator, photos: Sequence[Path] = ()) -> None:
        self._rng = rng
        self._photos = photos

    def colour(self) -> Array:
        """Return a paint: grey or saturated, dark or bright."""
        rng = self._rng
        tint = np.exp(rng.normal(0, rng.choice([0.1, 0.5, 1.0]), 3))
        return np.asarray(tint / tint.max() * log_uniform(rng, 0.08, 0.95), np.float32)

    def any(self, width: int, height: int, plain_chance: float) -> Array:
        """Return plain paint with some chance, and otherwise a picture or a repeating pattern."""
        if self._rng.random() < plain_chance:
            return self.plain(width, height)
        if self._rng.random() < 0.18:
            return self._repeating(width, height)
        return self._picture(width, height)

    def plain(self, width: int, height: int) -> Array:
        """Return one paint with a faint grain, and perhaps spots, letters and seams."""
        rng = self._rng
        canvas = np.empty((height, width, 3), np.float32)
        canvas[:] = self.colour()
        mark_count = rng.poisson(width * height / log_uniform(rng, 120, 4000))
        if mark_count:
            ink = np.zeros((_DRAWING_SCALE * height, _DRAWING_SCALE * width), np.uint8)
            for index in range(min(mark_count, 400)):
                self._draw_mark(ink, seam_chance=0.35 * (index < 8))
            opacity = cv2.resize(ink, (width, height), interpolation=cv2.INTER_AREA) / 255
            ink_colour = [np.full(3, 0.04), np.full(3, 0.9), self.colour()][rng.integers(3)]
            canvas += opacity[..., None] * (ink_colour - canvas)
        return canvas * np.exp(0.15 * rng.random() ** 2 * self._grain(width, height))

    def collage(self, side: int) -> Array:
        """Return a cluttered background: panels of pictures, patterns and plain paint."""
        rng = self._rng
        canvas = self.any(side, side, plain_chance=0.22)
        for _ in range(rng.integers(0, 7)):
            width, height = rng.integers(side // 10, side // 3, 2).tolist()
            left = rng.integers(side // 8, side - side // 8 - width)
            top = rng.integers(side // 8, side - side // 8 - height)
            panel = self.any(width, height, plain_chance=0.3)
            canvas[top : top + height, left : left + width] = panel
        return canvas

    def _draw_mark(self, ink: Array, seam_chance: float) -> None:
        rng = self._rng
        centre = rng.uniform(0, ink.shape[::-1]).astype(int)
        size = round(_DRAWING_SCALE * log_uniform(rng, 1, 5))
        kind = rng.random() / (1 - seam_chance)
        if kind < 0.55:
            cv2.circle(ink, centre.tolist(), size, (255,), -1)
        elif kind < 1:
            letters = "".join(rng.choice(list(string.ascii_uppercase), rng.integers(1, 4)))
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(ink, letters, centre.tolist(), font, 0.3 + size / 10, (255,), 2 + size // 5)
        else:
            axes = rng.uniform(0.1, 1.5, 2) * max(ink.shape)
            on_seam = centre + np.array([0, axes[1]])
            thickness = int(rng.integers(2, 7))
            box = (on_seam.tolist(), (2 * axes).tolist(), rng.uniform(-40, 40))
            cv2.ellipse(ink, box, (255,), thickness)

    def _grain(self, width: int, height: int) -> Array:
        """Return noise that may be stretched along one axis, as wood's is: (height, width, 1)."""
        cell = np.exp(self._rng.uniform(0.4, 3.5, 2))
        grid = self._rng.standard_normal((int(height / cell[0]) + 2, int(width / cell[1]) + 2))
        grain = cv2.resize(grid.astype(np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
        return grain[..., None]

    def _repeating(self, width: int, height: int) -> Array:
        """Return look-alikes: a chequerboard, a grid of dots or lines, or stripes with marks."""
        rng = self._rng
        period = log_uniform(rng, 8, 44)
        angle = rng.uniform(0, np.pi) * rng.integers(2)
        y, x = np.indices((height, width), np.float32) * np.float32(2 * np.pi / period)
        along = np.sin(np.cos(angle) * x + np.sin(angle) * y)
        across = np.sin(np.cos(angle) * y - np.sin(angle) * x)
        level = (
            along * across,
            along + across - rng.uniform(0.4, 1.4),
            np.maximum(along, across) - 0.9,
            along,
        )[rng.integers(4)]
        opacity = np.clip(0.5 + level * period / 5, 0, 1)[..., None]
        paper = self.plain(width, height)
        ink = self.colour() * rng.choice([0.2, 1])
        return np.asarray(paper + opacity * (ink - paper), np.float32)

    def _picture(self, width: int, height: int) -> Array:
        """Return a printed or moulded surface, or a photograph, coloured by its shades."""
        rng = self._rng
        side = max(width, height)
        drawn_side = max(round(side / log_uniform(rng, 0.75, 1.35)), 32)
        if self._photos and rng.random() < 0.5:
            path = self._photos[int(rng.integers(len(self._photos)))]
            grey = textures.from_photo(rng, drawn_side, path)
        else:
            grey = textures.surface(rng, drawn_side, varied=True)
        grey = cv2.resize(grey, (side, side), interpolation=cv2.INTER_CUBIC)[:height, :width]
        grey = np.maximum(grey, 0.005) ** np.float32(rng.uniform(0.5, 1.2))
        # Hue follows the shade, so that edges of colour lie on those of brightness.
        knots = np.exp(rng.normal(0, 0.6 * rng.random(), (1, 6, 3))).astype(np.float32)
        palette = cv2.resize(knots / knots.max(axis=2, keepdims=True), (256, 1))[0]
        shade = np.minimum(255 * np.sqrt(grey), 255).astype(np.uint8)
        return np.asarray(grey[..., None] * palette[shade] * rng.uniform(0.4, 1), np.float32)
