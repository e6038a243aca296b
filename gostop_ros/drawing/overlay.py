"""A picture of the tracks, over the newest frame and the newest events."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.tracks import State

OVERLAY_RATE_HZ = 25
_EVENT_SPAN_US = 4000
_TRAIL_US = 300_000
_EVENT_BGR = np.array([(235, 140, 60), (215, 120, 225)], np.uint8)  # OFF, ON
_STATE_BGR = {State.TRACKING: (60, 255, 60), State.COASTING: (0, 200, 255)}
_FRACTION_BITS = 4


def draw_overlay(engine: Engine, zoom: int = 1) -> Array:
    """A BGR image. Chosen tracks are squares, and detected ones circles; colour shows the state."""
    frame, (width, height) = engine.newest_frame, engine.size
    grey = frame.image if frame else np.zeros((height, width), np.uint8)
    image = cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=0.75, beta=10), cv2.COLOR_GRAY2BGR)
    events = engine.recent_events(_EVENT_SPAN_US)
    events = events[events["supported"] != 0]
    under = image[events["y"], events["x"]]
    image[events["y"], events["x"]] = under // 2 + _EVENT_BGR[events["on"]] // 2
    image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)

    tracks = engine.living_tracks()
    for track, trail in zip(tracks, engine.trails(), strict=True):
        recent = trail[trail["t_us"] >= engine.now_us - _TRAIL_US]
        recent = recent[np.argsort(recent["t_us"])]
        path = np.column_stack([np.append(recent[axis], track[axis]) for axis in "xy"])
        fine = np.rint(((path + 0.5) * zoom - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
        colour, radius = _STATE_BGR[track["state"]], (2 + zoom) << _FRACTION_BITS
        style = (colour, 1, cv2.LINE_AA, _FRACTION_BITS)
        cv2.polylines(image, [fine], False, *style)
        if track["chosen"]:
            cv2.rectangle(image, (fine[-1] - radius).tolist(), (fine[-1] + radius).tolist(), *style)
        else:
            cv2.circle(image, fine[-1].tolist(), radius, *style)
        _label(
            image,
            str(track["id"]),
            ((fine[-1] >> _FRACTION_BITS) + (4 + zoom, -3)).tolist(),
            colour,
            zoom,
        )

    states = tracks["state"]
    for line, state in enumerate((State.TRACKING, State.COASTING)):
        corner = [4, len(image) - 5 - (1 - line) * (8 + 4 * zoom)]
        _label(image, f"{state.name} {np.sum(states == state)}", corner, _STATE_BGR[state], zoom)
    return image


def _label(
    image: Array, text: str, corner: list[int], colour: tuple[int, int, int], zoom: int
) -> None:
    for shift, ink in ((1, (0, 0, 0)), (0, colour)):  # a shadow keeps it legible on white
        at = (corner[0] + shift, corner[1] + shift)
        cv2.putText(
            image, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.22 + 0.12 * zoom, ink, 1, cv2.LINE_AA
        )
