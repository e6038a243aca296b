"""Decode serialised ROS messages of events, from a bag or a subscription.

The messages are not deserialised by ROS or rosbags, which would make an object for each event.
"""

import struct
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, EventBatch, batch_of, check_sensor_size, start_of
from gostop_ros.streams.codecs import evt3, fixed_width, libcaer_cmp
from gostop_ros.streams.codecs.event_types import ARRAY_TYPES, PACKET_TYPE
from gostop_ros.streams.ordering import shifted
from gostop_ros.streams.packets import Packet

ENCODINGS = (libcaer_cmp.ENCODING, *fixed_width.ENCODINGS, evt3.ENCODING)
# ROS has 31 bits for seconds, and a packet's events may run on after its stamp.
LAST_STAMP_US = (1 << 31) * 1_000_000 - libcaer_cmp.LONGEST_SPAN_US

_LITTLE_ENDIAN_CDR = b"\0\1"
_HEADER = struct.Struct("<iII")  # seconds, nanoseconds, and the length of frame_id
_SENSOR_SIZE = struct.Struct("<II")  # height and width
_PACKET_INFO = struct.Struct("<QQI")  # seq, time_base, and the length of encoding
_ARRAY_LENGTH = struct.Struct("<I")
_MAX_STRING_BYTES = 200
_SAME_CLOCK_TOLERANCE_US = 1_000_000


@dataclass(frozen=True)
class EventMessage:
    """A decoded message. `header_us` is its header's stamp, or 0 if that is not a host time."""

    packet: Packet
    size: tuple[int, int]
    frame_id: str
    header_us: int


class EventDecoder:
    """Decodes one topic's messages, in order.

    The array types have no sequence number, so their messages are numbered as they come.
    A message that states a size of 0 x 0 has `default_size`, and is refused if there is none.
    """

    def __init__(
        self,
        message_type: str = PACKET_TYPE,
        ros1: bool = False,
        default_size: tuple[int, int] = (0, 0),
    ) -> None:
        self._default_size = default_size
        self._is_array = message_type in ARRAY_TYPES
        self._ros1 = ros1
        self._seq = -1
        self._evt3 = _Evt3Stream()

    def decode(self, data: bytes | memoryview) -> EventMessage:
        """Decode the next message.

        Raises:
            GostopError: The message is malformed, is past a limit, or has an unknown encoding.
        """
        if self._is_array:
            self._seq += 1  # first, so that a refused message leaves a gap
        fields = _FieldReader(data, self._ros1)
        header_us, frame_id = fields.read_header()
        height, width = fields.read_numbers(_SENSOR_SIZE, alignment=4)
        size = (width, height) if width or height else self._default_size
        check_sensor_size(*size)
        if self._is_array:
            packet = self._decode_array(fields)
            header_us = 0  # dv-ros2 stamps seconds as nanoseconds
        else:
            packet = self._decode_packet(fields, size, header_us)
        if not 0 <= packet.batch.t_us < LAST_STAMP_US:
            raise GostopError(f"a packet's time, {packet.batch.t_us} µs, is no ROS time")
        return EventMessage(packet, size, frame_id, header_us)

    def _decode_array(self, fields: "_FieldReader") -> Packet:
        (count,) = fields.read_numbers(_ARRAY_LENGTH, alignment=4)
        batch = batch_of(fixed_width.decode_array(fields.remainder(), count, self._ros1))
        return Packet(self._seq, start_of(batch), batch)

    def _decode_packet(
        self, fields: "_FieldReader", size: tuple[int, int], header_us: int
    ) -> Packet:
        seq, base_ns, encoding_length = fields.read_numbers(_PACKET_INFO, alignment=8)
        encoding = fields.read_string(encoding_length)
        fields.skip(1)  # is_bigendian, which no decoder reads
        payload = fields.read_byte_array()
        if encoding not in ENCODINGS:
            raise GostopError(
                f"events are encoded as {encoding[:40]!r}, not {', '.join(ENCODINGS)}"
            )

        if encoding == evt3.ENCODING:
            if seq - self._seq not in (0, 1):
                self._evt3.restart()
            batch = self._evt3.decode(payload, size, header_us)
            start_us = start_of(batch)
        elif base_ns >= 1000 * LAST_STAMP_US:
            raise GostopError(f"a packet's time base, {base_ns} ns, is past any ROS time")
        elif encoding == libcaer_cmp.ENCODING:
            start_us = base_ns // 1000
            batch = libcaer_cmp.decode(payload, start_us, size)
        else:
            batch = batch_of(fixed_width.decode(encoding, payload, base_ns))
            start_us = start_of(batch)
        self._seq = seq
        return Packet(seq, start_us, batch)


