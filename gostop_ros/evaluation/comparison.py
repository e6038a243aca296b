"""Track and score the sequences of a data set, for each of several methods."""

import dataclasses
import logging
import logging.handlers
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError, one_line
from gostop_ros.core.outputs import check_outputs, replacing
from gostop_ros.core.records import ROW, Array, joined
from gostop_ros.evaluation.metrics import (
    Scores,
    TrackScores,
    Trust,
    score_by_threshold,
    score_each,
    score_trust,
    split_by_id,
)
from gostop_ros.evaluation.sequences import DataSetSequence
from gostop_ros.settings import MAX_TRACKS, InputSettings, TrackingSettings
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables.datasets import SequenceFolder
from gostop_ros.streams.track_files import as_table, from_table, read_table, write_rows
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.engine import Engine
from gostop_ros.tracking.offline import Watcher, track_recording
from gostop_ros.tracking.tracks import State, as_rows

logger = logging.getLogger(__name__)

# The published evaluation steps through each data set in windows of these lengths.
_EC_WINDOW_US = 10_000
_EDS_WINDOW_US = 5000
_REPORT_INTERVAL_US = 5000


@dataclass(frozen=True)
class Method:
    """A source of tracks to score.

    Attributes:
        name: Its name in tables and plots.
        folder: The folder of its track files, one for each sequence.
        settings: The settings with which gostop writes those files, or None if another program
            has already written them.
    """

    name: str
    folder: Path
    settings: TrackingSettings | None = None

    def track_file(self, sequence: DataSetSequence) -> Path:
        """Return the path of this method's tracks of a sequence."""
        return self.folder / f"{sequence.name}.txt"


@dataclass(frozen=True)
class Job:
    """One method on one sequence."""

    method: Method
    sequence: DataSetSequence
    input_settings: InputSettings
    official: bool


@dataclass(frozen=True)
class Result:
    """The outcome of a job. What cannot be known of another program is None.

    Attributes:
        scores: The tracks' scores.
        by_track: Each track's own scores.
        ages: The mean feature age at each error threshold.
        example: The true track that travels furthest, and the method's estimate of it. Both
            have the columns seconds, x and y.
        trust: The scores of the TRACKING state.
        cpu: CPU seconds per second of recording.
        stops_per_s: Tracker steps per second of recording.
        warnings: What the user should be told about this job.
    """

    scores: Scores
    by_track: list[TrackScores]
    ages: Array
    example: tuple[Array, Array]
    trust: Trust | None = None
    cpu: float | None = None
    stops_per_s: float | None = None
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, truth: Array, tracks: Array, official: bool = False, **others: Any) -> "Result":
        """Score a table of tracks against the true ones. `others` are the remaining fields."""
        scores, ages = score_by_threshold(truth, tracks, official)
        by_track = score_each(truth, tracks, official)
        return cls(scores, by_track, ages, _example(truth, tracks), **others)


Results = Mapping[str, Mapping[str, Result]]  # by method's name, then by sequence's name


def prepare_methods(
    methods: Sequence[Method], sequences: Sequence[DataSetSequence], data_set: Path, output: Path
) -> None:
    """Check that every method can run, and make the folders for their tracks under `output`.

    Raises:
        GostopError: If a track file or a tracker's weights are missing, or an output would
            overwrite an input.
    """
    own = [method for method in methods if method.settings]
    others = [method for method in methods if not method.settings]
    check_outputs([output], folders=True)
    for method in others:
        for sequence in sequences:
            path = method.track_file(sequence)
            if not path.is_file():
                raise GostopError(f"{method.name} has no track file {path}")
    build_trackers(own)
    output.mkdir(exist_ok=True)
    inputs = [data_set, *(method.folder for method in others)]
    check_outputs([method.folder for method in own], inputs, folders=True)
    for method in own:
        method.folder.mkdir(exist_ok=True)


def build_trackers(methods: Sequence[Method]) -> None:
    """Build each tracker once, to fail early and to compile its kernels for all the workers."""
    by_tracker = {each.settings.tracker: each.settings for each in methods if each.settings}
    for settings in by_tracker.values():
        make_components(settings)


def run_job(job: Job) -> Result | str:
    """Make or read a job's tracks, and score them. Return the reason if that cannot be done."""
    try:
        with _captured_warnings() as records:
            recording, truth = job.sequence.open(job.input_settings)
            if truth is None:
                return "it has no true tracks: is gt_tracks beside it?"
            truth = truth[:, :4]  # hidden samples are scored like the rest
            if job.method.settings:
                result = _track(job, job.method.settings, recording, truth)
            else:
                tracks = read_table(job.method.track_file(job.sequence))
                result = Result.of(truth, tracks, job.official)
    except (GostopError, OSError) as error:
        return one_line(error)
    warnings = [f"{job.sequence.name}: {record.getMessage()}" for record in records]
    return dataclasses.replace(result, warnings=warnings + recording.warnings())


