"""An object as the user gives it: a name, a box or four corners, and perhaps a size."""

import re
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")  # it becomes part of a topic's name
_LEAST_SIDE_PX = 16
_SAME_PLACE = 0.25  # of the half size: the corners of one place differ by less
_SIDE_RANGE_M = (1e-3, 20.0)


@dataclass(frozen=True)
class Placement:
    """An object to add. See `ObjectTracker.add` for the fields."""

    name: str
    corners: ArrayLike
    size_m: ArrayLike | None = None
    t_us: int | None = None


def parse_numbers(text: str) -> list[float]:
    """Return the numbers of text such as `10,20,80,60`, `(10, 20) (90, 20)` or `0.2x0.1`."""
    try:
        return [
            float(word) for word in re.findall(r"[^\s,;xX\N{MULTIPLICATION SIGN}()\[\]]+", text)
        ]
    except ValueError:
        raise GostopError(f"expected numbers with commas between them, not {text!r}") from None


def check_name(name: str) -> None:
    """Refuse a name that could not be part of a ROS topic's."""
    if not _NAME.fullmatch(name) or "__" in name or name.endswith("_"):
        raise GostopError(
            f"an object cannot be named {name!r}: use up to 64 letters, digits and single"
            " underscores between them, starting with a letter"
        )


def as_corners(numbers: ArrayLike, image_size: tuple[int, int]) -> Array:
    """Return the (4, 2) corners of a box x, y, width, height, or of four clockwise corners.

    Raises:
        GostopError: They are neither, or do not outline a usable part of the image.
    """
    values = _as_floats(numbers)
    if len(values) == 4:
        x, y, width, height = values
        if min(width, height) <= 0:
            raise GostopError("a box is X,Y,WIDTH,HEIGHT, with a width and a height above 0")
        values = np.array([x, y, x + width, y, x + width, y + height, x, y + height])
    if len(values) != 8:
        raise GostopError(
            "an object is a box X,Y,WIDTH,HEIGHT or four corners X0,Y0,...,X3,Y3,"
            f" not {len(values)} numbers"
        )
    corners = values.reshape(4, 2)
    if (corners < -0.5).any() or (corners > image_size).any():
        raise GostopError(f"the object reaches outside the {image_size[0]} x {image_size[1]} image")
    if not _is_clockwise(corners):
        raise GostopError("an object's corners must go clockwise around a convex outline")
    if min(cv2.minAreaRect(corners.astype(np.float32))[1]) < _LEAST_SIDE_PX:
        raise GostopError(f"an object must be at least {_LEAST_SIDE_PX} px across")
    return corners


def as_size(numbers: ArrayLike | None) -> tuple[float, float] | None:
    """Return a width and a height in metres, or None if none is given."""
    if numbers is None:
        return None
    values = _as_floats(numbers)
    least_m, most_m = _SIDE_RANGE_M
    if len(values) != 2 or values.min() < least_m or values.max() > most_m:
        raise GostopError(
            f"an object's size is WIDTH,HEIGHT in metres, each from {least_m:g} to {most_m:g}"
        )
    return float(values[0]), float(values[1])


def is_same_place(corners: Array, other: Array) -> bool:
    """Return whether two sets of (4, 2) corners are nearly the same."""
    half_size_px = np.linalg.norm(corners - corners.mean(axis=0), axis=1).mean()
    return bool(np.linalg.norm(corners - other, axis=1).mean() < _SAME_PLACE * half_size_px)


def _is_clockwise(corners: Array) -> bool:
    """Return whether (4, 2) corners turn right at each one, as seen in the image."""
    sides = corners[[1, 2, 3, 0]] - corners
    following = sides[[1, 2, 3, 0]]
    return bool((sides[:, 0] * following[:, 1] > sides[:, 1] * following[:, 0]).all())


def _as_floats(numbers: ArrayLike) -> Array:
    try:
        values = np.array(numbers, float).ravel()
    except (TypeError, ValueError):
        raise GostopError(f"expected numbers for an object, not {numbers!r:.60}") from None
    if not np.isfinite(values).all():
        raise GostopError("an object's corners and size must be finite numbers")
    return values