class _FieldReader:
    """Reads a serialised message's fields in turn. CDR aligns each field, and ROS 1 does not."""

    def __init__(self, data: bytes | memoryview, ros1: bool) -> None:
        if not ros1 and data[:2] != _LITTLE_ENDIAN_CDR:
            raise GostopError("a message is not little-endian CDR")
        self._data = memoryview(data)[4:]  # after CDR's encapsulation, or ROS 1's header.seq
        self._ros1 = ros1
        self._offset = 0

    def read_header(self) -> tuple[int, str]:
        """Return a std_msgs/Header's stamp in microseconds, and its frame_id."""
        seconds, nanoseconds, frame_id_length = self.read_numbers(_HEADER, alignment=4)
        return seconds * 1_000_000 + nanoseconds // 1000, self.read_string(frame_id_length)

    def read_numbers(self, layout: struct.Struct, alignment: int) -> tuple[Any, ...]:
        start = self._offset
        if not self._ros1:
            start += -start % alignment
        self._offset = start + layout.size
        if self._offset > len(self._data):
            raise GostopError("a message is shorter than its fields")
        return layout.unpack_from(self._data, start)

    def read_string(self, length: int) -> str:
        start = self._offset
        self._offset += length
        text = self._data[start : start + min(length, _MAX_STRING_BYTES)]
        return str(text, errors="replace").rstrip("\0")

    def read_byte_array(self) -> memoryview:
        (length,) = self.read_numbers(_ARRAY_LENGTH, alignment=4)
        start = self._offset
        self._offset += length
        if self._offset > len(self._data):
            raise GostopError("a message is shorter than its fields")
        return self._data[start : self._offset]

    def skip(self, length: int) -> None:
        self._offset += length

    def remainder(self) -> memoryview:
        return self._data[self._offset :]


class _Evt3Stream:
    """Decodes evt3, which has no time base. Its first event is put at its message's stamp."""

    def __init__(self) -> None:
        self._decoder = evt3.Decoder()
        self._offset_us: int | None = None  # from the decoder's times to ROS time
        self._is_synchronised = False  # whether that offset holds for the present decoder

    def restart(self) -> None:
        """Forget the state that earlier packets set, because a packet has been lost."""
        self._decoder = evt3.Decoder()
        self._is_synchronised = False

    def decode(self, payload: memoryview, size: tuple[int, int], header_us: int) -> EventBatch:
        if self._is_synchronised:
            return self._decoder.decode(payload, size, self._offset_us or 0)
        batch = self._decoder.decode(payload, size, 0)
        if not self._decoder.has_time:
            return EventBatch(NO_EVENTS, 0)

        offset_us = header_us - start_of(batch)
        if self._offset_us is not None:
            # If the sensor's clock ran on, the offset has changed by a whole number of its wraps.
            # The rest of the change is then the header's jitter, and is removed.
            half_wrap_us = evt3.WRAP_US // 2
            jitter_us = (offset_us - self._offset_us + half_wrap_us) % evt3.WRAP_US - half_wrap_us
            if abs(jitter_us) < _SAME_CLOCK_TOLERANCE_US:
                offset_us -= jitter_us
        self._offset_us = offset_us
        self._is_synchronised = True
        return shifted(batch, offset_us)


def compile_decoders() -> None:
    """Compile every decoder's kernels, or load them from the cache."""
    libcaer_cmp.decode(b"", 0, (1, 1))
    evt3.Decoder().decode(b"", (1, 1), 0)
    fixed_width.decode_array(b"", 0, ros1=False)
    for encoding in fixed_width.ENCODINGS:
        fixed_width.decode(encoding, b"", 0)


def serialised_stamp_us(data: bytes) -> int:
    """Return the header's stamp of a serialised ROS 2 message, in microseconds."""
    header_us, _ = _FieldReader(data, ros1=False).read_header()
    return header_us


def states_size(data: bytes | memoryview, ros1: bool) -> bool:
    """Return whether a serialised message of events has a width or a height that is not 0."""
    fields = _FieldReader(data, ros1)
    fields.read_header()
    return any(fields.read_numbers(_SENSOR_SIZE, alignment=4))


def serialised_seq(data: bytes) -> int:
    """Return the sequence number of a serialised ROS 2 `EventPacket`."""
    fields = _FieldReader(data, ros1=False)
    fields.read_header()
    fields.read_numbers(_SENSOR_SIZE, alignment=4)
    return int(fields.read_numbers(_PACKET_INFO, alignment=8)[0])


def has_no_time(batch: EventBatch) -> bool:
    """Return whether a decoded packet had neither an event nor a time."""
    return not batch.t_us and not len(batch.events)


def stamp_us(stamp: Any) -> int:
    """Convert a builtin_interfaces/Time to microseconds."""
    return int(stamp.sec * 1_000_000 + stamp.nanosec // 1000)
