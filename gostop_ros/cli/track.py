"""`gostop track`."""

import dataclasses
import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import InputArgument, reading, warn, with_flags
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.settings import InputSettings, TrackerNodeSettings, TrackingSettings

if TYPE_CHECKING:
    from gostop_ros.tracking.offline import Watcher

_VIDEO_ZOOM = 2
_INPUT_FLAGS = {k: v for k, v in InputSettings.declared().items() if k != "calibration"}


@with_flags(TrackingSettings.declared() | _INPUT_FLAGS)
def track(
    recording_path: InputArgument,
    output: Annotated[Path, typer.Option(help="Track file to write: rows of id seconds x y.")],
    seeds: Annotated[
        Path | None, typer.Option(help="Track only each id's first point in this file.")
    ] = None,
    video: Annotated[
        Path | None, typer.Option(help="Write the overlay to an .mp4 or .avi file.")
    ] = None,
    stats: Annotated[Path | None, typer.Option(help="Write the run's cost as JSON.")] = None,
    states: Annotated[
        Path | None, typer.Option(help="Write what the node would publish, as CSV.")
    ] = None,
    **given: Any,
) -> None:
    """Track a recording offline."""
    import cv2

    from gostop_ros.streams.inputs import input_files, open_recording
    from gostop_ros.streams.track_files import write_rows
    from gostop_ros.tracking.offline import files_read, seeds_for, track_recording

    inputs = [*input_files(recording_path), seeds, *files_read(given)]
    check_outputs([output, video, stats, states], inputs)
    cv2.setNumThreads(1)  # its pool costs more than it saves on images this small
    recording = open_recording(recording_path, InputSettings.picked_from(given))
    points = seeds_for(recording, seeds, given) if seeds else None
    refusals: list[str] = []
    with ExitStack() as files, reading("Tracking", recording) as advance:
        tracks_file = files.enter_context(files.enter_context(replacing(output)).open("w"))

        def on_rows(rows: Any) -> None:
            write_rows(tracks_file, rows)
            advance(rows["t_us"].max(initial=0))

        cost = track_recording(
            recording,
            TrackingSettings.picked_from(given),
            on_rows,
            points,
            lambda seed, reason: refusals.append(f"seed {seed.id} was not tracked: {reason}"),
            _watchers(files, video, states),
        )
        if points is not None and len(refusals) == len(points):
            raise GostopError(f"no seed could be tracked; {refusals[0]}")
        if stats:
            files.enter_context(replacing(stats)).write_text(
                json.dumps(dataclasses.asdict(cost), indent=2)
            )
    warn(refusals)
    print(
        f"wrote {output}: {cost.tracks} tracks over {cost.recording_s:.2f} s,"
        f" in {cost.tracking_cpu_s:.2f} s of CPU"
    )


def _watchers(
    files: ExitStack, video_path: Path | None, states_path: Path | None
) -> "list[Watcher]":
    from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ, draw_overlay
    from gostop_ros.drawing.video import Video
    from gostop_ros.tracking.offline import Watcher
    from gostop_ros.tracking.states_file import StatesFile

    watchers = []
    if video_path:
        video = files.enter_context(Video(files.enter_context(replacing(video_path))))
        watchers.append(
            Watcher(
                1_000_000 // OVERLAY_RATE_HZ,
                lambda engine: video.write(draw_overlay(engine, _VIDEO_ZOOM)),
            )
        )
    if states_path:
        states = StatesFile(
            files.enter_context(files.enter_context(replacing(states_path)).open("w"))
        )
        watchers.append(Watcher(round(1e6 / TrackerNodeSettings.publish_rate_hz), states.write))
    return watchers
