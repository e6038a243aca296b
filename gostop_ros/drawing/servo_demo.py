"""What the servo's demo shows: captioned overlays, and a plot of the error."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from gostop_ros.core.records import Array

_ZOOM = 2
_CAPTION_PX = 28


@dataclass(frozen=True)
class Moment:
    """The simulated time, the true error then, and what was being done to the arm."""

    seconds: float
    error_px: float
    doing: str


def captioned(overlay: Array, goal_xy: Array, moment: Moment) -> Array:
    """The overlay, enlarged, with a red cross where each feature belongs."""
    image = cv2.resize(overlay, None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_CUBIC)
    for centre in np.rint((goal_xy + 0.5) * _ZOOM - 0.5).astype(int).tolist():
        cv2.drawMarker(image, centre, (60, 60, 255), cv2.MARKER_CROSS, 11, 2)
    image = cv2.copyMakeBorder(image, _CAPTION_PX, 0, 0, 0, cv2.BORDER_CONSTANT)
    caption = f"{moment.seconds:4.1f} s   true error {moment.error_px:5.1f} px   {moment.doing}"
    cv2.putText(image, caption, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255,) * 3, 1, cv2.LINE_AA)
    return image


def plot_errors(moments: list[Moment], path: Path) -> None:
    """The true error over time, on a log scale."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, labelled = figure.subplots(), set()
    for servoing, group in itertools.groupby(moments, lambda moment: moment.doing == "servoing"):
        seconds, errors_px = np.transpose([(moment.seconds, moment.error_px) for moment in group])
        label = "servo enabled" if servoing else "servo disabled"
        colour = "C0" if servoing else "0.6"
        axes.semilogy(seconds, errors_px, colour, label=None if label in labelled else label)
        labelled.add(label)
    axes.set(xlabel="simulated time, s", ylabel="true error, px", ylim=(0.02, 300))
    axes.set_title("The arm is carried 10 cm and 20° away, and servos back")
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=120)
