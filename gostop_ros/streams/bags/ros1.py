"""Read ROS 1 bags, format 2.0: records of a header and data, most of them inside chunks.

rosbags' reader does not serve, because it needs the bag's index. A crash never writes the index,
and holding it takes about 160 bytes of memory for each message.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import ROS1_MAGIC
from gostop_ros.streams.bags.records import UNDESCRIBED, Message, Topic, TopicFilter, topic_of
from gostop_ros.streams.compression import decompress
from gostop_ros.streams.framing import DAMAGE, FileBytes, Framing, Record, Source, walk
from gostop_ros.streams.read_report import ReadReport

_Fields = dict[bytes, bytes]

# The values of a header's `op` field.
_MESSAGE = b"\2"
_CHUNK = b"\5"
_CHUNK_INFO = b"\6"
_CONNECTION = b"\7"

_MAX_HEADER_BYTES = 1 << 16


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of the file."""
    topics: dict[bytes | None, Topic] = {}  # by connection id
    with path.open("rb") as file:
        whole_file = FileBytes(file)
        index_start = _index_start(whole_file)
        indexed = _indexed_connections(whole_file, index_start)  # read only if one is missing
        for source, record in _data_records(whole_file, index_start is not None, report):
            if record.header[b"op"] == _MESSAGE:
                connection = record.header.get(b"conn")
                if connection not in topics:
                    topics.update(indexed)
                topic = topics.get(connection)
                if topic is None:
                    report.skip_packet(UNDESCRIBED)
                elif wanted(topic):
                    yield topic, source[record.start : record.end]
            else:
                topics.update(_connection(source, record))


def _index_start(file: FileBytes) -> int | None:
    """Return where the index starts, or None if the bag is unfinished or cut short."""
    bag_header = _record_at(file, len(ROS1_MAGIC))
    field = bag_header.header.get(b"index_pos", b"") if bag_header else b""
    position = int.from_bytes(field, "little")
    return position if 0 < position < len(file) else None


def _indexed_connections(
    file: FileBytes, index_start: int | None
) -> Iterator[tuple[bytes | None, Topic]]:
    """Yield the connections that the index repeats."""
    if index_start is None:
        return
    for record in filter(None, walk(file, index_start, _FRAMING, is_whole=True)):
        if record.header[b"op"] == _CHUNK_INFO:
            return
        yield from _connection(file, record)


def _connection(source: Source, record: Record) -> Iterator[tuple[bytes | None, Topic]]:
    """Yield a record's connection id and topic, if it is a well-formed connection."""
    if record.header[b"op"] != _CONNECTION:
        return
    fields = _parse_fields(source[record.start : record.end])
    if fields:
        name = _text(record.header, b"topic")
        definition = _text(fields, b"message_definition")
        topic = topic_of(name, _text(fields, b"type"), definition, ros1=True)
        yield record.header.get(b"conn"), topic


def _data_records(
    file: FileBytes, is_whole: bool, report: ReadReport
) -> Iterator[tuple[Source, Record]]:
    """Yield each record and what holds it, with the chunks opened."""
    for record in walk(file, len(ROS1_MAGIC), _FRAMING, is_whole):
        if record is None:
            report.skip_packet(DAMAGE)
        elif record.header[b"op"] == _CHUNK_INFO:  # the index, which follows all messages
            return
        elif record.is_compressed:
            yield from _chunk_records(file, record, report)
        else:
            yield file, record
    report.cut_short |= not is_whole


def _chunk_records(
    file: FileBytes, chunk: Record, report: ReadReport
) -> Iterator[tuple[Source, Record]]:
    """Yield the records in one compressed chunk, or none if it is corrupt."""
    try:
        content = decompress(file[chunk.start : chunk.end], _text(chunk.header, b"compression"))
    except GostopError as error:
        report.skip_packet(error, count=0 if chunk.is_cut else 1)  # a cut is reported apart
        return
    if not chunk.is_cut and len(content) < int.from_bytes(chunk.header.get(b"size", b""), "little"):
        report.skip_packet("a chunk has the wrong length")
        return
    for record in walk(content, 0, _FRAMING, is_whole=not chunk.is_cut):
        if record is None:
            report.skip_packet(DAMAGE)
        else:
            yield content, record


def _record_at(source: Source, position: int) -> Record | None:
    """Parse a record's header into its fields."""
    header_bytes = int.from_bytes(source[position : position + 4], "little")
    if header_bytes > _MAX_HEADER_BYTES:
        return None
    start = position + header_bytes + 8
    data = source[position + 4 : start]
    header = _parse_fields(data[:-4])
    if len(data) < header_bytes + 4 or b"op" not in header:
        return None
    length = int.from_bytes(data[-4:], "little")
    if header[b"op"] != _CHUNK:
        return Record(header, start, start + length)
    if header.get(b"compression") == b"none":
        return Record(header, start, start)  # its records are read where they lie
    # A chunk's length stays 0 until the recorder closes it.
    return Record(header, start, start + (length or len(source)), is_compressed=True)


def _parse_fields(data: bytes) -> _Fields:
    """Parse a list of `name=value` fields, each after its length. A malformed list has none."""
    fields = {}
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        name, equals, value = data[start:end].partition(b"=")
        if not equals or end > len(data):
            return {}
        fields[name] = value
    return fields


def _text(fields: _Fields, name: bytes) -> str:
    return fields.get(name, b"").decode(errors="replace")


# A header's length, and then its first field's length and name.
_FRAMING = Framing(_record_at, re.compile(rb"[^\0]\0\0\0[^\0]\0\0\0[a-z_]{2,11}="))
