"""The compact network's inputs. Its tracker needs these without importing torch."""

import cv2

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array

KIND = "blinktrack-compact"
PATCH_PX = 31  # the side of the time surface
REFERENCE_PX = 63  # the side of the reference patch
MEMORY_SIZE = 69  # the length of a track's recurrent state


def reference_image(grey: Array) -> Array:
    """Return the lightly blurred log intensity of a frame, from which references are cut."""
    return cv2.GaussianBlur(log_intensity(grey, 10), (0, 0), 0.6)
