"""Write AEDAT4 files, whose packets are LZ4 frames with checksums.

The fields' indices are those of dv-processing's FlatBuffers schemas.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

import flatbuffers
import lz4.frame
import numpy as np

from gostop_ros.core.records import EVENT, Array, EventBatch, Frame, StreamItem, joined, start_of
from gostop_ros.streams.aedat.container import (
    COMPRESSIONS,
    EVENTS,
    FRAMES,
    GRAVITY_M_S2,
    IMU,
    MAGIC,
    PACKET_PREFIX,
)

_STREAM_NAMES = {EVENTS: "events", FRAMES: "frames", IMU: "imu"}  # in the order of their ids
_PACKET_ROWS = 10_000  # a packet ends at this many events, or else at this length
_PACKET_US = 50_000
_NO_INDEX = -1
_IMU_TEMPERATURE_C = 25  # the format needs one, and recordings do not keep it


class _IndexEntry(NamedTuple):
    position: int
    stream_id: int
    length: int
    row_count: int
    first_us: int
    last_us: int


def write_recording(
    path: Path, camera_name: str, size: tuple[int, int], items: Iterable[StreamItem]
) -> None:
    """Write events, frames and IMU samples to a new AEDAT4 file."""
    description = _describe_streams(camera_name, size)
    with path.open("wb") as file:
        file.write(_header(description, _NO_INDEX))
        packets = _PacketWriter(file)
        for item in items:
            if isinstance(item, Frame):
                packets.write(FRAMES, _frame_packet(item), [start_of(item)])
            elif isinstance(item, EventBatch):
                packets.add_rows(EVENTS, item.events)
            else:
                packets.add_rows(IMU, item.samples)
        index_start = packets.finish()
        file.seek(0)
        file.write(_header(description, index_start))


class _PacketWriter:
    """Gathers events and IMU samples into packets, and keeps the index of all packets."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._index: list[_IndexEntry] = []
        self._waiting: dict[str, list[Array]] = {EVENTS: [], IMU: []}

    def add_rows(self, stream_type: str, rows: Array) -> None:
        if not len(rows):
            return
        waiting = self._waiting[stream_type]
        waiting.append(rows.copy())
        span_us = rows["t_us"][-1] - waiting[0]["t_us"][0]
        if span_us >= _PACKET_US or sum(map(len, waiting)) >= _PACKET_ROWS:
            self._write_waiting(stream_type)

    def write(self, stream_type: str, packet: bytes, times_us: list[int] | Array) -> None:
        data = _compressed(packet)
        stream_id = list(_STREAM_NAMES).index(stream_type)
        self._file.write(PACKET_PREFIX.pack(stream_id, len(data)))
        span_us = (int(times_us[0]), int(times_us[-1]))
        entry = _IndexEntry(self._file.tell(), stream_id, len(data), len(times_us), *span_us)
        self._index.append(entry)
        self._file.write(data)

    def finish(self) -> int:
        """Write the last packets and the index, and return the index's position."""
        for stream_type, waiting in self._waiting.items():
            if waiting:
                self._write_waiting(stream_type)
        index_start = self._file.tell()
        self._file.write(_compressed(_index_packet(self._index)))
        return index_start

    def _write_waiting(self, stream_type: str) -> None:
        waiting = self._waiting[stream_type]
        rows = joined(waiting, waiting[0].dtype)
        waiting.clear()
        packet = _event_packet(rows) if stream_type == EVENTS else _imu_packet(rows)
        self.write(stream_type, packet, rows["t_us"])


def _describe_streams(camera_name: str, size: tuple[int, int]) -> bytes:
    """Return the header's XML."""

    def add_node(
        parent: ElementTree.Element, name: str, **attributes: str | int
    ) -> ElementTree.Element:
        path = f"{parent.get('path', '/')}{name}/"
        node = ElementTree.SubElement(parent, "node", name=name, path=path)
        for key, value in attributes.items():
            kind = "int" if isinstance(value, int) else "string"
            ElementTree.SubElement(node, "attr", key=key, type=kind).text = str(value)
        return node

    root = ElementTree.Element("dv", version="2.0")
    outputs = add_node(root, "outInfo")
    for stream_id, (stream_type, name) in enumerate(_STREAM_NAMES.items()):
        stream = add_node(
            outputs,
            str(stream_id),
            compression="LZ4",
            originalModuleName="gostop",
            originalOutputName=name,
            typeDescription=name,
            typeIdentifier=stream_type,
        )
        sides = {} if stream_type == IMU else {"sizeX": int(size[0]), "sizeY": int(size[1])}
        printable_name = "".join(filter(str.isprintable, camera_name))  # as XML must be
        add_node(stream, "info", **sides, source=printable_name)
    return bytes(ElementTree.tostring(root))


