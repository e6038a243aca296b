"""Between raw pixels and an object's plane."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.objects.geometry.plane import CORNERS, NO_SIZE, is_plausible, projected
from gostop_ros.objects.geometry.poses import through_corners
from gostop_ros.objects.lens import Lens


class View(NamedTuple):
    """An object's plane as a camera sees it. See `plane` for the homography."""

    lens: Lens
    homography: Array

    @classmethod
    def of_corners(cls, lens: Lens, corners: Array) -> "View":
        """Return the view in which the outline has (4, 2) corners, in raw pixels."""
        return cls(lens, through_corners(lens.normalised(corners), NO_SIZE))

    def pixels(self, anchors: Array = CORNERS) -> Array:
        """Return the raw pixels of (n, 2) anchors: by default, of the corners."""
        return self.lens.pixels(projected(self.homography, anchors))

    def anchors(self, xy: Array) -> Array:
        """Return the anchors of (n, 2) raw pixels."""
        return projected(np.linalg.inv(self.homography), self.lens.normalised(xy))

    def axes_px(self) -> Array:
        """Return the 2 x 2 matrix whose columns are the outline's mean half sides."""
        return np.asarray(self.pixels().T @ CORNERS / 4)

    def half_sides_px(self) -> Array:
        """Return the lengths of those."""
        return np.asarray(np.hypot(*self.axes_px()))

    def is_plausible(self) -> bool:
        """Return whether the outline lies in front of the camera, and shows its face."""
        return is_plausible(self.homography)
