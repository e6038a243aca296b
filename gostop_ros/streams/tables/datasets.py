"""Sequence folders of public data sets: the Event Camera Dataset, EC, EDS and MultiTrack."""

import dataclasses
import itertools
import logging
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import IMU_SAMPLE, Array, EventBatch, Frame, ImuBatch, batch_of
from gostop_ros.settings import InputSettings
from gostop_ros.streams.calibration.intrinsics import Calibration, read_calibration
from gostop_ros.streams.images import decode_image
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables import hdf5_files, text_files
from gostop_ros.streams.tables.column_recording import ColumnRecording
from gostop_ros.streams.tables.columns import EventColumns
from gostop_ros.streams.tables.text_table import TextTable
from gostop_ros.streams.track_files import read_truth

logger = logging.getLogger(__name__)

_RECTIFIED_EVENT_FILES = ("events_corrected.txt", "events_corrected.h5")
_RAW_EVENT_FILES = ("events.txt", "events.h5", "events/events.h5")
EVENT_FILES = _RECTIFIED_EVENT_FILES + _RAW_EVENT_FILES

_RECTIFIED_IMAGES = "images_corrected"
_RAW_IMAGES = "images"
_FRAME_LISTS = {"images.txt": 1e6, "images_timestamps.txt": 1.0}  # with the µs in each one's unit
_FRAME_LIST_ROW = re.compile(
    r'\s*"?(?P<time>\d+[.,]?\d*(?:[eE][-+]?\d\d?)?)[\s,;"]*(?P<file>[^",;]*)'
)
_MULTITRACK_FRAME_PERIOD_US = 10_000
_EDS_SIZE = (640, 480)
_EDS_OTHER_FILES = ("times.txt", "imu.csv", "stamped_groundtruth.txt")
_CLIP_MARGIN_US = 1_000_000  # how far beyond its frames a sub-sequence's events are read
_IMU_BATCH_SAMPLES = 10


class _FrameFile(NamedTuple):
    t_us: int
    path: Path


def events_file(folder: Path) -> Path | None:
    """Return a sequence's file of events. Prefer the rectified one, unless the frames are raw."""
    names: tuple[str, ...] = EVENT_FILES
    if (folder / _RAW_IMAGES).is_dir() and not (folder / _RECTIFIED_IMAGES).is_dir():
        names = _RAW_EVENT_FILES + _RECTIFIED_EVENT_FILES
    for name in names:
        if (folder / name).is_file():
            return folder / name
    return None


def sequence_files(folder: Path) -> list[Path]:
    """Return the paths that belong to a sequence, including usual ones that it does not have."""
    names = (*EVENT_FILES, *_FRAME_LISTS, "calib.txt", "imu.txt", "groundtruth.txt", "config.yaml")
    paths = [folder / name for name in names]
    for pattern in (f"{_RAW_IMAGES}/*", f"{_RECTIFIED_IMAGES}/*", "tracks/*.gt.txt", "*.gt.txt"):
        paths += folder.glob(pattern)
    return paths


