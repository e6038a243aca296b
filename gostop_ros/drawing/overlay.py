"""Draw the tracks over the newest frame and the newest events."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State, positions

OVERLAY_RATE_HZ = 25
_EVENT_SPAN_US = 4000
_TRAIL_SPAN_US = 300_000
_EVENT_BGR = np.array([(235, 140, 60), (215, 120, 225)], np.uint8)  # OFF, ON
_STATE_BGR = {State.TRACKING: (60, 255, 60), State.COASTING: (0, 200, 255)}
_FRACTION_BITS = 4  # OpenCV takes sub-pixel positions in fixed point


def draw_overlay(engine: Engine, zoom: int = 1) -> Array:
    """Return a BGR picture of the engine's tracks, `zoom` times the size of the sensor.

    Chosen tracks are squares, and detected ones are circles. The colour shows the state.
    """
    image = cv2.resize(_background(engine), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)

    tracks = engine.living_tracks()
    for track, xy, trail in zip(tracks, positions(tracks), engine.trails(), strict=True):
        recent = trail[trail["t_us"] >= engine.now_us - _TRAIL_SPAN_US]
        recent = recent[np.argsort(recent["t_us"])]
        _draw_track(image, track, np.vstack([positions(recent), xy]), zoom)

    line_height_px = 8 + 4 * zoom
    baseline = len(image) - 5 - line_height_px
    for state, colour in _STATE_BGR.items():
        count = np.count_nonzero(tracks["state"] == state)
        _draw_text(image, f"{state.name} {count}", (4, baseline), colour, zoom)
        baseline += line_height_px
    return image


def _background(engine: Engine) -> Array:
    """Return the newest frame in BGR, dimmed, and tinted where events passed the noise filter."""
    width, height = engine.size
    frame = engine.newest_frame
    grey = frame.grey() if frame else np.zeros((height, width), np.uint8)
    image = cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=0.75, beta=10), cv2.COLOR_GRAY2BGR)
    events = engine.recent_events(_EVENT_SPAN_US)
    events = events[events["supported"] != 0]
    pixels = (events["y"], events["x"])
    image[pixels] = image[pixels] // 2 + _EVENT_BGR[events["on"]] // 2
    return image


def _draw_track(image: Array, track: Array, path_xy: Array, zoom: int) -> None:
    """Draw a track's (N, 2) path in sensor pixels, with its marker and its id at the end."""
    zoomed = (path_xy + 0.5) * zoom - 0.5
    path = np.rint(zoomed * 2**_FRACTION_BITS).astype(np.int32)
    head = path[-1]
    radius = (2 + zoom) << _FRACTION_BITS
    colour = _STATE_BGR[State(int(track["state"]))]
    style = (colour, 1, cv2.LINE_AA, _FRACTION_BITS)
    cv2.polylines(image, [path], False, *style)
    if track["chosen"]:
        cv2.rectangle(image, (head - radius).tolist(), (head + radius).tolist(), *style)
    else:
        cv2.circle(image, head.tolist(), radius, *style)
    x, y = (head >> _FRACTION_BITS).tolist()
    _draw_text(image, str(track["id"]), (x + 4 + zoom, y - 3), colour, zoom)


def _draw_text(
    image: Array, text: str, origin: tuple[int, int], colour: tuple[int, int, int], zoom: int
) -> None:
    """Draw text from its lower left corner, with a shadow that keeps it legible on white."""
    x, y = origin
    font = cv2.FONT_HERSHEY_SIMPLEX
    scale = 0.22 + 0.12 * zoom
    cv2.putText(image, text, (x + 1, y + 1), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
    cv2.putText(image, text, origin, font, scale, colour, 1, cv2.LINE_AA)
