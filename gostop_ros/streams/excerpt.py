"""A part of a recording."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import EventBatch, Frame, ImuBatch, StreamItem, start_of
from gostop_ros.streams.outliers import MAX_TIME_US
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording


def excerpt_of(recording: Recording, start_s: float = 0, end_s: float = math.inf) -> Recording:
    """Return the part of a recording between two times, which count from its start.

    Raises:
        GostopError: The times are out of order, or there is nothing between them.
    """
    if not 0 <= start_s < end_s:
        raise GostopError(
            f"start and end are seconds after the recording's start, with start before end,"
            f" not {start_s:g} and {end_s:g}"
        )
    if start_s == 0 and end_s == math.inf:
        return recording
    from_us, until_us = (
        recording.start_us + round(min(1e6 * seconds, MAX_TIME_US)) for seconds in (start_s, end_s)
    )
    return Excerpt(recording, from_us, until_us)


class Excerpt(Recording):
    """The items of `source` in [from_us, until_us). They keep their times."""

    def __init__(self, source: Recording, from_us: int, until_us: int) -> None:
        self._source = source
        self._from_us = from_us
        self._until_us = until_us
        try:
            super().__init__(source.path, source.camera_name, source.size, source.has_frames)
        except GostopError:
            raise GostopError(
                f"{source.path} has nothing between start and end, which count from its own start."
                f" It lasts {(source.end_us - source.start_us) / 1e6:g} s"
            ) from None
        self.calibration = source.calibration

    @property
    def span_text(self) -> str:
        """Its limits on the recording's clock, in words."""
        is_open = self._until_us - self._source.start_us >= MAX_TIME_US
        end = "on" if is_open else f"to {self._until_us / 1e6:.6f} s"
        return f"from {self._from_us / 1e6:.6f} s {end}"

    def holds(self, t_us: Any) -> Any:
        """Return whether a time lies within it, or a mask of those in an array that do."""
        return (self._from_us <= t_us) & (t_us < self._until_us)

    def items(self) -> Iterator[StreamItem]:
        """Read the source from its start, and no further than needed."""
        for item in self._source.items():
            if item.t_us < self._from_us:
                continue
            if isinstance(item, EventBatch):
                if start_of(item) >= self._until_us and item.after_gap:
                    return
                yield self._cut(item)
                if item.t_us >= self._until_us:
                    return
            elif item.t_us < self._until_us:
                yield item

    def warnings(self) -> list[str]:
        """Return a line for each kind of damage that the latest reading met, even before it."""
        return self._source.warnings()

    def _cut(self, batch: EventBatch) -> EventBatch:
        if self.holds(start_of(batch)) and self.holds(batch.t_us):
            return batch
        events = np.compress(self.holds(batch.events["t_us"]), batch.events)
        after_gap = batch.after_gap and start_of(batch) >= self._from_us
        return EventBatch(events, min(batch.t_us, self._until_us), after_gap)

    def _events(self, report: ReadReport, /) -> Iterator[EventBatch]:
        return (item for item in self.items() if isinstance(item, EventBatch))

    def _frames(self, report: ReadReport, /) -> Iterator[Frame]:
        return (item for item in self.items() if isinstance(item, Frame))

    def _imu(self) -> Iterator[ImuBatch]:
        return (item for item in self.items() if isinstance(item, ImuBatch))
