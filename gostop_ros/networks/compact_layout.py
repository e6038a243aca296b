"""The compact network's inputs. Its tracker needs these without importing torch."""

import cv2
import numpy as np

from gostop_ros.core.records import Array

KIND = "blinktrack-compact"
PATCH_PX = 31  # the side of the time surface
REFERENCE_PX = 63  # the side of the reference patch
MEMORY_SIZE = 69  # the length of a track's recurrent state


def reference_image(grey: Array) -> Array:
    """Return the lightly blurred log intensity of a frame, from which references are cut."""
    log_intensity = np.log(grey + np.float32(10), dtype=np.float32)
    return cv2.GaussianBlur(log_intensity, (0, 0), 0.6)
