"""Read MCAP files (https://mcap.dev/spec): a sequence of records, most of them inside chunks.

The `mcap` library parses the records. Only the step from one record to the next is done here,
because the library's readers cannot read a damaged file: they stop at the first bad chunk, drop a
compressed chunk that is cut short, and decompress without a size limit.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, Schema

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags.files import MCAP_MAGIC
from gostop_ros.streams.bags.records import Message, Topic, TopicFilter, ros1_topic
from gostop_ros.streams.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.read_report import ReadReport

_RECORD_PREFIX = struct.Struct("<BQ")  # the opcode, and the content's length
_MESSAGE_DATA_OFFSET = 22  # after the channel's id, a sequence number and two times
_PARSE_ERRORS = (McapError, struct.error, UnicodeDecodeError)


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of the file."""
    type_names: dict[int, str] = {}  # by schema id
    topics: dict[int, Topic] = {}  # by channel id
    with path.open("rb") as file:
        for opcode, content in _data_records(file, report):
            try:
                if opcode == Opcode.MESSAGE:
                    # Not the library's Message.read, which would triple the time per message.
                    topic = topics.get(int.from_bytes(content[:2], "little"))
                    if topic and wanted(topic):
                        yield topic, memoryview(content)[_MESSAGE_DATA_OFFSET:]
                elif opcode == Opcode.SCHEMA:
                    schema = Schema.read(_RecordStream(content))
                    type_names[schema.id] = schema.name
                elif opcode == Opcode.CHANNEL:
                    channel = Channel.read(_RecordStream(content))
                    topics[channel.id] = _topic_of(channel, type_names.get(channel.schema_id, ""))
            except _PARSE_ERRORS:
                report.skip_packet("a topic's description is malformed")


class _RecordStream(ReadDataStream):
    """One record's content, for the library to parse."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))

    def read(self, length: int) -> bytes:
        # A damaged or unfinished record may state a length that overflows Python's `read`.
        return super().read(min(length, MAX_BLOCK_BYTES))


def _topic_of(channel: Channel, type_name: str) -> Topic:
    if channel.message_encoding == "ros1":
        return ros1_topic(channel.topic, type_name)
    return Topic(channel.topic, type_name)


def _data_records(file: BinaryIO, report: ReadReport) -> Iterator[tuple[int, bytes]]:
    """Yield the opcode and content of each complete record, with the chunks opened."""
    file.seek(len(MCAP_MAGIC))
    for opcode, content, is_complete in _scan(file):
        if opcode in (Opcode.DATA_END, Opcode.FOOTER):
            return
        if opcode == Opcode.CHUNK:
            yield from _chunk_records(content, is_complete, report)
        elif is_complete:
            yield opcode, content
    report.cut_short = True


def _chunk_records(
    chunk_content: bytes, chunk_is_complete: bool, report: ReadReport
) -> Iterator[tuple[int, bytes]]:
    """Yield the complete records in one chunk, or none if the chunk is corrupt."""
    try:
        records = _decompress_chunk(chunk_content, chunk_is_complete)
    except GostopError as error:
        report.skip_packet(error, count=1 if chunk_is_complete else 0)  # a cut is reported apart
        return
    for opcode, content, is_complete in _scan(io.BytesIO(records)):
        if is_complete:
            yield opcode, content


def _decompress_chunk(content: bytes, is_complete: bool) -> bytes | memoryview:
    try:
        chunk = Chunk.read(_RecordStream(content))
    except _PARSE_ERRORS:
        raise GostopError("a chunk's header is malformed") from None
    records = decompress(chunk.data, chunk.compression)
    has_checksum = is_complete and chunk.uncompressed_crc != 0
    if has_checksum and zlib.crc32(records) != chunk.uncompressed_crc:
        raise GostopError("a chunk fails its checksum")
    return records


def _scan(file: BinaryIO) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each record's opcode, its content, and whether all of that content was there."""
    while True:
        prefix = file.read(_RECORD_PREFIX.size)
        if len(prefix) < _RECORD_PREFIX.size:
            return
        opcode, length = _RECORD_PREFIX.unpack(prefix)
        if opcode == 0:  # no record has it: a crash has left zeros
            return
        content = file.read(min(length, MAX_BLOCK_BYTES))
        is_complete = len(content) == length
        yield opcode, content, is_complete
        if not is_complete:
            return
