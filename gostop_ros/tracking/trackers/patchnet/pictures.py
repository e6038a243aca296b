"""Draw a frame, or a template that was cut from one, as four channels of the network's patch."""

import cv2
import numpy as np
from numpy import float32 as f32

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.core.small_matrices import Matrix
from gostop_ros.networks.patchnet_layout import CELL_PX, GRID

PLANES = 4  # log intensity, two colour differences, and 1 where the frame showed it
_LOG_OFFSET = 10  # grey levels; about the dark current of the event pixels
_BLUR_PX = 0.55
# From log blue, green and red to the planes. Behind a Bayer filter, the first row is what the event
# pixels see on average, whichever corner of the filter is red.
_FROM_COLOUR = np.array(
    [[0.25, 0.5, 0.25, 0], [0, -0.5, 0.5, 0], [0.5, -0.5, 0, 0], [0, 0, 0, 1]], f32
)
# Pictures are sampled at the cells' corners, so that their differences give the gradients.
_CORNERS = GRID + 1
_CORNER_X = np.tile(np.arange(_CORNERS, dtype=f32) - GRID // 2, _CORNERS)
_CORNER_Y = np.repeat(np.arange(_CORNERS, dtype=f32) - GRID // 2, _CORNERS)


def picture_of(frame: Frame) -> Array:
    """Return a frame's planes: (height, width, PLANES). Its border does not count as shown."""
    logarithm = cv2.GaussianBlur(log_intensity(frame.image, _LOG_OFFSET), (3, 3), _BLUR_PX)
    if logarithm.ndim == 2:
        zeros = np.zeros_like(logarithm)
        picture = cv2.merge([logarithm, zeros, zeros, zeros + 1])
    else:
        picture = cv2.transform(logarithm, _FROM_COLOUR)
    hide_border(picture)
    return picture


def hide_border(picture: Array) -> None:
    """Mark a picture's outermost pixels as not shown, since all that lies beyond repeats them."""
    picture[[0, -1], :, -1] = 0
    picture[:, [0, -1], -1] = 0


@kernel
def _sample(picture: Array, x: float, y: float, to_picture: Matrix) -> Array:
    """Return a picture's planes at the cells' corners: (PLANES, corners)."""
    a = f32(CELL_PX * to_picture[0])
    b = f32(CELL_PX * to_picture[1])
    c = f32(CELL_PX * to_picture[2])
    d = f32(CELL_PX * to_picture[3])
    height, width, _ = picture.shape
    flat = picture.ravel()
    row = PLANES * width
    planes = np.empty((PLANES, _CORNERS**2), f32)
    for i in range(_CORNERS**2):
        u = a * _CORNER_X[i] + b * _CORNER_Y[i] + f32(x)
        v = c * _CORNER_X[i] + d * _CORNER_Y[i] + f32(y)
        u = min(u, f32(width - 1.001)) if u > 0 else f32(0)  # a NaN too
        v = min(v, f32(height - 1.001)) if v > 0 else f32(0)
        right = u - np.floor(u)
        down = v - np.floor(v)
        first = np.int32(v) * row + np.int32(u) * PLANES
        for plane in range(PLANES):
            above = first + plane
            upper = flat[np.uint64(above)]
            lower = flat[np.uint64(above + row)]
            upper += right * (flat[np.uint64(above + PLANES)] - upper)
            lower += right * (flat[np.uint64(above + row + PLANES)] - lower)
            planes[plane, i] = upper + down * (lower - upper)
    return planes


@kernel
def draw_picture(picture: Array, x: float, y: float, to_picture: Matrix, out: Array) -> None:
    """Write the two gradients, the intensity and the colour edges around a point of a picture.

    `to_picture` takes offsets in the heading frame, and `out` is (4, GRID, GRID) flattened. The
    gradients have the signs of the events that a move along their axes would fire.
    """
    channels = out.reshape(4, GRID * GRID)
    grey, red, blue, shown = _sample(picture, x, y, to_picture)
    middle = GRID // 2 * _CORNERS + GRID // 2
    for row in range(GRID):
        for column in range(GRID):
            i = np.uint64(row * _CORNERS + column)
            right = i + np.uint64(1)
            below = i + np.uint64(_CORNERS)
            far = below + np.uint64(1)
            cell = np.uint64(row * GRID + column)
            weight = f32(4) * min(shown[i], shown[far])
            channels[0, cell] = weight * (grey[i] + grey[below] - grey[right] - grey[far])
            channels[1, cell] = weight * (grey[i] + grey[right] - grey[below] - grey[far])
            mean = (grey[i] + grey[right] + grey[below] + grey[far]) / f32(4)
            channels[2, cell] = weight * (mean - grey[middle]) / f32(4)
            redder = red[i] + red[below] - red[right] - red[far]
            bluer = blue[i] + blue[below] - blue[right] - blue[far]
            channels[3, cell] = weight * (abs(redder) + abs(bluer)) / f32(2)
