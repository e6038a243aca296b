"""Recover the messages of an SQLite bag that is cut short or damaged.

SQLite reaches a table's rows through the interior pages of a B-tree, and those may lie past the
cut although the rows do not. It then loses the last few hundred pages before the cut, which in a
short bag is every message. So this module reads the leaf pages directly. The layout and its
constants are those of https://www.sqlite.org/fileformat.html.
"""

import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gostop_ros.streams.compression import MAX_BLOCK_BYTES

_FILE_HEADER = struct.Struct(">16xH10xI")  # the page size, and the number of pages
_LEAF_HEADER = struct.Struct(">B2xH3x")  # the page's type, and its number of cells
_TABLE_LEAF = 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type
_CONSTANT_ONE = 9  # the serial type of the integer 1, which takes no bytes
_EMPTY_BLOB = 12  # every even serial type from here on is a blob

Row = tuple[int, int, int, bytes]  # a message's time, id, topic id and data


def is_cut_short(path: Path) -> bool:
    """Return whether a database is shorter than its header says."""
    with path.open("rb") as file:
        page_bytes, page_count = _read_file_header(file)
    return page_bytes * page_count > path.stat().st_size


def recover_messages(path: Path) -> Iterator[Row]:
    """Yield each complete row of the `messages` table."""
    with path.open("rb") as file:
        page_bytes, _ = _read_file_header(file)
        for page_number in itertools.count(2):  # page 1 holds the schema
            page = _read_page(file, page_number, page_bytes)
            if len(page) < max(page_bytes, _LEAF_HEADER.size):
                return
            page_type, cell_count = _LEAF_HEADER.unpack_from(page)
            if page_type != _TABLE_LEAF:
                continue
            for cell in range(cell_count):
                try:
                    yield _parse_message_row(*_read_payload(file, page, cell))
                except (IndexError, KeyError, ValueError, struct.error):
                    continue  # another table's row, or one that continues past the cut


def _read_file_header(file: BinaryIO) -> tuple[int, int]:
    """Return the page size in bytes, and the number of pages."""
    page_bytes, page_count = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
    if page_bytes == 1:  # stands for a size that does not fit in the field
        page_bytes = 1 << 16
    return page_bytes, page_count


def _read_page(file: BinaryIO, page_number: int, page_bytes: int) -> bytes:
    file.seek(max(page_number - 1, 0) * page_bytes)
    return file.read(page_bytes)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return a variable-length integer, and the offset that follows it."""
    value = 0
    for index in range(offset, offset + 8):
        value = (value << 7) | (data[index] & 0x7F)
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError("the integer is too large for a length or a row id")


def _read_payload(file: BinaryIO, page: bytes, cell: int) -> tuple[int, bytes]:
    """Return the row id and payload of a leaf page's cell, including what is on overflow pages."""
    page_bytes = len(page)
    (offset,) = struct.unpack_from(">H", page, _LEAF_HEADER.size + 2 * cell)
    length, offset = _read_varint(page, offset)
    row_id, offset = _read_varint(page, offset)
    max_local_bytes = page_bytes - 35
    if length <= max_local_bytes:
        return row_id, page[offset : offset + length]
    if length > MAX_BLOCK_BYTES:
        raise ValueError("the payload is too large")

    min_local_bytes = (page_bytes - 12) * 32 // 255 - 23
    local_bytes = min_local_bytes + (length - min_local_bytes) % (page_bytes - 4)
    if local_bytes > max_local_bytes:
        local_bytes = min_local_bytes
    local_end = offset + local_bytes
    payload = bytearray(page[offset:local_end])
    next_page = page[local_end : local_end + 4]
    while len(payload) < length:
        page_number = int.from_bytes(next_page, "big")
        overflow = _read_page(file, page_number, page_bytes)
        if page_number == 0 or len(overflow) < page_bytes:
            raise ValueError("the rest of the payload is lost")
        next_page = overflow[:4]
        payload += overflow[4:]
    return row_id, bytes(payload[:length])


def _parse_message_row(row_id: int, payload: bytes) -> Row:
    """Parse a row of (id, topic_id, timestamp, data)."""
    header_end, offset = _read_varint(payload, 0)
    serial_types = []
    while offset < header_end:
        serial_type, offset = _read_varint(payload, offset)
        serial_types.append(serial_type)
    _, topic_id_type, timestamp_type, data_type = serial_types
    if data_type < _EMPTY_BLOB or data_type % 2:
        raise ValueError("the last column is not a blob")

    topic_id, offset = _read_integer(payload, header_end, topic_id_type)  # the id takes no bytes
    timestamp, offset = _read_integer(payload, offset, timestamp_type)
    return timestamp, row_id, topic_id, payload[offset:]


def _read_integer(payload: bytes, offset: int, serial_type: int) -> tuple[int, int]:
    """Return a column's integer, and the offset that follows it."""
    if serial_type == _CONSTANT_ONE:
        return 1, offset
    end = offset + _INTEGER_BYTES[serial_type]
    return int.from_bytes(payload[offset:end], "big", signed=True), end
