"""The `libcaer_cmp` encoding of event_camera_msgs.

A packet is 16-bit words, each with a 4-bit code above a 12-bit payload:

    TIME_HIGH    bits 12 to 23 of the microseconds since the packet's time base
    TIME_LOW     bits 0 to 11 of them
    ADDR_X       the column of the events that follow
    ADDR_Y       one event: its polarity in bit 11, above its row
    VECT_BASE_Y  the polarity and first row of the vectors that follow
    VECT_8       a mask of events in the next 8 rows
"""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array, EventBatch
from gostop_ros.streams.codecs.words import UNKNOWN_WORD, allocate_events, as_words

ENCODING = "libcaer_cmp"
LONGEST_SPAN_US = (1 << 24) - 1

_TIME_HIGH, _TIME_LOW, _ADDR_X, _ADDR_Y, _VECT_BASE_Y, _VECT_8 = range(6)


def encode(batch: EventBatch, base_us: int) -> bytes:
    """Encode a batch relative to a time base. The last time in the packet is the batch's end.

    Raises:
        ValueError: The batch does not lie within `LONGEST_SPAN_US` after the time base.
    """
    first_us = batch.events["t_us"][0] if len(batch.events) else batch.t_us
    if not base_us <= first_us <= batch.t_us <= base_us + LONGEST_SPAN_US:
        raise ValueError(f"a packet from {base_us} µs cannot hold {first_us} to {batch.t_us} µs")
    return bytes(_encode(batch.events, base_us, batch.t_us).data)


def decode(data: bytes | memoryview, base_us: int, size: tuple[int, int]) -> EventBatch:
    """Decode a packet, leaving out events that lie outside a sensor of this size."""
    words = as_words(data, "<u2")
    events = allocate_events(_max_event_count(words), ENCODING)
    count, end_us = _decode(words, base_us, *size, events)
    return EventBatch(events[:count], end_us)


@kernel
def _encode(events: Array, base_us: int, end_us: int) -> Array:
    """Return the words for the events, followed by those for the time `end_us`."""
    words = np.empty(4 * len(events) + 2, np.uint16)
    count = 0
    time_high = 0
    time_low = 0
    x = -1
    for index in range(len(events) + 1):
        is_event = index < len(events)
        offset_us = (events[index].t_us if is_event else end_us) - base_us
        # Each word is written, but kept only if it changes something: no branch to mispredict.
        words[count] = (_TIME_HIGH << 12) | (offset_us >> 12)
        count += (offset_us >> 12) != time_high
        words[count] = (_TIME_LOW << 12) | (offset_us & 0xFFF)
        count += offset_us != ((time_high << 12) | time_low)
        time_high = offset_us >> 12
        time_low = offset_us & 0xFFF
        if is_event:
            event = events[index]
            words[count] = (_ADDR_X << 12) | (event.x & 0x7FF)
            count += event.x != x
            words[count] = (_ADDR_Y << 12) | ((event.on != 0) << 11) | (event.y & 0x7FF)
            count += 1
            x = event.x
    return words[:count]


@kernel
def _max_event_count(words: Array) -> int:
    """Return an upper bound on a packet's number of events, or `UNKNOWN_WORD`."""
    count = 0
    highest_code = 0
    for index in range(len(words)):
        code = words[index] >> 12
        count += (code == _ADDR_Y) + 8 * (code == _VECT_8)
        highest_code = max(highest_code, code)
    return count if highest_code <= _VECT_8 else UNKNOWN_WORD


@kernel
def _decode(words: Array, base_us: int, width: int, height: int, events: Array) -> tuple[int, int]:
    """Fill `events`, from `allocate_events`. Return their number, and the packet's last time."""
    count = 0
    time_high = 0
    time_low = 0
    x = 0
    vector_y = 0
    vector_on = 0
    for word in words.astype(np.int64):
        code = word >> 12
        payload = word & 0xFFF
        time_high = payload if code == _TIME_HIGH else time_high
        time_low = payload if code == _TIME_LOW else time_low
        x = payload & 0x7FF if code == _ADDR_X else x
        y = payload & 0x7FF
        t_us = base_us + ((time_high << 12) | time_low)

        event = events[np.uint64(count)]  # unsigned, so Numba does not test for a negative index
        event.t_us = t_us
        event.x = x
        event.y = y
        event.on = payload >> 11
        count += (code == _ADDR_Y) & (x < width) & (y < height)

        if code == _VECT_BASE_Y:
            vector_y = y
            vector_on = payload >> 11
        elif code == _VECT_8:
            for bit in range(8):
                y = vector_y + bit
                event = events[np.uint64(count)]
                event.t_us = t_us
                event.x = x
                event.y = y
                event.on = vector_on
                count += ((payload >> bit) & 1) & (x < width) & (y < height)
            vector_y += 8
    return count, base_us + ((time_high << 12) | time_low)
