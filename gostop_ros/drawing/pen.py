"""Draw lines and text that stay legible on any background."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.tracks import State

Colour = tuple[int, int, int]  # blue, green, red

STATE_BGR = {
    State.TRACKING: (60, 255, 60),
    State.COASTING: (0, 200, 255),
    State.LOST: (80, 80, 255),
}
WHITE = (255, 255, 255)
_BLACK = (0, 0, 0)
_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions in fixed point
_FARTHEST_PX = 1e5  # so that those positions fit in 32 bits
_FONT = cv2.FONT_HERSHEY_SIMPLEX


class Pen:
    """Draws on a BGR image that is `zoom` times the sensor's size, in the sensor's pixels."""

    def __init__(self, image: Array, zoom: int) -> None:
        self.image = image
        self.zoom = zoom
        self._font_scale = 0.22 + 0.12 * zoom

    def lines(self, paths_xy: Array, colour: Colour, closed: bool = False, width: int = 1) -> None:
        """Draw (paths, points, 2) positions. `width` is in the image's pixels."""
        zoomed = np.clip((paths_xy + 0.5) * self.zoom - 0.5, -_FARTHEST_PX, _FARTHEST_PX)
        paths = list(np.rint(zoomed * 2**_FRACTION_BITS).astype(np.int32, order="C"))
        cv2.polylines(self.image, paths, closed, colour, width, cv2.LINE_AA, _FRACTION_BITS)

    def edged_lines(
        self, paths_xy: Array, colour: Colour, closed: bool = False, width: int = 1
    ) -> None:
        """Draw `lines` with a dark edge."""
        self.lines(paths_xy, _BLACK, closed, 2 * width)
        self.lines(paths_xy, colour, closed, width)

    def text(self, words: str, xy: Array | tuple[float, float], colour: Colour) -> float:
        """Draw text from its lower left corner, with a shadow. Return its width."""
        x, y = (round(self.zoom * value) for value in xy)
        style = (_FONT, self._font_scale)
        cv2.putText(self.image, words, (x + 1, y + 1), *style, _BLACK, 1, cv2.LINE_AA)
        cv2.putText(self.image, words, (x, y), *style, colour, 1, cv2.LINE_AA)
        (width, _), _ = cv2.getTextSize(words, *style, 1)
        return width / self.zoom
