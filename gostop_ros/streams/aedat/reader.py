"""Read the events, frames and IMU samples of an AEDAT4 file."""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from gostop_ros.core.records import (
    EVENT,
    IMU_SAMPLE,
    EventBatch,
    Frame,
    ImuBatch,
    batch_of,
)
from gostop_ros.streams import recording
from gostop_ros.streams.aedat.container import (
    EVENTS,
    FRAMES,
    GRAVITY_M_S2,
    IMU,
    PARSE_ERRORS,
    Stream,
    read_header,
    read_packets,
)
from gostop_ros.streams.aedat.flatbuffer import Table
from gostop_ros.streams.compression import decompress
from gostop_ros.streams.images import to_8_bit
from gostop_ros.streams.read_report import ReadReport

_PIXEL_DTYPES = {0: "u1", 2: "<u2"}  # by OpenCV's depth code

T = TypeVar("T")


class Recording(recording.Recording):
    """One camera of an AEDAT4 file. `camera` is needed only if the file holds several."""

    def __init__(self, path: Path, camera: str = "") -> None:
        self._header = read_header(path)
        cameras: dict[str, Stream] = {}
        for stream in self._header.streams:
            if stream.type == EVENTS:
                name = f"{stream.camera}/{stream.id}" if stream.camera in cameras else stream.camera
                cameras[name] = stream
        events = recording.choose(path, cameras, camera, "events_topic")

        self._stream_ids = {EVENTS: events.id}  # the camera's first stream of each type
        for stream in self._header.streams:
            if len(cameras) == 1 or stream.camera == events.camera:
                self._stream_ids.setdefault(stream.type, stream.id)
        super().__init__(path, events.camera, events.size, FRAMES in self._stream_ids)

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        after_gap = False
        for batch in self._decode_stream(EVENTS, _decode_events, report):
            if batch is None:
                after_gap = True
            elif len(batch.events):
                yield EventBatch(batch.events, batch.t_us, after_gap)
                after_gap = False

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        return filter(None, self._decode_stream(FRAMES, _decode_frame, report))

    def _imu(self) -> Iterator[ImuBatch]:
        return filter(None, self._decode_stream(IMU, _decode_imu, ReadReport()))

    def _decode_stream(
        self, stream_type: str, decode: Callable[[Table], T], report: ReadReport
    ) -> Iterator[T | None]:
        """Yield each decoded packet of a stream, or None for one that cannot be read."""
        if stream_type not in self._stream_ids:
            return
        # The events' pass counts the damage to the file itself.
        damage = report if stream_type == EVENTS else ReadReport()
        packets = read_packets(self.path, self._header, self._stream_ids[stream_type], damage)
        for packet in packets:
            if packet is None:
                yield None
                continue
            try:
                yield decode(_root_table(decompress(packet, self._header.compression), stream_type))
            except PARSE_ERRORS:
                report.skip_packet(f"a packet of the stream {stream_type} is damaged")
                yield None


def _root_table(packet: bytes | memoryview, stream_type: str) -> Table:
    """Open a decompressed packet: its length, the offset of its table, and its stream's type."""
    length, _, identifier = struct.unpack_from("<II4s", packet)
    if identifier != stream_type.encode() or 4 + length > len(packet):
        raise ValueError("the packet is of another type, or is cut short")
    return Table(packet, 4)


def _decode_events(table: Table) -> EventBatch:
    events = table.vector(0, f"V{EVENT.itemsize}")  # as plain bytes, which NumPy copies fastest
    return batch_of(events.copy().view(EVENT))


def _decode_frame(table: Table) -> Frame:
    t_us = table.scalar(0, "<q")
    exposure_start_us = table.scalar(3, "<q")
    exposure_end_us = table.scalar(4, "<q")
    opencv_type = table.scalar(5, "<b")  # the depth code in 3 bits, and the channels above them
    width = table.scalar(6, "<h")
    height = table.scalar(7, "<h")
    pixel_bytes = table.vector(10, "u1")
    exposure_us = table.scalar(11, "<q")

    if not exposure_us and 0 < exposure_start_us <= t_us <= exposure_end_us:  # an older file
        t_us = exposure_start_us
        exposure_us = exposure_end_us - exposure_start_us
    pixels = pixel_bytes.view(_PIXEL_DTYPES[opencv_type & 7]).reshape(height, width, -1)
    image = pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]
    return Frame(to_8_bit(image).copy(), t_us + exposure_us // 2, exposure_us)


def _decode_imu(table: Table) -> ImuBatch:
    times_us = []
    readings = []  # fields 2 to 7: the acceleration in g, and the angular velocity in degrees/s
    for sample in table.tables(0):
        times_us.append(sample.scalar(0, "<q"))
        readings.append([sample.scalar(field, "<f") for field in range(2, 8)])
    values = np.array(readings)
    samples = np.empty(len(times_us), IMU_SAMPLE)
    samples["t_us"] = times_us
    samples["accel_m_s2"] = values[:, :3] * GRAVITY_M_S2
    samples["gyro_rad_s"] = np.radians(values[:, 3:])
    return ImuBatch(samples, times_us[-1])
