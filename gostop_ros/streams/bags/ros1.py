"""ROS 1 bags: records of named fields and data, most of them inside chunks."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.bags.records import Message, Topic, Wanted
from gostop_ros.streams.read_report import ReadReport

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\2", b"\5", b"\6", b"\7"
_MOST_FIELDS = 16


def _sized(file: BinaryIO) -> tuple[bytes, bool]:
    """Bytes that follow their length, and whether all of them were there."""
    length = int.from_bytes(head := file.read(4), "little")
    data = file.read(min(length, MAX_BLOCK_BYTES))
    return data, len(head) == 4 and len(data) == length


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    for _ in range(_MOST_FIELDS):
        if at >= len(data):
            break
        end = at + 4 + int.from_bytes(data[at : at + 4], "little")
        name, _, value = data[at + 4 : end].partition(b"=")
        fields[name], at = value, end
    return fields


def _records(file: BinaryIO) -> Iterator[tuple[dict[bytes, bytes], bytes, bool]]:
    while b"op" in (fields := _fields(_sized(file)[0])):
        yield fields, *_sized(file)


def _whole_records(
    file: BinaryIO, damage: ReadReport
) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    for fields, data, whole in _records(file):
        if fields[b"op"] == _CHUNK_INFO:
            return
        if fields[b"op"] == _CHUNK:
            method = fields.get(b"compression", b"").decode(errors="replace")
            try:  # a chunk's length stays 0 until the recorder closes it
                inner = io.BytesIO(decompress(data or file.read(MAX_BLOCK_BYTES), method))
            except GostopError as fault:
                damage.skip_packet(fault, int(whole))
                continue
            yield from (record[:2] for record in _records(inner) if record[2])
        elif whole:
            yield fields, data
    damage.cut_short = True


def messages(path: Path, wanted: Wanted, damage: ReadReport) -> Iterator[Message]:
    """The wanted topics' messages, in the order of the file."""
    topics: dict[bytes | None, Topic] = {}
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        for fields, data in _whole_records(file, damage):
            key = fields.get(b"conn")
            if fields[b"op"] == _MESSAGE and key in topics and wanted(topics[key]):
                yield topics[key], data
            elif fields[b"op"] == _CONNECTION:
                name = fields.get(b"topic", b"").decode(errors="replace")
                kind = _fields(data).get(b"type", b"").decode(errors="replace")
                topics[key] = Topic(name, kind.replace("/", "/msg/"), ros1=True)
