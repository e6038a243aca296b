"""Log intensity: the quantity whose changes an event camera reports."""

import functools

import cv2
import numpy as np

from gostop_ros.core.records import Array


def log_intensity(grey: Array, offset: float) -> Array:
    """Return log(grey + offset) as float32.

    Args:
        grey: An image with grey levels from 0 to 255.
        offset: Grey levels. It stands for the sensor's dark current, and a larger one damps the
            noise of dark pixels more.
    """
    if grey.dtype == np.uint8:
        return cv2.LUT(grey, _lookup_table(offset))  # the same values, but quicker
    return np.asarray(np.log(grey + np.float32(offset), dtype=np.float32))


@functools.cache
def _lookup_table(offset: float) -> Array:
    return log_intensity(np.arange(256, dtype=np.float32), offset)
