"""Sequences of the public data sets: the Event Camera Dataset, EC and EDS clips, and MultiTrack."""

import dataclasses
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import IMU_SAMPLE, Array, EventBatch, Frame, ImuBatch, batch_of
from gostop_ros.settings import InputSettings
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.streams.images import decode_picture
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.array_files import hdf5_columns, text_columns
from gostop_ros.streams.tables.columns import ColumnRecording
from gostop_ros.streams.tables.text_table import TextTable
from gostop_ros.streams.track_files import read_truth

logger = logging.getLogger(__name__)


_RECTIFIED_EVENTS = ("events_corrected.txt", "events_corrected.h5")
_EVENTS = ("events.txt", "events.h5", "events/events.h5")
EVENT_FILES = _RECTIFIED_EVENTS + _EVENTS
_FRAME_TIMES = {"images.txt": 1e6, "images_timestamps.txt": 1.0}  # and the µs in their unit
PARTS = (*EVENT_FILES, *_FRAME_TIMES, "calib.txt", "imu.txt", "groundtruth.txt", "config.yaml")
PART_PATTERNS = ("images/*", "images_corrected/*", "tracks/*.gt.txt", "*.gt.txt")
_MULTITRACK_FRAME_US = 10_000
_CLIP_MARGIN_US = 1_000_000  # a clip may come with all the events of the sequence that it is from
_IMU_BATCH = 10


def events_file(folder: Path) -> Path | None:
    """A sequence's events; the rectified ones, if its frames are."""
    raw_first = (folder / "images").is_dir() and not (folder / "images_corrected").is_dir()
    names = _EVENTS + _RECTIFIED_EVENTS if raw_first else EVENT_FILES
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _listed_frames(folder: Path, pictures: Path) -> list[tuple[int, Path]]:
    """Each frame's time and file. A list that names no files goes by the files' numbers."""
    files = sorted(
        (path for path in pictures.glob("[!.]*") if path.suffix.lower() in (".png", ".jpg")),
        key=lambda path: (len(path.name), path.name),
    )
    listing = next((folder / name for name in _FRAME_TIMES if (folder / name).is_file()), None)
    if not listing and (folder / "config.yaml").is_file():
        return [(index * _MULTITRACK_FRAME_US, path) for index, path in enumerate(files)]
    if not listing:
        return []
    lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = [
        re.match(r'\s*"?(\d+[.,]?\d*(?:[eE][-+]?\d\d?)?)[\s,;"]*([^",;]*)', line) for line in lines
    ]
    times = [(float(row[1].replace(",", ".")), row[2].strip()) for row in rows if row]
    if all(name for _, name in times) and pictures.name == "images":
        files = [folder / name.replace("\\", "/") for _, name in times]
    if not any(path.is_file() for path in files):
        return []
    if len(times) != len(files):
        raise GostopError(f"{listing} has {len(times)} times for {len(files)} frames in {pictures}")
    unit_us = _FRAME_TIMES[listing.name]
    return [(round(t * unit_us), path) for (t, _), path in zip(times, files, strict=True)]


class SequenceFolder(ColumnRecording):
    """A folder of events, and whichever of frames, IMU, calibration and true tracks it has."""

    def __init__(self, folder: Path, events: Path, settings: InputSettings) -> None:
        rectified = events.name in _RECTIFIED_EVENTS
        pictures = folder / ("images_corrected" if rectified else "images")
        if not pictures.is_dir() and (folder / "images_corrected").is_dir():
            raise GostopError(
                f"{folder} has rectified frames, but no {' or '.join(_RECTIFIED_EVENTS)}"
            )
        self._listed = _listed_frames(folder, pictures)
        if not self._listed and any((folder / n).exists() for n in (pictures.name, *_FRAME_TIMES)):
            logger.info(f"{folder} has no frames: they need both their files and images.txt")
        self._span_us = (-math.inf, math.inf)
        if rectified and self._listed:
            first_us, last_us = self.frame_span_us()
            self._span_us = (first_us - _CLIP_MARGIN_US, last_us + _CLIP_MARGIN_US)
        is_text, calibration = events.suffix == ".txt", folder / "calib.txt"
        columns = text_columns(events) if is_text else hdf5_columns(events, settings.events_topic)
        if frame := next(self._frames(ReadReport()), None):
            columns.facts.setdefault("width", frame.image.shape[1])
            columns.facts.setdefault("height", frame.image.shape[0])
        if (folder / "images.txt").is_file() and is_text:
            columns.facts.setdefault("time_unit", "s")
        elif self._listed and not is_text and not (folder / "images.txt").is_file():
            columns.facts.setdefault("time_unit", "us")
        super().__init__(folder, columns, settings, has_frames=bool(self._listed))
        if calibration.is_file() and not settings.calibration:
            try:
                raw = read_calibration(calibration, self.size)
                self.calibration = dataclasses.replace(raw, d=(0.0,) * 5) if rectified else raw
            except GostopError as reason:
                logger.info(f"the calibration is not used: {reason}")

    def frame_span_us(self) -> tuple[int, int]:
        """The times of the first and the last listed frame."""
        return self._listed[0][0], self._listed[-1][0]

    def true_tracks(self) -> Array | None:
        """From the sequence's own folders, or from `gt_tracks` beside its data set's."""
        folder = self.path.resolve()
        places = (folder, *(parent / "gt_tracks" for parent in folder.parents[:2]))
        paths = [place / f"{folder.name}.gt.txt" for place in places]
        paths += sorted(folder.glob("tracks/*.gt.txt"))
        path = next((path for path in paths if path.is_file() and path.stat().st_size), None)
        return read_truth(path) if path else None

    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        first_us, last_us = self._span_us
        if last_us == math.inf:
            yield from super()._events(damage)
            return
        for batch in super()._events(damage):
            times_us = batch.events["t_us"]
            if len(events := batch.events[(first_us <= times_us) & (times_us <= last_us)]):
                yield batch_of(events)
            elif times_us[0] > last_us:
                return

    def _frames(self, damage: ReadReport) -> Iterator[Frame]:
        for t_us, path in self._listed:
            try:
                yield Frame(decode_picture(path.read_bytes()), t_us)
            except (GostopError, OSError):
                damage.skip_frame(f"{path} is missing, or is not a picture")

    def _imu(self) -> Iterator[ImuBatch]:
        try:
            table = TextTable(self.path / "imu.txt", 7)
        except (GostopError, OSError):
            return  # tracking does not use it
        for rows in table.blocks(ReadReport()):
            samples = np.empty(len(rows), IMU_SAMPLE)
            samples["t_us"] = np.rint(rows[:, 0] * 1e6)
            samples["accel_m_s2"], samples["gyro_rad_s"] = rows[:, 1:4], rows[:, 4:]
            for part in np.split(samples, range(_IMU_BATCH, len(samples), _IMU_BATCH)):
                yield ImuBatch(part, int(part["t_us"][-1]))
