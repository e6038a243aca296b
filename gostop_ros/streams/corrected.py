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


class CorrectedRecording(Recording):
    """`source`, with a mismatch undone. Events that then lie outside its frames are left out."""

    def __init__(self, source: Recording, mismatch: Mismatch) -> None:
        self._source = source
        self._mismatch = mismatch
        super().__init__(source.path, source.camera_name, source.size, source.has_frames)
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
        is_kept = events["t_us"] >= self._source.start_us
        mirrors = (mismatch.mirrors_x, mismatch.mirrors_y)
        for axis, side_px, is_mirrored, shift_px in zip(
            "xy", self.size, mirrors, mismatch.shift_px, strict=True
        ):
            stored = events[axis]
            moved = (side_px - 1 - stored if is_mirrored else stored) - shift_px
            is_kept &= (moved >= 0) & (moved < side_px) & (stored >= 0) & (stored < side_px)
            events[axis] = moved
        return np.compress(is_kept, events)
