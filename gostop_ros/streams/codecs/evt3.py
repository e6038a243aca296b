"""Prophesee's `evt3` encoding: 16-bit words, whose meaning carries over from packet to packet."""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, EventBatch
from gostop_ros.streams.codecs.words import event_room, words_of

ENCODING = "evt3"
WRAP_US = 1 << 24

_ADDR_Y, _ADDR_X, _VECT_BASE_X, _VECT_12, _VECT_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8
_UNKNOWN_CODES = 1 << 1 | 1 << 9 | 1 << 11 | 1 << 12 | 1 << 13  # the rest are triggers and markers
_NO_TIME, _HIGH_ONLY, _TIMED = range(3)
_STEP_BACK = 256  # of the high word, about 1 s. A longer step back is the clock's wrap


@kernel
def _most_events(words: Array) -> int:
    """Room enough for the packet's events, or -1 if it has a word that is not understood."""
    count = codes = np.int64(0)
    for index in range(len(words)):
        code, mask = np.int64(words[index] >> 12), np.int64(words[index] & 0xFFF)
        mask = (mask & 0x555) + (mask >> 1 & 0x555)
        mask = (mask & 0x333) + (mask >> 2 & 0x333)
        bits = (mask & 0xF) + (mask >> 4 & 0xF) + (mask >> 8)
        count += (code == _ADDR_X) + bits * ((code == _VECT_12) | (code == _VECT_8))
        codes |= 1 << code
    return -1 if codes & _UNKNOWN_CODES else int(count)


@kernel
def _decode(
    words: Array, state: Array, width: int, height: int, offset_us: int, events: Array
) -> tuple[int, int]:
    """`events` has one spare element, so that every word may write before it is known to count."""
    timing, high, low, y, base_x, base_on = state
    first = count = 0
    while timing != _TIMED and first < len(words):
        code, payload = np.int64(words[first] >> 12), np.int64(words[first] & 0xFFF)
        if code == _TIME_HIGH:
            timing, high = _HIGH_ONLY, payload
        elif code == _TIME_LOW and timing == _HIGH_ONLY:
            timing, low = _TIMED, payload
        elif code == _ADDR_Y:
            y = payload & 0x7FF
        first += 1
    for index in range(first, len(words)):
        word = np.int64(words[np.uint64(index)])
        code, payload, x = word >> 12, word & 0xFFF, word & 0x7FF
        # Products, not branches: the order of the codes cannot be predicted.
        low += (payload - low) * (code == _TIME_LOW)
        y += (x - y) * (code == _ADDR_Y)
        high += (((payload - high + _STEP_BACK) & 0xFFF) - _STEP_BACK) * (code == _TIME_HIGH)
        event, t_us = events[np.uint64(count)], offset_us + (high << 12 | low)
        event.t_us, event.x, event.y, event.on = t_us, x, y, payload >> 11
        count += (code == _ADDR_X) & (x < width) & (y < height)
        if np.uint64(code - _VECT_BASE_X) > _VECT_8 - _VECT_BASE_X:
            continue
        if code == _VECT_BASE_X:
            base_x, base_on = x, payload >> 11
            continue
        length = 12 if code == _VECT_12 else 8
        for bit in range(length):
            event, x = events[np.uint64(count)], base_x + bit
            event.t_us, event.x, event.y, event.on = t_us, x, y, base_on
            count += (payload >> bit & 1) & (x < width) & (y < height)
        base_x += length
    state[:] = timing, high, low, y, base_x, base_on
    return count, events[count - 1].t_us if count else offset_us + (high << 12 | low)


class Decoder:
    """Decodes an unbroken run of packets. Times are the sensor's, counted on across its wraps."""

    def __init__(self) -> None:
        self._state = np.zeros(6, np.int64)

    @property
    def has_time(self) -> bool:
        """Whether both words of a time have come."""
        return bool(self._state[0] == _TIMED)

    def decode(self, data: bytes | memoryview, size: tuple[int, int], offset_us: int) -> EventBatch:
        """A packet's events, less those outside the sensor or from before the first time word."""
        words = words_of(data, "<u2")
        events = event_room(_most_events(words), ENCODING)
        count, end_us = _decode(words, self._state, *size, offset_us, events)
        return EventBatch(events[:count], end_us)
