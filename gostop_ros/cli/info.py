"""`gostop info`."""

from pathlib import Path
from typing import Annotated

import typer

from gostop_ros.cli.common import JsonFlag, show


def info(
    recording_path: Annotated[Path, typer.Argument(metavar="INPUT", help="An .aedat4 recording.")],
    as_json: JsonFlag = False,
) -> None:
    """Say what a recording holds."""
    from gostop_ros.streams.aedat import Recording
    from gostop_ros.streams.data import EventBatch, Frame

    recording = Recording(recording_path)
    counts, end_us = (
        dict.fromkeys(("events", "on_events", "frames", "imu_samples"), 0),
        recording.end_us,
    )
    for item in recording.items():
        end_us = max(end_us, item.t_us)
        if isinstance(item, EventBatch):
            counts["events"] += len(item.events)
            counts["on_events"] += int(item.events["on"].sum())
        elif isinstance(item, Frame):
            counts["frames"] += 1
        else:
            counts["imu_samples"] += len(item.samples)
    width, height = recording.size
    span = {"start_s": recording.start_us / 1e6, "duration_s": (end_us - recording.start_us) / 1e6}
    show(
        {"camera": recording.camera_name, "width": width, "height": height, **counts, **span},
        as_json,
    )
