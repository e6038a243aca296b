"""Read MCAP files (https://mcap.dev/spec): a sequence of records, most of them inside chunks.

The `mcap` library parses the topics' descriptions. The step from one record to the next is done
here, because the library's readers cannot read a damaged file: they stop at the first bad chunk,
drop a compressed chunk that is cut short, and decompress without a size limit.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import MCAP_MAGIC
from gostop_ros.streams.bags.files import ends_as_mcap
from gostop_ros.streams.bags.records import UNDESCRIBED, Message, Topic, TopicFilter, topic_of
from gostop_ros.streams.compression import MAX_BLOCK_BYTES, decompress, zstd_before_damage
from gostop_ros.streams.framing import DAMAGE, FileBytes, Framing, Record, Source, walk
from gostop_ros.streams.read_report import ReadReport

_RECORD_PREFIX = struct.Struct("<BQ")  # the opcode, and the content's length
_CHUNK_HEADER = struct.Struct("<16xQII")  # the records' length and CRC; the compression's length
_MAX_COMPRESSION_BYTES = 32
_FOOTER_BYTES = 28  # from its first field, the summary's position, to the end of the file
_MESSAGE_DATA_OFFSET = 22  # after the channel's id, a sequence number and two times
_FIRST_PRIVATE_OPCODE = 0x80
_PARSE_ERRORS = (McapError, struct.error, UnicodeDecodeError)
# As plain integers, because an enumeration's members are slow to look up for every message.
_MESSAGE = int(Opcode.MESSAGE)
_CHUNK = int(Opcode.CHUNK)
_DATA_END = int(Opcode.DATA_END)


class _Chunk(NamedTuple):
    compression: str
    length: int  # once it is decompressed
    crc: int  # 0 if the writer did not compute one


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of the file."""
    with path.open("rb") as file:
        whole_file = FileBytes(file)
        is_whole = ends_as_mcap(path)
        topics = _Topics(whole_file, is_whole)
        for source, record in _data_records(whole_file, is_whole, report):
            opcode, start, end, *_ = record
            if opcode == _MESSAGE:
                topic = topics.find(int.from_bytes(source[start : start + 2], "little"))
                if topic is None:
                    report.skip_packet(UNDESCRIBED)
                elif wanted(topic):
                    yield topic, source[start + _MESSAGE_DATA_OFFSET : end]
            elif not topics.add(source, record):
                report.skip_packet("a topic's description is malformed")


class _Topics:
    """The topics described so far. If one is missing, the file's summary repeats them all."""

    def __init__(self, file: FileBytes, has_summary: bool) -> None:
        self._file = file
        self._has_unread_summary = has_summary
        self._schemas: dict[int, Schema] = {}
        self._topics: dict[int, Topic] = {}  # by channel id

    def find(self, channel_id: int) -> Topic | None:
        if channel_id not in self._topics and self._has_unread_summary:
            self._has_unread_summary = False
            footer = len(self._file) - _FOOTER_BYTES
            start = int.from_bytes(self._file[footer : footer + 8], "little")
            for record in filter(None, walk(self._file, start, _FRAMING, True) if start else ()):
                self.add(self._file, record)
        return self._topics.get(channel_id)

    def add(self, source: Source, record: Record) -> bool:
        """Note a record if it is a schema or a channel. Return False if it is malformed."""
        try:
            if record.header == Opcode.SCHEMA:
                schema = Schema.read(_RecordStream(source[record.start : record.end]))
                self._schemas[schema.id] = schema
            elif record.header == Opcode.CHANNEL:
                self._add_channel(Channel.read(_RecordStream(source[record.start : record.end])))
        except _PARSE_ERRORS:
            return False
        return True

    def _add_channel(self, channel: Channel) -> None:
        if channel.message_encoding not in ("cdr", "ros1") or not channel.schema_id:
            if channel.message_encoding.isprintable() and channel.message_encoding:
                self._topics[channel.id] = Topic(channel.topic, "")  # not from ROS
            return
        schema = self._schemas.get(channel.schema_id)
        if schema and schema.name.isprintable() and schema.name:
            is_msg = schema.encoding in ("ros1msg", "ros2msg")
            definition = schema.data.decode(errors="replace") if is_msg else ""
            is_ros1 = channel.message_encoding == "ros1"
            self._topics[channel.id] = topic_of(channel.topic, schema.name, definition, is_ros1)


