"""Log intensity: the quantity whose changes an event camera reports."""

import functools

import cv2
import numpy as np

from gostop_ros.core.records import Array


def log_intensity(grey: Array, offset: float) -> Array:
    """Return log(grey + offset) as float32.

    Args:
        grey: An 8-bit image.
        offset: Grey levels. It stands for the sensor's dark current, and a larger one damps the
            noise of dark pixels more.
    """
    return cv2.LUT(grey, _lookup_table(offset))


@functools.cache
def _lookup_table(offset: float) -> Array:
    levels = np.arange(256, dtype=np.float32)
    return np.asarray(np.log(levels + np.float32(offset)))
