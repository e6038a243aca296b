"""Read and write AEDAT4 recordings.

A file is a header that describes its streams, and then packets: a stream's id, a length, and a
compressed FlatBuffer. An index follows them if the file was closed properly.

dv-processing writes the files, but does not read them. It refuses a file that is cut short or
whose index is damaged, it stops at a bad packet, and it cannot decode packets one by one. Those
files need all of this reader, which is about as fast, so it reads the healthy ones too.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import (
    EVENT,
    IMU_SAMPLE,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    batch_of,
)
from gostop_ros.streams import recording
from gostop_ros.streams.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.flatbuffer import Table
from gostop_ros.streams.images import to_8_bit
from gostop_ros.streams.read_report import ReadReport

SUFFIX = ".aedat4"
MAGIC_PREFIX = b"#!AER-DAT"  # of every version of the format

_MAGIC = MAGIC_PREFIX + b"4.0\r\n"
_MAX_HEADER_BYTES = 1 << 20
_PACKET_PREFIX = struct.Struct("<ii")  # the stream's id, and the packet's length
_COMPRESSIONS = ("none", "lz4", "lz4", "zstd", "zstd")  # by the header's compression type
_PIXEL_DTYPES = {0: "u1", 2: "<u2"}  # by OpenCV's depth code
_GRAVITY_M_S2 = 9.81007  # the value that dv-processing uses
_IMU_TEMPERATURE_C = 25  # the format needs one, and recordings do not keep it
_PARSE_ERRORS = (GostopError, struct.error, ValueError, IndexError, KeyError)

# The streams' type identifiers.
_EVENTS = "EVTS"
_FRAMES = "FRME"
_IMU = "IMUS"

T = TypeVar("T")


@dataclass(frozen=True)
class _Stream:
    id: int
    type: str
    camera: str
    size: tuple[int, int]


@dataclass(frozen=True)
class _Header:
    compression: str
    streams: list[_Stream]
    data_start: int
    index_start: int  # -1 until the writer closes the file


class Recording(recording.Recording):
    """One camera of an AEDAT4 file. `camera` is needed only if the file holds several."""

    def __init__(self, path: Path, camera: str = "") -> None:
        self._header = _read_header(path)
        cameras: dict[str, _Stream] = {}
        for stream in self._header.streams:
            if stream.type == _EVENTS:
                name = f"{stream.camera}/{stream.id}" if stream.camera in cameras else stream.camera
                cameras[name] = stream
        events = recording.choose(path, cameras, camera, "events_topic")

        self._stream_ids = {_EVENTS: events.id}  # the camera's first stream of each type
        for stream in self._header.streams:
            if len(cameras) == 1 or stream.camera == events.camera:
                self._stream_ids.setdefault(stream.type, stream.id)
        super().__init__(path, events.camera, events.size, _FRAMES in self._stream_ids)

    def _events(self, report: ReadReport) -> Iterator[EventBatch]:
        after_gap = False
        for batch in self._decode_stream(_EVENTS, _decode_events, report):
            if batch is None:
                after_gap = True
            elif len(batch.events):
                yield EventBatch(batch.events, batch.t_us, after_gap)
                after_gap = False

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        return filter(None, self._decode_stream(_FRAMES, _decode_frame, report))

    def _imu(self) -> Iterator[ImuBatch]:
        return filter(None, self._decode_stream(_IMU, _decode_imu, ReadReport()))

    def _decode_stream(
        self, stream_type: str, decode: Callable[[Table], T], report: ReadReport
    ) -> Iterator[T | None]:
        """Yield each decoded packet of a stream, or None for one that cannot be read."""
        if stream_type not in self._stream_ids:
            return
        for packet in self._read_packets(self._stream_ids[stream_type], report):
            try:
                yield decode(_root_table(decompress(packet, self._header.compression), stream_type))
            except _PARSE_ERRORS:
                report.skip_packet(f"a packet of the stream {stream_type} is malformed")
                yield None

    def _read_packets(self, wanted_id: int, report: ReadReport) -> Iterator[bytes]:
        """Yield a stream's compressed packets, by stepping through the file from its start."""
        header = self._header
        known_ids = {stream.id for stream in header.streams}
        data_end = self.path.stat().st_size
        if header.data_start <= header.index_start <= data_end:
            data_end = header.index_start
        else:
            report.cut_short = True

        position = header.data_start
        with self.path.open("rb") as file:
            while position + _PACKET_PREFIX.size <= data_end:
                file.seek(position)
                stream_id, length = _PACKET_PREFIX.unpack(file.read(_PACKET_PREFIX.size))
                if stream_id not in known_ids or not 0 < length <= MAX_BLOCK_BYTES:
                    break
                position += _PACKET_PREFIX.size + length
                if stream_id == wanted_id and position <= data_end:
                    yield file.read(length)
        if position != data_end:
            report.cut_short = True


