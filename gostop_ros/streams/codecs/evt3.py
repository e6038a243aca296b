"""Prophesee's `evt3` encoding.

A packet is 16-bit words, each with a 4-bit code above a 12-bit payload. What a word sets stays in
force in the packets that follow.

    ADDR_Y       the row of the events that follow
    ADDR_X       one event: its polarity in bit 11, above its column
    VECT_BASE_X  the polarity and first column of the vectors that follow
    VECT_12      a mask of events in the next 12 columns
    VECT_8       a mask of events in the next 8 columns
    TIME_LOW     bits 0 to 11 of the sensor's microsecond clock
    TIME_HIGH    bits 12 to 23 of it
"""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, EventBatch
from gostop_ros.streams.codecs.words import UNKNOWN_WORD, allocate_events, as_words

ENCODING = "evt3"
WRAP_US = 1 << 24  # the period of the sensor's clock

_ADDR_Y = 0
_ADDR_X = 2
_VECT_BASE_X = 3
_VECT_12 = 4
_VECT_8 = 5
_TIME_LOW = 6
_TIME_HIGH = 8
# A bit for each code that is not defined. The remaining codes are triggers and markers.
_UNKNOWN_CODES = sum(1 << code for code in (1, 9, 11, 12, 13))

_NO_TIME, _HAS_TIME_HIGH, _HAS_TIME = range(3)  # which time words a stream has had so far
_MAX_STEP_BACK = 256  # of TIME_HIGH, about 1 s. A longer step back is the clock wrapping


class Decoder:
    """Decodes consecutive packets. Times are the sensor's, and keep rising when its clock wraps."""

    def __init__(self) -> None:
        self._state = np.zeros(6, np.int64)  # see `_decode`

    @property
    def has_time(self) -> bool:
        """Whether both time words have been seen, so that events can be given times."""
        return bool(self._state[0] == _HAS_TIME)

    def decode(self, data: bytes | memoryview, size: tuple[int, int], offset_us: int) -> EventBatch:
        """Decode the next packet, adding `offset_us` to its times.

        Events outside a sensor of this size, and those before the first time, are left out.
        """
        words = as_words(data, "<u2")
        events = allocate_events(_max_event_count(words), ENCODING)
        count, end_us = _decode(words, self._state, *size, offset_us, events)
        return EventBatch(events[:count], end_us)


@kernel
def _max_event_count(words: Array) -> int:
    """Return an upper bound on a packet's number of events, or `UNKNOWN_WORD`."""
    count = np.int64(0)
    codes_seen = np.int64(0)
    for index in range(len(words)):
        code = np.int64(words[index] >> 12)
        payload = np.int64(words[index] & 0xFFF)
        # Count the payload's set bits, in pairs and then in fours.
        pairs = (payload & 0x555) + ((payload >> 1) & 0x555)
        fours = (pairs & 0x333) + ((pairs >> 2) & 0x333)
        set_bits = (fours & 0xF) + ((fours >> 4) & 0xF) + (fours >> 8)
        is_vector = (code == _VECT_12) | (code == _VECT_8)
        count += (code == _ADDR_X) + set_bits * is_vector
        codes_seen |= 1 << code
    return UNKNOWN_WORD if codes_seen & _UNKNOWN_CODES else int(count)


@kernel
def _decode(
    words: Array, state: Array, width: int, height: int, offset_us: int, events: Array
) -> tuple[int, int]:
    """Fill `events`, from `allocate_events`, and update `state` for the next packet.

    Returns:
        The number of events, and the last one's time, or the clock's if there are none.
    """
    time_status, time_high, time_low, y, vector_x, vector_on = state

    start = 0
    while time_status != _HAS_TIME and start < len(words):
        code = np.int64(words[start] >> 12)
        payload = np.int64(words[start] & 0xFFF)
        if code == _TIME_HIGH:
            time_status = _HAS_TIME_HIGH
            time_high = payload
        elif code == _TIME_LOW and time_status == _HAS_TIME_HIGH:
            time_status = _HAS_TIME
            time_low = payload
        elif code == _ADDR_Y:
            y = payload & 0x7FF
        start += 1

    count = 0
    for index in range(start, len(words)):
        word = np.int64(words[np.uint64(index)])  # unsigned: no test for a negative index
        code = word >> 12
        payload = word & 0xFFF
        address = word & 0x7FF
        # Products in place of branches, because the order of the codes cannot be predicted.
        time_low += (payload - time_low) * (code == _TIME_LOW)
        y += (address - y) * (code == _ADDR_Y)
        high_step = ((payload - time_high + _MAX_STEP_BACK) & 0xFFF) - _MAX_STEP_BACK
        time_high += high_step * (code == _TIME_HIGH)
        t_us = offset_us + ((time_high << 12) | time_low)

        event = events[np.uint64(count)]
        event.t_us = t_us
        event.x = address
        event.y = y
        event.on = payload >> 11
        count += (code == _ADDR_X) & (address < width) & (y < height)

        if np.uint64(code - _VECT_BASE_X) > _VECT_8 - _VECT_BASE_X:  # none of the 3 vector codes
            continue
        if code == _VECT_BASE_X:
            vector_x = address
            vector_on = payload >> 11
            continue
        length = 12 if code == _VECT_12 else 8
        for bit in range(length):
            x = vector_x + bit
            event = events[np.uint64(count)]
            event.t_us = t_us
            event.x = x
            event.y = y
            event.on = vector_on
            count += ((payload >> bit) & 1) & (x < width) & (y < height)
        vector_x += length

    state[:] = (time_status, time_high, time_low, y, vector_x, vector_on)
    if count:
        return count, events[count - 1].t_us
    return count, offset_us + ((time_high << 12) | time_low)
