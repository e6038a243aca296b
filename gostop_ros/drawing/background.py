"""A picture of the scene, from a frame and from events."""

import cv2
import numpy as np

from gostop_ros.core.records import Array, Frame
from gostop_ros.tracking.engine import Engine

EVENT_BGR = np.array([(235, 140, 60), (215, 120, 225)], np.uint8)  # OFF, ON

_WHITE_LEVEL = 180  # of a frame's bright parts, so that marks are brighter still
_WHITE_PERCENTILE = 98
_DARKEST_WHITE = 6  # a frame whose bright parts are below this shows only noise
_STALE_US = 500_000
_NO_FRAME_LEVEL = 24
_SPAN_BESIDE_FRAME_US = 4000
# With no frame, a fixed number of events draws the edges about as thick at any speed.
_EVENTS_PER_PIXEL = 0.12
_SPANS_US = (4000, 16_000, 64_000, 256_000)


def brightened(frame: Frame) -> Array | None:
    """Return a frame in grey, scaled to a fixed brightness, or None if it is all but black."""
    grey = frame.grey()
    white = np.percentile(grey[::4, ::4], _WHITE_PERCENTILE)
    if white < _DARKEST_WHITE:
        return None
    levels = np.minimum(np.arange(256) / white, 1.15) ** 0.8  # the power lifts the shadows
    return np.asarray(cv2.LUT(grey, (_WHITE_LEVEL * levels).astype(np.uint8)))


def draw_events(events: Array, size: tuple[int, int], grey: Array | None = None) -> Array:
    """Return a BGR picture of events in time order: a tint on `grey`, or alone, fading with age."""
    width, height = size
    if grey is None:
        image = np.full((height, width, 3), _NO_FRAME_LEVEL, np.uint8)
        opacity = np.linspace(0.3, 1, len(events), dtype=np.float32)[:, None]
    else:
        image = np.asarray(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), np.uint8)
        opacity = np.full((1, 1), 0.4, np.float32)
    pixels = (events["y"], events["x"])
    image[pixels] = (1 - opacity) * image[pixels] + opacity * EVENT_BGR[events["on"]]
    return image


def events_for_picture(size: tuple[int, int]) -> int:
    """Return how many events make a picture with no frame."""
    width, height = size
    return round(_EVENTS_PER_PIXEL * width * height)


def draw_background(engine: Engine) -> Array:
    """Return the newest frame with the newest events on it, or events alone if it shows nothing."""
    frame = engine.newest_frame
    is_fresh = frame and engine.now_us - frame.t_us < _STALE_US
    grey = brightened(frame) if frame and is_fresh else None
    count = events_for_picture(engine.size)
    for span_us in _SPANS_US if grey is None else (_SPAN_BESIDE_FRAME_US,):
        events = engine.recent_events(span_us)
        events = events[events["supported"] != 0]
        if len(events) >= count:
            break
    return draw_events(events[-count:], engine.size, grey)