def _read_header(path: Path) -> _Header:
    with path.open("rb") as file:
        magic = file.read(len(_MAGIC))
        if magic != _MAGIC:
            raise GostopError(f"{path} is {'not an AEDAT4 recording' if magic else 'empty'}")
        try:
            (length,) = struct.unpack("<I", file.read(4))
            table = Table(file.read(min(length, _MAX_HEADER_BYTES)), 0)
            description = ElementTree.fromstring(table.vector(2, "u1").tobytes())
            return _Header(
                compression=_COMPRESSIONS[table.scalar(0, "<i")],
                streams=[_parse_stream(node) for node in description.iterfind("*/node")],
                data_start=file.tell(),
                index_start=table.scalar(1, "<q", default=-1),
            )
        except (*_PARSE_ERRORS, ElementTree.ParseError):
            raise GostopError(f"{path} is damaged or cut short within its header") from None


def _parse_stream(node: ElementTree.Element) -> _Stream:
    """Parse a stream's node in the header's XML."""
    attributes = {child.attrib["key"]: child.text or "" for child in node.iter("attr")}
    return _Stream(
        id=int(node.attrib["name"]),
        type=attributes.get("typeIdentifier", ""),
        camera=attributes.get("source", "unknown"),
        size=(int(attributes.get("sizeX", 0)), int(attributes.get("sizeY", 0))),
    )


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
    samples["accel_m_s2"] = values[:, :3] * _GRAVITY_M_S2
    samples["gyro_rad_s"] = np.radians(values[:, 3:])
    return ImuBatch(samples, times_us[-1])


def write_recording(
    path: Path, camera_name: str, size: tuple[int, int], items: Iterable[StreamItem]
) -> None:
    """Write events, frames and IMU samples to a new AEDAT4 file."""
    import dv_processing as dv

    from gostop_ros.streams.dv_data import MICROSECOND

    config = dv.io.MonoCameraWriter.DAVISConfig(camera_name, size)
    writer = dv.io.MonoCameraWriter(str(path), config)
    for item in items:
        if isinstance(item, EventBatch):
            store = dv.EventStore()
            for event in item.events.tolist():  # dv-processing does not take an array
                store.push_back(*event)
            writer.writeEvents(store)
        elif isinstance(item, Frame):
            frame = dv.Frame(item.t_us - item.exposure_us // 2, item.image)
            frame.exposure = item.exposure_us * MICROSECOND
            writer.writeFrame(frame)
        else:
            for t_us, accel_m_s2, gyro_rad_s in item.samples.tolist():
                accel_g = accel_m_s2 / _GRAVITY_M_S2
                gyro_deg_s = np.degrees(gyro_rad_s)
                compass = (0, 0, 0)
                writer.writeImu(dv.IMU(t_us, _IMU_TEMPERATURE_C, *accel_g, *gyro_deg_s, *compass))
    del writer  # its destructor writes the index and closes the file
