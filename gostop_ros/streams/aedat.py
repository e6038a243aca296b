"""Read and write AEDAT4 recordings."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import dv_processing as dv
import numpy as np

from gostop_ros.errors import GostopError
from gostop_ros.streams import dv_data
from gostop_ros.streams.data import EventBatch, Frame, StreamItem, check_sensor_size

SUFFIX = ".aedat4"
_MAGIC = b"#!AER-DAT4"
_GRAVITY_M_S2 = 9.81007  # dv-processing's


class Recording:
    """An `.aedat4` file with an event stream. It is read piece by piece, never whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            start = file.read(len(_MAGIC))
        if start != _MAGIC:
            raise GostopError(f"{path} is {'not an AEDAT4 recording' if start else 'empty'}")
        if path.suffix != SUFFIX:
            raise GostopError(f"{path} is an AEDAT4 recording, but its name must end in {SUFFIX}")
        reader = self._open()
        if not reader.isEventStreamAvailable():
            raise GostopError(f"{path} has no event stream")
        width, height = reader.getEventResolution()
        check_sensor_size(width, height)
        self.size: tuple[int, int] = (width, height)
        self.camera_name: str = reader.getCameraName()
        self.has_frames: bool = reader.isFrameStreamAvailable()
        first = next(self.items(), None)
        if first is None:
            raise GostopError(f"{path} is empty: it has no events and no frames")
        start_us, end_us = reader.getTimeRange()
        self.start_us: int = start_us
        self.end_us: int = end_us  # short of a last frame's mid-exposure, if that ends the file

    def items(self) -> Iterator[StreamItem]:
        """All streams, merged by time. A frame comes before the batch of events that spans it."""
        reader = self._open()
        streams = [
            self._stream(read, convert)
            for available, read, convert in (
                (reader.isFrameStreamAvailable(), reader.getNextFrame, dv_data.frame),
                (True, reader.getNextEventBatch, dv_data.event_batch),
                (reader.isImuStreamAvailable(), reader.getNextImuBatch, dv_data.imu_batch),
            )
            if available
        ]
        return heapq.merge(*streams, key=lambda item: item.t_us)

    def _open(self) -> Any:
        try:
            return dv.io.MonoCameraRecording(str(self.path))
        except dv_data.DV_ERRORS as error:
            raise self._damaged(error) from error

    def _stream(
        self, read: Callable[[], Any], convert: Callable[[Any], StreamItem]
    ) -> Iterator[StreamItem]:
        try:
            yield from dv_data.drain(read, convert)
        except dv_data.DV_ERRORS as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> GostopError:
        return GostopError(f"{self.path} is damaged or cut short ({dv_data.reason(error)})")


def write_recording(
    path: Path, camera_name: str, size: tuple[int, int], items: Iterable[StreamItem]
) -> None:
    """Write events, frames and IMU samples to a new file."""
    writer = dv.io.MonoCameraWriter(
        str(path), dv.io.MonoCameraWriter.DAVISConfig(camera_name, size)
    )
    for item in items:
        if isinstance(item, EventBatch):
            store = dv.EventStore()
            for event in item.events.tolist():  # dv-processing takes no array
                store.push_back(*event)
            writer.writeEvents(store)
        elif isinstance(item, Frame):
            frame = dv.Frame(item.t_us - item.exposure_us // 2, item.image)
            frame.exposure = item.exposure_us * dv_data.MICROSECOND
            writer.writeFrame(frame)
        else:
            for t_us, accel, gyro in item.samples.tolist():
                writer.writeImu(
                    dv.IMU(t_us, 25, *(accel / _GRAVITY_M_S2), *np.degrees(gyro), 0, 0, 0)
                )
    del writer  # this finishes the file
