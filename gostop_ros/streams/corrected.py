"""A recording whose events are brought to its frames' polarity, pixels and clock."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array, EventBatch, Frame, ImuBatch, StreamItem
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.recording import Recording


class Mismatch(NamedTuple):
    """How events differ from frames. The shift is the events' place less the frames'."""

    is_inverted: bool = False
    mirrors_x: bool = False
    mirrors_y: bool = False
    shift_px: tuple[int, int] = (0, 0)
    lag_us: int = 0  # the events are stamped this much later

    @property
    def moves_points(self) -> bool:
        """Whether a frame shows a point at another place than the events of its stamp do."""
        return self._replace(is_inverted=False) != Mismatch()

    def in_frames_pixels(self, points: Array, size: tuple[int, int]) -> tuple[Array, Array]:
        """Return the x and y in the frames of records whose x and y are the events'."""
        x = size[0] - 1 - points["x"] if self.mirrors_x else points["x"]
        y = size[1] - 1 - points["y"] if self.mirrors_y else points["y"]
        return x - self.shift_px[0], y - self.shift_px[1]


class CorrectedRecording(Recording):
    """`source`, with a mismatch undone. Events that then lie outside its frames are left out.

    With no mismatch, the events stay as they are, and the frames are left out instead.
    """

    def __init__(self, source: Recording, mismatch: Mismatch | None) -> None:
        self._source = source
        self._mismatch = mismatch or Mismatch()
        has_frames = source.has_frames and mismatch is not None
        super().__init__(source.path, source.camera_name, source.size, has_frames)
        self.calibration = source.calibration
        self.start_us = source.start_us

    def items(self) -> Iterator[StreamItem]:
        """Read all streams from the start. What is skipped shows in the source's warnings too."""
        items = super().items()
        self._source.report = self.report
        return items

    def _events(self, report: ReadReport, /) -> Iterator[EventBatch]:
        lag_us = self._mismatch.lag_us
        for batch in self._source._events(report):
            if batch.t_us - lag_us >= self._source.start_us or lag_us <= 0:
                yield EventBatch(
                    self._corrected(batch.events), batch.t_us - lag_us, batch.after_gap
                )

    def _frames(self, report: ReadReport, /) -> Iterator[Frame]:
        return self._source._frames(report)

    def _imu(self) -> Iterator[ImuBatch]:
        return self._source._imu()

    def _corrected(self, events: Array) -> Array:
        mismatch = self._mismatch
        events["t_us"] -= mismatch.lag_us
        if mismatch.is_inverted:
            events["on"] = events["on"] == 0
        is_kept = (events["t_us"] >= self._source.start_us) & self._is_inside(events)
        events["x"], events["y"] = mismatch.in_frames_pixels(events, self.size)
        return np.compress(is_kept & self._is_inside(events), events)

    def _is_inside(self, events: Array) -> Array:
        width, height = self.size
        x = events["x"]
        y = events["y"]
        return np.asarray((x >= 0) & (x < width) & (y >= 0) & (y < height))
