"""`gostop track`."""

import dataclasses
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from gostop_ros.cli.common import (
    InputArgument,
    reading_progress,
    warn,
    with_flags,
)
from gostop_ros.cli.flags.object import ObjectOption, ObjectSizeOption, choices_of
from gostop_ros.cli.flags.span import SPAN_FLAGS, open_span
from gostop_ros.cli.flags.video import VIDEO_FLAGS, VideoOption, video_watcher
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_outputs, descriptor_of, replacing
from gostop_ros.settings import InputSettings, TrackerNodeSettings, TrackingSettings

if TYPE_CHECKING:
    from gostop_ros.core.records import Array
    from gostop_ros.streams.calibration.intrinsics import Calibration
    from gostop_ros.tracking.offline import Watcher
    from gostop_ros.tracking.tracks import Sink


@with_flags(TrackingSettings.declared() | InputSettings.declared() | SPAN_FLAGS | VIDEO_FLAGS)
def track(
    recording_path: InputArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            help="The track file to write, as rows of id seconds x y. A .csv file has commas and"
            " a header. With --calibration, the rows end in undistorted, normalised coordinates."
        ),
    ] = None,
    seeds: Annotated[
        Path | None,
        typer.Option(
            help="Track the points in this file instead of detected corners. Its rows are"
            " id seconds x y, and each id's first row is used. It may hold objects too."
        ),
    ] = None,
    video: VideoOption = None,
    stats: Annotated[
        Path | None, typer.Option(help="Write the run's CPU time and counters to this JSON file.")
    ] = None,
    states: Annotated[
        Path | None,
        typer.Option(help="Write what the tracker node would publish to this CSV file."),
    ] = None,
    outlines: ObjectOption = None,
    object_size: ObjectSizeOption = None,
    objects: Annotated[
        Path | None, typer.Option(help="Write the objects' outlines and poses to this CSV file.")
    ] = None,
    **given: Any,
) -> None:
    """Track features in a recording, without ROS."""
    import cv2

    from gostop_ros.objects.offline import objects_watcher
    from gostop_ros.objects.report import ObjectsFile
    from gostop_ros.objects.tracker import ObjectTracker
    from gostop_ros.streams.inputs import input_files
    from gostop_ros.tracking.offline import files_read, track_recording

    outputs = [path for path in (output, video, stats, states, objects) if path]
    if not outputs:
        raise GostopError(
            "there is nothing to write: give --output, --video, --states, --objects or --stats"
        )
    inputs = [*input_files(recording_path), seeds, *files_read(given)]
    check_outputs(outputs, inputs, keep_simulated=True)
    cv2.setNumThreads(1)  # its thread pool costs more than it saves on images this small
    recording = open_span(recording_path, given)
    # Only if it is asked for: programs count on a track file having four columns.
    undistortion = recording.calibration if given.get("calibration") else None
    points, placements = choices_of(recording, seeds, outlines, object_size, given)
    if objects and not placements:
        raise GostopError("--objects needs an object to track: give --object")
    object_tracker = ObjectTracker(recording.calibration)
    refusals: list[str] = []

    # Every file is closed before the first takes the place of an older one.
    with (
        ExitStack() as replacements,
        ExitStack() as files,
        reading_progress("Tracking", recording) as advance,
    ):
        scratch = {path: replacements.enter_context(replacing(path)) for path in reversed(outputs)}
        tracks_file = files.enter_context(scratch[output].open("w")) if output else None
        write = _rows_writer(tracks_file, undistortion)
        watchers = []
        if placements:
            file = files.enter_context(scratch[objects].open("w")) if objects else None
            on_reports = ObjectsFile(file, bool(object_size)).write if file else None
            watchers.append(objects_watcher(object_tracker, recording, placements, on_reports))
        if video:
            watchers.append(video_watcher(files, scratch[video], given, object_tracker))
        if states:
            states_file = files.enter_context(scratch[states].open("w"))
            watchers.append(_states_watcher(states_file, recording.calibration))

        def on_rows(rows: "Array") -> None:
            write(rows)
            advance(rows["t_us"].max(initial=0))

        def on_refusal(seed: Any, reason: str) -> None:
            refusals.append(f"seed {seed.id} was not tracked: {reason}")

        settings = TrackingSettings.picked_from(given)
        run_stats = track_recording(recording, settings, on_rows, points, on_refusal, watchers)
        if points is not None and len(refusals) == len(points):
            raise GostopError(f"no seed could be tracked; {refusals[0]}")
        if stats:
            scratch[stats].write_text(json.dumps(dataclasses.asdict(run_stats), indent=2))
    warn(refusals)
    writes_to_stdout = any(descriptor_of(path) == 1 for path in outputs)
    print(
        f"wrote {outputs[0]}: {run_stats.tracks} tracks over {run_stats.recording_s:.2f} s,"
        f" in {run_stats.tracking_cpu_s:.2f} s of CPU",
        file=sys.stderr if writes_to_stdout else sys.stdout,
    )


def _rows_writer(file: TextIO | None, calibration: "Calibration | None") -> "Sink":
    """Begin a track file, if there is one, and return a function that appends rows to it."""
    from gostop_ros.streams.track_files import write_header, write_rows

    if not file:
        return lambda rows: None
    write_header(file, calibration)
    return lambda rows: write_rows(file, rows, calibration)


def _states_watcher(file: TextIO, calibration: "Calibration | None") -> "Watcher":
    """Return a watcher that writes the tracks' states at the node's default publishing rate."""
    from gostop_ros.tracking.offline import Watcher
    from gostop_ros.tracking.states_file import StatesFile

    states = StatesFile(file, calibration)
    return Watcher(round(1e6 / TrackerNodeSettings.publish_rate_hz), states.write)
