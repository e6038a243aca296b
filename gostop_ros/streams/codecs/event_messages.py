"""Serialised ROS messages of events, from a bag or a subscription. No object is made per event."""

import struct
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, EventBatch, batch_of, check_sensor_size, start_of
from gostop_ros.streams.codecs import evt3, fixed_width, libcaer_cmp
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, PACKET_TYPE
from gostop_ros.streams.ordering import shifted
from gostop_ros.streams.packets import Packet

ENCODINGS = (libcaer_cmp.ENCODING, *fixed_width.KERNELS, evt3.ENCODING)
LAST_STAMP_US = (1 << 31) * 1_000_000 - libcaer_cmp.LONGEST_SPAN_US

_LITTLE_ENDIAN_CDR = b"\0\1"
_HEADER, _SIDES, _SEQUENCE, _LENGTH = map(struct.Struct, ("<iII", "<II", "<QQI", "<I"))
_SAME_CLOCK_US = 1_000_000


class _Fields:
    """Reads a message's fields in turn. CDR aligns each to its own size; ROS 1 does not."""

    def __init__(self, data: bytes | memoryview, ros1: bool) -> None:
        if not ros1 and data[:2] != _LITTLE_ENDIAN_CDR:
            raise GostopError("a message is not little-endian CDR")
        self._data, self._ros1, self._at = memoryview(data)[4:], ros1, 0  # or ROS 1's header.seq

    def numbers(self, layout: struct.Struct, alignment: int) -> tuple[Any, ...]:
        at = self._at if self._ros1 else self._at + -self._at % alignment
        self._at = at + layout.size
        if self._at > len(self._data):
            raise GostopError("a message is shorter than its fields")
        return layout.unpack_from(self._data, at)

    def text(self, length: int, then_skip: int = 0) -> str:
        at, self._at = self._at, self._at + length + then_skip
        return str(self._data[at : at + min(length, 200)], errors="replace").rstrip("\0")

    def rest(self) -> memoryview:
        return self._data[self._at :]


@dataclass(frozen=True)
class EventMessage:
    """A decoded message. `header_us` is its header's, or 0 where that is no host time."""

    packet: Packet
    size: tuple[int, int]
    frame_id: str
    header_us: int


class EventDecoder:
    """Decodes one topic's messages, in order. Types without a sequence number are counted."""

    def __init__(self, message_type: str = PACKET_TYPE, ros1: bool = False) -> None:
        self._is_array, self._ros1 = message_type in ARRAY_TYPES, ros1
        self._seq = -1
        self._evt3, self._evt3_clock_is_set = evt3.Decoder(), False
        self._evt3_offset_us: int | None = None

    def decode(self, data: bytes | memoryview) -> EventMessage:
        """Decode the next message, or refuse it."""
        self._seq += self._is_array
        fields = _Fields(data, self._ros1)
        seconds, nanoseconds, length = fields.numbers(_HEADER, 4)
        header_us, frame_id = seconds * 1_000_000 + nanoseconds // 1000, fields.text(length)
        size = fields.numbers(_SIDES, 4)[::-1]
        check_sensor_size(*size)
        if self._is_array:
            (count,) = fields.numbers(_LENGTH, 4)
            batch = batch_of(fixed_width.decode_array(fields.rest(), count, self._ros1))
            start_us, header_us = start_of(batch), 0  # dv-ros2 stamps seconds as nanoseconds
        else:
            start_us, batch = self._packet(fields, size, header_us)
        if not 0 <= batch.t_us < LAST_STAMP_US:
            raise GostopError(f"a packet's time, {batch.t_us} µs, is no ROS time")
        return EventMessage(Packet(self._seq, start_us, batch), size, frame_id, header_us)

    def _packet(
        self, fields: _Fields, size: tuple[int, int], header_us: int
    ) -> tuple[int, EventBatch]:
        seq, base_ns, length = fields.numbers(_SEQUENCE, 8)
        encoding = fields.text(length, then_skip=1)  # is_bigendian, which no decoder reads
        (length,) = fields.numbers(_LENGTH, 4)
        if len(payload := fields.rest()[:length]) < length:
            raise GostopError("a message is shorter than its fields")
        if encoding not in ENCODINGS:
            raise GostopError(
                f"events are encoded as {encoding[:40]!r}, not {', '.join(ENCODINGS)}"
            )
        if encoding == evt3.ENCODING:
            batch = self._evt3_batch(payload, size, seq - self._seq in (0, 1), header_us)
        elif base_ns >= 1000 * LAST_STAMP_US:
            raise GostopError(f"a packet's time base, {base_ns} ns, is past any ROS time")
        elif encoding == libcaer_cmp.ENCODING:
            batch = libcaer_cmp.decode(payload, base_ns // 1000, size)
        else:
            batch = batch_of(fixed_width.decode(encoding, payload, base_ns))
        self._seq = seq
        return base_ns // 1000 if encoding == libcaer_cmp.ENCODING else start_of(batch), batch

    def _evt3_batch(
        self, payload: memoryview, size: tuple[int, int], unbroken: bool, header_us: int
    ) -> EventBatch:
        """evt3 has no time base, so its clock is set by the header at which it starts."""
        if not unbroken:
            self._evt3, self._evt3_clock_is_set = evt3.Decoder(), False
        if self._evt3_clock_is_set:
            return self._evt3.decode(payload, size, self._evt3_offset_us or 0)
        batch = self._evt3.decode(payload, size, 0)
        if not self._evt3.has_time:
            return EventBatch(NO_EVENTS, 0)
        offset_us = header_us - start_of(batch)
        if self._evt3_offset_us is not None:  # keep the clock, but count the wraps missed
            half_us = evt3.WRAP_US // 2
            error_us = (offset_us - self._evt3_offset_us + half_us) % evt3.WRAP_US - half_us
            offset_us -= error_us if abs(error_us) < _SAME_CLOCK_US else 0
        self._evt3_offset_us, self._evt3_clock_is_set = offset_us, True
        return shifted(batch, offset_us)


def compile_decoders() -> None:
    """Load or compile every decoder's kernels."""
    libcaer_cmp.decode(b"", 0, (1, 1))
    evt3.Decoder().decode(b"", (1, 1), 0)
    fixed_width.decode_array(b"", 0, ros1=False)
    for encoding in fixed_width.KERNELS:
        fixed_width.decode(encoding, b"", 0)


def serialised_stamp_us(data: bytes) -> int:
    """The stamp of a serialised ROS 2 message."""
    seconds, nanoseconds, _ = _Fields(data, ros1=False).numbers(_HEADER, 4)
    return int(seconds * 1_000_000 + nanoseconds // 1000)


def is_timeless(batch: EventBatch) -> bool:
    """Whether a decoded packet had neither an event nor a time."""
    return not batch.t_us and not len(batch.events)


def stamp_us(stamp: Any) -> int:
    """A ROS time in microseconds."""
    return int(stamp.sec * 1_000_000 + stamp.nanosec // 1000)
