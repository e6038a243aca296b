"""ROS 2 bags in SQLite."""

import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.bags.compression import MAX_BLOCK_BYTES
from gostop_ros.streams.bags.records import Message, Topic, Wanted
from gostop_ros.streams.read_report import ReadReport

MAGIC = b"SQLite format 3\0"
_TABLE_LEAF = 13
_INTEGER_BYTES = {
    1: 1,
    2: 2,
    3: 3,
    4: 4,
    5: 6,
    6: 8,
    8: 0,
    9: 0,
}  # by serial type; 9 is the value 1


def messages(path: Path, wanted: Wanted, damage: ReadReport) -> Iterator[Message]:
    """The wanted topics' messages, in the order of their times."""
    # A crash leaves its last messages in a log beside the file, which `immutable` would not read.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        try:
            database.execute("PRAGMA writable_schema = ON")  # opens a file that is cut short
            rows = database.execute("SELECT id, name, type FROM topics").fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise GostopError(f"{path} is not a ROS 2 bag, or is damaged: {error}") from None
        topics = {k: Topic(str(name), str(kind)) for k, name, kind in rows if isinstance(k, int)}
        keys = ", ".join(str(key) for key, topic in topics.items() if wanted(topic))
        query = f"SELECT topic_id, data FROM messages WHERE topic_id IN ({keys}) ORDER BY timestamp"
        with path.open("rb") as file:
            page_bytes, pages = struct.unpack(">16xH10xI", file.read(32))
            page_bytes = 1 << 16 if page_bytes == 1 else page_bytes
            cut = pages * page_bytes > path.stat().st_size and mode == "immutable=1"
            damage.cut_short |= cut
            try:
                for key, data in _salvaged(file, page_bytes) if cut else database.execute(query):
                    if key in topics and wanted(topics[key]) and isinstance(data, bytes):
                        yield topics[key], data
            except sqlite3.Error:
                damage.cut_short = True


def _salvaged(file: BinaryIO, page_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Rows straight from the leaf pages, because the tree above them may lie past the cut."""
    number = 1
    while len(page := _page(file, number := number + 1, page_bytes)) == page_bytes:
        for cell in range(int.from_bytes(page[3:5], "big") if page[0] == _TABLE_LEAF else 0):
            try:
                (at,) = struct.unpack_from(">H", page, 8 + 2 * cell)
                row = _message_row(_record(file, page, at))
            except (IndexError, KeyError, ValueError, struct.error):
                continue  # another table's row, or one that goes on past the cut
            yield row


def _page(file: BinaryIO, number: int, page_bytes: int) -> bytes:
    file.seek(max(number - 1, 0) * page_bytes)
    return file.read(page_bytes)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(at, at + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    raise ValueError


def _record(file: BinaryIO, page: bytes, at: int) -> bytes:
    """A cell's payload, with what overflows onto other pages. The sums are the file format's."""
    length, at = _varint(page, at)
    at, page_bytes = _varint(page, at)[1], len(page)
    if length <= page_bytes - 35:
        return page[at : at + length]
    if length > MAX_BLOCK_BYTES:
        raise ValueError
    least = (page_bytes - 12) * 32 // 255 - 23
    local = least + (length - least) % (page_bytes - 4)
    local = local if local <= page_bytes - 35 else least
    record, link = bytearray(page[at : at + local]), page[at + local : at + local + 4]
    while len(record) < length:
        if len(page := _page(file, int.from_bytes(link, "big"), page_bytes)) < page_bytes:
            raise ValueError
        link = page[:4]
        record += page[4:]
    return bytes(record[:length])


def _message_row(record: bytes) -> tuple[int, bytes]:
    """The topic_id and data of a record of id, topic_id, timestamp and data."""
    (body_at, at), types = _varint(record, 0), []
    while at < body_at:
        serial_type, at = _varint(record, at)
        types.append(serial_type)
    _, key_type, time_type, data_type = types
    key_end = body_at + _INTEGER_BYTES[key_type]
    if data_type < 12 or data_type % 2:
        raise ValueError
    key = 1 if key_type == 9 else int.from_bytes(record[body_at:key_end], "big")
    return key, record[key_end + _INTEGER_BYTES[time_type] :]