def _header(description: bytes, index_start: int) -> bytes:
    """Return the file's start. Its length does not depend on `index_start`."""
    builder = flatbuffers.Builder()
    text = builder.CreateString(description)
    builder.StartObject(3)
    builder.PrependInt32Slot(0, COMPRESSIONS.index("lz4"), None)
    builder.PrependInt64Slot(1, index_start, None)
    builder.PrependUOffsetTRelativeSlot(2, text, 0)
    return MAGIC + _finish(builder, "IOHE")


def _event_packet(events: Array) -> bytes:
    builder = flatbuffers.Builder(events.nbytes + 64)
    builder.StartVector(EVENT.itemsize, len(events), EVENT.alignment)
    builder.head -= events.nbytes  # the library has no call that adds an array of structs
    stored = np.frombuffer(builder.Bytes, EVENT, len(events), builder.head)
    for name in ("t_us", "x", "y", "on"):  # one by one, which leaves the padding zero
        stored[name] = events[name]
    return _finish_with_vector(builder, builder.EndVector(), EVENTS)


def _frame_packet(frame: Frame) -> bytes:
    height, width, channels = np.atleast_3d(frame.image).shape
    builder = flatbuffers.Builder(frame.image.nbytes + 256)
    pixels = builder.CreateByteVector(frame.image.tobytes())
    start_us = int(start_of(frame))
    end_us = start_us + int(frame.exposure_us)
    builder.StartObject(13)
    # The stamp; then the start and end of the frame, and of its exposure, for older readers.
    for field, t_us in enumerate((start_us, start_us, end_us, start_us, end_us)):
        builder.PrependInt64Slot(field, t_us, 0)
    builder.PrependInt8Slot(5, (channels - 1) << 3, 0)  # OpenCV's type
    builder.PrependInt16Slot(6, width, 0)
    builder.PrependInt16Slot(7, height, 0)
    builder.PrependUOffsetTRelativeSlot(10, pixels, 0)
    builder.PrependInt64Slot(11, end_us - start_us, 0)
    return _finish(builder, FRAMES)


def _imu_packet(samples: Array) -> bytes:
    builder = flatbuffers.Builder()
    readings = np.hstack([samples["accel_m_s2"] / GRAVITY_M_S2, np.degrees(samples["gyro_rad_s"])])
    tables = []
    for t_us, values in zip(samples["t_us"].tolist(), readings.tolist(), strict=True):
        builder.StartObject(11)
        builder.PrependInt64Slot(0, t_us, 0)
        for field, value in enumerate((_IMU_TEMPERATURE_C, *values), start=1):
            builder.PrependFloat32Slot(field, value, 0)
        tables.append(builder.EndObject())
    return _finish_with_tables(builder, tables, IMU)


def _index_packet(index: list[_IndexEntry]) -> bytes:
    builder = flatbuffers.Builder()
    tables = []
    for entry in index:
        builder.StartObject(5)
        builder.PrependInt64Slot(0, entry.position, 0)
        builder.PrependInt64Slot(1, entry.length << 32 | entry.stream_id, 0)  # the packet's prefix
        builder.PrependInt64Slot(2, entry.row_count, 0)
        builder.PrependInt64Slot(3, entry.first_us, 0)
        builder.PrependInt64Slot(4, entry.last_us, 0)
        tables.append(builder.EndObject())
    return _finish_with_tables(builder, tables, "FTAB")


def _finish_with_tables(builder: flatbuffers.Builder, tables: list[int], identifier: str) -> bytes:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return _finish_with_vector(builder, builder.EndVector(), identifier)


def _finish_with_vector(builder: flatbuffers.Builder, vector: int, identifier: str) -> bytes:
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, vector, 0)
    return _finish(builder, identifier)


def _finish(builder: flatbuffers.Builder, identifier: str) -> bytes:
    """End the table that is being built, and return the buffer whose root it is."""
    builder.FinishSizePrefixed(builder.EndObject(), identifier.encode())
    return bytes(builder.Output())


def _compressed(packet: bytes) -> bytes:
    return bytes(lz4.frame.compress(packet, content_checksum=True))
