"""Draw objects: their outlines, their names and the axes of their poses."""

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.drawing.pen import STATE_BGR, WHITE, Pen
from gostop_ros.objects.lens import Lens
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.tracking.tracks import State

AXIS_BGR = ((60, 60, 255), (60, 220, 60), (255, 130, 40))  # x, y and z, as in RViz
OUTLINE_BGR = {State.TRACKING: WHITE, State.COASTING: STATE_BGR[State.COASTING]}
_AXIS_SHARE = 0.5  # of the object's shorter side
_LINE_HEIGHT_PX = 10


def axes_xy(report: ObjectReport, lens: Lens) -> Array | None:
    """Return the ends of the x, y and z axes in pixels, (3, 2, 2), if there is a pose to trust."""
    if report.state != State.TRACKING or report.pose is None or report.size_m is None:
        return None
    origin = report.pose[:3, 3]
    tips = origin + _AXIS_SHARE * min(report.size_m) * report.pose[:3, :3].T
    ends = np.stack([np.tile(origin, (3, 1)), tips], axis=1).reshape(6, 3)
    if not (ends[:, 2] > 0).all():
        return None
    return lens.pixels(ends[:, :2] / ends[:, 2:]).reshape(3, 2, 2)


def draw_objects(pen: Pen, objects: ObjectTracker) -> None:
    """Draw each object's last report. A lost one has no place, so it is only listed."""
    lens = Lens(objects.calibration)
    width = min(pen.zoom, 2)
    list_y_px = 0
    for report in objects.reports:
        if report.state == State.LOST:
            list_y_px += _LINE_HEIGHT_PX
            pen.text(f"{report.name} LOST", (2, list_y_px), STATE_BGR[State.LOST])
            continue
        colour = OUTLINE_BGR[report.state]
        pen.edged_lines(report.corners[None], colour, closed=True, width=width)
        pen.text(report.name, report.corners[0] + (0, -4), colour)
        axes = axes_xy(report, lens)
        if axes is not None:
            for axis, axis_colour in zip(axes, AXIS_BGR, strict=True):
                pen.edged_lines(axis[None], axis_colour, width=2)
