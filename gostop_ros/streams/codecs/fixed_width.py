"""The encodings in which every event has the same size: `mono`, `libcaer` and `Event[]` arrays."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import EVENT, Array
from gostop_ros.streams.codecs.words import as_words, check_event_count

_LIBCAER_WRAP_US = 1 << 31
_EVENT_BYTES = 13  # x and y of 2 bytes each, seconds and nanoseconds of 4, and the polarity
_CDR_EVENT_BYTES = 16  # with padding


@kernel
def _decode_mono(words: Array, base_ns: int, events: Array) -> None:
    """Decode 64-bit words: from the low bit, 32 of nanoseconds, 16 of x, 15 of y, and polarity."""
    base_us, remainder_ns = divmod(base_ns, 1000)
    for index in range(len(words)):
        word = words[index]
        event = events[index]
        event.t_us = base_us + (remainder_ns + (word & 0xFFFFFFFF)) // 1000
        event.x = (word >> 32) & 0xFFFF
        event.y = (word >> 48) & 0x7FFF
        event.on = word < 0


@kernel
def _decode_libcaer(words: Array, base_ns: int, events: Array) -> None:
    """Decode 64-bit words: from the low bit, valid, polarity, 15 of y, 15 of x, and 31 of µs."""
    base_us = base_ns // 1000
    first_us = (words[0] >> 32) & 0x7FFFFFFF if len(words) else 0
    for index in range(len(words)):
        word = words[index]
        event = events[index]
        t_us = (word >> 32) & 0x7FFFFFFF
        # Only a step back of half the range is the clock wrapping; a short one is an outlier.
        has_wrapped = first_us - t_us > _LIBCAER_WRAP_US // 2
        event.t_us = base_us + t_us + _LIBCAER_WRAP_US * has_wrapped
        event.x = (word >> 17) & 0x7FFF
        event.y = (word >> 2) & 0x7FFF
        event.on = (word >> 1) & 1


_KERNELS = {"mono": _decode_mono, "libcaer": _decode_libcaer}
ENCODINGS = tuple(_KERNELS)


def decode(encoding: str, data: bytes | memoryview, base_ns: int) -> Array:
    """Return the events of a `mono` or `libcaer` packet."""
    words = as_words(data, "<i8")
    events = np.empty(len(words), EVENT)
    _KERNELS[encoding](words, base_ns, events)
    return events


def decode_array(data: bytes | memoryview, count: int, ros1: bool) -> Array:
    """Return the events of a serialised dvs_msgs or dv_ros2_msgs `Event[]` of `count` elements."""
    check_event_count(count)
    stride = _EVENT_BYTES if ros1 else _CDR_EVENT_BYTES
    if len(data) < (count - 1) * stride + _EVENT_BYTES:
        raise GostopError(f"a packet of {count} events has only {len(data)} bytes")
    view = np.frombuffer(data, np.uint8)
    view.flags.writeable = False  # so that Numba compiles the kernel only once
    events = np.empty(count, EVENT)
    _decode_array(view, stride, events)
    return events


@kernel
def _read_unsigned(data: Array, offset: int, length: int) -> int:
    """Return the little-endian integer in `length` bytes."""
    value = np.int64(0)
    for byte in range(length):
        value |= np.int64(data[np.uint64(offset + byte)]) << (8 * byte)
    return int(value)


@kernel
def _decode_array(data: Array, stride: int, events: Array) -> None:
    for index in range(len(events)):
        offset = index * stride
        # CDR aligns the time to 4 bytes, so the x and y of all but the first stand 2 bytes early.
        is_early = (stride == _CDR_EVENT_BYTES) & (index > 0)
        xy_offset = offset - 2 * is_early
        event = events[index]
        event.x = _read_unsigned(data, xy_offset, 2)
        event.y = _read_unsigned(data, xy_offset + 2, 2)
        seconds = _read_unsigned(data, offset + 4, 4)
        nanoseconds = _read_unsigned(data, offset + 8, 4)
        event.t_us = seconds * 1_000_000 + nanoseconds // 1000
        event.on = data[np.uint64(offset + 12)] != 0
