"""`gostop view`."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from gostop_ros.cli.common import InputArgument, reading_progress, warn, with_flags
from gostop_ros.cli.flags.object import ObjectOption, ObjectSizeOption, choices_of
from gostop_ros.cli.flags.span import SPAN_FLAGS, open_span
from gostop_ros.core.errors import GostopError, needing_extra
from gostop_ros.core.outputs import check_outputs, check_room, replacing
from gostop_ros.core.paths import cache_path
from gostop_ros.settings import InputSettings, TrackingSettings


@with_flags(TrackingSettings.declared() | InputSettings.declared() | SPAN_FLAGS)
def view(
    recording_path: InputArgument,
    save: Annotated[
        Path | None, typer.Option(help="Write this .rrd file, and open no window.")
    ] = None,
    seeds: Annotated[
        Path | None, typer.Option(help="Track the points in this file instead of detected corners.")
    ] = None,
    truth: Annotated[
        Path | None,
        typer.Option(
            help="Show these true tracks and each track's error. Their first rows are the seeds."
        ),
    ] = None,
    outlines: ObjectOption = None,
    object_size: ObjectSizeOption = None,
    step_ms: Annotated[
        int, typer.Option(min=1, max=1000, help="The time between the moments that are shown.")
    ] = 10,
    **given: Any,
) -> None:
    """Track a recording, and show it in Rerun's viewer."""
    import cv2

    with needing_extra("view", "gostop view"):
        from gostop_ros.drawing.rerun_file import RerunFile
    from gostop_ros.evaluation.metrics import split_by_id
    from gostop_ros.objects.offline import objects_watcher
    from gostop_ros.objects.tracker import ObjectTracker
    from gostop_ros.streams.inputs import input_files
    from gostop_ros.streams.track_files import read_table
    from gostop_ros.tracking.offline import Watcher, files_read, track_recording

    if save and save.suffix.lower() != ".rrd":
        raise GostopError(f"the file {save.name} must be named .rrd")
    if not (save or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise GostopError("there is no display for the viewer: write a file with --save")
    check_outputs([save], [*input_files(recording_path), seeds, truth, *files_read(given)])
    cv2.setNumThreads(1)
    recording = open_span(recording_path, given)
    true_tracks = split_by_id(read_table(truth)) if truth else {}
    points, placements = choices_of(recording, seeds or truth, outlines, object_size, given)
    objects = ObjectTracker(recording.calibration)
    watchers = [objects_watcher(objects, recording, placements, None)] if placements else []

    with ExitStack() as stack:
        if save:
            path = stack.enter_context(replacing(save))
        else:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tracks.rrd")
        with (
            RerunFile(path, recording, 1000 * step_ms, objects, true_tracks) as file,
            reading_progress("Tracking", recording) as advance,
        ):
            track_recording(
                recording,
                TrackingSettings.picked_from(given),
                lambda rows: advance(rows["t_us"].max(initial=0)),
                points,
                lambda seed, reason: warn([f"seed {seed.id} was not tracked: {reason}"]),
                [*watchers, Watcher(1000 * step_ms, file.write)],
            )
        check_room(path)
        if not save:
            _show(path)
    if save:
        print(f"wrote {save}")


def _show(path: Path) -> None:
    """Run Rerun's viewer on a file until it is closed."""
    # The viewer gets settings of its own, so that turning its analytics off leaves the user's.
    environment = {"RUST_LOG": "warn"} | os.environ | {"XDG_CONFIG_HOME": str(cache_path("rerun"))}
    rerun = [sys.executable, "-m", "rerun"]
    subprocess.run(
        [*rerun, "analytics", "disable"], env=environment, capture_output=True, check=True
    )
    # By default it would listen on every interface.
    flags = ["--bind", "127.0.0.1", "--port", "auto", "--hide-welcome-screen"]
    if subprocess.run([*rerun, *flags, path], env=environment, check=False).returncode:
        raise GostopError("Rerun's viewer failed: write a file with --save, to open elsewhere")
