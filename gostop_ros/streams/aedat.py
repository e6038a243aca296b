"""Read and write AEDAT4 recordings.

dv-processing refuses a file that was cut short, and stops at a bad packet, so the reading is ours:
a header, then packets of a stream's id, a length and a compressed FlatBuffer.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import (
    EVENT,
    IMU_SAMPLE,
    Array,
    EventBatch,
    Frame,
    ImuBatch,
    StreamItem,
    batch_of,
)
from gostop_ros.streams import recording
from gostop_ros.streams.bags.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.images import eight_bit
from gostop_ros.streams.read_report import ReadReport

SUFFIX = ".aedat4"
MAGIC = b"#!AER-DAT4.0\r\n"
_GRAVITY_M_S2 = 9.81007  # dv-processing's
_COMPRESSIONS = ("none", "lz4", "lz4", "zstd", "zstd")
_LARGEST_HEADER_BYTES = 1 << 20
_MALFORMED = (GostopError, struct.error, ValueError, IndexError, KeyError)
_PIXEL_TYPES = {0: "u1", 2: "<u2"}  # by the low 3 bits of OpenCV's type; the rest count channels

T = TypeVar("T")


class _Table:
    """A FlatBuffers table, whose fields go by their place in the schema."""

    def __init__(self, data: bytes | memoryview, pointer: int) -> None:
        self._data = data
        self._at = pointer + self._read("<I", pointer)
        layout = self._at - self._read("<i", self._at)
        self._offsets = struct.unpack_from(f"<{self._read('<H', layout) // 2}H", data, layout)[2:]

    def number(self, field: int, code: str, default: int = 0) -> Any:
        offset = self._offset(field)
        return self._read(code, self._at + offset) if offset else default

    def vector(self, field: int, element: Any) -> Array:
        start, count = self._span(field)
        return np.frombuffer(self._data, element, count, start)

    def tables(self, field: int) -> Iterator["_Table"]:
        start, count = self._span(field)
        return (_Table(self._data, start + 4 * index) for index in range(count))

    def _span(self, field: int) -> tuple[int, int]:
        if not (offset := self._offset(field)):
            return 0, 0
        start = self._at + offset + self.number(field, "<I")
        return start + 4, self._read("<I", start)

    def _offset(self, field: int) -> int:
        return int(self._offsets[field]) if field < len(self._offsets) else 0

    def _read(self, code: str, at: int) -> Any:
        return struct.unpack_from(code, self._data, at)[0]


def _event_batch(table: _Table) -> EventBatch:
    stored = table.vector(0, f"V{EVENT.itemsize}")  # as plain bytes, which copy fastest
    return batch_of(stored.copy().view(EVENT))


def _frame(table: _Table) -> Frame:
    kind, width, height = table.number(5, "<b"), table.number(6, "<h"), table.number(7, "<h")
    pixels = table.vector(10, "u1").view(_PIXEL_TYPES[kind & 7]).reshape(height, width, -1)
    image = pixels[:, :, 0] if pixels.shape[2] < 3 else pixels[:, :, :3]
    t_us, start_us, end_us = (table.number(field, "<q") for field in (0, 3, 4))
    exposure_us = table.number(11, "<q")
    if not exposure_us and 0 < start_us <= t_us <= end_us:  # older files give its two ends
        t_us, exposure_us = start_us, end_us - start_us
    return Frame(eight_bit(image).copy(), t_us + exposure_us // 2, exposure_us)


def _imu_batch(table: _Table) -> ImuBatch:
    rows = np.array(
        [
            (sample.number(0, "<q"), *(sample.number(field, "<f") for field in range(2, 8)))
            for sample in table.tables(0)
        ]
    )
    samples = np.empty(len(rows), IMU_SAMPLE)
    samples["t_us"], samples["accel_m_s2"] = rows[:, 0], rows[:, 1:4] * _GRAVITY_M_S2
    samples["gyro_rad_s"] = np.radians(rows[:, 4:])
    return ImuBatch(samples, int(rows[-1, 0]))


class Recording(recording.Recording):
    """One camera of an AEDAT4 file. `camera` is needed only if it holds several."""

    def __init__(self, path: Path, camera: str = "") -> None:
        streams = self._read_header(path)
        cameras: dict[str, dict[str, str]] = {}
        for stream in streams:
            if stream["typeIdentifier"] == "EVTS":
                name = stream["source"]
                cameras[f"{name}/{stream['id']}" if name in cameras else name] = stream
        events = recording.choose(path, cameras, camera, "events_topic")
        own = [s for s in streams if len(cameras) == 1 or s["source"] == events["source"]]
        self._ids = {s["typeIdentifier"]: int(s["id"]) for s in [*reversed(own), events]}
        size = (int(events["sizeX"]), int(events["sizeY"]))
        super().__init__(path, events["source"], size, "FRME" in self._ids)

    def _read_header(self, path: Path) -> list[dict[str, str]]:
        """Each stream's attributes."""
        with path.open("rb") as file:
            if (start := file.read(len(MAGIC))) != MAGIC:
                raise GostopError(f"{path} is {'not an AEDAT4 recording' if start else 'empty'}")
            try:
                length = min(struct.unpack("<I", file.read(4))[0], _LARGEST_HEADER_BYTES)
                header = _Table(file.read(length), 0)
                self._compression = _COMPRESSIONS[header.number(0, "<i")]
                self._data_start, self._data_end = file.tell(), header.number(1, "<q", -1)
                nodes = ElementTree.fromstring(header.vector(2, "u1").tobytes()).iterfind("*/node")
                streams = [
                    {"id": str(int(node.attrib["name"])), "source": "unknown", "typeIdentifier": ""}
                    | {"sizeX": "0", "sizeY": "0"}
                    | {attr.attrib["key"]: attr.text or "" for attr in node.iter("attr")}
                    for node in nodes
                ]
                self._known_ids = {int(stream["id"]) for stream in streams}
                if not all((s["sizeX"] + s["sizeY"]).isdecimal() for s in streams):
                    raise ValueError
            except (*_MALFORMED, ElementTree.ParseError):
                raise GostopError(f"{path} is damaged or cut short within its header") from None
        return streams

    def _packets(self, kind: str, damage: ReadReport) -> Iterator[bytes]:
        if kind not in self._ids:
            return
        file_bytes = self.path.stat().st_size
        end = self._data_end if self._data_start <= self._data_end <= file_bytes else file_bytes
        damage.cut_short |= end != self._data_end  # the writer sets it on closing
        with self.path.open("rb") as file:
            at = file.seek(self._data_start)
            while at + 8 <= end:
                stream_id, length = struct.unpack("<ii", file.read(8))
                if stream_id not in self._known_ids or not 0 < length <= MAX_BLOCK_BYTES:
                    damage.cut_short = True
                    return
                if (at := at + 8 + length) <= end and stream_id == self._ids[kind]:
                    yield file.read(length)
                file.seek(at)
            damage.cut_short |= at != end

    def _stream(
        self, kind: str, convert: Callable[[_Table], T], damage: ReadReport
    ) -> Iterator[T | None]:
        """None stands for a packet that could not be read."""
        for packet in self._packets(kind, damage):
            try:
                data = decompress(packet, self._compression)
                if data[8:12] != kind.encode() or struct.unpack_from("<I", data)[0] + 4 > len(data):
                    raise ValueError
                yield convert(_Table(data, 4))
            except _MALFORMED:
                damage.skip_packet(f"a packet of the stream {kind} is malformed")
                yield None

    def _events(self, damage: ReadReport) -> Iterator[EventBatch]:
        gap = False
        for batch in self._stream("EVTS", _event_batch, damage):
            if batch and len(batch.events):
                yield EventBatch(batch.events, batch.t_us, gap)
                gap = False
            gap |= not batch

    def _frames(self, damage: ReadReport) -> Iterator[Frame]:
        return filter(None, self._stream("FRME", _frame, damage))

    def _imu(self) -> Iterator[ImuBatch]:
        return filter(None, self._stream("IMUS", _imu_batch, ReadReport()))


def write_recording(
    path: Path, camera_name: str, size: tuple[int, int], items: Iterable[StreamItem]
) -> None:
    """Write events, frames and IMU samples to a new file."""
    import dv_processing as dv

    from gostop_ros.streams import dv_data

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
