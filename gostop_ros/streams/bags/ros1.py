"""Read ROS 1 bags, format 2.0: records of a header and data, most of them inside chunks.

rosbags parses the headers. Only the step from one record to the next is done here, because
rosbags' reader needs the bag's index. A crash never writes the index, and holding it takes about
160 bytes of memory for each message.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rosbags.rosbag1.reader import Header, ReaderError, RecordType

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags.files import ROS1_MAGIC
from gostop_ros.streams.bags.records import Message, Topic, TopicFilter, ros1_topic
from gostop_ros.streams.compression import MAX_BLOCK_BYTES, decompress
from gostop_ros.streams.read_report import ReadReport

# The values of a header's `op` field.
_MESSAGE = bytes([RecordType.MSGDATA])
_CHUNK = bytes([RecordType.CHUNK])
_CHUNK_INFO = bytes([RecordType.CHUNK_INFO])
_CONNECTION = bytes([RecordType.CONNECTION])


def read_messages(path: Path, wanted: TopicFilter, report: ReadReport) -> Iterator[Message]:
    """Yield the messages of the wanted topics, in the order of the file."""
    topics: dict[bytes | None, Topic] = {}  # by connection id
    with path.open("rb") as file:
        for header, data in _data_records(file, report):
            if header["op"] == _MESSAGE:
                topic = topics.get(header.get("conn"))
                if topic and wanted(topic):
                    yield topic, data
            elif header["op"] == _CONNECTION:
                name = _text_field(header, "topic")
                type_name = _text_field(_parse_header(data) or Header(), "type")
                topics[header.get("conn")] = ros1_topic(name, type_name)


def _data_records(file: BinaryIO, report: ReadReport) -> Iterator[tuple[Header, bytes]]:
    """Yield the header and data of each complete record, with the chunks opened."""
    file.seek(len(ROS1_MAGIC))
    for header, data, is_complete in _scan(file, report):
        if header["op"] == _CHUNK_INFO:  # the index, which follows all messages
            return
        if header["op"] == _CHUNK:
            # A chunk's length stays 0 until the recorder closes it.
            compressed = data or file.read(MAX_BLOCK_BYTES)
            yield from _chunk_records(header, compressed, is_complete, report)
        elif is_complete:
            yield header, data
    report.cut_short = True


def _chunk_records(
    chunk_header: Header, compressed: bytes, chunk_is_complete: bool, report: ReadReport
) -> Iterator[tuple[Header, bytes]]:
    """Yield the complete records in one chunk, or none if the chunk is corrupt."""
    try:
        records = decompress(compressed, _text_field(chunk_header, "compression"))
    except GostopError as error:
        report.skip_packet(error, count=1 if chunk_is_complete else 0)  # a cut is reported apart
        return
    for header, data, is_complete in _scan(io.BytesIO(records), report):
        if is_complete:
            yield header, data


def _scan(file: BinaryIO, report: ReadReport) -> Iterator[tuple[Header, bytes, bool]]:
    """Yield each record's header, its data, and whether all of that data was there."""
    while True:
        header = _parse_header(_read_sized(file)[0])
        data, is_complete = _read_sized(file)
        if header is None and is_complete:
            report.skip_packet("a record's header is malformed")
        elif header and "op" in header:
            yield header, data, is_complete
        else:
            return


def _read_sized(file: BinaryIO) -> tuple[bytes, bool]:
    """Read a 32-bit length and that many bytes. Also return whether all of them were there."""
    prefix = file.read(4)
    length = int.from_bytes(prefix, "little")
    data = file.read(min(length, MAX_BLOCK_BYTES))
    return data, len(prefix) == 4 and len(data) == length


def _parse_header(fields: bytes) -> Header | None:
    """Parse a list of `name=value` fields. Return None if it is malformed."""
    try:
        return Header.read(io.BytesIO(len(fields).to_bytes(4, "little") + fields))
    except (ReaderError, UnicodeDecodeError):
        return None


def _text_field(header: Header, name: str) -> str:
    return header.get(name, b"").decode(errors="replace")