class _RecordStream(ReadDataStream):
    """One record's content, for the library to parse."""

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))

    def read(self, length: int) -> bytes:
        # A damaged or unfinished record may state a length that overflows Python's `read`.
        return super().read(min(length, MAX_BLOCK_BYTES))


def _data_records(
    file: FileBytes, is_whole: bool, report: ReadReport
) -> Iterator[tuple[Source, Record]]:
    """Yield each record and what holds it, with the chunks opened."""
    for record in walk(file, len(MCAP_MAGIC), _FRAMING, is_whole):
        if record is None:
            report.skip_packet(DAMAGE)
        elif isinstance(record.header, _Chunk):
            yield from _chunk_records(file, record, report)
        elif record.header == _DATA_END:
            return
        else:
            yield file, record
    report.cut_short |= not is_whole


def _chunk_records(
    file: FileBytes, record: Record, report: ReadReport
) -> Iterator[tuple[Source, Record]]:
    """Yield the records in one chunk. One that fails its checksum gives none."""
    chunk: _Chunk = record.header
    data = file[record.start : record.end]
    fault = None
    try:
        content = decompress(data, chunk.compression)
    except GostopError as error:
        fault = str(error)
        can_salvage = chunk.compression == "zstd" and not chunk.crc
        content = zstd_before_damage(data) if can_salvage else b""
    is_whole = not (fault or record.is_cut)
    if is_whole and chunk.crc and zlib.crc32(content) != chunk.crc:
        report.skip_packet("a chunk fails its checksum")
        return
    if is_whole and not chunk.crc and len(content) != chunk.length:
        fault = "a chunk has the wrong length"
        is_whole = False

    for inner in walk(content, 0, _FRAMING, is_whole):
        if inner is None:
            report.skip_packet(DAMAGE)
        else:
            yield content, inner
    if fault:
        report.skip_packet(fault, count=0 if record.is_cut else 1)  # a cut is reported apart


def _record_at(source: Source, position: int) -> Record | None:
    """Parse a record's prefix. The header is the opcode, or a `_Chunk`."""
    start = position + _RECORD_PREFIX.size
    try:
        opcode, length = _RECORD_PREFIX.unpack(source[position:start])
        if opcode == _CHUNK:
            return _chunk_at(source, start, start + length)
    except struct.error:
        return None
    if length > MAX_BLOCK_BYTES or opcode == 0 or _DATA_END < opcode < _FIRST_PRIVATE_OPCODE:
        return None
    if (opcode == _MESSAGE and length < _MESSAGE_DATA_OFFSET) or (
        opcode == _DATA_END and length != 4
    ):
        return None
    return Record(opcode, start, start + length)


def _chunk_at(source: Source, start: int, end: int) -> Record | None:
    name_start = start + _CHUNK_HEADER.size
    length, crc, name_bytes = _CHUNK_HEADER.unpack(source[start:name_start])
    if name_bytes > _MAX_COMPRESSION_BYTES:
        return None
    name_end = name_start + name_bytes
    data_start = name_end + 8
    compression = source[name_start:name_end].decode(errors="replace")
    (data_bytes,) = struct.unpack("<Q", source[name_end:data_start])
    chunk = _Chunk(compression, length, crc)
    is_verified = data_start + data_bytes == end <= len(source)
    if is_verified and data_bytes <= MAX_BLOCK_BYTES:
        return Record(chunk, data_start, end, is_verified=True)
    if compression:  # an end past the file's makes the walk look for the true one
        return Record(chunk, data_start, len(source) + 1, is_compressed=True)
    return Record(_CHUNK, data_start, data_start)  # its records are then read where they lie


# A schema, a channel, a message or a chunk, of a possible length.
_FRAMING = Framing(_record_at, re.compile(rb"[\x03-\x06]...[\0-\x10]\0\0\0\0", re.DOTALL))
