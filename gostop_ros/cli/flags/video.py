"""The flags with which a command writes a video, and the watcher that draws it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.core.parameters import Settings, parameter

if TYPE_CHECKING:
    from gostop_ros.objects.tracker import ObjectTracker
    from gostop_ros.tracking.offline import Watcher

VideoOption = Annotated[
    Path | None, typer.Option(help="Write a video of the tracks to this .mp4, .gif or .avi file.")
]


@dataclass(frozen=True)
class VideoSettings(Settings):
    """How a recording's video is drawn."""

    video_speed: float = parameter(
        1.0, "The video's speed. At 0.1 it shows ten times as many moments.", bounds=(0.025, 100)
    )
    video_zoom: int = parameter(2, "The video's size, in sensor sizes.", bounds=(1, 4))


VIDEO_FLAGS = VideoSettings.declared()


def video_watcher(
    files: ExitStack, path: Path, given: Mapping[str, Any], objects: "ObjectTracker"
) -> "Watcher":
    """Return a watcher that draws tracks and objects into a video, which `files` closes."""
    from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ, draw_overlay
    from gostop_ros.drawing.video import Video
    from gostop_ros.tracking.offline import Watcher

    settings = VideoSettings.picked_from(given)
    video = files.enter_context(Video(path))
    # Whole milliseconds, because the engine pauses at the common divisor of all the intervals.
    interval_us = 1000 * round(1000 * settings.video_speed / OVERLAY_RATE_HZ)
    return Watcher(
        interval_us, lambda engine: video.write(draw_overlay(engine, settings.video_zoom, objects))
    )
