"""Track a whole recording, from a file or from arrays."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from gostop_ros.core.errors import GostopError
from gostop_ros.library.arguments import PathLike, placements_of, seeds_of
from gostop_ros.library.keywords import checked, listing, naming_keywords
from gostop_ros.library.results import Records, RowCollector, object_records
from gostop_ros.objects.offline import max_tracks_for, objects_watcher
from gostop_ros.objects.report import ObjectReport
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.settings import InputSettings, TrackingSettings
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.streams.excerpt import excerpt_of
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables.in_memory import HeldEvents, HeldImages, HeldRecording
from gostop_ros.tracking.offline import first_picture_us, make_room, track_recording

logger = logging.getLogger(__name__)

_PARAMETERS = TrackingSettings.declared() | InputSettings.declared()


@listing(_PARAMETERS)
def track(
    events: PathLike | ArrayLike | Mapping[str, Any],
    *,
    images: ArrayLike | Sequence[ArrayLike] | None = None,
    image_times: ArrayLike | None = None,
    exposures: ArrayLike | None = None,
    points: ArrayLike | PathLike | None = None,
    start: float = 0.0,
    end: float = math.inf,
    **parameters: Any,
) -> Records:
    """Track features through a recording, as `gostop track` does.

        rows = gostop_ros.track("clip.aedat4", max_tracks=64)
        rows = gostop_ros.track(events, images=images, image_times=times, points=xy)

    Args:
        events: The path of a recording, or arrays: records, a dict or a data frame with the columns
            t, x, y and p under any usual names, or a table of N x 4 numbers in any usual order. OFF
            is 0 or -1. The unit of time and the sensor's size are inferred, unless the keywords
            `time_unit` and `size` give them.
        images: The same camera's frames, for arrays of events. They are grey or BGR, of integers or
            of floats from 0 to 1.
        image_times: The middle of each image's exposure, on the events' clock and in their unit.
        exposures: How long each image was exposed, or all of them, in that unit.
        points: Track these instead of detected corners. They are N x 2 pixels of the first image,
            or of the start if there is none; or rows of id, seconds, x and y; or a seed file.
        start: Begin this many seconds after the recording's start.
        end: Stop this many seconds after the recording's start.
        **parameters: Any of those listed below.

    Returns:
        A record for each row that the command writes: `id`, `t_us` (microseconds, on the events'
        clock), `x` and `y` (raw pixels), and `state` (a `State`). With the keyword `calibration`,
        it also has the undistorted `x_normalized` and `y_normalized`.

    Raises:
        GostopError: An argument or a file cannot be used. The message says why.
    """
    given = checked(parameters, _PARAMETERS)
    recording = excerpt_of(_open(events, images, image_times, exposures, given), start, end)
    seeds = None
    if points is not None:
        seeds = seeds_of(points, first_picture_us(recording), recording)
        make_room(seeds, "points", given)
    rows = RowCollector(recording.calibration if given.get("calibration") else None)
    settings = TrackingSettings.picked_from(given)
    track_recording(recording, settings, rows.add, seeds, rows.refuse, gives_states=True)
    _warn_of_damage(recording)
    if seeds is not None and len(rows.refusals) == len(seeds):
        raise GostopError(f"no point could be tracked; {next(iter(rows.refusals.values()))}")
    return rows.take()


@listing(_PARAMETERS)
def track_objects(
    events: PathLike | ArrayLike | Mapping[str, Any],
    objects: Mapping[str, ArrayLike] | ArrayLike,
    *,
    sizes_m: Mapping[str, ArrayLike] | ArrayLike | None = None,
    images: ArrayLike | Sequence[ArrayLike] | None = None,
    image_times: ArrayLike | None = None,
    exposures: ArrayLike | None = None,
    start: float = 0.0,
    end: float = math.inf,
    **parameters: Any,
) -> Records:
    """Track objects through a recording, as `gostop track --object` does.

        rows = gostop_ros.track_objects("clip.aedat4", {"lid": (130, 50, 80, 100)})

    Args:
        events: As for `track`.
        objects: A box x, y, width, height, or four corners, clockwise, in the first image or else
            at the start. Several are a dict, by name.
        sizes_m: The width and height of the rectangle that the corners outline, or a dict of them
            by name. An object that has one gets a pose, which needs a calibration.
        images: As for `track`.
        image_times: As for `track`.
        exposures: As for `track`.
        start: As for `track`.
        end: As for `track`.
        **parameters: Any of those listed below.

    Returns:
        A record for each object at 200 Hz: `name`, `t_us`, `state` (a `State`), `corners` (4 x 2
        raw pixels) and `sigma_px`; and `pose` (4 x 4), `twist` (6) and `covariance` (6 x 6) in the
        camera's optical frame, which are NaN without a size. Use only those that are TRACKING.

    Raises:
        GostopError: An argument or a file cannot be used. The message says why.
    """
    given = checked(parameters, _PARAMETERS)
    placements = placements_of(objects, sizes_m)
    recording = excerpt_of(_open(events, images, image_times, exposures, given), start, end)
    given.setdefault("max_tracks", max_tracks_for(len(placements), None))
    reports: list[ObjectReport] = []
    tracker = ObjectTracker(recording.calibration)
    watcher = objects_watcher(tracker, recording, placements, reports.extend)
    settings = TrackingSettings.picked_from(given)
    track_recording(recording, settings, lambda rows: None, watchers=[watcher])
    _warn_of_damage(recording)
    return object_records(reports)


@naming_keywords()
def _open(
    events: Any, images: Any, image_times: Any, exposures: Any, given: Mapping[str, Any]
) -> Recording:
    settings = InputSettings.picked_from(given)
    held_images = HeldImages(images, image_times, exposures)
    if isinstance(events, str | os.PathLike):
        if held_images.size:
            raise GostopError("images go with arrays of events; a file brings its own frames")
        return open_recording(Path(events), settings)
    recording = HeldRecording(HeldEvents.of(events), held_images, settings)
    if settings.calibration:
        path = Path(settings.calibration).expanduser()
        recording.calibration = read_calibration(path, recording.size)
    return recording


def _warn_of_damage(recording: Recording) -> None:
    for line in recording.warnings():
        logger.warning(line)
