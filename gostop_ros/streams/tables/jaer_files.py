"""Events in AEDAT 2.0, which jAER writes. faery and dv-processing read only version 4.

After the header's lines, each record is a 32-bit address and a 32-bit time in microseconds, both
big-endian. The address depends on the chip, and counts x from the right and y from the bottom.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.core.signatures import AEDAT_MAGIC, first_bytes
from gostop_ros.settings import InputSettings, parse_size
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.sensor_size import Size, infer_size
from gostop_ros.streams.tables.columns import ColumnBlock, EventColumns

logger = logging.getLogger(__name__)

MAGIC = AEDAT_MAGIC + b"2"

_RECORD = np.dtype([("address", ">u4"), ("t_us", ">i4")])
_BLOCK_RECORDS = 1 << 17
_MAX_HEADER_BYTES = 1 << 22  # it holds all of jAER's preferences
_MAX_DAMAGE_BYTES = 1 << 16
_HEADER_LINES = re.compile(rb"(?:#[^\0-\x08\n\x0e-\x1f]*\n)+")
_MORE_HEADER = re.compile(rb"\n#[ -~]{16,}\r?\n")
_END_MARKER = re.compile(rb"#End Of ASCII Header\r?\n", re.IGNORECASE)
_DVS128_SIZE = (128, 128)
_SIZES_BY_CHIP = {
    "dvs128|tmpdiff128": _DVS128_SIZE,
    "davis240|sbret10": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
# A DAVIS's address: from the top, a flag, 9 bits of y, 10 of x, the polarity, and a flag.
_DAVIS_FLAGS = 1 << 31 | 1 << 10  # of a sample of a frame or of the IMU, and of a trigger
_DAVIS_FRAME_SAMPLE = 1 << 31  # under `_DAVIS_FLAGS`; the IMU's have both
# A DVS128's address: a flag, 7 bits of y, 7 of x, and a bit that is 0 for ON.
_DVS128_END = 1 << 15


def open_columns(path: Path, settings: InputSettings) -> EventColumns:
    """Open the events of a DVS128 or a DAVIS. Frames and IMU samples are not read."""
    data_start, chip = _read_header(path)
    addresses = next(_read_records(path, data_start, ReadReport()), np.empty(0, _RECORD))["address"]
    if chip:
        size = _size_of_chip(path, chip)
    elif np.sum(addresses < 2 * _DVS128_END) > 0.99 * len(addresses):
        size = _DVS128_SIZE
        logger.info(f"{path} is taken to be from a DVS128, from its addresses")
    elif settings.size:
        width, height = parse_size(settings.size)
        size = (width, height)
    else:
        records = _read_records(path, data_start, ReadReport())
        size = infer_size(path, (_decode_davis(each["address"])[1:3] for each in records))
    decode = _decode_dvs128 if size == _DVS128_SIZE else _decode_davis
    if decode is _decode_davis and np.any(addresses & _DAVIS_FLAGS == _DAVIS_FRAME_SAMPLE):
        logger.warning(f"{path}: the frames are left out, as they are not read from AEDAT 2.0")

    def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
        last_us = None
        for records in _read_records(path, data_start, report):
            is_event, x, y, on = decode(records["address"])
            stored_us = records["t_us"][is_event].astype(np.int64)
            if not len(stored_us):
                continue
            # The clock wraps after 71 minutes, so take each time nearest to the last block's.
            last_us = int(np.median(stored_us) % 2**32) if last_us is None else last_us
            times_us = last_us + (stored_us - last_us + 2**31) % 2**32 - 2**31
            last_us = int(np.median(times_us[-3:]))
            yield [times_us, size[0] - 1 - x, size[1] - 1 - y, on]

    return EventColumns(blocks, {"time_unit": "us", "width": size[0], "height": size[1]})


def _read_header(path: Path) -> tuple[int, str]:
    """Return where the records start, and the chip's name, which may be empty."""
    head = first_bytes(path, _MAX_HEADER_BYTES)
    data_start = 0
    lines = _HEADER_LINES.match(head)
    while lines:  # each turn passes over a damaged stretch
        data_start = lines.end()
        more = _MORE_HEADER.search(head, data_start, data_start + _MAX_DAMAGE_BYTES)
        lines = _HEADER_LINES.match(head, more.start() + 1) if more else None
    marker = _END_MARKER.search(head, 0, data_start)  # only newer files have one
    chip = re.search(rb"# AEChip: *(?:\w+\.)*(\w+)", head[:data_start])
    return marker.end() if marker else data_start, chip[1].decode() if chip else ""


def _size_of_chip(path: Path, chip: str) -> Size:
    for pattern, size in _SIZES_BY_CHIP.items():
        if re.search(pattern, chip, re.IGNORECASE):
            return size
    raise GostopError(
        f"{path} is AEDAT 2.0 from a {chip[:40]}, but only a DVS128 or a DAVIS240, 346 or 640 is"
        " read. Export it as text with jAER's DavisTextOutputWriter"
    )


def _read_records(path: Path, data_start: int, report: ReadReport) -> Iterator[Array]:
    with path.open("rb") as file:
        file.seek(data_start)
        while data := file.read(_BLOCK_RECORDS * _RECORD.itemsize):
            count, remainder = divmod(len(data), _RECORD.itemsize)
            report.cut_short |= remainder > 0
            records = np.frombuffer(data, _RECORD, count)
            is_blank = records.view(np.uint64) == 0
            if is_blank.any():
                report.skip_packet("records are all zeros", int(is_blank.sum()))
            yield records[~is_blank]


def _decode_davis(addresses: Array) -> list[Array]:
    """Return which addresses are events, and those events' stored x, y and polarity."""
    is_event = addresses & _DAVIS_FLAGS == 0
    words = addresses[is_event].astype(np.int32)
    return [is_event, words >> 12 & 0x3FF, words >> 22, words >> 11 & 1]


def _decode_dvs128(addresses: Array) -> list[Array]:
    is_event = addresses < _DVS128_END
    words = addresses[is_event].astype(np.int32)
    return [is_event, words >> 1 & 0x7F, words >> 8, ~words & 1]