class SequenceFolder(ColumnRecording):
    """A folder of events, with any of frames, IMU samples, a calibration and ground truth."""

    def __init__(self, folder: Path, events_path: Path, settings: InputSettings) -> None:
        self._is_rectified = events_path.name in _RECTIFIED_EVENT_FILES
        image_folder = folder / (_RECTIFIED_IMAGES if self._is_rectified else _RAW_IMAGES)
        if not image_folder.is_dir() and (folder / _RECTIFIED_IMAGES).is_dir():
            raise GostopError(
                f"{folder} has rectified frames, but no {' or '.join(_RECTIFIED_EVENT_FILES)}"
            )
        self._frame_files = _list_frames(folder, image_folder)
        frame_paths = [image_folder, *(folder / name for name in _FRAME_LISTS)]
        if not self._frame_files and any(path.exists() for path in frame_paths):
            logger.info(f"{folder} has no frames: they need both their files and images.txt")

        columns = self._open_columns(folder, events_path, settings)
        frame_size = self._frame_size(folder)
        if frame_size and self._is_rectified:  # the events are then in the frames' pixels
            settings = dataclasses.replace(
                settings, size=settings.size or "{}x{}".format(*frame_size)
            )
        elif frame_size and _is_original_eds(folder, frame_size):
            logger.warning(
                f"{folder}: the frames are left out, because in EDS's original folders they are"
                " another camera's. Its sub-sequences have events that are aligned with them"
            )
            if frame_size == _EDS_SIZE:  # both cameras have it
                columns.metadata.setdefault("resolution", _EDS_SIZE)
            frame_size = None
        super().__init__(folder, columns, settings, frame_size)
        if not settings.calibration:
            self.calibration = self._read_calibration()

    def frame_span_us(self) -> tuple[int, int] | None:
        """Return the times of the first and the last listed frame, or None if none is listed."""
        if not self._frame_files:
            return None
        return self._frame_files[0].t_us, self._frame_files[-1].t_us

    def true_tracks(self) -> Array | None:
        """Read the ground truth from the sequence's folder, or from a `gt_tracks` above it."""
        folder = self.path.resolve()
        file_name = f"{folder.name}.gt.txt"
        candidates = [folder / file_name]
        candidates += [parent / "gt_tracks" / file_name for parent in folder.parents[:2]]
        candidates += sorted(folder.glob("tracks/*.gt.txt"))
        for path in candidates:
            if path.is_file() and path.stat().st_size:
                return read_truth(path)
        return None

    def _open_columns(
        self, folder: Path, events_path: Path, settings: InputSettings
    ) -> EventColumns:
        """Open the events, and add the metadata that the data set's layout implies."""
        has_images_txt = (folder / "images.txt").is_file()
        if events_path.suffix == ".txt":
            columns = text_files.open_columns(events_path)
            if has_images_txt:  # the Event Camera Dataset, or EC
                columns.metadata.setdefault("time_unit", "s")
        else:
            columns = hdf5_files.open_columns(events_path, settings)
            if self._frame_files and not has_images_txt:  # EDS or MultiTrack
                columns.metadata.setdefault("time_unit", "us")
        return dataclasses.replace(columns, frames=None) if self._frame_files else columns

    def _frame_size(self, folder: Path) -> tuple[int, int] | None:
        """Return the usual size of the first few frames, or None if none can be read."""
        report = ReadReport()
        frames = itertools.islice(self._listed_frames(report), 3)
        sizes = [(frame.image.shape[1], frame.image.shape[0]) for frame in frames]
        if report.stray_frames and not sizes:
            logger.warning(f"{folder}: the frames are left out: {report.first_fault}")
        return statistics.mode(sizes) if sizes else None

    def _read_calibration(self) -> Calibration | None:
        path = self.path / "calib.txt"
        if not path.is_file():
            return None
        try:
            calibration = read_calibration(path, self.size)
            if self._is_rectified:  # the file describes the lens, whose distortion is now gone
                return dataclasses.replace(calibration, d=(0.0,) * 5)
        except GostopError as error:
            logger.info(f"the calibration is not used: {error}")
            return None
        return calibration

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        span_us = self.frame_span_us()
        if not (self._is_rectified and span_us):
            yield from super()._events(report)
            return
        # A sub-sequence may come with all the events of the sequence that it was taken from.
        first_frame_us, last_frame_us = span_us
        start_us = first_frame_us - _CLIP_MARGIN_US
        end_us = last_frame_us + _CLIP_MARGIN_US
        for batch in super()._events(report):
            times_us = batch.events["t_us"]
            events = batch.events[(start_us <= times_us) & (times_us <= end_us)]
            if len(events):
                yield dataclasses.replace(batch_of(events), after_gap=batch.after_gap)
            elif times_us[0] > end_us:
                return

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        return self._listed_frames(report) if self._frame_files else super()._frames(report)

    def _listed_frames(self, report: ReadReport) -> Iterator[Frame]:
        for t_us, path in self._frame_files:
            try:
                yield Frame(decode_image(path.read_bytes()), t_us)
            except OSError:
                report.skip_frame(f"{path} is missing")
            except GostopError as error:
                report.skip_frame(f"{path}: {error}")

    def _imu(self) -> Iterator[ImuBatch]:
        try:
            table = TextTable(self.path / "imu.txt", 7)
        except (GostopError, OSError):
            return  # tracking does not use the IMU
        for rows in table.blocks(ReadReport()):
            samples = np.empty(len(rows), IMU_SAMPLE)
            samples["t_us"] = np.rint(rows[:, 0] * 1e6)
            samples["accel_m_s2"] = rows[:, 1:4]
            samples["gyro_rad_s"] = rows[:, 4:]
            for start in range(0, len(samples), _IMU_BATCH_SAMPLES):
                batch = samples[start : start + _IMU_BATCH_SAMPLES]
                yield ImuBatch(batch, int(batch["t_us"][-1]))


def _is_original_eds(folder: Path, frame_size: tuple[int, int]) -> bool:
    """Return whether raw frames are EDS's, whose camera looked through a beam splitter."""
    if not (folder / "images_timestamps.txt").is_file():
        return False
    return frame_size == _EDS_SIZE or any((folder / name).is_file() for name in _EDS_OTHER_FILES)


def _list_frames(folder: Path, image_folder: Path) -> list[_FrameFile]:
    """Return each frame's time and file. If the list of times names no files, go by their numbers.

    Raises:
        GostopError: The numbers of times and of files differ.
    """
    files = [path for path in image_folder.glob("[!.]*") if path.suffix.lower() in (".png", ".jpg")]
    files.sort(key=lambda path: (len(path.name), path.name))  # so that 9.png is before 10.png

    frame_list = next((folder / name for name in _FRAME_LISTS if (folder / name).is_file()), None)
    if frame_list is None:
        if not (folder / "config.yaml").is_file():  # only MultiTrack has frames and no list
            return []
        return [_FrameFile(i * _MULTITRACK_FRAME_PERIOD_US, path) for i, path in enumerate(files)]

    times_us, file_names = _read_frame_list(frame_list)
    if all(file_names) and image_folder.name == _RAW_IMAGES:  # it names only the raw images
        files = [folder / name for name in file_names]
    if not any(path.is_file() for path in files):
        return []
    if len(times_us) != len(files):
        raise GostopError(
            f"{frame_list} has {len(times_us)} times for {len(files)} frames in {image_folder}"
        )
    return [_FrameFile(t_us, path) for t_us, path in zip(times_us, files, strict=True)]


def _read_frame_list(path: Path) -> tuple[list[int], list[str]]:
    """Return each row's time in microseconds, and its file's name, which may be empty."""
    us_per_unit = _FRAME_LISTS[path.name]
    times_us = []
    file_names = []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        row = _FRAME_LIST_ROW.match(line)
        if row:
            times_us.append(round(float(row["time"].replace(",", ".")) * us_per_unit))
            file_names.append(row["file"].strip().replace("\\", "/"))
    return times_us, file_names
