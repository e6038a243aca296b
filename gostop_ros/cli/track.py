"""`gostop track`."""

import dataclasses
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gostop_ros.cli.common import progress_bar, with_flags
from gostop_ros.errors import GostopError
from gostop_ros.outputs import check_outputs, replacing
from gostop_ros.settings import MAX_TRACKS, TrackerNodeSettings, TrackingSettings

if TYPE_CHECKING:
    from gostop_ros.tracking.offline import Watcher

_VIDEO_ZOOM = 2


@with_flags(TrackingSettings.declared())
def track(
    recording_path: Annotated[Path, typer.Argument(metavar="INPUT", help="An .aedat4 recording.")],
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
    read_too = [
        Path(given[name]) for name in ("policy", "weights", "detect_mask") if given.get(name)
    ]
    check_outputs([output, video, stats, states], [recording_path, seeds, *read_too])

    import cv2

    from gostop_ros.streams.aedat import Recording
    from gostop_ros.streams.track_files import read_seeds, write_rows
    from gostop_ros.tracking.offline import track_recording

    cv2.setNumThreads(1)  # its pool costs more than it saves on images this small
    recording, points = Recording(recording_path), read_seeds(seeds) if seeds else None
    if points is not None and len(points) > (
        most := given.setdefault("max_tracks", min(len(points), MAX_TRACKS))
    ):
        raise GostopError(f"{seeds} has {len(points)} points, but max_tracks is {most}")
    refusals: list[str] = []
    with (
        ExitStack() as files,
        progress_bar("Tracking", recording.end_us - recording.start_us) as advance,
    ):
        tracks_file = files.enter_context(files.enter_context(replacing(output)).open("w"))

        def on_rows(rows: Any) -> None:
            write_rows(tracks_file, rows)
            advance(rows["t_us"].max(initial=0) - recording.start_us)

        cost = track_recording(
            recording,
            TrackingSettings(**given),
            on_rows,
            points,
            lambda seed, reason: refusals.append(f"seed {seed.id} was not tracked: {reason}"),
            _watchers(files, video, states),
            print,
        )
        if points is not None and len(refusals) == len(points):
            raise GostopError(f"no seed could be tracked; {refusals[0]}")
        if stats:
            files.enter_context(replacing(stats)).write_text(
                json.dumps(dataclasses.asdict(cost), indent=2)
            )
    for refusal in refusals:
        print(f"warning: {refusal}", file=sys.stderr)
    print(
        f"wrote {output}: {cost.tracks} tracks over {cost.recording_s:.2f} s,"
        f" in {cost.tracking_cpu_s:.2f} s of CPU"
    )


def _watchers(
    files: ExitStack, video_path: Path | None, states_path: Path | None
) -> "list[Watcher]":
    from gostop_ros.tracking.offline import Watcher
    from gostop_ros.tracking.overlay import OVERLAY_RATE_HZ, Video, draw_overlay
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
