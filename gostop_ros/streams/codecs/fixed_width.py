"""The encodings that give each event the same number of bytes: mono, libcaer and message arrays."""

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import EVENT, MAX_PACKET_EVENTS, Array
from gostop_ros.streams.codecs.words import words_of

_LIBCAER_WRAP_US = 1 << 31
_ROS1_EVENT_BYTES, _CDR_EVENT_BYTES = 13, 16


@kernel
def _mono(words: Array, base_ns: int, events: Array) -> None:
    base_us, rest_ns = divmod(base_ns, 1000)
    for index in range(len(words)):
        word, event = words[index], events[index]
        event.t_us = base_us + (rest_ns + (word & 0xFFFFFFFF)) // 1000
        event.x, event.y, event.on = word >> 32 & 0xFFFF, word >> 48 & 0x7FFF, word < 0


@kernel
def _libcaer(words: Array, base_ns: int, events: Array) -> None:
    base_us, first_us = base_ns // 1000, words[0] >> 32 & 0x7FFFFFFF if len(words) else 0
    for index in range(len(words)):
        word, event = words[index], events[index]
        t_us = word >> 32 & 0x7FFFFFFF
        # Only a step back of half the range is the overflow; a short one is a stray event.
        event.t_us = base_us + t_us + _LIBCAER_WRAP_US * (first_us - t_us > _LIBCAER_WRAP_US // 2)
        event.x, event.y, event.on = word >> 17 & 0x7FFF, word >> 2 & 0x7FFF, word >> 1 & 1


KERNELS = {"mono": _mono, "libcaer": _libcaer}


def decode(encoding: str, data: bytes | memoryview, base_ns: int) -> Array:
    """The events of a `mono` or `libcaer` packet."""
    words = words_of(data, "<i8")
    KERNELS[encoding](words, base_ns, events := np.empty(len(words), EVENT))
    return events


@kernel
def _number(data: Array, at: int, length: int) -> int:
    value = np.int64(0)
    for byte in range(length):
        value |= np.int64(data[np.uint64(at + byte)]) << 8 * byte
    return int(value)


@kernel
def _array(data: Array, stride: int, events: Array) -> None:
    for index in range(len(events)):
        event, at = events[index], index * stride
        # CDR pads the time to 4 bytes, so the x and y of all but the first stand 2 bytes early.
        xy_at = at - 2 * ((stride == _CDR_EVENT_BYTES) & (index > 0))
        event.x, event.y = _number(data, xy_at, 2), _number(data, xy_at + 2, 2)
        event.t_us = _number(data, at + 4, 4) * 1_000_000 + _number(data, at + 8, 4) // 1000
        event.on = data[np.uint64(at + 12)] != 0


def decode_array(data: bytes | memoryview, count: int, ros1: bool) -> Array:
    """The serialised elements of a dvs_msgs or dv_ros2_msgs `Event[]`."""
    stride = _ROS1_EVENT_BYTES if ros1 else _CDR_EVENT_BYTES
    if count > MAX_PACKET_EVENTS:
        raise GostopError(f"a packet may hold {MAX_PACKET_EVENTS} events at most")
    if len(data) < (count - 1) * stride + _ROS1_EVENT_BYTES:
        raise GostopError(f"a packet of {count} events has only {len(data)} bytes")
    view = np.frombuffer(data, np.uint8)
    view.flags.writeable = False
    _array(view, stride, events := np.empty(count, EVENT))
    return events
