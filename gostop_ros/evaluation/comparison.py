"""Track and score every sequence of a data set, for several methods."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import ROW, Array, joined
from gostop_ros.evaluation.metrics import Scores, by_id, score_by_threshold
from gostop_ros.evaluation.sequences import Sequence
from gostop_ros.settings import MAX_TRACKS, InputSettings, TrackingSettings
from gostop_ros.streams.recording import Recording
from gostop_ros.streams.tables.datasets import SequenceFolder
from gostop_ros.streams.track_files import as_table, from_table, read_table, write_rows
from gostop_ros.tracking.offline import track_recording

_EC_WINDOW_US, _EDS_WINDOW_US = 10_000, 5000


@dataclass(frozen=True)
class Method:
    """Our tracking, which writes its files to `folder`; or, with no settings, another program's."""

    name: str
    folder: Path
    settings: TrackingSettings | None = None


@dataclass(frozen=True)
class Job:
    """One method on one sequence."""

    method: Method
    sequence: Sequence
    input_settings: InputSettings
    official: bool


@dataclass(frozen=True)
class Result:
    """Costs are for each second of the recording. Another program's are not known."""

    scores: Scores
    ages: Array  # by threshold
    cpu: float | None
    stops_per_s: float | None
    example: tuple[Array, Array]  # the longest true track's rows, and the method's for it
    warnings: list[str]


def _published_span_us(recording: Recording) -> tuple[int, int] | None:
    """When the published evaluation of an EC or EDS clip starts, and makes its last step."""
    if not isinstance(recording, SequenceFolder) or not recording.has_frames:
        return None
    first_us, last_us = recording.frame_span_us()
    is_eds = (recording.path / "images_timestamps.txt").is_file()
    window_us = _EDS_WINDOW_US if is_eds else _EC_WINDOW_US
    return first_us, first_us + (math.ceil((last_us - first_us) / window_us) - 1) * window_us


def _seeds(truth: Array, official: bool) -> Array:
    firsts = np.array([(track_id, *own[0]) for track_id, own in by_id(truth).items()])
    return from_table(firsts[firsts[:, 1] == firsts[:, 1].min()] if official else firsts)


def held_until(rows: Array, end_us: int) -> Array:
    """Cut the tracks at a time, and give each a row there, so that none gains by ending early."""
    rows = rows[rows["t_us"] <= end_us]
    _, from_end = np.unique(rows["id"][::-1], return_index=True)
    last = rows[::-1][from_end]
    last = last[last["t_us"] < end_us]
    last["t_us"] = end_us
    return joined([rows, last], ROW)


def _track(
    job: Job, settings: TrackingSettings, recording: Recording, truth: Array, warnings: list[str]
) -> tuple[Array, float, float]:
    seeds, end_us = _seeds(truth, job.official), round(truth[:, 1].max() * 1e6)
    if job.official and (span_us := _published_span_us(recording)):
        seeds["t_us"], end_us = span_us
    if len(seeds) > MAX_TRACKS:
        raise GostopError(f"it has {len(seeds)} true tracks, but the most is {MAX_TRACKS}")
    xy = np.column_stack([seeds["x"], seeds["y"]])
    inside = ((xy >= -0.5) & (xy <= np.array(recording.size) - 0.5)).all(axis=1)
    warnings += [f"track {i} starts outside the image, and fails" for i in seeds["id"][~inside]]
    parts = [seeds[~inside]]
    stats = track_recording(
        recording,
        dataclasses.replace(settings, max_tracks=len(seeds)),
        parts.append,
        seeds[inside],
        lambda seed, reason: warnings.append(f"seed {seed.id} was not tracked: {reason}"),
    )
    rows = joined(parts, ROW)
    rows = held_until(rows, end_us) if job.official else rows
    with (
        replacing(job.method.folder / f"{job.sequence.name}.txt") as scratch,
        scratch.open("w") as file,
    ):
        write_rows(file, rows)
    return as_table(rows), stats.tracking_cpu_s / stats.recording_s, stats.stops / stats.recording_s


def run_job(job: Job) -> Result | None:
    """Track or read, and score. None is for a sequence that has no true tracks."""
    warnings: list[str] = []
    try:
        recording, table = job.sequence.open(job.input_settings)
        if table is None:
            return None
        truth, cpu, stops_per_s = table[:, :4], None, None
        if job.method.settings:
            tracks, cpu, stops_per_s = _track(job, job.method.settings, recording, truth, warnings)
        else:
            tracks = read_table(job.method.folder / f"{job.sequence.name}.txt")
        scores, ages = score_by_threshold(truth, tracks, job.official)
    except GostopError as error:
        raise GostopError(f"{job.sequence.name}: {error}") from None
    ways_px = {i: np.abs(np.diff(own[:, 1:], axis=0)).sum() for i, own in by_id(truth).items()}
    longest = max(ways_px, key=ways_px.__getitem__)
    example = (truth[truth[:, 0] == longest, 1:], tracks[tracks[:, 0] == longest, 1:])
    warnings = [f"{job.sequence.name}: {line}" for line in warnings] + recording.warnings()
    return Result(scores, ages, cpu, stops_per_s, example, warnings)
