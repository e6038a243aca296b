"""The layout of an AEDAT4 file.

A file is a header that describes its streams, and then packets: a stream's id, a length, and a
compressed FlatBuffer. An index follows them if the file was closed properly.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from gostop_ros.core.errors import GostopError
from gostop_ros.core.signatures import AEDAT_MAGIC, ZSTD_MAGIC
from gostop_ros.streams.aedat.flatbuffer import Table
from gostop_ros.streams.framing import DAMAGE, FileBytes, Framing, Record, Source, walk
from gostop_ros.streams.read_report import ReadReport

SUFFIX = ".aedat4"
MAGIC = AEDAT_MAGIC + b"4.0\r\n"
PACKET_PREFIX = struct.Struct("<iI")  # the stream's id, and the packet's length
COMPRESSIONS = ("none", "lz4", "lz4", "zstd", "zstd")  # by the header's compression type
GRAVITY_M_S2 = 9.81007  # the value that dv-processing uses
PARSE_ERRORS = (GostopError, struct.error, ValueError, IndexError, KeyError)

# The streams' type identifiers.
EVENTS = "EVTS"
FRAMES = "FRME"
IMU = "IMUS"

_MAX_HEADER_BYTES = 1 << 20
_SIGNATURE_BYTES = 20
_PACKET_STARTS = {  # by compression; without any, a length, an offset and a type identifier
    "none": rb".{8}[A-Z0-9]{4}",
    "lz4": re.escape(b"\x04\x22\x4d\x18"),
    "zstd": re.escape(ZSTD_MAGIC),
}


@dataclass(frozen=True)
class Stream:
    """One stream, as the header describes it."""

    id: int
    type: str
    camera: str
    size: tuple[int, int]


@dataclass(frozen=True)
class Header:
    """What a file's header says. Positions are in bytes from the start of the file."""

    compression: str
    streams: list[Stream]
    data_start: int
    index_start: int  # -1 until the writer closes the file


def read_header(path: Path) -> Header:
    """Read a file's header. Raise `GostopError` if it has none that is whole."""
    with path.open("rb") as file:
        magic = file.read(len(MAGIC))
        if magic != MAGIC:
            raise GostopError(f"{path} is {'not an AEDAT4 recording' if magic else 'empty'}")
        try:
            (length,) = struct.unpack("<I", file.read(4))
            table = Table(file.read(min(length, _MAX_HEADER_BYTES)), 0)
            description = ElementTree.fromstring(table.vector(2, "u1").tobytes())
            return Header(
                compression=COMPRESSIONS[table.scalar(0, "<i")],
                streams=[_parse_stream(node) for node in description.iterfind("*/node")],
                data_start=file.tell(),
                index_start=table.scalar(1, "<q", default=-1),
            )
        except (*PARSE_ERRORS, ElementTree.ParseError):
            raise GostopError(f"{path} is damaged or cut short within its header") from None


def _parse_stream(node: ElementTree.Element) -> Stream:
    """Parse a stream's node in the header's XML."""
    attributes = {child.attrib["key"]: child.text or "" for child in node.iter("attr")}
    return Stream(
        id=int(node.attrib["name"]),
        type=attributes.get("typeIdentifier", ""),
        camera=attributes.get("source", "unknown"),
        size=(int(attributes.get("sizeX", 0)), int(attributes.get("sizeY", 0))),
    )


def read_packets(
    path: Path, header: Header, stream_id: int, report: ReadReport
) -> Iterator[bytes | None]:
    """Yield a stream's compressed packets, and None where damage may have cost some."""
    with path.open("rb") as file:
        source = FileBytes(file)
        is_whole = header.data_start <= header.index_start <= len(source)
        if not is_whole:
            report.cut_short = True
        for record in walk(source, header.data_start, _framing(header), is_whole):
            if record is None:
                report.skip_packet(DAMAGE)
                yield None
            elif record.header == stream_id and not record.is_cut:
                yield source[record.start : record.end]


def _framing(header: Header) -> Framing:
    """Return the framing whose records' headers are stream ids, or None for the index."""
    ids = [re.escape((stream.id % 2**32).to_bytes(4, "little")) for stream in header.streams]
    pattern = b"(?:%b).{4}%b" % (b"|".join(ids), _PACKET_STARTS[header.compression])
    signature = re.compile(pattern, re.DOTALL)

    def record_at(source: Source, position: int) -> Record | None:
        if position == header.index_start:
            return Record(None, len(source), len(source))
        prefix = source[position : position + _SIGNATURE_BYTES]
        if not signature.match(prefix):
            return None
        stream_id, length = PACKET_PREFIX.unpack_from(prefix)
        start = position + PACKET_PREFIX.size
        return Record(stream_id, start, start + length, is_compressed=True)

    return Framing(record_at, signature)
