"""A picture of a moving object's edges, made from its events. It stands in for a frame."""

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.objects.geometry.plane import project

_MOST_EVENTS = 20_000
_FEWEST_EVENTS = 300
_MEAN_LEVEL = 16  # grey levels, inside the outline


@kernel
def _add_events(events: Array, times_us: Array, to_last: Array, counts: Array) -> None:
    """Count each supported event where its point of the plane has moved to by the last time."""
    height, width = counts.shape
    index = 0
    for event in events:
        while index + 2 < len(times_us) and event.t_us >= times_us[index + 1]:
            index += 1
        share = (event.t_us - times_us[index]) / (times_us[index + 1] - times_us[index])
        if not event.supported or share < 0:
            continue
        early_x, early_y, _ = project(to_last[index], float(event.x), float(event.y))
        late_x, late_y, _ = project(to_last[index + 1], float(event.x), float(event.y))
        x = early_x + share * (late_x - early_x)
        y = early_y + share * (late_y - early_y)
        if 0 <= x < width - 1 and 0 <= y < height - 1:
            column = int(x)
            row = int(y)
            x -= column
            y -= row
            counts[row, column] += (1 - x) * (1 - y)
            counts[row, column + 1] += x * (1 - y)
            counts[row + 1, column] += (1 - x) * y
            counts[row + 1, column + 1] += x * y


def edge_picture(
    events: Array, times_us: Array, corners: Array, size: tuple[int, int]
) -> Frame | None:
    """Return the picture as of the last of the times, if there are enough events.

    Args:
        events: `KEPT_EVENT`s, up to the last time.
        times_us: (n,), rising, with n at least 2.
        corners: (n, 4, 2). The object's outline at those times, in raw pixels.
        size: The sensor's width and height.
    """
    corners = corners.astype(np.float32)
    to_last = np.array([cv2.getPerspectiveTransform(each, corners[-1]) for each in corners])
    counts = np.zeros(size[::-1], np.float32)
    _add_events(np.ascontiguousarray(events[-_MOST_EVENTS:]), times_us, to_last, counts)
    left, top, width, height = cv2.boundingRect(corners[-1].clip(0, size).astype(np.float32))
    count = counts[top : top + height, left : left + width].sum()
    if count < _FEWEST_EVENTS:
        return None
    scale = float(_MEAN_LEVEL * width * height / count)
    return Frame(cv2.convertScaleAbs(counts, alpha=scale), int(times_us[-1]))
