"""The compact network's inputs, which its tracker, its module and its training share."""

import cv2
import numpy as np

from gostop_ros.core.records import Array

KIND = "blinktrack-compact"
PATCH_PX = 31
REFERENCE_PX = 63
MEMORY_SIZE = 69


def reference_image(grey: Array) -> Array:
    """The lightly blurred log brightness that references are cut from."""
    return cv2.GaussianBlur(np.log(grey + np.float32(10), dtype=np.float32), (0, 0), 0.6)
