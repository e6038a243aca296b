"""What every kind of recording has in common."""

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
from gostop_ros.streams.ordering import merged
from gostop_ros.streams.read_report import ReadReport

T = TypeVar("T")
_OPENING_ITEMS = 50  # among which each stream that starts with the recording has its first


class Recording(ABC):
    """A camera's streams, on the recording's own clock. It is read piece by piece, never whole."""

    def __init__(
        self, path: Path, camera_name: str, size: tuple[int, int], has_frames: bool
    ) -> None:
        try:
            check_sensor_size(*size)
        except GostopError as error:
            raise GostopError(f"{path}: {error}") from None
        self.path, self.camera_name, self.size, self.has_frames = (
            path,
            camera_name,
            size,
            has_frames,
        )
        self.calibration: Calibration | None = None
        self.damage = ReadReport()  # of the latest reading, so far
        starts_us = [start_of(item) for item in itertools.islice(self.items(), _OPENING_ITEMS)]
        if not starts_us:
            cause = f" ({'; '.join(self.damage.warnings())})" if self.damage != ReadReport() else ""
            raise GostopError(f"{path} is empty: it has no events and no frames{cause}")
        self.start_us = min(starts_us)

    @cached_property
    def end_us(self) -> int:
        """The last time in any stream. The first call reads the whole recording."""
        return max(item.t_us for item in self.items())

    def items(self) -> Iterator[StreamItem]:
        """All streams, merged by time. A frame comes before the batch of events that spans it."""
        damage = self.damage = ReadReport()
        frames = self._frames_that_fit(damage) if self.has_frames else ()
        return merged(self._events(damage), frames, self._imu(), self.size, damage)

    def warnings(self) -> list[str]:
        """What the latest reading had to pass over."""
        return [f"{self.path}: {line}" for line in self.damage.warnings()]

    def true_tracks(self) -> Array | None:
        """The data set's own tracks, as columns of id, seconds, x, y and whether it is visible."""
        return None

    @abstractmethod
    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        """The events as stored, in arrays that may be written to."""

    def _frames(self, damage: ReadReport) -> Iterator[Frame]:
        return iter(())

    def _imu(self) -> Iterator[ImuBatch]:
        return iter(())

    def _frames_that_fit(self, damage: ReadReport) -> Iterator[Frame]:
        for frame in self._frames(damage):
            if (size := frame.image.shape[1::-1]) == self.size:
                yield frame
            else:
                sizes = "a frame has {} x {} px, but the sensor has {} x {}"
                damage.skip_frame(sizes.format(*size, *self.size))


def choose(path: Path, options: dict[str, T], wanted: str, setting: str) -> T:
    """The one option, or the one that is wanted. Otherwise list them, and name the flag."""
    kind, flag = setting.removesuffix("_topic"), flag_for(setting)
    if not options:
        raise GostopError(f"{path} has no {kind} stream")
    matches = [name for name in options if not wanted or name.strip("/") == wanted.strip("/")]
    if len(matches) != 1:
        problem = f"no {kind} stream {wanted!r}" if wanted else f"several {kind} streams"
        raise GostopError(f"{path} has {problem}. Choose with {flag}: {', '.join(options)}")
    return options[matches[0]]


def flag_for(setting: str) -> str:
    """How to give one of `InputSettings`, to a command and to a launch file."""
    return f"--{setting.replace('_', '-')} ({setting}:= in replay.launch.py)"
