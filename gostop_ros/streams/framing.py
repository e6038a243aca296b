"""Step through length-prefixed records, and find the next good one after damage.

MCAP, ROS 1 bags and AEDAT4 are all such records. One wrong length would lose the rest of a file,
so a length is trusted only if a good header stands where it points. If none does, the next record
is found by its signature. Unlike a file's index, that also works after a crash, which leaves none.
"""

import io
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from gostop_ros.streams.compression import MAX_BLOCK_BYTES

DAMAGE = "a record's header or length is damaged"

_SEARCH_BYTES = 1 << 16
_MAX_SIGNATURE_BYTES = 64


class Record(NamedTuple):
    """A record's header, and where its data lies.

    Attributes:
        header: What the format's own parser made of the header.
        start: The position of the data.
        end: The position after the data.
        is_compressed: The data marks its own end, so it can be read although `end` is wrong.
        is_verified: The header states the length twice, so no other record starts before `end`.
        is_cut: The source is cut short within this record, of which only the start is left.
    """

    header: Any
    start: int
    end: int
    is_compressed: bool = False
    is_verified: bool = False
    is_cut: bool = False


class FileBytes:
    """An open file that is sliced as `bytes` are. A memory map would stay resident."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._length = file.seek(0, io.SEEK_END)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, span: slice) -> bytes:
        if not 0 <= span.start < self._length:
            return b""
        self._file.seek(span.start)
        return self._file.read(min(span.stop, self._length) - span.start)


Source = bytes | FileBytes


class Framing(NamedTuple):
    """How a format marks its records.

    Attributes:
        record_at: Parses the header at a position. It returns None if that is no header.
        signature: Matches at the start of each record at which reading can resume.
    """

    record_at: Callable[[Source, int], Record | None]
    signature: re.Pattern[bytes]


def walk(source: Source, start: int, framing: Framing, is_whole: bool) -> Iterator[Record | None]:
    """Yield each record from `start` on, and None wherever something had to be skipped.

    Args:
        source: A file, or a decompressed chunk.
        start: The position of the first record.
        framing: The format.
        is_whole: The source is known not to be cut short, so a bad end counts as damage.
    """
    length = len(source)
    record_at = framing.record_at
    record = record_at(source, start)
    if record is None:
        _, record = _next_record(source, start, framing)
        if record or (is_whole and start < length):
            yield None
    while record:
        following = record_at(source, record.end)
        is_trusted = following is not None or record.end == length
        if is_trusted and record.end - record.start <= MAX_BLOCK_BYTES:
            yield record
        else:
            search_start = record.end if record.is_verified else record.start
            end, following = _next_record(source, search_start, framing)
            end = min(end, record.start + MAX_BLOCK_BYTES)
            if record.is_compressed:
                is_cut = record.end > end and not (following or is_whole)
                yield record._replace(end=end, is_cut=is_cut)
            elif record.end <= end:
                yield record
            if following or is_whole:
                yield None
        record = following


def _next_record(source: Source, start: int, framing: Framing) -> tuple[int, Record | None]:
    """Return the first record that is followed by another, and its position; or else the end."""
    length = len(source)
    for offset in range(start, length, _SEARCH_BYTES):
        window = source[offset : offset + _SEARCH_BYTES + _MAX_SIGNATURE_BYTES]
        if window.count(0) == len(window):  # a crash may leave gigabytes of these
            continue
        match = framing.signature.search(window)
        while match:
            position = offset + match.start()
            record = framing.record_at(source, position)
            if record and (
                record.is_verified or record.end == length or framing.record_at(source, record.end)
            ):
                return position, record
            match = framing.signature.search(window, match.start() + 1)
    return length, None
