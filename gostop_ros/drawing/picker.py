"""Choose points and boxes in a picture of a recording, with the mouse."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from matplotlib.backend_bases import MouseButton
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, EventBatch, Frame, joined
from gostop_ros.drawing.background import brightened, draw_events, events_for_picture
from gostop_ros.objects.outlines import as_corners
from gostop_ros.streams.recording import Recording
from gostop_ros.tracking.event_ring import LOOKAHEAD, EventRing
from gostop_ros.tracking.seeding.corners import is_trackable

_HELP = (
    "Click a point, or drag a box round an object. Right-click undoes, Enter saves, Esc cancels."
)
_LEAST_DRAG_PX = 4
_COLOUR = "lime"


@dataclass(frozen=True)
class Still:
    """A picture of one moment. `grey` is the frame that it shows, if it shows one."""

    t_us: int
    rgb: Array
    grey: Array | None = None


def still_at(recording: Recording, t_us: int) -> Still:
    """Return the first frame from a time on that is not black, or else a picture of the events."""
    for item in recording.items() if recording.has_frames else ():
        if isinstance(item, Frame) and (item.t_us >= t_us or t_us <= recording.start_us):
            shown = brightened(item)
            if shown is not None:
                return Still(item.t_us, cv2.cvtColor(shown, cv2.COLOR_GRAY2RGB), item.grey())
    events = _events_from(recording, t_us)
    if len(events) == 0:
        raise GostopError(f"{recording.path} shows nothing from that time on")
    middle_us = int(events["t_us"][len(events) // 2])
    return Still(middle_us, draw_events(events, recording.size)[..., ::-1])


def _events_from(recording: Recording, t_us: int) -> Array:
    """Return enough `KEPT_EVENT`s for a picture, from a time on, without the noise."""
    ring = EventRing(recording.size)
    wanted = events_for_picture(recording.size)
    parts = [ring.take(0, 0)]
    count = 0
    for item in recording.items():
        if isinstance(item, EventBatch) and item.t_us >= t_us:
            start = ring.head
            ring.append(item.events[item.events["t_us"] >= t_us][:LOOKAHEAD])
            kept = ring.take(start, ring.head)
            parts.append(np.compress(kept["supported"], kept))
            count += len(parts[-1])
            if count >= wanted:
                break
    return joined(parts, parts[0].dtype)[:wanted]


class Picker:
    """Shows a still in a figure, and collects the user's points and boxes.

    Attributes:
        is_finished: Whether the user has pressed Enter or Esc.
    """

    def __init__(self, figure: Figure, still: Still) -> None:
        self.is_finished = False
        self._still = still
        self._size = (still.rgb.shape[1], still.rgb.shape[0])
        self._figure = figure
        self._choices: list[Line2D | Rectangle] = []
        self._pressed_xy: Array | None = None
        self._axes = figure.subplots()
        self._axes.imshow(still.rgb)
        self._axes.set_autoscale_on(False)
        self._band = self._new_box(0, 0, 0, 0)
        self._band.set_linestyle(":")
        self._redraw()
        figure.canvas.mpl_connect("button_press_event", self._on_press)
        figure.canvas.mpl_connect("motion_notify_event", self._on_move)
        figure.canvas.mpl_connect("button_release_event", self._on_release)
        figure.canvas.mpl_connect("key_press_event", self._on_key)

    @property
    def points(self) -> Array:
        """The (n, 2) points so far, in raw pixels."""
        marks = [mark.get_xydata() for mark in self._choices if isinstance(mark, Line2D)]
        return np.array(marks, float).reshape(-1, 2)

    @property
    def boxes(self) -> list[tuple[float, float, float, float]]:
        """The x, y, width and height of each box so far."""
        return [box.get_bbox().bounds for box in self._choices if isinstance(box, Rectangle)]

    def _new_box(self, x: float, y: float, width: float, height: float) -> Rectangle:
        box = Rectangle((x, y), width, height, fill=False, color=_COLOUR)
        self._axes.add_patch(box)
        return box

    def _xy(self, event: Any) -> Array:
        """Return the mouse's place, kept inside the image."""
        xy = self._axes.transData.inverted().transform((event.x, event.y))
        return np.asarray(np.clip(xy, 0, np.subtract(self._size, 1)))

    def _on_press(self, event: Any) -> None:
        if event.inaxes is not self._axes or self._figure.canvas.widgetlock.locked():
            return  # the toolbar holds that lock while it zooms or pans
        if event.button == MouseButton.LEFT:
            self._pressed_xy = self._xy(event)
        elif event.button == MouseButton.RIGHT and self._choices:
            self._choices.pop().remove()
            self._redraw()

    def _on_move(self, event: Any) -> None:
        if self._pressed_xy is not None:
            self._band.set_bounds(*self._pressed_xy, *(self._xy(event) - self._pressed_xy))
            self._figure.canvas.draw_idle()

    def _on_release(self, event: Any) -> None:
        if self._pressed_xy is None:
            return
        low, high = np.rint(np.sort([self._pressed_xy, self._xy(event)], axis=0))
        problem = ""
        try:
            if (high - low).max() < _LEAST_DRAG_PX:
                self._add_point(*self._pressed_xy)
            else:
                self._add_box(*low, *(high - low))
        except GostopError as error:
            problem = f"Not added: {error}."
        self._pressed_xy = None
        self._band.set_bounds(0, 0, 0, 0)
        self._redraw(problem)

    def _add_point(self, x: float, y: float) -> None:
        if self._still.grey is not None and not is_trackable(self._still.grey, x, y):
            raise GostopError("there is no corner or texture there")
        self._choices += self._axes.plot(x, y, "s", color=_COLOUR, fillstyle="none")

    def _add_box(self, x: float, y: float, width: float, height: float) -> None:
        as_corners((x, y, width, height), self._size)
        self._choices.append(self._new_box(x, y, width, height))

    def _on_key(self, event: Any) -> None:
        if event.key == "escape":
            self._choices.clear()
        if event.key in ("enter", "escape"):
            self.is_finished = True

    def _redraw(self, problem: str = "") -> None:
        status = f"Points: {len(self.points)}. Boxes: {len(self.boxes)}. {problem}"
        self._axes.set_title(f"{_HELP}\n{status}", fontsize=10)
        self._figure.canvas.draw_idle()
