"""The pictures of `gostop demo-servo`: captioned overlays, and a plot of the error."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from gostop_ros.core.records import Array

_ZOOM = 2
_CAPTION_HEIGHT_PX = 28
_GOAL_BGR = (60, 60, 255)
_CAPTION_BGR = (255, 255, 255)


@dataclass(frozen=True)
class DemoSample:
    """The simulated time, the true error then, and the operator's activity, such as "servoing"."""

    seconds: float
    error_px: float
    activity: str


def annotate(overlay: Array, goal_xy: Array, sample: DemoSample) -> Array:
    """Return the overlay enlarged, with a caption, and a red cross at each feature's goal."""
    image = cv2.resize(overlay, None, fx=_ZOOM, fy=_ZOOM, interpolation=cv2.INTER_CUBIC)
    for centre in np.rint((goal_xy + 0.5) * _ZOOM - 0.5).astype(int).tolist():
        cv2.drawMarker(image, centre, _GOAL_BGR, cv2.MARKER_CROSS, 11, 2)
    image = cv2.copyMakeBorder(image, _CAPTION_HEIGHT_PX, 0, 0, 0, cv2.BORDER_CONSTANT)
    text = f"{sample.seconds:4.1f} s   true error {sample.error_px:5.1f} px   {sample.activity}"
    cv2.putText(image, text, (8, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, _CAPTION_BGR, 1, cv2.LINE_AA)
    return image


def plot_errors(samples: list[DemoSample], title: str, path: Path) -> None:
    """Write a plot of the true error over time, on a log scale."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    lines_by_label = {}  # so that the legend has each label once
    for servoing, group in itertools.groupby(samples, lambda sample: sample.activity == "servoing"):
        seconds, errors_px = np.transpose([(sample.seconds, sample.error_px) for sample in group])
        label = "servo enabled" if servoing else "servo disabled"
        colour = "C0" if servoing else "0.6"
        lines_by_label[label] = axes.semilogy(seconds, errors_px, colour, label=label)[0]
    axes.set(xlabel="simulated time, s", ylabel="true error, px", ylim=(0.02, 300))
    axes.set_title(title)
    axes.grid(alpha=0.3)
    axes.legend(
        handles=lines_by_label.values(), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    figure.savefig(path, dpi=120)
