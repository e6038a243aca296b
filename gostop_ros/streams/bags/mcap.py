"""MCAP files: records of an opcode and a length, most of them inside chunks."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.bags.records import Message, Topic, Wanted
from gostop_ros.streams.read_report import ReadReport

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD_HEAD = struct.Struct("<BQ")
_MESSAGE_HEAD_BYTES = 22


def _records(file: BinaryIO) -> Iterator[tuple[int, memoryview, bool]]:
    """Each record's opcode and content, and whether it is whole."""
    while len(head := file.read(_RECORD_HEAD.size)) == _RECORD_HEAD.size and head[0]:
        opcode, length = _RECORD_HEAD.unpack(head)
        content = file.read(min(length, MAX_BLOCK_BYTES))
        yield opcode, memoryview(content), len(content) == length
        if len(content) < length:
            return


def _text(content: memoryview, at: int) -> str:
    (length,) = struct.unpack_from("<I", content, at)
    return bytes(content[at + 4 : at + 4 + length]).decode(errors="replace")


def _unpacked(chunk: memoryview, whole: bool) -> BinaryIO:
    (checksum,), method = struct.unpack_from("<I", chunk, 24), _text(chunk, 28)
    records = decompress(chunk[40 + len(method) :], method)
    if whole and checksum and zlib.crc32(records) != checksum:
        raise GostopError("a chunk fails its checksum")
    return io.BytesIO(records)


def _whole_records(file: BinaryIO, damage: ReadReport) -> Iterator[tuple[int, memoryview]]:
    for opcode, content, whole in _records(file):
        if opcode in (_DATA_END, _FOOTER):
            return
        if opcode == _CHUNK:
            try:
                inner = _unpacked(content, whole)
            except (GostopError, struct.error) as fault:
                damage.skip_packet(fault, int(whole))
                continue
            yield from (record[:2] for record in _records(inner) if record[2])
        elif whole:
            yield opcode, content
    damage.cut_short = True


def messages(path: Path, wanted: Wanted, damage: ReadReport) -> Iterator[Message]:
    """The wanted topics' messages, in the order of the file."""
    types: dict[int, str] = {}
    topics: dict[int, Topic] = {}
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        for opcode, content in _whole_records(file, damage):
            key = int.from_bytes(content[:2], "little")
            try:
                if opcode == _MESSAGE and key in topics and wanted(topics[key]):
                    yield topics[key], content[_MESSAGE_HEAD_BYTES:]
                elif opcode == _SCHEMA:
                    types[key] = _text(content, 2)
                elif opcode == _CHANNEL:
                    name = _text(content, 4)
                    ros1 = _text(content, 8 + len(name.encode())) == "ros1"
                    kind = types.get(int.from_bytes(content[2:4], "little"), "")
                    topics[key] = Topic(name, kind.replace("/", "/msg/") if ros1 else kind, ros1)
            except struct.error:
                damage.skip_packet("a record is shorter than its fields")
