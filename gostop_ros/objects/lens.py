"""Between raw pixels and normalised image coordinates, with a calibration or without."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.streams.calibration.intrinsics import Calibration

_FOCAL_PX = 300.0  # of a camera with no calibration. It only sets the scale of the numbers
_NO_MOTION = np.zeros(3)
_FIELD_MARGIN = 1.2


class Lens:
    """A camera's projection. With no calibration it is taken to have no distortion.

    Attributes:
        focal_px: Pixels for one unit of normalised coordinates, at the image's centre.
    """

    def __init__(self, calibration: Calibration | None) -> None:
        self.calibration = calibration
        self.focal_px = _FOCAL_PX
        if calibration:
            self.focal_px = calibration.k[0]
            self._matrix = np.reshape(calibration.k, (3, 3))
            self._distortion = np.array(calibration.d or (0.0,) * 4)
            image_corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], float) * calibration.size
            self._field = _FIELD_MARGIN * np.hypot(*calibration.normalised(image_corners).T).max()

    def normalised(self, xy: Array) -> Array:
        """Convert (n, 2) raw pixels."""
        return self.calibration.normalised(xy) if self.calibration else xy / _FOCAL_PX

    def pixels(self, normalised: Array) -> Array:
        """Convert (n, 2) normalised coordinates to raw pixels."""
        if not self.calibration or len(normalised) == 0:
            return normalised * self.focal_px
        # Beyond the field of view, a distortion polynomial may fold back into the image.
        beyond = np.maximum(np.hypot(*normalised.T) / self._field, 1)[:, None]
        points = np.ones((len(normalised), 1, 3))
        points[:, 0, :2] = normalised / beyond
        is_fisheye = self.calibration.model == "equidistant"
        project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
        xy, _ = project(points, _NO_MOTION, _NO_MOTION, self._matrix, self._distortion)
        centre = self._matrix[:2, 2]
        return np.asarray(centre + beyond * (xy.reshape(-1, 2) - centre))
