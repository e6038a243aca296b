"""The base class of all recordings, and the choice among a file's streams."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import (
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    check_sensor_size,
    start_of,
)
from gostop_ros.streams.calibration.intrinsics import Calibration
from gostop_ros.streams.ordering import merged, without_long_silences
from gostop_ros.streams.read_report import ReadReport

T = TypeVar("T")
_OPENING_ITEMS = 50  # enough to include the first item of each stream that starts with the file


class Recording(ABC):
    """A camera's streams, on the recording's own clock. It is read piece by piece, never whole.

    A file format subclasses this, and implements `_events` and, if it has them, `_frames` and
    `_imu`. They yield what is stored: `items` puts it in order.

    Attributes:
        size: The sensor's width and height.
        start_us: The first time in any stream.
        report: What the latest call of `items` has had to skip so far.
    """

    def __init__(
        self, path: Path, camera_name: str, size: tuple[int, int], has_frames: bool
    ) -> None:
        try:
            check_sensor_size(*size)
        except GostopError as error:
            raise GostopError(f"{path}: {error}") from None
        self.path = path
        self.camera_name = camera_name
        self.size = size
        self.has_frames = has_frames
        self.calibration: Calibration | None = None
        self.report = ReadReport()
        starts_us = [start_of(item) for item in itertools.islice(self.items(), _OPENING_ITEMS)]
        if not starts_us:
            problems = "; ".join(self.report.warnings())
            cause = f" ({problems})" if problems else ""
            raise GostopError(f"{path} is empty: it has no events and no frames{cause}")
        self.start_us = min(starts_us)

    @cached_property
    def end_us(self) -> int:
        """The last time in any stream. The first use reads the whole recording."""
        return max(item.t_us for item in self.items())

    def items(self) -> Iterator[StreamItem]:
        """Read all streams from the start, in time order.

        A frame comes before the batch of events that spans it.
        """
        report = ReadReport()
        self.report = report
        frames = self._frames_of_sensor_size(report) if self.has_frames else ()
        items = merged(self._events(report), frames, self._imu(), self.size, report)
        return without_long_silences(items, report)

    def warnings(self) -> list[str]:
        """Return a line for each kind of damage that the latest reading met."""
        return [f"{self.path}: {line}" for line in self.report.warnings()]

    def true_tracks(self) -> Array | None:
        """Return the data set's own ground truth, if any: rows of id, seconds, x, y, visible."""
        return None

    @abstractmethod
    def _events(self, report: ReadReport, /) -> Iterator[EventBatch]:
        """Yield the events as stored, in arrays that may be written to."""

    def _frames(self, report: ReadReport, /) -> Iterator[Frame]:
        """Yield the frames as stored."""
        return iter(())

    def _imu(self) -> Iterator[ImuBatch]:
        """Yield the IMU samples as stored."""
        return iter(())

    def _frames_of_sensor_size(self, report: ReadReport) -> Iterator[Frame]:
        for frame in self._frames(report):
            height, width = frame.image.shape[:2]
            if (width, height) == self.size:
                yield frame
            else:
                report.skip_frame(
                    f"a frame has {width} x {height} px,"
                    f" but the sensor has {self.size[0]} x {self.size[1]}"
                )


def choose(path: Path, options: dict[str, T], wanted: str, setting: str) -> T:
    """Return the stream named `wanted`, or the only stream if no name is given.

    Args:
        path: The recording, for the error message.
        options: Its streams of one kind, by name.
        wanted: The user's choice, or "".
        setting: The field of `InputSettings` through which users choose.

    Raises:
        GostopError: No stream matches, or several do. The message lists them.
    """
    kind = setting.removesuffix("_topic")
    if not options:
        raise GostopError(f"{path} has no {kind} stream")
    matches = [name for name in options if not wanted or name.strip("/") == wanted.strip("/")]
    if len(matches) != 1:
        problem = f"no {kind} stream {wanted!r}" if wanted else f"several {kind} streams"
        raise GostopError(
            f"{path} has {problem}. Choose with {flag_for(setting)}: {', '.join(options)}"
        )
    return options[matches[0]]


def flag_for(setting: str) -> str:
    """Return how a field of `InputSettings` is spelled as a flag and as a launch argument."""
    return f"--{setting.replace('_', '-')} ({setting}:= in replay.launch.py)"