def hold_until(rows: Array, end_us: int) -> Array:
    """Cut track `ROW`s at `end_us`, and repeat each track's last position at that time.

    The official protocol scores a track only while it lasts. Holding every track to the end
    keeps a lost one from gaining by that.
    """
    rows = rows[rows["t_us"] <= end_us]
    newest_first = rows[::-1]
    _, newest_of_each_id = np.unique(newest_first["id"], return_index=True)
    last_rows = newest_first[newest_of_each_id]
    held = last_rows[last_rows["t_us"] < end_us]
    held["t_us"] = end_us
    return joined([rows, held], ROW)


@contextmanager
def _captured_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collect the warnings that the package logs within the block, and drop its other messages.

    A job then says the same in a worker process as in the main one, and does not repeat what
    every run logs, such as its device.
    """
    package_logger = logging.getLogger("gostop_ros")
    buffer = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    buffer.setLevel(logging.WARNING)
    usual_handlers = package_logger.handlers
    package_logger.handlers = [buffer]
    try:
        yield buffer.buffer
    finally:
        package_logger.handlers = usual_handlers


def _track(job: Job, settings: TrackingSettings, recording: Recording, truth: Array) -> Result:
    """Track from the truth's first points, write the track file, and score it."""
    seeds = _seeds(truth, job.official)
    end_us = round(truth[:, 1].max() * 1e6)
    official_span_us = _official_span_us(recording) if job.official else None
    if official_span_us:
        start_us, end_us = official_span_us
        seeds["t_us"] = start_us
    if len(seeds) > MAX_TRACKS:
        raise GostopError(f"it has {len(seeds)} true tracks, but the maximum is {MAX_TRACKS}")

    xy = np.column_stack([seeds["x"], seeds["y"]])
    inside = ((xy >= -0.5) & (xy <= np.array(recording.size) - 0.5)).all(axis=1)
    for track_id in seeds["id"][~inside]:
        logger.warning(f"track {track_id} starts outside the image, and fails")
    batches = [seeds[~inside]]  # with only its seed row, such a track is still scored
    reports = [np.empty((0, 6))]
    stats = track_recording(
        recording,
        dataclasses.replace(settings, max_tracks=len(seeds)),
        batches.append,
        seeds[inside],
        lambda seed, reason: logger.warning(f"seed {seed.id} was not tracked: {reason}"),
        [Watcher(_REPORT_INTERVAL_US, lambda engine: reports.append(_report_table(engine)))],
    )
    if not stats.recording_s:
        raise GostopError("all its events have one time")

    rows = joined(batches, ROW)
    if job.official:
        rows = hold_until(rows, end_us)
    with replacing(job.method.track_file(job.sequence)) as scratch, scratch.open("w") as file:
        write_rows(file, rows)
    return Result.of(
        truth,
        as_table(rows),
        job.official,
        trust=score_trust(truth, np.concatenate(reports)),
        cpu=stats.tracking_cpu_s / stats.recording_s,
        stops_per_s=stats.stops / stats.recording_s,
    )


def _report_table(engine: Engine) -> Array:
    """Return what the node would publish now, in the form that `score_trust` takes."""
    tracks = engine.present_tracks()
    table = as_table(as_rows(tracks, engine.now_us))
    return np.column_stack([table, tracks["state"] == State.TRACKING, tracks["sigma_px"]])


def _seeds(truth: Array, official: bool) -> Array:
    """Return each true track's first `ROW`; with `official`, only those at the earliest time."""
    first_rows = np.array([(track_id, *track[0]) for track_id, track in split_by_id(truth).items()])
    if official:
        first_rows = first_rows[first_rows[:, 1] == first_rows[:, 1].min()]
    return from_table(first_rows)


def _official_span_us(recording: Recording) -> tuple[int, int] | None:
    """Return when the published evaluation of an EC or EDS clip starts and ends.

    It starts at the first frame, and ends with the last whole window before the last frame.
    Other kinds of recording give None.
    """
    span_us = recording.frame_span_us() if isinstance(recording, SequenceFolder) else None
    if not span_us:
        return None
    first_us, last_us = span_us
    is_eds = (recording.path / "images_timestamps.txt").is_file()
    window_us = _EDS_WINDOW_US if is_eds else _EC_WINDOW_US
    windows = math.ceil((last_us - first_us) / window_us) - 1
    return first_us, first_us + windows * window_us


def _example(truth: Array, tracks: Array) -> tuple[Array, Array]:
    """Return the true track that travels furthest, and the estimate of it."""
    travel_px = {
        track_id: np.abs(np.diff(track[:, 1:], axis=0)).sum()
        for track_id, track in split_by_id(truth).items()
    }
    furthest = max(travel_px, key=lambda track_id: travel_px[track_id])
    return truth[truth[:, 0] == furthest, 1:], tracks[tracks[:, 0] == furthest, 1:]
